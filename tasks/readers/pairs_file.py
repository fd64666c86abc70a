"""A user's file or DataFrame as a task: from its rows, in our layout, to pairs. And a pair as a row."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, quote
from truepatch.base.storage import file_name, json_hash
from truepatch.base.user_files import is_unicode
from truepatch.tasks.pair import Pair, Spelling, prompt_group
from truepatch.tasks.readers.answers_file import Answers, Words
from truepatch.tasks.readers.layouts import ID_COLUMNS, SPELLINGS, is_header, require_column, to_our_layout
from truepatch.tasks.readers.optional_columns import with_optional_columns
from truepatch.tasks.readers.tables import (
    MAX_CHARACTERS,
    Row,
    file_rows,
    frame_rows,
    parse_cell,
    whole_as_text,
)
from truepatch.tasks.splits import split
from truepatch.tasks.task import Reading, Task

MAX_ANSWERS = 1000

_LISTED = re.compile(r"""\s*\[\s*["'].*["']\s*\]\s*""", re.DOTALL)
_SPELLED: tuple[Spelling, ...] = ("verbatim", "alone", "one-token")


def task_from_file(text: str, path: Path, reading: Reading, optional: Sequence[str]) -> Task:
    """Read a file of pairs, which may leave out the `optional` columns."""
    rows = file_rows(text, path, partial(is_header, reading.columns))
    task = _make_task(path.stem, str(path), rows, reading, optional)
    return replace(task, source=(str(path.resolve()), None))


def task_from_frame(frame: Any, reading: Reading, optional: Sequence[str]) -> Task:
    """Read a table in memory. A DataFrame is named by its `attrs["name"]`."""
    name = str(getattr(frame, "attrs", {}).get("name", "pairs"))
    rows = frame_rows(frame, name, partial(is_header, reading.columns))
    return _make_task(name, name, rows, reading, optional)


def checked_pair(fields: dict[str, str], origin: str, verbatim: bool) -> Pair:
    return _make_pair(Row.of(origin, fields, fields.values()), None, verbatim, ())


def _make_task(
    stem: str, source: str, given: Iterable[Row], reading: Reading, optional: Sequence[str]
) -> Task:
    shared = Answers(Path(reading.answers)) if reading.answers else None
    rows = to_our_layout(given, reading.columns, shared is not None)
    plain = tuple(_make_pair(row, shared, reading.verbatim, optional) for row in rows)
    pairs, split_problem = with_optional_columns(plain, rows)
    name = "".join(filter(str.isprintable, stem)) or "pairs"
    return Task(
        f"{name} (verbatim)" if reading.verbatim else name,
        f"{file_name(name)}-{_hash_pairs(pairs, pairs != plain, shared)[:8]}",
        "file",
        f"the pairs of {Path(source).name}",
        partial(split, source, pairs, split_problem),
        pairs,
        split_problem=split_problem,
    ).read_with(reading)


def _hash_pairs(pairs: Sequence[Pair], has_optional_columns: bool, shared: Answers | None) -> str:
    """Hash the pairs for their task's key, so that an edited file never finds the old file's oracle.

    Users' stored oracles are found by it, so it must not change.
    """
    if shared:  # lists that all rows share are hashed once
        pairs = [replace(pair, more_answers=(), more_distractors=()) for pair in pairs]
    content: list[Any] = []
    for pair in pairs:
        texts = [pair.clean, pair.corrupt, pair.answer, pair.distractor]
        lists = [pair.more_answers, pair.more_distractors]
        if has_optional_columns:
            content.append([pair.to_json(), pair.split])
        else:
            content.append([*texts, *lists] if any(lists) else texts)
    if set(spellings := [pair.spelling for pair in pairs]) != {"spaced"}:
        content = [content, spellings, shared and shared.by_class]
    return json_hash(content)


def _make_pair(row: Row, shared: Answers | None, verbatim: bool, optional: Sequence[str]) -> Pair:
    """Read a row. `shared` takes the place of its own answers, and the `optional` columns may be left out."""
    (clean, is_chat), (corrupt, is_chat_too) = _prompt(row, "clean"), _prompt(row, "corrupt")
    if is_chat != is_chat_too:
        raise TruepatchError(f"{row.origin}: only one prompt is chat messages. Give both in one form.")
    spelling: Spelling = written if (written := row.get("spelling")) in _SPELLED else "spaced"
    ids = None
    if shared:
        (answers, distractors), spelling = shared.of(row), "one-token"
    elif found := _given_ids(row):
        ids, (answers, distractors) = found
    else:
        answers, distractors = (
            ("",)
            if key in optional and not row.has(*SPELLINGS[key])
            else _words(require_column(row, key), row, key)
            for key in ("answer", "distractor")
        )
        distractors = distractors if answers[0] else answers
    return Pair(
        clean=clean,
        corrupt=corrupt,
        answer=answers[0],
        distractor=distractors[0],
        more_answers=answers[1:],
        more_distractors=distractors[1:],
        group=prompt_group(clean, corrupt),
        origin=row.origin,
        given_ids=ids,
        spelling="verbatim" if verbatim else spelling,
        chats=(clean, corrupt) if is_chat else None,
    )


def _prompt(row: Row, key: str) -> tuple[str, bool]:
    """Return a prompt's text, and whether that is a list of messages as JSON."""
    given, where = parse_cell(cell := require_column(row, key)), f'{row.origin}: "{key}"'
    if not isinstance(given, list) or not any(isinstance(item, dict) and "role" in item for item in given):
        return _text(cell, where), False
    if not all(
        isinstance(m, dict) and all(isinstance(m.get(k), str) for k in ("role", "content")) for m in given
    ):
        raise TruepatchError(f'{row.origin}: a message of "{key}" lacks text as "role" or "content". Add it.')
    messages = [{k: message[k] for k in ("role", "content")} for message in given]
    return _text(json.dumps(messages, ensure_ascii=False), where), True


def _given_ids(row: Row) -> tuple[tuple[tuple[int, ...], tuple[int, ...]], list[Words]] | None:
    """Return the row's token ids and their words, unless it has another column of answers."""
    for names, words in ID_COLUMNS.items():
        has_ids = names[0] in row.cells and names[1] in row.cells
        if has_ids and (row.cells.keys() - set(words)).isdisjoint(SPELLINGS["answer"]):
            answers, distractors = (_token_ids(row, name) for name in names)
            if words and all(map(row.get, words)):
                return (answers, distractors), [_words(row.get(name), row, name) for name in words]
            return (answers, distractors), [
                tuple(f"#{token}" for token in ids) for ids in (answers, distractors)
            ]
    return None


def _words(given: Any, row: Row, key: str) -> Words:
    where = f'{row.origin}: "{key}"'
    if isinstance(given, str):
        if not _LISTED.fullmatch(given):
            return (_text(given, where),)
        given = parse_cell(given)
    return tuple(dict.fromkeys(_text(whole_as_text(word), where) for word in _as_list(given, where)))


def _token_ids(row: Row, name: str) -> tuple[int, ...]:
    where = f'{row.origin}: "{name}"'
    given = _as_list(parse_cell(row.get(name)), where)
    found = [digits for one in given if (digits := re.fullmatch(r"\s*([0-9]{1,9})([.,]0+)?\s*", str(one)))]
    if len(found) < len(given):
        raise TruepatchError(f"{where} is not a token id. Give a whole number from 0 up.")
    return tuple(dict.fromkeys(int(digits[1]) for digits in found))


def _as_list(given: Any, where: str) -> Sequence[Any]:
    items = given if isinstance(given, list | tuple) and given else [given]
    if len(items) > MAX_ANSWERS:
        raise TruepatchError(
            f"{where} lists {len(items):,} words, and the limit is {MAX_ANSWERS:,}. Keep fewer."
        )
    return items


def _text(value: Any, where: str) -> str:
    if not isinstance(value, str) or not value.strip(" "):
        raise TruepatchError(f"{where} is empty or not text. Fill it in; in JSON, in double quotes.")
    if len(value) > MAX_CHARACTERS:
        raise TruepatchError(f"{where} is over the limit of {MAX_CHARACTERS:,} characters. Shorten it.")
    if not is_unicode(value):
        raise TruepatchError(f"{where} holds half of a \\u surrogate pair. Remove or complete it.")
    return value


def as_row(pair: Pair) -> dict[str, Any]:
    """Write a pair in our own columns, so that it is read back as the same pair."""
    row: dict[str, Any] = {"clean": pair.clean, "corrupt": pair.corrupt, "group": pair.group}
    if pair.chats:
        row["clean"], row["corrupt"] = map(json.loads, pair.chats)
    keys = ("correct_idx", "incorrect_idx") if pair.given_ids else ("answer", "distractor")
    sides: Sequence[Sequence[object]] = pair.given_ids or (pair.answers, pair.distractors)
    row |= {key: list(side) if len(side) > 1 else side[0] for key, side in zip(keys, sides, strict=True)}
    if pair.spelling != "spaced":
        row["spelling"] = pair.spelling
    if pair.split:
        row["split"] = pair.split
    if pair.labels:
        row["label"], row["corrupt_label"] = pair.labels
    for key, run in (("positions", "clean"), ("corrupt_positions", "corrupt")) if pair.regions else ():
        ends = len(getattr(pair, run))  # a space at the end has gone to the answer
        row[key] = {region.name: [min(end, ends) for end in getattr(region, run)] for region in pair.regions}
    return row


def corrupted(prompt: str, answer: str, distractor: str) -> str:
    """Return a prompt after which the distractor should be right.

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
