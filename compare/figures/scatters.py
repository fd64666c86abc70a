"""Each method as a point: F against its cost, and against how plausible it looks."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from truepatch.compare.board import Row, is_own, role, shown_score, value_of
from truepatch.compare.figures.choices import (
    PLAUSIBILITY_RULE,
    contrast,
    flops_of,
    pareto_front,
    plausibility,
    scored,
)
from truepatch.compare.figures.style import (
    COLOURS,
    COLUMN,
    MARKERS,
    Picture,
    label_points,
    name_of,
    panel,
    plain,
)
from truepatch.compare.studies import Study
from truepatch.records.scores import CIRCUIT_F, FAITHFULNESS, Score
from truepatch.records.types import CONTROL, REFERENCE

_MOST_OWN_LABELS = 6
_LEGEND: dict[str, Any] = {"loc": "lower center", "ncols": 4, "borderaxespad": 0.1, "handlelength": 1.2}


def cost(study: Study) -> Picture | None:
    score = CIRCUIT_F if any(CIRCUIT_F.of(entry.row) for entry in study.entries) else FAITHFULNESS
    rows = [entry.row for entry in study.entries if shown_score(score, entry.row)]
    shown = [row for row in rows if row["cost"]]
    if not shown:
        return None
    costs = [flops_of(row) / 1e9 for row in shown]
    figure, axes = _frame(study, "GFLOP per pair", score)
    decade = 10 ** math.floor(math.log10(min(filter(None, costs), default=1)))
    axes.set_xscale("symlog", linthresh=decade, linscale=0.4)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlim(-0.4 * decade, 2.5 * max(*costs, decade))
    front = pareto_front(shown, score)
    steps = [(costs[index], value_of(score, shown[index])) for index in front]
    axes.step(*zip(*steps, strict=True), where="post", color="0.55", linewidth=0.8, label="Pareto front")
    costless = [row for row in rows if is_own(row) and not row["cost"]][:_MOST_OWN_LABELS]
    cheapest: dict[str, int] = {}
    for index in front:
        cheapest.setdefault(shown[index]["method"], index)
    draw_points(axes, score, shown, costs, [*cheapest.values()], costless)
    figure.legend(**_LEGEND)
    return Picture(
        f"Each method's {score.label} against its cost on {study.title}, with 95% intervals. None is both "
        "cheaper and more faithful than one on the Pareto front, where each is named at its cheapest "
        "setting. Handed-in scores have no cost, and a user's are dotted lines.",
        figure,
    )


def plausible(study: Study) -> Picture | None:
    if not (claims := scored(study)):
        return None
    figure, axes = _frame(study, "plausibility (a proxy, from the claim alone)", FAITHFULNESS)
    axes.set_xlim(0, 1.04)
    rows = [claim.row for claim in claims]
    named = [0, *(rows.index(claim.row) for claim in contrast(study) or ())]
    named += [index for index, row in enumerate(rows) if role(row)]
    draw_points(axes, FAITHFULNESS, rows, [plausibility(claim.draws) for claim in claims], named)
    figure.legend(**_LEGEND)
    return Picture(f"Site F against plausibility on {study.title}. {PLAUSIBILITY_RULE}", figure)


def _frame(study: Study, measure: str, score: Score) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(COLUMN, 3.25))
    axes = panel(figure, 0.52, 0.85, COLUMN - 0.57, 2.2)
    axes.set(xlabel=measure, ylabel=score.label, title=plain(study.title, 55))
    axes.axhline(0, color="0.85", linewidth=0.6, zorder=0)
    return figure, axes


def draw_points(
    axes: Axes,
    score: Score,
    rows: Sequence[Row],
    xs: Sequence[float],
    named: Sequence[int],
    lines: Sequence[Row] = (),
) -> None:
    """`lines` have the score and no x."""
    points = [(x, value_of(score, row)) for x, row in zip(xs, rows, strict=True)]
    lows, highs = zip(*(found["ci"] for found in map(score.of, rows) if found), strict=True)
    axes.vlines(xs, lows, highs, color="0.6", linewidth=0.5)
    groups = ["self-reported" if is_own(row) else row["family"] for row in rows]
    styles = {
        CONTROL: ("0.35", "x", 4.0),
        REFERENCE: ("0.35", "P", 5.0),
        "self-reported": ("black", "*", 8.0),
    }
    looks = zip(cycle(COLOURS), cycle(MARKERS), cycle([3.5]))
    styles = dict(zip(sorted(set(groups) - styles.keys()), looks, strict=False)) | styles
    for group, (colour, marker, size) in styles.items():
        if members := [point for point, its in zip(points, groups, strict=True) if its == group]:
            look = {"color": colour, "markersize": size, "markeredgewidth": 0.8 * (marker == "x")}
            axes.plot(*zip(*members, strict=True), marker, label=plain(group, 16), **look)  # type: ignore[arg-type]
    low, high = min(-0.1, min(lows) - 0.05), max([*highs, *(value_of(score, row) for row in lines)]) + 0.18
    axes.set_yticks([tick / 4 for tick in range(-4, 5) if low <= tick / 4 <= high])
    axes.set_ylim(low, high)
    own_rows = [index for index, row in enumerate(rows) if is_own(row)][:_MOST_OWN_LABELS]
    for row in lines:
        axes.axhline(value_of(score, row), color="black", linestyle=":", linewidth=0.7)
        own_rows.append(len(points))
        points.append((0.9 * axes.get_xlim()[1], value_of(score, row)))
    label_points(axes, points, {index: name_of([*rows, *lines][index]) for index in [*own_rows, *named]})
