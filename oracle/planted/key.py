"""A planted model's key: its file, and how well a claim fits it. It needs no torch."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypedDict

import numpy as np

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import file_sha256
from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.records.documents import Format, read_document
from truepatch.records.planted import DIAGNOSTICS, MECHANISMS
from truepatch.records.types import Sha256, Signed

KEY_FILE, WEIGHTS_FILE = "key.json", "model.safetensors"


class Certificate(TypedDict):
    """What was measured of a key, in shares of the gap, over that many `sets` of nodes and fresh `pairs`.

    `outside` is the most that nodes outside the key moved the mean output, `inside` the least that one of its
    own did at best, and `off_formula` the furthest that the output was from the formula's.
    """

    outside: float
    inside: float
    off_formula: float
    sets: int
    pairs: int


class Key(Signed):
    """Each mechanism's `sites`, in the order of its equations. It holds only of those `weights`."""

    planted_version: Literal[1]
    sites: dict[str, list[str]]
    decoys: list[str]
    faint: list[str]
    strengths: dict[str, float]
    seed: int
    size: str
    steps: int
    certificate: Certificate
    weights: Sha256


KEYS = Format("planted_version", 1, Key, noun="a key", remedy="Restore the file, or plant the model again.")


def find_key(folder: Path) -> Key | None:
    """Return the key of the model in a folder, if it is a planted one and has not been trained on."""
    document = None
    with suppress(TruepatchError):  # any model's folder may have another file of that name, or none
        document = read_document(folder / KEY_FILE)
    if not KEYS.matches(document) or not (folder / WEIGHTS_FILE).is_file():
        return None
    key = KEYS.checked(document, folder / KEY_FILE)
    return key if key["weights"] == file_sha256(folder / WEIGHTS_FILE) else None


def compare_with_key(claims: Sequence[CheckedClaim], sites: Sequence[str], key: Key) -> dict[str, float]:
    """Return the diagnostics of a claim's fit to the key, as means over its draws."""
    means = np.mean([_compare(claim, sites, key) for claim in claims], axis=0)
    return dict(zip(DIAGNOSTICS, means.round(4).tolist(), strict=True))


def _compare(claim: CheckedClaim, sites: Sequence[str], key: Key) -> list[float]:
    """A ranking's top is as large as the key, and a tie always counts against it. A set is its own top."""
    members = [np.isin(sites, key["sites"][name]) for name in MECHANISMS]
    inside = np.any(members, axis=0)
    strength = np.asarray(claim.circuit, dtype=float) if claim.scores is None else np.abs(claim.scores)
    is_as_high = strength[:, None] <= strength
    precision = is_as_high[inside][:, inside].sum(1) / is_as_high[inside].sum(1)
    surely_in = perhaps_in = strength > 0
    if claim.scores is not None:
        surely_in = is_as_high.sum(1) <= inside.sum()
        perhaps_in = perhaps_in & ((strength[:, None] < strength).sum(1) < inside.sum())
    is_fooled = perhaps_in[np.isin(sites, key["decoys"])].any()
    return [precision.mean(), *(float(surely_in[nodes].all()) for nodes in members), float(not is_fooled)]
