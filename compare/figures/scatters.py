"""Each method as a point: F against its cost, and against how plausible it looks."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from truepatch.compare.board import MethodRow, is_own, measured_score, role, shown_score, title_of, value_of
from truepatch.compare.comparison import Comparison
from truepatch.compare.figures.choices import (
    PLAUSIBILITY_RULE,
    contrast,
    flops_of,
    pareto_front,
    plausibility,
    scored,
)
from truepatch.compare.figures.style import (
    COLUMN,
    Picture,
    group_of,
    label_points,
    look_of,
    name_of,
    panel,
    plain,
)
from truepatch.compare.studies import Study
from truepatch.compare.tables.legends import PREDICTED
from truepatch.records.scores import CIRCUIT_F, FAITHFULNESS, Score

_MOST_OWN_LABELS, _ALL_NAMED = 6, 8
_LEGEND: dict[str, Any] = {"loc": "lower center", "ncols": 4, "borderaxespad": 0.1, "handlelength": 1.2}


def cost(study: Study) -> Picture | None:
    score = CIRCUIT_F if any(CIRCUIT_F.of(entry.row) for entry in study.entries) else FAITHFULNESS
    return _cost([entry.row for entry in study.entries if shown_score(score, entry.row)], score, study.title)


def mean_cost(found: Comparison) -> Picture | None:
    if found.score.lower_is_better:
        return None
    title = f"the mean of {len(found.tasks)} tasks" if len(found.tasks) > 1 else title_of(found.tasks[0])
    return _cost([row for row in found.rows if row["mean"]], found.score, title)


def _cost(rows: Sequence[MethodRow], score: Score, title: str) -> Picture | None:
    if not (shown := [row for row in rows if row["cost"]]):
        return None
    costs = [flops_of(row) / 1e9 for row in shown]
    figure, axes = _frame(title, "GFLOP per pair", score)
    least, most = min(filter(None, costs), default=1), max(costs) or 1
    room = max(1.3, (most / least) ** 0.12)
    if all(costs):
        axes.set(xscale="log", xlim=(least / room, most * room))
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if most > 100 * least else (1, 2, 5)))
        axes.xaxis.set_minor_formatter("")
    else:
        decade = 10 ** math.floor(math.log10(least))
        axes.set_xscale("symlog", linthresh=decade, linscale=0.4)
        axes.set_xlim(-0.4 * decade, most * room)
    axes.xaxis.set_major_formatter("{x:g}")
    front = pareto_front(shown, score)
    steps = [(costs[index], value_of(score, shown[index])) for index in front]
    if steps:
        axes.step(*zip(*steps, strict=True), where="post", color="0.55", linewidth=0.8, label="Pareto front")
    costless = [row for row in rows if is_own(row) and not row["cost"]][:_MOST_OWN_LABELS]
    cheapest: dict[str, int] = {}
    for index in front:
        cheapest.setdefault(shown[index]["method"], index)
    draw_points(axes, score, shown, costs, [*cheapest.values()], costless)
    figure.legend(**_LEGEND)
    return Picture(
        f"Each method's {score.heading} against its cost on {title}, with 95% intervals. None is both "
        "cheaper and more faithful than one on the Pareto front, where each is named at its cheapest "
        "setting. Handed-in scores have no cost, and a user's are dotted lines.",
        figure,
    )


def plausible(study: Study) -> Picture | None:
    if not (claims := scored(study)):
        return None
    figure, axes = _frame(study.title, "plausibility (a proxy, from the claim alone)", FAITHFULNESS)
    axes.set_xlim(0, 1.04)
    rows = [claim.row for claim in claims]
    named = [0, *(rows.index(claim.row) for claim in contrast(study) or ())]
    named += [index for index, row in enumerate(rows) if role(row)]
    draw_points(axes, FAITHFULNESS, rows, [plausibility(claim.draws) for claim in claims], named)
    figure.legend(**_LEGEND)
    return Picture(f"Site F against plausibility on {study.title}. {PLAUSIBILITY_RULE}", figure)


def _frame(title: str, measure: str, score: Score) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(COLUMN, 3.25))
    axes = panel(figure, 0.52, 0.85, COLUMN - 0.57, 2.2)
    axes.set(xlabel=measure, ylabel=score.heading, title=plain(title, 55))
    axes.axhline(0, color="0.85", linewidth=0.6, zorder=0)
    return figure, axes


def draw_points(
    axes: Axes,
    score: Score,
    rows: Sequence[MethodRow],
    xs: Sequence[float],
    named: Sequence[int],
    lines: Sequence[MethodRow] = (),
) -> None:
    """`lines` have the score and no x."""
    points = [(x, value_of(score, row)) for x, row in zip(xs, rows, strict=True)]
    lows, highs = zip(*(found["ci"] for found in map(score.of, rows) if found), strict=True)
    axes.vlines(xs, lows, highs, color="0.6", linewidth=0.5)
    groups = [group_of(row) if measured_score(score, row) else f"{PREDICTED} predicted" for row in rows]
    for group in sorted(set(groups), key=lambda group: (look_of(group)[2], group)):  # the largest on top
        colour, marker, size = look_of(group)
        members = [point for point, its in zip(points, groups, strict=True) if its == group]
        look = {"color": colour, "markersize": size, "markeredgewidth": 0.8 * (marker == "x")}
        axes.plot(*zip(*members, strict=True), marker, label=plain(group, 16), **look)  # type: ignore[arg-type]
    heights = [*lows, *highs, *(value_of(score, row) for row in lines)]
    span = max(0.05, max(heights) - min(heights))
    axes.set_ylim(min(heights) - 0.1 * span, max(heights) + 0.16 * span)
    low, high = score.bounds
    axes.set_yticks(
        [t for t in axes.get_yticks() if max(low, axes.viewLim.y0) <= t <= min(high, axes.viewLim.y1)]
    )
    named = range(len(rows)) if len(rows) <= _ALL_NAMED else named
    own_rows = [index for index, row in enumerate(rows) if is_own(row)][:_MOST_OWN_LABELS]
    for row in lines:
        axes.axhline(value_of(score, row), color="black", linestyle=":", linewidth=0.7)
        own_rows.append(len(points))
        points.append((axes.transData.inverted().transform((axes.bbox.x1 - 9, 0))[0], value_of(score, row)))
    label_points(axes, points, {index: name_of([*rows, *lines][index]) for index in [*own_rows, *named]})
