"""The leaderboard as Markdown, CSV and JSON."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from truepatch.base.errors import printable
from truepatch.base.storage import Json
from truepatch.compare.board import Row, RowCost, is_own
from truepatch.compare.tables.families import family_tables
from truepatch.compare.tables.table import Table, View, joint_legend, tables
from truepatch.compare.tables.trials import trials_table
from truepatch.records.scores import CIRCUIT_SCORES, SITE_SCORES, SWAP_SCORES, VERIFIED_SCORES
from truepatch.records.types import Estimate, Trials

_ESTIMATES = {*(score.name for score in (*SITE_SCORES, *SWAP_SCORES)), "noise_ceiling"}
_LAST_COLUMNS = (
    *("version", "circuit_", "wrong_signs"),
    *("swap_faithfulness", "accuracy_gain", "fidelity", "exact_flops_per_pair", "cost_class", "tolerance"),
)
"""So that every other column stays where scripts expect it."""
# An underscore inside a word is not emphasis.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|^[-+=]|(?<=\d)[.)](?= )")


def as_markdown(shown: Sequence[Table[Any]]) -> str:
    return "".join([*map(_markdown_body, shown), escaped(joint_legend(shown)), "\n"])


def markdown_table(table: Table[Any]) -> str:
    """With its own legend, to be used alone."""
    return as_markdown([table])


def _markdown_body(table: Table[Any]) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def shown(row: Any) -> Iterable[str]:
        for column, cell in zip(table.columns, table.cells(row), strict=True):
            text = cell if column.numeric else escaped(cell)
            yield f"**{text}**" if column.highlights(row) else text

    lines = [f"### {escaped(table.title)}", "", f"{escaped(table.subtitle)}.", ""]
    lines.append(line(escaped(column.heading) for column in table.columns))
    lines.append(line("--:" if column.numeric else ":--" for column in table.columns))
    lines += map(line, map(shown, table.rows))
    lines += ["", *(f"- {escaped(note)}" for note in table.notes), *[""] * bool(table.notes)]
    return "\n".join([*lines, ""])


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    import pandas as pd  # slow to import, and `truepatch score` prints a table too

    frame = pd.DataFrame([_flat(row) for row in rows])
    columns = sorted(frame.columns, key=lambda column: column.startswith(_LAST_COLUMNS))
    return str(frame[columns].to_csv(index=False, lineterminator="\n"))


def csv_table(table: Table[Any]) -> str:
    """CSV has no caption, so each line says what it is about."""
    about = {"table": table.title, "setting": table.subtitle, "legend": joint_legend([table])}
    return as_csv([row | about for row in _data(table)])


def json_table(table: Table[Any]) -> str:
    about = {
        "title": table.title,
        "setting": table.subtitle,
        "legend": joint_legend([table]),
        "notes": table.notes,
    }
    return json.dumps(about | {"rows": _data(table)}) + "\n"


def _data(table: Table[Any]) -> list[Json]:
    """Methods' rows at full precision; of other tables, the text of their cells."""
    if table.data:
        return [{**row, "self_reported": is_own(row)} for row in table.data]
    headings = [column.heading for column in table.columns]
    return [dict(zip(headings, table.cells(row), strict=True)) for row in table.rows]


def as_json(rows: Sequence[Row]) -> str:
    return json.dumps(rows, indent=2) + "\n"


def board_tables(rows: Sequence[Row], trials: Sequence[Trials], view: View) -> list[Table[Any]]:
    return [*tables(rows, view), *family_tables(rows), *map(trials_table, trials)]


def escaped(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)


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
    """A spreadsheet would run text that begins like a formula."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
