"""From records to ranked rows: one for each method and oracle."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Generic, NotRequired, TypedDict, TypeGuard, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from truepatch.base.errors import printable
from truepatch.base.storage import Json
from truepatch.compare.cost_classes import cost_class, exact_prices
from truepatch.compare.uncertainty import ROUNDING, Mean, Run, mean_estimate
from truepatch.records.publishing import published_parameters
from truepatch.records.scores import (
    CIRCUIT_F,
    CIRCUIT_S,
    CIRCUIT_SCORES,
    FAITHFULNESS,
    FAITHFULNESS_HEADS,
    LOG_ODDS,
    SITE_SCORES,
    SUFFICIENCY,
    SWAP_SCORES,
    VERIFIED_SCORES,
    Score,
)
from truepatch.records.store import place_key
from truepatch.records.types import (
    CONTROL,
    REFERENCE,
    CircuitEstimates,
    CircuitScores,
    CircuitSummary,
    Engine,
    Estimate,
    Parameter,
    Record,
    SiteEstimates,
    SiteScores,
    SwapEstimates,
    Verification,
    VerifiedEstimates,
)


class RowCost(TypedDict):
    forward_passes_per_pair: float
    backward_passes_per_pair: float
    flops_per_pair: float
    seconds: float
    hardware: NotRequired[str]


class Verified(VerifiedEstimates):
    pairs: int


class RowCircuit(CircuitSummary):
    reasons: dict[str, str]
    best_known: str | None
    """The hash of the circuits that its S and M rest on; None for a mean over several sets of them."""
    rank: int | None
    """The row's own rank, if that is by circuit F."""


class MethodRow(SiteEstimates, SwapEstimates):
    """What a row has, whether it is of one task or a mean over several."""

    method: str
    family: str
    parameters: dict[str, Parameter]
    source_sha256: str
    version: int | None
    engine: Engine
    track: str
    benchmark_version: int
    label: str
    rank: int | None
    origin: str
    handed_in: bool
    heads_only: bool
    status: str
    reason: str | None
    reasons: dict[str, str]
    cost: RowCost | None
    verified: Verified | None
    circuit: RowCircuit | None
    wrong_signs: bool
    fidelity: str | None
    exact_flops_per_pair: float | None
    """What exact patching costs on its oracle, if any record says."""
    cost_class: str | None


class Row(MethodRow):
    """Of one oracle."""

    model: str
    revision: str
    task: str
    task_kind: str
    task_family: str | None
    oracle: str
    explain_pairs: int
    heldout_pairs: int
    seeds: list[int]
    named: float | None
    beyond_full_swap: list[str]
    presence: dict[str, float] | None
    noise_ceiling: Estimate | None
    tolerance: float | None
    """If its oracle is screened."""


Variant = tuple[str, str, str]
"""A method's name, settings and source."""
AnyRow = TypeVar("AnyRow", bound=MethodRow)

LEADING = (LOG_ODDS, CIRCUIT_F, FAITHFULNESS, CIRCUIT_S)
"""A row is ordered by the first of these that it has, among the rows of which that is so too."""
ACCURATE = 0.9
NIL = 0.02
"""Of the gap."""


@dataclass(frozen=True)
class Entry(Generic[AnyRow]):
    """A row, and the records that it is the mean of."""

    row: AnyRow
    records: Sequence[Record]
    verifications: Sequence[Verification]
    """One for each record, or none."""

    def mean(self, score: Score) -> Mean:
        """The row must have that score."""
        return Mean.of(runs_of(score, self.records, self.verifications))


TaskEntry = Entry[Row]


def entries_of(records: Sequence[Record], committed: set[str]) -> list[TaskEntry]:
    """Records that differ only in their seed are averaged."""
    by_table = defaultdict(list)
    # Not every record of an oracle need give its ceiling.
    ceilings = {r["oracle"]["sha256"]: ceiling for r in records if (ceiling := r["oracle"]["noise_ceiling"])}
    prices = exact_prices(records)
    for group in _by_seeds(records):
        checked, oracle = _verifications_of(group), group[0]["oracle"]["sha256"]
        row = _row(group, committed, checked, ceilings.get(oracle), prices.get(oracle))
        by_table[table_of(row)].append(Entry(row, group, checked))
    return [entry for key in sorted(by_table) for entry in ranked(by_table[key])]


def _by_seeds(records: Sequence[Record]) -> Iterable[list[Record]]:
    groups = defaultdict(list)
    for record in sorted(records, key=lambda record: record["seed"]):
        groups[place_key(record)._replace(seed=0).digest, record["status"]].append(record)
    return groups.values()


def circuit_of(record: Record) -> CircuitScores | None:
    return record["scores"]["circuit"] if record["scores"] else None


def rows_of(records: Sequence[Record]) -> list[Row]:
    """Of these records alone, as the user's own."""
    return [entry.row for entry in entries_of(records, set())]


def ranked(entries: Iterable[Entry[AnyRow]]) -> list[Entry[AnyRow]]:
    """Return one table's entries, best first, with their rows' `label` and `rank` filled in.

    Directions are ranked among themselves. Other rows are ranked by circuit F, or by site F if none has that.
    """
    ordered = sorted(entries, key=lambda entry: _position(entry.row))
    label_rows([entry.row for entry in ordered])
    competing = defaultdict(list)
    for entry in ordered:
        if role(entry.row) != REFERENCE and not is_predicted(entry.row):
            competing[leading_score(entry.row)].append(entry)
    for score in (LOG_ODDS, CIRCUIT_F if competing[CIRCUIT_F] else FAITHFULNESS):
        ranks = shared_ranks([entry.mean(score) for entry in competing[score]])
        for entry, rank in zip(competing[score], ranks, strict=True):
            entry.row["rank"] = rank
            if score == CIRCUIT_F:
                cast(RowCircuit, entry.row["circuit"])["rank"] = rank
    return ordered


def label_rows(rows: Sequence[MethodRow]) -> None:
    """Fill in the `label` of each of one table's rows."""
    for row, label in zip(rows, labels(rows), strict=True):
        row["label"] = f"{label} (heads only)" if row["heads_only"] else label


def leading_score(row: MethodRow) -> Score | None:
    """Return the score by which the row is ordered."""
    return next((score for score in LEADING if measured_score(score, row)), None)


def standing(row: MethodRow) -> tuple[int, float]:
    """Return the number of the row's section of its table, and a value that is least for the best there."""
    if score := leading_score(row):
        return LEADING.index(score), -value_of(score, row)
    return len(LEADING) + (row["status"] != "ok"), 0


def value_of(score: Score, row: MethodRow) -> float:
    """The row must have that score."""
    found = score.of(row)
    assert found is not None
    return found["value"]


def is_of_one_task(row: MethodRow) -> TypeGuard[Row]:
    return "oracle" in row


def title(model: str, task: str, kind: str, track: str) -> str:
    """Tasks made from templates share their names, so the title says whose word lists they have."""
    marked = task if kind in ("built-in", "file") else f"{task} ({kind})"
    return printable(f"{model} / {marked} / {track}")


def title_of(row: Mapping[str, Any]) -> str:
    """Of a row, or of a command's result with the same four keys."""
    return title(row["model"], row["task"], row["task_kind"], row["track"])


def distinct_titles(rows: Sequence[Row]) -> dict[str, str]:
    """By oracle. Each has just what tells it from the others: its model's revision, and then its own hash."""
    by_oracle, revisions = {row["oracle"]: row for row in rows}, defaultdict(set)
    for row in by_oracle.values():
        revisions[row["model"]].add(row["revision"])
    titles = {
        oracle: title_of({**row, "model": model_label(row, len(revisions[row["model"]]) > 1)})
        for oracle, row in by_oracle.items()
    }
    counts = Counter(titles.values())
    return {key: text + f" (oracle {key[:8]})" * (counts[text] > 1) for key, text in titles.items()}


def model_label(row: Row, with_revision: bool) -> str:
    return row["model"] + f"@{row['revision'][:8]}" * with_revision


def record_title(record: Mapping[str, Any]) -> str:
    """Of a record, or of a manifest."""
    return title(record["model"]["name"], record["task"]["name"], record["task"]["kind"], record["track"])


def heading_of(row: Row) -> Json:
    """The keys by which a command's result names the row's oracle."""
    return {
        "model": row["model"],
        "task": row["task"],
        "task_kind": row["task_kind"],
        "track": row["track"],
        "oracle": row["oracle"],
    }


def table_of(row: Row) -> tuple[Any, ...]:
    """Rows are ranked together only if this is equal. It sorts a task's exact oracles before the screened."""
    is_screened = row["tolerance"] is not None
    return row["model"], row["task"], is_screened, row["track"], row["oracle"], row["benchmark_version"]


def is_own(row: MethodRow) -> bool:
    """The user's, and so self-reported."""
    return row["origin"] != "committed"


def role(row: MethodRow) -> str | None:
    """Whether it is a control, or a reference, which no method made and which takes no rank."""
    is_reference = row["family"] == REFERENCE and row["handed_in"]
    return REFERENCE if is_reference else CONTROL if row["family"] == CONTROL else None


def is_predicted(row: MethodRow) -> bool:
    return row["circuit"] is not None and row["circuit"]["source"] == "predicted"


def measured_score(score: Score, row: MethodRow) -> Estimate | None:
    """Return the score unless it is a prediction, which is shown but never ordered, ranked or tested."""
    return None if score in CIRCUIT_SCORES and is_predicted(row) else score.of(row)


def shown_score(score: Score, row: MethodRow) -> Estimate | None:
    """Directions are compared by their swaps alone: a random one does well in the other scores."""
    return None if row["log_odds"] and score not in SWAP_SCORES else score.of(row)


def variant_of(row: MethodRow) -> Variant:
    """Equal for the rows of one method, with the same parameters, engine and source, on any task."""
    # Handed-in scores have no source but themselves, so their name alone follows them across tasks.
    is_a_file = row["handed_in"] and is_own(row)
    return row["method"], str([row["parameters"], row["engine"]]), "" if is_a_file else row["source_sha256"]


def labels(rows: Sequence[MethodRow]) -> list[str]:
    """Each method's name, with just what tells it from others of that name."""
    values, sources = defaultdict(set), defaultdict(set)
    settings = Counter((row["method"], str(row["parameters"])) for row in rows)
    for row in rows:
        # Handed-in scores always have another source, so it is given only if their settings are the same.
        is_told_apart = (
            row["handed_in"] and is_own(row) and settings[row["method"], str(row["parameters"])] == 1
        )
        sources[row["method"]].add("" if is_told_apart else row["source_sha256"])
        for key, value in row["parameters"].items():
            values[row["method"], key].add(value)

    def label(row: MethodRow) -> str:
        name = row["method"]
        differences = [
            f"{key}={value}" for key, value in row["parameters"].items() if len(values[name, key]) > 1
        ]
        if len(sources[name]) > 1:
            differences.append(f"version {row['version']}" if row["version"] else row["source_sha256"][:6])
        differences += map(str, row["engine"].values())
        return f"{name} ({', '.join(differences)})" if differences else name

    return [*map(label, rows)]


def _row(
    records: Sequence[Record],
    committed: set[str],
    verifications: Sequence[Verification],
    ceiling: Estimate | None,
    exact_flops: float | None,
) -> Row:
    first, cost = records[0], _mean_cost(records)
    scores = [record["scores"] for record in records if record["scores"]]
    swaps = [record["swaps"] for record in records if record["swaps"]]
    is_committed = all(record["fingerprint"] in committed for record in records)
    return {
        "model": first["model"]["name"],
        "revision": first["model"]["revision"],
        "task": first["task"]["name"],
        "task_kind": first["task"]["kind"],
        "track": first["track"],
        "oracle": first["oracle"]["sha256"],
        "explain_pairs": first["oracle"]["explain_pairs"],
        "heldout_pairs": first["oracle"]["heldout_pairs"],
        "benchmark_version": first["benchmark_version"],
        "method": first["method"]["name"],
        "family": first["method"]["family"],
        "parameters": dict(first["method"]["parameters"]),
        "source_sha256": first["method"]["source_sha256"],
        "seeds": [record["seed"] for record in records],
        "origin": "committed" if is_committed else {"harness": "local"}.get(first["origin"], first["origin"]),
        "status": first["status"],
        "reason": first["reason"],
        **cast(SiteEstimates, means_of(SITE_SCORES, records)),
        "reasons": {
            name: why for parts in (scores, swaps) for part in parts for name, why in part["reasons"].items()
        },
        "named": fmean(part["named"] for part in scores) if scores else None,
        "cost": cost,
        "label": first["method"]["name"],
        "heads_only": any(claim["heads_only"] for claim in first["claims"]),
        "task_family": first["task"]["family"],
        **cast(SwapEstimates, means_of(SWAP_SCORES, records)),
        "beyond_full_swap": list(dict.fromkeys(site for part in swaps for site in part["beyond_full_swap"])),
        "presence": _presence(records),
        "verified": mean_verified(records, verifications),
        "noise_ceiling": ceiling,
        "rank": None,
        "handed_in": first["origin"] == "handed-in",
        "version": first["method"]["version"],
        "circuit": _circuit_of_seeds(records),
        "wrong_signs": _has_wrong_signs(scores),
        "engine": first["engine"],
        "fidelity": first["method"]["fidelity"],
        "exact_flops_per_pair": exact_flops,
        "cost_class": cost_class(cost["flops_per_pair"] if cost else None, exact_flops),
        "tolerance": screen["tolerance"] if (screen := first["oracle"]["screen"]) else None,
    }


def _circuit_of_seeds(records: Sequence[Record]) -> RowCircuit | None:
    circuits = [*filter(None, map(circuit_of, records))]
    if len(circuits) < len(records):
        return None
    estimates = cast(CircuitEstimates, means_of(CIRCUIT_SCORES, records))
    mean = mean_circuit(
        estimates, circuits, {k: why for one in circuits for k, why in one["reasons"].items()}
    )
    if len({tuple(circuit["sizes"]) for circuit in circuits}) == 1:
        mean["sizes"] = [*circuits[0]["sizes"]]
        mean["recovery"] = np.mean([circuit["recovery"] for circuit in circuits], axis=0).round(4).tolist()
    if len({circuit["best_known"] for circuit in circuits}) == 1:
        mean["best_known"] = circuits[0]["best_known"]
    mean["set"] = circuits[0]["set"] if len(circuits) == 1 else None
    return mean


def mean_circuit(
    estimates: CircuitEstimates, of: Sequence[CircuitSummary], reasons: dict[str, str]
) -> RowCircuit:
    """A mean counts as predicted if any part of it is."""
    return {
        **estimates,
        "source": "measured" if all(circuit["source"] == "measured" for circuit in of) else "predicted",
        "sizes": [],
        "recovery": [],
        "set": None,
        "reasons": reasons,
        "best_known": None,
        "rank": None,
    }


def _has_wrong_signs(by_seed: Sequence[SiteScores]) -> bool:
    """Whether the sites whose signs it has right hold under half of the exact effects."""
    shares = [share for part in by_seed if (share := part["agreement"].get("sign_agreement")) is not None]
    return bool(shares) and fmean(shares) < 0.5


def _verifications_of(records: Sequence[Record]) -> list[Verification]:
    """None unless all of a row's seeds are verified, on the same pairs."""
    matching = [record["verifications"][-1] for record in records if record["verifications"]]
    return matching if len(matching) == len(records) and len({one["pairs"] for one in matching}) == 1 else []


def runs_of(score: Score, records: Sequence[Record], verifications: Sequence[Verification] = ()) -> list[Run]:
    """For a verified score, `verifications` has one for each record."""

    def run(index: int, record: Record) -> Run:
        part: Any = record["swaps"] if score in SWAP_SCORES else record["scores"]
        if score in CIRCUIT_SCORES:
            part = circuit_of(record)
        elif score in VERIFIED_SCORES:
            part = {**verifications[index]["results"], "replicates": verifications[index]["replicates"]}
        found = (score.of(part), part["replicates"].get(score.name)) if part else (None, None)
        return Run(record["oracle"]["sha256"], record["seed"], *found)

    return [run(index, record) for index, record in enumerate(records)]


def means_of(
    scores: Sequence[Score], records: Sequence[Record], verifications: Sequence[Verification] = ()
) -> dict[str, Estimate | None]:
    return {score.name: mean_estimate(score, runs_of(score, records, verifications)) for score in scores}


def mean_verified(records: Sequence[Record], verifications: Sequence[Verification]) -> Verified | None:
    if not verifications:
        return None
    estimates = means_of(VERIFIED_SCORES, records, verifications)
    return {"pairs": verifications[0]["pairs"], **cast(VerifiedEstimates, estimates)}


def _presence(records: Sequence[Record]) -> dict[str, float] | None:
    """At how many sites a probe is accurate, and how many of those have no effect."""
    counts = [[flags.sum() for flags in found] for found in map(present_and_unused, records) if found]
    return dict(zip(("present", "unused"), np.mean(counts, axis=0).tolist(), strict=True)) if counts else None


def _mean_cost(records: Sequence[Record]) -> RowCost | None:
    costs = [record["cost"] for record in records if record["cost"]]
    if len(costs) < len(records):
        return None
    return {
        "forward_passes_per_pair": fmean(cost["forward_passes_per_pair"] for cost in costs),
        "backward_passes_per_pair": fmean(cost["backward_passes_per_pair"] for cost in costs),
        "flops_per_pair": fmean(cost["flops"] for cost in costs) / records[0]["oracle"]["explain_pairs"],
        "seconds": fmean(cost["seconds"] for cost in costs),
        "hardware": "; ".join(sorted({cost["hardware"] for cost in costs})),
    }


def _position(row: MethodRow) -> tuple[Any, ...]:
    """Return the row's standing, and what breaks a tie there in the same way in a terminal and in a paper."""
    estimates = (score.of(row) for score in (FAITHFULNESS, SUFFICIENCY, FAITHFULNESS_HEADS))
    site_score = next((found["value"] for found in estimates if found), 0)
    setting = str(published_parameters(row["parameters"]))
    return standing(row), -site_score, row["method"], setting, row["source_sha256"]


def shared_ranks(means: Sequence[Mean]) -> list[int]:
    """For `means` in falling order, such as 1, 1, 3.

    Each shares the rank of the first of the group above it, unless the 95% interval of their paired
    difference leaves out 0.
    """
    ranks, leader = [], 0
    for index, mean in enumerate(means):
        lead = means[leader] - mean
        if lead.value > max(ROUNDING, lead.margin):
            leader = index
        ranks.append(leader + 1)
    return ranks


def present_and_unused(record: Record) -> tuple[NDArray[np.bool_], NDArray[np.bool_]] | None:
    """[site] each. None unless the record has a `probe_accuracy` for its sites."""
    accuracy = record["site_diagnostics"].get("probe_accuracy")
    if accuracy is None:
        return None
    present = np.array(accuracy, dtype=float) >= ACCURATE
    return present, present & (np.abs(record["oracle"]["effects"]) < NIL)
