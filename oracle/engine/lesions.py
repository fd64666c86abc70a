"""Zero and mean ablation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from truepatch.oracle.engine.budget import Budget, within_memory
from truepatch.oracle.engine.fast.circuits import NodeCircuits
from truepatch.oracle.engine.fast.nodes import FastNodes
from truepatch.oracle.engine.fast.runs import embed_whole, run_whole
from truepatch.oracle.engine.hooks.runs import INPUT_HOOK, HookedNodes, hooked_logits, node_hooks, recording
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


class LesionCircuits(LesionPatcher):
    """On the fast path only. Its gates are 0 or 1, and a node that is ablated is not run."""

    def _new_batch(self, pairs: Sequence[TokenizedPair]) -> Batch:
        assert self._model.weights is not None
        return NodeCircuits(self._model.weights, pairs, "clean", self._model.passes, self._ablation)


def ablation_of(
    model: Model, pairs: Sequence[TokenizedPair], lesion: Lesion, with_embedding: bool = False
) -> Ablation:
    """Return the nodes' zeros, or their means over both prompts of all pairs."""
    prompts = [ids for pair in pairs for ids in (pair.clean_ids, pair.corrupt_ids)]
    if lesion == "zero":
        shapes = [*model.node_shapes, *([(model.shape.d_model,)] if with_embedding else [])]
        values = [torch.zeros(max(map(len, prompts)), *shape) for shape in shapes]
    else:
        read = partial(_read_nodes, model, with_embedding)
        values = within_memory(model, lambda: average_by_slot(model, prompts, read))
    values = [by_slot.to(model.device, model.dtype) for by_slot in values]
    return Ablation(values[:-1], embedding=values[-1]) if with_embedding else Ablation(values)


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


def _read_nodes(model: Model, with_embedding: bool, prompts: Prompts) -> Iterator[list[Tensor]]:
    """Yield each prompt's values, as [position, …] for each of `node_shapes`, and any embedding."""
    if model.weights is None:
        names, seen = node_hooks(model.hooked("nodes")), dict[str, Tensor]()
        names += [INPUT_HOOK] if with_embedding else []
        hooked_logits(model.bridge, prompts, recording(names, seen))
        return ([seen[name][row, : len(ids)] for name in names] for row, ids in enumerate(prompts))
    layers, _ = run_whole(model.weights, prompts)
    model.passes.forward += len(prompts)
    values = [value for layer in layers for value in (layer.z, layer.mlp)]
    values += [embed_whole(model.weights, prompts)] if with_embedding else []
    return ([value[-len(ids) :, 0, row] for value in values] for row, ids in enumerate(prompts))
