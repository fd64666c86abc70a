"""A circuit as a figure, from the input at the bottom to the logits at the top."""

import math

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from truepatch.compare.figures.graphviz import PORT_COLOURS, Circuit
from truepatch.compare.figures.style import figure_bytes, plain

_BEND = {"q": -0.12, "k": 0.02, "v": 0.14, "": -0.22}
"""So that links between the same two nodes, or along a column, do not hide each other."""
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_PORT_NAMES = {"q": "query", "k": "key", "v": "value", "": "MLP or logits"}


def circuit_figure(circuit: Circuit, file_format: str) -> bytes:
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
            color=PORT_COLOURS[port],
            linewidth=0.5 + 3 * abs(weight) ** 0.5,
            linestyle="--" if weight < 0 else "-",
            alpha=0.7,
        )
        axes.add_patch(arrow)
    if links:
        keys = [Line2D([], [], color=PORT_COLOURS[port], label=name) for port, name in _PORT_NAMES.items()]
        keys.append(Line2D([], [], color="0.4", linestyle="--", label="negative score"))
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, fontsize=8)
    figure.suptitle(f"{plain(circuit.title, 90)}\n{circuit.caption}", size=10)
    return figure_bytes(figure, file_format)
