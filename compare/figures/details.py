"""Figures that follow a few methods in detail: what their top sites recover, and their estimates."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from truepatch.compare.audit import ESTIMATORS, Estimates
from truepatch.compare.figures.scatters import draw_points
from truepatch.compare.figures.style import (
    COLOURS,
    COLUMN,
    PAGE,
    SMALL,
    Picture,
    figure_bytes,
    name_of,
    panel,
    plain,
    series_look,
)
from truepatch.compare.rows import is_own, is_predicted, role, value_of
from truepatch.compare.studies import SAME_SCALE, Study, Values, is_an_estimate, relative, scored, spread
from truepatch.records.scores import CIRCUIT_F
from truepatch.records.types import CONTROL

_MOST_OWN = 3

_LINEAR_WITHIN = 0.01
_TICKS = {-1: "−1", -0.1: "−0.1", 0: "0", 0.1: "0.1", 1: "1"}
_MOST_SITES = 1000
_COLUMNS = 6


def circuits(study: Study) -> Picture | None:
    claims = [claim for claim in study.claims if CIRCUIT_F.of(claim.row) and claim.row["faithfulness"]]
    claims.sort(key=lambda claim: -value_of(CIRCUIT_F, claim.row))
    if not (methods := [claim for claim in claims if not role(claim.row) and not is_predicted(claim.row)]):
        return None
    chosen = [
        *spread(methods, 3),
        max(methods, key=lambda claim: claim.faithfulness),
        *[claim for claim in claims if is_own(claim.row) and not role(claim.row)][:_MOST_OWN],
        *[claim for claim in claims if role(claim.row) == CONTROL][-1:],
    ]
    rows, n_sites = [claim.row for claim in claims], len(study.exact)
    named = sorted({*map(claims.index, chosen)})
    figure = Figure(figsize=(PAGE, 3.5))
    left, right = panel(figure, 0.5, 1.1, 2.75, 2.2), panel(figure, 3.9, 1.1, 2.75, 2.2)
    for number, row in enumerate(rows[index] for index in named):
        assert row["circuit"] is not None
        curve = [*row["circuit"]["sizes"], n_sites], [*row["circuit"]["worst"], 1]
        left.plot(*curve, label=name_of(row, 28), **series_look(row, number))
    _by_size(left, n_sites)
    left.set(title=f"{plain(study.title, 30)}: the top sites", ylabel="recovery in the worst case")
    left.set_ylim(max(-0.5, min(-0.03, left.get_ylim()[0])), 1.03)
    left.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2)
    right.set(xlabel="site F: agreement with single patches", ylabel=CIRCUIT_F.label, title="every ranking")
    site_f = [claim.faithfulness for claim in claims]
    right.set_xlim(min(-0.1, min(site_f) - 0.05), 1.08)
    draw_points(right, CIRCUIT_F, rows, site_f, named)
    right.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=4, handlelength=1, columnspacing=0.4)
    return Picture(
        f"On {study.title}. Left: how much of the model's output a ranking's top sites recover on held-out "
        "pairs, at worst, if other sites are let in. It shows the best, middle and worst method, "
        "the one with the highest site F, and the last control. Right: the mean of that curve, circuit F, "
        "against site F, with 95% intervals.",
        figure,
    )


def sizes(study: Study) -> Picture | None:
    if not (claims := spread(scored(study), len(COLOURS))):
        return None
    has_runs, n_sites = any(claim.row["verified"] for claim in claims), len(study.exact)
    figure = Figure(figsize=(COLUMN, 4.1 if has_runs else 2.55))
    held = panel(figure, 0.5, figure.get_figheight() - 1.6, COLUMN - 0.6, 1.4)
    alone = panel(figure, 0.5, 0.95, COLUMN - 0.6, 1.4) if has_runs else held
    counts = np.unique(np.geomspace(1, n_sites, 60).round().astype(int))
    for number, claim in enumerate(claims):
        look = series_look(claim.row, number)
        shares = np.mean([share_held(scores, study.exact)[counts - 1] for scores in claim.draws], axis=0)
        held.plot(counts, shares, label=name_of(claim.row, 28), markevery=0.15, **look)
        if claim.row["verified"]:
            curves = [record["verifications"][-1]["curves"] for record in claim.entry.records]
            kept = np.array([int(share * n_sites) for share in curves[0]["shares"]])
            values = np.mean([curve["absolute"] for curve in curves], axis=0)
            alone.plot(kept[kept > 0], values[kept > 0], **look)
    for axes in figure.axes:
        axes.set(xlim=(0.85, 1.2 * n_sites), ylabel="faithfulness, run alone")
        _by_size(axes, n_sites)
    held.set(ylabel="share of exact effects", ylim=(-0.03, 1.03), title=plain(study.title, 55))
    if has_runs:
        held.set(xlabel="", xticklabels=[])
    figure.legend(loc="lower center", ncols=2, borderaxespad=0.1)
    below = ", and below it what they recover on the model when run alone" if has_runs else ""
    return Picture(
        f"Faithfulness against circuit size on {study.title}, for methods at even steps of site F: the share "
        f"of the exact effects that each method's top sites hold{below}.",
        figure,
    )


def share_held(scores: Values, exact: Values) -> Values:
    """Return c(k) of docs/reference/scores.md, for k from 1. Tied sites share their mean."""
    _, tie, size = np.unique(-np.abs(scores), return_inverse=True, return_counts=True)
    means = np.bincount(tie, np.abs(exact)) / size
    return np.asarray(np.cumsum(np.repeat(means, size)) / np.abs(exact).sum())


def _by_size(axes: Axes, n_sites: int) -> None:
    """Make the horizontal axis one of circuits' sizes."""
    axes.set(xscale="log", xlabel=f"sites in the circuit, of {n_sites:,}")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if n_sites < 1000 else (1,), numticks=9))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()


def estimates(study: Study) -> Picture | None:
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


def gradients_figure(title: str, oracles: Sequence[Estimates], file_format: str) -> bytes:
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
