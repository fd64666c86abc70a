"""Heat maps: the residual track's oracle with each method's claim beside it, and the effects of `patch`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from truepatch.compare.figures.style import choose_fonts, figure_bytes, plain
from truepatch.compare.means import ACCURATE, NIL, entries_of, present_and_unused
from truepatch.compare.naming import record_title
from truepatch.compare.rows import Row, shown_score
from truepatch.records.scores import FAITHFULNESS
from truepatch.records.tracks import TRACKS
from truepatch.records.tracks.grid import Grid
from truepatch.records.types import Record

_COLUMNS = 4
_COLOURS = ScalarMappable(Normalize(-1, 1), "RdBu")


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
    image = axes.imshow(grid.image(np.array(effects)), cmap="RdBu", vmin=-reach, vmax=reach, aspect="auto")
    is_wide = max(map(len, columns)) > 3
    axes.set_xticks(
        range(len(columns)), [plain(column, 20) for column in columns], rotation=90 if is_wide else 0, size=8
    )
    axes.set_yticks(range(len(rows)), [plain(row, 20) for row in rows], size=8)
    axes.set(ylabel=grid.axes[0], xlabel=grid.axes[1], facecolor="0.85")
    figure.suptitle(plain(title, 70), size=10)
    figure.colorbar(image, label="effect")
    return choose_fonts(figure)
