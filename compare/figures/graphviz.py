"""A circuit to be drawn, and its Graphviz text."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from math import inf

from truepatch.base.errors import printable
from truepatch.records.tracks.edges import INPUT, split_edge
from truepatch.records.tracks.nodes import parse_node

# Okabe and Ito's colours, which colour-blind readers can tell apart. An MLP and the logits have no port.
PORT_COLOURS = {"q": "#0072B2", "k": "#E69F00", "v": "#009E73", "": "#555555"}

_UNSCORED_WEIGHT = 0.1


@dataclass(frozen=True)
class Circuit:
    title: str
    caption: str
    scores: Mapping[str, float | None]
    """By the names of its nodes and its edges, in any mix."""

    @property
    def links(self) -> list[tuple[str, str, str, float]]:
        """Each edge's sender, receiver and port, and its score over the largest, from −1 to 1."""
        edges = {ends: score for name, score in self.scores.items() if (ends := split_edge(name))}
        largest = max((abs(score or 0) for score in edges.values()), default=0) or 1
        return [(*ends, _UNSCORED_WEIGHT if own is None else own / largest) for ends, own in edges.items()]

    @property
    def rows(self) -> list[list[str]]:
        """Its nodes and the ends of its edges, in the order of computation. A layer's heads share a row."""
        names = dict.fromkeys(end for name in self.scores for end in (split_edge(name) or [name])[:2])
        return [[*row] for _, row in groupby(sorted(names, key=_place), lambda name: _place(name)[:2])]

    def label(self, node: str) -> str:
        return node if (score := self.scores.get(node)) is None else f"{node}\n{score:+.2g}"


def _place(name: str) -> tuple[float, bool, int]:
    if (node := parse_node(name)) is None:
        return -1 if name == INPUT else inf, False, 0
    return node.layer, node.name == f"m{node.layer}", node.head or 0


def as_dot(circuit: Circuit) -> str:
    heading, rows = f"{printable(circuit.title)}\n{circuit.caption}", circuit.rows
    lines = [
        "digraph circuit {",
        f"  graph [rankdir=BT, labelloc=t, label={_quote(heading)}];",
        "  node [shape=box, style=rounded];",
        *(f"  {_quote(node)} [label={_quote(circuit.label(node))}];" for row in rows for node in row),
        *(f"  {{rank=same; {' '.join(map(_quote, row))}}}" for row in rows),
    ]
    for sender, receiver, port, weight in circuit.links:
        style = [f'color="{PORT_COLOURS[port]}"', f"penwidth={0.5 + 4 * abs(weight):.2f}"]
        if weight < 0:
            style.append("style=dashed")
        if port:
            style.append(f"label={port}")
        lines.append(f"  {_quote(sender)} -> {_quote(receiver)} [{', '.join(style)}];")
    if not circuit.links and len(rows) > 1:  # only edges put rows in order
        lines.append(f"  {' -> '.join(_quote(row[0]) for row in rows)} [style=invis];")
    return "\n".join([*lines, "}", ""])


def _quote(text: str) -> str:
    for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("&", "&amp;"), ("\n", "\\n")):
        text = text.replace(plain, escaped)
    return f'"{text}"'
