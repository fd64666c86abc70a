"""What running a claim's circuits on the model adds to its record: circuit scores, and verifications."""

from collections.abc import Iterable
from dataclasses import dataclass

from truepatch.base.storage import Json, sign
from truepatch.records.documents import Format
from truepatch.records.types import (
    CircuitErrors,
    CircuitScores,
    RecordFields,
    Scores,
    SiteScores,
    Verification,
    VerificationResult,
)

NO_CIRCUITS = "the track has no circuits"
NO_WORST_CASE = "its worst case has not been measured; `truepatch verify`, or the same `run`, measures it"

VERIFICATION_RESULTS = Format("verification_version", 1, VerificationResult, "verification-")


@dataclass(frozen=True)
class Measurement:
    """A claim's circuit scores, with the errors behind them if those are known; or why it has none."""

    scores: CircuitScores | None = None
    errors: CircuitErrors | None = None
    reason: str | None = None

    @property
    def has_worst_case(self) -> bool:
        return self.scores is not None and self.scores["helpers_from"] is not None


def measurement_of(record: RecordFields) -> Measurement:
    if (scores := record["scores"]) is None:
        return Measurement(reason="the record has no claim")
    return Measurement(scores["circuit"], record["circuit_errors"], scores["reasons"].get("circuit"))


def with_circuit(scores: SiteScores, measurement: Measurement) -> Scores:
    """Return the scores with the measurement's circuit scores, or with its reason."""
    reasons = {name: why for name, why in scores["reasons"].items() if name != "circuit"}
    if measurement.reason:
        reasons["circuit"] = measurement.reason
    return {**scores, "reasons": reasons, "circuit": measurement.scores}


def latest_verifications(verifications: Iterable[Verification]) -> list[Verification]:
    """Return the latest for each number of pairs, with the most pairs last."""
    ordered = sorted(verifications, key=lambda one: (one["pairs"], one["time"]))
    return [*{one["pairs"]: one for one in ordered}.values()]


def verification_result(record: RecordFields, verification: Verification) -> Json:
    """Return one of a record's verifications as `verify` gives it, which can be read without the record."""
    circuit = measurement_of(record).scores
    return sign(
        {
            VERIFICATION_RESULTS.version_key: VERIFICATION_RESULTS.version,
            **verification,
            "record": {
                "fingerprint": verification["record"],
                "method": record["method"]["name"],
                "model": record["model"]["name"],
                "task": record["task"]["name"],
                "task_kind": record["task"]["kind"],
                "track": record["track"],
                "draws": len(record["claims"]),
            },
            "circuit": circuit if circuit and circuit["source"] == "measured" else None,
        }
    )
