"""A circuit oracle's two parts, each a document with a `.npz`, in a folder beside the oracle that they name.

A part's hash is its fingerprint, so a better emulator changes no measured score.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypedDict, TypeVar

from truepatch.base import provenance
from truepatch.base.schemas import Schema
from truepatch.oracle.store import Oracle
from truepatch.records.documents import Format
from truepatch.records.store import Arrays, packed_arrays, unpacked_arrays
from truepatch.records.types import ArraysInfo, GraphInfo

SUFFIX = ".circuits"
_SCHEMAS = Path(__file__).with_name("schemas")


class PartDocument(TypedDict):
    oracle: str
    arrays: ArraysInfo
    fingerprint: str


class BestKnown(PartDocument):
    """Its arrays are `circuits` [size, site], and the `scores` [site] of the best ranking."""

    sizes: list[int]
    recovery: list[float]
    """Of each circuit, on the held-out pairs."""


class Outcomes(TypedDict):
    """A claim's circuit scores, by name, and the recovery of each of its single circuits."""

    scores: dict[str, float]
    recovery: list[float]


class EmulatorTest(TypedDict):
    method: str
    record: str
    measured: Outcomes
    predicted: Outcomes
    margins: dict[str, float]
    """Half the width of each predicted score's interval, from resampling alone."""


class FittedEmulator(TypedDict):
    graph: GraphInfo
    on_edges: bool
    groups: list[int]
    """Of the held-out pairs that it stands in for."""
    circuits: int
    """How many it was fitted on."""
    search: dict[str, list[float]]
    """The `predicted` and `measured` curves of a greedy search against it, which it was not fitted on."""


class EmulatorDocument(PartDocument, FittedEmulator):
    """Its arrays are the miniatures' parameters."""

    tests: list[EmulatorTest]


Document = TypeVar("Document", bound=PartDocument)


@dataclass(frozen=True)
class StoredPart(Generic[Document]):
    document: Document
    path: Path

    @property
    def sha256(self) -> str:
        return self.document["fingerprint"]

    @cached_property
    def arrays(self) -> Arrays:
        return unpacked_arrays(self.document["arrays"], self.path)


@dataclass(frozen=True)
class Part(Generic[Document]):
    file_name: str
    format: Format[Document]

    def read(self, folder: Path) -> StoredPart[Document]:
        return StoredPart(self.format.read(folder / self.file_name), folder / self.file_name)

    def find(self, oracle: Oracle, folders: Iterable[Path]) -> StoredPart[Document] | None:
        """In the first of `folders` that has one of this oracle."""
        found = (self.read(folder) for folder in folders if (folder / self.file_name).exists())
        return next((part for part in found if part.document["oracle"] == oracle.sha256), None)

    def write(self, oracle: Oracle, fields: Mapping[str, Any], arrays: Arrays, folder: Path) -> None:
        entry, packed = packed_arrays(arrays)
        document = {"oracle": oracle.sha256, **fields, "arrays": entry, **provenance.stamp()}
        self.format.write(document, folder / self.file_name, packed)


def _format(name: str) -> Format[Any]:
    return Format(f"{name}_version", 1, Schema(_SCHEMAS / f"{name}.json"))


BEST_KNOWN = Part[BestKnown]("best_known.json", _format("best_known"))
EMULATOR = Part[EmulatorDocument]("emulator.json", _format("emulator"))
PARTS: dict[str, Part[Any]] = {part.file_name: part for part in (BEST_KNOWN, EMULATOR)}
