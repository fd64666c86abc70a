"""Many single patches: run exactly in shared batches, or all screened at about the cost of a few.

The screen is exact where a patch enters, and linear after that.
With Δ the change that a patch makes to the stream, g the metric's gradient there, and σ the stream's standard
deviation,

    estimate = Σ over positions of Δ · g
    risk     = Σ over positions of (‖Δ‖ / σ)² × (σ‖g‖ + a share of the largest σ‖g‖ at any position)

The risk has the scale of the second-order term that the estimate leaves out. The share is for saturation: a
position that nothing attends to has no gradient, until a patch draws attention to it. An edge's Δ is its
receiver's, run exactly.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Protocol

import torch
from jaxtyping import Float, Int
from torch import Tensor

from truepatch.oracle.core.effects import Flags
from truepatch.oracle.engine.fast.layers import Stream, attend, mlp, project, written
from truepatch.oracle.engine.fast.runs import PairedRuns, run_unpatched
from truepatch.oracle.engine.shared.precision import at_least_float32
from truepatch.oracle.engine.shared.prediction import Prediction

Read = Callable[[Prediction], Tensor]
Screened = Float[Tensor, "2 site pair"]
"""The estimated change in the metric, and the risk."""

_SATURATED_SHARE = 0.3


class Singles(Protocol):
    """Some pairs' unpatched runs, from which each site of a kind can be patched alone."""

    base: Prediction

    def screen(self, read: Read, batch_size: int) -> Screened:
        """Estimate what every patch does to the metric that `read` gives."""

    def run_alone(self, wanted: Flags, batch_size: int) -> Iterator[Prediction]:
        """Run the cells of `wanted` [site, pair] that are set, row after row."""


@dataclass(frozen=True)
class Slope:
    """At one place where a branch joins the stream."""

    gradient: Stream
    curvature: Float[Tensor, "position 1 pair"]

    @classmethod
    def at(cls, stream: Stream, gradient: Stream) -> "Slope":
        gradient, spread = at_least_float32(gradient), at_least_float32(stream.detach()).std(-1)
        sensitivity = gradient.norm(dim=-1) * spread
        return cls(gradient, (sensitivity + _SATURATED_SHARE * sensitivity.amax(0)) / spread.square())

    def of(self, change: Stream) -> Screened:
        change, length = at_least_float32(change), len(change)
        return self.joined((change * self.gradient[-length:]).sum(-1), change.square().sum(-1))

    def joined(self, products: Tensor, squares: Tensor) -> Screened:
        """From Δ · g and ‖Δ‖², each [position, site, pair]."""
        return torch.stack([products.sum(0), (squares * self.curvature[-len(squares) :]).sum(0)])


def slopes_of(runs: PairedRuns, read: Read) -> list[Slope]:
    """After each layer's attention, and then after its MLP."""
    with torch.enable_grad():
        start = runs.embedded.detach().requires_grad_()
        layers = run_unpatched(runs.weights, start, runs.window, [cache.past for cache in runs.layers])
        places = [stream for layer in layers for stream in (layer.after_attention, layer.after_block)]
        gradients = torch.autograd.grad(read(runs.predict(places[-1][-1])).sum(), places)
    return [Slope.at(stream, gradient) for stream, gradient in zip(places, gradients, strict=True)]


@dataclass(frozen=True)
class Entering:
    """Some patches, each of one pair, as what they add to the stream."""

    stage: int
    """2l after layer l's attention, and 2l + 1 after its MLP."""
    change: Float[Tensor, "position patch 1 d_model"]
    pairs: Int[Tensor, "patch"]

    def __getitem__(self, rows: slice) -> "Entering":
        return Entering(self.stage, self.change[:, rows], self.pairs[rows])


def resume(runs: PairedRuns, patches: Iterable[Entering], size: int) -> Iterator[Prediction]:
    """Run the rest of the model on `patches`, which are in the order of their stages. Yield [size, 1]."""
    waiting, room = [], size
    for entering in patches:
        start = 0
        while start < len(entering.pairs):
            waiting.append(entering[start : start + room])
            start, room = start + room, room - len(waiting[-1].pairs)
            if not room:
                yield _finish(runs, waiting)
                waiting, room = [], size
    if waiting:
        yield _finish(runs, waiting)


def _finish(runs: PairedRuns, patches: list[Entering]) -> Prediction:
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
