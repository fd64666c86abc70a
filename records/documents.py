"""What the stored documents share: a JSON file with a version and a fingerprint, and perhaps a `.npz`."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import msgspec
import numpy as np

from truepatch.base.array_files import read_array_file, stored_limit
from truepatch.base.errors import NewerFormatError, TruepatchError, quote, shorten
from truepatch.base.storage import is_intact, json_bytes, json_hash, sha256, sign, write_atomically
from truepatch.base.user_files import read_bytes, read_json
from truepatch.records.types import ArraysInfo, Trials, TrialsSetting

REMEDY = "Restore the file, or make it again with --force."
_KEEP_ARRAYS = "Keep it beside its record under the same name, or make both again with --force."

Arrays = Mapping[str, Any]
Document = TypeVar("Document")


@dataclass(frozen=True)
class Format(Generic[Document]):
    """A kind of document. It is written in `version`, which is also the newest that can be read."""

    version_key: str
    version: int
    keys: type[Document]
    prefix: str = ""
    """With which its files' names begin."""
    noun: str = "a record"
    remedy: str = REMEDY

    def matches(self, document: Any) -> bool:
        return isinstance(document, dict) and self.version_key in document

    def require_intact(self, document: Any, path: Path) -> None:
        """Refuse a document that is of another kind or a later version, or that has been edited."""
        if not self.matches(document):
            raise TruepatchError(
                f"{path}: not {self.noun}, since it has no {self.version_key}. Check the path."
            )
        if isinstance(version := document[self.version_key], int) and version > self.version:
            raise NewerFormatError(
                f"{path}: has {self.version_key} {version}, and this truepatch reads up to {self.version}. "
                "Upgrade truepatch."
            )
        try:
            matches = is_intact(document)
        except ValueError:
            raise TruepatchError(f"{path}: it holds NaN or an infinity. {self.remedy}") from None
        if not matches:
            raise TruepatchError(
                f"{path}: edited or damaged, since its fingerprint does not match. {self.remedy}"
            )

    def checked(self, document: Any, path: Path) -> Document:
        self.require_intact(document, path)
        return require_keys(document, self.keys, path)

    def read(self, path: Path) -> Document:
        return self.checked(read_document(path), path)

    def write(self, fields: Mapping[str, Any], path: Path) -> Document:
        """Write the document with its fingerprint, and only if it could be read back."""
        content = json_bytes(sign({self.version_key: self.version, **fields}))
        document = self.checked(json.loads(content), path)
        write_atomically(path, content)
        return document

    def among(self, files: Iterable[Path]) -> Iterator[Document]:
        """Read those of the files that are of this kind."""
        for file in files:
            if file.name.startswith(self.prefix) and self.matches(document := read_document(file)):
                yield self.checked(document, file)


TRIALS = Format("trials_version", 1, Trials, "coordinate-trials-")


def trials_name(setting: TrialsSetting) -> str:
    """Return a file name that two runs share only if they share the model, lens, settings and prompts."""
    parts = [setting["model"], setting["lens"], setting["settings"], setting["prompts"]]
    return f"{TRIALS.prefix}{json_hash(parts)[:10]}.json"


def require_keys(document: Mapping[str, Any], keys: type[Document], path: Path) -> Document:
    """Return the document, which must have the keys of that TypedDict, with values of their types."""
    try:
        msgspec.convert(document, keys)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise TruepatchError(f"{path}: breaks its format: {shorten(str(error), 160)}. {REMEDY}") from error
    return cast(Document, document)


def read_document(path: Path) -> Any:
    """Read a JSON file. msgspec is three times as fast, and `read_json` reads or explains what it refuses."""
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        return msgspec.json.decode(read_bytes(path))
    document = read_json(path)
    # Only this parser takes NaN, which the quick check of a fingerprint cannot tell from null.
    if isinstance(document, dict) and "fingerprint" in document:
        try:
            json.dumps(document, allow_nan=False)
        except ValueError:
            raise TruepatchError(f"{path}: it holds NaN or an infinity. {REMEDY}") from None
    return document


def json_files(path: Path) -> list[Path]:
    """Return `path` itself if it is a file, and else the JSON files below it, hidden ones aside."""
    if not path.exists():
        raise TruepatchError(f"{path}: no such file or folder. Check the path.")
    if not path.is_dir():
        return [path]
    found = sorted(path.rglob("*.json"))
    return [file for file in found if not any(part.startswith(".") for part in file.relative_to(path).parts)]


def pack_arrays(arrays: Arrays) -> tuple[ArraysInfo, bytes]:
    """Return what a document says of its .npz, and that file's content."""
    packed = io.BytesIO()
    np.savez_compressed(packed, **arrays)
    shapes = {key: list(values.shape) for key, values in arrays.items()}
    return {"sha256": sha256(packed.getvalue()), "shapes": shapes}, packed.getvalue()


def read_hashed(path: Path, expected: str, remedy: str) -> bytes:
    """Read a file whose SHA-256 a document gives."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise TruepatchError(f"{path}: cannot be read ({error.strerror}). {remedy}") from error
    if sha256(content) != expected:
        raise TruepatchError(f"{path}: edited or damaged, since its SHA-256 does not match. {remedy}")
    return content


def read_npz(path: Path, expected: str, remedy: str) -> Arrays:
    """Read an .npz whose SHA-256 a document gives."""
    content = read_hashed(path, expected, remedy)
    return read_array_file(content, path, stored_limit(content), remedy)


def unpack_arrays(entry: ArraysInfo, path: Path) -> Arrays:
    """Read the .npz of `path`'s name, which must be what `entry` says."""
    arrays = read_npz(path := path.with_suffix(".npz"), entry["sha256"], _KEEP_ARRAYS)
    for key, shape in entry["shapes"].items():
        if key not in arrays or arrays[key].dtype.kind not in "biuf" or [*arrays[key].shape] != shape:
            raise TruepatchError(
                f"{path}: does not hold the record's plain arrays: {quote(key)} is not {shape} numbers. "
                + _KEEP_ARRAYS
            )
    return {key: arrays[key] for key in entry["shapes"]}
