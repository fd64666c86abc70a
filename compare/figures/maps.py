"""Maps of a model: claims beside the oracle's effects, for a paper or for `heatmap`; and those of `patch`."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from truepatch.compare.figures.style import (
    DIVERGING,
    PAGE,
    SMALL,
    Picture,
    choose_fonts,
    figure_bytes,
    name_of,
    panel,
    plain,
)
from truepatch.compare.means import ACCURATE, NIL, entries_of, present_and_unused
from truepatch.compare.naming import record_title
from truepatch.compare.rows import Row, is_own, shown_score
from truepatch.compare.studies import (
    CONTRAST_RULE,
    PLAUSIBILITY_RULE,
    Study,
    Values,
    contrast,
    plausibility,
    relative,
    scored,
    spread,
)
from truepatch.records.scores import FAITHFULNESS
from truepatch.records.tracks import TRACKS
from truepatch.records.tracks.track import Grid
from truepatch.records.types import Record

_COLOURS = ScalarMappable(Normalize(-1, 1), DIVERGING)
_SCALE = "Each map is a share of its own largest value, on a square-root scale."
_ACROSS, _MOST_MAPS = 7, 55
_UPRIGHT: dict[str, Any] = {"aspect": "auto", "origin": "lower", "interpolation": "nearest"}

_COLUMNS = 4


def every_map(study: Study) -> Picture | None:
    """Draw each claim as a map. They share one Axes, since fifty would take seconds to draw."""
    if not (grid := study.grid) or not (claims := spread(scored(study), _MOST_MAPS)):
        return None
    maps = [("oracle", "exact effects", study.exact, True)]
    maps += [(name_of(c.row, 40), f"site F {c.faithfulness:z.2f}", c.scores, is_own(c.row)) for c in claims]
    n_rows, step_x, step_y, side = -(-len(maps) // _ACROSS), PAGE / _ACROSS, 1.24, 0.78
    figure = Figure(figsize=(PAGE, n_rows * step_y + 0.6))
    axes = panel(figure, 0, 0.4, PAGE, n_rows * step_y)
    for index, (name, score, values, is_bold) in enumerate(maps):
        left, top = (index % _ACROSS + 0.5) * step_x - side / 2, (index // _ACROSS + 1) * step_y - side
        _show(axes, grid, values, (left, left + side, top + side, top))
        axes.plot(
            left + side * np.array([0, 1, 1, 0, 0]), top + side * np.array([0, 0, 1, 1, 0]), "0.7", lw=0.4
        )
        heading = "\n".join([*textwrap.wrap(name, 19)[:3], score])
        weight = "bold" if is_bold else "normal"
        axes.text(left + side / 2, top - 0.02, heading, ha="center", va="bottom", size=SMALL, weight=weight)
    axes.set(xlim=(0, PAGE), ylim=(n_rows * step_y + 0.01, 0))
    axes.set_axis_off()
    across = "heads, then the MLP," if grid.columns[-1] == "MLP" else f"{grid.axes[1]}s"
    heading = f"{plain(study.title, 60)}: layers run upwards, and {across} to the right"
    figure.text(0.5, 1 - 0.12 / figure.get_figheight(), heading, ha="center")
    _colour_bar(panel(figure, PAGE / 2 - 1.2, 0.18, 2.4, 0.08), "horizontal")
    return Picture(
        f"Each method's scores beside the exact effects on {study.title}. "
        + f"{_SCALE} {grid.note}".rstrip(),
        figure,
    )


def contrasted(study: Study) -> Picture | None:
    """Draw the exact effects between a claim that looks convincing and one that is faithful."""
    if not (grid := study.grid) or not (chosen := contrast(study)):
        return None
    figure = Figure(figsize=(PAGE, 2.65))
    headings = [
        f"{verdict}\n{name_of(claim.row, 34)}\nplausibility (proxy) {plausibility(claim.draws):.2f}, "
        f"site F {claim.faithfulness:z.2f}"
        for verdict, claim in zip(("Convincing", "Faithful"), chosen, strict=True)
    ]
    maps = [
        (headings[0], chosen[0].scores),
        (f"The truth\nexact patching\n{plain(study.title, 36)}", study.exact),
        (headings[1], chosen[1].scores),
    ]
    for index, (heading, values) in enumerate(maps):
        axes = panel(figure, 0.38 + 2.0 * index, 0.38, 1.75, 1.75)
        _show(axes, grid, values, None)
        _ticks(axes, grid)
        axes.set(title=heading, xlabel=grid.axes[1])
        axes.set_ylabel("" if index else "layer")
    _colour_bar(panel(figure, 6.25, 0.38, 0.08, 1.75), "vertical")
    return Picture(
        f"A claim that looks convincing, the exact effects, and a faithful claim, on {study.title}. "
        f"{CONTRAST_RULE} {PLAUSIBILITY_RULE} {_SCALE} {grid.note}".rstrip(),
        figure,
    )


def traces(studies: Sequence[Study]) -> Picture | None:
    """Draw CausalGym's figure: the log odds-ratio of swapping each site's direction."""
    by_family: dict[str, list[Study]] = {}
    for study in studies:
        if study.row["task_family"] and study.row["log_odds"]:
            by_family.setdefault(study.row["task_family"], []).append(study)
    if not by_family:
        return None
    shown = [max(by_family[family], key=_weight) for family in sorted(by_family)]
    figure = Figure(figsize=(PAGE, 1.55 * len(shown)))
    for number, study in enumerate(shown):
        assert study.grid
        claims = spread([claim for claim in study.claims if claim.row["log_odds"]], 5)
        odds = [
            np.mean([r["swaps"]["sites"]["log_odds"] for r in c.entry.records if r["swaps"]], axis=0)
            for c in claims
        ]
        scale = Normalize(0, max(1, np.max(odds)))
        bottom = 1.55 * (len(shown) - number - 1) + 0.6
        for index, (claim, values) in enumerate(zip(claims, odds, strict=True)):
            axes = panel(figure, 0.45 + 1.17 * index, bottom, 1.08, 0.72)
            image = study.grid.image(values)
            colours = axes.imshow(image, "cividis", scale, **_UPRIGHT)
            _ticks(axes, study.grid)
            axes.set_title(name_of(claim.row, 22), size=SMALL, pad=3)
            if index:
                axes.set_yticks([])
            else:
                axes.set_ylabel(f"{plain(study.row['task'], 22)}\nlayer", size=SMALL)
        figure.colorbar(colours, panel(figure, 6.28, bottom, 0.07, 0.72)).set_label("log odds", size=SMALL)
    return Picture(
        "The log odds-ratio of swapping each method's direction, by layer and region, on held-out pairs. "
        "Each family of CausalGym shows its task with most methods that give directions, and those are taken "
        f"at even steps of rank. The tasks are {'; '.join(study.title for study in shown)}.",
        figure,
    )


def _weight(study: Study) -> tuple[int, int]:
    rows = [entry.row for entry in study.entries if entry.row["log_odds"]]
    return sum(map(is_own, rows)), len(rows)


def _show(axes: Axes, grid: Grid, values: Values, extent: tuple[float, float, float, float] | None) -> None:
    cells = grid.image(relative(values))
    image = np.sign(cells) * np.sqrt(np.abs(cells) / (np.nanmax(np.abs(cells)) or 1))
    axes.imshow(image, DIVERGING, vmin=-1, vmax=1, extent=extent, **_UPRIGHT)


def _ticks(axes: Axes, grid: Grid) -> None:
    rows = range(0, len(grid.rows), -(-len(grid.rows) // 7))
    axes.set_yticks(rows, [plain(grid.rows[index], 4) for index in rows])
    if grid.columns[-1] == "MLP":
        step = max(2, -(-len(grid.columns) // 7))
        columns = [*range(0, len(grid.columns) - step, step), len(grid.columns) - 1]
        axes.set_xticks(columns, [grid.columns[index] for index in columns])
    else:
        axes.set_xticks(range(len(grid.columns)), [plain(column, 11) for column in grid.columns], rotation=90)
    axes.tick_params(length=0, pad=2)
    axes.spines[:].set(visible=True, color="0.7", linewidth=0.4)


def _colour_bar(axes: Axes, orientation: str) -> None:
    bar = axes.figure.colorbar(_COLOURS, axes, orientation=orientation)
    bar.set_ticks([-1, -0.5, 0, 0.5, 1], labels=["−1", "−0.25", "0", "0.25", "1"])


@dataclass(frozen=True)
class Panel:
    heading: str
    caption: str
    values: np.ndarray
    """[site]."""
    outlined: np.ndarray | None = None


def panels(records: Sequence[Record]) -> list[Panel]:
    """Return the oracle's panel, then each claim's by rank. Seeds and draws are averaged."""
    result = [Panel("oracle", "exact effect", np.array(records[0]["oracle"]["effects"]))]
    scored = [r for r in records if r["claims"] and all(claim["scores"] for claim in r["claims"])]
    for entry in entries_of(scored):
        row, seeds = entry.row, entry.records
        scores = np.mean([claim["scores"] for record in seeds for claim in record["claims"]], axis=0)
        # Effects stay on the oracle's scale. Scores in other units are brought into it.
        scale = np.abs(scores).max() if np.abs(scores).max() > 2 else 1
        result.append(Panel(row["label"], _caption(row, scale), scores / scale))
        if presence := present_and_unused(seeds[0]):
            accuracy = np.array(seeds[0]["site_diagnostics"]["probe_accuracy"], dtype=float)
            result.append(Panel(row["label"], "2 × accuracy − 1", 2 * accuracy - 1, presence[1]))
    return result


def residual_maps(records: Sequence[Record], file_format: str) -> bytes:
    """Draw one oracle's effects, and the claims of its records beside them."""
    first, shown = records[0], panels(records)
    grid = TRACKS[first["track"]].map(first["oracle"]["sites"])
    assert grid is not None
    regions, columns = grid.columns, min(_COLUMNS, len(shown))
    n_rows = -(-len(shown) // columns)
    width, height = max(2.1, 0.3 * len(regions)), 0.6 + 0.15 * len(grid.rows)
    figure = Figure(figsize=(max(7, 1.3 + width * columns), 1.5 + height * n_rows), layout="constrained")
    for index, axes in enumerate(figure.subplots(n_rows, columns, squeeze=False).flat):
        if index >= len(shown):
            axes.remove()
            continue
        _draw(axes, shown[index], grid)
        is_lowest = index + columns >= len(shown)
        labels = [plain(region, 24) if is_lowest else "" for region in regions]
        axes.set_xticks(
            np.arange(len(regions)) + 0.5, labels, rotation=45, ha="right", rotation_mode="anchor"
        )
        axes.set_ylabel("" if index % columns else "layer", size=8)
    figure.colorbar(_COLOURS, ax=figure.axes, shrink=0.5, label="effect, or claimed score")
    figure.suptitle(plain(record_title(first), 100))
    if any(panel.outlined is not None for panel in shown):
        figure.supxlabel(
            f"Outlined: present but not used (accuracy ≥ {ACCURATE}, exact effect < {NIL})", size=8
        )
    return figure_bytes(figure, file_format)


def _draw(axes: Any, panel: Panel, grid: Grid) -> None:
    axes.set_facecolor("0.88")  # shows through where a site has no value
    axes.pcolormesh(grid.image(panel.values), cmap=_COLOURS.cmap, norm=_COLOURS.norm)
    for layer, region in [] if panel.outlined is None else np.argwhere(grid.image(panel.outlined)):
        axes.add_patch(Rectangle((region + 0.06, layer + 0.1), 0.88, 0.8, fill=False, color="orange", lw=1.2))
    layers = np.arange(0, len(grid.rows), -(-len(grid.rows) // 8))
    axes.set_yticks(layers + 0.5, layers)
    axes.tick_params(labelsize=8, length=0)
    axes.set_title(f"{plain(panel.heading, 32)}\n{panel.caption}", size=9)


def _caption(row: Row, scale: float) -> str:
    shown = (("F", shown_score(FAITHFULNESS, row)), ("log odds", row["log_odds"]))
    parts = [f"{name} {score['value']:z.2f}" for name, score in shown if score]
    return ", ".join([*parts, *([f"÷ {scale:.3g}"] if scale != 1 else [])])


def effects_map(title: str, grid: Grid, effects: Sequence[float]) -> Figure:
    """Draw the effects of the grid's sites."""
    rows, columns = grid.rows, grid.columns
    size = (max(5.0, 2.5 + 0.3 * len(columns)), max(2.5, 1.6 + 0.22 * len(rows)))
    figure = Figure(figsize=size, layout="constrained")
    axes, reach = figure.subplots(), max(map(abs, effects)) or 1
    image = axes.imshow(grid.image(np.array(effects)), cmap=DIVERGING, vmin=-reach, vmax=reach, aspect="auto")
    is_wide = max(map(len, columns)) > 3
    axes.set_xticks(
        range(len(columns)), [plain(column, 20) for column in columns], rotation=90 if is_wide else 0, size=8
    )
    axes.set_yticks(range(len(rows)), [plain(row, 20) for row in rows], size=8)
    axes.set(ylabel=grid.axes[0], xlabel=grid.axes[1], facecolor="0.85")
    figure.suptitle(plain(title, 70), size=10)
    figure.colorbar(image, label="effect")
    return choose_fonts(figure)
