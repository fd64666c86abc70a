"""Between a record as any release stored it and the `Record` that the code reads.

A stored record never changes, since its fingerprint names it. It is brought up to date each time it is read.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

from truepatch.base.storage import Json, json_hash
from truepatch.records.scores import RECORD_PARTS
from truepatch.records.tracks import TRACKS
from truepatch.records.types import (
    ADAPTED,
    ORIGINAL,
    PUBLISHED,
    CircuitScores,
    Record,
    RecordFields,
    Scores,
    SiteScores,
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

_OPTIONAL: dict[str, Json] = {
    "record": {"swaps": None, "site_diagnostics": {}, "arrays": None, "engine": {}},
    "method": {"version": None, "file": None, "summary": None, "fidelity": None},
    "task": {"family": None, "key": None, "experiment": {}},
    "oracle": {"sites": [], "graph": None, "neurons": None, "screen": None, "precision": None},
    "claim": {"heads_only": False},
}
"""For each part, the keys that are stored only if they have another value than this."""

PREDATES = "the record was made before that score existed"
UNMEASURED = "the record is older than they are; `truepatch verify` adds them"
NO_CIRCUITS = "the track has no circuits"


def method_identity(name: str, version: int) -> str:
    """The `source_sha256` in the records of a built-in method."""
    return _VERSION_ONE[name] if version == 1 and name in _VERSION_ONE else json_hash([name, version])


def upgraded(stored: Mapping[str, Any], path: Path) -> Record:
    """With every key of today's format. `stored` is left as it is."""
    record: Json = _each_part(stored, lambda part, optional: optional | part) | {"path": path}
    record["oracle"].setdefault("noise_ceiling", None)
    if _VERSION_ONE.get(name := record["method"]["name"]) == record["method"]["source_sha256"]:
        is_published = {name, (name, record["track"])} & _PUBLISHED
        fidelity = PUBLISHED if is_published else ORIGINAL if name in _ORIGINAL else ADAPTED
        record["method"] |= {"version": 1, "fidelity": fidelity}
    if (
        record["method"]["source_sha256"] == _MATRYOSHKA
        and record["method"]["parameters"].get("loss") == "cmd"
    ):
        record["method"]["fidelity"] = ADAPTED
    for key, table in RECORD_PARTS.items():
        if (part := record[key]) and (missing := [score.name for score in table if score.name not in part]):
            record[key] = (
                part
                | dict.fromkeys(missing)
                | {"reasons": part["reasons"] | dict.fromkeys(missing, PREDATES)}
            )
    if (scores := record["scores"]) and "circuit" not in scores:
        why = UNMEASURED if TRACKS[record["track"]].has_circuits else NO_CIRCUITS
        record["scores"] = with_circuit(scores, why)
    record["fingerprint"] = record.pop("stored_fingerprint", record["fingerprint"])
    return cast(Record, record)


def with_circuit(scores: SiteScores, circuit: CircuitScores | str) -> Scores:
    """`circuit` may be the reason why there are no circuit scores."""
    reasons = {name: why for name, why in scores["reasons"].items() if name != "circuit"}
    if isinstance(circuit, str):
        return {**scores, "reasons": reasons | {"circuit": circuit}, "circuit": None}
    return {**scores, "reasons": reasons, "circuit": circuit}


def as_stored(fields: RecordFields) -> Json:
    def without_defaults(part: Json, optional: Json) -> Json:
        return {key: value for key, value in part.items() if key not in optional or value != optional[key]}

    return _each_part(fields, without_defaults)


def _each_part(record: Mapping[str, Any], change: Callable[[Json, Json], Json]) -> Json:
    changed = change(dict(record), _OPTIONAL["record"])
    changed |= {key: change(record[key], _OPTIONAL[key]) for key in ("method", "task", "oracle")}
    return changed | {"claims": [change(claim, _OPTIONAL["claim"]) for claim in record["claims"]]}
