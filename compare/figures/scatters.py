"""Each method as a point: its score against its cost, and against how plausible it looks."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import LogLocator

from truepatch.compare import studies
from truepatch.compare.comparison import Comparison
from truepatch.compare.figures.style import (
    COLOURS,
    COLUMN,
    MARKERS,
    SMALL,
    Picture,
    families_for,
    name_of,
    panel,
    plain,
)
from truepatch.compare.naming import title_of
from truepatch.compare.rows import MethodRow, is_own, measured_score, role, shown_score, value_of
from truepatch.compare.standings import BenchmarkRow, Standings
from truepatch.compare.tables.cells import PREDICTED
from truepatch.records.scores import ALONE, CIRCUIT_F, FAITHFULNESS, Score
from truepatch.records.types import CONTROL, REFERENCE

_SCORE = replace(CIRCUIT_F, label="score")
_MOST_OWN_LABELS, _ALL_NAMED = 6, 8
_LEGEND: dict[str, Any] = {"loc": "lower center", "ncols": 4, "borderaxespad": 0.1, "handlelength": 1.2}
_OVER_A_LABEL = 30
"""How many points a label would rather cover than another label, or the frame."""
_FAMILIES = (
    *("gradient", "search", "intervention", "perturbation", "saliency", "neuroscience", "activation"),
    *("probe", "hybrid", "decomposition", "surrogate", "hypothesis", "direction", "lens", "dictionary"),
)
_OWN = "self-reported"
_SPECIAL = {CONTROL: ("0.35", "x", 4.0), REFERENCE: ("0.35", "P", 5.0), _OWN: ("black", "*", 8.0)}


def cost(study: studies.Study) -> Picture | None:
    score = next(
        (one for one in (CIRCUIT_F, ALONE) if any(one.of(e.row) for e in study.entries)), FAITHFULNESS
    )
    return _cost([entry.row for entry in study.entries if shown_score(score, entry.row)], score, study.title)


def mean_cost(found: Comparison) -> Picture | None:
    if found.score.lower_is_better:
        return None
    title = f"the mean of {len(found.tasks)} tasks" if len(found.tasks) > 1 else title_of(found.tasks[0])
    return _cost([row for row in found.rows if row["mean"]], found.score, title)


def score_against_cost(standings: Standings, rows: Sequence[BenchmarkRow]) -> Picture | None:
    return _cost([row for row in rows if row["score"]], _SCORE, f"the benchmark {standings.benchmark.name}")


def _cost(rows: Sequence[MethodRow], score: Score, title: str) -> Picture | None:
    if not (shown := [row for row in rows if row["cost"]]):
        return None
    costs = [studies.flops_of(row) / 1e9 for row in shown]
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
    front = studies.pareto_front(shown, score)
    steps = [(costs[index], value_of(score, shown[index])) for index in front]
    if steps:
        axes.step(*zip(*steps, strict=True), where="post", color="0.55", linewidth=0.8, label="Pareto front")
    costless = [row for row in rows if is_own(row) and not row["cost"]][:_MOST_OWN_LABELS]
    best = {shown[index]["method"]: index for index in front}
    draw_points(axes, score, shown, costs, [*reversed(best.values())], costless)
    figure.legend(**_LEGEND)
    return Picture(
        f"Each method's {score.heading} against its cost on {title}, with 95% intervals. No built-in "
        "method is both cheaper and more faithful than one on the Pareto front, where each is named at its "
        "best setting there. Handed-in scores have no cost, and a user's are dotted lines.",
        figure,
    )


def plausible(study: studies.Study) -> Picture | None:
    if not (claims := studies.scored(study)):
        return None
    figure, axes = _frame(study.title, "plausibility (a proxy, from the claim alone)", FAITHFULNESS)
    axes.set_xlim(0, 1.04)
    rows = [claim.row for claim in claims]
    named = [0, *(rows.index(claim.row) for claim in studies.contrast(study) or ())]
    named += [index for index, row in enumerate(rows) if role(row)]
    draw_points(axes, FAITHFULNESS, rows, [studies.plausibility(claim.draws) for claim in claims], named)
    figure.legend(**_LEGEND)
    return Picture(f"Site F against plausibility on {study.title}. {studies.PLAUSIBILITY_RULE}", figure)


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
    """Draw the rows' scores against `xs`, and label the user's and the `named`. `lines` have no x."""
    points = [(x, value_of(score, row)) for x, row in zip(xs, rows, strict=True)]
    lows, highs = zip(*(found["ci"] for found in map(score.of, rows) if found), strict=True)
    axes.vlines(xs, lows, highs, color="0.6", linewidth=0.5)
    groups = [_group_of(row, score) for row in rows]
    for group in sorted(set(groups), key=lambda group: (_look_of(group)[2], group)):  # the largest on top
        colour, marker, size = _look_of(group)
        members = [point for point, its in zip(points, groups, strict=True) if its == group]
        edge = 0.8 if marker == "x" else 0
        axes.plot(*np.transpose(members), marker, color=colour, ms=size, mew=edge, label=plain(group, 16))
    heights = [*lows, *highs, *(value_of(score, row) for row in lines)]
    span = max(0.05, max(heights) - min(heights))
    axes.set_ylim(min(heights) - 0.1 * span, max(heights) + 0.16 * span)
    low, high = max(score.bounds[0], axes.viewLim.y0), min(score.bounds[1], axes.viewLim.y1)
    axes.set_yticks([tick for tick in axes.get_yticks() if low <= round(tick, 9) <= high])
    labels = {index: name_of(row) for index, row in enumerate(rows)}
    if len(rows) > _ALL_NAMED:  # there is no room for settings
        labels = {index: name_of({**rows[index], "label": rows[index]["method"]}) for index in named}
    own_rows = [index for index, row in enumerate(rows) if is_own(row)][:_MOST_OWN_LABELS]
    for row in lines:
        axes.axhline(value_of(score, row), color="black", linestyle=":", linewidth=0.7)
        own_rows.append(len(points))
        points.append((axes.transData.inverted().transform((axes.bbox.x1 - 9, 0))[0], value_of(score, row)))
    own = {index: name_of([*rows, *lines][index]) for index in own_rows}
    _label_points(axes, points, own | {index: label for index, label in labels.items() if index not in own})


def _group_of(row: MethodRow, score: Score) -> str:
    if not measured_score(score, row):
        return f"{PREDICTED} predicted"
    return _OWN if is_own(row) else row["family"]


def _look_of(group: str) -> tuple[str, str, float]:
    """Return a group's colour, marker and size, which are the same whatever else a figure has."""
    place = _FAMILIES.index(group) if group in _FAMILIES else zlib.crc32(group.encode())
    return _SPECIAL.get(group, (COLOURS[place % len(COLOURS)], MARKERS[place % len(MARKERS)], 3.5))


def _label_points(axes: Axes, points: Sequence[tuple[float, float]], labels: dict[int, str]) -> None:
    """Put each label at the nearest place where it covers the fewest points, lines and earlier labels."""
    to_points = 72 / axes.figure.dpi
    spots = axes.transData.transform(points) * to_points
    frame = np.array(axes.bbox.extents) * to_points
    obstacles = [np.hstack([spots - 3, spots + 3])]
    for drawn in (line for line in axes.lines if line.get_linestyle() != "None" and line.get_zorder()):
        corners = drawn.get_transform().transform(drawn.get_path().vertices) * to_points
        ends = np.stack([corners[:-1], corners[1:]])
        obstacles.append(np.hstack([ends.min(0) - 0.5, ends.max(0) + 0.5]))
    taken = np.vstack(obstacles)
    weights = np.ones(len(taken))
    for index, label in labels.items():
        font = FontProperties(family=families_for(label), size=SMALL)
        size = np.array([text_to_path.get_text_width_height_descent(label, font, False)[0], SMALL + 1])
        places = []
        for distance in (4, 10, 18, 28, 40, 55):
            for angle in np.radians([0, 180, 90, 270, 45, 315, 135, 225]):
                direction = np.array([np.cos(angle), np.sin(angle)])
                corner = spots[index] + distance * direction + (direction.round() - 1) * size / 2
                box = np.hstack([corner, corner + size])
                covered = ((taken[:, :2] < box[2:]) & (taken[:, 2:] > box[:2])).all(1) @ weights
                is_outside = (box[:2] < frame[:2]).any() or (box[2:] > frame[2:]).any()
                places.append((covered + _OVER_A_LABEL * is_outside, distance, box))
        _, distance, box = min(places, key=lambda place: place[:2])
        taken, weights = np.vstack([taken, box]), np.append(weights, _OVER_A_LABEL)
        line = {"arrowstyle": "-", "linewidth": 0.4, "color": "0.5", "shrinkA": 0, "shrinkB": 2}
        axes.annotate(
            label,
            points[index],
            tuple((box[:2] + box[2:]) / 2 - spots[index]),
            textcoords="offset points",
            ha="center",
            va="center",
            size=SMALL,
            bbox={"pad": 0, "fill": False, "linewidth": 0},
            arrowprops=line if distance > 4 else None,
        )
