"""The tables of docs/results/nodes.md and docs/neurons.md."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

import numpy as np

from truepatch.base.storage import Json
from truepatch.compare.audit import ESTIMATORS, gradient_estimates
from truepatch.compare.rows import Row, grouped, value_of
from truepatch.oracle import store as oracle_store
from truepatch.oracle.scoring.site_scores import faithfulness
from truepatch.records.scores import ALONE, CIRCUIT_F, FAITHFULNESS
from truepatch.repro.committed.regeneration import list_tasks
from truepatch.repro.maintenance.result_tables.rows import (
    CIRCUIT_FSM,
    Cells,
    by_method,
    committed_entries,
    flops,
    form,
    mean_score,
    rows_of,
    scores_cell,
    table,
)

_BUDGETS = (0.05, 0.1, 0.2, 0.4)


def _on_nodes() -> Iterator[tuple[str, list[Row], list[Row]]]:
    """Each ranking's rows on GPT-2's ioi and capital, and on one task of each of Pythia's families."""
    on_pythia = by_method(rows_of("pythia-70m", "nodes", list_tasks("nodes")["pythia-70m"]))
    ranked = [row for row in rows_of("gpt2", "nodes", ("ioi", "capital")) if row["faithfulness"]]
    return ((name, rows, on_pythia[name]) for name, rows in by_method(ranked).items() if len(rows) == 2)


@table
def every_method() -> Iterator[Cells]:
    for name, rows, on_pythia in _on_nodes():
        gflop = f"{flops(rows[0]) / 1e9:.0f}" if rows[0]["cost"] else "n/a"
        circuits = (scores_cell([row], CIRCUIT_FSM) for row in rows)
        yield (
            f"`{name}`",
            rows[0]["family"],
            form(rows[0]),
            *circuits,
            scores_cell(on_pythia, [CIRCUIT_F]),
            gflop,
        )


@table
def site_scores() -> Iterator[Cells]:
    for name, rows, on_pythia in sorted(_on_nodes(), key=lambda found: -value_of(FAITHFULNESS, found[1][0])):
        yield f"`{name}`", *(scores_cell([row]) for row in rows), scores_cell(on_pythia, [FAITHFULNESS])


@table
def budgets() -> Iterator[Cells]:
    """F, and the share of exact patching's FLOPs."""
    rows = [*rows_of("gpt2", "nodes"), *rows_of("pythia-70m", "nodes")]
    exact = {
        (row["model"], row["task"]): flops(row) for row in rows if row["method"] == "activation-patching"
    }
    found = defaultdict[str, dict[float, tuple[float, float]]](dict)
    models = {}
    for row in (row for row in rows if row["method"] == "budgeted-patching"):
        share = flops(row) / exact[row["model"], row["task"]]
        found[row["task"]][float(row["parameters"]["budget"])] = value_of(FAITHFULNESS, row), share
        models[row["task"]] = row["model"]
    others = [task for task in found if len(found[task]) == len(_BUDGETS) and task != "ioi"]

    def cells(result: Callable[[str, float], tuple[float, float]], tasks: Sequence[str]) -> Iterator[str]:
        for budget in _BUDGETS:
            yield "{:.3f} at {:.1%}".format(*np.mean([result(task, budget) for task in tasks], axis=0))

    def budgeted(task: str, budget: float) -> tuple[float, float]:
        return found[task][budget]

    def on_fewer_pairs(task: str, budget: float) -> tuple[float, float]:
        return _exact_on_fewer_pairs(models[task], task, share=found[task][budget][1])

    for task in ("ioi", *others):
        yield task, *cells(budgeted, [task])
    yield "mean without ioi", *cells(budgeted, others)
    yield "exact, on fewer pairs", *cells(on_fewer_pairs, others)


def _exact_on_fewer_pairs(model: str, task: str, share: float) -> tuple[float, float]:
    """The mean F of the exact effects on random subsets of about that share of the pairs, and their share."""
    explain = oracle_store.load_oracle(oracle_store.COMMITTED / model / task / "nodes").explain
    exact, n_pairs, rng = explain.effects(), len(explain.clean), np.random.RandomState(0)
    size = round(share * n_pairs)
    subsets = np.array([rng.permutation(n_pairs) < size for _ in range(200)], dtype=float)
    return fmean(float(faithfulness(effects, exact)) for effects in explain.effects(subsets)), size / n_pairs


@table
def gradients() -> Iterator[Cells]:
    """GPT-2's oracles one by one, and the other models' by track. Screened edges have only one estimate."""
    groups = defaultdict(list)
    for check in (
        one.check() for one in gradient_estimates(committed_entries()) if "integrated" in one.by_estimator
    ):
        task = check["task"] if check["model"] == "gpt2" else ""
        groups[check["model"], task, check["track"]].append(check)

    def cells(summaries: Sequence[Json]) -> Cells:
        off = [site for summary in summaries for site in summary["disagreements"]]
        worst = max(off, key=lambda site: abs(site["exact"] - site["estimate"]), default=None)
        return (
            f"{fmean(summary['error'] for summary in summaries):.2f}",
            f"{len(off) / len(summaries):.0f}",
            "`{site}` {exact:z.2f} → {estimate:z.2f}".format(**worst) if worst else "",
        )

    for (model, _, track), checks in groups.items():
        tasks = checks[0]["task"] if len(checks) == 1 else f"({len(checks)} tasks)"
        columns = (cell for key in ESTIMATORS for cell in cells([check[key] for check in checks]))
        yield f"{model} {tasks}", track, *columns


@table
def neurons() -> Iterator[Cells]:
    rows = [row for model, tasks in list_tasks("neurons").items() for row in rows_of(model, "neurons", tasks)]
    groups = grouped((row for row in rows if ALONE.of(row)), lambda row: row["label"])
    for label in sorted(groups, key=lambda label: -(mean_score(ALONE, groups[label]) or 0)):
        cells = (
            f"{scores_cell([row], [ALONE])} ({scores_cell([row], [FAITHFULNESS])})" for row in groups[label]
        )
        yield f"`{label}`", form(groups[label][0]), *cells, f"{flops(groups[label][0]) / 1e9:,.0f}"
