"""The graph for methods: its edges by receiver, and a claim on either track from their strengths."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from truepatch import Subject
from truepatch.methods.harness.subject import model_of, track_of
from truepatch.oracle.core.effects import Floats
from truepatch.records.tracks import EDGES
from truepatch.records.tracks.edges import Graph
from truepatch.records.tracks.track import Site


def graph_of(subject: Subject) -> Graph:
    return model_of(subject).graph


def on_edges(subject: Subject) -> bool:
    return track_of(subject) is EDGES


def senders(graph: Graph) -> NDArray[np.int_]:
    """[edge]: each one's sender, as an index into `graph.senders`."""
    return np.concatenate([np.tile(np.arange(stage.n_senders), stage.n_receivers) for stage in graph.stages])


def by_site(subject: Subject, strengths: Floats) -> Floats:
    """Turn the edges' strengths into the sites' scores. A node's is the sum over the edges that leave it."""
    if on_edges(subject):
        return strengths
    return np.bincount(senders(graph_of(subject)), strengths)[1:].astype(float)


@dataclass(frozen=True)
class Receiver:
    edges: list[int]
    """Indices among the sites, from the earliest sender on."""
    nodes: frozenset[str]
    """What it feeds: one node or "logits", or all the heads that share a key or a value."""


def receivers(subject: Subject) -> list[Receiver]:
    """In the order of computation."""
    graph, edges, found = graph_of(subject), subject.edges, []
    group_size = graph.n_heads // graph.n_groups
    for _, group in groupby(range(len(edges)), key=lambda index: edges[index].receiver):
        indices = list(group)
        edge = edges[indices[0]]
        nodes = {edge.node}
        if edge.head is not None and edge.port != "q":
            nodes = {Site(edge.layer, edge.head + offset).name for offset in range(group_size)}
        found.append(Receiver(indices, frozenset(nodes)))
    return found
