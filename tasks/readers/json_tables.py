"""The rows of a JSON document, in any of the shapes in which people and pandas write a table."""

from collections.abc import Callable, Collection, Iterator
from itertools import chain
from typing import Any, NamedTuple

from truepatch.base.errors import TruepatchError, quote, shorten
from truepatch.tasks.reading import column_name

_WRAPPERS = ("prompts", "pairs", "rows", "items", "data")


class Table(NamedTuple):
    length: int
    rows: Iterator[tuple[str, Any]]
    """Each one's place, for messages, and its cells."""
    is_by_column: bool = False


def find_table(document: Any, source: object, is_header: Callable[[Collection[str]], bool]) -> Table | None:
    """Return None for an object that is at most one row."""
    if isinstance(document, list):
        return Table(len(document), ((f"item {number}", row) for number, row in enumerate(document, 1)))
    if not document:
        return None
    values, first = [*document.values()], next(iter(document.values()))
    by_id = Table(len(document), ((f"row {shorten(str(key))}", row) for key, row in document.items()))
    named = {column_name(key): value for key, value in document.items()}
    are_columns = {*map(type, values)} in ({list}, {dict}) and not any(map(_is_chat, values))
    if are_columns and is_header(named):
        return _by_column(document, source)
    if "clean" in named:
        return None
    wrapped = [value for name, value in named.items() if name in _WRAPPERS]
    if rows := next((value for value in wrapped if isinstance(value, list) and value), None):
        if isinstance(header := named.get("columns"), list) and isinstance(rows[0], list):
            return Table(len(rows), _under_header([*map(str, header)], rows, source))
        return find_table(rows, source, is_header)
    if is_header(named):
        return None
    inner = next((value for value in wrapped if isinstance(value, dict)), None)
    if table := find_table(inner, source, is_header):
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


def _by_column(columns: dict[str, Any], source: object) -> Table:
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

    return Table(len(columns[longest]), rows(), is_by_column=True)
