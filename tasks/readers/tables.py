"""The rows of a user's JSON Lines, JSON, CSV or TSV file, or of a DataFrame.

They come one at a time, so that a wrong file costs little to refuse.
"""

import ast
import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import jiter

from truepatch.base.errors import TruepatchError, name_some, quote, shorten
from truepatch.base.user_files import parse_json
from truepatch.tasks.task import column_name

MAX_PAIRS = 100_000
MAX_CHARACTERS = 50_000
MAX_ROW_CHARACTERS = 2_000_000
MAX_BLANK_ROWS = 2**20
"""A spreadsheet may save all of its rows."""

_HEADER_WITHIN = 50
_PREVIEWS = (MAX_ROW_CHARACTERS, 8 * MAX_ROW_CHARACTERS)
"""How many characters of a JSON document are looked at before all of it, which may take a gigabyte."""
_LINE = re.compile(r".*\n|.+")
_FILLED_LINE = re.compile(r"\S.*")
_EXPECTED = "Give a table with the columns clean, corrupt, answer and distractor, as JSON Lines, JSON or CSV."
NAME_COLUMNS = "If yours have other names, give them as --columns clean=…,corrupt=…,answer=…,distractor=…."
_WRAPPERS = ("prompts", "pairs", "rows", "items", "data")
_TWICE = object()
"""The cell under a name that two columns have. That matters only if it is read."""

IsHeader = Callable[[Collection[str]], bool]
"""Whether these are the names of the columns that a reader looks for."""


@dataclass(slots=True)
class Row:
    origin: str
    """File and line, for messages."""
    cells: dict[str, Any]
    """By `column_name`."""
    names: Sequence[str]
    """Of all the columns that the file gave it, for messages."""

    @classmethod
    def of(cls, origin: str, header: Iterable[Any], values: Iterable[Any]) -> "Row":
        """Put each value under its name. A row that ends early has blank cells."""
        names, repeated = _read_header(tuple(header))
        cells = dict(zip(names, chain(values, repeat("")), strict=False))
        return cls(origin, cells | repeated, [*cells]) if repeated else cls(origin, cells, names)

    def has(self, *names: str) -> bool:
        return not self.cells.keys().isdisjoint(names)

    def get(self, *names: str) -> Any:
        """Return the cell under the first of `names` that the row has, or None if that is blank."""
        for name in names:
            if name in self.cells:
                if (cell := self.cells[name]) is _TWICE:
                    raise TruepatchError(f'{self.origin}: "{name}" is given twice. Keep one.')
                return None if isinstance(cell, str) and not cell.strip(" ") else cell
        return None

    def rewrite(self, without: Collection[str], **cells: Any) -> "Row":
        kept = {name: cell for name, cell in self.cells.items() if name not in without}
        return Row(self.origin, kept | cells, self.names)


@lru_cache(maxsize=64)
def _read_header(spellings: tuple[Any, ...]) -> tuple[list[str], dict[str, object]]:
    names = [*map(column_name, spellings)]
    return names, {name: _TWICE for name, count in Counter(names).items() if count > 1}


def parse_cell(value: Any) -> Any:
    """Parse a cell that holds a list or an object as text: as JSON, or as Python prints it."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value.strip())
    return value


def whole_as_text(value: Any) -> Any:
    """Turn a whole number back into text, since pandas reads a column of digits as numbers."""
    is_whole = type(value) is int or (isinstance(value, float) and value.is_integer())
    return str(int(value)) if is_whole else value


def file_rows(text: str, path: Path, is_header: IsHeader) -> Iterator[Row]:
    """Read a file's rows. Its content decides the format, unless it is called .csv or .tsv."""
    if path.suffix.lower() in (".csv", ".tsv") or not re.match(r"\s*+[{[]", text):
        return _limit(path, _delimited_rows(text, path, is_header))
    return _limit(path, _json_rows(text, path, is_header))


def frame_rows(frame: Any, name: str, is_header: IsHeader) -> Iterator[Row]:
    """Read the rows of a pandas DataFrame, a list of dicts, or a dict in one of JSON's shapes."""
    _require_few(name, len(frame))
    if isinstance(frame, dict):
        return _limit(name, _document_rows(frame, name, name, is_header))
    if isinstance(frame, list):
        return _limit(name, (_as_row(f"{name}, item {at}", row) for at, row in enumerate(frame)))
    if named := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.assign(**{str(level): frame.index.get_level_values(level) for level in named})
    header = tuple(frame.columns)
    rows = (
        Row.of(f"{name}, row {index}", header, map(as_python, values))
        for index, *values in frame.astype(object).where(frame.notna(), None).itertuples(name=None)
        if any(value is not None for value in values)
    )
    return _limit(name, rows)


def as_python(value: Any) -> Any:
    """Turn numpy's array or number into Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def _limit(source: object, rows: Iterable[Row]) -> Iterator[Row]:
    count = 0
    for count, row in enumerate(rows, 1):
        _require_few(source, count)
        yield row
    if not count:
        raise TruepatchError(f"{source}: has no pairs. {_EXPECTED}")


def _require_few(source: object, count: int) -> None:
    if count > MAX_PAIRS:
        raise TruepatchError(
            f"{source}: has too many rows; the limit is {MAX_PAIRS:,} pairs. Check that this is the right "
            "file, or take a sample."
        )


def _check_line(found: re.Match[str], path: Path) -> str:
    if found.end() - found.start() > MAX_ROW_CHARACTERS:
        number = found.string.count("\n", 0, found.start()) + 1
        raise TruepatchError(
            f"{path}, line {number}: is over the limit of {MAX_ROW_CHARACTERS:,} characters. {_EXPECTED}"
        )
    return found[0]


def _delimited_rows(text: str, path: Path, is_header: IsHeader) -> Iterator[Row]:
    lines, first = _LINE.finditer(text), ""
    for above, found in enumerate(islice(lines, _HEADER_WITHIN)):
        line = found[0][:MAX_CHARACTERS].rstrip("\n")
        first = first if first.strip() else line
        for delimiter in ",\t;|":
            if is_header({column_name(cell.strip().strip('"')) for cell in set(line.split(delimiter))}):
                is_padded = f"{delimiter} " in line
                rest = (_check_line(one, path) for one in chain([found], lines))
                return _below_header(rest, above, delimiter, is_padded, path)
    begins = "; it begins with " + name_some(re.split("[,;\t]", first)) if first.strip() else ""
    raise TruepatchError(
        f"{path}: found no header that names a clean and a corrupt prompt{begins}. {_EXPECTED} {NAME_COLUMNS}"
    )


def _below_header(
    lines: Iterable[str], above: int, delimiter: str, is_padded: bool, path: Path
) -> Iterator[Row]:
    """Read the rows. Spaces around a cell are part of its text, unless the header `is_padded` too."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded, strict=not is_padded)
    line, blank = above + 1, 0
    try:
        names = next(reader)
        line = above + reader.line_num + 1
        for cells in reader:
            start, line = line, above + reader.line_num + 1
            if not "".join(cells).strip() or cells == names:
                if (blank := blank + 1) > MAX_BLANK_ROWS:
                    raise TruepatchError(f"{path}: has over {MAX_BLANK_ROWS:,} blank rows. Remove them.")
            elif "".join(cells[len(names) :]).strip():
                raise TruepatchError(
                    f"{path}, line {start}: has {len(cells)} cells, and the header {len(names)}. Put double "
                    f"quotes around text that contains {delimiter!r}."
                )
            else:
                values = [cell.rstrip(" ") for cell in cells] if is_padded else cells
                yield Row.of(f"{path}, line {start}", names, values)
    except csv.Error as error:
        if "field limit" in str(error) and line == above + reader.line_num:
            raise TruepatchError(
                f"{path}, line {line}: a cell is over the limit of {MAX_CHARACTERS:,} characters. Shorten it."
            ) from error
        raise TruepatchError(
            f"{path}, line {line}: {error}. A cell that begins with a double quote must end with one, and "
            "those inside it must be doubled."
        ) from error


def _json_rows(text: str, path: Path, is_header: IsHeader) -> Iterator[Row]:
    lines = [*islice(_FILLED_LINE.finditer(text), MAX_PAIRS + 1)]
    if len(lines) > 1 and lines[0][0].startswith("{") and lines[0][0].rstrip().endswith("}"):
        _require_few(path, len(lines))
        number, start = 1, 0
        for line in lines:
            number, start = number + text.count("\n", start, line.start()), line.start()
            cells = parse_json(_check_line(line, path).rstrip(), path, number)
            yield _as_row(f"{path}, line {number}", cells)
        return
    for size in _PREVIEWS:
        if size < len(text):
            _require_promising(text[:size], path, is_header)
    number = text.count("\n", 0, lines[0].start()) + 1
    yield from _document_rows(parse_json(text, path), path, f"{path}, line {number}", is_header)


def _document_rows(document: Any, source: object, origin: str, is_header: IsHeader) -> Iterable[Row]:
    """Return a JSON document's rows. `origin` is for one that is itself a row."""
    if not (table := _find_table(document, source, is_header)):
        return [_as_row(origin, document)]
    _require_few(source, table.length)
    return (_as_row(f"{source}, {place}", cells) for place, cells in table.rows)


def _require_promising(text: str, path: Path, is_header: IsHeader) -> None:
    """Refuse a document that begins with `text`, if that has too many rows already, or no pair."""
    try:
        start = jiter.from_json(text.encode(), partial_mode=True)  # json cannot read what is cut off
    except ValueError:  # parsing all of it says where it is broken
        return
    keys: Collection[str] = start if isinstance(start, dict) else {}
    if table := _find_table(start, path, is_header):
        _require_few(path, table.length)
        if table.is_by_column:  # no row is whole before the end
            return
        for place, cells in islice(table.rows, 1):
            if is_header(keys := _as_row(f"{path}, {place}", cells).names):
                return
    raise TruepatchError(
        f"{path}: has no clean and corrupt prompt in its first {MAX_ROW_CHARACTERS:,} characters; the keys "
        f"are {name_some([*keys])}. {_EXPECTED} {NAME_COLUMNS}"
    )


def _as_row(origin: str, cells: Any) -> Row:
    if not isinstance(cells, dict):
        raise TruepatchError(
            f'{origin}: expected a pair, as {{"clean": "…", "corrupt": "…", …}}. {_EXPECTED}'
        )
    return Row.of(origin, cells, cells.values())


class _Table(NamedTuple):
    length: int
    rows: Iterator[tuple[str, Any]]
    """Each one's place, for messages, and its cells."""
    is_by_column: bool = False


def _find_table(document: Any, source: object, is_header: IsHeader) -> _Table | None:
    """Find the rows in any shape that people and pandas write. Return None for an object that is one row."""
    if isinstance(document, list):
        return _Table(len(document), ((f"item {number}", row) for number, row in enumerate(document, 1)))
    if not document:
        return None
    values, first = [*document.values()], next(iter(document.values()))
    by_id = _Table(len(document), ((f"row {shorten(str(key))}", row) for key, row in document.items()))
    named = {column_name(key): value for key, value in document.items()}
    are_columns = {*map(type, values)} in ({list}, {dict}) and not any(map(_is_chat, values))
    if are_columns and is_header(named):
        return _by_column(document, source)
    if "clean" in named:
        return None
    wrapped = [value for name, value in named.items() if name in _WRAPPERS]
    if rows := next((value for value in wrapped if isinstance(value, list) and value), None):
        if isinstance(header := named.get("columns"), list) and isinstance(rows[0], list):
            return _Table(len(rows), _under_header([*map(str, header)], rows, source))
        return _find_table(rows, source, is_header)
    if is_header(named):
        return None
    inner = next((value for value in wrapped if isinstance(value, dict)), None)
    if table := _find_table(inner, source, is_header):
        return table
    if isinstance(first, dict) and is_header({*map(column_name, first)}):
        return by_id
    # No names are known, or not yet: the document may be cut off. A table is longer than it is wide.
    if are_columns and isinstance(first, dict) and len(document) > len(first):
        return by_id
    return _by_column(document, source) if are_columns and len({*map(len, values[:-1])}) <= 1 else None


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) and "role" in item for item in value[:1])


def _under_header(header: list[str], rows: list[Any], source: object) -> Iterator[tuple[str, Any]]:
    if len(set(header)) < len(header):
        raise TruepatchError(f'{source}: a name is given twice in "columns". Keep one of each.')
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(header):
            raise TruepatchError(
                f'{source}, item {number}: is not a list of {len(header)} cells, as "columns" is. Mend it.'
            )
        yield f"item {number}", dict(zip(header, row, strict=True))


def _by_column(columns: dict[str, Any], source: object) -> _Table:
    shortest, longest = (pick(columns, key=lambda name: len(columns[name])) for pick in (min, max))

    def rows() -> Iterator[tuple[str, Any]]:
        if isinstance(columns[longest], dict):
            for key in dict.fromkeys(chain(*columns.values())):
                yield f"row {shorten(str(key))}", {name: column.get(key) for name, column in columns.items()}
            return
        if len(columns[shortest]) < len(columns[longest]):
            raise TruepatchError(
                f"{source}: {quote(str(shortest))} has {len(columns[shortest]):,} items and "
                f"{quote(str(longest))} has {len(columns[longest]):,}. Give each column one for every pair."
            )
        for number, cells in enumerate(zip(*columns.values(), strict=True), 1):
            yield f"item {number}", dict(zip(columns, cells, strict=True))

    return _Table(len(columns[longest]), rows(), is_by_column=True)
