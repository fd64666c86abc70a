"""A user's file or DataFrame of pairs as a task, and a single prompt as a pair."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, quote
from truepatch.base.storage import file_name, json_hash
from truepatch.tasks.pair import Pair
from truepatch.tasks.readers.optional_columns import with_optional_columns
from truepatch.tasks.readers.row_formats import as_pair, is_header
from truepatch.tasks.readers.rows import Row, frame_rows, read_rows
from truepatch.tasks.splits import split
from truepatch.tasks.task import Task


def task_from_file(path: Path) -> Task:
    return _task(path.stem, str(path), read_rows(path, is_header))


def task_from_frame(frame: Any) -> Task:
    """A DataFrame is named by its `attrs["name"]`."""
    name = str(getattr(frame, "attrs", {}).get("name", "pairs"))
    return _task(name, name, frame_rows(frame, name))


def checked_pair(fields: dict[str, str], origin: str) -> Pair:
    return as_pair(Row.of(origin, fields.items()))


def _task(stem: str, source: str, rows: Sequence[Row]) -> Task:
    """The key holds a hash of the pairs, so an edited file never finds the old file's oracle."""
    name = "".join(character for character in stem if character.isprintable()) or "pairs"
    plain = tuple(map(as_pair, rows))
    pairs = with_optional_columns(plain, rows)
    texts = [
        [p.clean, p.corrupt, p.answer, p.distractor, *(_lists(p) if any(_lists(p)) else ())] for p in plain
    ]
    whole = texts if pairs == plain else [[pair.to_json(), pair.split] for pair in pairs]
    key, plain_key = (f"{file_name(name)}-{json_hash(content)[:8]}" for content in (whole, texts))
    draw = partial(split, source, pairs)
    return Task(name, key, "file", f"the pairs of {Path(source).name}", draw, pairs, plain_key=plain_key)


def _lists(pair: Pair) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return pair.more_answers, pair.more_distractors


def corrupted(prompt: str, answer: str, distractor: str) -> str:
    """A prompt after which the distractor should be right.

    If the answer occurs once and the distractor twice, as in IOI, the second distractor becomes the answer.
    Otherwise the two change places throughout, which needs the answer to occur.
    """
    right, wrong = answer.strip(), distractor.strip()
    words = "|".join(map(re.escape, sorted((right, wrong), key=len, reverse=True)))
    pattern = re.compile(rf"(?<!\w)(?:{words})(?!\w)")
    found = list(pattern.finditer(prompt))
    of_distractor = [match for match in found if match[0] == wrong]
    if len(found) == len(of_distractor):
        raise TruepatchError(
            f"{quote(right)} is not a word of the prompt, so there is no one way to corrupt it. Give "
            f"--corrupt: a similar prompt after which {quote(wrong)} is right."
        )
    if (len(found), len(of_distractor)) == (3, 2):
        return prompt[: of_distractor[-1].start()] + right + prompt[of_distractor[-1].end() :]
    return pattern.sub(lambda match: wrong if match[0] == right else right, prompt)
