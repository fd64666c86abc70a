"""Tables for a terminal of 100 columns. Laying out thousands of rows as a rich.Table would take seconds."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells, set_cell_size

from truepatch.compare.tables.cells import Table
from truepatch.compare.tables.legends import IN_BRIEF

WIDTH = 100

_GAP = "  "
_NARROWEST_NAME = 22


def as_terminal(shown: Sequence[Table]) -> str:
    lines = []
    for table in shown:
        lines += [*wrapped(f"{table.title}: {table.subtitle}"), "", *_aligned(table)]
        lines += [*(line for note in table.notes for line in wrapped(note)), ""]
    return "\n".join([*map(str.rstrip, lines), IN_BRIEF if any(table.legend for table in shown) else "", ""])


def as_listing(table: Table) -> str:
    """Return the headings and cells alone, with no rule and no line wrapped."""
    widths, grid = _widths(table), [table.headings, *(line.cells for line in table.lines)]
    return "\n".join(_GAP.join(map(set_cell_size, cells, widths)).rstrip() for cells in grid)


def wrapped(text: str, width: int = WIDTH, indent: str = _GAP) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    lines = textwrap.wrap(text, width, subsequent_indent=indent, break_on_hyphens=False)
    return [part for line in lines for part in chop_cells(line, width)]  # some letters are two cells wide


def _widths(table: Table) -> list[int]:
    columns = zip(table.headings, *(line.cells for line in table.lines), strict=True)
    return [max(map(cell_len, column)) for column in columns]


def _aligned(table: Table) -> Iterator[str]:
    """Yield lines that cut no number. Names are wrapped, and columns that still do not fit go below."""
    widths = _widths(table)
    name = next((index for index, column in enumerate(table.columns) if not column.numeric), 0)

    def total(columns: Sequence[int]) -> int:
        return sum(widths[index] + len(_GAP) for index in columns) - len(_GAP)

    widths = [width if index == name else min(width, WIDTH // 2) for index, width in enumerate(widths)]
    filled = [index for index, width in enumerate(widths) if width]
    room = WIDTH - total(filled) + widths[name]
    widths[name] = min(widths[name], room if room >= _NARROWEST_NAME else 2 * _NARROWEST_NAME)
    blocks: list[list[int]] = [[]]
    for index in filled:
        if total([*blocks[-1], index]) > WIDTH:
            blocks.append([name])
        blocks[-1].append(index)

    def padded(index: int, text: str) -> str:
        gap = " " * (widths[index] - cell_len(text))
        return gap + text if table.columns[index].numeric else text + gap

    def laid_out(cells: Sequence[str], block: Sequence[int]) -> Iterator[str]:
        for texts in zip_longest(*(wrapped(cells[index], widths[index]) for index in block), fillvalue=""):
            yield _GAP.join(map(padded, block, texts))

    for block in blocks:
        if block is not blocks[0]:
            yield ""
        yield from laid_out(table.headings, block)
        for section in table.sections:
            yield "─" * total(block)
            for line in section:
                yield from laid_out(line.cells, block)
