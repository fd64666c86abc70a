"""The rest of the model, for many single patches. Each joins one batch at the place where it enters."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import torch
from jaxtyping import Float, Int
from torch import Tensor

from truepatch.oracle.engine.fast.layers import Stream, attend, mlp, project, written
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.shared.prediction import Prediction


@dataclass(frozen=True)
class Entering:
    """Some patches, each of one pair, as what they add to the stream."""

    stage: int
    """2l after layer l's attention, and 2l + 1 after its MLP."""
    change: Float[Tensor, "position patch 1 d_model"]
    pairs: Int[Tensor, "patch"]

    def __getitem__(self, rows: slice) -> "Entering":
        return Entering(self.stage, self.change[:, rows], self.pairs[rows])


def resumed(runs: PairedRuns, patches: Iterable[Entering], size: int) -> Iterator[Prediction]:
    """[patch, 1], in batches of `size`. `patches` come in the order of their stages."""
    waiting, room = [], size
    for entering in patches:
        start = 0
        while start < len(entering.pairs):
            waiting.append(entering[start : start + room])
            start, room = start + room, room - len(waiting[-1].pairs)
            if not room:
                yield _finished(runs, waiting)
                waiting, room = [], size
    if waiting:
        yield _finished(runs, waiting)


def _finished(runs: PairedRuns, patches: list[Entering]) -> Prediction:
    weights, pairs = runs.weights, torch.cat([entering.pairs for entering in patches])
    # In a parallel block the MLP cannot see the heads, so both enter at the later stage.
    by_stage = {stage: [*own] for stage, own in groupby(patches, lambda p: p.stage | weights.shape.parallel)}

    def joined(stream: Stream, stage: int, unpatched: Stream) -> Stream:
        if stage not in by_stage:
            return stream
        length = len(stream)
        new = [unpatched[-length:, 0, own.pairs, None] + own.change[-length:] for own in by_stage[stage]]
        return torch.cat([stream, *new], dim=1)

    stream = runs.embedded[:, :0, :1]
    for layer, (block, cache) in enumerate(zip(weights.blocks, runs.layers, strict=True)):
        block_input = stream[-runs.positions_read(layer) :]
        if stream.shape[1]:
            stream = written(block, _z(runs, layer, stream, pairs[: stream.shape[1]])).add_(block_input)
        stream = joined(stream[-len(block_input) :], 2 * layer, cache.after_attention)
        if stream.shape[1]:
            output = mlp(block, block_input if weights.shape.parallel else stream)
            stream = block.mlp_outlet(output).add_(stream)
        stream = joined(stream, 2 * layer + 1, cache.after_block)
    return runs.predict(stream[-1])


def _z(runs: PairedRuns, layer: int, stream: Stream, pairs: Int[Tensor, "patch"]) -> Tensor:
    """Patches of one pair share its past. Those of several each get a copy."""
    if runs.embedded.shape[2] == 1:
        return runs.z_of(layer, stream, runs.positions_read(layer))
    block, past = runs.weights.blocks[layer], runs.layers[layer].past
    projections = project(runs.weights, block, stream.transpose(1, 2), runs.positions_read(layer))
    return attend(block, projections, runs.window.of_pairs(pairs), past.of_pairs(pairs))[0].transpose(1, 2)
