"""What records and the files beside them share: a versioned JSON file with a schema and a fingerprint."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from truepatch.base.errors import NewerFormatError, TruepatchError, shorten
from truepatch.base.schemas import Schema
from truepatch.base.storage import fingerprint, is_intact, json_bytes, json_hash, locked, write_atomically
from truepatch.base.user_files import parse_json, read_json
from truepatch.records.types import AddedScores, Trials, TrialsSetting, Verification

_SCHEMAS = Path(__file__).with_name("schemas")

REMEDY = "Restore the file, or make it again with --force."

Document = TypeVar("Document")


@dataclass(frozen=True)
class Format(Generic[Document]):
    version_key: str
    version: int
    """The newest that this release reads."""
    schema: Schema
    prefix: str = ""
    """With which its files' names begin."""

    def matches(self, document: Any) -> bool:
        return isinstance(document, dict) and self.version_key in document

    def checked(self, document: Any, path: Path) -> Document:
        version = document.get(self.version_key) if isinstance(document, dict) else None
        if version is None:
            raise TruepatchError(f"{path}: not a record, since it has no {self.version_key}. Check the path.")
        if isinstance(version, int) and version > self.version:
            raise NewerFormatError(
                f"{path}: has {self.version_key} {version}, and this truepatch reads up to {self.version}. "
                "Upgrade truepatch."
            )
        if violation := self.schema.violation(document):
            raise TruepatchError(f"{path}: at {violation.where}, {shorten(violation.message, 120)}. {REMEDY}")
        try:
            matches = is_intact(document)
        except ValueError:
            raise TruepatchError(f"{path}: it holds NaN or an infinity. {REMEDY}") from None
        if not matches:
            raise TruepatchError(f"{path}: edited or damaged, since its fingerprint does not match. {REMEDY}")
        return cast(Document, document)

    def read(self, path: Path) -> Document:
        return self.checked(read_json(path), path)

    def write(self, fields: Mapping[str, Any], path: Path, packed: bytes | None = None) -> Document:
        """With its fingerprint, and only if it could be read back. `packed` is the .npz to go beside it."""
        document = {self.version_key: self.version, **fields}
        content = json_bytes({**document, "fingerprint": fingerprint(document)})
        checked = self.checked(parse_json(content.decode(), path), path)
        with locked(path.parent) if packed else nullcontext():
            if packed:  # first, so that no record is without its arrays
                write_atomically(path.with_suffix(".npz"), packed)
            write_atomically(path, content)
        return checked

    def among(self, files: Iterable[Path]) -> Iterator[Document]:
        for file in files:
            if file.name.startswith(self.prefix) and self.matches(document := read_json(file)):
                yield self.checked(document, file)


def schema_named(name: str) -> Schema:
    return Schema(_SCHEMAS / f"{name}.json", _SCHEMAS / "record.json")


VERIFICATIONS = Format[Verification]("verification_version", 1, schema_named("verification"), "verification-")
TRIALS = Format[Trials]("trials_version", 1, schema_named("trials"), "coordinate-trials-")
ADDED_SCORES = Format[AddedScores]("circuit_scores_version", 1, schema_named("circuit_scores"), "circuit-")
OTHER_FORMATS: tuple[Format[Any], ...] = (VERIFICATIONS, TRIALS, ADDED_SCORES)
"""What lies among records, and is not one."""


def other_format(document: Any) -> Format[Any] | None:
    return next((found for found in OTHER_FORMATS if found.matches(document)), None)


def verification_name(record_fingerprint: str, pairs: int) -> str:
    return f"{VERIFICATIONS.prefix}{record_fingerprint[:10]}-{pairs}.json"


def added_scores_name(record_fingerprint: str) -> str:
    """It has more digits than any record's name."""
    return f"{ADDED_SCORES.prefix}{record_fingerprint[:16]}.json"


def trials_name(setting: TrialsSetting) -> str:
    """Equal for two runs only if the model, the lens, the settings and the prompts are."""
    parts = [setting["model"], setting["lens"], setting["settings"], setting["prompts"]]
    return f"{TRIALS.prefix}{json_hash(parts)[:10]}.json"


def json_files(path: Path) -> list[Path]:
    """`path` itself if it is a file; else the JSON files below it, hidden ones aside."""
    if not path.exists():
        raise TruepatchError(f"{path}: no such file or folder. Check the path.")
    if not path.is_dir():
        return [path]
    found = sorted(path.rglob("*.json"))
    return [file for file in found if not any(part.startswith(".") for part in file.relative_to(path).parts)]
