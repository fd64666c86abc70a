"""Between a record as JSON and the checked `Record` that the code reads."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any, cast

from truepatch.base.errors import NewerFormatError, TruepatchError, quote
from truepatch.base.storage import Json, sign
from truepatch.records.documents import REMEDY, TRIALS, Format, require_keys
from truepatch.records.scores import CIRCUIT_SCORES, RECORD_PARTS
from truepatch.records.tracks import TRACKS
from truepatch.records.types import (
    SCHEMA_VERSION,
    ClaimInfo,
    Default,
    MethodInfo,
    OracleInfo,
    Record,
    RecordWithoutOracle,
    RunFields,
    StoredRecord,
    TaskInfo,
)
from truepatch.records.upgrade import SIDE_FORMATS, upgrade, upgrade_circuit

_RECORDS = Format("schema_version", SCHEMA_VERSION, StoredRecord)

_TELLTALE_KEYS = {"schema_version", "method", "claims", "scores", "fingerprint"}


def looks_like_record(document: Any) -> bool:
    """Say whether it is meant as a record. A damaged one counts, so that it is not passed over."""
    return isinstance(document, dict) and len(_TELLTALE_KEYS & document.keys()) >= 2


def has_no_oracle(document: Any) -> bool:
    """Say whether it is the record of a run that had no oracle."""
    return looks_like_record(document) and document.get("oracle", {}) is None


def other_format(document: Any) -> Format[Any] | None:
    """Return the format of a document that lies among records, and is not one."""
    return next((found for found in (TRIALS, *SIDE_FORMATS) if found.matches(document)), None)


def as_record(document: Any, path: Path) -> Record:
    """Check a record of any version, and return it in the current format. `document` is left as it is."""
    if has_no_oracle(document):
        raise TruepatchError(
            f"{path}: is of a run with no oracle. Give it to `truepatch score` once there is one, or give "
            "`verify` a list of its sites."
        )
    _RECORDS.require_intact(document, path)
    try:
        if document["track"] not in TRACKS:
            raise NewerFormatError(
                f"{path}: is of the track {quote(document['track'])}, which this truepatch cannot read. "
                "Upgrade truepatch."
            )
        upgrade(record := cast(Record, with_defaults(document) | {"path": path}))
    except (KeyError, TypeError, AttributeError, ValueError) as error:  # its types are checked only after
        raise TruepatchError(f"{path}: a key is missing, or of the wrong kind ({error}). {REMEDY}") from error
    require_keys(record, StoredRecord, path)
    if problem := next(_inconsistencies(record), None):
        raise TruepatchError(f"{path}: {problem}. {REMEDY}")
    return record


def as_record_without_oracle(document: Json, path: Path) -> RecordWithoutOracle:
    """Check the record of a run that had no oracle, as it is stored or as `run` returns it, with its path."""
    document = {key: value for key, value in document.items() if key != "path"}
    _RECORDS.require_intact(document, path)
    record = with_defaults(document)
    with suppress(KeyError, TypeError, AttributeError):  # the check of its keys says what is wrong
        record["scores"] = {**record["scores"], "circuit": upgrade_circuit(record["scores"]["circuit"])}
    return require_keys(record, RecordWithoutOracle, path)


def as_stored(record: RunFields) -> Json:
    """Return a record as it is written and as users get it: in the current version, with its fingerprint."""

    def without_defaults(part: Json, defaults: Json) -> Json:
        return {key: value for key, value in part.items() if key not in defaults or value != defaults[key]}

    fields = {key: value for key, value in record.items() if key not in (_RECORDS.version_key, "path")}
    return sign({_RECORDS.version_key: _RECORDS.version, **_each_part(fields, without_defaults)})


def with_defaults(stored: Mapping[str, Any]) -> Json:
    """Return a copy of a record with the keys that its file leaves out."""

    def fill(part: Json, defaults: Json) -> Json:
        return part | {key: copy(value) for key, value in defaults.items() if key not in part}

    return _each_part(dict(stored), fill)


@cache
def defaults_of(part: type) -> Json:
    """Return the keys of a TypedDict that are marked with a `Default`, and those values."""
    marks = {key: getattr(hint, "__metadata__", ()) for key, hint in part.__annotations__.items()}
    return {key: mark.value for key in marks for mark in marks[key] if isinstance(mark, Default)}


def _each_part(record: Json, change: Callable[[Json, Json], Json]) -> Json:
    def changed(part: Any, keys: type) -> Any:
        return change(part, defaults_of(keys)) if isinstance(part, dict) else part

    parts = {"method": MethodInfo, "task": TaskInfo, "oracle": OracleInfo}
    whole = change(record, defaults_of(StoredRecord))
    whole |= {key: changed(record[key], keys) for key, keys in parts.items() if key in record}
    if isinstance(record.get("claims"), list):
        whole["claims"] = [changed(claim, ClaimInfo) for claim in record["claims"]]
    return whole


def _inconsistencies(record: Record) -> Iterator[str]:
    """Yield what is wrong with a record whose values all have their types."""
    if record["status"] == "ok" and not (record["scores"] and record["claims"]):
        yield "its status is ok, but it lacks scores or a claim"
    if record["status"] != "ok" and (record["scores"] or record["reason"] is None):
        yield "its status is not ok, but it has scores or lacks a reason"
    yield from _misfits(record)
    parts: list[Any] = [(key, record[key], scores) for key, scores in RECORD_PARTS.items()]
    parts.append(("scores.circuit", record["scores"] and record["scores"]["circuit"], CIRCUIT_SCORES))
    for key, part, scores in parts:
        for score in scores if part else ():
            needed = "replicates" if score.of(part) else "reasons"
            if score.name not in part[needed]:
                yield f"{key}.{needed} lacks {score.name}"
    for verification in record["verifications"]:
        for name, estimate in verification["results"].items():
            if estimate and name not in verification["replicates"]:
                yield f"its verification lacks the replicates of {quote(name)}"


def _misfits(record: Record) -> Iterator[str]:
    """Yield the ways in which a record's values and arrays do not fit its sites."""
    oracle, swaps = record["oracle"], record["swaps"]
    per_site = [
        oracle["effects"],
        oracle["heldout_effects"],
        *(claim["scores"] for claim in record["claims"]),
        *record["site_diagnostics"].values(),
        *(swaps["sites"].values() if swaps else ()),
    ]
    sets = [sites for claim in record["claims"] for sites in (claim["circuit"], claim["named"])]
    given = [values for values in per_site + sets if values is not None]
    files = filter(None, (record["arrays"], record["shared_arrays"]))
    shapes = {name: shape for entry in files for name, shape in entry["shapes"].items()}
    track = TRACKS[record["track"]]
    if not (count := track.count(oracle)):
        yield f"it does not say which sites of the {track.name} track it has"
    elif track.is_large:
        if not all(isinstance(key, str) and shapes.get(key) == [count] for key in given):
            yield "its scores or effects are not arrays in its .npz with a value for each site"
        if shapes.keys() - {key for key in given if isinstance(key, str)}:
            yield "its .npz has arrays that it does not use"
    elif any(isinstance(values, str) for values in given) or any(
        values is not None and len(values) != count for values in per_site
    ):
        yield "its scores or effects are not one for each site"
    else:
        for name, shape in shapes.items():
            fits = len(shape) == 3 if name.endswith("directions") else shape[1:] == [oracle["heldout_pairs"]]
            if (
                name.removeprefix("control_") not in ("directions", "log_odds")
                or shape[:1] != [count]
                or not fits
            ):
                yield f"its array {quote(name)} has the shape {shape}, which does not fit its sites and pairs"
