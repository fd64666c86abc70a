"""The rows of the manual's tables, from the committed records."""

from collections import defaultdict
from functools import cache
from statistics import fmean

import numpy as np

import truepatch
from truepatch.api.leaderboard import gradient_checks
from truepatch.compare.audit.validity import PAIRS, correlations
from truepatch.compare.index import RecordIndex
from truepatch.oracle.scoring.site_scores import faithfulness
from truepatch.oracle.store import COMMITTED as ORACLES
from truepatch.oracle.store import load_oracle
from truepatch.records.store import COMMITTED

FSM = ("faithfulness", "sufficiency", "minimality")
CORE = ("ioi", "ioi-abc", "capital")
FIVE = ("agr_sv_num_pp", "npi_any_subj-relc", "garden_npz_v-trans", "gss_subord", "filler_gap_subj")
HEADLINE = (
    "activation-patching",
    "budgeted-patching",
    "relevance-patching",
    "integrated-gradients",
    "acdc",
    "attribution-patching",
    "deeplift",
    "node-probe",
    "layer-prior",
    "direct-logit-attribution",
    "connectomics",
    "vanilla-gradient",
    "random",
    "whole-state",
)
CIRCUITS = (
    *HEADLINE[:6],
    "minimum-faithful-circuit",
    "learned-mask",
    "activation-magnitude",
    "direct-logit-attribution",
    "layer-prior",
    "random",
    "whole-state",
)


def _cell(scores):
    return " / ".join(f"{score['value']:z.2f}" if score else "n/a" for score in scores)


def _line(label, *cells):
    return f"| `{label}` | {' | '.join(cells)} |"


@cache
def _ok(**filters):
    return [row for row in truepatch.leaderboard(**filters) if row["status"] == "ok"]


def _by_task(labels, cell):
    cells = defaultdict(list)
    for row in (row for task in CORE for row in _ok(task=task, model="gpt2")):
        if row["parameters"].get("budget", 0.2) == 0.2:
            cells[row["method"]].append(cell(row))
    return [_line(label, *own) for label, own in cells.items() if label in labels]


def readme():
    return _by_task(HEADLINE, lambda row: _cell(row[axis] for axis in FSM))


def verified_nodes():
    return _by_task(
        CIRCUITS, lambda row: _cell(row["verified"][axis] for axis in ("sufficiency", "cpr", "cmd"))
    )


def gpt2_edges():
    return [
        _line(
            row["label"],
            _cell(row[axis] for axis in FSM),
            f"{row['named']:,.0f}",
            *(_cell([row["verified"][axis]]) for axis in ("sufficiency", "cpr", "cmd")),
            f"{row['cost']['seconds']:.0f}" if row["cost"] else "n/a",
        )
        for row in _ok(model="gpt2", track="edges")
    ]


def pythia(track, labels=None):
    by_label = defaultdict(list)
    for row in _ok(model="pythia-70m", track=track):
        if labels is None or row["label"] in labels:
            by_label[row["label"]].append(row)

    def mean(rows, axis):
        return (
            {"value": fmean(row[axis]["value"] for row in rows)} if all(row[axis] for row in rows) else None
        )

    ranked = sorted(by_label.items(), key=lambda item: -(mean(item[1], FSM[0]) or {"value": -1})["value"])
    return [
        _line(label, _cell(mean(rows, axis) for axis in FSM), f"{fmean(row['named'] for row in rows):,.0f}")
        for label, rows in ranked
    ]


def overlap(track):
    (result,) = (own for own in truepatch.overlap() if own["track"] == track)
    return [
        _line(
            own["method"],
            f"{own['heads']:.0f}",
            *(f"{own[key]:.2f}" for key in ("precision", "recall", "roc_auc")),
        )
        for own in result["methods"]
        if own["roc_auc"] < 1 and own["method"] != "whole-state"
        if track == "edges" or own["method"].removesuffix(" (budget=0.2)") in CIRCUITS
    ]


def alignment():
    def record(model):
        return next(COMMITTED.glob(f"{model}/agr_sv_num_pp/nodes/attribution-patching-*.json"))

    found = {model: truepatch.align(record("gpt2"), record(model)) for model in ("distilgpt2", "pythia-160m")}
    return [
        _line(
            model,
            str(own["size"]),
            f"{own['alignment']:.2f}",
            f"{own['random']['mean']:.2f} ({own['random']['standard_deviation']:.2f})",
            f"{own['p_value']:.2f}",
        )
        for model, own in found.items()
    ]


CIRCUIT_PAGE = {
    "gpt2_edges": gpt2_edges,
    "pythia_edges": lambda: pythia("edges"),
    "pythia_nodes": lambda: pythia("nodes", ("minimum-faithful-circuit", "acdc", "learned-mask")),
    "verified_nodes": verified_nodes,
    "overlap_nodes": lambda: overlap("nodes"),
    "overlap_edges": lambda: overlap("edges"),
    "alignment": alignment,
}


def _node_rows(model, tasks):
    """By label, for the methods that ran on all of `tasks`. Budgets have a table of their own."""
    found = defaultdict(list)
    for row in _ok(model=model, track="nodes"):
        if row["task"] in tasks and row["faithfulness"] and row["parameters"].get("budget", 0.2) == 0.2:
            found[row["label"] if row["method"] == "lesion" else row["method"]].append(row)
    return found


def every_method():
    ioi, capital, five = (
        _node_rows("gpt2", ["ioi"]),
        _node_rows("gpt2", ["capital"]),
        _node_rows("pythia-70m", FIVE),
    )

    def cells(label):
        (first,), (second,) = ioi[label], capital[label]
        mean = fmean(row["faithfulness"]["value"] for row in five[label])
        scores = (_cell(row[axis] for axis in FSM) for row in (first, second))
        return first["family"], *scores, f"{mean:z.2f}", f"{first['cost']['flops_per_pair'] / 1e9:.0f}"

    return [_line(label, *cells(label)) for label in ioi if label in capital]


def budgets():
    """F, and the share of exact patching's FLOPs."""
    rows = [row for model in ("gpt2", "pythia-70m") for row in _ok(model=model, track="nodes")]
    exact = {
        (r["model"], r["task"]): r["cost"]["flops_per_pair"]
        for r in rows
        if r["method"] == "activation-patching"
    }
    found = defaultdict(dict)
    for row in (row for row in rows if row["method"] == "budgeted-patching"):
        share = row["cost"]["flops_per_pair"] / exact[row["model"], row["task"]]
        found[row["task"]][row["parameters"]["budget"]] = row["faithfulness"]["value"], share
    sweep = (0.05, 0.1, 0.2, 0.4)
    others = [task for task in found if task != "ioi" and len(found[task]) == len(sweep)]
    found["mean without ioi"] = {own: np.mean([found[task][own] for task in others], axis=0) for own in sweep}
    found["exact, on fewer pairs"] = {
        own: np.mean([_on_fewer_pairs(task, found[task][own][1]) for task in others], axis=0) for own in sweep
    }
    return [
        f"| {task} | " + " | ".join("{:.3f} at {:.1%}".format(*found[task][own]) for own in sweep) + " |"
        for task in ("ioi", *others, "mean without ioi", "exact, on fewer pairs")
    ]


@cache
def _explain(task):
    return load_oracle(ORACLES / ("gpt2" if task in CORE else "pythia-70m") / task / "nodes").explain


def _on_fewer_pairs(task, share):
    """The mean F of the exact effects on random subsets of about that share of the pairs, and their share."""
    explain = _explain(task)
    exact, n_pairs, rng = explain.effects(), len(explain.clean), np.random.RandomState(0)
    size = round(share * n_pairs)
    subsets = np.array([rng.permutation(n_pairs) < size for _ in range(200)], dtype=float)
    return np.mean([faithfulness(own, exact) for own in explain.effects(subsets)]), size / n_pairs


@cache
def _gradient_checks():
    return gradient_checks(truepatch.leaderboard(), RecordIndex())[0]


def gradients():
    """GPT-2's oracles one by one, and the other models' by track."""
    groups = defaultdict(list)
    for check in _gradient_checks():
        groups[check["model"], check["task"] if check["model"] == "gpt2" else "", check["track"]].append(
            check
        )

    def cell(own):
        off = [site for one in own for site in one["disagreements"]]
        worst = max(off, key=lambda site: abs(site["exact"] - site["estimate"]), default=None)
        named = "`{site}` {exact:z.2f} → {estimate:z.2f}".format(**worst) if worst else ""
        return f"{fmean(one['error'] for one in own):.2f} | {len(off) / len(own):.0f} | {named}"

    return [
        f"| {model} {own[0]['task'] if len(own) == 1 else f'({len(own)} tasks)'} | {track} | "
        + " | ".join(cell([check[key] for check in own]) for key in ("first_order", "integrated"))
        + " |"
        for (model, _, track), own in groups.items()
    ]


def validity():
    def line(entry, key):
        name = f"{entry['task']}, {entry['track']}" if entry["oracle"] else "**all**"
        cells = ["n/a" if entry[key][own] is None else f"{entry[key][own]:+.2f}" for own in PAIRS]
        return name, str(entry[key]["circuits"]), *cells

    return [
        "| " + " | ".join([*line(entry, "every_size"), *line(entry, "equal_size")[1:-1]]) + " |"
        for entry in correlations(truepatch.leaderboard())
    ]


def ceilings():
    by_track = defaultdict(dict)
    for row in truepatch.leaderboard():
        by_track[row["track"]][row["oracle"]] = row["noise_ceiling"]["value"]
    return [
        f"| {track} | {len(own)} | {min(own.values()):.3f} | {np.median(list(own.values())):.3f} |"
        for track, own in sorted(by_track.items())
    ]


PAGES = {
    "README.md": {"readme": readme},
    "docs/circuit-results.md": CIRCUIT_PAGE,
    "docs/results.md": {"every_method": every_method, "budgets": budgets, "gradients": gradients},
    "docs/scoring.md": {"ceilings": ceilings, "validity": validity},
}
