"""Running circuits on the model."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch

from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.tracks import circuit_patcher_for, track_sites
from truepatch.records.tracks import Track
from truepatch.tasks.pair import TokenizedPair

_KEPT_BATCHES = 12


class CircuitRunner:
    """Runs circuits on fixed pairs. A circuit's *shortfall* on a pair is m(all, p) − m(C, p)."""

    def __init__(self, model: Model, track: Track, pairs: Sequence[TokenizedPair]) -> None:
        self.pairs, self.n_sites = pairs, len(track_sites(model, track, pairs))
        self._patcher = circuit_patcher_for(model, track, pairs, _KEPT_BATCHES)
        self._known: dict[bytes, Floats] = {}

    @cached_property
    def gaps(self) -> Floats:
        """[pair]: the empty circuit's shortfall."""
        return np.asarray(self.shortfalls(np.zeros((1, self.n_sites), dtype=bool))[0])

    def shortfalls(self, circuits: Flags, advance: Callable[[int], object] = lambda _: None) -> Floats:
        """[circuit, pair]. No circuit is run twice. `advance` is told how many passes are done."""
        keys = [row.tobytes() for row in np.packbits(circuits, axis=1)]
        # In this order neighbours share their first layers, which are then run once.
        new = sorted({key: index for index, key in enumerate(keys) if key not in self._known}.items())
        if new:
            gates = torch.from_numpy(~circuits[[index for _, index in new]])
            measured = self._patcher.measure(gates, advance=advance).as_patches()
            self._known |= zip((key for key, _ in new), measured.clean - measured.patched, strict=True)
        advance((len(keys) - len(new)) * len(self.pairs))
        return np.array([self._known[key] for key in keys])

    def recovery(self, circuits: Flags) -> Floats:
        return np.asarray(1 - np.abs(self.shortfalls(circuits)).sum(1) / np.abs(self.gaps).sum())

    def slopes(self, circuits: Flags) -> tuple[Floats, Floats]:
        """The shortfalls, and [circuit, pair, site]: how fast the metric rises as a site is let in."""
        measured = self._patcher.measure(torch.from_numpy(~circuits), gradient=True)
        assert measured.gradient is not None
        return (measured.clean - measured.patched).double().numpy(), -measured.gradient.numpy()
