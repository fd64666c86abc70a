"""A circuit oracle: the best-known circuits, as a document with a `.npz`, in a folder beside their oracle."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from truepatch.base import provenance
from truepatch.base.storage import locked, write_atomically
from truepatch.oracle.store import Oracle
from truepatch.records.documents import Arrays, Format, pack_arrays, unpack_arrays
from truepatch.records.types import ArraysInfo, Signed

SUFFIX = ".circuits"
FILE_NAME = "best_known.json"

_AT_EACH_SIZE = Meta(min_length=12, max_length=12)


class _OfAnOracle(Signed):
    oracle: str
    arrays: ArraysInfo


class BestKnownDocument(_OfAnOracle):
    """The best-known circuits of the oracle with that hash, and their recovery on the held-out pairs."""

    best_known_version: Literal[1]
    sizes: Annotated[list[int], _AT_EACH_SIZE]
    recovery: Annotated[list[float], _AT_EACH_SIZE]


BEST_KNOWN = Format("best_known_version", 1, BestKnownDocument)
FORMATS: dict[str, Format[Any]] = {
    FILE_NAME: BEST_KNOWN,
    "emulator.json": Format("emulator_version", 1, _OfAnOracle),
}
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
        return unpack_arrays(self.document["arrays"], self.path)


def find_best_known(oracle: Oracle, folders: Iterable[Path]) -> BestKnown | None:
    """Return the oracle's best-known circuits from the first of `folders` that has them."""
    paths = filter(Path.exists, (folder / FILE_NAME for folder in folders))
    found = (BestKnown(BEST_KNOWN.read(path), path) for path in paths)
    return next((best for best in found if best.document["oracle"] == oracle.sha256), None)


def write_best_known(oracle: Oracle, fields: Mapping[str, Any], arrays: Arrays, folder: Path) -> None:
    entry, packed = pack_arrays(arrays)
    document = {"oracle": oracle.sha256, **fields, "arrays": entry, **provenance.stamp()}
    with locked(folder):
        write_atomically((folder / FILE_NAME).with_suffix(".npz"), packed)
        BEST_KNOWN.write(document, folder / FILE_NAME)
