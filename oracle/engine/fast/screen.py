"""Every single patch of some pairs at about the cost of a few: exact where it enters, and linear after that.

With Δ the change that a patch makes to the stream, g the metric's gradient there, and σ the stream's standard
deviation,

    estimate = Σ over positions of Δ · g
    risk     = Σ over positions of (‖Δ‖ / σ)² × (σ‖g‖ + a share of the largest σ‖g‖ at any position)

The risk has the scale of the second-order term that the estimate leaves out. The share is for saturation: a
position that nothing attends to has no gradient, until a patch draws attention to it. An edge's Δ is its
receiver's, run exactly.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.core.effects import Flags
from truepatch.oracle.engine.fast.edges import FastEdges
from truepatch.oracle.engine.fast.layers import Stream
from truepatch.oracle.engine.fast.resume import Entering, resumed
from truepatch.oracle.engine.fast.runs import PairedRuns, run_unpatched
from truepatch.oracle.engine.fast.single_edges import HeadResponses, mlp_response
from truepatch.oracle.engine.shared.precision import at_least_float32
from truepatch.oracle.engine.shared.prediction import Prediction

Read = Callable[[Prediction], Tensor]
Screened = Float[Tensor, "2 site pair"]
"""The estimated change in the metric, and the risk."""

_SATURATED_SHARE = 0.3


@dataclass(frozen=True)
class _Slope:
    """At one place where a branch joins the stream."""

    gradient: Stream
    curvature: Float[Tensor, "position 1 pair"]

    @classmethod
    def at(cls, stream: Stream, gradient: Stream) -> "_Slope":
        gradient, spread = at_least_float32(gradient), at_least_float32(stream.detach()).std(-1)
        sensitivity = gradient.norm(dim=-1) * spread
        return cls(gradient, (sensitivity + _SATURATED_SHARE * sensitivity.amax(0)) / spread.square())

    def of(self, change: Stream) -> Screened:
        change, length = at_least_float32(change), len(change)
        return self.joined((change * self.gradient[-length:]).sum(-1), change.square().sum(-1))

    def joined(self, products: Tensor, squares: Tensor) -> Screened:
        """From Δ · g and ‖Δ‖², each [position, site, pair]."""
        return torch.stack([products.sum(0), (squares * self.curvature[-len(squares) :]).sum(0)])


def slopes_of(runs: PairedRuns, read: Read) -> list[_Slope]:
    """After each layer's attention, and then after its MLP."""
    with torch.enable_grad():
        start = runs.embedded.detach().requires_grad_()
        layers = run_unpatched(runs.weights, start, runs.window, [cache.past for cache in runs.layers])
        places = [stream for layer in layers for stream in (layer.after_attention, layer.after_block)]
        gradients = torch.autograd.grad(read(runs.predict(places[-1][-1])).sum(), places)
    return [_Slope.at(stream, gradient) for stream, gradient in zip(places, gradients, strict=True)]


def screen_nodes(runs: PairedRuns, read: Read) -> Screened:
    return torch.cat(
        [slope.of(runs.lone_changes(stage)) for stage, slope in enumerate(slopes_of(runs, read))], 1
    )


def run_nodes_alone(runs: PairedRuns, wanted: Flags, batch_size: int) -> Iterator[Prediction]:
    """The cells of `wanted` [site, pair] that are set, row after row."""

    def entering() -> Iterator[Entering]:
        for layer, of_layer in enumerate(np.split(wanted, len(runs.layers))):
            for stage, cells in enumerate((of_layer[:-1], of_layer[-1:]), 2 * layer):
                if cells.any():
                    sites, pairs = torch.from_numpy(np.argwhere(cells).T).to(runs.embedded.device)
                    yield Entering(stage, runs.lone_changes(stage)[:, sites, pairs, None], pairs)

    return resumed(runs, entering(), batch_size)


def screen_edges(batch: FastEdges, read: Read, senders_at_once: int) -> Screened:
    runs, graph = batch.runs, batch.graph
    slopes, found = slopes_of(runs, read), []
    for number, stage in enumerate(graph.stages):
        layer, is_mlp = divmod(number, 2)
        by_senders = []  # each [2, receiver, sender, pair]
        for part in batch.lone_differences[: stage.n_senders].split(senders_at_once):
            differences = part.permute(2, 0, 1, 3)
            if layer == graph.n_layers:  # exact
                change = read(runs.predict((runs.layers[-1].after_block + differences)[-1])) - read(runs.base)
                by_senders.append(torch.stack([change, torch.zeros_like(change)])[:, None])
            elif is_mlp:
                by_senders.append(slopes[number].of(mlp_response(runs, layer, differences))[:, None])
            else:
                by_senders.append(
                    torch.cat(list(_of_heads(batch, layer, differences, slopes[number])), dim=1)
                )
        found.append(torch.cat(by_senders, dim=2).flatten(1, 2))
    return torch.cat(found, dim=1)


def _of_heads(batch: FastEdges, layer: int, differences: Stream, slope: _Slope) -> Iterator[Tensor]:
    """[2, receiver, sender, pair], for some receivers at a time."""
    weights, graph = batch.runs.weights, batch.graph
    heads = HeadResponses(batch.runs, graph, layer, differences)
    if not weights.has_plain_outlets:
        for receiver in range(graph.stages[2 * layer].n_receivers):
            yield slope.of(heads.change(receiver, np.arange(differences.shape[1])))[:, None]
        return
    # Δ = Δz·W_O is d_model wide. Taking g and the norm back through W_O keeps all of it d_head wide.
    for port in range(3):
        units = graph.n_groups if port else graph.n_heads
        w_o = at_least_float32(weights.w_o(layer)).reshape(units, -1, weights.shape.d_model)
        z = at_least_float32(heads.z_changes(port)).flatten(3).unflatten(3, (units, -1))
        through = torch.einsum("udm,tpm->tpud", w_o, slope.gradient[-len(z) :, 0])
        products = (z * through[:, None]).sum(-1)
        squares = (torch.einsum("tspud,ude->tspue", z, w_o @ w_o.mT) * z).sum(-1)
        by_receiver = (part.permute(0, 3, 1, 2).flatten(1, 2) for part in (products, squares))
        yield slope.joined(*by_receiver).unflatten(1, (units, -1))
