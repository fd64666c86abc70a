"""The rows of a user's JSON Lines, JSON, CSV or TSV file, or of a DataFrame.

They come one at a time, without the columns that nothing reads, so that a wrong file costs little to refuse.
"""

import ast
import csv
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from truepatch.base.errors import TruepatchError, name_some
from truepatch.base.user_files import parse_json, parse_json_start
from truepatch.tasks.readers.json_tables import find_table
from truepatch.tasks.reading import column_name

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


class Wanted(NamedTuple):
    """What a reader looks for, by `column_name`."""

    is_header: Callable[[Collection[str]], bool]
    is_read: Callable[[str], bool]


class _Header:
    def __init__(self, spellings: Iterable[Any], is_read: Callable[[str], bool]) -> None:
        names = [*map(column_name, spellings)]
        self._names = [*dict.fromkeys(names)]
        self._read = [(name, at) for at, name in enumerate(names) if is_read(name)]

    def fill(self, origin: str, values: Sequence[Any]) -> "Row":
        cells: dict[str, list[Any]] = {}
        for name, at in self._read:
            cells.setdefault(name, []).append(values[at] if at < len(values) else "")
        return Row(origin, cells, self._names)


@dataclass(slots=True)
class Row:
    origin: str
    """File and line, for messages."""
    cells: Mapping[str, list[Any]]
    """By `column_name`. A name can be given more than once."""
    names: Sequence[str]
    """Of all its columns, read or not, for messages."""

    @classmethod
    def of(cls, origin: str, cells: Mapping[Any, Any], is_read: Callable[[str], bool] = bool) -> "Row":
        return _cached_header(tuple(cells), is_read).fill(origin, [*cells.values()])

    def get(self, *names: str) -> Any:
        """The cell under the first of `names` that the row has, or None if that is blank."""
        for name in names:
            if values := self.cells.get(name):
                if len(values) > 1:
                    raise TruepatchError(f'{self.origin}: "{name}" is given twice. Keep one.')
                return None if isinstance(values[0], str) and not values[0].strip(" ") else values[0]
        return None


_cached_header = lru_cache(maxsize=64)(_Header)


def one_of_each_kind(rows: Iterable[Row]) -> Iterable[Row]:
    """Return the first row with each pattern of cells that are missing, empty, too long or not text."""
    firsts: dict[tuple[object, ...], Row] = {}
    for row in rows:
        kinds = [
            0 < len(cell) <= MAX_CHARACTERS if type(cell := values[0]) is str else type(cell)
            for values in row.cells.values()
        ]
        firsts.setdefault((*row.cells, *kinds), row)
    return firsts.values()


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


def file_rows(text: str, path: Path, wanted: Wanted) -> Iterator[Row]:
    """The content decides the format, whatever the file is called."""
    is_json = re.match(r"\s*+[{[]", text) and path.suffix.lower() not in (".csv", ".tsv")
    return _limited(path, (_json_rows if is_json else _table_rows)(text, path, wanted))


def frame_rows(frame: Any, name: str, wanted: Wanted) -> Iterator[Row]:
    """From a pandas DataFrame, a list of dicts, or a dict in one of JSON's shapes."""
    _require_few(name, len(frame))
    if isinstance(frame, dict):
        return _limited(name, _document_rows(frame, name, name, wanted))
    if isinstance(frame, list):
        return _limited(name, (_object(f"{name}, item {at}", row, wanted) for at, row in enumerate(frame)))
    if named := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.assign(**{str(level): frame.index.get_level_values(level) for level in named})
    header, cells = _Header(frame.columns, wanted.is_read), frame.astype(object).where(frame.notna(), None)
    rows = (
        header.fill(f"{name}, row {index}", [*map(_plain, values)])
        for index, *values in cells.itertuples(name=None)
        if any(value is not None for value in values)
    )
    return _limited(name, rows)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _limited(source: object, rows: Iterable[Row]) -> Iterator[Row]:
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


def _checked_line(found: re.Match[str], path: Path) -> str:
    if found.end() - found.start() > MAX_ROW_CHARACTERS:
        number = found.string.count("\n", 0, found.start()) + 1
        raise TruepatchError(
            f"{path}, line {number}: is over the limit of {MAX_ROW_CHARACTERS:,} characters. {_EXPECTED}"
        )
    return found[0]


def _json_rows(text: str, path: Path, wanted: Wanted) -> Iterator[Row]:
    lines = [*islice(_FILLED_LINE.finditer(text), MAX_PAIRS + 1)]
    if len(lines) > 1 and lines[0][0].startswith("{") and lines[0][0].rstrip().endswith("}"):
        _require_few(path, len(lines))
        number, start = 1, 0
        for line in lines:
            number, start = number + text.count("\n", start, line.start()), line.start()
            cells = parse_json(_checked_line(line, path).rstrip(), path, number)
            yield _object(f"{path}, line {number}", cells, wanted)
        return
    for size in _PREVIEWS:
        if size < len(text):
            _require_promising(parse_json_start(text[:size]), path, wanted)
    number = text.count("\n", 0, lines[0].start()) + 1
    yield from _document_rows(parse_json(text, path), path, f"{path}, line {number}", wanted)


def _document_rows(document: Any, source: object, origin: str, wanted: Wanted) -> Iterable[Row]:
    """`origin` is that of a document that is itself one row."""
    if not (table := find_table(document, source, wanted.is_header)):
        return [_object(origin, document, wanted)]
    _require_few(source, table.length)
    return (_object(f"{source}, {place}", cells, wanted) for place, cells in table.rows)


def _require_promising(start: Any, path: Path, wanted: Wanted) -> None:
    """Refuse a document whose `start` has too many rows already, or no pair."""
    if start is None:  # parsing all of it says where it is broken
        return
    keys: Collection[str] = start if isinstance(start, dict) else {}
    if table := find_table(start, path, wanted.is_header):
        _require_few(path, table.length)
        if table.is_by_column:  # no row is whole before the end
            return
        for place, cells in islice(table.rows, 1):
            if wanted.is_header(keys := _object(f"{path}, {place}", cells, wanted).names):
                return
    raise TruepatchError(
        f"{path}: has no clean and corrupt prompt in its first {MAX_ROW_CHARACTERS:,} characters; the keys "
        f"are {name_some([*keys])}. {_EXPECTED} {NAME_COLUMNS}"
    )


def _object(origin: str, cells: Any, wanted: Wanted) -> Row:
    if not isinstance(cells, dict):
        raise TruepatchError(
            f'{origin}: expected a pair, as {{"clean": "…", "corrupt": "…", …}}. {_EXPECTED}'
        )
    return Row.of(origin, cells, wanted.is_read)


def _table_rows(text: str, path: Path, wanted: Wanted) -> Iterator[Row]:
    lines, first = _LINE.finditer(text), ""
    for above, found in enumerate(islice(lines, _HEADER_WITHIN)):
        line = found[0][:MAX_CHARACTERS].rstrip("\n")
        first = first if first.strip() else line
        for delimiter in ",\t;|":
            if wanted.is_header(
                {column_name(cell.strip().strip('"')) for cell in set(line.split(delimiter))}
            ):
                is_padded = f"{delimiter} " in line
                rest = (_checked_line(one, path) for one in chain([found], lines))
                return _below_header(rest, above, delimiter, is_padded, path, wanted)
    begins = "; it begins with " + name_some(re.split("[,;\t]", first)) if first.strip() else ""
    raise TruepatchError(
        f"{path}: found no header that names a clean and a corrupt prompt{begins}. {_EXPECTED} {NAME_COLUMNS}"
    )


def _below_header(
    lines: Iterable[str], above: int, delimiter: str, is_padded: bool, path: Path, wanted: Wanted
) -> Iterator[Row]:
    """Spaces around a cell are part of the text, unless the header `is_padded` with them too."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded, strict=not is_padded)
    line, blank = above + 1, 0
    try:
        names = next(reader)
        header, line = _Header(names, wanted.is_read), above + reader.line_num + 1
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
                yield header.fill(f"{path}, line {start}", values)
    except csv.Error as error:
        if "field limit" in str(error) and line == above + reader.line_num:
            raise TruepatchError(
                f"{path}, line {line}: a cell is over the limit of {MAX_CHARACTERS:,} characters. Shorten it."
            ) from error
        raise TruepatchError(
            f"{path}, line {line}: {error}. A cell that begins with a double quote must end with one, and "
            "those inside it must be doubled."
        ) from error
