"""What the page shows, as the JSON that its script reads, and the page made of it."""

import base64
import gzip
import hashlib
import io
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from truepatch.base.errors import printable
from truepatch.base.storage import Json
from truepatch.compare.means import circuit_of
from truepatch.compare.page.leads import leads_in
from truepatch.compare.rows import (
    MethodRow,
    Row,
    TaskEntry,
    Variant,
    grouped,
    is_of_one_task,
    is_own,
    is_predicted,
    measured_score,
    shown_score,
    variant_of,
)
from truepatch.compare.studies import MethodClaim, Study, Values, featured, is_an_estimate
from truepatch.compare.tables.cells import PREDICTED, Line, Table, with_margin
from truepatch.compare.tables.legends import PREDICTIONS, marks, marks_legend
from truepatch.compare.tables.scores import cost_notes, gflop_cell
from truepatch.records.scores import FAITHFULNESS_HEADS
from truepatch.records.tracks import NODES, RESIDUAL, TRACKS
from truepatch.records.tracks.track import Grid

if TYPE_CHECKING:
    from truepatch.compare.figures.gallery import Drawn

_MEANINGS = {
    "score": "mean circuit F of the tasks",
    "circuit F": "what its top sites recover, at worst",
    "area alone": "the same with no other site let in",
    "circuit S": "recovery alone, at the best-known size",
    "circuit M": "best-known size ÷ its own",
    "site F": "agreement with single patches",
    "heads F": "the same on heads alone",
    "log odds": "how far its swap moves the answer",
    "selectivity": "that less a control task's",
    "swap F": "how near the whole vector's swap",
    "IIA gain": "share of answers that it flips",
    "GFLOP": "cost of one pair; lower is better",
    "rank": "",
    "method": "",
}
"""The columns that the page shows first, each with a few words for its heading."""

TOP = 40
"""Of a track too large to hold whole, the page has this many of each claim's largest sites."""
_LISTED = 10
_SCRIPTS = ("dom.js", "address.js", "table.js", "charts.js", "explorer.js", "board.js", "pages.js")

Indices = NDArray[np.intp]
Sources = Mapping[str, Json]
"""The `about`, `file` and `source` of each built-in method, by its hash."""


def leaderboard_content(
    tables: Mapping[str, Table],
    studies: Sequence[Study],
    figures: Sequence["Drawn"],
    sources: Sources,
    on_benchmarks: Mapping[str, Sequence[TaskEntry]],
) -> Json:
    """Return the page's data. `tables` are by their files' names, which the address uses too.

    A benchmark may count a committed record where a task's table has the user's, so its entries come apart.
    """
    entries = [entry for study in studies for entry in study.entries]
    methods = grouped(entries, lambda entry: _method_key(entry.row))
    about = _row_keys(entries)
    of_task = {table.oracles[0]: name for name, table in tables.items() if len(table.name) > 1}
    shown = [_study(s, about) | {"key": of_task[s.row["oracle"]]} for s in studies if s.claiming]
    return {
        "methods": [_method(key, methods[key], sources) for key in sorted(methods)],
        "tables": [
            _table(name, table, about, of_task) | {"leads": leads_in(table, on_benchmarks.get(name, entries))}
            for name, table in tables.items()
        ],
        "tracks": {name: track.about for name, track in TRACKS.items()},
        "studies": shown,
        "featured": of_task[featured(studies).get(NODES.name, studies[0]).row["oracle"]],
        "meanings": _MEANINGS,
        "figures": [
            {
                "name": drawn.name,
                "title": drawn.title,
                "caption": drawn.caption,
                "inches": drawn.inches,
                "png": base64.b64encode(_with_a_palette(drawn.files["png"])).decode(),
            }
            for drawn in figures
        ],
    }


def _with_a_palette(png: bytes) -> bytes:
    """Return the picture in 256 colours, which takes a third of the room."""
    from PIL import Image

    picture = Image.open(io.BytesIO(png)).convert("RGB")
    picture.quantize(method=Image.Quantize.MAXCOVERAGE).save(content := io.BytesIO(), "png")
    return content.getvalue()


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


def _method(key: str, entries: Sequence[TaskEntry], sources: Sources) -> Json:
    """Return a method's page, from the first of its entries whose source is known, or else the last."""
    entry = next((entry for entry in entries if entry.row["source_sha256"] in sources), entries[-1])
    row, method = entry.row, entry.records[0]["method"]
    unknown = "Its scores were handed in." if row["handed_in"] else "Its record has no description."
    forms = {entry.row["track"]: entry.row["fidelity"] or "" for entry in entries}
    by_track = "; ".join(f"{form} on {track}" for track, form in sorted(forms.items()) if form)
    return {
        "key": key,
        "name": printable(row["method"]),
        "family": printable(row["family"]),
        "form": by_track if len({*forms.values()}) > 1 else forms[row["track"]],
        "citation": printable(method["citation"]),
        "about": printable(method["summary"] or unknown),
        "file": printable(method["file"] or ""),
        "source": None,
        "hash": row["source_sha256"],
        **sources.get(row["source_sha256"], {}),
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


def explorer_content(
    title: str,
    note: str,
    grid: Grid,
    exact: Iterable[float],
    claims: Sequence[Json] = (),
) -> Json:
    """Return one map of exact effects, with any claims about them."""
    return {
        "key": "effects",
        "title": printable(title),
        "note": printable(note),
        "axes": grid.axes,
        "rows": grid.rows,
        "columns": grid.columns,
        "sites": [*grid.cells],
        "cells": [*grid.cells.values()],
        "exact": rounded(exact),
        "claims": claims,
    }


def claim_content(label: str, scores: Iterable[float] | None, named: Iterable[int]) -> Json:
    """Return a claim's scores and the indices of the sites that it names."""
    return {
        "key": printable(label),
        "label": printable(label),
        "scores": None if scores is None else rounded(scores),
        "named": [*map(int, named)],
        "isEstimate": True,
        "isSet": True,
    }


def _study(study: Study, about: Callable[[Row], Json]) -> Json:
    """Return a study that has claims. `about` gives the keys by which the page knows a row."""
    exact, scores = study.exact, {claim.entry: _stated(study, claim) for claim in study.claims}
    named = {entry: study.named(entry) for entry in study.claiming}
    lists = {entry: _lists(exact, scores.get(entry), named[entry], _gives_a_set(entry)) for entry in named}
    shown = np.arange(len(exact))
    if study.track.is_large:
        listed = [index for found in lists.values() for indices in found.values() for index in indices]
        shown = np.union1d(listed, _largest(exact, TOP)).astype(int)

    def claim(entry: TaskEntry) -> Json:
        row, claimed, members = entry.row, scores.get(entry), named[entry]
        label = f"{row['label']} {marks(row)}{PREDICTED if is_predicted(row) else ''}".rstrip()
        circuit = row["circuit"]
        return {
            **claim_content(
                label, None if claimed is None else claimed[shown], np.flatnonzero(members[shown])
            ),
            **about(row),
            **{key: np.searchsorted(shown, found).tolist() for key, found in lists[entry].items()},
            "size": int(members.sum()),
            "isSet": _gives_a_set(entry),
            "set": _set(entry),
            "legend": [*marks_legend([row]), *([PREDICTIONS] if is_predicted(row) else [])],
            "isEstimate": claimed is not None and is_an_estimate(np.nan_to_num(claimed), exact),
            "seeds": len(entry.records),
            "own": is_own(row),
            "facts": _facts(study, row),
            "curve": [*zip(circuit["sizes"], circuit["recovery"], strict=True)] if circuit else [],
            "worst": [*zip(circuit["sizes"], circuit["worst"], strict=False)] if circuit else [],
        }

    content = {
        "title": study.title,
        "track": study.track.name,
        "nSites": len(exact),
        "claims": [*map(claim, study.claiming)],
    }
    if not study.track.is_large and study.grid:
        return explorer_content(study.title, "", study.grid, exact) | content
    ranks = np.argsort(_largest(exact, len(exact))) + 1
    return content | {
        "unit": study.track.unit,
        "note": "These effects are screened." if study.row["tolerance"] else "",
        "sites": [study.sites[index] for index in shown.tolist()],
        "exact": rounded(exact[shown]),
        "ranks": ranks[shown].tolist(),
    }


def _stated(study: Study, claim: MethodClaim) -> Values:
    """Return a claim's scores, with NaN at the MLPs if it is about heads alone."""
    if not claim.row["heads_only"]:
        return claim.scores
    return np.where([site.startswith("a") for site in study.sites], claim.scores, np.nan)


def _gives_a_set(entry: TaskEntry) -> bool:
    """Return whether its named sites are a circuit that it gave, and not just the top of its ranking."""
    return entry.records[0]["claims"][0]["circuit"] is not None


def _lists(
    exact: Values, scores: Values | None, named: NDArray[np.bool_], is_set: bool
) -> dict[str, Indices]:
    """Return its top sites, its largest errors, and the largest effects outside its circuit or its top."""
    if scores is None:
        top = _largest(np.where(named, exact, np.nan), TOP)
        return {"top": top, "missed": _largest(np.where(named, np.nan, exact), _LISTED), "errors": top[:0]}
    top = _largest(np.where(scores == 0, np.nan, scores), TOP)
    found = named if is_set else np.isin(np.arange(len(exact)), top)
    return {
        "top": top,
        "missed": _largest(np.where(found | np.isnan(scores), np.nan, exact), _LISTED),
        "errors": _largest(scores.clip(-1e300, 1e300) - exact, _LISTED),
    }


def _largest(values: Values, count: int) -> Indices:
    """Return the indices of the largest magnitudes, in falling order. NaN stands for no value."""
    order = np.argsort(-np.abs(values), kind="stable")[:count]
    return np.asarray(order[~np.isnan(values[order])])


def _facts(study: Study, row: Row) -> dict[str, str]:
    facts = {
        score.label: with_margin(found, not measured_score(score, row))
        for score in study.track.scores
        if score.label and (found := shown_score(score, row))
        if score != FAITHFULNESS_HEADS or row["heads_only"]
    }
    return facts | ({"GFLOP": gflop_cell(row)} if row["cost"] else {})


def _set(entry: TaskEntry) -> Json | None:
    """Return the size of its first seed's circuit, and what that recovers: of several draws, their means."""
    circuit = circuit_of(entry.records[0])
    if not (circuit and circuit["set"] and (recovery := circuit["set"]["sufficiency"])):
        return None
    text = with_margin(recovery, circuit["source"] == "predicted")
    return {"size": round(circuit["set"]["size"], 1), "recovery": recovery["value"], "text": text}


def rounded(values: Iterable[float]) -> list[float | None]:
    return [None if np.isnan(v) else float(f"{max(-1e300, min(1e300, v)):.3g}") for v in values]


def render(data: Mapping[str, Any]) -> str:
    files = Path(__file__).parent
    script = "\n".join((files / name).read_text("utf-8") for name in _SCRIPTS)
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    return Template((files / "page.html").read_text("utf-8")).substitute(
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=(files / "page.css").read_text("utf-8"),
        script=script,
        data=base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode(),
    )
