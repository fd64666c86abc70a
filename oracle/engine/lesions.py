"""Zero and mean ablation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from truepatch.oracle.engine.budget import Budget, within_memory
from truepatch.oracle.engine.fast.nodes import FastNodes
from truepatch.oracle.engine.fast.runs import run_whole
from truepatch.oracle.engine.hooks.runs import HookedNodes, hooked_logits, node_hooks, recording
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.engine.shared.interventions import Ablation, Batch, slots
from truepatch.oracle.engine.shared.metrics import Metric
from truepatch.oracle.engine.shared.precision import at_least_float32
from truepatch.tasks.pair import TokenizedPair

Lesion = Literal["zero", "mean"]
Prompts = Sequence[Sequence[int]]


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
    """Return the nodes' zeros, or their means over both prompts of all pairs."""
    prompts = [ids for pair in pairs for ids in (pair.clean_ids, pair.corrupt_ids)]
    if lesion == "zero":
        length = max(map(len, prompts))
        values = [torch.zeros(length, *shape) for shape in model.node_shapes]
    else:
        values = within_memory(model, lambda: average_by_slot(model, prompts, partial(_read_nodes, model)))
    return Ablation([by_slot.to(model.device, model.dtype) for by_slot in values])


@torch.no_grad()
def average_by_slot(
    model: Model, prompts: Prompts, read: Callable[[Prompts], Iterable[Sequence[Tensor]]]
) -> list[Tensor]:
    """Return some values' means over prompts that are aligned at their last token, in `Ablation`'s slots.

    `read` runs a batch, and gives each prompt's values as [position, …].
    """
    counts, sums = torch.zeros(max(map(len, prompts)), device=model.device), list[Tensor]()
    for batch in split_prompts(model, prompts):
        for values in read(batch):
            sums = sums or [
                at_least_float32(value.new_zeros(len(counts), *value.shape[1:])) for value in values
            ]
            positions = torch.arange(len(values[0]), device=model.device)
            where = slots(positions, positions[-1])
            counts[where] += 1
            for total, value in zip(sums, values, strict=True):
                total[where] += value
    return [(total.movedim(0, -1) / counts).movedim(-1, 0) for total in sums]


def split_prompts(model: Model, prompts: Prompts) -> Iterator[Prompts]:
    for batch in Budget(model).split_pairs(torch.arange(len(prompts)), max(map(len, prompts))):
        yield [prompts[index] for index in batch.tolist()]


def _read_nodes(model: Model, prompts: Prompts) -> Iterator[list[Tensor]]:
    """Yield each prompt's values, as [position, …] for each of the model's `node_shapes`."""
    if model.weights is None:
        names, seen = node_hooks(model.hooked("nodes")), dict[str, Tensor]()
        hooked_logits(model.bridge, prompts, recording(names, seen))
        return ([seen[name][row, : len(ids)] for name in names] for row, ids in enumerate(prompts))
    layers, _ = run_whole(model.weights, prompts)
    model.passes.forward += len(prompts)
    values = [value for layer in layers for value in (layer.z, layer.mlp)]
    return ([value[-len(ids) :, 0, row] for value in values] for row, ids in enumerate(prompts))
