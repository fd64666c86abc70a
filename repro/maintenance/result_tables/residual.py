"""The tables of docs/results/residual.md and docs/results/coordinate-swaps.md."""

from collections.abc import Iterator, Sequence

from truepatch.compare.index import RecordIndex
from truepatch.compare.rows import Row, grouped
from truepatch.records.scores import ACCURACY_GAIN, LOG_ODDS, SELECTIVITY, SWAP_F, Score
from truepatch.records.types import Rate
from truepatch.repro.maintenance.result_tables.rows import (
    FSM,
    Cells,
    by_method,
    form,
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
def causalgym_log_odds() -> Iterator[Cells]:
    families = ("agreement", "licensing", "garden-path", "gross-syntactic-state", "long-distance")
    for name, rows in _on_causalgym():
        by_family = grouped(rows, lambda row: row["task_family"] or "")
        yield (
            name,
            *(scores_cell(group, [LOG_ODDS]) for group in (rows, *(by_family[key] for key in families))),
        )


@table
def causalgym_scores() -> Iterator[Cells]:
    for name, rows in _on_causalgym():
        flagged = sum(len(row["beyond_full_swap"]) for row in rows)
        yield (
            name,
            *(scores_cell(rows, [score]) for score in (SELECTIVITY, SWAP_F, ACCURACY_GAIN)),
            str(flagged),
        )


def _on_gpt2s_residuals(with_directions: bool, scores: Sequence[Score]) -> Iterator[Cells]:
    tasks = ("ioi", "capital", "agr_sv_num_pp")
    for name, rows in by_method(rows_of("gpt2", "residual", tasks)).items():
        if bool(rows[0]["log_odds"]) == with_directions:
            cells = {row["task"]: scores_cell([row], scores) for row in rows}
            yield f"`{name}`", form(rows[0]), *(cells.get(task, "n/a") for task in tasks)


@table
def gpt2_directions() -> Iterator[Cells]:
    return _on_gpt2s_residuals(True, (LOG_ODDS, SELECTIVITY, SWAP_F))


@table
def gpt2_residual() -> Iterator[Cells]:
    return _on_gpt2s_residuals(False, FSM)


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
