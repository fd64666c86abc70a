"""The tables of docs/results/elsewhere.md."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import fmean

from truepatch.base.correlation import spearman
from truepatch.compare.rows import TaskEntry, grouped, value_of
from truepatch.compare.uncertainty import Mean, mean_of
from truepatch.records.scores import CIRCUIT_F, FAITHFULNESS
from truepatch.repro.committed.regeneration import list_tasks
from truepatch.repro.maintenance.result_tables.rows import (
    Cells,
    committed_entries,
    flops,
    form,
    mean_score,
    number,
    rows_of,
    scores_cell,
    table,
)

_LARGER = [(model, task) for model, (task,) in list_tasks("larger-nodes").items()]
_SMALLER = {"gpt2-medium": "gpt2", "pythia-410m": "pythia-70m", "smollm2-360m-instruct": "gpt2"}
_SCREENED = list_tasks("edges-screened")["gpt2"]

Rankings = dict[object, list[TaskEntry]]
"""For each method and setting, its entry on each of some tasks."""


def _circuit_f(*entries: TaskEntry) -> Mean:
    return mean_of(CIRCUIT_F, [record for entry in entries for record in entry.records])


def _rankings(model: str, tasks: Sequence[str], track: str) -> Rankings:
    """Return the committed methods that have a ranking there, best first."""
    found: Rankings = defaultdict(list)
    for entry in committed_entries():
        row = entry.row
        is_wanted = (row["model"], row["track"]) == (model, track) and row["task"] in tasks
        if is_wanted and CIRCUIT_F.of(row):
            found[row["method"], None if row["method"] == "random" else str(row["parameters"])].append(entry)
    return dict(sorted(found.items(), key=lambda item: -_circuit_f(*item[1]).value))


def _agreement(new: Rankings, earlier: Rankings) -> Cells:
    """Return how well two rankings of the methods of `new` agree. The better half is by `earlier`."""
    methods = [(new[key], earlier[key]) for key in new]
    means = [[_circuit_f(*entries) for entries in both] for both in methods]
    differences = ([a - b for a, b in zip(*two, strict=True)] for two in combinations(means, 2))
    clear = [both for both in differences if all(one.is_clear for one in both)]
    circuit = [[mean.value for mean in both] for both in means]
    site = [[fmean(value_of(FAITHFULNESS, e.row) for e in entries) for entries in both] for both in methods]
    better = sorted(circuit, key=lambda both: -both[1])[: (len(circuit) + 1) // 2]
    return (
        str(len(methods)),
        *(number(spearman(*zip(*part, strict=True))) for part in (circuit, better, site)),
        f"{sum(one.value * other.value < 0 for one, other in clear)} of {len(clear)}",
    )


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


@table
def neurons() -> Iterator[Cells]:
    rows = [row for model, tasks in list_tasks("neurons").items() for row in rows_of(model, "neurons", tasks)]
    groups = grouped((row for row in rows if CIRCUIT_F.of(row)), lambda row: row["label"])
    for label in sorted(groups, key=lambda label: -(mean_score(CIRCUIT_F, groups[label]) or 0)):
        cells = (
            f"{scores_cell([row], [CIRCUIT_F])} ({scores_cell([row], [FAITHFULNESS])})"
            for row in groups[label]
        )
        yield f"`{label}`", form(groups[label][0]), *cells, f"{flops(groups[label][0]) / 1e9:,.0f}"
