"""A task, which draws disjoint splits of pairs for a model, and the options that say how it is read."""

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from truepatch.base.errors import TruepatchError, quote
from truepatch.base.storage import json_hash
from truepatch.base.user_files import PathOrName, user_path
from truepatch.tasks.experiment import Experiment
from truepatch.tasks.pair import Pair
from truepatch.tasks.splits import Metrics, Splits
from truepatch.tasks.tokenizer import Tokenizer

NO_BOS = "-no-bos"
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
        """The options that are given."""
        return {key: value for key, value in asdict(self).items() if value}


def column_name(spelling: Any) -> str:
    return _SEPARATORS.sub("_", str(spelling).strip().lower())


@dataclass(frozen=True)
class Task:
    name: str
    key: str
    """The folder name under which its oracles and records are kept."""
    kind: str
    description: str
    draw: Callable[[Tokenizer, Metrics], Splits]
    pairs: tuple[Pair, ...] = ()
    """All pairs of a user's file."""
    family: str | None = None
    """Which of CausalGym's five families it is in."""
    plain_key: str | None = None
    """`key` without the experiment, if there is one."""
    source: tuple[str, str | None] = ("", None)
    """The --task and --templates that find it again, from any folder."""
    experiment: Experiment = field(default_factory=Experiment)
    reading: Reading = field(default_factory=Reading)
    split_problem: str | None = None
    """Why a file's `split` or `group` cannot be honoured. Its pairs can still be patched all together."""

    def require_splittable(self) -> None:
        if self.split_problem:
            raise TruepatchError(self.split_problem)

    def tokenizer(self, of_model: Tokenizer) -> Tokenizer:
        return of_model.with_bos(not self.reading.no_bos)

    def read_with(self, reading: Reading) -> "Task":
        """Return the task as it is read with these options. Without BOS it is another task."""
        if not reading.no_bos:
            return replace(self, reading=reading)
        name, key = f"{self.name} (no BOS)", f"{self.key}{NO_BOS}"
        return replace(self, name=name, key=key, family=None, reading=reading)

    def under(self, experiment: Experiment) -> "Task":
        """Return the task patched another way, which has oracles and tables of its own."""
        if not experiment.options:
            return self
        key = f"{self.key}-{json_hash(experiment.options)[:8]}"
        return replace(
            self,
            name=f"{self.name} ({experiment.label})",
            key=key,
            plain_key=self.key,
            family=None,
            experiment=experiment,
        )
