"""Where records are kept, and reading and writing them with the `.npz` that some have beside them."""

import io
import logging
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json, file_name, json_hash, sha256
from truepatch.base.user_files import parse_json, read_json, read_text
from truepatch.records.documents import json_files, other_format
from truepatch.records.tracks import TRACKS
from truepatch.records.types import ArraysInfo, Parameter, Record, RecordFields, Status
from truepatch.records.upgrade import as_stored, upgraded
from truepatch.records.validation import RECORDS, looks_like_record

log = logging.getLogger(__name__)

COMMITTED = Path(__file__).parent / "data"

Arrays = Mapping[str, Any]

_KEEP_ARRAYS = "Keep it beside its record under the same name, or make both again with --force."


class RunKey(NamedTuple):
    """Equal for two runs only if the method's identity, its parameters, the seed and the oracle are."""

    method: str
    source_sha256: str
    parameters: dict[str, Parameter]
    seed: int
    oracle: str
    benchmark_version: int

    @property
    def digest(self) -> str:
        return json_hash(self)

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
    )


def record_name(record: RecordFields) -> str:
    return run_key(record).file_name(record["status"])


def write_record(fields: RecordFields, path: Path, arrays: Arrays | None = None) -> Json:
    """Returns it as it is stored. It holds the SHA-256 of its arrays, so the fingerprint covers both."""
    stored = {"schema_version": TRACKS[fields["track"]].schema_version, **as_stored(fields)}
    if not arrays:
        return RECORDS.write(stored, path)
    packed = io.BytesIO()
    np.savez_compressed(packed, **arrays)
    shapes = {key: list(values.shape) for key, values in arrays.items()}
    entry: ArraysInfo = {"sha256": sha256(packed.getvalue()), "shapes": shapes}
    return RECORDS.write({**stored, "arrays": entry}, path, packed.getvalue())


def as_record(document: Any, path: Path) -> Record:
    """Checked, and brought up to date."""
    return upgraded(RECORDS.checked(document, path), path)


def read_record(path: Path) -> Record:
    return as_record(read_json(path), path)


def read_arrays(record: Record) -> Arrays:
    """Empty for a record that has none."""
    if not (entry := record["arrays"]):
        return {}
    path = record["path"].with_suffix(".npz")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise TruepatchError(f"{path}: cannot be read ({error.strerror}). {_KEEP_ARRAYS}") from error
    if sha256(content) != entry["sha256"]:
        raise TruepatchError(f"{path}: edited or damaged, since its SHA-256 does not match. {_KEEP_ARRAYS}")
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as stored:
            return {key: stored[key] for key in entry["shapes"]}
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise TruepatchError(f"{path}: does not hold the record's plain arrays. {_KEEP_ARRAYS}") from error


def find_records(path: Path) -> Iterator[Record]:
    """Every record at or below `path`. Other JSON files in a folder are passed over."""
    for file in json_files(path):
        text = ""
        try:
            document = parse_json(text := read_text(file), file)
        except TruepatchError as error:
            if file == path or '"schema_version"' in text:
                raise
            log.warning("Passed over %s", error)
            continue
        if (file == path and not other_format(document)) or looks_like_record(document):
            yield as_record(document, file)
