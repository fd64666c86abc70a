"""The graph JSON of MIB and EAP-IG (`Graph.to_json`): `cfg`, and `nodes` and `edges` by name.

Those tools give each head a key and a value input of its own, where ours belong to a group of heads. So a
group's edge is written as one for each of its heads, with an equal share of its score; and they are read as
their sum, which is in the circuit if any of them is.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, name_some
from truepatch.oracle.claims.claim import Claim
from truepatch.oracle.core.graph import MAX_EDGES, Graph
from truepatch.oracle.core.sites import INPUT, LOGITS, canonical_name
from truepatch.records.tracks import EDGES, NODES, Track

log = logging.getLogger(__name__)

_OURS = "truepatch"
"""A key that `export` adds, and that those tools pass over."""
_MAX_SIZE = 1024
_MAX_UNGROUPED = 2 * MAX_EDGES
_REMEDY = "Write it again with `Graph.to_json`."

Entries = dict[str, tuple[float, bool]]
"""By name: a score, and whether it is in the circuit."""


class GraphClaim(Claim):
    """The file does not say which heads share their keys and values. The oracle's graph does."""

    def grouped(self, graph: Graph) -> Claim:
        """Edges into the key or the value of any head of a group, as the group's."""
        shared_name, scores = _shared_names(graph), defaultdict[str, float](float)
        for name, score in (self.scores or {}).items():
            scores[shared_name(name)] += score
        circuit = self.circuit and [*dict.fromkeys(shared_name(str(name)) for name in self.circuit)]
        return Claim(scores or None, circuit)


def looks_like_graph(document: Any) -> bool:
    keys = {key.strip().lower() for key in document} if isinstance(document, dict) else set()
    return bool(keys & {"cfg", "nodes", "edges"}) and not keys & {"scores", "circuit"}


def stated_model(document: Mapping[str, Any]) -> Any:
    return document[_OURS].get("model") if isinstance(document.get(_OURS), dict) else None


def graph_claim(document: Mapping[str, Any], path: Path, track: Track | None) -> Claim:
    """The edges' claim; or the nodes', if only they have scores. What the file leaves out scores 0."""
    graph = _graph(document.get("cfg"), path)
    nodes, edges = (_entries(document.get(key, {}), key, path) for key in ("nodes", "edges"))
    if track is None:
        marker = document.get(_OURS)
        of_nodes = (
            marker.get("track") == NODES.name
            if isinstance(marker, dict)
            else _is_scored(nodes) and not _is_scored(edges)
        )
        track = NODES if of_nodes or not edges else EDGES
    if track == NODES:
        sites, entries = (
            graph.senders[1:],
            {k: entry for k, entry in nodes.items() if k not in (INPUT, LOGITS)},
        )
    else:
        sites, entries = tuple(edge.name for edge in graph.edges), edges
    if unknown := sorted(entries.keys() - set(sites)):
        raise TruepatchError(
            f'{path}: {name_some(unknown)}: not in the model that "cfg" describes. {_REMEDY}'
        )
    circuit = [name for name, (_, is_in) in entries.items() if is_in]
    if not _is_scored(entries):
        if not circuit:
            raise TruepatchError(
                f"{path}: none of its {track.name} has a score or is in the graph. Check --track."
            )
        return GraphClaim(circuit=circuit)
    scores = {name: entries.get(name, (0.0, False))[0] for name in sites}
    if _OURS not in document and _is_reversed(scores, track):
        log.warning(
            "%s: the scores add up against the answer, so they were negated. F, S and M are the same.", path
        )
        scores = {name: -score for name, score in scores.items()}
    # Until a circuit is chosen, those tools mark nothing as in the graph; earlier versions marked everything.
    return GraphClaim(scores, circuit if 0 < len(circuit) < len(sites) else None)


def _shared_names(graph: Graph) -> Callable[[str], str]:
    size = graph.n_heads // graph.n_groups
    receivers = {
        f"a{layer}.h{head}<{port}>": f"a{layer}.h{head - head % size}<{port}>"
        for layer in range(graph.n_layers)
        for head in range(graph.n_heads)
        for port in "kv"
    }

    def shared_name(name: str) -> str:
        sender, arrow, receiver = name.partition("->")
        return sender + arrow + receivers.get(receiver, receiver)

    return shared_name


def graph_document(
    graph: Graph, d_model: int, about: Mapping[str, Any], sites: Sequence[str], scores: Any, named: Any
) -> dict[str, Any]:
    """`sites` are all the edges or all the nodes. For nodes, an edge is in the graph if both its ends are."""
    members = {name for name, is_named in zip(sites, named, strict=True) if is_named}
    score_of = {} if scores is None else dict(zip(sites, scores.tolist(), strict=True))
    size, shared_name = graph.n_heads // graph.n_groups, _shared_names(graph)
    graph = replace(graph, n_groups=graph.n_heads)
    if about["track"] == NODES.name:
        inside = members | {INPUT, LOGITS}
        members = {edge.name for edge in graph.edges if {edge.sender, edge.node} <= inside}
    else:
        members = {edge.name for edge in graph.edges if shared_name(edge.name) in members}
        score_of = {
            edge.name: score_of.get(shared_name(edge.name), 0.0) / (size if edge.port in ("k", "v") else 1)
            for edge in graph.edges
        }
        inside = {end for edge in graph.edges if edge.name in members for end in (edge.sender, edge.node)}
    return {
        "cfg": {
            "n_layers": graph.n_layers,
            "n_heads": graph.n_heads,
            "parallel_attn_mlp": graph.parallel,
            "d_model": d_model,
        },
        "nodes": {
            name: {"in_graph": name in inside or name == LOGITS}
            | ({"score": score_of[name]} if name in score_of else {})
            for name in (*graph.senders, LOGITS)
        },
        "edges": {
            edge.name: {"score": score_of.get(edge.name, 0.0), "in_graph": edge.name in members}
            for edge in graph.edges
        },
        _OURS: dict(about),
    }


def _graph(cfg: Any, path: Path) -> Graph:
    sizes = [_number(cfg.get(key)) if isinstance(cfg, dict) else None for key in ("n_layers", "n_heads")]
    whole = [int(size) for size in sizes if size and size.is_integer() and 0 < size <= _MAX_SIZE]
    if len(whole) < len(sizes):
        raise TruepatchError(f'{path}: "cfg" lacks a whole number for n_layers or n_heads. {_REMEDY}')
    graph = Graph(whole[0], whole[1], whole[1], _flag(cfg.get("parallel_attn_mlp", False)) is True)
    if graph.n_edges > _MAX_UNGROUPED:
        raise TruepatchError(
            f"{path}: its graph has {graph.n_edges:,} edges, and the limit is {_MAX_UNGROUPED:,}. Give its "
            "nodes' scores as plain JSON or CSV."
        )
    return graph


def _entries(given: Any, kind: str, path: Path) -> Entries:
    if not isinstance(given, dict):
        raise TruepatchError(f'{path}: "{kind}" is not an object from names to entries. {_REMEDY}')
    names, entries = [canonical_name(name) for name in given], {}
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise TruepatchError(f"{path}: {name_some(twice)} is given twice. Keep one.")
    for name, raw in zip(names, given.values(), strict=True):
        entry = raw if isinstance(raw, dict) else {"in_graph": raw}  # as nodes were in earlier versions
        score, is_in = _number(entry.get("score", 0)), _flag(entry.get("in_graph", False))
        if score is None or is_in is None or not entry.keys() & {"score", "in_graph"}:
            raise TruepatchError(
                f'{path}: {name_some([name])} needs a number as "score" and true or false as '
                f'"in_graph". {_REMEDY}'
            )
        entries[name] = (0.0 if kind == "nodes" and math.isnan(score) else score, is_in)  # NaN marks no score
    return entries


def _number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _flag(value: Any) -> bool | None:
    return bool(value) if value in (0, 1) else None


def _is_scored(entries: Entries) -> bool:
    return any(score for score, _ in entries.values())


def _is_reversed(scores: Mapping[str, float], track: Track) -> bool:
    """Those tools multiply corrupt − clean by the metric's gradient, so the sign is ours only for a loss.

    The edges into the logits add up to about the whole gap, which is positive; so do the nodes, or more.
    """
    return sum(score for name, score in scores.items() if track == NODES or name.endswith(LOGITS)) < 0
