"""A row of the leaderboard: what it holds, and the questions that tables and figures ask of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypedDict, TypeGuard, TypeVar

from truepatch.records.publishing import published_parameters, without_paths
from truepatch.records.scores import CIRCUIT_SCORES, SWAP_SCORES, Score
from truepatch.records.types import (
    CONTROL,
    REFERENCE,
    CircuitSummary,
    Engine,
    Estimate,
    Parameter,
    Record,
    SiteEstimates,
    SwapEstimates,
    VerifiedEstimates,
)

UNCONFIRMED = "unconfirmed"


class RowCost(TypedDict):
    forward_passes_per_pair: float
    backward_passes_per_pair: float
    flops_per_pair: float
    seconds: float
    hardware: str


class Verified(VerifiedEstimates):
    pairs: int


class RowCircuit(CircuitSummary):
    reasons: dict[str, str]
    best_known: str | None
    """The hash of the circuits that its S and M rest on; None for a mean over several sets of them."""
    rank: int | None
    """The row's own rank, if that is by circuit F."""


class Copy(TypedDict):
    """On this task, that share of a row's top sites are those `of` another row."""

    task: str
    of: str
    overlap: float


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
    copies: list[Copy]
    fidelity: str | None
    """The record's, but UNCONFIRMED for a user's method that calls itself published."""
    exact_flops_per_pair: float | None
    """What exact patching costs on its oracle, if any record says."""
    cost_class: str | None


class Row(MethodRow):
    """A method's result on one oracle."""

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
    """None unless its oracle is screened."""


class MeanRow(MethodRow):
    """A method's mean over `of_tasks` tasks, of which it has results on `tasks`."""

    tasks: int
    of_tasks: int


AnyRow = TypeVar("AnyRow", bound=MethodRow)
Item = TypeVar("Item")
Key = TypeVar("Key")


@dataclass(frozen=True, eq=False)
class Entry(Generic[AnyRow]):
    """A row, and the records that it is the mean of."""

    row: AnyRow
    records: Sequence[Record]


TaskEntry = Entry[Row]
Variant = tuple[str, str, str]
"""A method's name, settings and source."""


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return the items by their keys, with both in the order in which they come."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def by_table(entries: Iterable[TaskEntry]) -> list[list[TaskEntry]]:
    return [*grouped(entries, lambda entry: table_of(entry.row)).values()]


def table_of(row: Row) -> tuple[Any, ...]:
    """Return what the rows that are ranked together share. It sorts exact oracles before screened ones."""
    is_screened = row["tolerance"] is not None
    return row["model"], row["task"], is_screened, row["track"], row["oracle"], row["benchmark_version"]


def variant_of(row: MethodRow) -> Variant:
    """Return what the rows of one method and setting share on any task, whether published or not."""
    settings = [published_parameters(row["parameters"]), without_paths(row["engine"])]
    return without_paths(row["method"]), str(settings), "" if is_a_file(row) else row["source_sha256"]


def is_of_one_task(row: MethodRow) -> TypeGuard[Row]:
    return "oracle" in row


def is_own(row: MethodRow) -> bool:
    """Say whether the row is the user's, and so self-reported."""
    return row["origin"] != "committed"


def is_unconfirmed(row: MethodRow) -> bool:
    """Say whether only its author vouches for it, which is not so of a built-in method that the user ran."""
    return is_own(row) and row["version"] is None


def is_a_file(row: MethodRow) -> bool:
    """Say whether the user handed its scores in. They are their own source, so only a name follows them."""
    return row["handed_in"] and is_own(row)


def role(row: MethodRow) -> str | None:
    """Return "control", or "reference" for a row that no method made and that takes no rank, or None."""
    is_reference = row["family"] == REFERENCE and row["handed_in"]
    return REFERENCE if is_reference else CONTROL if row["family"] == CONTROL else None


def is_predicted(row: MethodRow) -> bool:
    return row["circuit"] is not None and row["circuit"]["source"] == "predicted"


def value_of(score: Score, row: MethodRow) -> float:
    """Return the value of a score that the row is known to have."""
    found = score.of(row)
    assert found is not None
    return found["value"]


def measured_score(score: Score, row: MethodRow) -> Estimate | None:
    """Return the score unless it is a prediction, which is shown but never ordered, ranked or tested."""
    return None if score in CIRCUIT_SCORES and is_predicted(row) else score.of(row)


def shown_score(score: Score, row: MethodRow) -> Estimate | None:
    """Return the score, but of directions only their swaps': a random one does well in the others."""
    return None if row["log_odds"] and score not in SWAP_SCORES else score.of(row)


def why_missing(score: Score, row: MethodRow) -> str | None:
    """Return the reason for which the row lacks the score, if its records give one."""
    if score in CIRCUIT_SCORES:
        return row["circuit"]["reasons"].get(score.name) if row["circuit"] else row["reasons"].get("circuit")
    lacks_directions = score in SWAP_SCORES and row["status"] == "ok" and not row["log_odds"]
    return row["reasons"].get(score.key, "it gives no directions" if lacks_directions else None)
