"""The hooks path for gates, each of which moves a site toward its value in the other run."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.engine.hooks.runs import Hook, hooked_logits, neuron_hook, node_hooks, recording
from truepatch.oracle.engine.shared.interventions import Ablation
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.tasks.pair import Run, TokenizedPair, other_run


class HookedRuns:
    """Two unpatched runs of some pairs. The other run's values at `names` are aligned to the base run."""

    def __init__(self, bridge: Any, pairs: Sequence[TokenizedPair], base: Run, names: Sequence[str]) -> None:
        self._bridge, self._prompts = bridge, [pair.ids(base) for pair in pairs]
        other: dict[str, Tensor] = {}
        other_prompts = [pair.ids(other_run(base)) for pair in pairs]
        self.base = Prediction(hooked_logits(bridge, self._prompts, []), None)
        self.other = Prediction(hooked_logits(bridge, other_prompts, recording(names, other)), None)

        partners = torch.full((len(pairs), max(map(len, self._prompts))), -1)
        for row, pair in enumerate(pairs):
            for position, partner in pair.partners(base).items():
                partners[row, position] = partner
        partners = partners.to(self.base.features.device)
        rows = torch.arange(len(pairs), device=partners.device)[:, None]
        self._has_partner = partners >= 0
        self._other = {name: value[rows, partners] for name, value in other.items()}

    def _predict(self, count: int, hooks: Iterable[Hook]) -> Prediction:
        logits = hooked_logits(self._bridge, self._prompts * count, list(hooks))
        return Prediction(logits.unflatten(0, (count, -1)), None)

    def _gate(self, name: str, gates: Float[Tensor, "intervention pair site"]) -> Hook:
        other, gate = self._other[name], gates[:, :, None] * self._has_partner[..., None]
        gate = gate[..., None] if other.ndim == 4 else gate  # only heads have an axis of their own

        def apply(live: Tensor, hook: Any) -> Tensor:
            return torch.lerp(live.unflatten(0, gate.shape[:2]), other, gate).flatten(0, 1)

        return name, apply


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
        return self._predict(len(flat), map(self._gate, self._names, flat.split_with_sizes(counts, -1)))


class HookedNeurons(HookedRuns):
    def __init__(self, bridge: Any, pairs: Sequence[TokenizedPair], base: Run) -> None:
        self._names = [*map(neuron_hook, range(bridge.cfg.n_layers))]
        super().__init__(bridge, pairs, base, self._names)

    def run(self, flat: Float[Tensor, "intervention pair site"]) -> Prediction:
        return self._predict(len(flat), map(self._gate, self._names, flat.chunk(len(self._names), -1)))
