"""The tables of docs/results/larger.md."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import fmean

from truepatch.base.correlation import spearman
from truepatch.compare.rows import TaskEntry, value_of
from truepatch.compare.uncertainty import Mean, mean_of
from truepatch.oracle import store as oracle_store
from truepatch.records.scores import ALONE, FAITHFULNESS
from truepatch.repro.committed.regeneration import list_tasks
from truepatch.repro.maintenance.result_tables.rows import (
    Cells,
    committed_entries,
    form,
    number,
    rows_of,
    scores_cell,
    table,
    value_cell,
)

_LARGER = [(model, task) for model, (task,) in list_tasks("larger-nodes").items()]
_SMALLER = {"gpt2-medium": "gpt2", "pythia-410m": "pythia-70m", "smollm2-360m-instruct": "gpt2"}
_SCREENED = list_tasks("edges-screened")["gpt2"]

Rankings = dict[object, list[TaskEntry]]
"""For each method and setting, its entry on each of some tasks."""


def _area_alone(*entries: TaskEntry) -> Mean:
    return mean_of(ALONE, [record for entry in entries for record in entry.records])


def _rankings(model: str, tasks: Sequence[str], track: str) -> Rankings:
    """Return the committed methods that have a ranking there, best first."""
    found: Rankings = defaultdict(list)
    for entry in committed_entries():
        row = entry.row
        is_wanted = (row["model"], row["track"]) == (model, track) and row["task"] in tasks
        if is_wanted and ALONE.of(row):
            found[row["method"], None if row["method"] == "random" else str(row["parameters"])].append(entry)
    return dict(sorted(found.items(), key=lambda item: -_area_alone(*item[1]).value))


def _best_on_average_first(oracles: Sequence[Rankings]) -> list[object]:
    return sorted(oracles[0], key=lambda key: -fmean(_area_alone(*one[key]).value for one in oracles))


def _method_cells(entries: Sequence[TaskEntry]) -> Cells:
    return f"`{entries[0].row['method']}`", form(entries[0].row)


def _area_cell(entries: Sequence[TaskEntry]) -> str:
    return scores_cell([entry.row for entry in entries], [ALONE])


def _agreement(new: Rankings, earlier: Rankings) -> Cells:
    """Return how well two rankings of the methods of `new` agree. The better half is by `earlier`."""
    methods = [(new[key], earlier[key]) for key in new]
    means = [[_area_alone(*entries) for entries in both] for both in methods]
    differences = ([a - b for a, b in zip(*two, strict=True)] for two in combinations(means, 2))
    clear = [both for both in differences if all(abs(one.value) > one.margin for one in both)]
    circuit = [[mean.value for mean in both] for both in means]
    site = [[fmean(value_of(FAITHFULNESS, e.row) for e in entries) for entries in both] for both in methods]
    better = sorted(circuit, key=lambda both: -both[1])[: (len(circuit) + 1) // 2]
    return (
        str(len(methods)),
        *(number(spearman(*zip(*part, strict=True))) for part in (circuit, better, site)),
        f"{sum(one.value * other.value < 0 for one, other in clear)} of {len(clear)}",
    )


@table
def larger_oracles() -> Iterator[Cells]:
    for model, task in _LARGER:
        oracle = oracle_store.load_oracle(oracle_store.COMMITTED / model / task / "nodes")
        manifest, kept = oracle.manifest, len(oracle.splits.explain + oracle.splits.heldout)
        yield (
            f"`{model}`",
            f"`{task}`",
            str(len(oracle.sites)),
            f"{(manifest['accuracy'] or 0) * kept / (kept + oracle.splits.dropped):.0%}",
            number(manifest["clean"] - manifest["corrupt"]),
            number(manifest["additivity"]),
            value_cell(rows_of(model, "nodes")[0]["noise_ceiling"]),
        )


@table
def screened_oracles() -> Iterator[Cells]:
    for task in _SCREENED:
        oracle = oracle_store.load_oracle(oracle_store.COMMITTED / "gpt2" / task / "edges")
        yield (
            f"`{task}`",
            f"{len(oracle.splits.explain)} / {len(oracle.splits.heldout)}",
            f"{oracle.manifest['screen']['exact_share']:.1%}",
            f"{oracle.manifest['screen']['audit_error']:.0e}".replace("e-0", "e-"),
            number(oracle.manifest["additivity"]),
            value_cell(rows_of("gpt2", "edges", [task])[0]["noise_ceiling"]),
        )


@table
def larger_methods() -> Iterator[Cells]:
    larger = [_rankings(model, [task], "nodes") for model, task in _LARGER]
    smaller = [_rankings(_SMALLER[model], [task], "nodes") for model, task in _LARGER]
    for key in _best_on_average_first(larger):
        cells = (
            f"{_area_cell(one[key])} ({_area_cell(other[key])})"
            for one, other in zip(larger, smaller, strict=True)
        )
        yield *_method_cells(larger[0][key]), *cells


@table
def larger_order() -> Iterator[Cells]:
    for model, task in _LARGER:
        both = (_rankings(one, [task], "nodes") for one in (model, _SMALLER[model]))
        yield f"{model} `{task}`, nodes", _SMALLER[model], *_agreement(*both)
    exact = {
        "gpt2 `ioi`": _rankings("gpt2", ["ioi"], "edges"),
        "pythia-70m's five": _rankings("pythia-70m", list_tasks("edges")["pythia-70m"], "edges"),
    }
    for task in _SCREENED:
        for name, earlier in exact.items():
            yield f"gpt2 `{task}`, edges", name, *_agreement(_rankings("gpt2", [task], "edges"), earlier)
