"""Writing tables and rows as Markdown, a notebook's HTML, CSV and JSON."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any

from truepatch.base.errors import printable
from truepatch.base.storage import Json
from truepatch.compare.rows import MethodRow, RowCost, is_own
from truepatch.compare.tables.cells import Line, Table, joint_legend
from truepatch.compare.tables.legends import PREDICTIONS
from truepatch.records.scores import CIRCUIT_SCORES, SITE_SCORES, SWAP_SCORES, VERIFIED_SCORES

_ESTIMATES = {
    *(score.key for score in (*CIRCUIT_SCORES, *SITE_SCORES, *SWAP_SCORES, *VERIFIED_SCORES)),
    "noise_ceiling",
    "score",
}
_PARTS = {
    "circuit": {f"circuit_{key}": key for key in (*(s.name for s in CIRCUIT_SCORES), "source", "rank")},
    "verified": {f"verified_{key}": key for key in (*(s.name for s in VERIFIED_SCORES), "pairs")},
    "cost": {key: key for key in RowCost.__annotations__},
}
"""The parts of a row that CSV spreads over columns, and the key that each column takes."""
# An underscore inside a word is not emphasis.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|^[-+=]|(?<=\d)[.)](?= )")


def as_markdown(shown: Sequence[Table]) -> str:
    return "".join([*map(_markdown_body, shown), escaped(joint_legend(shown)), "\n"])


def _markdown_body(table: Table) -> str:
    def texts(line: Line) -> Iterator[str]:
        for index, cell in enumerate(line.cells):
            text = cell if table.columns[index].numeric else escaped(cell)
            yield f"**{text}**" if index in line.bold else text

    rule = ["--:" if column.numeric else ":--" for column in table.columns]
    grid = [map(escaped, table.headings), rule, *map(texts, table.lines)]
    paragraphs = [
        f"### {escaped(table.title)}",
        f"{escaped(table.subtitle)}.",
        "\n".join(f"| {' | '.join(cells)} |" for cells in grid),
        "\n".join(f"- {escaped(note)}" for note in table.notes),
    ]
    return "".join(f"{paragraph}\n\n" for paragraph in paragraphs if paragraph)


def escaped(text: str) -> str:
    """Return text in which Markdown finds no syntax."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)


def as_html(table: Table, most: int) -> str:
    """Return the first `most` lines for a notebook, between any title and notes."""

    def row(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    title = f"<p>{html_text(table.title)}: {html_text(table.subtitle)}</p>" if table.title else ""
    body = "".join(row("td", line.cells) for line in table.lines[:most])
    more = [f"and {len(table.lines) - most:,} more"] if len(table.lines) > most else []
    notes = [*more, *table.notes, *(text for text in table.legend if text == PREDICTIONS)]
    below = "".join(f"<p><small>{html_text(note)}</small></p>" for note in notes)
    return f"{title}<table><thead>{row('th', table.headings)}</thead><tbody>{body}</tbody></table>{below}"


def html_text(text: str) -> str:
    """Return text in which a notebook finds no markup and no formula.

    Jinja's escaping leaves dollar signs, and text between two is a formula unless each has its own element.
    """
    return escape(printable(text)).replace("$", "<span>$</span>")


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    lines, text = [*map(_flat, rows)], io.StringIO()
    writer = csv.DictWriter(text, lines[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue()


def csv_table(table: Table) -> str:
    """Return a table as CSV, which has no caption, so each line says what it is about."""
    about = {"table": table.title, "setting": table.subtitle, "legend": joint_legend([table])}
    return as_csv([row | about for row in _data(table)])


def json_table(table: Table) -> str:
    about = {
        "title": table.title,
        "setting": table.subtitle,
        "legend": joint_legend([table]),
        "notes": table.notes,
    }
    return json.dumps(about | {"rows": _data(table)}) + "\n"


def _data(table: Table) -> list[Json]:
    """Return methods' rows at full precision or, of any other table, the text of its cells."""
    if table.method_rows:
        return [{**row, "self_reported": is_own(row)} for row in table.method_rows]
    return [dict(zip(table.headings, line.cells, strict=True)) for line in table.lines]


def as_json(rows: Sequence[MethodRow]) -> str:
    return json.dumps(rows, indent=2) + "\n"


def _flat(row: Mapping[str, Any]) -> Json:
    """Return a row's values by their columns. An estimate has three, and a list or a dict is JSON."""
    flat: Json = {}
    for key, value in row.items():
        if key in _PARTS:
            flat |= _flat({column: value and value[name] for column, name in _PARTS[key].items()})
        elif key in _ESTIMATES:
            numbers = [value["value"], *value["ci"]] if value else [None] * 3
            flat |= zip((key, f"{key}_low", f"{key}_high"), numbers, strict=True)
        elif isinstance(value, dict | list):
            flat[key] = json.dumps(value)
        else:
            flat[_inert(key)] = _inert(value) if isinstance(value, str) else value
    return flat


def _inert(text: str) -> str:
    """Return text that a spreadsheet will not run as a formula."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
