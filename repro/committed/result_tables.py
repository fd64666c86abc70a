"""The manual's tables of committed results.

To add one, mark a function that gives its rows with `@table`, and type its header in a page, under the line
`<!-- table: function_name -->`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, combinations
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from truepatch.api.circuits import align, overlap
from truepatch.api.leaderboard import emulator_reports, gradient_checks
from truepatch.base.storage import Json
from truepatch.compare.audit.gradients import ESTIMATORS
from truepatch.compare.audit.validity import PAIRS, correlations, site_against_circuit
from truepatch.compare.board import Row, TaskEntry, circuit_of, labels, role, runs_of, value_of, variant_of
from truepatch.compare.cost_classes import EXACT
from truepatch.compare.index import RecordIndex
from truepatch.compare.ordering import sections
from truepatch.compare.tables.legends import form
from truepatch.compare.tables.table import leaders_by_cost
from truepatch.compare.uncertainty import Mean
from truepatch.oracle import store as oracle_store
from truepatch.oracle.scoring.site_scores import faithfulness
from truepatch.pipeline import BEST_KNOWN_NAME
from truepatch.records.scores import (
    ACCURACY_GAIN,
    CIRCUIT_F,
    CIRCUIT_SCORES,
    FAITHFULNESS,
    LOG_ODDS,
    MINIMALITY,
    SELECTIVITY,
    SUFFICIENCY,
    SWAP_F,
    Score,
)
from truepatch.records.types import REFERENCE, Estimate, Rate
from truepatch.repro.committed.regeneration import SUITES

Cells = Sequence[str]
Generator = Callable[[], Iterable[Cells]]

TABLES: dict[str, Generator] = {}

_FSM = (FAITHFULNESS, SUFFICIENCY, MINIMALITY)
_CORE = ("ioi", "ioi-abc", "capital")
_BUDGETS = (0.05, 0.1, 0.2, 0.4)
_DEFAULT_BUDGET = 0.2
_FINDERS = 20
_SMALLER = {"gpt2-medium": "gpt2", "pythia-410m": "pythia-70m", "smollm2-360m-instruct": "gpt2"}
_USUAL = {"budget": _DEFAULT_BUDGET, "effort": 1}

# The methods that the shorter tables show.
_IN_BOTH = (
    "activation-patching",
    "budgeted-patching",
    "relevance-patching",
    "integrated-gradients",
    "acdc",
    "attribution-patching",
    "direct-logit-attribution",
    "layer-prior",
    "random",
    "whole-state",
)
_HEADLINE = (
    *(name for name in _IN_BOTH if name not in ("budgeted-patching", "whole-state")),
    *("best-known", "node-probe", "vanilla-gradient"),
    *("nested-circuits", "matryoshka-attribution", "ugs", "gim"),
)
_CIRCUITS = (*_IN_BOTH, "minimum-faithful-circuit", "learned-mask", "activation-magnitude")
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


def table(generator: Generator) -> Generator:
    TABLES[generator.__name__] = generator
    return generator


@cache
def _entries() -> list[TaskEntry]:
    """Not from `leaderboard`, which would add whatever is in ./results."""
    return RecordIndex().entries()


def _rows(model: str, track: str, tasks: Sequence[str] | None = None) -> list[Row]:
    """Those with a result, in the order in which people see each task's."""
    rows = [
        row
        for row in (entry.row for entry in _entries())
        if (row["model"], row["track"], row["status"]) == (model, track, "ok")
    ]
    names = dict.fromkeys(row["task"] for row in rows) if tasks is None else tasks
    return [row for task in names for part in sections(r for r in rows if r["task"] == task) for row in part]


def _grouped(rows: Iterable[Row], key: Callable[[Row], str]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def _by_method(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Our entries' other budgets have tables to themselves. Some methods' variants count as methods."""
    return _grouped(
        (
            row
            for row in rows
            if all(row["parameters"].get(key, usual) == usual for key, usual in _USUAL.items())
        ),
        lambda row: row["label"] if row["method"] in ("lesion", "matryoshka-attribution") else row["method"],
    )


def _mean(score: Score, rows: Sequence[Row]) -> float | None:
    """None if any row lacks the score."""
    return fmean(value_of(score, row) for row in rows) if all(map(score.of, rows)) else None


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:z.2f}"


def _scores(rows: Sequence[Row], scores: Sequence[Score] = _FSM) -> str:
    return " / ".join(_number(_mean(score, rows)) for score in scores)


def _value(estimate: Estimate | None) -> str:
    return _number(estimate["value"] if estimate else None)


def _verified(row: Row) -> list[str]:
    """Sufficiency alone, CPR and CMD."""
    verified = row["verified"]
    assert verified is not None
    return [_value(verified["sufficiency"]), _value(verified["cpr"]), _value(verified["cmd"])]


def _named(rows: Sequence[Row]) -> str:
    return f"{fmean(row['named'] or 0 for row in rows):,.0f}"


def _flops(row: Row) -> float:
    assert row["cost"] is not None
    return row["cost"]["flops_per_pair"]


@table
def headline() -> Iterator[Cells]:
    for name, rows in _by_method(_rows("gpt2", "nodes", _CORE)).items():
        if rows[0]["method"] in _HEADLINE:
            yield (
                f"`{name}`",
                form(rows[0]),
                *(_scores([row], CIRCUIT_SCORES) for row in rows),
                _scores(rows, [FAITHFULNESS]),
            )


def _on_nodes() -> Iterator[tuple[str, list[Row], list[Row]]]:
    """Each ranking's rows on GPT-2's ioi and capital, and on one task of each of Pythia's families."""
    on_pythia = _by_method(_rows("pythia-70m", "nodes", SUITES["nodes"].tasks["pythia-70m"]))
    ranked = [row for row in _rows("gpt2", "nodes", ("ioi", "capital")) if row["faithfulness"]]
    return ((name, rows, on_pythia[name]) for name, rows in _by_method(ranked).items() if len(rows) == 2)


@table
def every_method() -> Iterator[Cells]:
    for name, rows, on_pythia in _on_nodes():
        gflop = f"{_flops(rows[0]) / 1e9:.0f}" if rows[0]["cost"] else "n/a"
        circuits = (_scores([row], CIRCUIT_SCORES) for row in rows)
        yield (
            f"`{name}`",
            rows[0]["family"],
            form(rows[0]),
            *circuits,
            _scores(on_pythia, [CIRCUIT_F]),
            gflop,
        )


@table
def site_scores() -> Iterator[Cells]:
    for name, rows, on_pythia in sorted(_on_nodes(), key=lambda found: -value_of(FAITHFULNESS, found[1][0])):
        yield f"`{name}`", *(_scores([row]) for row in rows), _scores(on_pythia, [FAITHFULNESS])


def _circuit_f(*entries: TaskEntry) -> Mean:
    return Mean.of(runs_of(CIRCUIT_F, [record for entry in entries for record in entry.records]))


def _lead(difference: Mean) -> str:
    return f"{difference.value:+z.3f} ±{difference.margin:.3f}"


def _finders(track: str) -> Iterator[Cells]:
    """Means over the oracles that every search ran on, but `ioi`'s: our entry was made on it."""
    oracles = {
        e.row["oracle"] for e in _entries() if e.row["method"] == "edge-pruning" and e.row["task"] != "ioi"
    }
    chosen = [e for e in _entries() if e.row["oracle"] in oracles and e.row["track"] == track]
    groups = defaultdict(list)
    for entry in (entry for entry in chosen if CIRCUIT_F.of(entry.row)):
        groups[variant_of(entry.row)].append(entry)
    whole = [entries for entries in groups.values() if len(entries) == max(map(len, groups.values()))]
    by_label = dict(zip(labels([entries[0].row for entries in whole]), whole, strict=True))
    means = {label: fmean(value_of(CIRCUIT_F, e.row) for e in entries) for label, entries in by_label.items()}
    ours = f"nested-circuits (effort={_USUAL['effort']:.1f})"

    for label in sorted(means, key=lambda label: -means[label])[:_FINDERS]:
        rows = [entry.row for entry in by_label[label]]
        lead = _lead(_circuit_f(*by_label[ours]) - _circuit_f(*by_label[label]))
        yield (
            f"`{label}`",
            form(rows[0]),
            f"{means[label]:.3f}",
            f"{means[label] / means[BEST_KNOWN_NAME]:.1%}",
            lead * (label != ours),
            f"{fmean(map(_flops, rows)) / 1e9:,.1f}" if rows[0]["cost"] else "n/a",
        )


@table
def finders_on_nodes() -> Iterator[Cells]:
    return _finders("nodes")


@table
def finders_on_edges() -> Iterator[Cells]:
    return _finders("edges")


@table
def cost_classes() -> Iterator[Cells]:
    for row in (entry.row for entry in _entries() if role(entry.row) == REFERENCE):
        leaders = leaders_by_cost(_rows(row["model"], row["track"], [row["task"]])).values()
        yield (
            _oracle_name(row),
            *(f"`{one['label']}` {_value(CIRCUIT_F.of(one))}" if one else "none" for one in leaders),
        )


def _larger_and_smaller() -> Iterator[list[tuple[TaskEntry, TaskEntry]]]:
    """For each larger model, its rankings, best first, each beside the same method's on the smaller one."""

    def rankings(model: str, tasks: Sequence[str]) -> dict[object, TaskEntry]:
        return {
            (row["method"], None if row["method"] == "random" else str(row["parameters"])): entry
            for entry in _entries()
            if ((row := entry.row)["model"], row["track"]) == (model, "nodes")
            and row["task"] in tasks
            and CIRCUIT_F.of(row)
            and role(row) != REFERENCE
        }

    for model, tasks in SUITES["larger-nodes"].tasks.items():
        larger, smaller = rankings(model, tasks), rankings(_SMALLER[model], tasks)
        pairs = ((larger[key], smaller[key]) for key in larger)
        yield sorted(pairs, key=lambda both: -value_of(CIRCUIT_F, both[0].row))


@table
def larger_oracles() -> Iterator[Cells]:
    for model, (task,) in SUITES["larger-nodes"].tasks.items():
        oracle = oracle_store.load_oracle(oracle_store.COMMITTED / model / task / "nodes")
        manifest = oracle.manifest
        yield (
            f"`{model}`",
            f"`{task}`",
            str(len(oracle.sites)),
            f"{manifest['accuracy']:.0%}"
            if not manifest["task"]["dropped"]
            else f"{manifest['task']['dropped']} dropped",
            _number(manifest["clean"] - manifest["corrupt"]),
            _number(manifest["additivity"]),
            _value(_rows(model, "nodes")[0]["noise_ceiling"]),
        )


@table
def larger_methods() -> Iterator[Cells]:
    by_method = defaultdict(list)
    for larger, smaller in chain.from_iterable(_larger_and_smaller()):
        by_method[larger.row["method"]].append((larger.row, smaller.row))
    for name in sorted(
        by_method, key=lambda name: -fmean(value_of(CIRCUIT_F, row) for row, _ in by_method[name])
    ):
        cells = ("{} ({})".format(*(_scores([row], [CIRCUIT_F]) for row in both)) for both in by_method[name])
        yield f"`{name}`", form(by_method[name][0][0]), *cells


@table
def larger_order() -> Iterator[Cells]:
    for rankings in _larger_and_smaller():
        means = [[_circuit_f(entry) for entry in both] for both in rankings]
        differences = ([a - b for a, b in zip(*two, strict=True)] for two in combinations(means, 2))
        clear = [both for both in differences if all(abs(one.value) > one.margin for one in both)]
        circuit, site = (
            pd.DataFrame([[value_of(score, entry.row) for entry in both] for both in rankings])
            for score in (CIRCUIT_F, FAITHFULNESS)
        )
        better = circuit.nlargest((len(circuit) + 1) // 2, 1)
        yield (
            *(f"`{entry.row['model']}`" for entry in rankings[0]),
            str(len(rankings)),
            *(_number(part.corr("spearman")[0][1]) for part in (circuit, better, site)),
            f"{sum(larger.value * smaller.value < 0 for larger, smaller in clear)} of {len(clear)}",
        )


@table
def larger_leads() -> Iterator[Cells]:
    for rankings in _larger_and_smaller():
        entries = {larger.row["method"]: larger for larger, _ in rankings}
        ours = entries.pop("nested-circuits")
        first, second, *_ = entries.values()
        yield (
            f"`{ours.row['model']}`",
            f"{value_of(CIRCUIT_F, ours.row):.3f}",
            *(
                f"`{other.row['method']}` {_lead(_circuit_f(ours) - _circuit_f(other))}"
                for other in (first, second)
            ),
            f"{_flops(ours.row) / _flops(first.row):.0%}",
        )


def _oracle_name(row: Mapping[str, Any]) -> str:
    return f"{row['model']} `{row['task']}`, {row['track']}"


@table
def best_known() -> Iterator[Cells]:
    for reference in (entry for entry in _entries() if role(entry.row) == REFERENCE):
        row, circuit = reference.row, circuit_of(reference.records[0])
        assert circuit is not None
        ranked = _rows(row["model"], row["track"], [row["task"]])
        methods = [one for one in ranked if CIRCUIT_F.of(one) and role(one) != REFERENCE]
        place = next((index for index, one in enumerate(methods) if one["method"] in EXACT), None)
        yield (
            _oracle_name(row),
            f"{circuit['best_known_size']:.1f}",
            _scores([row], [CIRCUIT_F]),
            f"`{methods[0]['label']}` {_scores(methods[:1], [CIRCUIT_F])}",
            "n/a" if place is None else _scores([methods[place]], [CIRCUIT_F]),
            "n/a" if place is None else f"{place + 1} of {len(methods)}",
        )


@table
def emulators() -> Iterator[Cells]:
    keys = ("spearman", "spearman_better_half", "worst_error", "circuit_error", "coverage", "search_gain")
    reports = emulator_reports(_entries())
    for found in reports:
        yield _oracle_name(found), str(found["rankings"]), *(f"{found[key]:z.3f}" for key in keys)
    on_pythia = [found for found in reports if found["model"] == "pythia-70m"]
    yield "the median of Pythia's", "", *(f"{median(found[key] for found in on_pythia):z.3f}" for key in keys)


@table
def site_and_circuit() -> Iterator[Cells]:
    """GPT-2's oracles one by one, and Pythia-70m's medians."""
    groups = defaultdict(list)
    for found in site_against_circuit([entry.row for entry in _entries()]):
        if found["model"] == "gpt2":
            groups[_oracle_name(found)].append(found)
        elif found["model"] == "pythia-70m":
            groups[f"pythia-70m, {found['track']}"].append(found)
    for name, members in groups.items():
        medians = (median(found[key] for found in members) for key in ("spearman", "spearman_better_half"))
        yield name, str(len(members)), *(f"{value:+.2f}" for value in medians)


@table
def budgets() -> Iterator[Cells]:
    """F, and the share of exact patching's FLOPs."""
    rows = [*_rows("gpt2", "nodes"), *_rows("pythia-70m", "nodes")]
    exact = {
        (row["model"], row["task"]): _flops(row) for row in rows if row["method"] == "activation-patching"
    }
    found = defaultdict[str, dict[float, tuple[float, float]]](dict)
    models = {}
    for row in (row for row in rows if row["method"] == "budgeted-patching"):
        share = _flops(row) / exact[row["model"], row["task"]]
        found[row["task"]][float(row["parameters"]["budget"])] = value_of(FAITHFULNESS, row), share
        if row["parameters"]["budget"] != _DEFAULT_BUDGET:
            models[row["task"]] = row["model"]
    others = [task for task in found if task in models and task != "ioi"]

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
    """GPT-2's oracles one by one, and the other models' by track."""
    groups = defaultdict(list)
    for check in gradient_checks(_entries())[0]:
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
def gpt2_edges() -> Iterator[Cells]:
    for row in (row for row in _rows("gpt2", "edges") if role(row) != REFERENCE):
        yield (
            f"`{row['label']}`",
            form(row),
            _scores([row], CIRCUIT_SCORES),
            _scores([row]),
            _named([row]),
            *_verified(row),
            f"{_flops(row) / 1e9:,.0f}"
            if row["cost"]
            else f"about {(row['exact_flops_per_pair'] or 0) / 1e9:,.0f}",
        )


def _means_over_tasks(rows: Iterable[Row]) -> Iterator[Cells]:
    groups = _grouped(rows, lambda row: row["label"])
    for label in sorted(groups, key=lambda label: -(_mean(CIRCUIT_F, groups[label]) or -1)):
        yield (
            f"`{label}`",
            form(groups[label][0]),
            _scores(groups[label], CIRCUIT_SCORES),
            _scores(groups[label]),
            _named(groups[label]),
        )


@table
def pythia_edges() -> Iterator[Cells]:
    return _means_over_tasks(_rows("pythia-70m", "edges"))


@table
def pythia_searches() -> Iterator[Cells]:
    searches = _grouped(_rows("pythia-70m", "nodes"), lambda row: row["label"]).values()
    most = max(map(len, searches))
    return _means_over_tasks(
        row for rows in searches if len(rows) == most for row in rows if row["family"] == "search"
    )


@table
def neurons() -> Iterator[Cells]:
    rows = [row for model, tasks in SUITES["neurons"].tasks.items() for row in _rows(model, "neurons", tasks)]
    groups = _grouped((row for row in rows if CIRCUIT_F.of(row)), lambda row: row["label"])
    for label in sorted(groups, key=lambda label: -(_mean(CIRCUIT_F, groups[label]) or 0)):
        cells = (f"{_scores([row], [CIRCUIT_F])} ({_scores([row], [FAITHFULNESS])})" for row in groups[label])
        yield f"`{label}`", form(groups[label][0]), *cells, f"{_flops(groups[label][0]) / 1e9:,.0f}"


@table
def verified_nodes() -> Iterator[Cells]:
    for name, rows in _by_method(_rows("gpt2", "nodes", _CORE)).items():
        if name in _CIRCUITS:
            yield f"`{name}`", *(" / ".join(_verified(row)) for row in rows)


@table
def published_circuit() -> Iterator[Cells]:
    rows = [row for row in _rows("gpt2", "nodes", _CORE) if row["method"] == "published-ioi-circuit"]
    for label, mlps in (("the 26 heads", False), ("with every MLP, as the paper runs them", True)):
        ioi, abc = (row for row in rows if row["parameters"]["mlps"] == mlps)
        yield (
            label,
            _scores([ioi], (SUFFICIENCY, MINIMALITY)),
            *(_scores([row], CIRCUIT_SCORES[1:]) for row in (ioi, abc)),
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
    default = f" (budget={_DEFAULT_BUDGET})"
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
        for entry in _entries()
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


def _on_causalgym() -> Iterator[tuple[str, list[Row]]]:
    groups = _by_method(_rows("pythia-70m", "residual"))
    return ((f"`{name}`", groups[name]) for name in _CAUSALGYM)


@table
def causalgym_log_odds() -> Iterator[Cells]:
    families = ("agreement", "licensing", "garden-path", "gross-syntactic-state", "long-distance")
    for name, rows in _on_causalgym():
        by_family = _grouped(rows, lambda row: row["task_family"] or "")
        yield name, *(_scores(group, [LOG_ODDS]) for group in (rows, *(by_family[key] for key in families)))


@table
def causalgym_scores() -> Iterator[Cells]:
    for name, rows in _on_causalgym():
        flagged = sum(len(row["beyond_full_swap"]) for row in rows)
        yield name, *(_scores(rows, [score]) for score in (SELECTIVITY, SWAP_F, ACCURACY_GAIN)), str(flagged)


def _on_gpt2s_residuals(with_directions: bool, scores: Sequence[Score]) -> Iterator[Cells]:
    tasks = ("ioi", "capital", "agr_sv_num_pp")
    for name, rows in _by_method(_rows("gpt2", "residual", tasks)).items():
        if bool(rows[0]["log_odds"]) == with_directions:
            cells = {row["task"]: _scores([row], scores) for row in rows}
            yield f"`{name}`", form(rows[0]), *(cells.get(task, "n/a") for task in tasks)


@table
def gpt2_directions() -> Iterator[Cells]:
    return _on_gpt2s_residuals(True, (LOG_ODDS, SELECTIVITY, SWAP_F))


@table
def gpt2_residual() -> Iterator[Cells]:
    return _on_gpt2s_residuals(False, _FSM)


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


@table
def ceilings() -> Iterator[Cells]:
    by_track = defaultdict[str, dict[str, float]](dict)
    for row in (entry.row for entry in _entries()):
        if row["noise_ceiling"]:
            by_track[row["track"]][row["oracle"]] = row["noise_ceiling"]["value"]
    for track, by_oracle in sorted(by_track.items()):
        values = by_oracle.values()
        yield track, str(len(values)), f"{min(values):.3f}", f"{median(values):.3f}"


@table
def validity() -> Iterator[Cells]:
    def cells(found: Json) -> Cells:
        return str(found["circuits"]), *(
            "n/a" if found[key] is None else f"{found[key]:+.2f}" for key in PAIRS
        )

    for result in correlations([entry.row for entry in _entries()]):
        name = f"{result['task']}, {result['track']}" if result["oracle"] else "**all**"
        # At equal size, nothing correlates with size.
        yield name, *cells(result["every_size"]), *cells(result["equal_size"])[:-1]
