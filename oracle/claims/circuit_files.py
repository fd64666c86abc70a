"""Circuits of edges as Edge Pruning and ACDC write them, in our names."""

import logging
import operator
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from truepatch.base.errors import TruepatchError, quote
from truepatch.oracle.claims.handed_in import HandedIn, first_of_group
from truepatch.records.tracks.edges import INPUT, LOGITS

log = logging.getLogger(__name__)

_ENDS = dict.fromkeys(("embed", "embeds", "tok_embeds", "token_embeds"), INPUT) | {"resid_post": LOGITS}
_POSITIONS = "pos_embeds"
"""They are the same in both runs, so their edges carry nothing."""

_NAME = r'"[^"\n]{1,200}"|<[^<>\n]{1,200}>|(?<![\w.])[\w.]{1,200}'
_DOT_EDGE = re.compile(rf"({_NAME})\s*->\s*({_NAME})")
_DOT = re.compile(r"^\s*(?:strict\s+)?digraph\b", re.IGNORECASE | re.MULTILINE)
_HOOK = re.compile(r"blocks\.(\d+)\.(?:attn\.)?hook_(\w+)(?:\[.*?(\d*)\])?")
_HEAD = re.compile(r"a(\d+)\.(\d+)(?:_([qkv]))?")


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
