"""What the page shows, as the JSON that its script reads."""

import base64
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from truepatch.base.errors import printable
from truepatch.base.storage import Json
from truepatch.compare.figures.choices import featured
from truepatch.compare.page.claims import study_content
from truepatch.compare.rows import (
    MethodRow,
    TaskEntry,
    Variant,
    grouped,
    is_of_one_task,
    is_own,
    variant_of,
)
from truepatch.compare.studies import Study
from truepatch.compare.tables.cells import Line, Table
from truepatch.compare.tables.scores import cost_notes
from truepatch.records.tracks import NODES, RESIDUAL

if TYPE_CHECKING:
    from truepatch.compare.figures.gallery import Drawn

_MEANINGS = {
    "circuit F": "output that its top sites recover, over all sizes",
    "circuit S": "the same at the best-known size",
    "circuit M": "best-known size ÷ its own",
    "site F": "agreement with single patches",
    "log odds": "how far its swap moves the answer",
    "selectivity": "that less a control task's",
    "swap F": "how near the whole vector's swap",
    "IIA gain": "share of answers that it flips",
    "GFLOP": "cost of one pair; lower is better",
    "rank": "",
    "method": "",
}
"""The columns that the page shows first, each with a few words for its heading."""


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
    """Return the page's data. `tables` are by their files' names, which the address uses too."""
    entries = [entry for study in studies for entry in study.entries]
    methods = grouped(entries, lambda entry: _method_key(entry.row))
    about = _row_keys(entries)
    of_task = {table.oracles[0]: name for name, table in tables.items() if len(table.name) > 1}
    shown = [study_content(s, about) | {"key": of_task[s.row["oracle"]]} for s in studies if s.claiming]
    return {
        "methods": [_method(key, methods[key], sources) for key in sorted(methods)],
        "tables": [_table(name, table, about, of_task) for name, table in tables.items()],
        "studies": shown,
        "featured": of_task[featured(studies).get(NODES.name, studies[0]).row["oracle"]],
        "meanings": _MEANINGS,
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
    """Return its page's key. A user's method does not get a built-in one's just by taking its name."""
    return printable(f"{row['method']} (own)" if row["version"] is None and is_own(row) else row["method"])


def _row_keys(entries: Sequence[TaskEntry]) -> Callable[[MethodRow], Json]:
    """Return a function that gives a row's key and its method's.

    A row's key has all its settings, so that a link to it survives the arrival of other rows. Of several with
    one name and setting, the oldest keeps the plain key.
    """
    keys: dict[Variant, str] = {}
    for entry in sorted(entries, key=lambda entry: (is_own(entry.row), entry.records[0]["time"])):
        if (variant := variant_of(row := entry.row)) not in keys:
            settings = [f"{key}={value}" for key, value in row["parameters"].items()]
            key = printable(" ".join([_method_key(row), *settings, *map(str, row["engine"].values())]))
            keys[variant] = f"{key} {row['source_sha256'][:8]}" if key in keys.values() else key
    repeats = Counter((entry.row["oracle"], variant_of(entry.row)) for entry in entries)

    def about(row: MethodRow) -> Json:
        key = keys[variant := variant_of(row)]
        if is_of_one_task(row) and repeats[row["oracle"], variant] > 1:
            key += f" {row['source_sha256'][:8]} {row['status']}"
        return {"key": key, "method": _method_key(row)}

    return about


def _method(key: str, entries: Sequence[TaskEntry], sources: Mapping[str, Source]) -> Json:
    """Return a method's page, from the first of its entries whose source is known, or else the last."""
    entry = next((entry for entry in entries if entry.row["source_sha256"] in sources), entries[-1])
    row, method = entry.row, entry.records[0]["method"]
    source = sources.get(row["source_sha256"])
    unknown = "Its scores were handed in." if row["handed_in"] else "Its record has no description."
    forms = {entry.row["track"]: entry.row["fidelity"] or "" for entry in entries}
    by_track = "; ".join(f"{form} on {track}" for track, form in sorted(forms.items()) if form)
    return {
        "key": key,
        "name": printable(row["method"]),
        "family": printable(row["family"]),
        "form": by_track if len({*forms.values()}) > 1 else forms[row["track"]],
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
    answer = [note for note in map(printable, cost_notes(methods)) if note in table.notes]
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
