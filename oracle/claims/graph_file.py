"""The graph JSON of MIB and EAP-IG (`Graph.to_json`): `cfg`, and `nodes` and `edges` by name.

Those tools give each head a key and a value input of its own, where ours belong to a group of heads. So a
group's edge is written as one for each of its heads, with an equal share of its score; and they are read as
their sum, or of logits the largest, which is in the circuit if any of them is.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from truepatch.base.errors import TruepatchError, name_some
from truepatch.oracle.claims.claim import Claim
from truepatch.oracle.claims.handed_in import HandedIn
from truepatch.oracle.claims.stated_model import find_models
from truepatch.records.tracks import EDGES, NODES, Track, canonical_name
from truepatch.records.tracks.edges import INPUT, LOGITS, MAX_EDGES, Graph

log = logging.getLogger(__name__)

_OURS = "truepatch"
"""A key that `export` adds, and that those tools pass over."""
_MAX_SIZE = 1024
_MAX_UNGROUPED = 2 * MAX_EDGES
_REMEDY = "Write it again with `Graph.to_json`."
_SAY_WHICH = (
    'Add "absolute": false beside "cfg" to rank them by value, as Matryoshka attribution does, or '
    '"absolute": true to rank them by magnitude, as EAP does.'
)
_MEDIAN_TO_MEAN, _MEAN_TO_RMS = 0.5, 0.55
"""Most sites do nearly nothing and a few do much, so the magnitudes of effects keep under these ratios.

The logits in the committed records of Matryoshka attribution do not, wherever their 0 is put.
"""

Entries = dict[str, tuple[float | None, bool]]
"""By name: a score if it has one, and whether it is in the circuit."""


@dataclass(frozen=True)
class GraphClaim(HandedIn):
    """The file does not say which heads share their keys and values. The oracle's graph does."""

    combine: Callable[[list[float]], float] = sum

    def regroup(self, sites: Sequence[str]) -> Claim:
        """Take the edges into the key or the value of any head of a group as the group's."""
        if (graph := Graph.of(sites)) is None:
            return self
        shared_name, scores = _shared_names(graph), defaultdict[str, list[float]](list)
        for name, score in (self.scores or {}).items():
            scores[shared_name(name)].append(score)
        circuit = self.circuit and [*dict.fromkeys(shared_name(str(name)) for name in self.circuit)]
        return Claim({name: self.combine(own) for name, own in scores.items()} or None, circuit)


def looks_like_graph(document: Any) -> bool:
    keys = {key.strip().lower() for key in document} if isinstance(document, dict) else set()
    of_a_table = set() if "cfg" in keys else {"score", "effects"}
    return bool(keys & {"cfg", "nodes", "edges"}) and not keys & {"scores", "circuit", *of_a_table}


def graph_claim(document: Mapping[str, Any], path: Path, track: Track | None) -> GraphClaim:
    """Read the edges' claim, or the nodes' if the edges have no scores of their own."""
    cfg, marker = document.get("cfg"), document.get(_OURS)
    graph = _graph(cfg, path)
    nodes, edges = (_entries(document.get(key, {}), key, path) for key in ("nodes", "edges"))
    _refuse_neurons(document, nodes, path)
    is_node_mask = _is_node_mask(nodes, edges)
    if track is None:
        of_nodes = (
            marker.get("track") == NODES.name
            if isinstance(marker, dict)
            else is_node_mask or (_is_scored(nodes) and not _is_scored(edges))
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
    claim = GraphClaim(
        models=find_models({key: value for key, value in document.items() if key not in ("nodes", "edges")}),
        is_parallel=_flag(document["cfg"].get("parallel_attn_mlp")),
    )
    if not _is_scored(entries):
        if not circuit:
            raise TruepatchError(
                f"{path}: none of its {track.name} has a score or is in the graph. Check --track."
            )
        return replace(claim, circuit=circuit)
    # Until a circuit is chosen, those tools mark nothing as in the graph; earlier versions marked everything.
    claim = replace(claim, circuit=circuit if 0 < len(circuit) < len(sites) else None)
    given = _select_scores(entries)
    scores = {name: given.get(name, 0.0) for name in sites}
    if bad := [name for name, score in scores.items() if not math.isfinite(score)]:
        raise TruepatchError(f"{path}: the score of {name_some(bad)} is NaN or infinite. Give a number.")
    if not _is_absolute(document, is_node_mask, [*scores.values()], path):
        # Scores are ranked by magnitude, so the least becomes 0. What the file leaves out is less still.
        least = min(given.values()) - (1 if len(given) < len(sites) else 0)
        scores = {name: score - least if name in given else 0.0 for name, score in scores.items()}
        return replace(claim, scores=scores, combine=max)
    if marker is None and _is_reversed(scores, track):
        log.warning(
            "%s: the scores add up against the answer, so they were negated. F, S and M are the same.", path
        )
        scores = {name: -score for name, score in scores.items()}
    return replace(claim, scores=scores)


def _is_absolute(
    document: Mapping[str, Any], is_node_mask: bool, scores: Sequence[float], path: Path
) -> bool:
    """Tell effects, which are ranked by magnitude, from a mask's logits, which are ranked by value.

    MIB leaves that to a flag, so the file need not say. Scores that are not plainly effects are refused.
    """
    if "absolute" in document:
        if (stated := _flag(document["absolute"])) is None:
            raise TruepatchError(f'{path}: "absolute" is neither true nor false. {_SAY_WHICH}')
        return stated
    if _OURS in document or min(scores) >= 0:
        return True
    if is_node_mask:
        return False
    sizes = np.abs(scores) / np.abs(scores).max()  # so that no square overflows
    mean, rms = sizes.mean(), np.sqrt(np.square(sizes).mean())
    if np.median(sizes) > _MEDIAN_TO_MEAN * mean or mean > _MEAN_TO_RMS * rms:
        raise TruepatchError(
            f"{path}: some scores are negative and few are near 0, so they may be a mask's logits and not "
            f"effects. {_SAY_WHICH}"
        )
    return True


def _is_node_mask(nodes: Entries, edges: Entries) -> bool:
    """Tell Matryoshka attribution's file of nodes, in which each edge has the lesser of its ends' logits."""
    inner = {name: score for name, score in _select_scores(nodes).items() if name not in (INPUT, LOGITS)}
    ends = (
        (*name.partition("<")[0].partition("->")[::2], own) for name, own in _select_scores(edges).items()
    )
    between = [(score, min(inner[a], inner[b])) for a, b, score in ends if a in inner and b in inner]
    return any(score for score, _ in between) and all(math.isclose(*both, rel_tol=1e-6) for both in between)


def _refuse_neurons(document: Mapping[str, Any], nodes: Entries, path: Path) -> None:
    """Refuse EAP-IG's neurons, which are the coordinates of a node's output, unless they say nothing."""
    apart = document.get("neurons")
    for (given, entry), (name, (_, is_in)) in zip(
        document.get("nodes", {}).items(), nodes.items(), strict=True
    ):
        fields = entry if isinstance(entry, dict) else {}
        mask = fields.get("neurons", apart.get(given) if isinstance(apart, dict) else None)
        scores = fields.get("neurons_scores")
        is_partial = isinstance(mask, list) and not all(mask) and (is_in or any(mask))
        is_scored = isinstance(scores, list) and any(abs(_number(score) or 0) > 0 for score in scores)
        if name != LOGITS and (is_partial or is_scored):
            raise TruepatchError(
                f'{path}: {name_some([name])} has "neurons" that keep or score single coordinates of its '
                'output, and no track has such sites. Remove "neurons" and "neurons_scores" to score whole '
                'nodes and edges, or give an MLP\'s hidden neurons as plain JSON, such as {"m0.n7": 0.4, …}.'
            )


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
        is_unscored = "score" not in entry or (kind == "nodes" and math.isnan(score))
        entries[name] = (None if is_unscored else score, is_in)
    return entries


def _number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _flag(value: Any) -> bool | None:
    return bool(value) if value in (0, 1) else None


def _select_scores(entries: Entries) -> dict[str, float]:
    return {name: score for name, (score, _) in entries.items() if score is not None}


def _is_scored(entries: Entries) -> bool:
    return any(score for score, _ in entries.values())


def _is_reversed(scores: Mapping[str, float], track: Track) -> bool:
    """Those tools multiply corrupt − clean by the metric's gradient, so the sign is ours only for a loss.

    The edges into the logits add up to about the whole gap, which is positive; so do the nodes, or more.
    """
    return sum(score for name, score in scores.items() if track == NODES or name.endswith(LOGITS)) < 0
