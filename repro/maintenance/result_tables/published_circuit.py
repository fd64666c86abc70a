"""The tables of docs/results/published-circuit.md."""

from collections.abc import Iterator
from tempfile import TemporaryDirectory

import numpy as np

from truepatch.api.circuits import overlap
from truepatch.compare.rows import role
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.records.scores import CIRCUIT_F
from truepatch.repro.maintenance.result_tables.rows import (
    Cells,
    by_method,
    committed_entries,
    rows_of,
    scores_cell,
    table,
)
from truepatch.tasks.builtin.ioi import ROLES

_SHOWN = (
    *("integrated-gradients", "acdc", "activation-patching", "attribution-patching"),
    *("direct-logit-attribution", "layer-prior", "random"),
)
_PUBLISHED = {"duplicate token": "S2", "induction": "S2", "previous token": None}
"""Where Wang et al. put each class. The others are at the end, and `ioi` cannot show the token after S1."""


@table
def overlap_nodes() -> Iterator[Cells]:
    with TemporaryDirectory() as empty:
        (methods,) = (result["methods"] for result in overlap(out=empty) if result["track"] == "nodes")
    for found in (one for one in methods if one["method"] in _SHOWN):
        measures = (f"{found[key]:.2f}" for key in ("precision", "recall", "roc_auc"))
        yield f"`{found['method']}`", f"{found['heads']:.0f}", *measures


@table
def positions() -> Iterator[Cells]:
    """Each method's scores, and how many published heads it puts at their place, and among its top sites."""
    places = {head: at for head, its in ROLES.items() if (at := _PUBLISHED.get(its, "end"))}
    records = {id(entry.row): entry.records[0] for entry in committed_entries()}
    for rows in by_method(rows_of("gpt2", "positions", ["ioi", "capital"])).values():
        recorded = read_recorded(records[id(rows[0])])
        if (scores := recorded.claims[0].scores) is None:
            continue
        heads = {site: size for site, size in zip(recorded.sites, np.abs(scores), strict=True) if "." in site}
        least = sorted(heads.values())[-len(places) - 1]
        at_best = sum(
            all(
                size < heads[f"{head}@{at}"]
                for site, size in heads.items()
                if site.startswith(f"{head}@") and site != f"{head}@{at}"
            )
            for head, at in places.items()
        )
        in_top = sum(heads[f"{head}@{at}"] > least for head, at in places.items())
        name = f"`{rows[0]['label']}`" + (f" ({role(rows[0])})" if role(rows[0]) else "")
        yield (
            name,
            *(scores_cell([row], [CIRCUIT_F]) for row in rows),
            str(at_best),
            str(in_top),
        )
