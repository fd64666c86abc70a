"""A table of sites and scores, as a spreadsheet or a script saves it."""

import csv
import re

from truepatch.base.errors import TruepatchError, quote, shorten
from truepatch.oracle.claims.handed_in import HandedIn
from truepatch.oracle.claims.labels import find_columns
from truepatch.oracle.claims.stated_model import find_models_in_rows
from truepatch.records.tracks import is_site_name

EXPECTED = 'Give JSON such as {"a9.h9": 0.4, …}, or CSV with the columns site,score.'
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

Row = tuple[int, list[str]]
"""A line number and its cells."""


def read_table(text: str) -> HandedIn:
    for delimiter in "\t;,|":
        rows = _split_rows(text, delimiter)
        if layout := _find_layout(rows):
            break
    else:
        raise TruepatchError(f"found no columns of sites and scores. {EXPECTED}")
    start, site_column, score_column, width = layout
    cells: dict[str, tuple[int, str]] = {}
    for line, row in rows[start:]:
        if any(row[width:]):
            raise TruepatchError(
                f"line {line}: more cells than the table's {width} columns. If a comma is the "
                "decimal mark, separate the columns with semicolons."
            )
        site, score = ((row[column:] or [""])[0] for column in (site_column, score_column))
        if site in cells:
            raise TruepatchError(
                f"line {line}: {shorten(site)} was already scored on line {cells[site][0]}. Keep one."
            )
        # Some spreadsheets write a real minus sign, or keep the apostrophe that marks a cell as text.
        cells[site] = line, score.replace("−", "-").removeprefix("'")
    header = rows[start - 1][1] if start else []
    models = find_models_in_rows(header, (row for _, row in rows[start:]))
    return HandedIn(_parse_numbers(cells), models=models)


def _split_rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(text.split("\n"), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise TruepatchError(f"line {reader.line_num}: {error}. {EXPECTED}") from error
    return [(line, row) for line, row in rows if any(row) and not row[0].startswith("#")]


def _find_layout(rows: list[Row]) -> tuple[int, int, int, int] | None:
    """Return (first row of data, site column, score column, width), passing over any titles."""
    for index, (_, row) in enumerate(rows):
        site, score = find_columns(row)
        if site is not None and score is not None:
            return index + 1, site, score, max(i for i, cell in enumerate(row) if cell) + 1
        if len(row) >= 2 and is_site_name(row[0]):
            return (index, 0, 1, 2) if not any(row[2:]) else None
    return None


def _parse_numbers(cells: dict[str, tuple[int, str]]) -> dict[str, float]:
    """Return the scores by site. A comma is the decimal mark only if the whole column leaves no doubt."""
    for site, (line, text) in cells.items():
        if not NUMBER.fullmatch(text):
            raise TruepatchError(
                f"line {line}: the score of {quote(site)} is {quote(text)}, not a number. "
                "Write it like -0.25 or 1e-3, or remove a row that is not a site's."
            )
    with_comma = [(line, text) for line, text in cells.values() if "," in text]
    has_point = any("." in text for _, text in cells.values())
    if with_comma and (has_point or all(_COULD_BE_THOUSANDS.fullmatch(text) for _, text in with_comma)):
        raise TruepatchError(
            f"line {with_comma[0][0]}: the comma in {with_comma[0][1]!r} may mark decimals or "
            "thousands. Use a decimal point throughout, and no thousands separator."
        )
    return {site: float(text.replace(",", ".")) for site, (_, text) in cells.items()}
