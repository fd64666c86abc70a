"""Predicting what circuits do on the held-out pairs, from a few stored miniatures. numpy alone."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from truepatch.oracle.circuit_store import FittedEmulator
from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.core.graph import Graph
from truepatch.oracle.scoring.circuit_scores import ClaimedCircuits
from truepatch.oracle.scoring.miniature import Miniature, Parameters
from truepatch.records.types import CircuitErrors

_BLOCK = 32
"""Parameters are stored as bytes, and this many share a scale."""
_NUMBERS = 2**21
"""About how many sites × circuits × batches are worked on at once."""


def stored_arrays(parameters: Parameters, batches: np.ndarray, gaps: Floats) -> dict[str, Any]:
    """`batches` [batch, place] are indices of pairs, with −1 for none. The mean |gap| must be 1."""
    flat = np.hstack([values.reshape(len(values), -1) for values in parameters.values()])
    blocks = np.pad(flat, ((0, 0), (0, -flat.shape[1] % _BLOCK))).reshape(len(flat), -1, _BLOCK)
    scales = np.maximum(np.abs(blocks).max(-1, keepdims=True), 1e-3).astype(np.float16)
    return {
        "parameters": (127 * blocks / scales).round().clip(-127, 127).astype(np.int8),
        "scales": scales,
        "batches": batches.astype(np.int32),
        "gaps": gaps.astype(np.float32),
    }


class Emulator:
    def __init__(self, fitted: FittedEmulator, arrays: Mapping[str, Any]) -> None:
        self._miniature = Miniature(Graph(**fitted["graph"]), fitted["on_edges"])
        self._groups, self._batches, self._gaps = fitted["groups"], arrays["batches"], arrays["gaps"]
        flat = (arrays["parameters"] * (arrays["scales"].astype(np.float32) / 127)).reshape(
            len(arrays["scales"]), -1
        )
        self._parameters, start = {}, 0
        for name, shape, _ in self._miniature.layout(*self._batches.shape):
            self._parameters[name] = flat[:, start : (start := start + math.prod(shape))].reshape(-1, *shape)

    def errors(self, claimed: ClaimedCircuits) -> CircuitErrors:
        return claimed.errors(self.on_pairs(claimed.members), np.abs(self._gaps), self._groups)

    def recovery(self, circuits: Flags) -> Floats:
        return np.asarray(1 - self.on_pairs(circuits).sum(1) / np.abs(self._gaps).sum())

    def on_pairs(self, circuits: Flags) -> Floats:
        """[circuit, pair]: the nets' mean of |m(circuit) − m(all)|."""
        first = {row.tobytes(): index for index, row in enumerate(circuits)}
        distinct, every = circuits[list(first.values())], np.arange(len(self._batches))
        step, parts = max(6, _NUMBERS // (circuits.shape[1] * len(every))), []
        for start in range(0, len(distinct), step):
            members = np.vstack([np.ones_like(distinct[:1]), distinct[start : start + step]]).astype(
                np.float32
            )
            by_batch = np.broadcast_to(members, (1, len(every), *members.shape))
            _, errors = self._miniature.shortfalls(
                self._parameters, by_batch, every, self._gaps[self._batches]
            )
            parts.append(errors.mean(0).swapaxes(0, 1))
        found, is_pair = np.zeros((len(distinct), len(self._gaps))), self._batches >= 0
        found[:, self._batches[is_pair]] = np.concatenate(parts)[:, is_pair]
        found[~distinct.any(1)] = np.abs(self._gaps)
        place = {key: index for index, key in enumerate(first)}
        return found[[place[row.tobytes()] for row in circuits]]
