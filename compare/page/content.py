"""What the page shows, as the JSON that its script reads."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from truepatch.base.errors import printable
from truepatch.base.storage import Json
from truepatch.compare.board import MethodRow, Row, is_own, shown_score
from truepatch.compare.studies import Grid, Study
from truepatch.compare.tables.legends import form, marks
from truepatch.compare.tables.table import Table
from truepatch.records.scores import FAITHFULNESS
from truepatch.records.tracks import RESIDUAL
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
    tables: Sequence[Table[Any]],
    studies: Sequence[Study],
    figures: Sequence["Drawn"],
    sources: Mapping[str, Source],
) -> Json:
    """`sources` are by their hash."""
    methods: dict[tuple[str, bool], Json] = {}
    forms = defaultdict[tuple[str, bool], dict[str, str]](dict)
    for entry in (entry for study in studies for entry in study.entries):
        forms[_key(entry.row)][entry.row["track"]] = form(entry.row)
        if not methods.get(_key(entry.row), {}).get("source"):
            methods[_key(entry.row)] = _method(entry.row, entry.records[0], sources)
    number = {key: index for index, key in enumerate(sorted(methods))}
    return {
        "methods": [methods[key] | {"form": _forms(forms[key])} for key in number],
        "tables": [_table(table, number) for table in tables],
        "studies": [_study(study, number) for study in studies if study.claims],
        "figures": [
            {
                "name": drawn.name,
                "caption": drawn.caption,
                "inches": drawn.inches,
                "png": base64.b64encode(drawn.files["png"]).decode(),
            }
            for drawn in figures
        ],
    }


def explorer_content(
    title: str,
    note: str,
    grid: Grid,
    exact: Iterable[float],
    axes: tuple[str, str],
    claims: Sequence[Json] = (),
) -> Json:
    """One map of exact effects, and any claims about them."""
    return {
        "title": printable(title),
        "note": printable(note),
        "axes": axes,
        "rows": grid.rows,
        "columns": grid.columns,
        "sites": [[site, *cell] for site, cell in grid.cells.items()],
        "exact": _rounded(exact),
        "claims": claims,
    }


def claim_content(label: str, scores: Iterable[float], named: Iterable[str]) -> Json:
    return {"label": printable(label), "scores": _rounded(scores), "named": list(named)}


def _key(row: MethodRow) -> tuple[str, bool]:
    """A user's scores do not get the page of a built-in method just by taking its name."""
    return row["method"], row["family"] == "custom"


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


def _table(table: Table[Any], number: Mapping[tuple[str, bool], int]) -> Json:
    def line(row: Any) -> Json:
        of_method = {"method": number[_key(row)], "own": is_own(row)} if "method" in row else {}
        return {"cells": table.cells(row)} | of_method

    return {
        "title": table.title,
        "subtitle": table.subtitle,
        "track": table.rows[0].get("track", RESIDUAL.name),
        "isTask": len(table.name) > 1,
        "columns": [[column.heading, column.numeric] for column in table.columns],
        "rows": [line(row) for row in table.rows],
        "notes": table.notes,
        "legend": " ".join(table.legend),
    }


def _study(study: Study, number: Mapping[tuple[str, bool], int]) -> Json:
    claims = []
    for claim in study.claims:
        row, named = claim.row, [] if study.track.is_large else claim.entry.records[0]["claims"][0]["named"]
        label = f"{row['label']} {marks(row)}".rstrip()
        label += f" (site F {f['value']:z.2f})" if (f := shown_score(FAITHFULNESS, row)) else ""
        claims.append(claim_content(label, study.mapped(claim.scores), named) | {"method": number[_key(row)]})
    return explorer_content(
        study.title, study.track.map_note, study.grid, study.mapped(study.exact), study.track.axes, claims
    )


def _rounded(values: Iterable[float]) -> list[float]:
    return [float(f"{max(-1e300, min(1e300, value)):.3g}") for value in values]
