"""Estimates against exact effects, site by site: a few methods' for a paper, and gradients' for the audit."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from truepatch.compare.audit import ESTIMATORS, Estimates
from truepatch.compare.figures.choices import scored, spread
from truepatch.compare.figures.style import COLOURS, SMALL, Picture, figure_bytes, name_of, panel, plain
from truepatch.compare.rows import is_own
from truepatch.compare.studies import SAME_SCALE, Study, is_an_estimate, relative

_LINEAR_WITHIN = 0.01
_TICKS = {-1: "−1", -0.1: "−0.1", 0: "0", 0.1: "0.1", 1: "1"}
_MOST_SITES = 1000
_COLUMNS = 6


def of_methods(study: Study) -> Picture | None:
    candidates = [
        claim
        for claim in scored(study)
        if is_own(claim.row) or (claim.scores.min() < 0 and is_an_estimate(claim.scores, study.exact))
    ]
    if not (claims := spread(candidates, 5)):
        return None
    figure = Figure(figsize=(0.45 + 1.26 * max(2, len(claims)), 2.0))
    reach = 2.5 * max(1, np.abs(study.exact).max())
    for index, claim in enumerate(claims):
        scores, note = claim.scores, f"site F {claim.faithfulness:z.2f}"
        if not is_an_estimate(scores, study.exact):
            scores, note = relative(scores) * np.abs(study.exact).max(), f"{note}, rescaled"
        sites = np.argsort(-np.maximum(np.abs(scores), np.abs(study.exact)), kind="stable")[:_MOST_SITES]
        points = study.exact[sites], scores[sites].clip(-0.8 * reach, 0.8 * reach)
        axes = panel(figure, 0.5 + 1.26 * index, 0.4, 1.15, 1.15)
        _frame(axes, reach)
        axes.plot(*points, "o", color="black" if is_own(claim.row) else COLOURS[0], ms=2, mew=0, alpha=0.7)
        axes.set_title(f"{textwrap.fill(name_of(claim.row, 44), 25)}\n{note}", size=SMALL)
        axes.set(xlabel="exact effect", ylabel="" if index else "estimate")
        axes.tick_params(labelleft=not index)
    return Picture(
        f"Estimate against exact effect on {study.title}, on an inverse hyperbolic sine scale, for at most "
        f"{_MOST_SITES:,} of the largest sites. Methods are taken at even steps of site F from those whose "
        f"signed scores add up to within a factor of {SAME_SCALE} of the effects.",
        figure,
    )


def of_gradients(title: str, oracles: Sequence[Estimates], file_format: str) -> bytes:
    """Draw a panel for each oracle, with each estimator's worst site circled and named."""
    columns = min(len(oracles), _COLUMNS)
    rows = math.ceil(len(oracles) / columns)
    figure = Figure(figsize=(max(4.5, 2.7 * columns), 2.7 * rows + 0.9), layout="constrained")
    reach = 1.8 * max(np.abs([oracle.exact, *oracle.by_estimator.values()]).max() for oracle in oracles)
    for place, oracle in enumerate(oracles, 1):
        axes = figure.add_subplot(rows, columns, place)
        _frame(axes, max(reach, _LINEAR_WITHIN))
        axes.set_title(plain(oracle.row["task"], 30), size=9)
        for number, estimator in enumerate(ESTIMATORS):
            if not (summary := oracle.summary(estimator)):
                continue
            colour, points = COLOURS[number], (oracle.exact, oracle.by_estimator[estimator])
            label = estimator.replace("_", " ")
            axes.plot(*points, "o^"[number], c=colour, ms=3, mew=0, alpha=0.7, label=label, rasterized=True)
            for worst in summary["disagreements"][:1]:
                axes.plot(worst["exact"], worst["estimate"], "o", c=colour, ms=7, mew=0.7, mfc="none")
                name, height = f"○ {plain(worst['site'], 24)}", 0.03 + 0.08 * number
                axes.text(0.85, height, name, size=7, color=colour, ha="right", transform=axes.transAxes)
    figure.suptitle(plain(title, 60))
    figure.supxlabel("exact effect", size=10)
    figure.supylabel("estimate", size=10)
    figure.axes[0].legend(loc="upper left", fontsize=7, frameon=False, handletextpad=0, borderpad=0)
    return figure_bytes(figure, file_format)


def _frame(axes: Axes, reach: float) -> None:
    """Give both axes an inverse hyperbolic sine scale from −reach to reach, and draw the diagonal."""
    axes.set_xscale("asinh", linear_width=_LINEAR_WITHIN)
    axes.set_yscale("asinh", linear_width=_LINEAR_WITHIN)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([*_TICKS], [*_TICKS.values()])
    axes.minorticks_off()
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
    axes.plot([-reach, reach], [-reach, reach], color="0.75", linewidth=0.6, zorder=0)
