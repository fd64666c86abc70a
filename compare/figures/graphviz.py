"""A circuit to be drawn, and its Graphviz text."""

from collections.abc import Sequence
from dataclasses import dataclass

from truepatch.base.errors import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PORT_COLOURS = {"q": "#0072B2", "k": "#E69F00", "v": "#009E73", "other": "#555555"}


@dataclass(frozen=True)
class Node:
    name: str
    row: int
    """Its place in the order of computation; the heads of a layer share one."""
    score: float | None = None


@dataclass(frozen=True)
class Link:
    sender: str
    receiver: str
    port: str
    """A key of PORT_COLOURS."""
    weight: float
    """The score over the largest one drawn, from −1 to 1."""


@dataclass(frozen=True)
class Circuit:
    title: str
    caption: str
    nodes: Sequence[Node]
    links: Sequence[Link]

    @property
    def rows(self) -> list[list[Node]]:
        return [
            [node for node in self.nodes if node.row == row] for row in sorted({n.row for n in self.nodes})
        ]


def label_of(node: Node) -> str:
    return node.name if node.score is None else f"{node.name}\n{node.score:+.2g}"


def as_dot(circuit: Circuit) -> str:
    heading = f"{printable(circuit.title)}\n{circuit.caption}"
    lines = [
        "digraph circuit {",
        f"  graph [rankdir=BT, labelloc=t, label={_quoted(heading)}];",
        "  node [shape=box, style=rounded];",
        *(f"  {_quoted(node.name)} [label={_quoted(label_of(node))}];" for node in circuit.nodes),
        *(f"  {{rank=same; {' '.join(_quoted(node.name) for node in row)}}}" for row in circuit.rows),
    ]
    for link in circuit.links:
        style = f'color="{PORT_COLOURS[link.port]}", penwidth={0.5 + 4 * abs(link.weight):.2f}'
        style += ", style=dashed" * (link.weight < 0) + f", label={link.port}" * (link.port != "other")
        lines.append(f"  {_quoted(link.sender)} -> {_quoted(link.receiver)} [{style}];")
    if not circuit.links:  # only edges put rows in order
        firsts = [_quoted(row[0].name) for row in circuit.rows]
        lines += [f"  {' -> '.join(firsts)} [style=invis];"] * (len(firsts) > 1)
    return "\n".join([*lines, "}", ""])


def _quoted(text: str) -> str:
    for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("&", "&amp;"), ("\n", "\\n")):
        text = text.replace(plain, escaped)
    return f'"{text}"'
