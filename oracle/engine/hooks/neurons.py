"""The hooks path for gated neurons."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.engine.hooks.runs import Hook, HookedRuns, neuron_hook
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.tasks.pair import Run, TokenizedPair


class HookedNeurons(HookedRuns):
    def __init__(self, bridge: Any, pairs: Sequence[TokenizedPair], base: Run) -> None:
        self._names = [*map(neuron_hook, range(bridge.cfg.n_layers))]
        super().__init__(bridge, pairs, base, self._names)

    def run(self, flat: Float[Tensor, "intervention pair site"]) -> Prediction:
        return self._predict(len(flat), map(self._gated, self._names, flat.chunk(len(self._names), -1)))

    def _gated(self, name: str, gates: Float[Tensor, "intervention pair neuron"]) -> Hook:
        def apply(live: Tensor, hook: Any) -> Tensor:
            gate = gates[:, :, None] * self._has_partner[..., None]
            return torch.lerp(live.unflatten(0, gate.shape[:2]), self._other[name], gate).flatten(0, 1)

        return name, apply
