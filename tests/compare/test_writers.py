"""Every format is written from one table of cells."""

import pytest
from rich.cells import cell_len

from truepatch.compare.tables.cells import Column, Line, Table, plain_table
from truepatch.compare.tables.formats import as_html, as_markdown, csv_table
from truepatch.compare.tables.latex import latex_table
from truepatch.compare.tables.terminal import as_listing, as_terminal

WRITERS = {
    "terminal": lambda table: as_terminal([table]),
    "listing": as_listing,
    "markdown": lambda table: as_markdown([table]),
    "html": lambda table: as_html(table, 10),
    "latex": lambda table: latex_table(table, "label"),
    "csv": csv_table,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_control_character_is_a_space_wherever_it_stands(name):
    def written(text):
        columns = [Column(text, numeric=False), Column("n")]
        return WRITERS[name](Table(columns, [[Line([text, text])]], text, text, [text], [text]))

    assert written("a\x1bb\nc") == written("a b c")


def test_a_listing_aligns_wide_letters():
    lines = as_listing(plain_table([{"name": "漢字漢", "n": 1}, {"name": "abc", "n": 2}], str)).splitlines()
    assert [*map(cell_len, lines)] == [9, 9, 9]
