"""What the explorer shows of one oracle: its sites, their exact effects, and each claim about them."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from truepatch.base.errors import printable
from truepatch.base.storage import Json
from truepatch.compare.means import circuit_of
from truepatch.compare.rows import Row, TaskEntry, is_own, is_predicted, measured_score, role, shown_score
from truepatch.compare.studies import MethodClaim, Study, Values, is_an_estimate
from truepatch.compare.tables.cells import PREDICTED, with_margin
from truepatch.compare.tables.legends import PREDICTIONS, marks
from truepatch.compare.tables.scores import gflop_cell
from truepatch.records.scores import FAITHFULNESS_HEADS
from truepatch.records.tracks.track import Grid
from truepatch.records.types import REFERENCE

TOP = 40
"""Of a track too large to hold whole, the page has this many of each claim's largest sites."""
_LISTED = 10

Indices = NDArray[np.intp]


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


def study_content(study: Study, about: Callable[[Row], Json]) -> Json:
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
            "legend": PREDICTIONS if is_predicted(row) else "",
            "isEstimate": claimed is not None and is_an_estimate(np.nan_to_num(claimed), exact),
            "seeds": len(entry.records),
            "own": is_own(row),
            "isReference": role(row) == REFERENCE,
            "facts": _facts(study, row),
            "curve": [*zip(circuit["sizes"], circuit["recovery"], strict=True)] if circuit else [],
        }

    content = {"title": study.title, "nSites": len(exact), "claims": [*map(claim, study.claiming)]}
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
