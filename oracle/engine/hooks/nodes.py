"""The hooks path for gated heads and MLPs."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.engine.hooks.runs import Hook, HookedRuns, head_hook, mlp_hook, node_hooks
from truepatch.oracle.engine.shared.interventions import Ablation, Gates
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.tasks.pair import Run, TokenizedPair


class HookedNodes(HookedRuns):
    def __init__(
        self, bridge: Any, pairs: Sequence[TokenizedPair], base: Run, ablation: Ablation | None = None
    ) -> None:
        super().__init__(bridge, pairs, base, () if ablation else node_hooks(bridge))
        if ablation:
            last = torch.tensor([[len(ids) - 1] for ids in self._prompts], device=self._has_partner.device)
            positions = torch.arange(self._has_partner.shape[1], device=last.device)
            self._has_partner = ablation.covers(pairs, positions[:, None]).T
            for layer in range(bridge.cfg.n_layers):
                values = ablation.at(layer, positions.minimum(last), last)
                self._other[head_hook(layer)], self._other[mlp_hook(bridge, layer)] = values

    def run(self, flat: Float[Tensor, "intervention pair site"]) -> Prediction:
        return self._predict(len(flat), self._hooks(Gates.of_nodes(flat, self._bridge.cfg.n_layers)))

    def _hooks(self, gates: Gates) -> Iterator[Hook]:
        for layer in range(self._bridge.cfg.n_layers):
            heads = gates.heads[:, :, layer, None] * self._has_partner[..., None]
            yield self._gated(head_hook(layer), heads[..., None])
            yield self._gated(
                mlp_hook(self._bridge, layer), (gates.mlps[:, :, layer, None] * self._has_partner)[..., None]
            )

    def _gated(self, name: str, gate: Float[Tensor, "intervention pair position ..."]) -> Hook:
        def apply(live: Tensor, hook: Any) -> Tensor:
            return torch.lerp(live.unflatten(0, gate.shape[:2]), self._other[name], gate).flatten(0, 1)

        return name, apply
