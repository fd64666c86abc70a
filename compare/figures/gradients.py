"""Gradient estimates against exact effects, for each oracle."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from truepatch.compare.audit.gradients import Estimates
from truepatch.compare.figures.style import figure_bytes, plain

_STYLES = {"first_order": ("#0072B2", "o"), "integrated": ("#E69F00", "^")}
_COLUMNS = 6
_LINEAR_WITHIN = 0.01


def scatter(title: str, oracles: Sequence[Estimates], file_format: str) -> bytes:
    """A panel for each oracle, with each estimator's worst site circled and named."""
    columns = min(len(oracles), _COLUMNS)
    rows = math.ceil(len(oracles) / columns)
    figure = Figure(figsize=(max(4.5, 2.7 * columns), 2.7 * rows + 0.9), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True).ravel()
    reach = 1.8 * max(np.abs([oracle.exact, *oracle.by_estimator.values()]).max() for oracle in oracles)
    for axes, estimates in zip(panels, oracles, strict=False):
        _panel(axes, estimates, max(reach, _LINEAR_WITHIN))
    for axes in panels[len(oracles) :]:
        axes.remove()
    figure.suptitle(plain(title, 60))
    figure.supxlabel("exact effect", fontsize=10)
    figure.supylabel("estimate", fontsize=10)
    panels[0].legend(loc="upper left", fontsize=7, frameon=False, handletextpad=0, borderpad=0)
    return figure_bytes(figure, file_format)


def _panel(axes: Axes, estimates: Estimates, reach: float) -> None:
    axes.set_xscale("symlog", linthresh=_LINEAR_WITHIN)
    axes.set_yscale("symlog", linthresh=_LINEAR_WITHIN)
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
    axes.set_title(plain(estimates.task, 30), fontsize=9)
    axes.tick_params(labelsize=7)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.plot([-reach, reach], [-reach, reach], color="0.7", linewidth=0.8, zorder=0)
    for number, (estimator, estimate) in enumerate(estimates.by_estimator.items()):
        colour, marker = _STYLES[estimator]
        label = estimator.replace("_", " ")
        axes.scatter(
            estimates.exact, estimate, 9, colour, marker=marker, alpha=0.7, lw=0, label=label, rasterized=True
        )
        if (summary := estimates.summary(estimator)) and summary["disagreements"]:
            worst = summary["disagreements"][0]
            axes.scatter(worst["exact"], worst["estimate"], 45, "none", edgecolors=colour, lw=0.7)
            name, height = f"○ {plain(worst['site'], 24)}", 0.03 + 0.08 * number
            axes.text(0.85, height, name, size=7, color=colour, ha="right", transform=axes.transAxes)
