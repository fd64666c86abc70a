"""The keys of records, verifications and trials, as the code sees them. docs/records.md has their meanings.

A stored record may leave keys out. `upgrade.upgraded` fills them in, so that here none is optional.
"""

from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from truepatch.base.provenance import Stamp

Parameter = bool | int | float | str
Status = Literal["ok", "skipped", "error"]

CUSTOM = "custom"
"""The family of handed-in scores, and of a method that names none."""
CONTROL, REFERENCE = "control", "reference"
"""The families of rows that are there to be compared with."""
FIDELITIES = PUBLISHED, ADAPTED, ORIGINAL = "published", "adapted", "original"
"""Whether a method is its paper's, departs from that, or follows none."""

ESTIMATED_FLOPS = "estimated_flops_per_pair"
"""The diagnostic of a record that was taken from its oracle, and so has no cost."""

PerSite = Any
"""A number for each site, or the names of some; on edges and neurons, the name of an array in the .npz."""


FULL_PRECISION = "float32"


class Estimate(TypedDict):
    value: float
    ci: list[float]


class SiteEstimates(TypedDict):
    faithfulness: Estimate | None
    faithfulness_heads: Estimate | None
    sufficiency: Estimate | None
    minimality: Estimate | None


class SwapEstimates(TypedDict):
    log_odds: Estimate | None
    selectivity: Estimate | None
    swap_faithfulness: Estimate | None
    accuracy: Estimate | None
    accuracy_gain: Estimate | None


class VerifiedEstimates(TypedDict):
    sufficiency: Estimate | None
    comprehensiveness: Estimate | None
    f1: Estimate | None
    insertion_auc: Estimate | None
    deletion_auc: Estimate | None
    cpr: Estimate | None
    cmd: Estimate | None


class Resampled(TypedDict):
    """Each score has a reason if it is None, and otherwise its value on each resample."""

    reasons: dict[str, str]
    replicates: dict[str, list[float]]


class SiteScores(SiteEstimates, Resampled):
    named: float
    agreement: dict[str, float | None]


class CircuitEstimates(TypedDict):
    faithfulness: Estimate | None
    sufficiency: Estimate | None
    minimality: Estimate | None


class SetScores(TypedDict):
    size: float
    sufficiency: Estimate | None
    minimality: Estimate | None


class CircuitSummary(CircuitEstimates):
    source: Literal["measured", "predicted"]
    """Only a stored record of an earlier release can be "predicted", and name an `emulator`."""
    sizes: list[int]
    recovery: list[float]
    """With `sizes`, a ranking's curve. Both are empty for a set."""
    set: SetScores | None


class CircuitScores(CircuitSummary, Resampled):
    pairs: int
    best_known_size: float | None
    claim: str
    best_known: str | None
    emulator: str | None
    """These three are the hashes of what the scores rest on."""


class Scores(SiteScores):
    circuit: CircuitScores | None
    """If it is None, `reasons` says why."""


class CircuitErrors(TypedDict):
    """Each circuit's |m(circuit) − m(all)| on each held-out pair, from which its scores follow."""

    claim: str
    sites: int
    groups: list[int]
    empty: list[int]
    rankings: list[list[list[int]]]
    """[draw][size][pair]."""
    sets: list[list[int]]
    set_sizes: list[int]


class AddedFields(Stamp):
    record: str
    """Its fingerprint."""
    circuit: CircuitScores
    errors: CircuitErrors | None


class AddedScores(AddedFields):
    """Circuit scores that were added to a record, in a file beside it."""

    circuit_scores_version: int
    fingerprint: str


class SwapScores(SwapEstimates, Resampled):
    sites: dict[str, list[float]]
    beyond_full_swap: list[str]


class MethodInfo(TypedDict):
    name: str
    family: str
    citation: str
    parameters: dict[str, Parameter]
    source_sha256: str
    version: int | None
    file: str | None
    summary: str | None
    fidelity: str | None


class ModelInfo(TypedDict):
    name: str
    id: str | None
    revision: str


class TaskInfo(TypedDict):
    name: str
    kind: str
    sha256: str
    family: str | None
    key: str | None
    experiment: dict[str, Any]


class GraphInfo(TypedDict):
    n_layers: int
    n_heads: int
    n_groups: int
    parallel: bool


class NeuronsInfo(TypedDict):
    n_layers: int
    d_mlp: int


class OracleEffects(TypedDict):
    sites: list[str]
    """Empty if there is a graph, or there are neurons."""
    graph: GraphInfo | None
    neurons: NeuronsInfo | None
    effects: PerSite
    heldout_effects: PerSite


class Screen(TypedDict):
    """`audit_error` is the screen's bound on any effect's error; in older files, a sample's worst error."""

    tolerance: float
    exact_share: float
    audit_error: float


class Precision(TypedDict):
    """`error` is the worst difference from float32 in the effects of a sample."""

    dtype: str
    error: float
    sites: int
    pairs: int


class Engine(TypedDict, total=False):
    device: str
    dtype: str


class OracleInfo(OracleEffects):
    sha256: str
    explain_pairs: int
    heldout_pairs: int
    additivity: float | None
    noise_ceiling: Estimate | None
    screen: Screen | None
    precision: Precision | None


class ClaimInfo(TypedDict):
    """`scores` or `circuit` is None if the method gave none."""

    scores: PerSite
    circuit: PerSite
    named: PerSite
    heads_only: bool


class Cost(TypedDict):
    flops: int
    forward_passes_per_pair: float
    backward_passes_per_pair: float
    seconds: float
    hardware: str
    path: str


class ArraysInfo(TypedDict):
    sha256: str
    shapes: dict[str, list[int]]


class RecordFields(Stamp):
    """What a run puts in its record."""

    benchmark_version: int
    method: MethodInfo
    model: ModelInfo
    task: TaskInfo
    track: str
    seed: int
    origin: Literal["harness", "handed-in"]
    engine: Engine
    oracle: OracleInfo
    status: Status
    reason: str | None
    scores: Scores | None
    swaps: SwapScores | None
    diagnostics: dict[str, float | str | None]
    site_diagnostics: dict[str, PerSite]
    cost: Cost | None
    claims: list[ClaimInfo]


class Record(RecordFields):
    schema_version: int
    arrays: ArraysInfo | None
    fingerprint: str
    """Of the record as it is stored."""
    path: Path


class VerifiedRecord(TypedDict):
    fingerprint: str
    method: str
    model: str
    task: str
    task_kind: str
    track: str
    draws: int


class VerifiedCircuit(TypedDict):
    named: int
    metric: dict[str, float]
    results: VerifiedEstimates
    of_clean: dict[str, Estimate]
    drops: dict[str, Estimate]
    curves: dict[str, list[float]]
    replicates: dict[str, list[float]]


class VerificationFields(VerifiedCircuit, Stamp):
    record: VerifiedRecord
    pairs: int
    circuit: NotRequired[CircuitScores | None]
    engine: dict[str, str]


class Verification(VerificationFields):
    """What the model did with a record's circuit."""

    verification_version: int
    fingerprint: str


class Rate(TypedDict):
    successes: int
    value: float
    bootstrap: list[float]
    clopper_pearson: list[float]
    median_rank: float


Arm = Literal["real", "control", "full", "full_on_all"]


class LayerRates(TypedDict):
    layer: int | None
    trials: int
    skipped: int
    real: Rate | None
    control: Rate | None
    full: Rate | None
    full_on_all: Rate | None


class TrialsSetting(TypedDict):
    model: ModelInfo
    lens: dict[str, str]
    settings: dict[str, float]
    prompts: list[dict[str, str | None]]


class Clamped(TypedDict):
    rates: dict[str, Rate | None]
    """Of the arms real and control."""
    trials: dict[str, list[Any]]


class TrialsFields(TrialsSetting, Stamp):
    rates: list[LayerRates]
    trials: dict[str, list[Any]]
    clamped: NotRequired[Clamped]


class Trials(TrialsFields):
    """The coordinate-swap benchmark's record. It has trials and success rates in place of a claim."""

    trials_version: int
    fingerprint: str
