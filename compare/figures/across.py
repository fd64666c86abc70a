"""Intervals side by side: methods' task by task, and coordinate swaps' layer by layer."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from truepatch.compare.comparison import Comparison, comparison
from truepatch.compare.figures.style import (
    COLOURS,
    COLUMN,
    MARKERS,
    Picture,
    name_of,
    panel,
    plain,
    series_look,
)
from truepatch.compare.rows import grouped, is_own, is_predicted
from truepatch.compare.studies import Study
from truepatch.compare.tables.cells import PREDICTED
from truepatch.records.scores import LOG_ODDS
from truepatch.records.types import Arm, Trials

_MOST_METHODS = 10
_FEW_TASKS = 8
_ARMS: dict[Arm, str] = {"real": "real swap", "control": "control", "full": "full swap"}


def across_tasks(found: Comparison) -> Picture | None:
    rows = [row for row in found.rows if row["mean"]] or [row for row in found.rows if any(row["by_task"])]
    kept = sorted(rows, key=lambda row: not (row["is_chosen"] or is_own(row)))[:_MOST_METHODS]
    if not (rows := [row for row in rows if row in kept]):
        return None
    names = found.columns
    is_few = len(names) <= _FEW_TASKS
    height = max(0.8, len(names) * (0.1 + 0.055 * len(rows) if is_few else 0.17))
    below = 0.45 + 0.12 * len(rows)
    figure = Figure(figsize=(COLUMN, below + height + 0.1))
    left = 0.15 + 0.052 * min(26, max(map(len, names)))
    axes = panel(figure, left, below, COLUMN - left - 0.1, height)
    for number, row in enumerate(rows):
        cells, offset = found.cells(row), 0.8 * (number + 1) / (len(rows) + 1) - 0.4
        points = [(cell["value"], *cell["ci"], place + offset) for place, cell in enumerate(cells) if cell]
        label, look = name_of(row, 60), series_look(row, number)
        look["linestyle"] = ""
        if not is_predicted(row) and any(cell and cell["predicted"] for cell in cells):  # it has no mean
            label = f"{label} {PREDICTED}"
        values, lows, highs, places = zip(*points, strict=True)
        axes.hlines(places, lows, highs, color=look["color"], linewidth=0.6)
        axes.plot(values, places, ms=3.5 if is_few else 2.6, label=label, **look)
    for place in range(0, len(names), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="0.95", linewidth=0, zorder=0)
    axes.set_yticks(range(len(names)), [plain(name, 26) for name in names])
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=found.score.heading)
    figure.legend(loc="lower center", borderaxespad=0.1, labelspacing=0.3)
    some = f", for {len(rows)} of the {len(found.rows)} methods" if len(rows) < len(found.rows) else ""
    caption = f"The methods' {found.score.heading} on each task of {found.models}, with 95% intervals{some}."
    return Picture(caption, figure)


def on_causalgym(studies: Sequence[Study]) -> Picture | None:
    """Draw the directions of the model and word lists that have the most tasks."""
    swapped = (s for s in studies if s.row["task_family"] and any(e.row["log_odds"] for e in s.entries))
    by_model = grouped(swapped, lambda study: (study.row["revision"], study.row["task_kind"]))
    if len(chosen := max(by_model.values(), key=len, default=[])) < 2:
        return None
    chosen.sort(key=lambda study: (study.row["task_family"], study.row["task"]))
    entries = [entry for study in chosen for entry in study.entries if entry.row["log_odds"]]
    return across_tasks(comparison([study.row for study in chosen], entries, LOG_ODDS, None))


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
