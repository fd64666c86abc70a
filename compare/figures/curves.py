"""Figures that follow a few methods in detail: their estimates, their circuits, and coordinate swaps."""

import math
import textwrap

import numpy as np
from matplotlib.figure import Figure

from truepatch.compare.board import is_own
from truepatch.compare.figures.choices import scored, spread
from truepatch.compare.figures.style import COLOURS, COLUMN, MARKERS, Picture, name_of, panel, plain
from truepatch.compare.studies import SAME_SCALE, Study, Values, is_an_estimate, relative
from truepatch.records.types import Arm, Trials

_LINEAR_WITHIN = 0.01
_MOST_SITES = 1000
_ARMS: dict[Arm, str] = {"real": "real swap", "control": "control", "full": "full swap"}


def estimates(study: Study) -> Picture | None:
    candidates = [
        claim
        for claim in scored(study)
        if is_own(claim.row) or (claim.scores.min() < 0 and is_an_estimate(claim.scores, study.exact))
    ]
    if not (claims := spread(candidates, 5)):
        return None
    figure = Figure(figsize=(0.45 + 1.26 * max(2, len(claims)), 2.0))
    for index, claim in enumerate(claims):
        is_scaled = not is_an_estimate(claim.scores, study.exact)
        scores = relative(claim.scores) * np.abs(study.exact).max() if is_scaled else claim.scores
        sites = np.argsort(-np.maximum(np.abs(scores), np.abs(study.exact)), kind="stable")[:_MOST_SITES]
        reach = _stretched(1.6 * max(1, np.abs(study.exact).max()))
        axes = panel(figure, 0.5 + 1.26 * index, 0.4, 1.15, 1.15)
        axes.plot([-reach, reach], [-reach, reach], color="0.75", linewidth=0.6)
        x, y = _stretched(study.exact[sites]), _stretched(scores[sites]).clip(-reach, reach)
        axes.plot(x, y, "o", color="black" if is_own(claim.row) else COLOURS[0], ms=2, mew=0, alpha=0.7)
        ticks, labels = _stretched(np.array([-1, -0.1, 0, 0.1, 1])), ["−1", "−0.1", "0", "0.1", "1"]
        axes.set_xticks(ticks, labels)
        axes.set_yticks(ticks, [] if index else labels)
        heading = f"{textwrap.fill(name_of(claim.row, 44), 25)}\nsite F {claim.faithfulness:z.2f}"
        axes.set_title(heading + ", rescaled" * is_scaled, size=6)
        axes.set(xlabel="exact effect", ylabel="" if index else "estimate")
    return Picture(
        f"Estimate against exact effect on {study.title}, on an inverse hyperbolic sine scale, for at most "
        f"{_MOST_SITES:,} of the largest sites. Methods are taken at even steps of site F from those whose "
        f"signed scores add up to within a factor of {SAME_SCALE} of the effects.",
        figure,
    )


def sizes(study: Study) -> Picture | None:
    if not (claims := spread(scored(study), len(COLOURS))):
        return None
    has_runs, n = any(claim.entry.verifications for claim in claims), len(study.exact)
    figure = Figure(figsize=(COLUMN, 4.1 if has_runs else 2.55))
    held = panel(figure, 0.5, figure.get_figheight() - 1.6, COLUMN - 0.6, 1.4)
    alone = panel(figure, 0.5, 0.95, COLUMN - 0.6, 1.4) if has_runs else held
    counts = np.unique(np.geomspace(1, n, 60).round().astype(int))
    for claim, colour, marker in zip(claims, COLOURS, MARKERS, strict=False):
        look = {"color": "black" if is_own(claim.row) else colour, "marker": marker, "markeredgewidth": 0}
        shares = np.mean([share_held(scores, study.exact)[counts - 1] for scores in claim.draws], axis=0)
        held.plot(counts, shares, label=name_of(claim.row, 28), markevery=0.15, **look)  # type: ignore[arg-type]
        if curves := [verification["curves"] for verification in claim.entry.verifications]:
            kept = np.array([int(share * n) for share in curves[0]["shares"]])
            values = np.mean([curve["absolute"] for curve in curves], axis=0)
            alone.plot(kept[kept > 0], values[kept > 0], **look)  # type: ignore[arg-type]
    for axes in (alone, held):
        axes.set(xscale="log", xlim=(0.85, 1.2 * n), ylabel="faithfulness, run alone")
        axes.minorticks_off()
        axes.set_xticks([10**power for power in range(int(math.log10(n)) + 1)])
        axes.xaxis.set_major_formatter("" if has_runs and axes is held else "{x:,.0f}")
    held.set(ylabel="share of exact effects", ylim=(-0.03, 1.03), title=plain(study.title, 55))
    alone.set_xlabel(f"sites in the circuit, of {n:,}")
    figure.legend(loc="lower center", ncols=2, borderaxespad=0.1)
    return Picture(
        f"Faithfulness against circuit size on {study.title}, for methods at even steps of site F: the share "
        "of the exact effects that each method's top sites hold"
        + ", and below it what they recover on the model when run alone" * has_runs
        + ".",
        figure,
    )


def swaps(trials: Trials) -> Picture | None:
    if not (rates := [rate for rate in trials["rates"] if rate["real"]]):
        return None
    figure = Figure(figsize=(COLUMN, 2.3))
    axes = panel(figure, 0.5, 0.5, COLUMN - 0.6, 1.5)
    for index, (arm, label) in enumerate(_ARMS.items()):
        places = np.array([place + 0.2 * (index - 1) for place, rate in enumerate(rates) if rate[arm]])
        layer_rates = [found for rate in rates if (found := rate[arm])]
        lows, highs = ([one["clopper_pearson"][end] for one in layer_rates] for end in (0, 1))
        axes.vlines(places, lows, highs, color=COLOURS[index], linewidth=0.9)
        axes.plot(
            places, [one["value"] for one in layer_rates], MARKERS[index], color=COLOURS[index], label=label
        )
    names = [f"{'all' if r['layer'] is None else r['layer']}\n({r['trials'] - r['skipped']})" for r in rates]
    axes.set_xticks(range(len(rates)), names)
    axes.set(xlabel="layer (trials run)", ylabel="success rate", ylim=(-0.04, 1.04))
    figure.legend(loc="upper center", ncols=len(_ARMS))
    return Picture(
        f"Real against control coordinate swaps on {trials['model']['name']}, with 95% Clopper-Pearson "
        "intervals, in the layers where any trial ran. The full swap shows what was attainable.",
        figure,
    )


def share_held(scores: Values, exact: Values) -> Values:
    """c(k) of docs/scoring.md, for k from 1: tied sites share their mean."""
    _, tie, size = np.unique(-np.abs(scores), return_inverse=True, return_counts=True)
    means = np.bincount(tie, np.abs(exact)) / size
    return np.asarray(np.cumsum(np.repeat(means, size)) / np.abs(exact).sum())


def _stretched(values: Values | float) -> Values:
    return np.asarray(np.arcsinh(np.asarray(values) / _LINEAR_WITHIN))
