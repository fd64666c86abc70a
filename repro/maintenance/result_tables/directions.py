"""The tables of docs/results/directions.md."""

from collections.abc import Iterator

from truepatch.compare.index import RecordIndex
from truepatch.compare.rows import Row
from truepatch.records.scores import ACCURACY_GAIN, LOG_ODDS, SELECTIVITY, SWAP_F
from truepatch.records.types import Rate
from truepatch.repro.maintenance.result_tables.rows import (
    Cells,
    by_method,
    rows_of,
    scores_cell,
    table,
)

_CAUSALGYM = (
    "das",
    "linear-probe",
    "difference-in-means",
    "pca",
    "k-means",
    "lda",
    "random-direction",
    "full-swap",
)
"""In the paper's order."""


def _on_causalgym() -> Iterator[tuple[str, list[Row]]]:
    groups = by_method(rows_of("pythia-70m", "residual"))
    return ((f"`{name}`", groups[name]) for name in _CAUSALGYM)


@table
def causalgym_scores() -> Iterator[Cells]:
    for name, rows in _on_causalgym():
        flagged = sum(len(row["beyond_full_swap"]) for row in rows)
        yield (
            name,
            *(scores_cell(rows, [score]) for score in (LOG_ODDS, SELECTIVITY, SWAP_F, ACCURACY_GAIN)),
            str(flagged),
        )


@table
def coordinate_swaps() -> Iterator[Cells]:
    def cells(rate: Rate | None, trials: int) -> Cells:
        assert rate is not None
        intervals = (
            "{:.1%} to {:.1%}".format(*ends) for ends in (rate["bootstrap"], rate["clopper_pearson"])
        )
        return (
            f"{rate['successes']} of {trials} ({rate['value']:.1%})",
            *intervals,
            f"{rate['median_rank']:.0f}",
        )

    (trials,) = RecordIndex().trials
    overall, clamped = trials["rates"][-1], trials["clamped"]
    for name, arm in (("clamped", "real"), ("its control", "control")):
        yield (
            name,
            *cells(clamped["rates"][arm], sum(rank is not None for rank in clamped["trials"][f"{arm}_rank"])),
        )
    ran = overall["trials"] - overall["skipped"]
    yield "at one layer", *cells(overall["real"], ran)
    yield "its control", *cells(overall["control"], ran)
    yield "full swap", *cells(overall["full"], ran)
