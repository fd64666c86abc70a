"""One row as a pair, under any of the names that published files give its columns."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Any

from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.base.user_files import is_unicode
from truepatch.tasks.pair import Pair, Spelling, prompt_group
from truepatch.tasks.readers.answers_file import Answers, Words
from truepatch.tasks.readers.rows import MAX_CHARACTERS, NAME_COLUMNS, Row, Wanted, structured, whole_as_text
from truepatch.tasks.reading import COLUMNS

MAX_ANSWERS = 1000

SPELLINGS = {
    "clean": ("clean", "clean_prompt", "prompt", "clean_prefix", "base"),
    "corrupt": ("corrupt", "corrupted", "corrupt_prompt", "corrupted_prompt", "patch_prefix", "src"),
    "answer": ("answer", "answers", "correct", "clean_answer", "base_label"),
    "distractor": (
        *("distractor", "distractors", "wrong_answer", "wrong_answers", "incorrect"),
        *("corrupt_answer", "corrupted_answer", "corrupted_answers", "patch_answer", "src_label"),
    ),
}
_ID_COLUMNS = {
    ("correct_idx", "incorrect_idx"): (),
    ("clean_answer_idx", "corrupted_answer_idx"): (),
    ("country_idx", "corrupted_country_idx"): ("country", "corrupted_country"),
    ("answers_idx", "corrupted_answers_idx"): ("answers", "corrupted_answers"),
}
"""The answer's and the distractor's token ids, and the columns of words that the ids are checked against."""
COUNTERFACTUAL = "_counterfactual"
_LISTED = re.compile(r"""\s*\[\s*["'].*["']\s*\]\s*""", re.DOTALL)
_SPELLED: tuple[Spelling, ...] = ("verbatim", "alone", "one-token")
_READ = {
    *COLUMNS,
    *chain(*SPELLINGS.values(), *_ID_COLUMNS, *_ID_COLUMNS.values()),
    *("spelling", "plural", "choices", "answerkey", "metadata", "task", "base_type", "src_type"),
}
"""Every column that is looked at, here or for a published layout. A row keeps no others."""


def wanted_columns(columns: Mapping[str, str]) -> Wanted:
    """Say which columns make a file one of pairs, and which are read. `columns` is from our names to its."""
    read = _READ | {*columns.values()}

    def is_header(names: Collection[str]) -> bool:
        def has(key: str) -> bool:
            return any(name in names for name in (*SPELLINGS[key], columns.get(key)))

        return has("clean") and (has("corrupt") or any(name.endswith(COUNTERFACTUAL) for name in names))

    return Wanted(is_header, lambda name: name in read or name.endswith(COUNTERFACTUAL))


def with_prompts(row: Row) -> Row:
    """Refuse a row that no layout could read, before the rest of its file is read."""
    if any(row.cells.keys().isdisjoint(SPELLINGS[key]) for key in ("clean", "corrupt")) and not any(
        name.endswith(COUNTERFACTUAL) for name in row.cells
    ):
        _required(row, "clean")
        _required(row, "corrupt")
    return row


def renamed(row: Row, columns: Mapping[str, str]) -> Row:
    """`columns` is from our names to the file's. They come before any column that we would have taken."""
    if not columns:
        return row
    if missing := [name for name in columns.values() if name not in row.cells]:
        raise TruepatchError(
            f"{row.origin}: has no column {quote(missing[0])}, only {name_some(row.names)}. Check --columns."
        )
    passed_over = [*columns.values()]
    if "answer" in columns:
        passed_over += [name for names in _ID_COLUMNS for name in names]
    elif "correct_idx" in columns:
        passed_over += SPELLINGS["answer"]
    kept = {name: cell for name, cell in row.cells.items() if name not in passed_over}
    return Row(row.origin, kept | {ours: row.cells[theirs] for ours, theirs in columns.items()}, row.names)


def as_pair(
    row: Row, shared: Answers | None = None, verbatim: bool = False, optional: Sequence[str] = ()
) -> Pair:
    """`shared` takes the place of the row's own answers. The `optional` columns may be left out."""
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
            if key in optional and row.cells.keys().isdisjoint(SPELLINGS[key])
            else _words(_required(row, key), row, key)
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
    """Return its text, and whether that is a list of messages as JSON."""
    given, where = structured(cell := _required(row, key)), f'{row.origin}: "{key}"'
    if not isinstance(given, list) or not any(isinstance(item, dict) and "role" in item for item in given):
        return _text(cell, where), False
    if not all(
        isinstance(m, dict) and all(isinstance(m.get(k), str) for k in ("role", "content")) for m in given
    ):
        raise TruepatchError(f'{row.origin}: a message of "{key}" lacks text as "role" or "content". Add it.')
    messages = [{k: message[k] for k in ("role", "content")} for message in given]
    return _text(json.dumps(messages, ensure_ascii=False), where), True


def _given_ids(row: Row) -> tuple[tuple[tuple[int, ...], tuple[int, ...]], list[Words]] | None:
    """And their words. A column of answers that does not belong to the ids comes before them."""
    for names, words in _ID_COLUMNS.items():
        has_ids = names[0] in row.cells and names[1] in row.cells
        if has_ids and (row.cells.keys() - set(words)).isdisjoint(SPELLINGS["answer"]):
            answers, distractors = (_token_ids(row, name) for name in names)
            if words and all(map(row.get, words)):
                return (answers, distractors), [_words(row.get(name), row, name) for name in words]
            return (answers, distractors), [
                tuple(f"#{token}" for token in ids) for ids in (answers, distractors)
            ]
    return None


def _required(row: Row, key: str) -> Any:
    if row.cells.keys().isdisjoint(SPELLINGS[key]):
        for_all = " If the rows have only a class, give each class's words with --answers." * (
            key == "answer"
        )
        raise TruepatchError(
            f'{row.origin}: "{key}" is missing; the keys are {name_some(row.names)}. A pair needs '
            f"clean, corrupt, answer and distractor. {NAME_COLUMNS}{for_all}"
        )
    return row.get(*SPELLINGS[key])


def _words(given: Any, row: Row, key: str) -> Words:
    where = f'{row.origin}: "{key}"'
    if isinstance(given, str):
        if not _LISTED.fullmatch(given):
            return (_text(given, where),)
        given = structured(given)
    return tuple(dict.fromkeys(_text(whole_as_text(word), where) for word in _as_list(given, where)))


def _token_ids(row: Row, name: str) -> tuple[int, ...]:
    where = f'{row.origin}: "{name}"'
    given = _as_list(structured(row.get(name)), where)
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
    """In our own columns, so that it is read back as the same pair."""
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
