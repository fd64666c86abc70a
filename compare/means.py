"""From records to ranked rows. Every row is a mean: over a method's seeds, and then over any tasks."""

from collections.abc import Collection, Iterable, Sequence
from statistics import fmean
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from truepatch.compare.copies import mark_copies
from truepatch.compare.ranking import cost_class, ranked
from truepatch.compare.rows import (
    UNCONFIRMED,
    Entry,
    MeanRow,
    MethodRow,
    Row,
    RowCircuit,
    RowCost,
    TaskEntry,
    Verified,
    by_table,
    grouped,
    table_of,
    variant_of,
)
from truepatch.compare.uncertainty import mean_estimate
from truepatch.records.scores import (
    CIRCUIT_F,
    CIRCUIT_SCORES,
    SITE_SCORES,
    SWAP_SCORES,
    VERIFIED_SCORES,
    Score,
)
from truepatch.records.store import place_key
from truepatch.records.types import ESTIMATED_FLOPS, PUBLISHED, CircuitScores, Estimate, Record

EXACT = ("activation-patching", "exact-edge-patching")
ACCURATE, NIL = 0.9, 0.02
"""A feature is present where a probe is this accurate, and unused where its effect is under this."""

Tasks = Sequence[Sequence[Record]]
"""One method's records, by task and then by seed."""


def entries_of(records: Sequence[Record], committed: Collection[str] = ()) -> list[TaskEntry]:
    """Return each oracle's entries, best first. A row is the user's unless its fingerprints are committed."""
    # Not every record of an oracle need give its ceiling, and the first that gives a price counts.
    ceilings = {r["oracle"]["sha256"]: ceiling for r in records if (ceiling := r["oracle"]["noise_ceiling"])}
    exact = [r for r in reversed(records) if r["method"]["name"] in EXACT and r["method"]["version"]]
    prices = {r["oracle"]["sha256"]: price for r in exact if (price := _flops_per_pair(r)) is not None}
    by_seed, entries = sorted(records, key=lambda record: record["seed"]), []
    for seeds in grouped(by_seed, lambda r: (place_key(r)._replace(seed=0).digest, r["status"])).values():
        oracle = seeds[0]["oracle"]["sha256"]
        entries.append(Entry(_task_row(seeds, committed, ceilings.get(oracle), prices.get(oracle)), seeds))
    entries.sort(key=lambda entry: table_of(entry.row))
    tables = [*map(ranked, by_table(entries))]
    for table in tables:
        mark_copies(table)
    return [entry for table in tables for entry in table]


def rows_of(records: Sequence[Record]) -> list[Row]:
    """Return the rows of these records alone, as the user's own."""
    return [entry.row for entry in entries_of(records)]


def mean_entries(entries: Sequence[TaskEntry], n_tasks: int) -> list[Entry[MeanRow]]:
    """Return the mean over the entries' tasks of each method and setting, best first."""
    variants = grouped(entries, lambda entry: variant_of(entry.row)).values()
    return ranked(_mean_entry(of_variant, n_tasks) for of_variant in variants)


def circuit_of(record: Record) -> CircuitScores | None:
    return record["scores"]["circuit"] if record["scores"] else None


def present_and_unused(record: Record) -> tuple[NDArray[np.bool_], NDArray[np.bool_]] | None:
    """Return the sites at which the record's probe, if any, is accurate, and those of them with no effect."""
    accuracy = record["site_diagnostics"].get("probe_accuracy")
    if accuracy is None:
        return None
    present = np.array(accuracy, dtype=float) >= ACCURATE
    return present, present & (np.abs(record["oracle"]["effects"]) < NIL)


def _task_row(
    seeds: Sequence[Record], committed: Collection[str], ceiling: Estimate | None, exact_flops: float | None
) -> Row:
    first, oracle = seeds[0], seeds[0]["oracle"]
    origin: str = "local" if first["origin"] == "harness" else first["origin"]
    if all(record["fingerprint"] in committed for record in seeds):
        origin = "committed"
    named = [record["scores"]["named"] for record in seeds if record["scores"]]
    beyond = [site for record in seeds if record["swaps"] for site in record["swaps"]["beyond_full_swap"]]
    return {
        "model": first["model"]["name"],
        "revision": first["model"]["revision"],
        "task": first["task"]["name"],
        "task_kind": first["task"]["kind"],
        "task_family": first["task"]["family"],
        "oracle": oracle["sha256"],
        **_method_row(seeds, [seeds], origin, exact_flops),
        "seeds": [record["seed"] for record in seeds],
        "named": fmean(named) if named else None,
        "beyond_full_swap": [*dict.fromkeys(beyond)],
        "presence": _presence(seeds),
        "explain_pairs": oracle["explain_pairs"],
        "heldout_pairs": oracle["heldout_pairs"],
        "noise_ceiling": ceiling,
        "tolerance": oracle["screen"]["tolerance"] if oracle["screen"] else None,
    }


def _mean_entry(entries: Sequence[TaskEntry], n_tasks: int) -> Entry[MeanRow]:
    """Return one method's mean. It has none if it lacks a task: those that it has may be the easy ones."""
    done = [entry for entry in entries if entry.row["status"] == "ok"]
    covered, reason = len({entry.row["oracle"] for entry in done}), None
    if not done:
        reason = entries[0].row["reason"]
    elif covered < n_tasks:
        reason = f"it has results on only {covered} of the {n_tasks} tasks"
    elif len(done) > n_tasks:
        reason = "several sets of scores were handed in under its name for one task"
    whole = [] if reason else done
    origin = min({entry.row["origin"] for entry in entries} - {"committed"}, default="committed")
    price = _mean([entry.row["exact_flops_per_pair"] for entry in whole])
    every = [record for entry in entries for record in entry.records]
    row: MeanRow = {
        **_method_row(every, [entry.records for entry in whole], origin, price),
        "status": "no mean" if reason else "ok",
        "reason": reason,
        "copies": [copy for entry in entries for copy in entry.row["copies"]],
        "tasks": covered,
        "of_tasks": n_tasks,
    }
    return Entry(row, [record for entry in whole for record in entry.records])


def _method_row(every: Sequence[Record], tasks: Tasks, origin: str, exact_flops: float | None) -> MethodRow:
    """Return the row of a method that has `every` record, with the scores and costs of those in `tasks`."""
    first, method = every[0], every[0]["method"]
    records = [record for seeds in tasks for record in seeds]
    parts = [part for record in records for part in (record["scores"], record["swaps"]) if part]
    flops = _mean([_mean([*map(_flops_per_pair, seeds)]) for seeds in tasks])
    is_own_word = origin != "committed" and method["version"] is None
    row: dict[str, Any] = {
        "track": first["track"],
        "benchmark_version": first["benchmark_version"],
        "rank": None,
        "label": method["name"],
        "method": method["name"],
        "family": method["family"],
        "fidelity": UNCONFIRMED if is_own_word and method["fidelity"] == PUBLISHED else method["fidelity"],
        "parameters": dict(method["parameters"]),
        "version": method["version"],
        "source_sha256": method["source_sha256"],
        "engine": first["engine"],
        "origin": origin,
        "handed_in": any(record["origin"] == "handed-in" for record in every),
        "heads_only": any(claim["heads_only"] for record in every for claim in record["claims"]),
        "status": first["status"],
        "reason": first["reason"],
        "circuit": _mean_circuit(tasks, records),
        **_estimates((*SITE_SCORES, *SWAP_SCORES), records),
        "verified": _mean_verified(tasks, records),
        "reasons": {name: why for part in parts for name, why in part["reasons"].items()},
        "wrong_signs": 2 * sum(map(_has_wrong_signs, tasks)) > len(tasks),
        "copies": [],
        "cost": _mean_cost(tasks, records),
        "exact_flops_per_pair": exact_flops,
        "cost_class": cost_class(flops, exact_flops),
    }
    return cast(MethodRow, row)


def _estimates(scores: Iterable[Score], records: Sequence[Record]) -> dict[str, Estimate | None]:
    return {score.name: mean_estimate(score, records) for score in scores}


def _mean_circuit(tasks: Tasks, records: Sequence[Record]) -> RowCircuit | None:
    circuits = [*filter(None, map(circuit_of, records))]
    if not circuits or len(circuits) < len(records):
        return None
    first = circuits[0]
    mean: dict[str, Any] = {
        **_estimates(CIRCUIT_SCORES, records),
        "source": "measured" if all(one["source"] == "measured" for one in circuits) else "predicted",
        "sizes": [],
        "recovery": [],
        "worst": [],
        "set": first["set"] if len(circuits) == 1 else None,
        "reasons": {name: why for one in circuits for name, why in one["reasons"].items()},
        "best_known": first["best_known"] if len({one["best_known"] for one in circuits}) == 1 else None,
        "rank": None,
    }
    if len(tasks) == 1 and all(one["sizes"] == first["sizes"] for one in circuits):
        mean["sizes"] = [*first["sizes"]]
        mean["recovery"] = np.mean([one["recovery"] for one in circuits], axis=0).round(4).tolist()
        if mean[CIRCUIT_F.name]:
            mean["worst"] = np.mean([one["worst"] for one in circuits], axis=0).round(4).tolist()
    return cast(RowCircuit, mean)


def _mean_verified(tasks: Tasks, records: Sequence[Record]) -> Verified | None:
    """Return the verified scores, if every record is verified and each task's seeds on the same pairs."""
    if not records or not all(record["verifications"] for record in records):
        return None
    if any(len({record["verifications"][-1]["pairs"] for record in seeds}) > 1 for seeds in tasks):
        return None
    pairs = records[0]["verifications"][-1]["pairs"]
    return cast(Verified, {"pairs": pairs, **_estimates(VERIFIED_SCORES, records)})


def _mean_cost(tasks: Tasks, records: Sequence[Record]) -> RowCost | None:
    hardware = [record["cost"]["hardware"] for record in records if record["cost"]]
    if not records or len(hardware) < len(records):
        return None
    costs: Any = [
        [{**(r["cost"] or {}), "flops_per_pair": _flops_per_pair(r)} for r in seeds] for seeds in tasks
    ]
    keys = ("forward_passes_per_pair", "backward_passes_per_pair", "flops_per_pair", "seconds")
    means = {key: fmean(fmean(cost[key] for cost in seeds) for seeds in costs) for key in keys}
    return cast(RowCost, {**means, "hardware": "; ".join(sorted({*hardware}))})


def _flops_per_pair(record: Record) -> float | None:
    """Return its cost, or the estimate of a built-in method whose result was taken from the oracle."""
    if record["cost"]:
        return record["cost"]["flops"] / record["oracle"]["explain_pairs"]
    estimate = record["diagnostics"].get(ESTIMATED_FLOPS)
    return estimate if record["method"]["version"] and isinstance(estimate, float) else None


def _presence(seeds: Sequence[Record]) -> dict[str, float] | None:
    """Return at how many sites a probe is accurate, and how many of those have no effect."""
    counts = [np.sum(found, axis=1) for found in map(present_and_unused, seeds) if found]
    return dict(zip(("present", "unused"), np.mean(counts, axis=0).tolist(), strict=True)) if counts else None


def _has_wrong_signs(seeds: Sequence[Record]) -> bool:
    """Say whether the sites whose signs it has right hold under half of the exact effects."""
    shares = [record["scores"]["agreement"].get("sign_agreement") for record in seeds if record["scores"]]
    mean = _mean([share for share in shares if share is not None])
    return mean is not None and mean < 0.5


def _mean(values: Sequence[float | None]) -> float | None:
    """Return their mean, or None if there are none or one is missing."""
    return fmean(cast(Sequence[float], values)) if values and None not in values else None
