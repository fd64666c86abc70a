"""The options that say how a task's file is read, and how its text becomes tokens."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from truepatch.base.errors import TruepatchError, quote
from truepatch.base.user_files import PathOrName, user_path

COLUMNS = (
    *("clean", "corrupt", "answer", "distractor", "correct_idx", "incorrect_idx"),
    *("split", "group", "label", "corrupt_label", "positions", "corrupt_positions"),
)

MAX_WORD_LIST_BYTES = 8 * 2**20
"""Of a file of answers or of templates."""

_SEPARATORS = re.compile(r"[\s_-]+")

Columns = str | Mapping[str, str]


@dataclass(frozen=True)
class Reading:
    columns: dict[str, str] = field(default_factory=dict)
    """From our name for a column to the file's."""
    answers: str | None = None
    """The absolute path of a file of answers."""
    verbatim: bool = False
    no_bos: bool = False

    @classmethod
    def checked(
        cls,
        columns: Columns | None = None,
        answers: PathOrName | None = None,
        verbatim: bool = False,
        no_bos: bool = False,
    ) -> "Reading":
        if isinstance(columns, str):
            given = [
                (ours, theirs) for ours, _, theirs in (part.partition("=") for part in columns.split(","))
            ]
        else:
            given = [*(columns or {}).items()]
        names = {column_name(ours): column_name(theirs) for ours, theirs in given}
        if len(names) < len(given) or not all(names.values()) or not names.keys() <= set(COLUMNS):
            raise TruepatchError(
                f"Cannot read --columns {quote(str(columns))}. Write it as clean=text,answer=target, with "
                f"each of these at most once: {', '.join(COLUMNS)}."
            )
        return cls(names, None if answers is None else str(user_path(answers).resolve()), verbatim, no_bos)

    @property
    def options(self) -> dict[str, Any]:
        """Those that are given."""
        return {key: value for key, value in asdict(self).items() if value}


def column_name(spelling: Any) -> str:
    return _SEPARATORS.sub("_", str(spelling).strip().lower())
