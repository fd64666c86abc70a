"""Methods × the planted models' mechanisms."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from truepatch.compare.figures.style import COLOURS, SMALL, Picture, name_of, panel
from truepatch.compare.planted import Fit
from truepatch.compare.rows import Row, is_own
from truepatch.records.planted import DECOYS, MECHANISMS, MODELS

_ROW, _CELL, _BARS = 0.115, 0.26, 0.8
"""In inches."""


def mechanisms_found(fits: Sequence[tuple[Row, Fit]]) -> Picture | None:
    if not fits:
        return None
    columns = {name: name for name in MECHANISMS} | {DECOYS: "no decoy"}
    shares = np.array([[fit["found"][name] for name in columns] for _, fit in fits])
    names = [name_of(row, 48) for row, _ in fits]
    left, width, height = 0.15 + 0.049 * max(map(len, names)), _CELL * len(columns), _ROW * len(fits)
    figure = Figure(figsize=(left + width + _BARS + 0.3, height + 0.6))
    axes = panel(figure, left, 0.05, width, height)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1.25, edgecolors="white", linewidth=0.4)
    for (row, column), share in np.ndenumerate(shares):
        colour = "white" if share > 0.7 else "black" if share else "0.6"
        axes.text(
            column + 0.5, row + 0.55, f"{100 * share:.0f}", ha="center", va="center", size=SMALL, c=colour
        )
    axes.set_xticks(np.arange(len(columns)) + 0.5, [*columns.values()], rotation=45, ha="left")
    labels = axes.set_yticks(np.arange(len(fits)) + 0.5, names)
    for tick, (row, _) in zip(labels, fits, strict=True):
        tick.label1.set_fontweight("bold" if is_own(row) else "normal")
    axes.spines[:].set_visible(False)
    bars = panel(figure, left + width + 0.15, 0.05, _BARS, height)
    bars.barh(np.arange(len(fits)) + 0.5, [fit["average_precision"] for _, fit in fits], color=COLOURS[1])
    bars.set(xlim=(0, 1), xticks=[0, 0.5, 1], yticks=[], title="average\nprecision")
    bars.spines[["top", "bottom"]].set_visible(False)
    for one in (axes, bars):
        one.set_ylim(len(fits), 0)
        one.tick_params(top=False, bottom=False, left=False, labeltop=True, labelbottom=False, pad=0)
    return Picture(
        f"The percentage of the {len(MODELS)} planted models on which a method has all of a mechanism's "
        "nodes in its top sites, which are as many as the key's; and on which it has no decoy there. The "
        "bars are the average precision of its ranking against the key.",
        figure,
    )
