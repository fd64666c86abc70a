"""A circuit as Graphviz text or as a figure, from the input at the bottom to the logits at the top."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from truepatch.base.errors import printable
from truepatch.records.tracks.edges import INPUT, split_edge
from truepatch.records.tracks.nodes import parse_node

# Okabe and Ito's colours, which colour-blind readers can tell apart. An MLP and the logits have no port.
_PORT_COLOURS = {"q": "#0072B2", "k": "#E69F00", "v": "#009E73", "": "#555555"}

_UNSCORED_WEIGHT = 0.1

_BEND = {"q": -0.12, "k": 0.02, "v": 0.14, "": -0.22}
"""So that links between the same two nodes, or along a column, do not hide each other."""
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_PORT_NAMES = {"q": "query", "k": "key", "v": "value", "": "MLP or logits"}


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
        return -1 if name == INPUT else math.inf, False, 0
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
        style = [f'color="{_PORT_COLOURS[port]}"', f"penwidth={0.5 + 4 * abs(weight):.2f}"]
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


def circuit_figure(circuit: Circuit, file_format: str) -> bytes:
    # matplotlib takes longer to import than Graphviz text takes to write.
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import FancyArrowPatch

    from truepatch.compare.figures.style import figure_bytes, plain

    rows, links = circuit.rows, circuit.links
    widest = max((len(row) for row in rows), default=1)
    figure = Figure(figsize=(max(7.5, 0.8 * widest), 1.6 + 0.48 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(-0.6, len(rows) - 0.4))
    axes.set_axis_off()
    places = {}
    for height, row in enumerate(rows):
        # Each row is shifted differently, so that a link seldom passes behind a node that it skips.
        shift = 0.35 * math.sin(_GOLDEN_ANGLE * height) if links and height < len(rows) - 1 else 0
        for index, node in enumerate(row):
            places[node] = ((index + 0.5 + shift) / len(row), height)
            is_negative = (circuit.scores.get(node) or 0) < 0
            fill = "#eeeeee" if "." not in node else "#fbe3d6" if is_negative else "#dfeaf6"
            box = {"boxstyle": "round,pad=0.25", "facecolor": fill, "edgecolor": "0.4", "linewidth": 0.6}
            axes.text(
                *places[node], circuit.label(node), ha="center", va="center", size=8, bbox=box, zorder=3
            )
    for sender, receiver, port, weight in sorted(links, key=lambda link: abs(link[-1])):
        arrow = FancyArrowPatch(
            places[sender],
            places[receiver],
            arrowstyle="-",
            connectionstyle=f"arc3,rad={_BEND[port]}",
            color=_PORT_COLOURS[port],
            linewidth=0.5 + 3 * abs(weight) ** 0.5,
            linestyle="--" if weight < 0 else "-",
            alpha=0.7,
        )
        axes.add_patch(arrow)
    if links:
        keys = [Line2D([], [], color=_PORT_COLOURS[port], label=name) for port, name in _PORT_NAMES.items()]
        keys.append(Line2D([], [], color="0.4", linestyle="--", label="negative score"))
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, fontsize=8)
    figure.suptitle(f"{plain(circuit.title, 90)}\n{circuit.caption}", size=10)
    return figure_bytes(figure, file_format)
