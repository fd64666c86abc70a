"""Other tools' graphs: the JSON of MIB and EAP-IG, Edge Pruning's list of edges, and ACDC's drawing.

MIB gives each head a key and a value input of its own, where ours belong to a group of heads. So a
group's edge is written as one for each of its heads, with an equal share of its score; and they are read as
their sum, or of logits the largest, which is in the circuit if any of them is.
"""

import logging
import math
import operator
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.oracle.claims.handed_in import HandedIn, find_models, first_of_group, rename_edge
from truepatch.records.tracks import Track, canonical_name
from truepatch.records.tracks.edges import INPUT, LOGITS, MAX_EDGES, Graph, split_edge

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

_ENDS = dict.fromkeys(("embed", "embeds", "tok_embeds", "token_embeds"), INPUT) | {"resid_post": LOGITS}
_POSITIONS = "pos_embeds"
"""They are the same in both runs, so their edges carry nothing."""

_NAME = r'"[^"\n]{1,200}"|<[^<>\n]{1,200}>|(?<![\w.])[\w.]{1,200}'
_DOT_EDGE = re.compile(rf"({_NAME})\s*->\s*({_NAME})")
_DOT = re.compile(r"^\s*(?:strict\s+)?digraph\b", re.IGNORECASE | re.MULTILINE)
_HOOK = re.compile(r"blocks\.(\d+)\.(?:attn\.)?hook_(\w+)(?:\[.*?(\d*)\])?")
_HEAD = re.compile(r"a(\d+)\.(\d+)(?:_([qkv]))?")


@dataclass
class _Part:
    """The file's nodes or its edges."""

    names: list[str]
    scores: dict[str, float] = field(default_factory=dict)
    circuit: list[str] = field(default_factory=list)

    @property
    def is_scored(self) -> bool:
        return any(self.scores.values())


def looks_like_graph(document: Any) -> bool:
    keys = {key.strip().lower() for key in document} if isinstance(document, dict) else set()
    of_a_table = set() if "cfg" in keys else {"score", "effects"}
    return bool(keys & {"cfg", "nodes", "edges"}) and not keys & {"scores", "circuit", *of_a_table}


def read_graph(document: Mapping[str, Any], track: Track | None) -> HandedIn:
    """Read the part that is named as the track; by default the edges, unless only the nodes have scores."""
    graph, marker = _read_cfg(document.get("cfg")), document.get(_OURS)
    nodes, edges = _read_part(document, "nodes"), _read_part(document, "edges")
    is_node_mask = _is_node_mask(nodes, edges)
    if track:
        key = track.name
    elif isinstance(marker, dict) and edges.names:
        key = str(marker.get("track"))
    else:
        key = (
            "nodes"
            if is_node_mask or (nodes.is_scored and not edges.is_scored) or not edges.names
            else "edges"
        )
    part, sites = (nodes, graph.senders[1:]) if key == "nodes" else (edges, [e.name for e in graph.edges])
    if unknown := sorted({*part.names} - {*sites, INPUT, LOGITS}):
        raise TruepatchError(f'{name_some(unknown)}: not in the model that "cfg" describes. {_REMEDY}')
    claim = HandedIn(
        circuit=part.circuit,
        models=find_models({key: value for key, value in document.items() if key not in ("nodes", "edges")}),
        is_parallel=_flag(document["cfg"].get("parallel_attn_mlp")),
        renumber=first_of_group,
    )
    if not part.is_scored:
        if not part.circuit:
            raise TruepatchError(f"none of its {key} has a score or is in the graph. Check --track.")
        return claim
    # Until a circuit is chosen, those tools mark nothing as in the graph; earlier versions marked everything.
    if len(part.circuit) in (0, len(sites)):
        claim = replace(claim, circuit=None)
    scores = {name: part.scores.get(name, 0.0) for name in sites}
    if bad := [name for name, score in scores.items() if not math.isfinite(score)]:
        raise TruepatchError(f"the score of {name_some(bad)} is NaN or infinite. Give a number.")
    if not _is_absolute(document, is_node_mask, [*scores.values()]):
        # Scores are ranked by magnitude, so the least becomes 0. What the file leaves out is less still.
        least = min(part.scores.values()) - (1 if len(part.scores) < len(sites) else 0)
        scores = {name: score - least if name in part.scores else 0.0 for name, score in scores.items()}
        return replace(claim, scores=scores, combine=max)
    # Those tools multiply corrupt − clean by the metric's gradient, so the sign is ours only for a loss. The
    # edges into the logits add up to about the whole gap, which is positive; so do the nodes, or more.
    total = sum(score for name, score in scores.items() if part is nodes or name.endswith(LOGITS))
    if marker is None and total < 0:
        log.warning("The scores add up against the answer, so they were negated. F, S and M are the same.")
        scores = {name: -score for name, score in scores.items()}
    return replace(claim, scores=scores)


def _read_cfg(cfg: Any) -> Graph:
    sizes = [_number(cfg.get(key)) if isinstance(cfg, dict) else None for key in ("n_layers", "n_heads")]
    whole = [int(size) for size in sizes if size and size.is_integer() and 0 < size <= _MAX_SIZE]
    if len(whole) < len(sizes):
        raise TruepatchError(f'"cfg" lacks a whole number for n_layers or n_heads. {_REMEDY}')
    graph = Graph(whole[0], whole[1], whole[1], _flag(cfg.get("parallel_attn_mlp", False)) is True)
    if graph.n_edges > _MAX_UNGROUPED:
        raise TruepatchError(
            f"its graph has {graph.n_edges:,} edges, and the limit is {_MAX_UNGROUPED:,}. Give its "
            "nodes' scores as plain JSON or CSV."
        )
    return graph


def _read_part(document: Mapping[str, Any], key: str) -> _Part:
    """Read the nodes or the edges. The input and the logits are no sites, so they are only checked."""
    if not isinstance(given := document.get(key, {}), dict):
        raise TruepatchError(f'"{key}" is not an object from names to entries. {_REMEDY}')
    part = _Part([*map(canonical_name, given)])
    if twice := [name for name, count in Counter(part.names).items() if count > 1]:
        raise TruepatchError(f"{name_some(twice)} is given twice. Keep one.")
    masks = apart if isinstance(apart := document.get("neurons"), dict) else {}
    for name, (spelling, raw) in zip(part.names, given.items(), strict=True):
        entry = raw if isinstance(raw, dict) else {"in_graph": raw}  # as nodes were in earlier versions
        score, is_in = _number(entry.get("score", 0)), _flag(entry.get("in_graph", False))
        if score is None or is_in is None or not entry.keys() & {"score", "in_graph"}:
            raise TruepatchError(
                f'{name_some([name])} needs a number as "score" and true or false as "in_graph". {_REMEDY}'
            )
        if name != LOGITS:
            _refuse_neurons(
                name, entry.get("neurons", masks.get(spelling)), entry.get("neurons_scores"), is_in
            )
        if name in (INPUT, LOGITS):
            continue
        if "score" in entry and not (key == "nodes" and math.isnan(score)):
            part.scores[name] = score
        if is_in:
            part.circuit.append(name)
    return part


def _refuse_neurons(name: str, mask: Any, scores: Any, is_in: bool) -> None:
    """Refuse EAP-IG's neurons, which are the coordinates of a node's output, unless they say nothing."""
    is_partial = isinstance(mask, list) and not all(mask) and (is_in or any(mask))
    if is_partial or (isinstance(scores, list) and any(abs(_number(score) or 0) > 0 for score in scores)):
        raise TruepatchError(
            f'{name_some([name])} has "neurons" that keep or score single coordinates of its output, and no '
            'track has such sites. Remove "neurons" and "neurons_scores" to score whole nodes and edges, or '
            'give an MLP\'s hidden neurons as plain JSON, such as {"m0.n7": 0.4, …}.'
        )


def _is_absolute(document: Mapping[str, Any], is_node_mask: bool, scores: Sequence[float]) -> bool:
    """Tell effects, which are ranked by magnitude, from a mask's logits, which are ranked by value.

    MIB leaves that to a flag, so the file need not say. Scores that are not plainly effects are refused.
    """
    if "absolute" in document:
        if (stated := _flag(document["absolute"])) is None:
            raise TruepatchError(f'"absolute" is neither true nor false. {_SAY_WHICH}')
        return stated
    if _OURS in document or min(scores) >= 0:
        return True
    if is_node_mask:
        return False
    sizes = np.abs(scores) / np.abs(scores).max()  # so that no square overflows
    mean, rms = sizes.mean(), np.sqrt(np.square(sizes).mean())
    if np.median(sizes) > _MEDIAN_TO_MEAN * mean or mean > _MEAN_TO_RMS * rms:
        raise TruepatchError(
            "some scores are negative and few are near 0, so they may be a mask's logits and not "
            f"effects. {_SAY_WHICH}"
        )
    return True


def _is_node_mask(nodes: _Part, edges: _Part) -> bool:
    """Tell Matryoshka attribution's file of nodes, in which each edge has the lesser of its ends' logits."""
    inner = nodes.scores
    ends = ((*edge[:2], score) for name, score in edges.scores.items() if (edge := split_edge(name)))
    between = [(score, min(inner[a], inner[b])) for a, b, score in ends if a in inner and b in inner]
    return any(score for score, _ in between) and all(math.isclose(*both, rel_tol=1e-6) for both in between)


def _number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _flag(value: Any) -> bool | None:
    return bool(value) if value in (0, 1) else None


def graph_document(
    graph: Graph, d_model: int, about: Mapping[str, Any], sites: Sequence[str], scores: Any, named: Any
) -> dict[str, Any]:
    """Write a claim on all the edges or all the nodes. An edge between two named nodes is in the graph."""
    members = {name for name, is_named in zip(sites, named, strict=True) if is_named}
    score_of = {} if scores is None else dict(zip(sites, scores.tolist(), strict=True))
    inside = members | {INPUT, LOGITS} if graph.senders[1] in sites else set()
    edges, ends = {}, {LOGITS}
    for edge in replace(graph, n_groups=graph.n_heads).edges:
        ours = rename_edge(edge.name, graph, first_of_group)
        shares = graph.n_heads // graph.n_groups if edge.port in ("k", "v") else 1
        if is_in := ours in members or {edge.sender, edge.node} <= inside:
            ends |= {edge.sender, edge.node}
        edges[edge.name] = {"score": score_of.get(ours, 0.0) / shares, "in_graph": is_in}
    return {
        "cfg": {
            "n_layers": graph.n_layers,
            "n_heads": graph.n_heads,
            "parallel_attn_mlp": graph.parallel,
            "d_model": d_model,
        },
        "nodes": {
            name: {"in_graph": name in ends} | ({"score": score_of[name]} if name in score_of else {})
            for name in (*graph.senders, LOGITS)
        },
        "edges": edges,
        _OURS: dict(about),
    }


def is_edge_list(document: Any) -> bool:
    def is_edge(item: Any) -> bool:
        return isinstance(item, list | tuple) and len(item) == 2 and all(isinstance(end, str) for end in item)

    return isinstance(document, list) and bool(document) and all(map(is_edge, document))


def read_edge_list(edges: Sequence[Sequence[str]]) -> HandedIn:
    """Read pairs of sender and receiver. Edge Pruning's `a3.h1.k` is the key of the second group of heads."""
    circuit = [
        f"{_ENDS.get(sender, sender)}->{_ENDS.get(receiver, receiver)}"
        for sender, receiver in edges
        if sender != _POSITIONS
    ]
    if not any(edge.startswith(INPUT) for edge in circuit):
        log.warning("No edge leaves the embedding, so the circuit sees nothing of the clean prompt.")
    return HandedIn(circuit=circuit, renumber=operator.mul)


def is_dot(text: str) -> bool:
    return bool(_DOT.search(text[:2000]))


def read_dot(text: str) -> HandedIn:
    """Read ACDC's drawing. It also has the steps inside a head or an MLP, which are not edges."""
    edges = []
    for found in _DOT_EDGE.finditer(text):
        (sender, port), (node, receiver_port) = (
            _acdc_node(name.strip('"').strip("<>")) for name in found.groups()
        )
        if port or sender == node or node == INPUT:
            continue
        if ".h" in node and not receiver_port:
            raise TruepatchError(
                f"{quote(found[0])} does not say if it enters the query, the key or the value. "
                "Draw the graph again with remove_qkv=False."
            )
        edges.append([sender, f"{node}<{receiver_port}>" if receiver_port else node])
    if not edges:
        raise TruepatchError("the graph has no edges. Give the .gv file that ACDC wrote.")
    return replace(read_edge_list(edges), renumber=first_of_group)


def _acdc_node(name: str) -> tuple[str, str]:
    """Return our name for a short name or a hook's, and the port if it is a head's input."""
    if head := _HEAD.fullmatch(name):
        return f"a{head[1]}.h{head[2]}", head[3] or ""
    if "embed" in name:
        return _POSITIONS if "pos" in name else INPUT, ""
    if not (hook := _HOOK.fullmatch(name)):
        return _ENDS.get(name, name), ""
    layer, kind, index = hook.groups()
    if kind.startswith("resid"):
        return INPUT if kind == "resid_pre" else LOGITS, ""
    if kind.startswith("mlp"):
        return f"m{layer}", ""
    return f"a{layer}.h{index}", kind[0] if kind.endswith("_input") else ""
