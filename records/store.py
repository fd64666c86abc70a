"""Where records are kept: finding, reading, writing and updating them, with the `.npz` that some have."""

import json
import logging
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from truepatch.base import provenance
from truepatch.base.errors import NewerFormatError, TruepatchError
from truepatch.base.storage import Json, file_name, json_bytes, json_hash, locked, write_atomically
from truepatch.base.user_files import read_text
from truepatch.records.documents import Arrays, json_files, pack_arrays, read_document, unpack_arrays
from truepatch.records.measurement import Measurement, latest_verifications, measurement_of, with_circuit
from truepatch.records.types import (
    CUSTOM,
    FULL_PRECISION,
    SCHEMA_VERSION,
    ArraysInfo,
    Engine,
    FieldsWithoutOracle,
    Parameter,
    Record,
    RecordFields,
    Status,
    Verification,
)
from truepatch.records.upgrade import SideFileError
from truepatch.records.validation import (
    as_record,
    as_record_without_oracle,
    as_stored,
    has_no_oracle,
    looks_like_record,
    other_format,
    with_defaults,
)

log = logging.getLogger(__name__)

COMMITTED = Path(__file__).parent / "data"

_WITHOUT_SIDE_FILES = re.compile(rb'"schema_version": [4-9]')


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
        """Name the run's record. A failure has a name of its own, so that it never replaces a result."""
        ending = ".error.json" if status == "error" else ".json"
        return f"{file_name(self.method)}-{self.digest[:10]}{ending}"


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


def table_of_record(record: RecordFields) -> Path:
    """Return model/task/track, which is where a committed record lies."""
    return Path(*map(file_name, (record["model"]["name"], record["task"]["name"], record["track"])))


def read_record(path: Path) -> Record:
    return as_record(read_document(path), path)


def find_records(path: Path) -> Iterator[Record]:
    """Read every record at or below `path`. Other JSON files in a folder are passed over."""
    for file in json_files(path):
        try:
            document = read_document(file)
        except TruepatchError as error:
            if _is_cut_record(file):
                raise TruepatchError(
                    f"{file}: is a damaged record, not valid JSON. Remove it, or repeat the run that made it."
                ) from error
            if file == path:
                raise
            log.warning("Passed over %s", error)
            continue
        is_named = file == path and not other_format(document)
        if is_named or (looks_like_record(document) and not has_no_oracle(document)):
            yield as_record(document, file)


def _is_cut_record(path: Path) -> bool:
    with suppress(TruepatchError):
        return '"schema_version"' in read_text(path)
    return False


def read_arrays(record: Record) -> Arrays:
    """Return all of a record's arrays, which may be none."""
    own = unpack_arrays(record["arrays"], record["path"]) if record["arrays"] else {}
    if not (shared := record["shared_arrays"]):
        return own
    if not (path := record["path"].with_name(shared_name(shared))).exists():  # it was copied out of its table
        path = COMMITTED / table_of_record(record) / path.name
    return {**unpack_arrays(shared, path), **own}


def shared_name(entry: ArraysInfo) -> str:
    """Name the file that holds the effects for a whole table of committed records."""
    return f"effects.{entry['sha256'][:10]}.npz"


def intact_record(path: Path) -> Record | None:
    """Return the record at one of our own paths, if it is there. A damaged file is set aside."""
    try:
        if not path.exists():
            return None
        read_arrays(record := read_record(path))
    except NewerFormatError:
        raise
    except TruepatchError as error:
        damaged = error.path if isinstance(error, SideFileError) else path
        ending = _set_aside("damaged", damaged)
        log.warning("%s is damaged, so it is set aside as *%s, and made again.", damaged, ending)
        return intact_record(path)
    return record


def reusable_record(path: Path) -> Record | None:
    """Return the intact record at `path`, unless a later hand-in has taken its place on the board."""
    if not (record := intact_record(path)) or record["origin"] != "handed-in":
        return record
    for other in {*path.parent.glob(f"{file_name(record['method']['name'])}-*.json")} - {path}:
        with suppress(TruepatchError):  # a damaged one is on no board
            if (
                place_key(rival := read_record(other)) == place_key(record)
                and rival["time"] >= record["time"]
            ):
                return None
    return record


def place_key(record: RecordFields) -> RunKey:
    """Return the key of a record's place on the board, which a later record with that key takes over.

    Handed-in scores have no source but themselves, so their name, setting and seed are all that counts.
    """
    is_a_file = record["origin"] == "handed-in" and record["method"]["family"] == CUSTOM
    return run_key(record)._replace(source_sha256="") if is_a_file else run_key(record)


def find_measurements(folders: Iterable[Path], claim: str, dtype: str) -> list[Measurement]:
    """Return the measurements in these folders of the circuits with that hash, made in that precision."""
    found = []
    for path in (path for folder in folders for path in sorted(folder.glob("*.json"))):
        with suppress(TruepatchError, OSError):  # it may be damaged, another user's, or just set aside
            # This is far quicker than parsing every record. What an older one has is known only once read.
            if _WITHOUT_SIDE_FILES.search(content := path.read_bytes()) and claim.encode() not in content:
                continue
            circuit = (measurement := measurement_of(record := read_record(path))).scores
            made_in = record["engine"].get("dtype", FULL_PRECISION)
            if circuit and (circuit["source"], circuit["claim"], made_in) == ("measured", claim, dtype):
                found.append(measurement)
    return found


def write_record(fields: RecordFields, folder: Path, arrays: Arrays) -> Record:
    """Write the record as the latest word on its run, and return it.

    An earlier one with the same claim hands on its verifications. One with another claim is set aside, and
    one with a claim is never replaced by one without.
    """
    record, path = cast(Record, with_defaults(fields)), folder / record_name(fields)
    failure = folder / run_key(fields).file_name("error")
    with locked(folder) if arrays or path.exists() else nullcontext():
        if (earlier := intact_record(path)) and earlier["claims"]:
            if not record["claims"]:
                path = failure
            elif _has_claim(earlier, record, arrays):
                record["verifications"] = earlier["verifications"]
                record["upgraded_from"] = earlier["upgraded_from"]
                _keep_if_old(earlier)
            else:
                ending = _set_aside("replaced", path)
                log.info("Its claim has changed, so the earlier record is set aside as *%s.", ending)
        written = _write(record, path, arrays)
    if record["claims"]:
        failure.unlink(missing_ok=True)
    return written


def writable_path(record: Record, out: Path, folder: Path) -> Path:
    """Return the record's path if that is under `out` and writable, or else its copy's in `folder`."""
    path, beside = record["path"], record["path"].parent.resolve()
    is_own = beside.is_relative_to(out.resolve()) and not beside.is_relative_to(COMMITTED.resolve())
    if is_own and os.access(path, os.W_OK) and os.access(beside, os.W_OK):
        return path
    read_arrays(record)  # the copy will need them
    # The user may have run the same method there, and got another claim.
    return (folder / record_name(record)).with_suffix(f".{record['fingerprint'][:6]}.json")


def update_record(
    record: Record,
    measurement: Measurement | None = None,
    verification: Verification | None = None,
    path: Path | None = None,
) -> Record:
    """Write a record again with new circuit scores or a verification, or write its whole copy at `path`."""
    path = path or record["path"]
    with locked(path.parent):
        # Another process may have written it while the model ran.
        latest = read_record(path) if path.exists() else record
        if path == record["path"] and not has_same_claim(latest, record):
            raise TruepatchError(f"{path}: has got another claim meanwhile. Run the command again.")
        updated = latest.copy()
        updated["updated"] = provenance.stamp()
        if measurement and updated["scores"]:
            updated["scores"] = with_circuit(updated["scores"], measurement)
            updated["circuit_errors"] = measurement.errors
        if verification:
            others = [one for one in latest["verifications"] if one["pairs"] != verification["pairs"]]
            updated["verifications"] = latest_verifications([*others, verification])
        if latest["path"] != path:
            return _write(updated, path, read_arrays(latest))
        _keep_if_old(latest)
        return _write(updated, path, {})


def write_without_oracle(fields: FieldsWithoutOracle, path: Path) -> Json:
    """Write the record of a run that had no oracle, and return it as it is stored."""
    stored: Json = json.loads(content := json_bytes(as_stored(fields)))
    as_record_without_oracle(stored, path)
    write_atomically(path, content)
    log.info("Wrote %s", path)
    return stored


def has_same_claim(first: Record, second: Record) -> bool:
    """Say whether two records are of one run and claim, though one may have been updated since."""
    is_one_run = run_key(first) == run_key(second)
    return is_one_run and first["claims"] == second["claims"] and first["arrays"] == second["arrays"]


def pack_record(record: Record, arrays: Arrays) -> dict[str, bytes]:
    """Return the content of a record's files by their suffixes. Any `arrays` replace all of its own."""
    if not arrays:
        return {".json": json_bytes(as_stored(record))}
    entry, packed = pack_arrays(arrays)
    whole: Record = {**record, "arrays": entry, "shared_arrays": None}
    return {".npz": packed, ".json": json_bytes(as_stored(whole))}


def _write(record: Record, path: Path, arrays: Arrays) -> Record:
    """Write a record only if it could be read back. The .npz goes first, so that no record is without it."""
    files = pack_record(record, arrays)
    written = as_record(json.loads(files[".json"]), path)
    if ".npz" in files:
        write_atomically(path.with_suffix(".npz"), files[".npz"])
    write_atomically(path, files[".json"])
    log.info("Wrote %s", path)
    return written


def _has_claim(earlier: Record, fields: RecordFields, arrays: Arrays) -> bool:
    stored = read_arrays(earlier)
    return (
        earlier["claims"] == fields["claims"]
        and stored.keys() == arrays.keys()
        and all(np.array_equal(stored[key], arrays[key], equal_nan=True) for key in stored)
    )


def _keep_if_old(record: Record) -> None:
    """Keep a copy of a file of an earlier release before it is written again, since that cannot be undone."""
    if record["schema_version"] < SCHEMA_VERSION:
        kept = Path(f"{record['path']}.{record['fingerprint'][:6]}.upgraded")
        write_atomically(kept, record["path"].read_bytes())


def _set_aside(why: str, path: Path) -> str:
    """Give a file and any .npz beside it a new ending, which no command reads, and return that."""
    ending = f".{uuid.uuid4().hex[:6]}.{why}"
    for file in filter(Path.exists, (path, path.with_suffix(".npz"))):
        file.rename(f"{file}{ending}")
    return ending
