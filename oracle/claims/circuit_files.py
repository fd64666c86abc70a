"""Circuits of edges as Edge Pruning and ACDC write them, in our names."""

import logging
import re
from collections.abc import Sequence
from typing import Any

from truepatch.base.errors import TruepatchError, quote
from truepatch.oracle.claims.claim import Claim
from truepatch.oracle.claims.graph_file import GraphClaim
from truepatch.oracle.claims.handed_in import HandedIn
from truepatch.records.tracks.edges import INPUT, LOGITS, Graph

log = logging.getLogger(__name__)

_ENDS = dict.fromkeys(("embed", "embeds", "tok_embeds", "token_embeds"), INPUT) | {"resid_post": LOGITS}
_POSITIONS = "pos_embeds"
"""They are the same in both runs, so their edges carry nothing."""
_OF_A_GROUP = re.compile(r"(?<=\.h)(\d{1,4})(?=\.[kv]\Z)")

_NAME = r'"[^"\n]{1,200}"|<[^<>\n]{1,200}>|(?<![\w.])[\w.]{1,200}'
_DOT_EDGE = re.compile(rf"({_NAME})\s*->\s*({_NAME})")
_DOT = re.compile(r"^\s*(?:strict\s+)?digraph\b", re.IGNORECASE | re.MULTILINE)
_HOOK = re.compile(r"blocks\.(\d+)\.(?:attn\.)?hook_(\w+)(?:\[.*?(\d*)\])?")
_HEAD = re.compile(r"a(\d+)\.(\d+)(?:_([qkv]))?")


class _NumberedByGroup(HandedIn):
    """Edge Pruning's `a3.h1.k` is the key of the second group of heads, and not of the second head."""

    def regroup(self, sites: Sequence[str]) -> Claim:
        size = graph.n_heads // graph.n_groups if (graph := Graph.of(sites)) else 1
        return Claim(
            circuit=[_OF_A_GROUP.sub(lambda n: str(int(n[1]) * size), str(e)) for e in self.circuit or ()]
        )


def is_edge_list(document: Any) -> bool:
    def is_edge(item: Any) -> bool:
        return isinstance(item, list | tuple) and len(item) == 2 and all(isinstance(end, str) for end in item)

    return isinstance(document, list) and bool(document) and all(map(is_edge, document))


def edge_list_claim(edges: Sequence[Sequence[str]], source: object) -> HandedIn:
    """Each is [sender, receiver]."""
    circuit = [
        f"{_ENDS.get(sender, sender)}->{_ENDS.get(receiver, receiver)}"
        for sender, receiver in edges
        if sender != _POSITIONS
    ]
    if not any(edge.startswith(INPUT) for edge in circuit):
        log.warning(
            "%s: no edge leaves the embedding, so the circuit sees nothing of the clean prompt.", source
        )
    return _NumberedByGroup(circuit=circuit)


def is_dot(text: str) -> bool:
    return bool(_DOT.search(text[:2000]))


def dot_claim(text: str, source: object) -> HandedIn:
    """ACDC also draws the steps inside a head or an MLP, which are not edges."""
    edges = []
    for found in _DOT_EDGE.finditer(text):
        (sender, port), (node, receiver_port) = (
            _acdc_node(name.strip('"').strip("<>")) for name in found.groups()
        )
        if port or sender == node or node == INPUT:
            continue
        if ".h" in node and not receiver_port:
            raise TruepatchError(
                f"{source}: {quote(found[0])} does not say if it enters the query, the key or the value. "
                "Draw the graph again with remove_qkv=False."
            )
        edges.append([sender, f"{node}<{receiver_port}>" if receiver_port else node])
    if not edges:
        raise TruepatchError(f"{source}: the graph has no edges. Give the .gv file that ACDC wrote.")
    return GraphClaim(circuit=edge_list_claim(edges, source).circuit)


def _acdc_node(name: str) -> tuple[str, str]:
    """Our name for it, and for a head's input the port. It is a short name, or a hook's with its index."""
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
    return f"a{layer}.h{index}", kind[0] * kind.endswith("_input")
