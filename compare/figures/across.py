"""Methods side by side, task by task."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from truepatch.compare.board import is_own, is_predicted, role
from truepatch.compare.comparison import Comparison, comparison
from truepatch.compare.figures.style import COLOURS, COLUMN, MARKERS, Picture, name_of, panel, plain
from truepatch.compare.studies import Study
from truepatch.compare.tables.legends import PREDICTED
from truepatch.records.scores import LOG_ODDS

_MOST_METHODS = 10
_FEW_TASKS = 8


def across_tasks(found: Comparison) -> Picture | None:
    rows = [row for row in found.rows if row["mean"]] or [row for row in found.rows if any(row["by_task"])]
    kept = sorted(rows, key=lambda row: not (row["is_chosen"] or is_own(row)))[:_MOST_METHODS]
    if not (rows := [row for row in rows if any(row is one for one in kept)]):
        return None
    names = [*found.headings, *["mean"] * (len(found.tasks) > 1)]
    is_few = len(names) <= _FEW_TASKS
    height = max(0.8, len(names) * (0.1 + 0.055 * len(rows) if is_few else 0.17))
    below = 0.45 + 0.12 * len(rows)
    figure = Figure(figsize=(COLUMN, below + height + 0.1))
    left = 0.15 + 0.052 * min(26, max(map(len, names)))
    axes = panel(figure, left, below, COLUMN - left - 0.1, height)
    looks = zip(cycle(COLOURS), cycle(MARKERS))
    for row, offset in zip(rows, np.linspace(-0.4, 0.4, len(rows) + 2)[1:-1], strict=True):
        colour, marker = next(looks)
        colour = "black" if is_own(row) else "0.5" if role(row) else colour
        cells = [*row["by_task"], row["mean"]][: len(names)]
        points = [(cell["value"], *cell["ci"], place + offset) for place, cell in enumerate(cells) if cell]
        label = name_of(row, 60)
        if not is_predicted(row) and any(cell and cell["predicted"] for cell in cells):  # it has no mean
            label = f"{label} {PREDICTED}"
        values, lows, highs, places = zip(*points, strict=True)
        axes.hlines(places, lows, highs, color=colour, linewidth=0.6)
        axes.plot(values, places, marker, color=colour, ms=3.5 if is_few else 2.6, mew=0, label=label)
    for place in range(0, len(names), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="0.95", linewidth=0, zorder=0)
    axes.set_yticks(range(len(names)), [plain(name, 26) for name in names])
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=found.score.heading)
    figure.legend(loc="lower center", borderaxespad=0.1, labelspacing=0.3)
    models = ", ".join(dict.fromkeys(task["model"] for task in found.tasks))
    return Picture(
        f"The methods' {found.score.heading} on each task of {models}, with 95% intervals"
        + f", for {len(rows)} of the {len(found.rows)} methods" * (len(rows) < len(found.rows))
        + ".",
        figure,
    )


def on_causalgym(studies: Sequence[Study]) -> Picture | None:
    """Of the model and word lists with the most tasks."""
    by_model: dict[tuple[str, ...], list[Study]] = {}
    for study in studies:
        if study.row["task_family"] and any(entry.row["log_odds"] for entry in study.entries):
            by_model.setdefault((study.row["revision"], study.row["task_kind"]), []).append(study)
    if len(chosen := max(by_model.values(), key=len, default=[])) < 2:
        return None
    chosen.sort(key=lambda study: (study.row["task_family"], study.row["task"]))
    entries = [entry for study in chosen for entry in study.entries if entry.row["log_odds"]]
    return across_tasks(comparison([study.row for study in chosen], entries, LOG_ODDS, None))
