"""An oracle, and its folder: manifest.json, which holds the SHA-256 of pairs.json.gz and of values.npz."""

import gzip
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import (
    json_bytes,
    json_hash,
    scratch_path,
    sha256,
    sign,
    write_atomically,
)
from truepatch.oracle.core.effects import Flags, Patches
from truepatch.records.documents import Format, pack_arrays, read_document, read_hashed, read_npz
from truepatch.records.tracks import Track, find_track
from truepatch.records.types import FULL_PRECISION, GraphInfo, ModelInfo, Precision, Screen
from truepatch.tasks.experiment import Experiment
from truepatch.tasks.pair import TokenizedPair
from truepatch.tasks.splits import SPLITS, Splits

COMMITTED = Path(__file__).parent / "data"
MANIFEST = "manifest.json"

_IDENTITY = ("benchmark_version", "model", "task", "track", "conventions", "sites", "files")
_PAIRS, _VALUES = "pairs.json.gz", "values.npz"
_REMEDY = "Restore it, or rebuild the oracle with `truepatch oracle --force`."


class ManifestTask(TypedDict):
    name: str
    kind: str
    sha256: str
    pairs: dict[str, int]
    filter: str
    dropped: int


class PlannedManifest(TypedDict):
    """What is known before anything is patched."""

    benchmark_version: int
    model: ModelInfo
    task: ManifestTask
    track: str
    seed: int
    conventions: dict[str, Any]
    sites: list[str]
    graph: NotRequired[GraphInfo]
    engine: dict[str, str]
    versions: dict[str, str]


class Results(TypedDict):
    clean: float
    corrupt: float
    accuracy: float | None
    additivity: float | None
    commit: str | None
    screen: NotRequired[Screen]
    precision: NotRequired[Precision]


class Manifest(PlannedManifest, Results):
    """`save_oracle` adds these."""

    format_version: NotRequired[int]
    files: NotRequired[dict[str, str]]
    fingerprint: NotRequired[str]


# Version 1 had neither options nor lists of answers. An oracle's hash does not cover its version.
_MANIFESTS = Format("format_version", 2, Manifest, noun="an oracle's manifest", remedy=_REMEDY)


@dataclass(frozen=True)
class Oracle:
    manifest: Manifest
    splits: Splits
    explain: Patches
    heldout: Patches
    bank: Flags
    """[intervention, site]: the members of each joint intervention. The residual track has none."""
    joint: Patches
    """The bank's interventions, on `heldout`."""
    place: Path = Path()
    """Once it is stored: its folder's path as model/task/track, which its records' folders have too."""

    @property
    def sites(self) -> list[str]:
        return list(self.manifest["sites"])

    @property
    def track(self) -> Track:
        return find_track(self.manifest["track"])

    @property
    def approximation(self) -> str:
        """The options that make it other than exact, as they are typed; or nothing."""
        conventions = self.manifest["conventions"]
        tolerance = [f"--tolerance {conventions['tolerance']:g}"] if "tolerance" in conventions else []
        return " ".join(
            tolerance + [f"--dtype {conventions['dtype']}"] * (conventions["dtype"] != FULL_PRECISION)
        )

    def is_as_exact_as(self, tolerance: float | None, dtype: str) -> bool:
        conventions = self.manifest["conventions"]
        return conventions.get("tolerance", 0) <= (tolerance or 0) and conventions["dtype"] in (
            FULL_PRECISION,
            dtype,
        )

    @property
    def sha256(self) -> str:
        """The hash by which records name this oracle. It covers what was measured, not the commit."""
        return json_hash({key: value for key, value in self.manifest.items() if key in _IDENTITY})


def save_oracle(oracle: Oracle, folder: Path) -> None:
    """The folder appears whole or not at all, and replaces any that is there. The metrics must be raw."""
    pairs = {name: [pair.to_json() for pair in getattr(oracle.splits, name)] for name in SPLITS}
    arrays: dict[str, Any] = {"bank": oracle.bank, "joint_patched": oracle.joint.patched.astype(np.float32)}
    for name, patches in (("explain", oracle.explain), ("heldout", oracle.heldout)):
        arrays |= {f"{name}_{key}": values.astype(np.float32) for key, values in vars(patches).items()}
    files = {_PAIRS: gzip.compress(json.dumps(pairs).encode(), mtime=0), _VALUES: pack_arrays(arrays)[1]}
    hashes = {name: sha256(content) for name, content in files.items()}
    manifest: Manifest = {"format_version": _MANIFESTS.version, **oracle.manifest, "files": hashes}
    files[MANIFEST] = json_bytes(sign(manifest))

    fresh, replaced = scratch_path(folder.parent), scratch_path(folder.parent)
    for name, content in files.items():
        write_atomically(fresh / name, content)
    if folder.exists():
        folder.rename(replaced)
    fresh.rename(folder)
    shutil.rmtree(replaced, ignore_errors=True)


def oracle_folders(path: Path) -> list[Path]:
    """Those at or below `path` that have any of an oracle's files, hidden ones aside."""
    found = {file.parent for name in (_PAIRS, _VALUES) for file in path.rglob(name)}
    return sorted(
        folder for folder in found if not any(p.startswith(".") for p in folder.relative_to(path).parts)
    )


def load_oracle(folder: Path) -> Oracle:
    manifest = _read_manifest(folder / MANIFEST)
    experiment = Experiment(**manifest["conventions"].get("experiment", {}))
    pairs = json.loads(gzip.decompress(read_hashed(folder / _PAIRS, manifest["files"][_PAIRS], _REMEDY)))
    explain, heldout, train = (tuple(map(TokenizedPair.from_json, pairs[name])) for name in SPLITS)
    arrays = read_npz(folder / _VALUES, manifest["files"][_VALUES], _REMEDY)

    def patches(split: str, patched: str) -> Patches:
        keys = (f"{split}_clean", f"{split}_corrupt", f"{patched}_patched")
        return Patches(*(arrays[key].astype(np.float64) for key in keys)).under(experiment)

    return Oracle(
        manifest=manifest,
        splits=Splits(explain, heldout, train, manifest["task"]["filter"], manifest["task"]["dropped"]),
        explain=patches("explain", "explain"),
        heldout=patches("heldout", "heldout"),
        bank=arrays["bank"],
        joint=patches("heldout", "joint"),
        place=Path(*folder.parts[-3:]),
    )


def _read_manifest(path: Path) -> Manifest:
    if not path.exists():
        raise TruepatchError(f"{path.parent}: the oracle has lost its {MANIFEST}. {_REMEDY}")
    try:
        manifest = read_document(path)
    except TruepatchError as error:
        raise TruepatchError(f"{path}: is damaged, or cannot be read. {_REMEDY}") from error
    _MANIFESTS.require_intact(manifest, path)
    return cast(Manifest, manifest)
