"""The rows of a user's JSON Lines, JSON, CSV or TSV file, or of a DataFrame."""

import ast
import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, name_some
from truepatch.base.user_files import parse_json, read_text
from truepatch.tasks.reading import column_name

MAX_PAIRS = 100_000
MAX_CHARACTERS = 50_000

_HEADER_WITHIN = 50
_WRAPPERS = ("prompts", "pairs", "rows", "items", "data")
_EXPECTED = "Give a table with the columns clean, corrupt, answer and distractor, as JSON Lines, JSON or CSV."
NAME_COLUMNS = "If yours have other names, give them as --columns clean=…,corrupt=…,answer=…,distractor=…."


@dataclass(frozen=True)
class Row:
    origin: str
    """File and line, for messages."""
    cells: Mapping[str, list[Any]]
    """By `column_name`. A name can be given more than once."""

    @classmethod
    def of(cls, origin: str, items: Iterable[tuple[Any, Any]]) -> "Row":
        cells: dict[str, list[Any]] = {}
        for name, value in items:
            cells.setdefault(column_name(name), []).append(value)
        return cls(origin, cells)

    def get(self, *names: str) -> Any:
        """The cell under the first of `names` that the row has, or None if that is blank."""
        name = next((candidate for candidate in names if candidate in self.cells), None)
        if name is None:
            return None
        value, *others = self.cells[name]
        if others:
            raise TruepatchError(f'{self.origin}: "{name}" is given twice. Keep one.')
        return None if isinstance(value, str) and not value.strip(" ") else value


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


def read_rows(path: Path, is_header: Callable[[Sequence[str]], bool]) -> list[Row]:
    """The content decides the format, whatever the file is called."""
    text = read_text(path)
    is_json = text.lstrip().startswith(("{", "[")) and path.suffix.lower() not in (".csv", ".tsv")
    return _limited(path, _json_rows(text, path) if is_json else _table_rows(text, path, is_header))


def frame_rows(frame: Any, name: str) -> list[Row]:
    """From a pandas DataFrame, or a list of dicts."""
    if isinstance(frame, list):
        return _limited(name, [_object(f"{name}, item {index}", row) for index, row in enumerate(frame)])
    _require_few(name, len(frame))
    cells = frame.astype(object).where(frame.notna(), None)
    rows = [
        Row.of(f"{name}, row {index}", zip(frame.columns, map(_plain, values), strict=True))
        for index, *values in cells.itertuples(name=None)
        if any(value is not None for value in values)
    ]
    return _limited(name, rows)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _limited(source: object, rows: list[Row]) -> list[Row]:
    _require_few(source, len(rows))
    if not rows:
        raise TruepatchError(f"{source}: has no pairs. {_EXPECTED}")
    return rows


def _require_few(source: object, count: int) -> None:
    if count > MAX_PAIRS:
        raise TruepatchError(f"{source}: has too many pairs; the limit is {MAX_PAIRS:,}. Take a sample.")


def _json_rows(text: str, path: Path) -> list[Row]:
    # Not splitlines(), which also splits at characters that JSON allows inside a string.
    lines = [
        (number, stripped) for number, line in enumerate(text.split("\n"), 1) if (stripped := line.strip())
    ]
    if len(lines) > 1 and lines[0][1].startswith("{") and lines[0][1].endswith("}"):
        _require_few(path, len(lines))
        return [_object(f"{path}, line {number}", parse_json(line, path, number)) for number, line in lines]
    document = parse_json(text, path)
    if isinstance(document, dict):
        lists = [
            value
            for key, value in document.items()
            if column_name(key) in _WRAPPERS and isinstance(value, list)
        ]
        if not lists or "clean" in map(column_name, document):
            return [_object(f"{path}, line {lines[0][0]}", document)]
        document = lists[0]
    _require_few(path, len(document))
    return [_object(f"{path}, item {number}", row) for number, row in enumerate(document, 1)]


def _object(origin: str, row: Any) -> Row:
    if not isinstance(row, dict):
        raise TruepatchError(
            f'{origin}: expected a pair, as {{"clean": "…", "corrupt": "…", …}}. {_EXPECTED}'
        )
    return Row.of(origin, row.items())


def _table_rows(text: str, path: Path, is_header: Callable[[Sequence[str]], bool]) -> list[Row]:
    lines = text.split("\n", _HEADER_WITHIN)
    for above, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in ",\t;|":
            header = [cell.strip().strip('"') for cell in line.split(delimiter)]
            if is_header([column_name(cell) for cell in header]):
                return _below_header("\n".join(lines[above:]), above, delimiter, path)
    first = next((line for line in lines[:_HEADER_WITHIN] if line.strip()), "")
    found = "; it begins with " + name_some(re.split("[,;\t]", first)) if first else ""
    raise TruepatchError(
        f"{path}: found no header that names a clean and a corrupt prompt{found}. {_EXPECTED} {NAME_COLUMNS}"
    )


def _below_header(text: str, above: int, delimiter: str, path: Path) -> list[Row]:
    """Spaces around a cell are part of the text, unless the header has them too."""
    is_padded = f"{delimiter} " in text.partition("\n")[0]
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=is_padded, strict=not is_padded
    )
    rows, line = list[Row](), above + 1
    try:
        header = next(reader)
        line = above + reader.line_num + 1
        for cells in reader:
            origin, line = f"{path}, line {line}", above + reader.line_num + 1
            if any(cell.strip() for cell in cells[len(header) :]):
                raise TruepatchError(
                    f"{origin}: has {len(cells)} cells, and the header {len(header)}. Put double quotes "
                    f"around text that contains {delimiter!r}."
                )
            if any(cell.strip() for cell in cells) and cells != header:
                padded = [cell.rstrip(" ") if is_padded else cell for cell in cells] + [""] * len(header)
                rows.append(Row.of(origin, zip(header, padded, strict=False)))
                _require_few(path, len(rows))
    except csv.Error as error:
        if len(text.split("\n", reader.line_num)[reader.line_num - 1]) > MAX_CHARACTERS:
            raise TruepatchError(
                f"{path}, line {line}: a cell is over the limit of {MAX_CHARACTERS:,} characters. Shorten it."
            ) from error
        raise TruepatchError(
            f"{path}, line {line}: {error}. A cell that begins with a double quote must end with one, and "
            "those inside it must be doubled."
        ) from error
    return rows
