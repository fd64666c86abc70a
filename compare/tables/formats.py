"""Writing tables and rows as Markdown, a notebook's HTML, CSV and JSON."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any

from truepatch.base.errors import printable
from truepatch.base.storage import Json
from truepatch.compare.board import Row, RowCost, is_own
from truepatch.compare.tables.cells import Line, Table, joint_legend
from truepatch.compare.tables.families import family_tables
from truepatch.compare.tables.table import View, tables
from truepatch.compare.tables.trials import trials_table
from truepatch.records.scores import CIRCUIT_SCORES, SITE_SCORES, SWAP_SCORES, VERIFIED_SCORES
from truepatch.records.types import Estimate, Trials

_ESTIMATES = {*(score.name for score in (*SITE_SCORES, *SWAP_SCORES)), "noise_ceiling"}
# An underscore inside a word is not emphasis.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|^[-+=]|(?<=\d)[.)](?= )")


def board_tables(rows: Sequence[Row], trials: Sequence[Trials], view: View) -> list[Table]:
    return [*tables(rows, view), *family_tables(rows), *map(trials_table, trials)]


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
    """Return the headings and the first `most` lines, for a notebook."""

    def row(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(row("td", line.cells) for line in table.lines[:most])
    return f"<table><thead>{row('th', table.headings)}</thead><tbody>{body}</tbody></table>"


def html_text(text: str) -> str:
    """Return text in which a notebook finds no markup and no formula.

    Jinja's escaping leaves dollar signs, and text between two is a formula unless each has its own element.
    """
    return escape(printable(text)).replace("$", "<span>$</span>")


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    import pandas as pd  # slow to import, and `truepatch score` prints a table too

    return str(pd.DataFrame([*map(_flat, rows)]).to_csv(index=False, lineterminator="\n"))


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


def as_json(rows: Sequence[Row]) -> str:
    return json.dumps(rows, indent=2) + "\n"


def _flat(row: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if key in _ESTIMATES:
            flat |= _flat_score(key, value)
        elif key == "verified":
            for score in VERIFIED_SCORES:
                flat |= _flat_score(score.key, score.of(row))
            flat["verified_pairs"] = value and value["pairs"]
        elif key == "circuit":
            for score in CIRCUIT_SCORES:
                flat |= _flat_score(score.key, score.of(row))
            flat |= {f"circuit_{name}": value and value[name] for name in ("source", "rank")}
        elif key == "cost":
            flat |= {name: value.get(name) if value else None for name in RowCost.__annotations__}
        else:
            flat[key] = json.dumps(value) if isinstance(value, dict | list) else value
    return {_inert(key): _inert(value) if isinstance(value, str) else value for key, value in flat.items()}


def _flat_score(key: str, score: Estimate | None) -> dict[str, Any]:
    numbers: Sequence[float | None] = [score["value"], *score["ci"]] if score else [None] * 3
    return dict(zip((key, f"{key}_low", f"{key}_high"), numbers, strict=True))


def _inert(text: str) -> str:
    """Return text that a spreadsheet will not run as a formula."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
