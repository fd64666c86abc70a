"""The hooks path for gated nodes."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.engine.hooks.runs import Hook, HookedRuns, node_hooks
from truepatch.oracle.engine.shared.interventions import Ablation
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.tasks.pair import Run, TokenizedPair


class HookedNodes(HookedRuns):
    def __init__(
        self, bridge: Any, pairs: Sequence[TokenizedPair], base: Run, ablation: Ablation | None = None
    ) -> None:
        self._names = node_hooks(bridge)
        super().__init__(bridge, pairs, base, () if ablation else self._names)
        if ablation:
            last = torch.tensor([[len(ids) - 1] for ids in self._prompts], device=self._has_partner.device)
            positions = torch.arange(self._has_partner.shape[1], device=last.device)
            self._has_partner = ablation.covers(pairs, positions[:, None]).T
            self._other = dict(zip(self._names, ablation.at(positions.minimum(last), last), strict=True))

    def run(self, flat: Float[Tensor, "intervention pair site"]) -> Prediction:
        counts = [self._other[name].shape[2:-1].numel() for name in self._names]
        return self._predict(len(flat), map(self._gated, self._names, flat.split_with_sizes(counts, -1)))

    def _gated(self, name: str, gates: Float[Tensor, "intervention pair site"]) -> Hook:
        other, gate = self._other[name], gates[:, :, None] * self._has_partner[..., None]
        gate = gate[..., None] if other.ndim == 4 else gate  # only heads have an axis of their own

        def apply(live: Tensor, hook: Any) -> Tensor:
            return torch.lerp(live.unflatten(0, gate.shape[:2]), other, gate).flatten(0, 1)

        return name, apply
