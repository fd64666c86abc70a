"""Tables for a terminal of 100 columns. Laying out thousands of rows as a rich.Table would take seconds."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from rich.cells import cell_len, chop_cells

from truepatch.compare.tables.table import Table, joint_legend

WIDTH = 100

_GAP = "  "
_NARROWEST_NAME = 22


def as_terminal(shown: Sequence[Table[Any]]) -> str:
    lines = []
    for table in shown:
        lines += [*wrapped(f"{table.title}: {table.subtitle}"), "", *_aligned(table)]
        lines += [*(line for note in table.notes for line in wrapped(note)), ""]
    return "\n".join([*map(str.rstrip, lines), *wrapped(joint_legend(shown), indent=""), ""])


def wrapped(text: str, width: int = WIDTH, indent: str = _GAP) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    lines = textwrap.wrap(text, width, subsequent_indent=indent, break_on_hyphens=False)
    return [part for line in lines for part in chop_cells(line, width)]  # some letters are two cells wide


def _aligned(table: Table[Any]) -> Iterator[str]:
    """No number is cut. Long names are wrapped, and columns that still do not fit go in a block below."""
    headings = [column.heading for column in table.columns]
    sections = [[headings], *([*map(table.cells, section)] for section in table.sections)]
    widths = [
        max(map(cell_len, column)) for column in zip(*(c for part in sections for c in part), strict=True)
    ]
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

    for block in blocks:
        yield from [""] * (block is not blocks[0])
        for number, section in enumerate(sections):
            if number:
                yield "─" * total(block)
            for cells in section:
                for line in zip_longest(
                    *(wrapped(cells[index], widths[index]) for index in block), fillvalue=""
                ):
                    yield _GAP.join(map(padded, block, line))
