"""What the page shows, as the JSON that its script reads."""

import base64
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from truepatch.base.errors import printable
from truepatch.base.storage import Json
from truepatch.compare.board import MethodRow, Row, TaskEntry, Variant, is_of_one_task, is_own, variant_of
from truepatch.compare.figures.choices import featured
from truepatch.compare.page.claims import study_content
from truepatch.compare.studies import Study
from truepatch.compare.tables.cells import Line, Table
from truepatch.compare.tables.legends import MEANINGS, form
from truepatch.compare.tables.table import cost_notes
from truepatch.records.tracks import NODES, RESIDUAL
from truepatch.records.types import Record

if TYPE_CHECKING:
    from truepatch.compare.figures.gallery import Drawn


@dataclass(frozen=True)
class Source:
    """A built-in method's file, at the version that made a record."""

    file: str
    docstring: str
    text: str


def leaderboard_content(
    tables: Mapping[str, Table],
    studies: Sequence[Study],
    figures: Sequence["Drawn"],
    sources: Mapping[str, Source],
) -> Json:
    """`tables` are by their files' names, which the address uses too, and `sources` by their hash."""
    entries = [entry for study in studies for entry in study.entries]
    methods, forms = dict[str, Json](), defaultdict[str, dict[str, str]](dict)
    for entry in entries:
        key = _method_key(entry.row)
        forms[key][entry.row["track"]] = form(entry.row)
        if not methods.get(key, {}).get("source"):
            methods[key] = _method(entry.row, entry.records[0], sources)
    about = _row_keys(entries)
    of_task = {table.oracles[0]: name for name, table in tables.items() if len(table.name) > 1}
    shown = [
        content | {"key": of_task[study.row["oracle"]]}
        for study in studies
        if (content := study_content(study, about))
    ]
    return {
        "methods": [methods[key] | {"key": key, "form": _forms(forms[key])} for key in sorted(methods)],
        "tables": [_table(name, table, about, of_task) for name, table in tables.items()],
        "studies": shown,
        "featured": of_task[featured(studies).get(NODES, studies[0]).row["oracle"]],
        "meanings": MEANINGS,
        "figures": [
            {
                "name": drawn.name,
                "title": drawn.title,
                "caption": drawn.caption,
                "inches": drawn.inches,
                "png": base64.b64encode(drawn.files["png"]).decode(),
            }
            for drawn in figures
        ],
    }


def _method_key(row: MethodRow) -> str:
    """A user's method does not get the page of a built-in one just by taking its name."""
    return printable(row["method"]) + " (own)" * (row["version"] is None and is_own(row))


def _row_keys(entries: Sequence[TaskEntry]) -> Callable[[MethodRow], Json]:
    """A row's key has all its settings, so that a link to it survives the arrival of other rows.

    Of several with one name and setting, the oldest keeps the plain key.
    """
    keys, taken = dict[Variant, str](), set[str]()
    for entry in sorted(entries, key=lambda entry: (is_own(entry.row), entry.records[0]["time"])):
        if (variant := variant_of(row := entry.row)) not in keys:
            settings = [
                *(f"{key}={value}" for key, value in row["parameters"].items()),
                *row["engine"].values(),
            ]
            key = " ".join([_method_key(row), *(printable(str(setting)) for setting in settings)])
            taken.add(key := key + f" {row['source_sha256'][:8]}" * (key in taken))
            keys[variant] = key
    handed_in = Counter((entry.row["oracle"], variant_of(entry.row)) for entry in entries)

    def about(row: MethodRow) -> Json:
        is_repeated = is_of_one_task(row) and handed_in[row["oracle"], variant_of(row)] > 1
        key = keys[variant_of(row)] + f" {row['source_sha256'][:8]} {row['status']}" * is_repeated
        return {"key": key, "method": _method_key(row)}

    return about


def _forms(by_track: Mapping[str, str]) -> str:
    if len(distinct := set(by_track.values())) == 1:
        return distinct.pop()
    return "; ".join(f"{kind} on {track}" for track, kind in sorted(by_track.items()) if kind)


def _method(row: Row, record: Record, sources: Mapping[str, Source]) -> Json:
    method, source = record["method"], sources.get(row["source_sha256"])
    unknown = "Its scores were handed in." if row["handed_in"] else "Its record has no description."
    return {
        "name": printable(row["method"]),
        "family": printable(row["family"]),
        "citation": printable(method["citation"]),
        "about": source.docstring if source else printable(method["summary"] or unknown),
        "file": source.file if source else printable(method["file"] or ""),
        "source": source and source.text,
        "hash": row["source_sha256"],
    }


def _table(name: str, table: Table, about: Callable[[MethodRow], Json], of_task: Mapping[str, str]) -> Json:
    def row(line: Line) -> Json:
        of_method = about(line.of) | {"own": is_own(line.of)} if line.of else {}
        return {"cells": line.cells} | of_method

    methods = table.method_rows
    answer = [note for note in cost_notes(methods) if note in table.notes]
    return {
        "key": name,
        "title": table.title,
        "subtitle": table.subtitle,
        "track": methods[0]["track"] if methods else RESIDUAL.name,
        "isTask": len(table.name) > 1,
        "studies": [of_task[oracle] for oracle in table.oracles if oracle in of_task],
        "columns": [
            {"heading": column.heading, "numeric": column.numeric} | (about(column.of) if column.of else {})
            for column in table.columns
        ],
        "rows": [*map(row, table.lines)],
        "answer": " ".join(answer),
        "notes": [note for note in table.notes if note not in answer],
        "legend": " ".join(table.legend),
    }
