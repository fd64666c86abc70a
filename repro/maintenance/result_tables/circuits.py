"""The tables of docs/results/circuits.md."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from statistics import fmean
from tempfile import TemporaryDirectory

from truepatch.api.circuits import align, overlap
from truepatch.base.storage import Json
from truepatch.compare.rows import Row, grouped
from truepatch.records.scores import ALONE, CIRCUIT_SCORES, MINIMALITY, SUFFICIENCY
from truepatch.repro.maintenance.result_tables.rows import (
    CIRCUIT_FSM,
    CORE_TASKS,
    DEFAULT_BUDGET,
    OFTEN_SHOWN,
    Cells,
    by_method,
    committed_entries,
    flops,
    form,
    mean_score,
    rows_of,
    scores_cell,
    table,
    value_cell,
)

_CIRCUITS = (*OFTEN_SHOWN, "minimum-faithful-circuit", "learned-mask", "activation-magnitude")


def _verified(row: Row) -> list[str]:
    """Sufficiency alone, CPR and CMD."""
    verified = row["verified"]
    assert verified is not None
    return [value_cell(verified["sufficiency"]), value_cell(verified["cpr"]), value_cell(verified["cmd"])]


def _named(rows: Sequence[Row]) -> str:
    return f"{fmean(row['named'] or 0 for row in rows):,.0f}"


@table
def gpt2_edges() -> Iterator[Cells]:
    for row in sorted(rows_of("gpt2", "edges", ["ioi"]), key=lambda row: -(mean_score(ALONE, [row]) or -1)):
        yield (
            f"`{row['label']}`",
            form(row),
            scores_cell([row], CIRCUIT_SCORES),
            scores_cell([row]),
            _named([row]),
            *_verified(row),
            f"{flops(row) / 1e9:,.0f}"
            if row["cost"]
            else f"about {(row['exact_flops_per_pair'] or 0) / 1e9:,.0f}",
        )


def _means_over_tasks(rows: Iterable[Row]) -> Iterator[Cells]:
    groups = grouped(rows, lambda row: row["label"])
    for label in sorted(groups, key=lambda label: -(mean_score(ALONE, groups[label]) or -1)):
        yield (
            f"`{label}`",
            form(groups[label][0]),
            scores_cell(groups[label], CIRCUIT_SCORES),
            scores_cell(groups[label]),
            _named(groups[label]),
        )


@table
def pythia_edges() -> Iterator[Cells]:
    return _means_over_tasks(rows_of("pythia-70m", "edges"))


@table
def pythia_searches() -> Iterator[Cells]:
    searches = grouped(rows_of("pythia-70m", "nodes"), lambda row: row["label"]).values()
    most = max(map(len, searches))
    return _means_over_tasks(
        row for rows in searches if len(rows) == most for row in rows if row["family"] == "search"
    )


@table
def verified_nodes() -> Iterator[Cells]:
    for name, rows in by_method(rows_of("gpt2", "nodes", CORE_TASKS)).items():
        if name in _CIRCUITS:
            yield f"`{name}`", *(" / ".join(_verified(row)) for row in rows)


@table
def published_circuit() -> Iterator[Cells]:
    rows = [row for row in rows_of("gpt2", "nodes", CORE_TASKS) if row["method"] == "published-ioi-circuit"]
    for label, mlps in (("the 26 heads", False), ("with every MLP, as the paper runs them", True)):
        ioi, abc = (row for row in rows if row["parameters"]["mlps"] == mlps)
        yield (
            label,
            scores_cell([ioi], (SUFFICIENCY, MINIMALITY)),
            *(scores_cell([row], CIRCUIT_FSM[1:]) for row in (ioi, abc)),
        )


@cache
def _overlaps() -> dict[str, list[Json]]:
    with TemporaryDirectory() as empty:
        return {result["track"]: result["methods"] for result in overlap(out=empty)}


def _overlap_cells(methods: Iterable[Json]) -> Iterator[Cells]:
    """Without the published circuit itself, and the control that names everything."""
    for found in methods:
        if found["roc_auc"] < 1 and found["method"] != "whole-state":
            measures = (f"{found[key]:.2f}" for key in ("precision", "recall", "roc_auc"))
            yield f"`{found['method']}`", f"{found['heads']:.0f}", *measures


@table
def overlap_nodes() -> Iterator[Cells]:
    default = f" (budget={DEFAULT_BUDGET})"
    return _overlap_cells(
        found for found in _overlaps()["nodes"] if found["method"].removesuffix(default) in _CIRCUITS
    )


@table
def overlap_edges() -> Iterator[Cells]:
    return _overlap_cells(_overlaps()["edges"])


@table
def alignment() -> Iterator[Cells]:
    paths = {
        (entry.row["model"], entry.row["task"], entry.row["method"]): entry.records[0]["path"]
        for entry in committed_entries()
        if entry.row["track"] == "nodes"
    }
    for model, task, method, top in (
        *(("gpt2-medium", "ioi", "attribution-patching", top) for top in (3, 5, None)),
        ("gpt2-medium", "ioi", "activation-patching", None),
        *(
            (model, "agr_sv_num_pp", "attribution-patching", None)
            for model in ("distilgpt2", "pythia-160m", "pythia-410m")
        ),
    ):
        found = align(paths["gpt2", task, method], paths[model, task, method], top=top)
        yield (
            f"`{model}`",
            f"`{task}`",
            f"`{method}`",
            str(found["size"]),
            f"{found['alignment']:.3f}",
            "{mean:.2f} ({standard_deviation:.2f})".format(**found["random"]),
            f"{found['p_value']:.3f}",
        )
