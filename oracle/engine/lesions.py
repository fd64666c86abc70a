"""Zero and mean ablation of nodes."""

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
    length = max(map(len, prompts))
    return Ablation(
        [torch.zeros(length, *shape, dtype=model.dtype, device=model.device) for shape in model.node_shapes]
    )


@torch.no_grad()
def _means(model: Model, prompts: Sequence[Sequence[int]]) -> Ablation:
    sums = [*map(at_least_float32, _zeros(model, prompts).values)]
    counts = sums[0].new_zeros(len(sums[0]))
    for batch in Budget(model).split_pairs(torch.arange(len(prompts)), len(counts)):
        for values in _site_values(model, [prompts[index] for index in batch.tolist()]):
            positions = torch.arange(len(values[0]), device=model.device)
            where = slots(positions, positions[-1])
            counts[where] += 1
            for total, value in zip(sums, values, strict=True):
                total[where] += value
    return Ablation([(total.movedim(0, -1) / counts).movedim(-1, 0).to(model.dtype) for total in sums])


def _site_values(model: Model, prompts: Sequence[Sequence[int]]) -> Iterator[list[Tensor]]:
    """Yield each prompt's values, as [position, …] for each of the model's `node_shapes`."""
    if model.weights is None:
        names, seen = node_hooks(model.hooked("nodes")), dict[str, Tensor]()
        hooked_logits(model.bridge, prompts, recording(names, seen))
        return ([seen[name][row, : len(ids)] for name in names] for row, ids in enumerate(prompts))
    layers, _ = run_whole(model.weights, prompts)
    model.passes.forward += len(prompts)
    values = [value for layer in layers for value in (layer.z, layer.mlp)]
    return ([value[-len(ids) :, 0, row] for value in values] for row, ids in enumerate(prompts))
