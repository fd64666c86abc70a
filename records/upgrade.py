"""Reading what earlier releases stored. No other module knows of their layouts, and reading changes no file.

A record of versions 1 to 3 was never written again. The circuit scores and verifications that it got later
went into side files, which name it by its fingerprint, or by its `stored_fingerprint` if it has one.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, cast

from truepatch.base.errors import NewerFormatError, TruepatchError
from truepatch.base.provenance import Stamp
from truepatch.base.storage import json_hash
from truepatch.records.documents import Format, json_files
from truepatch.records.measurement import (
    NO_CIRCUITS,
    NO_WORST_CASE,
    VERIFICATION_RESULTS,
    Measurement,
    latest_verifications,
    measurement_of,
    with_circuit,
)
from truepatch.records.scores import CIRCUIT_SCORES, RECORD_PARTS, VERIFIED_SCORES, Score
from truepatch.records.tracks import TRACKS
from truepatch.records.types import (
    ADAPTED,
    ORIGINAL,
    PUBLISHED,
    CircuitErrors,
    Record,
    Resampled,
    Sha256,
    Signed,
    Verification,
    VerificationResult,
)

_VERSION_ONE: dict[str, str] = json.loads(Path(__file__).with_name("version_one.json").read_text())
"""The hashes by which methods were known before they had versions. Stored records carry them: never edit."""

# Records of those methods may be older than the key `fidelity`. All that are not named here are adapted.
_PUBLISHED = {
    *("activation-patching", "attribution-patching", "direct-logit-attribution", "eap-ig-inputs", "das"),
    *("relevance-patching", "difference-in-means", "lda", "pca", "k-means", "full-swap", "viper"),
    *("published-ioi-circuit", ("acdc", "edges")),
}
_ORIGINAL = {
    "activation-magnitude",
    "budgeted-patching",
    "layer-prior",
    "random",
    "random-direction",
    "whole-state",
}
_MATRYOSHKA = json_hash(["matryoshka-attribution", 1])
"""Stored records call its `loss=cmd` published on nodes, though that departs from its authors'."""

PREDATES = "the record was made before that score existed"
UNMEASURED = "the record is older than they are; `truepatch verify` adds them"


class _AddedScores(Stamp, Signed):
    circuit_scores_version: Literal[1]
    record: Sha256
    circuit: dict[str, Any]
    errors: CircuitErrors | None


_ADDED_SCORES = Format("circuit_scores_version", 1, _AddedScores)
SIDE_FORMATS: tuple[Format[Any], ...] = (_ADDED_SCORES, VERIFICATION_RESULTS)


class SideFileError(TruepatchError):
    """The file at `path` is damaged, and its record is not."""

    path: Path


def method_identity(name: str, version: int) -> str:
    """Return the `source_sha256` in the records of a built-in method."""
    return _VERSION_ONE[name] if version == 1 and name in _VERSION_ONE else json_hash([name, version])


def upgrade(record: Record) -> None:
    """Give a record that has just been read whatever the current format has and it lacks."""
    if record["schema_version"] <= 3:
        _upgrade_to_four(record)
    _mark_later_scores(record)


def upgrade_circuit(circuit: Any) -> Any:
    """Return circuit scores as they are now. Before version 5 of records, F was today's `alone`."""
    if not circuit or "alone" in circuit:
        return circuit

    def renamed(by_score: dict[str, Any]) -> dict[str, Any]:
        return {"alone" if name == "faithfulness" else name: value for name, value in by_score.items()}

    return renamed(circuit) | {
        "faithfulness": None,
        "worst": [],
        "helpers_from": None,
        "set": circuit["set"] and {**circuit["set"], "worst": None},
        "reasons": {"faithfulness": NO_WORST_CASE} | circuit["reasons"] | renamed(circuit["reasons"]),
        "replicates": renamed(circuit["replicates"]),
    }


def later_scores(part: Resampled | None) -> set[str]:
    """Return the names of the scores that a part of a record lacks only because they are newer than it."""
    return {name for name, why in part["reasons"].items() if why == PREDATES} if part else set()


def _mark_later_scores(record: Record) -> None:
    """Set each score that is newer than the record to None, with a reason where its part has reasons."""

    def marked(part: Any, table: Sequence[Score]) -> Any:
        if not part or not (missing := [score.name for score in table if score.name not in part]):
            return part
        reasons = {"reasons": part["reasons"] | dict.fromkeys(missing, PREDATES)} if "reasons" in part else {}
        return part | dict.fromkeys(missing) | reasons

    for key, table in RECORD_PARTS.items():
        record[key] = marked(record[key], table)
    if scores := record["scores"]:
        record["scores"] = {**scores, "circuit": marked(upgrade_circuit(scores["circuit"]), CIRCUIT_SCORES)}
    record["verifications"] = [
        {**one, "results": marked(one["results"], VERIFIED_SCORES)} for one in record["verifications"]
    ]


def _upgrade_to_four(record: Record) -> None:
    record["upgraded_from"] = cast(Any, record).pop("stored_fingerprint", record["fingerprint"])
    record["oracle"].setdefault("noise_ceiling", None)
    _identify_method(record)
    if (scores := cast(Any, record["scores"])) and "circuit" not in scores:
        reason = UNMEASURED if TRACKS[record["track"]].has_circuits else NO_CIRCUITS
        record["scores"] = with_circuit(scores, Measurement(reason=reason))
    for path in side_files(record):
        try:
            _take_in(record, path)
        except NewerFormatError:
            raise
        except TruepatchError as error:
            damaged = SideFileError(str(error))
            damaged.path = path
            raise damaged from error


def side_files(record: Record) -> list[Path]:
    """Return the files beside a record that hold what it got later: circuit scores, then verifications."""
    if not (name := record["upgraded_from"]):
        return []
    patterns = f"circuit-{name[:16]}.json", f"verification-{name[:10]}-*.json"
    return [path for pattern in patterns for path in sorted(record["path"].parent.glob(pattern))]


def with_stray_verifications(records: Sequence[Record], places: Iterable[Path]) -> list[Record]:
    """Return the records with side files that lie apart from them, as a committed one's do."""
    by_record = defaultdict(list)
    for place in places:
        for result in VERIFICATION_RESULTS.among(json_files(place)):
            by_record[result["record"]["fingerprint"]].append(result)
    copies = [record.copy() for record in records]
    for record in copies:
        for result in by_record.get(record["upgraded_from"] or "", ()):
            _add_verification(record, result)
            _mark_later_scores(record)
    return copies


def _identify_method(record: Record) -> None:
    method, name = record["method"], record["method"]["name"]
    if _VERSION_ONE.get(name) == method["source_sha256"]:
        is_published = {name, (name, record["track"])} & _PUBLISHED
        method["version"] = 1
        method["fidelity"] = PUBLISHED if is_published else ORIGINAL if name in _ORIGINAL else ADAPTED
    if method["source_sha256"] == _MATRYOSHKA and method["parameters"].get("loss") == "cmd":
        method["fidelity"] = ADAPTED


def _take_in(record: Record, path: Path) -> None:
    if path.name.startswith(VERIFICATION_RESULTS.prefix):
        result = VERIFICATION_RESULTS.read(path)
        owner = result["record"]["fingerprint"]
        _add_verification(record, result)
    else:
        added = _ADDED_SCORES.read(path)
        owner = added["record"]
        if record["scores"]:
            record["scores"] = with_circuit(record["scores"], Measurement(upgrade_circuit(added["circuit"])))
        record["circuit_errors"] = added["errors"]
        record["updated"] = {"commit": added["commit"], "versions": added["versions"], "time": added["time"]}
    if owner != record["upgraded_from"]:
        raise TruepatchError(f"{path}: holds the scores of another record. Give it back its own name.")


def _add_verification(record: Record, result: VerificationResult) -> None:
    kept = {key: value for key, value in result.items() if key in Verification.__required_keys__}
    verification = cast(Verification, kept | {"record": result["record"]["fingerprint"]})
    record["verifications"] = latest_verifications([verification, *record["verifications"]])
    # It may hold the only measurement of the record's circuits.
    own, measured = measurement_of(record).scores, result.get("circuit")
    if record["scores"] and measured and (not own or own["source"] == "predicted"):
        record["scores"] = with_circuit(record["scores"], Measurement(upgrade_circuit(measured)))
