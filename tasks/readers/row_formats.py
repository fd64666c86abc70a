"""One row as a pair, under any of the names that published files give its columns."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.base.user_files import is_unicode
from truepatch.tasks.pair import Pair, Spelling, prompt_group
from truepatch.tasks.readers.answers_file import Answers, Words
from truepatch.tasks.readers.rows import MAX_CHARACTERS, NAME_COLUMNS, Row, structured, whole_as_text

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


def is_header(names: Sequence[str], columns: Mapping[str, str]) -> bool:
    def has(key: str) -> bool:
        return any(name in (*SPELLINGS[key], columns.get(key)) for name in names)

    return has("clean") and (has("corrupt") or any(name.endswith(COUNTERFACTUAL) for name in names))


def renamed(row: Row, columns: Mapping[str, str]) -> Row:
    """`columns` is from our names to the file's. They come before any column that we would have taken."""
    if missing := [name for name in columns.values() if name not in row.cells]:
        raise TruepatchError(
            f"{row.origin}: has no column {quote(missing[0])}, only {name_some(list(row.cells))}. "
            "Check --columns."
        )
    passed_over = [*columns.values()]
    if "answer" in columns:
        passed_over += [name for names in _ID_COLUMNS for name in names]
    elif "correct_idx" in columns:
        passed_over += SPELLINGS["answer"]
    kept = {name: cell for name, cell in row.cells.items() if name not in passed_over}
    return Row(row.origin, kept | {ours: row.cells[theirs] for ours, theirs in columns.items()})


def as_pair(
    row: Row, shared: Answers | None = None, verbatim: bool = False, optional: Sequence[str] = ()
) -> Pair:
    """`shared` takes the place of the row's own answers. The `optional` columns may be left out."""
    chats = [_chat(row, key) for key in ("clean", "corrupt")]
    clean, corrupt = (
        _text(chat or _required(row, key), f'{row.origin}: "{key}"')
        for key, chat in zip(("clean", "corrupt"), chats, strict=True)
    )
    if any(chats) != all(chats):
        raise TruepatchError(f"{row.origin}: only one prompt is chat messages. Give both in one form.")
    spelling: Spelling = next((name for name in _SPELLED if row.get("spelling") == name), "spaced")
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
        chats=(clean, corrupt) if all(chats) else None,
    )


def _chat(row: Row, key: str) -> str | None:
    """The prompt as JSON, if it is a list of messages."""
    given = structured(_required(row, key))
    if not isinstance(given, list) or not any(isinstance(item, dict) and "role" in item for item in given):
        return None
    if not all(
        isinstance(m, dict) and all(isinstance(m.get(k), str) for k in ("role", "content")) for m in given
    ):
        raise TruepatchError(f'{row.origin}: a message of "{key}" lacks text as "role" or "content". Add it.')
    return json.dumps([{k: message[k] for k in ("role", "content")} for message in given], ensure_ascii=False)


def _given_ids(row: Row) -> tuple[tuple[tuple[int, ...], tuple[int, ...]], list[Words]] | None:
    """And their words. A column of answers that does not belong to the ids comes before them."""
    for names, words in _ID_COLUMNS.items():
        if row.cells.keys() >= set(names) and (row.cells.keys() - set(words)).isdisjoint(SPELLINGS["answer"]):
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
            f'{row.origin}: "{key}" is missing; the keys are {name_some(list(row.cells))}. A pair needs '
            f"clean, corrupt, answer and distractor. {NAME_COLUMNS}{for_all}"
        )
    return row.get(*SPELLINGS[key])


def _words(given: Any, row: Row, key: str) -> Words:
    where = f'{row.origin}: "{key}"'
    if isinstance(given, str) and _LISTED.fullmatch(given):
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
