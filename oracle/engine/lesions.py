"""Zero and mean ablation of heads and MLPs."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from truepatch.oracle.engine.budget import Budget
from truepatch.oracle.engine.fast.nodes import FastNodes
from truepatch.oracle.engine.hooks.nodes import HookedNodes
from truepatch.oracle.engine.hooks.runs import head_hook, hooked_logits, mlp_hook, node_hooks, recording
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.engine.shared.interventions import Ablation, Batch, slots
from truepatch.tasks.pair import TokenizedPair

Lesion = Literal["zero", "mean"]


class LesionPatcher(Patcher):
    """Gates act on the clean run."""

    def __init__(
        self,
        model: Model,
        pairs: Sequence[TokenizedPair],
        lesion: Lesion | Ablation,
        metric: str = "logit-difference",
    ) -> None:
        super().__init__(model, pairs, "clean", metric=metric)
        self._ablation = lesion if isinstance(lesion, Ablation) else ablation_of(model, pairs, lesion)

    def _reused_tokens(self, pair: TokenizedPair) -> int:
        return 0

    def _new_batch(self, pairs: Sequence[TokenizedPair]) -> Batch:
        model = self._model
        if model.weights is None:
            return HookedNodes(model.bridge, pairs, self._base, self._ablation)
        return FastNodes(model.weights, pairs, self._base, model.passes, self._ablation)


def ablation_of(model: Model, pairs: Sequence[TokenizedPair], lesion: Lesion) -> Ablation:
    """A mean is over both prompts of all pairs, aligned at their last token."""
    prompts = [ids for pair in pairs for ids in (pair.clean_ids, pair.corrupt_ids)]
    return _zeros(model, prompts) if lesion == "zero" else _means(model, prompts)


def _zeros(model: Model, prompts: Sequence[Sequence[int]]) -> Ablation:
    config = model.bridge.cfg
    heads, mlps = (
        torch.zeros(config.n_layers, max(map(len, prompts)), *shape, dtype=config.dtype, device=model.device)
        for shape in ((config.n_heads, config.d_head), (config.d_model,))
    )
    return Ablation(heads, mlps)


@torch.no_grad()
def _means(model: Model, prompts: Sequence[Sequence[int]]) -> Ablation:
    sums, n_layers = _zeros(model, prompts), model.bridge.cfg.n_layers
    counts = torch.zeros_like(sums.mlps[0, :, 0])
    for batch in Budget(model).split_pairs(torch.arange(len(prompts)), len(counts)):
        members, seen = [prompts[index] for index in batch.tolist()], dict[str, Tensor]()
        hooked_logits(model.bridge, members, recording(node_hooks(n_layers), seen))
        for row, ids in enumerate(members):
            positions = torch.arange(len(ids), device=model.device)
            where = slots(positions, positions[-1])
            counts[where] += 1
            for layer in range(n_layers):
                sums.heads[layer, where] += seen[head_hook(layer)][row, positions]
                sums.mlps[layer, where] += seen[mlp_hook(layer)][row, positions]
    return Ablation(sums.heads / counts[:, None, None], sums.mlps / counts[:, None])
