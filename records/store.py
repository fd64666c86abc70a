"""Where records are kept, and reading and writing them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from truepatch.errors import TruepatchError
from truepatch.records.validation import SCHEMA_VERSION, Record, check_record
from truepatch.storage import file_name, fingerprint, json_bytes, json_hash, write_atomically
from truepatch.userfiles import parse_json, read_text

COMMITTED = Path(__file__).parent / "data"

_TELLTALE_KEYS = {"schema_version", "method", "claims", "scores", "fingerprint"}


def run_key(method: Mapping[str, Any], seed: int, oracle_sha256: str) -> str:
    """Equal for two runs only if the method's source, its parameters, the seed and the oracle are."""
    return json_hash([method["name"], method["source_sha256"], method["parameters"], seed, oracle_sha256])


def record_name(method: Mapping[str, Any], seed: int, oracle_sha256: str) -> str:
    return f"{file_name(method['name'])}-{run_key(method, seed, oracle_sha256)[:10]}.json"


def write_record(fields: Mapping[str, Any], path: Path) -> Record:
    record = {"schema_version": SCHEMA_VERSION, **fields}
    content = json_bytes({**record, "fingerprint": fingerprint(record)})
    checked = check_record(parse_json(content.decode(), path), path)
    write_atomically(path, content)
    return checked


def read_record(path: Path) -> Record:
    return check_record(parse_json(read_text(path), path), path)


def json_files(path: Path) -> list[Path]:
    """`path` itself if it is a file; else the JSON files below it, hidden ones aside."""
    if not path.exists():
        raise TruepatchError(f"{path}: no such file or folder. Check the path.")
    if not path.is_dir():
        return [path]
    found = sorted(path.rglob("*.json"))
    return [file for file in found if not any(part.startswith(".") for part in file.relative_to(path).parts)]


def looks_like_record(document: Any) -> bool:
    """True of a damaged record too, so that it is reported and not passed over."""
    return isinstance(document, dict) and len(_TELLTALE_KEYS & document.keys()) >= 2


def read_records(path: Path) -> Iterator[Record]:
    """Every record at or below `path`. Other JSON files in a folder are passed over."""
    for file in json_files(path):
        document = parse_json(read_text(file), file)
        if file == path or looks_like_record(document):
            yield check_record(document, file)
