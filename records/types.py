"""The format of records, verifications and trials. docs/reference/files.md has the keys' meanings.

It is written down here alone: files are checked against these types, and schemas/ is generated from them.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired, TypeAlias, TypedDict

from msgspec import Meta

from truepatch.base.provenance import Stamp

SCHEMA_VERSION = 5
RESAMPLES = 200

CUSTOM = "custom"
"""The family of handed-in scores, and of a method that names none."""
CONTROL, REFERENCE = "control", "reference"
"""The families of rows that are there to be compared with. Only an earlier release made references."""
FIDELITIES = PUBLISHED, ADAPTED, ORIGINAL = "published", "adapted", "original"
"""Whether a method is its paper's, departs from that, or follows none."""
ESTIMATED_FLOPS = "estimated_flops_per_pair"
"""The diagnostic of a record that was taken from its oracle, and so has no cost."""
FULL_PRECISION = "float32"


@dataclass(frozen=True, eq=False)
class Default:
    """Marks a key that a file leaves out while it has this value. In memory, every key is there."""

    value: object


Parameter = bool | int | float | str
Status = Literal["ok", "skipped", "error"]
HelpersFrom = Literal["oracle", "integrated-gradients"]
Name = Annotated[str, Meta(min_length=1)]
Sha256 = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
Fidelity = Annotated[str, Meta(pattern=f"^({'|'.join(FIDELITIES)})$")]
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Size = Annotated[int, Meta(ge=1, le=1024)]
Amount = Annotated[float, Meta(ge=0)]
Interval = Annotated[list[float], Meta(min_length=2, max_length=2)]
Replicates = Annotated[list[float], Meta(min_length=RESAMPLES, max_length=RESAMPLES)]

# On a large track, the name of an array in the .npz stands for each list. A type checker cannot tell which.
if TYPE_CHECKING:
    PerSite: TypeAlias = Any
    PartlyPerSite: TypeAlias = Any
    SiteSet: TypeAlias = Any
    NoneOrPerSite: TypeAlias = Any
else:
    PerSite = list[float] | str
    PartlyPerSite = list[float | None] | str
    SiteSet = list[str] | str
    NoneOrPerSite = PerSite | None


class Estimate(TypedDict):
    value: float
    ci: Interval


class SiteEstimates(TypedDict):
    faithfulness: Estimate | None
    faithfulness_heads: Estimate | None
    sufficiency: Estimate | None
    minimality: Estimate | None


class CircuitEstimates(TypedDict):
    faithfulness: Estimate | None
    alone: Estimate | None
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
    replicates: dict[str, Replicates]


class SiteScores(SiteEstimates, Resampled):
    named: Amount
    agreement: dict[str, float | None]


class SetScores(TypedDict):
    size: float
    worst: Estimate | None
    sufficiency: Estimate | None
    minimality: Estimate | None


class CircuitSummary(CircuitEstimates):
    source: Literal["measured", "predicted"]
    """Only a record of an earlier release can be "predicted", and name an `emulator`."""
    sizes: list[Positive]
    recovery: list[float]
    worst: list[float]
    """With `sizes`, a ranking's curves: alone, and in the worst case. All are empty for a set."""
    set: SetScores | None


class CircuitScores(CircuitSummary, Resampled):
    """`claim`, `best_known` and `emulator` are the hashes of what the scores rest on."""

    pairs: Positive
    helpers_from: HelpersFrom | None
    """What says which sites help. It is None until the worst case has been measured."""
    best_known_size: float | None
    claim: Sha256
    best_known: str | None
    emulator: str | None


class Scores(SiteScores):
    """If `circuit` is None, `reasons` says why."""

    circuit: CircuitScores | None


class Errors(TypedDict):
    """Each circuit's |m(circuit) − m(all)| on each held-out pair, where the empty circuit's mean is 10,000.

    `rankings` is [draw][size][pair] and `sets` [draw][pair].
    """

    rankings: list[list[list[Count]]]
    sets: list[list[Count]]


class LetInErrors(TypedDict):
    """The errors of the same circuits, with all the sites that help let in, and with all the others."""

    helpers_from: HelpersFrom
    helpers: Errors
    rest: Errors


class CircuitErrors(Errors):
    """The errors of a claim's circuits alone. Pairs of one group are resampled together."""

    claim: Sha256
    sites: Positive
    groups: list[Count]
    empty: list[Count]
    set_sizes: list[Count]
    let_in: NotRequired[LetInErrors]
    """A record of an earlier release lacks it."""


class SwapScores(SwapEstimates, Resampled):
    sites: dict[str, list[float]]
    beyond_full_swap: list[str]


class VerifiedCircuit(TypedDict):
    named: Count
    metric: dict[str, float]
    results: VerifiedEstimates
    of_clean: dict[str, Estimate]
    drops: dict[str, Estimate]
    curves: dict[str, list[float]]
    replicates: dict[str, Replicates]


class VerificationFields(VerifiedCircuit, Stamp):
    pairs: Positive
    engine: dict[str, str]


class Verification(VerificationFields):
    """What the model did with a record's circuit. `record` is the fingerprint that the record had then."""

    record: Sha256


class MethodInfo(TypedDict):
    name: Name
    family: str
    citation: str
    parameters: dict[str, Parameter]
    source_sha256: Sha256
    version: Annotated[int | None, Default(None)]
    file: Annotated[str | None, Default(None)]
    summary: Annotated[str | None, Default(None)]
    fidelity: Annotated[Fidelity | None, Default(None)]


class ModelInfo(TypedDict):
    name: Name
    id: str | None
    revision: str


class TaskInfo(TypedDict):
    name: Name
    kind: str
    sha256: Sha256
    family: Annotated[str | None, Default(None)]
    key: Annotated[str | None, Default(None)]
    experiment: Annotated[dict[str, Any], Default({})]


class GraphInfo(TypedDict):
    n_layers: Size
    n_heads: Size
    n_groups: Size
    parallel: bool


class NeuronsInfo(TypedDict):
    n_layers: Size
    d_mlp: Positive


class OracleEffects(TypedDict):
    """One of `sites`, `graph` and `neurons` gives the sites and their order."""

    sites: Annotated[list[str], Default([])]
    graph: Annotated[GraphInfo | None, Default(None)]
    neurons: Annotated[NeuronsInfo | None, Default(None)]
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
    sha256: Sha256
    explain_pairs: Positive
    heldout_pairs: Positive
    additivity: float | None
    noise_ceiling: Estimate | None
    screen: Annotated[Screen | None, Default(None)]
    precision: Annotated[Precision | None, Default(None)]


class ClaimInfo(TypedDict):
    """`scores` or `circuit` is None if the method gave none."""

    scores: NoneOrPerSite
    circuit: SiteSet | None
    named: SiteSet
    heads_only: Annotated[bool, Default(False)]


class Cost(TypedDict):
    flops: Count
    forward_passes_per_pair: Amount
    backward_passes_per_pair: Amount
    seconds: Amount
    hardware: str
    path: Annotated[str, Meta(pattern="^(tuned|hooks)$")]


class ArraysInfo(TypedDict):
    sha256: Sha256
    shapes: dict[str, list[Count]]


class RunFields(Stamp):
    """What any run knows of itself, with an oracle or without."""

    benchmark_version: Positive
    method: MethodInfo
    model: ModelInfo
    task: TaskInfo
    track: str
    seed: Count
    origin: Literal["harness", "handed-in"]
    engine: Annotated[Engine, Default({})]
    status: Status
    reason: str | None
    diagnostics: dict[str, float | str | None]
    cost: Cost | None
    circuit_errors: Annotated[CircuitErrors | None, Default(None)]


class RecordFields(RunFields):
    """What a run on an oracle puts in its record."""

    oracle: OracleInfo
    scores: Scores | None
    swaps: Annotated[SwapScores | None, Default(None)]
    site_diagnostics: Annotated[dict[str, PartlyPerSite], Default({})]
    claims: list[ClaimInfo]


class Signed(TypedDict):
    """`fingerprint` is the SHA-256 of all other keys of the file, as JSON with sorted keys and no spaces."""

    fingerprint: Sha256


class StoredRecord(RecordFields, Signed):
    """All that is known of a run."""

    schema_version: Positive
    verifications: Annotated[list[Verification], Default([])]
    """One for each number of pairs, with the most last."""
    updated: Annotated[Stamp | None, Default(None)]
    """When circuit scores or a verification were last added."""
    upgraded_from: Annotated[Sha256 | None, Default(None)]
    """The fingerprint that it had in versions 1 to 3, for upgrade.py."""
    arrays: Annotated[ArraysInfo | None, Default(None)]
    shared_arrays: Annotated[ArraysInfo | None, Default(None)]
    """A committed record's arrays that are in its table's file, and not in its own."""


class Record(StoredRecord):
    """A record as it is read. Its `schema_version` and `fingerprint` are its file's."""

    path: Path


class ScoresWithoutOracle(TypedDict):
    circuit: CircuitScores | None
    reasons: dict[str, str]


class ClaimByName(TypedDict):
    scores: dict[str, float] | None
    circuit: list[str] | None


class FieldsWithoutOracle(RunFields):
    oracle: None
    scores: ScoresWithoutOracle | None
    claims: list[ClaimByName]


class RecordWithoutOracle(FieldsWithoutOracle, Signed):
    """The record of a run that had no oracle to give site scores, or an order of the sites."""

    schema_version: Positive


class VerifiedRecord(TypedDict):
    fingerprint: Sha256
    method: str
    model: str
    task: str
    task_kind: str
    track: str
    draws: Positive


class VerificationResult(VerificationFields, Signed):
    """What `verify` returns: a verification, with its record's names and measured circuit scores."""

    verification_version: Literal[1]
    record: VerifiedRecord
    circuit: NotRequired[dict[str, Any] | None]
    """As in a record of the same release."""


class Rate(TypedDict):
    successes: int
    value: float
    bootstrap: Interval
    clopper_pearson: Interval
    median_rank: float


Arm = Literal["real", "control", "full", "full_on_all"]


class LayerRates(TypedDict):
    """`layer` is None for all layers together, and a rate is None if no trial ran."""

    layer: int | None
    trials: int
    skipped: int
    real: Rate | None
    control: Rate | None
    full: Rate | None
    full_on_all: Rate | None


class LensInfo(TypedDict):
    """Where the lens came from, the hash of its matrices, and whether its dictionary was centred."""

    lens: str
    lens_sha256: str
    dictionary: str


class TrialsSetting(TypedDict):
    model: ModelInfo
    lens: LensInfo
    settings: dict[str, float]
    prompts: list[dict[str, str | None]]


class Clamped(TypedDict):
    """The paper's swap, held through the layers that `settings` gives, and its control."""

    rates: dict[str, Rate | None]
    trials: dict[str, list[Any]]


class TrialsFields(TrialsSetting, Stamp):
    rates: Annotated[list[LayerRates], Meta(min_length=1)]
    trials: dict[str, list[Any]]
    clamped: NotRequired[Clamped]


class Trials(TrialsFields, Signed):
    """The coordinate-swap benchmark's record. Its `trials` are a table, column by column."""

    trials_version: Literal[1]
