"""A model in miniature: its wiring, with a few numbers for each node's difference from the corrupt run.

A unit's output is σ(a + b₁)(v + b₂) − σ(b₁)b₂, where a and v are linear in what it reads, so it is silent
until a difference reaches it. On edges a constant is added to that. Each *batch* of held-out pairs shifts the
biases and gains in its own way, and each pair has its own readout. The same code runs in torch, to be fitted,
and in numpy. Every array has a leading axis of nets, which are fitted side by side.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from truepatch.oracle.core.graph import Graph

Array = Any
"""Of numpy or of torch."""
Parameters = Mapping[str, Array]
Layout = Iterator[tuple[str, tuple[int, ...], float]]
"""Each parameter's name, its shape for one net, and the standard deviation that it starts with."""

_WIDTH, _HEAD_UNITS, _MLP_UNITS = 24, 3, 12
_EDGE_UNITS = 4
_TRAITS, _FEATURES, _SPREADS = 4, 16, 6


@dataclass(frozen=True)
class Backend:
    sigmoid: Callable[[Array], Array]
    concatenate: Callable[[Sequence[Array], int], Array]


NUMPY = Backend(lambda x: 0.5 + 0.5 * np.tanh(0.5 * x), np.concatenate)


@dataclass(frozen=True)
class Miniature:
    graph: Graph
    on_edges: bool
    backend: Backend = NUMPY

    def layout(self, n_batches: int, batch_size: int) -> Layout:
        yield from self._edge_layout() if self.on_edges else self._node_layout()
        yield "traits", (n_batches, 1, _TRAITS), 0.1
        yield "bent", (1, _WIDTH, _FEATURES), _WIDTH**-0.5
        yield "straight", (1, _WIDTH, _FEATURES + _SPREADS), 0.1
        yield "readout", (1, _FEATURES, 1), 0.02
        yield "pair_readout", (n_batches, _FEATURES, batch_size), 0.003

    def shortfalls(
        self, parameters: Parameters, members: Array, batches: Array, gaps: Array
    ) -> tuple[Array, Array]:
        """m(all) − m(circuit), and its expected magnitude, each as [net, batch, circuit, pair].

        `members` is [net or 1, batch, 1 + circuit, site], and its first circuit must be the whole model.
        `batches` are indices, and `gaps` [batch, pair] are their empty circuit's shortfalls.
        """
        traits = parameters["traits"][:, batches]
        last = (self._through_edges if self.on_edges else self._through_nodes)(parameters, members, traits)
        bent, straight = self.backend.sigmoid(2 * last @ parameters["bent"]), last @ parameters["straight"]
        features, spreads = 0.6 * bent + straight[..., :_FEATURES], 0.2 * straight[..., _FEATURES:]
        readout = parameters["readout"] * gaps[:, None] + parameters["pair_readout"][:, batches]
        mean = (features[:, :, :1] - features[:, :, 1:]) @ readout
        # What the readouts cannot explain still counts as error, and it vanishes at the whole model.
        unexplained = ((spreads[:, :, :1] - spreads[:, :, 1:]) ** 2).sum(-1)[..., None]
        return mean, (mean**2 + unexplained + 1e-8) ** 0.5

    def _units(self, parameters: Parameters, stage: int, traits: Array, gate: Array, value: Array) -> Array:
        count, sigmoid = gate.shape[-1], self.backend.sigmoid
        shifts = parameters[f"bias{stage}"] + traits @ parameters[f"shift{stage}"]
        of_gate, of_value, gain = (shifts[..., part * count : (part + 1) * count] for part in range(3))
        return (sigmoid(2 * (gate + of_gate)) * (value + of_value) - sigmoid(2 * of_gate) * of_value) * (
            1 + gain / 2
        )

    def _unit_layout(self, stage: int, count: int) -> Layout:
        yield f"bias{stage}", (1, 1, 3 * count), 0.5
        yield f"shift{stage}", (1, _TRAITS, 3 * count), 0.1

    def _sites_of_units(self) -> Iterator[np.ndarray]:
        """For each stage of the node track, each of its units' site."""
        n_heads = self.graph.n_heads
        for layer in range(self.graph.n_layers):
            first = layer * (n_heads + 1)
            heads, mlp = (
                np.arange(first, first + n_heads).repeat(_HEAD_UNITS),
                np.full(_MLP_UNITS, first + n_heads),
            )
            yield from [np.concatenate([heads, mlp])] if self.graph.parallel else [heads, mlp]

    def _node_layout(self) -> Layout:
        yield "input", (1, 1, _WIDTH), 1
        for stage, sites in enumerate(self._sites_of_units()):
            yield f"gate{stage}", (_WIDTH, len(sites)), _WIDTH**-0.5
            yield f"value{stage}", (_WIDTH, len(sites)), _WIDTH**-0.5
            yield f"write{stage}", (len(sites), _WIDTH), 0.03
            yield from self._unit_layout(stage, len(sites))

    def _through_nodes(self, parameters: Parameters, members: Array, traits: Array) -> Array:
        """The units read and write one narrow stream."""
        stream = parameters["input"] + 0 * members[..., :1]
        for stage, sites in enumerate(self._sites_of_units()):
            gate, value = (_times(stream, parameters[f"{name}{stage}"]) for name in ("gate", "value"))
            units = self._units(parameters, stage, traits, gate, value) * members[..., sites]
            stream = stream + _times(units, parameters[f"write{stage}"])
        return stream - parameters["input"]

    def _edge_layout(self) -> Layout:
        for number, stage in enumerate(self.graph.stages):
            is_last, is_mlp = number == 2 * self.graph.n_layers, number % 2
            outputs = _WIDTH if is_last else _EDGE_UNITS * (1 + is_mlp)
            yield f"edges{number}", (stage.n_receivers, outputs, _EDGE_UNITS, stage.n_senders), 0.1
            if not is_last:
                count = _EDGE_UNITS * (1 if is_mlp else self.graph.n_heads)
                yield from self._unit_layout(number, count)
                yield f"own{number}", (1, 1, count), 0
                yield f"own_shift{number}", (1, _TRAITS, count), 0

    def _through_edges(self, parameters: Parameters, members: Array, traits: Array) -> Array:
        """Each edge is a small matrix. A head's queries and keys drive its gate."""
        graph, nets, (batches, circuits) = self.graph, len(traits), members.shape[1:3]
        flat = members.reshape(len(members), batches * circuits, -1)
        states = 0 * traits[:, :1, :, :1] + 0 * flat[:, :, :_EDGE_UNITS, None] + 1  # [net, row, unit, sender]
        of_head = np.arange(graph.n_heads) * graph.n_groups // graph.n_heads
        for number, stage in enumerate(graph.stages):
            passed = flat[..., stage.span].reshape(len(flat), -1, *stage.shape).swapaxes(1, 2)
            sent = passed[:, :, :, None] * states[:, None, :, :, : stage.n_senders]
            weights = parameters[f"edges{number}"]
            inputs = sent.reshape(*sent.shape[:3], -1) @ weights.reshape(*weights.shape[:3], -1).swapaxes(
                2, 3
            )
            inputs = inputs.swapaxes(1, 2)  # [net, row, receiver, output]
            if number == 2 * graph.n_layers:
                break
            if number % 2:
                gate, value = inputs[..., :_EDGE_UNITS], inputs[..., _EDGE_UNITS:]
            else:
                gate = inputs[:, :, : graph.n_heads] + inputs[:, :, graph.n_heads + of_head]
                value = inputs[:, :, graph.n_heads + graph.n_groups + of_head]
            gate, value = (part.reshape(nets, batches, circuits, -1) for part in (gate, value))
            # Where the prompts' lengths differ, a node differs from the corrupt run whatever it is sent.
            own = parameters[f"own{number}"] + traits @ parameters[f"own_shift{number}"]
            units = own + self._units(parameters, number, traits, gate, value)
            by_node = units.reshape(nets, batches * circuits, -1, _EDGE_UNITS).swapaxes(2, 3)
            states = self.backend.concatenate([states, by_node], 3)
        return inputs.reshape(nets, batches, circuits, -1)


def _times(rows: Array, matrices: Array) -> Array:
    """[net, batch, circuit, in] × [net, in, out], as one product for each net."""
    return (rows.reshape(len(rows), -1, rows.shape[-1]) @ matrices).reshape(*rows.shape[:-1], -1)
