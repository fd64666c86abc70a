"""Zero and mean ablation of heads and MLPs."""

from collections.abc import Iterator, Sequence
from typing import Literal

import torch
from torch import Tensor

from truepatch.oracle.engine.budget import Budget, within_memory
from truepatch.oracle.engine.fast.nodes import FastNodes
from truepatch.oracle.engine.fast.runs import run_whole
from truepatch.oracle.engine.hooks.nodes import HookedNodes
from truepatch.oracle.engine.hooks.runs import hooked_logits, node_hooks, recording
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.engine.shared.interventions import Ablation, Batch, slots
from truepatch.oracle.engine.shared.metrics import Metric
from truepatch.oracle.engine.shared.precision import at_least_float32
from truepatch.tasks.pair import TokenizedPair

Lesion = Literal["zero", "mean"]


class LesionPatcher(Patcher):
    """Gates act on the clean run."""

    def __init__(
        self,
        model: Model,
        pairs: Sequence[TokenizedPair],
        lesion: Lesion | Ablation,
        metric: str | Metric = "logit-difference",
        kept_batches: int = 0,
    ) -> None:
        super().__init__(model, pairs, "clean", kept_batches=kept_batches, metric=metric)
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
    return (
        _zeros(model, prompts) if lesion == "zero" else within_memory(model, lambda: _means(model, prompts))
    )


def _zeros(model: Model, prompts: Sequence[Sequence[int]]) -> Ablation:
    shape = model.shape
    heads, mlps = (
        torch.zeros(shape.n_layers, max(map(len, prompts)), *width, dtype=model.dtype, device=model.device)
        for width in ((shape.n_heads, shape.d_head), (shape.d_model,))
    )
    return Ablation(heads, mlps)


@torch.no_grad()
def _means(model: Model, prompts: Sequence[Sequence[int]]) -> Ablation:
    zeros = _zeros(model, prompts)
    heads, mlps = at_least_float32(zeros.heads), at_least_float32(zeros.mlps)
    counts = torch.zeros_like(mlps[0, :, 0])
    for batch in Budget(model).split_pairs(torch.arange(len(prompts)), len(counts)):
        for z, mlp in _site_values(model, [prompts[index] for index in batch.tolist()]):
            positions = torch.arange(z.shape[1], device=model.device)
            where = slots(positions, positions[-1])
            counts[where] += 1
            heads[:, where] += z
            mlps[:, where] += mlp
    return Ablation((heads / counts[:, None, None]).to(model.dtype), (mlps / counts[:, None]).to(model.dtype))


def _site_values(model: Model, prompts: Sequence[Sequence[int]]) -> Iterator[tuple[Tensor, Tensor]]:
    """For each prompt, z and the MLP's output as [layer, position, …]."""
    if model.weights is None:
        names, seen = node_hooks(model.hooked("nodes")), dict[str, Tensor]()
        hooked_logits(model.bridge, prompts, recording(names, seen))
        z, mlp = (torch.stack([seen[name] for name in names[kind::2]]) for kind in (0, 1))
        return ((z[:, row, : len(ids)], mlp[:, row, : len(ids)]) for row, ids in enumerate(prompts))
    layers, _ = run_whole(model.weights, prompts)
    model.passes.forward += len(prompts)
    z, mlp = torch.stack([layer.z for layer in layers]), torch.stack([layer.mlp for layer in layers])
    return ((z[:, -len(ids) :, 0, row], mlp[:, -len(ids) :, 0, row]) for row, ids in enumerate(prompts))
