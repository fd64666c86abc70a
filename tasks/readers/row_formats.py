"""One row as a pair: in our own columns, EAP-IG's, auto-circuit's or MIB's."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from truepatch.base.errors import TruepatchError, name_some
from truepatch.base.user_files import is_unicode
from truepatch.tasks.pair import Pair, prompt_group
from truepatch.tasks.readers.rows import Row

MAX_CHARACTERS = 50_000
MAX_ANSWERS = 1000

_SPELLINGS = {
    "clean": ("clean", "clean_prompt", "prompt"),
    "corrupt": ("corrupt", "corrupted", "corrupt_prompt", "corrupted_prompt"),
    "answer": ("answer", "answers", "correct"),
    "distractor": ("distractor", "distractors", "wrong_answer", "wrong_answers", "incorrect"),
}
_TOKEN_IDS = ("correct_idx", "incorrect_idx")
_COUNTERFACTUAL = "_counterfactual"
_USUAL_COUNTERFACTUALS = ("s2_io_flip_counterfactual", "symbol_counterfactual", "random_counterfactual")
_LISTED = re.compile(r"""\s*\[\s*["'].*["']\s*\]\s*""", re.DOTALL)


def is_header(names: Sequence[str]) -> bool:
    has_corrupt = any(name in _SPELLINGS["corrupt"] or name.endswith(_COUNTERFACTUAL) for name in names)
    return has_corrupt and any(name in _SPELLINGS["clean"] for name in names)


def as_pair(row: Row) -> Pair:
    if is_mib(row):
        row = _from_mib(row)
    clean, corrupt = (_text(_required(row, key), f'{row.origin}: "{key}"') for key in ("clean", "corrupt"))
    common: dict[str, Any] = {
        "clean": clean,
        "corrupt": corrupt,
        "group": prompt_group(clean, corrupt),
        "origin": row.origin,
    }
    if row.cells.keys() >= set(_TOKEN_IDS) and row.cells.keys().isdisjoint(_SPELLINGS["answer"]):
        first, second = (_token_id(row, name) for name in _TOKEN_IDS)
        return Pair(**common, answer=f"#{first}", distractor=f"#{second}", given_ids=(first, second))
    answers, distractors = (_words(row, key) for key in ("answer", "distractor"))
    return Pair(
        **common,
        answer=answers[0],
        distractor=distractors[0],
        more_answers=answers[1:],
        more_distractors=distractors[1:],
    )


def structured(value: Any) -> Any:
    """A table holds a list or an object as text: JSON, or as Python prints it."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value.strip())
    return value


def whole_as_text(value: Any) -> Any:
    """pandas reads a column of digits as numbers."""
    is_whole = type(value) is int or (isinstance(value, float) and value.is_integer())
    return str(int(value)) if is_whole else value


def _required(row: Row, key: str) -> Any:
    if row.cells.keys().isdisjoint(_SPELLINGS[key]):
        raise TruepatchError(
            f'{row.origin}: "{key}" is missing; the keys are {name_some(list(row.cells))}. A pair needs '
            "clean, corrupt, answer and distractor, or correct_idx and incorrect_idx for the last two."
        )
    return row.get(*_SPELLINGS[key])


def _words(row: Row, key: str) -> tuple[str, ...]:
    given, where = _required(row, key), f'{row.origin}: "{key}"'
    if isinstance(given, str) and _LISTED.fullmatch(given):
        given = structured(given)
    words = given if isinstance(given, list | tuple) and given else [given]
    if len(words) > MAX_ANSWERS:
        raise TruepatchError(
            f"{where} lists {len(words):,} words, and the limit is {MAX_ANSWERS:,}. Keep fewer."
        )
    return tuple(dict.fromkeys(_text(whole_as_text(word), where) for word in words))


def _token_id(row: Row, name: str) -> int:
    if not (digits := re.fullmatch(r"\s*([0-9]{1,9})([.,]0+)?\s*", str(row.get(name)))):
        raise TruepatchError(f'{row.origin}: "{name}" is not a token id. Give a whole number from 0 up.')
    return int(digits[1])


def _text(value: Any, where: str) -> str:
    if not isinstance(value, str) or not value.strip(" "):
        raise TruepatchError(f"{where} is empty or not text. Fill it in; in JSON, in double quotes.")
    if len(value) > MAX_CHARACTERS:
        raise TruepatchError(f"{where} is over the limit of {MAX_CHARACTERS:,} characters. Shorten it.")
    if not is_unicode(value):
        raise TruepatchError(f"{where} holds half of a \\u surrogate pair. Remove or complete it.")
    return value


def _from_mib(row: Row) -> Row:
    """The distractor is the counterfactual's answer or, where that is the same, every other choice."""
    offered = [name for name in row.cells if name.endswith(_COUNTERFACTUAL)]
    chosen = offered if len(offered) == 1 else [name for name in _USUAL_COUNTERFACTUALS if name in offered]
    if not chosen or not isinstance(cells := structured(row.get(chosen[0])), dict):
        raise TruepatchError(
            f"{row.origin}: cannot tell which of {name_some(offered)} is the corrupt prompt. Keep one, as an "
            'object with a "prompt".'
        )
    other = Row.of(row.origin, cells.items())
    (answer, rest), (distractor, _) = _mib_answer(row), _mib_answer(other)
    fields = {
        "clean": row.get("prompt"),
        "corrupt": other.get("prompt"),
        "answer": answer,
        "distractor": rest if distractor in (None, answer) else distractor,
    }
    return Row.of(row.origin, fields.items())


def _mib_answer(row: Row) -> tuple[Any, list[Any]]:
    """The right answer, and the other choices."""
    choices, key = structured(row.get("choices")), str(whole_as_text(row.get("answerkey")))
    choices = choices.get("label") if isinstance(choices, dict) else choices
    choices = getattr(choices, "tolist", lambda: choices)()
    if isinstance(choices, list) and key.isdecimal() and int(key) < len(choices):
        return choices[int(key)], [choice for index, choice in enumerate(choices) if index != int(key)]
    metadata = structured(row.get("metadata"))
    if isinstance(metadata, dict) and "indirect_object" in metadata:
        return metadata["indirect_object"], [metadata.get("subject")]
    return row.get("label"), []


def is_mib(row: Row) -> bool:
    return row.cells.keys().isdisjoint(_SPELLINGS["corrupt"]) and any(
        name.endswith(_COUNTERFACTUAL) for name in row.cells
    )


def as_row(pair: Pair) -> dict[str, Any]:
    """In our own columns, so that it is read back as the same pair."""
    row: dict[str, Any] = {"clean": pair.clean, "corrupt": pair.corrupt, "group": pair.group}
    if pair.given_ids:
        row |= dict(zip(("correct_idx", "incorrect_idx"), pair.given_ids, strict=True))
    else:
        words = {"answer": pair.answers, "distractor": pair.distractors}
        row |= {key: list(listed) if len(listed) > 1 else listed[0] for key, listed in words.items()}
    if pair.split:
        row["split"] = pair.split
    if pair.labels:
        row["label"], row["corrupt_label"] = pair.labels
    for key, run in (("positions", "clean"), ("corrupt_positions", "corrupt")) if pair.regions else ():
        ends = len(getattr(pair, run))  # a space at the end has gone to the answer
        row[key] = {region.name: [min(end, ends) for end in getattr(region, run)] for region in pair.regions}
    return row
