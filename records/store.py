"""Where records are kept, and reading and writing them with the `.npz` that some have beside them."""

import io
import logging
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from truepatch.base import provenance
from truepatch.base.array_files import read_array_file, stored_limit
from truepatch.base.errors import NewerFormatError, TruepatchError, quote
from truepatch.base.storage import Json, file_name, fingerprint, json_hash, sha256
from truepatch.base.user_files import parse_json, read_json, read_text
from truepatch.records.documents import ADDED_SCORES, added_scores_name, json_files, other_format
from truepatch.records.tracks import TRACKS
from truepatch.records.types import AddedScores, ArraysInfo, Engine, Parameter, Record, RecordFields, Status
from truepatch.records.upgrade import as_stored, upgraded, with_circuit
from truepatch.records.validation import RECORDS, looks_like_record

log = logging.getLogger(__name__)

COMMITTED = Path(__file__).parent / "data"

Arrays = Mapping[str, Any]

_ADDED_NAME = re.compile(ADDED_SCORES.prefix + r"[0-9a-f]{16}\.json")
_KEEP_ARRAYS = "Keep it beside its record under the same name, or make both again with --force."


class RunKey(NamedTuple):
    """Equal for two runs only if the method's identity and parameters, the seed, oracle and engine are."""

    method: str
    source_sha256: str
    parameters: dict[str, Parameter]
    seed: int
    oracle: str
    benchmark_version: int
    engine: Engine

    @property
    def digest(self) -> str:
        return json_hash(self if self.engine else self[:-1])

    def file_name(self, status: Status = "ok") -> str:
        """A failure has a name of its own, so that it never replaces a result."""
        return f"{file_name(self.method)}-{self.digest[:10]}{'.error' * (status == 'error')}.json"


def run_key(record: RecordFields) -> RunKey:
    method = record["method"]
    return RunKey(
        method["name"],
        method["source_sha256"],
        method["parameters"],
        record["seed"],
        record["oracle"]["sha256"],
        record["benchmark_version"],
        record["engine"],
    )


def record_name(record: RecordFields) -> str:
    return run_key(record).file_name(record["status"])


def write_record(
    fields: RecordFields, path: Path, arrays: Arrays | None = None, identity: str | None = None
) -> Json:
    """Returns it as it is stored. It holds the SHA-256 of its arrays, so the fingerprint covers both."""
    stored = {"schema_version": TRACKS[fields["track"]].schema_version, **as_stored(fields)}
    if identity:
        stored["stored_fingerprint"] = identity
    if not arrays:
        return RECORDS.write(stored, path)
    entry, packed = packed_arrays(arrays)
    return RECORDS.write({**stored, "arrays": entry}, path, packed)


def replace_record(fields: RecordFields, folder: Path, arrays: Arrays) -> Json:
    """Write the record as the latest word on its run, and return it as it is stored.

    An earlier one with the same claim hands on its identity, so that its verification still holds. One with
    another claim is set aside, and one with a claim is never replaced by one without.
    """
    path = folder / record_name(fields)
    earlier = intact_record(path) if path.exists() else None
    if fields["origin"] == "handed-in":  # the latest counts, and times are in whole seconds
        times = [provenance.second_after(rival["time"]) for rival in rivals_of(fields, folder)]
        fields = {**fields, "time": max([fields["time"], *times])}
    identity = None
    if earlier and earlier["claims"]:
        if not fields["claims"]:
            path = folder / run_key(fields).file_name("error")
        elif _has_claim(earlier, fields, arrays):
            identity = earlier["fingerprint"]
        else:
            ending = _set_aside("replaced", path, path.with_suffix(".npz"), added_scores_path(earlier))
            log.info("Its claim has changed, so the earlier record is set aside as *%s.", ending)
    stored = write_record(fields, path, arrays, identity)
    if earlier and identity:
        added_scores_path(earlier).unlink(missing_ok=True)  # or they would hide the record's own
    if fields["claims"]:
        (folder / run_key(fields).file_name("error")).unlink(missing_ok=True)
    log.info("Wrote %s", path)
    return stored


def _has_claim(record: Record, fields: RecordFields, arrays: Arrays) -> bool:
    stored = read_arrays(record)
    return (
        record["claims"] == fields["claims"]
        and stored.keys() == arrays.keys()
        and all(np.array_equal(stored[key], arrays[key], equal_nan=True) for key in stored)
    )


def rivals_of(record: RecordFields, folder: Path) -> list[Record]:
    """Return the records in `folder` that differ from its run only in their source."""
    key, found = run_key(record), []
    for path in folder.glob(f"{file_name(key.method)}-{'?' * 10}.json"):
        with suppress(TruepatchError):  # a damaged one is on no board
            found.append(read_record(path))
    others = (other for other in found if run_key(other) != key)
    return [other for other in others if run_key(other)._replace(source_sha256=key.source_sha256) == key]


def packed_arrays(arrays: Arrays) -> tuple[ArraysInfo, bytes]:
    """What a document says of its .npz, and that file's content."""
    packed = io.BytesIO()
    np.savez_compressed(packed, **arrays)
    shapes = {key: list(values.shape) for key, values in arrays.items()}
    return {"sha256": sha256(packed.getvalue()), "shapes": shapes}, packed.getvalue()


def as_record(document: Any, path: Path) -> Record:
    """Checked, brought up to date, and with any circuit scores that were added beside it."""
    return _joined(upgraded(RECORDS.checked(document, path), path))


def _joined(record: Record) -> Record:
    if record["scores"] and (added := added_scores(record)):
        record["scores"] = with_circuit(record["scores"], added["circuit"])
    return record


def added_scores_path(record: Record) -> Path:
    return record["path"].with_name(added_scores_name(record["fingerprint"]))


def added_scores(record: Record) -> AddedScores | None:
    if not (path := added_scores_path(record)).is_file():
        return None
    added = ADDED_SCORES.read(path)
    if added["record"] != record["fingerprint"]:
        raise TruepatchError(f"{path}: holds the scores of another record. Give it back its own name.")
    return added


def read_joined(path: Path) -> Json:
    """A record as users get it: as it is stored, or else with the circuit scores that were added to it.

    That copy is a valid record too. It has its own fingerprint, and names the stored one.
    """
    stored = RECORDS.read(path)
    if not (added := added_scores(upgraded(stored, path))):
        return stored
    joined = stored | {
        "scores": with_circuit(stored["scores"], added["circuit"]),
        "stored_fingerprint": added["record"],
    }
    return joined | {"fingerprint": fingerprint(joined)}


def read_record(path: Path) -> Record:
    return as_record(read_json(path), path)


def read_arrays(record: Record) -> Arrays:
    """Empty for a record that has none."""
    return unpacked_arrays(record["arrays"], record["path"]) if record["arrays"] else {}


def unpacked_arrays(entry: ArraysInfo, document: Path) -> Arrays:
    path = document.with_suffix(".npz")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise TruepatchError(f"{path}: cannot be read ({error.strerror}). {_KEEP_ARRAYS}") from error
    if sha256(content) != entry["sha256"]:
        raise TruepatchError(f"{path}: edited or damaged, since its SHA-256 does not match. {_KEEP_ARRAYS}")
    arrays = read_array_file(content, path, stored_limit(content), _KEEP_ARRAYS)
    for key, shape in entry["shapes"].items():
        if key not in arrays or arrays[key].dtype.kind not in "biuf" or [*arrays[key].shape] != shape:
            raise TruepatchError(
                f"{path}: does not hold the record's plain arrays: {quote(key)} is not {shape} numbers. "
                + _KEEP_ARRAYS
            )
    return {key: arrays[key] for key in entry["shapes"]}


def intact_record(path: Path) -> Record | None:
    """One of our own. If it or its added scores are damaged, those are set aside, to be made again."""
    try:
        read_arrays(record := upgraded(RECORDS.read(path), path))
    except NewerFormatError:
        raise
    except TruepatchError:
        _set_aside_damaged(path, path.with_suffix(".npz"))
        return None
    try:
        added_scores(record)
    except NewerFormatError:
        raise
    except TruepatchError:
        _set_aside_damaged(added_scores_path(record))
    return _joined(record)


def _set_aside_damaged(path: Path, *beside: Path) -> None:
    ending = _set_aside("damaged", path, *beside)
    log.warning("%s is damaged, so it is set aside as *%s, and made again.", path, ending)


def _set_aside(why: str, *paths: Path) -> str:
    """Give those that exist a new ending, which no command reads, and return it."""
    ending = f".{uuid.uuid4().hex[:6]}.{why}"
    for path in filter(Path.exists, paths):
        path.rename(f"{path}{ending}")
    return ending


def find_records(path: Path) -> Iterator[Record]:
    """Every record at or below `path`. Other JSON files in a folder are passed over."""
    for file in json_files(path):
        if file != path and _ADDED_NAME.fullmatch(file.name):
            continue  # it is read with its record
        text = ""
        try:
            document = parse_json(text := read_text(file), file)
        except TruepatchError as error:
            if '"schema_version"' in text:
                raise TruepatchError(
                    f"{file}: is a damaged record, not valid JSON. Remove it, or repeat the run that made it."
                ) from error
            if file == path:
                raise
            log.warning("Passed over %s", error)
            continue
        if (file == path and not other_format(document)) or looks_like_record(document):
            yield as_record(document, file)
