"""What a record says about each site, and how that is stored.

Nodes and residual sites are few, and go in the JSON. Edges and neurons go in the `.npz`: the JSON then
names an array wherever it would have had a list, and gives the model's shape in place of the sites.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, cast

import numpy as np

from truepatch.base.errors import TruepatchError
from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.core.effects import Flags, Floats, Patches
from truepatch.oracle.store import Oracle
from truepatch.records.store import read_arrays
from truepatch.records.tracks import TRACKS, Track
from truepatch.records.types import ClaimInfo, OracleEffects, PerSite, Record


@dataclass(frozen=True)
class Recorded:
    """A record's values, in the order of its sites."""

    track: Track
    sites: list[str]
    effects: Floats
    claims: list[CheckedClaim]
    named: list[Flags]


class SiteWriter:
    """Turns one record's values into its fields, and collects those that go in the `.npz`."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle, self._is_large = oracle, oracle.track.is_large
        self.arrays: dict[str, Any] = {}

    def oracle_effects(self) -> OracleEffects:
        def stored(key: str, patches: Patches) -> PerSite:
            if not self._is_large:
                return patches.effects().round(9).tolist()
            return self._kept(key, patches.effects().round(decimals).astype(np.float32))

        # Digits below float32's error in the metric, or a tenth of a screen's tolerance, only take room.
        screen = self._oracle.manifest.get("screen")
        decimals = 5 if screen and screen["tolerance"] >= 1e-4 else 7
        fields: dict[str, Any] = {"sites": [], "graph": None, "neurons": None} | self._oracle.track.summarise(
            self._oracle.sites
        )
        effects = {
            "effects": stored("effects", self._oracle.explain),
            "heldout_effects": stored("heldout_effects", self._oracle.heldout),
        }
        return cast(OracleEffects, fields | effects)

    def claims(self, claims: Sequence[CheckedClaim], named: Sequence[Flags]) -> list[ClaimInfo]:
        return [
            {
                "scores": None if claim.scores is None else self._numbers(f"scores_{number}", claim.scores),
                "circuit": None if claim.circuit is None else self._set(f"circuit_{number}", claim.circuit),
                "named": self._set(f"named_{number}", named[number]),
                "heads_only": claim.heads_only,
            }
            for number, claim in enumerate(claims)
        ]

    def diagnostics(self, by_name: Mapping[str, list[float | None]]) -> dict[str, Any]:
        return {
            name: self._numbers(f"diagnostic_{number}", np.array(values, dtype=float))
            if self._is_large
            else values
            for number, (name, values) in enumerate(by_name.items())
        }

    def _numbers(self, key: str, values: Floats) -> Any:
        if not self._is_large:
            return values.tolist()
        with np.errstate(over="ignore", invalid="ignore"):
            narrow = (values.astype(kind) for kind in (np.uint8, np.float32))
            return self._kept(
                key, next((narrowed for narrowed in narrow if np.array_equal(narrowed, values)), values)
            )

    def _set(self, key: str, members: Flags) -> Any:
        return self._kept(key, members) if self._is_large else list(compress(self._oracle.sites, members))

    def _kept(self, key: str, values: Any) -> str:
        self.arrays[key] = values
        return key


def require_claim(record: Record) -> None:
    if record["status"] != "ok":
        raise TruepatchError(
            f"{record['path']}: is {record['status']!r}, so it has no claim. Give another record."
        )


def read_recorded(record: Record) -> Recorded:
    oracle, track = record["oracle"], TRACKS[record["track"]]
    arrays = read_arrays(record) if track.is_large else {}
    sites = [*track.expand(oracle)]

    def numbers(entry: Any) -> Any:
        values = arrays[entry] if isinstance(entry, str) else entry
        return None if values is None else np.asarray(values, dtype=np.float64)

    def members(entry: Any) -> Any:
        if entry is None:
            return None
        return arrays[entry].astype(bool) if isinstance(entry, str) else np.isin(sites, entry)

    return Recorded(
        track,
        sites,
        numbers(oracle["effects"]),
        [
            CheckedClaim(numbers(claim["scores"]), members(claim["circuit"]), claim["heads_only"])
            for claim in record["claims"]
        ],
        [members(claim["named"]) for claim in record["claims"]],
    )
