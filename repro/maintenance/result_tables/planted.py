"""The tables of docs/results/planted.md."""

from collections.abc import Iterator
from statistics import fmean

from truepatch.base.correlation import spearman
from truepatch.compare.planted import agreement_with_keys, fits_by_method
from truepatch.compare.rows import variant_of
from truepatch.compare.standings import Standings
from truepatch.oracle.core.models import PLANTED
from truepatch.oracle.planted.key import find_key
from truepatch.records.benchmarks import BENCHMARKS
from truepatch.records.scores import ALONE
from truepatch.repro.maintenance.result_tables.rows import CIRCUIT_FSM, FSM, Cells, committed_entries, table


@table
def certificates() -> Iterator[Cells]:
    for name, folder in PLANTED.items():
        key = find_key(folder)
        assert key is not None
        found = key["certificate"]
        measured = (f"{found[measure]:.3f}" for measure in ("outside", "inside", "off_formula"))
        yield f"`{name}`", key["size"], f"{key['steps']:,}", f"{found['sets']:,}", *measured


@table
def key_agreement() -> Iterator[Cells]:
    for score in (CIRCUIT_FSM[0], ALONE, *CIRCUIT_FSM[1:], *FSM):
        if found := agreement_with_keys(committed_entries(), score):
            yield score.heading, f"{fmean(found):+.2f}", f"{min(found):+.2f} to {max(found):+.2f}"
    scores = {variant_of(row): row["score"] for row in Standings.of(BENCHMARKS[0], committed_entries()).rows}
    both = [
        (its["value"], fit["average_precision"])
        for row, fit in fits_by_method(committed_entries())
        if (its := scores.get(variant_of(row)))
    ]
    yield "the score on `nodes-1`", f"{spearman(*zip(*both, strict=True)):+.2f}", ""
