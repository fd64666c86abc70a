"""Means over tasks: for each model and track, and for each track overall."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import cast

from truepatch.compare.board import (
    Entry,
    MethodRow,
    Row,
    RowCost,
    TaskEntry,
    is_own,
    mean_circuit,
    mean_verified,
    means_of,
    model_label,
    ranked,
    role,
    title_of,
    variant_of,
)
from truepatch.compare.cost_classes import cost_class
from truepatch.records.scores import CIRCUIT_SCORES, SITE_SCORES, SWAP_SCORES
from truepatch.records.types import REFERENCE, CircuitEstimates, SiteEstimates, SwapEstimates

FULL = 0.9
"""The overall table takes the tasks that have this share of the methods of the track's fullest task."""


Tasks = dict[str, list[TaskEntry]]
"""Each oracle's entries."""


class MeanRow(MethodRow):
    tasks: int
    """On how many it has a result."""
    of_tasks: int


@dataclass(frozen=True)
class Summary:
    model: str | None
    """None for the overall one."""
    of_user: bool
    """Whether its tasks are the user's. They are never averaged with the benchmark's."""
    tasks: Sequence[Row]
    """A row of each."""
    rows: Sequence[MeanRow]


def summaries(entries: Sequence[TaskEntry]) -> Iterator[Summary]:
    benchmarks = {entry.row["oracle"] for entry in entries if not is_own(entry.row)}
    tracks = defaultdict[tuple[bool, str, int], Tasks](lambda: defaultdict(list))
    for entry in entries:
        row = entry.row
        key = row["oracle"] not in benchmarks, row["track"], row["benchmark_version"]
        tracks[key][row["oracle"]].append(entry)
    for (of_user, *_), tasks in sorted(tracks.items()):
        # A user's records must not change which tasks the benchmark averages.
        sizes = {
            oracle: len(
                {
                    e.row["method"]
                    for e in entries
                    if (of_user or not is_own(e.row)) and role(e.row) != REFERENCE
                }
            )
            for oracle, entries in tasks.items()
        }
        groups: dict[tuple[str | None, str], Tasks] = defaultdict(dict)
        for oracle, members in tasks.items():
            if sizes[oracle] >= FULL * max(sizes.values()):
                groups[None, ""][oracle] = members
        for oracle, members in tasks.items():
            groups[members[0].row["model"], members[0].row["revision"]][oracle] = members
        revisions = Counter(model for model, _ in groups)
        for (model, _), group in groups.items():
            rows = [members[0].row for members in group.values()]
            # Two checkpoints or two versions of a file are not two tasks.
            if len(group) > 1 and len({title_of(row) for row in rows}) == len(group):
                yield _summary(model and model_label(rows[0], revisions[model] > 1), of_user, group)


def _summary(model: str | None, of_user: bool, tasks: Tasks) -> Summary:
    means = mean_entries([entry for entries in tasks.values() for entry in entries], len(tasks))
    return Summary(
        model, of_user, [entries[0].row for entries in tasks.values()], [entry.row for entry in means]
    )


def mean_entries(entries: Sequence[TaskEntry], n_tasks: int) -> list[Entry[MeanRow]]:
    """One for each method and setting, ranked."""
    variants = defaultdict(list)
    for entry in entries:
        variants[variant_of(entry.row)].append(entry)
    return ranked(_mean(of_variant, n_tasks) for of_variant in variants.values())


def _mean(entries: Sequence[TaskEntry], n_tasks: int) -> Entry[MeanRow]:
    """A method that lacks a task has no mean: the tasks that it has may be the easy ones."""
    done = [entry for entry in entries if entry.row["status"] == "ok"]
    covered, reason = len({entry.row["oracle"] for entry in done}), None
    if not done:
        reason = entries[0].row["reason"]
    elif covered < n_tasks:
        reason = f"it has results on only {covered} of the {n_tasks} tasks"
    elif len(done) > n_tasks:
        reason = "several sets of scores were handed in under its name for one task"
    whole = [] if reason else done
    first, origins = entries[0].row, {entry.row["origin"] for entry in entries}

    records = [record for entry in whole for record in entry.records]
    checked = [one for entry in whole for one in entry.verifications] * all(e.verifications for e in whole)

    circuit, circuits = None, [found for entry in whole if (found := entry.row["circuit"])]
    if whole and len(circuits) == len(whole):
        reasons = {name: why for found in circuits for name, why in found["reasons"].items()}
        circuit = mean_circuit(cast(CircuitEstimates, means_of(CIRCUIT_SCORES, records)), circuits, reasons)

    cost = _mean_cost([entry.row["cost"] for entry in whole])
    prices = [price for entry in whole if (price := entry.row["exact_flops_per_pair"])]
    exact_flops = fmean(prices) if whole and len(prices) == len(whole) else None
    row: MeanRow = {
        "method": first["method"],
        "family": first["family"],
        "parameters": first["parameters"],
        "source_sha256": first["source_sha256"],
        "track": first["track"],
        "benchmark_version": first["benchmark_version"],
        "label": first["method"],
        "rank": None,
        "origin": min(origins - {"committed"}, default="committed"),
        "handed_in": any(entry.row["handed_in"] for entry in entries),
        "heads_only": any(entry.row["heads_only"] for entry in entries),
        "status": "no mean" if reason else "ok",
        "reason": reason,
        "tasks": covered,
        "of_tasks": n_tasks,
        "reasons": {name: why for entry in whole for name, why in entry.row["reasons"].items()},
        "cost": cost,
        "verified": mean_verified(records, checked),
        **cast(SiteEstimates, means_of(SITE_SCORES, records)),
        **cast(SwapEstimates, means_of(SWAP_SCORES, records)),
        "version": first["version"],
        "circuit": circuit,
        "engine": first["engine"],
        "wrong_signs": 2 * sum(entry.row["wrong_signs"] for entry in whole) > len(whole),
        "fidelity": first["fidelity"],
        "exact_flops_per_pair": exact_flops,
        "cost_class": cost_class(cost["flops_per_pair"] if cost else None, exact_flops),
    }
    return Entry(row, records, checked)


def _mean_cost(by_task: Sequence[RowCost | None]) -> RowCost | None:
    costs = [cost for cost in by_task if cost]
    if not costs or len(costs) < len(by_task):
        return None
    return {
        "forward_passes_per_pair": fmean(cost["forward_passes_per_pair"] for cost in costs),
        "backward_passes_per_pair": fmean(cost["backward_passes_per_pair"] for cost in costs),
        "flops_per_pair": fmean(cost["flops_per_pair"] for cost in costs),
        "seconds": fmean(cost["seconds"] for cost in costs),
    }
