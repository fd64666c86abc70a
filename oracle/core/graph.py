"""The edge track's graph: which senders reach which receivers, and in what order its edges are listed."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.core.sites import INPUT, LOGITS, Edge, node_sites

MAX_EDGES = 850_000


@dataclass(frozen=True)
class Stage:
    """Receivers that read the same senders. Their edges are consecutive, as [receiver, sender]."""

    start: int
    n_receivers: int
    n_senders: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.n_receivers * self.n_senders)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_receivers, self.n_senders


@dataclass(frozen=True)
class Graph:
    n_layers: int
    n_heads: int
    n_groups: int
    """Heads of one group share a key and a value input, which is named after the first of them."""
    parallel: bool
    """Whether an MLP reads its block's input, and so not the heads of its own layer."""

    @cached_property
    def senders(self) -> tuple[str, ...]:
        return (INPUT, *(site.name for site in node_sites(self.n_layers, self.n_heads)))

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """Each layer's attention (queries, keys, values) and then its MLP; last, the logits."""
        shapes = []
        for layer in range(self.n_layers):
            earlier = self.first_sender(layer)
            shapes.append((self.n_heads + 2 * self.n_groups, earlier))
            shapes.append((1, earlier if self.parallel else earlier + self.n_heads))
        shapes.append((1, len(self.senders)))
        starts = np.cumsum([0, *(receivers * senders for receivers, senders in shapes)]).tolist()
        return tuple(Stage(start, *shape) for start, shape in zip(starts, shapes, strict=False))

    @property
    def n_edges(self) -> int:
        return int(self.stages[-1].span.stop)

    @cached_property
    def edges(self) -> tuple[Edge, ...]:
        return tuple(
            Edge(layer, head, sender=sender, port=port)
            for number, stage in enumerate(self.stages)
            for layer, head, port in self._receivers(number)
            for sender in self.senders[: stage.n_senders]
        )

    def first_sender(self, layer: int) -> int:
        """The index of the layer's first head, which is also how many senders come before it."""
        return 1 + layer * (self.n_heads + 1)

    def reaching_logits(self, is_open: Flags) -> Flags:
        """[sender]: those from which a path of open edges leads to the logits."""
        reaches = np.zeros(len(self.senders), dtype=bool)
        for number, stage in reversed(list(enumerate(self.stages))):
            rows = is_open[stage.span].reshape(stage.shape)[self.inputs_of(reaches, number)]
            reaches[: stage.n_senders] |= rows.any(axis=0)
        return reaches

    def reached_by_input(self, is_open: Flags) -> Flags:
        """[sender]: those to which a path of open edges leads from the input."""
        reached: Flags = np.arange(len(self.senders)) == 0
        for number, stage in enumerate(self.stages[:-1]):
            rows: Flags = is_open[stage.span].reshape(stage.shape) @ reached[: stage.n_senders]
            layer, is_mlp = divmod(number, 2)
            start = self.first_sender(layer)
            if is_mlp:
                reached[start + self.n_heads] = rows[0]
            else:
                groups = rows[self.n_heads :].reshape(2, -1).any(axis=0).repeat(self.n_heads // self.n_groups)
                reached[start : start + self.n_heads] = rows[: self.n_heads] | groups
        return reached

    def strongest_among(self, nodes: Collection[str], values: Floats, for_each_node: int) -> list[int]:
        """The largest of `values` [edge] that join `nodes`, the input and the logits.

        Each node's largest way in and way out are added, so that none is left loose.
        """
        ends, edges = {*nodes, INPUT, LOGITS}, self.edges
        order = np.argsort(-np.abs(values), kind="stable").tolist()
        among = [index for index in order if {edges[index].sender, edges[index].node} <= ends]
        ways_out = {edges[index].sender: index for index in reversed(among)}
        ways_in = {edges[index].node: index for index in reversed(among)}
        return sorted({*among[: for_each_node * len(nodes)], *ways_out.values(), *ways_in.values()})

    def inputs_of(self, nodes: Flags, stage: int) -> Flags:
        """[receiver] of a stage: those that feed one of `nodes` [sender]. The logits always count."""
        layer, is_mlp = divmod(stage, 2)
        if layer == self.n_layers:
            return np.ones(1, dtype=bool)
        of_layer = nodes[self.first_sender(layer) : self.first_sender(layer + 1)]
        groups = of_layer[:-1].reshape(self.n_groups, -1).any(axis=1)
        return of_layer[-1:] if is_mlp else np.concatenate([of_layer[:-1], groups, groups])

    def _receivers(self, stage: int) -> Iterator[tuple[int, int | None, str]]:
        layer, is_mlp = divmod(stage, 2)
        if is_mlp or layer == self.n_layers:
            yield layer, None, "mlp" if is_mlp else LOGITS
            return
        for port in "qkv":
            step = 1 if port == "q" else self.n_heads // self.n_groups
            yield from ((layer, head, port) for head in range(0, self.n_heads, step))
