"""A circuit oracle: the best-known circuits, as a document with a `.npz`, in a folder beside their oracle."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

from truepatch.base import provenance
from truepatch.base.schemas import Schema
from truepatch.oracle.store import Oracle
from truepatch.records.documents import Format
from truepatch.records.store import Arrays, packed_arrays, unpacked_arrays
from truepatch.records.types import ArraysInfo

SUFFIX = ".circuits"
FILE_NAME = "best_known.json"
_SCHEMAS = Path(__file__).with_name("schemas")


class BestKnownDocument(TypedDict):
    oracle: str
    sizes: list[int]
    recovery: list[float]
    """Of each circuit, on the held-out pairs."""
    arrays: ArraysInfo
    fingerprint: str


def _format(name: str) -> Format[Any]:
    return Format(f"{name}_version", 1, Schema(_SCHEMAS / f"{name}.json"))


_FORMAT: Format[BestKnownDocument] = _format("best_known")
FORMATS: dict[str, Format[Any]] = {FILE_NAME: _FORMAT, "emulator.json": _format("emulator")}
"""By file name, all that a user's folder may hold. An emulator is only ever validated."""


@dataclass(frozen=True)
class BestKnown:
    document: BestKnownDocument
    path: Path

    @property
    def sha256(self) -> str:
        return self.document["fingerprint"]

    @cached_property
    def arrays(self) -> Arrays:
        """The `circuits` [size, site], and the `scores` [site] of the best ranking."""
        return unpacked_arrays(self.document["arrays"], self.path)


def read_best_known(folder: Path) -> BestKnown:
    return BestKnown(_FORMAT.read(folder / FILE_NAME), folder / FILE_NAME)


def find_best_known(oracle: Oracle, folders: Iterable[Path]) -> BestKnown | None:
    """Return the oracle's best-known circuits from the first of `folders` that has them."""
    found = (read_best_known(folder) for folder in folders if (folder / FILE_NAME).exists())
    return next((best for best in found if best.document["oracle"] == oracle.sha256), None)


def write_best_known(oracle: Oracle, fields: Mapping[str, Any], arrays: Arrays, folder: Path) -> None:
    entry, packed = packed_arrays(arrays)
    document = {"oracle": oracle.sha256, **fields, "arrays": entry, **provenance.stamp()}
    _FORMAT.write(document, folder / FILE_NAME, packed)
