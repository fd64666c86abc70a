"""The edge track: which senders reach which receivers, and in what order those edges are listed."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truepatch.records.tracks.nodes import NODES, node_sites
from truepatch.records.tracks.track import Effort, Grid, Site, Track

Flags = NDArray[np.bool_]

INPUT, LOGITS = "input", "logits"
MAX_EDGES = 850_000

_RECEIVER = re.compile(r"(.+?)(?:[ ._]?<?([qkv])>?)?")
_ARROW = re.compile(r"\s*(?:->|→)\s*")


@dataclass(frozen=True, kw_only=True)
class Edge(Site):
    """One sender's part in one receiver's input. `layer` and `head` are the receiver's."""

    sender: str
    """`input`, or a node's name."""
    port: str
    """`q`, `k`, `v`, `mlp` or `logits`."""

    @property
    def node(self) -> str:
        """The node that receives, or "logits"."""
        return LOGITS if self.port == LOGITS else super().name

    @property
    def receiver(self) -> str:
        return self.node if self.head is None else f"{self.node}<{self.port}>"

    @property
    def name(self) -> str:
        return f"{self.sender}->{self.receiver}"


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

    @classmethod
    def of(cls, names: Sequence[str]) -> "Graph | None":
        """Return the graph of which these are all the edges, or None if they are other sites."""
        if not names[-1].endswith(f"->{LOGITS}"):
            return None
        into_mlp = names.index(f"{INPUT}->m0")
        n_heads = sum(name.endswith("<q>") for name in names[:into_mlp])
        n_layers = int(names[-1].removeprefix("m").partition("->")[0]) + 1
        return cls(n_layers, n_heads, (into_mlp - n_heads) // 2, names[into_mlp + 1] != "a0.h0->m0")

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

    def strongest_among(
        self, nodes: Collection[str], values: NDArray[np.float64], for_each_node: int
    ) -> list[int]:
        """Return the edges with the largest `values` that join `nodes`, the input and the logits.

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


@lru_cache(maxsize=4096)  # a graph's edges have few ends between them
def canonical_receiver(spelling: str) -> str:
    """Return `a8.h6<v>` for `8.6v` or `L8H6.v`."""
    if not (parts := _RECEIVER.fullmatch(spelling.strip().lower())):
        return spelling
    return (NODES.spell(parts[1]) or parts[1]) + (f"<{parts[2]}>" if parts[2] else "")


@lru_cache(maxsize=4096)
def _spell_sender(text: str) -> str | None:
    return INPUT if text == INPUT else NODES.spell(text)


def split_edge(name: str) -> tuple[str, str, str] | None:
    """Return an edge's sender, the node that it enters and any port of a head; or None for another site."""
    sender, arrow, receiver = name.partition("->")
    node, _, port = receiver.removesuffix(">").partition("<")
    return (sender, node, port) if arrow else None


@lru_cache(maxsize=4)
def _list_names(graph: Graph) -> tuple[str, ...]:
    return tuple(edge.name for edge in graph.edges)


class Edges(Track):
    name, unit, axes = "edges", "edge", ("sender", "receiver")
    about = "connections between heads and MLPs"
    patcher = "truepatch.oracle.engine.edge_patcher:EdgePatcher"
    circuit_patcher = "truepatch.oracle.engine.circuit_patcher:EdgeCircuitPatcher"
    uses = ("circuits", "heads", "options", "screening")
    # An edge oracle costs a hundred times a node oracle's work for each pair.
    is_large, oracle_pairs, shard_pairs, timed_sites = True, 16, 1, 1024
    search = Effort(1350, 1, 8, 0.2, largest_swapped=30, candidates=10, rounds=3, swap_pairs=32)

    def spell(self, text: str) -> str | None:
        if len(ends := _ARROW.split(text.strip().lower())) != 2:
            return None
        sender = _spell_sender(ends[0])
        return sender and f"{sender}->{canonical_receiver(ends[1])}"

    def cell(self, name: str) -> tuple[str, str]:
        sender, _, receiver = name.partition("->")
        return sender, receiver

    def map(self, names: Sequence[str]) -> Grid:
        senders = {name: self.node_of(name) for name in names}
        cells = {node: NODES.cell(node) for node in {*senders.values()}} | {INPUT: ("in", "MLP")}
        note = "A cell adds up the magnitudes of the edges that leave it; the embedding has the lowest row."
        return Grid.of({name: cells[node] for name, node in senders.items()}, NODES.axes, note)

    def node_of(self, name: str) -> str:
        return name.partition("->")[0]

    def summarise(self, names: Sequence[str]) -> dict[str, Any]:
        graph = Graph.of(names)
        assert graph is not None
        return {"graph": asdict(graph)}

    def expand(self, fields: Mapping[str, Any]) -> Sequence[str]:
        return _list_names(Graph(**fields["graph"]))

    def count(self, fields: Mapping[str, Any]) -> int:
        return Graph(**graph).n_edges if (graph := fields.get("graph")) else 0


EDGES = Edges()
