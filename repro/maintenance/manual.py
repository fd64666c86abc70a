"""Rewriting the generated parts of the manual in a checkout. `make manual` runs this module."""

import re
from collections.abc import Mapping
from pathlib import Path

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import write_atomically
from truepatch.repro.maintenance.api_reference import reference
from truepatch.repro.maintenance.result_tables import TABLES, Generator

REFERENCE = "docs/reference/api.md"

_MARKED = re.compile(r"^<!-- table: (\S+) -->\n((?:\|.*\n){2})?(?:\|.*(?:\n|\Z))*", re.MULTILINE)
"""A marker, the two lines of its table's header, and the rows."""


def update(checkout: Path) -> list[Path]:
    """Returns the pages that it changed."""
    pages = outdated_pages(checkout)
    for path, text in pages.items():
        write_atomically(path, text.encode())
    return list(pages)


def outdated_pages(checkout: Path) -> dict[Path, str]:
    """The new text of each page that would change."""
    paths = [checkout / "README.md", *sorted(checkout.glob("docs/**/*.md"))]
    present = {path: path.read_text(encoding="utf-8") for path in paths}
    wanted = with_tables(present, TABLES) | {checkout / REFERENCE: reference()}
    return {path: text for path, text in wanted.items() if text != present.get(path)}


def with_tables(pages: Mapping[Path, str], tables: Mapping[str, Generator]) -> dict[Path, str]:
    """`pages`, with fresh rows below each marker's header."""
    marked = {found[1]: path for path, text in pages.items() for found in _MARKED.finditer(text)}
    for name, path in marked.items():
        if name not in tables:
            raise TruepatchError(f"{path}: no function gives the table {name}. Mark one with @table.")
    for name in tables:
        if name not in marked:
            raise TruepatchError(f"No page has the table {name}. Add <!-- table: {name} --> to one.")

    def filled(found: re.Match[str]) -> str:
        name, header = found[1], found[2] or ""
        rows, columns = list(tables[name]()), header.count("-|") + header.count(":|")
        if {len(cells) for cells in rows} != {columns}:
            raise TruepatchError(
                f"{marked[name]}: the table {name} has no rows, or they do not fit the {columns} columns of "
                "the header below its marker."
            )
        return f"<!-- table: {name} -->\n{header}" + "".join(f"| {' | '.join(cells)} |\n" for cells in rows)

    return {path: _MARKED.sub(filled, text) for path, text in pages.items()}


if __name__ == "__main__":
    for page in update(Path(__file__).resolve().parents[2]):
        print(f"Wrote {page}")
