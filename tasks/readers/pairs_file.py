"""A user's file or DataFrame of pairs as a task, and a single prompt as a pair."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, quote
from truepatch.base.storage import file_name, json_hash
from truepatch.tasks.pair import Pair
from truepatch.tasks.readers.answers_file import Answers
from truepatch.tasks.readers.layouts import in_our_layout
from truepatch.tasks.readers.optional_columns import with_optional_columns
from truepatch.tasks.readers.row_formats import as_pair, renamed, wanted_columns, with_prompts
from truepatch.tasks.readers.rows import Row, file_rows, frame_rows, one_of_each_kind
from truepatch.tasks.reading import Reading
from truepatch.tasks.splits import split
from truepatch.tasks.task import Task


def task_from_file(text: str, path: Path, reading: Reading, optional: Sequence[str] = ()) -> Task:
    """The `optional` columns may be left out."""
    rows = file_rows(text, path, wanted_columns(reading.columns))
    return _task(path.stem, str(path), rows, reading, optional)


def task_from_frame(frame: Any, reading: Reading, optional: Sequence[str] = ()) -> Task:
    """A DataFrame is named by its `attrs["name"]`."""
    name = str(getattr(frame, "attrs", {}).get("name", "pairs"))
    return _task(name, name, frame_rows(frame, name, wanted_columns(reading.columns)), reading, optional)


def checked_pair(fields: dict[str, str], origin: str, verbatim: bool) -> Pair:
    return as_pair(Row.of(origin, fields), verbatim=verbatim)


def _task(stem: str, source: str, given: Iterable[Row], reading: Reading, optional: Sequence[str]) -> Task:
    """The key holds a hash of the pairs, so an edited file never finds the old file's oracle."""
    name = "".join(character for character in stem if character.isprintable()) or "pairs"
    shared = Answers(Path(reading.answers)) if reading.answers else None
    rows = in_our_layout([with_prompts(renamed(row, reading.columns)) for row in given], shared is not None)
    for row in one_of_each_kind(rows):  # a slip at the end of a long file is then met at once
        as_pair(row, shared, reading.verbatim, optional)
    plain = tuple(as_pair(row, shared, reading.verbatim, optional) for row in rows)
    pairs, split_problem = with_optional_columns(plain, rows)

    def key_of(content: list[Any]) -> str:
        spellings = [pair.spelling for pair in plain]
        if set(spellings) != {"spaced"}:
            content = [content, spellings, shared and shared.by_class]
        return f"{file_name(name)}-{json_hash(content)[:8]}"

    def hashed(pair: Pair) -> Pair:
        """Lists that all rows share are hashed once."""
        return replace(pair, more_answers=(), more_distractors=()) if shared else pair

    texts = [[*_texts(pair), *(_lists(pair) if any(_lists(pair)) else ())] for pair in map(hashed, plain)]
    whole = texts if pairs == plain else [[pair.to_json(), pair.split] for pair in map(hashed, pairs)]
    return Task(
        f"{name} (verbatim)" if reading.verbatim else name,
        key_of(whole),
        "file",
        f"the pairs of {Path(source).name}",
        partial(split, source, pairs, split_problem),
        pairs,
        split_problem=split_problem,
    )


def _texts(pair: Pair) -> list[str]:
    return [pair.clean, pair.corrupt, pair.answer, pair.distractor]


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
