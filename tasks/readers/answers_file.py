"""`--answers`: the words of each class, for a file of pairs whose rows have a class and no answers."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.base.user_files import is_unicode, parse_json, read_text
from truepatch.tasks.readers.tables import Row, file_rows, whole_as_text
from truepatch.tasks.task import MAX_WORD_LIST_BYTES, column_name

MAX_WORDS = 10_000

_FOR_ALL_ROWS = ("answer", "distractor")
_VERB_LIST = {"sing": "0", "plur": "1"}
"""The columns of EAP-IG's list of verbs, and their values of `plural`."""
_EXPECTED = 'Give JSON such as {"0": ["is", "was"], "1": ["are", "were"]}.'

Words = tuple[str, ...]


class Answers:
    def __init__(self, path: Path) -> None:
        self._path, self.by_class = path, _read(path)
        self._sides = cache(self._of_class)

    def of(self, row: Row) -> tuple[Words, Words]:
        """Return the words of the row's class, and those of all the others."""
        if self.by_class.keys() == set(_FOR_ALL_ROWS):
            return self._sides(_FOR_ALL_ROWS[0])
        given = row.get("plural" if "plural" in row.cells and "label" not in row.cells else "label")
        if given is None or (name := _class_name(given)) not in self.by_class:
            raise TruepatchError(
                f"{row.origin}: its label is {quote(str(given or ''))}, and the classes of {self._path} are "
                f"{name_some(list(self.by_class))}. Name the column of classes with --columns label=…."
            )
        return self._sides(name)

    def _of_class(self, name: str) -> tuple[Words, Words]:
        others = (word for other, words in self.by_class.items() if other != name for word in words)
        return self.by_class[name], tuple(dict.fromkeys(others))


def _read(path: Path) -> Mapping[str, Words]:
    if (text := read_text(path, MAX_WORD_LIST_BYTES)).lstrip().startswith(("{", "[")):
        given = parse_json(text, path)
    else:
        try:
            rows = [*file_rows(text, path, lambda names: _VERB_LIST.keys() <= set(names))]
        except TruepatchError as error:
            raise TruepatchError(
                f"{path}: is neither JSON nor a table of sing and plur. {_EXPECTED}"
            ) from error
        given = {
            name: [row.get(column) for row in rows if any(map(str.isalpha, row.get(column) or ""))]
            for column, name in _VERB_LIST.items()
        }
    if not isinstance(given, dict) or len(names := {_class_name(key): key for key in given}) < max(
        2, len(given)
    ):
        raise TruepatchError(f"{path}: does not have two or more classes, each once. {_EXPECTED}")
    return {name: _words(given[key], f"{path}: {quote(key)}") for name, key in names.items()}


def _words(given: object, where: str) -> Words:
    words: Sequence[object] = [*map(whole_as_text, given if isinstance(given, list) else [given])]
    if not words or not all(isinstance(word, str) and word.strip() and is_unicode(word) for word in words):
        raise TruepatchError(f"{where} is not a list of words. {_EXPECTED}")
    if len(words) > MAX_WORDS:
        raise TruepatchError(f"{where} has {len(words):,} words, and the limit is {MAX_WORDS:,}. Keep fewer.")
    return tuple(dict.fromkeys(map(str, words)))


def _class_name(value: object) -> str:
    name = column_name(whole_as_text(value)).removesuffix(".0")
    return {"true": "1", "false": "0"}.get(name, name)
