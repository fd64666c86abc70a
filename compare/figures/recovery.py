"""What circuits recover when they are run alone: as curves over their size, and against site F."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from truepatch.compare.board import Row, is_own, is_predicted, role, value_of
from truepatch.compare.figures.choices import spread
from truepatch.compare.figures.scatters import draw_points
from truepatch.compare.figures.style import COLOURS, MARKERS, PAGE, Picture, name_of, panel, plain
from truepatch.compare.studies import Study
from truepatch.records.scores import CIRCUIT_F, FAITHFULNESS
from truepatch.records.types import CONTROL, REFERENCE

_MOST_OWN = 3


def circuits(study: Study) -> Picture | None:
    rows = [claim.row for claim in study.claims if CIRCUIT_F.of(claim.row) and claim.row["faithfulness"]]
    rows.sort(key=lambda row: -value_of(CIRCUIT_F, row))
    if not (methods := [row for row in rows if not role(row) and not is_predicted(row)]):
        return None
    closest = max(methods, key=lambda row: value_of(FAITHFULNESS, row))
    controls = [row for row in rows if role(row) == CONTROL]
    chosen = [
        *(row for row in rows if role(row) == REFERENCE),
        *(claim.row for claim in spread([c for row in methods for c in study.claims if c.row is row], 3)),
        closest,
        *[row for row in rows if is_own(row) and not role(row)][:_MOST_OWN],
        *controls[-1:],
    ]
    named = [index for index, row in enumerate(rows) if any(row is one for one in chosen)]
    figure = Figure(figsize=(PAGE, 3.3))
    left, right = panel(figure, 0.5, 0.9, 2.75, 2.2), panel(figure, 3.9, 0.9, 2.75, 2.2)
    draw_curves(left, [rows[index] for index in named], len(study.exact))
    left.set_title(f"{plain(study.title, 30)}: the top sites, run alone")
    left.legend(loc="upper center", bbox_to_anchor=(0.48, -0.18), ncols=2)
    right.set(xlabel="site F: agreement with single patches", ylabel=CIRCUIT_F.label, title="every ranking")
    site_f = [value_of(FAITHFULNESS, row) for row in rows]
    right.set_xlim(min(-0.1, min(site_f) - 0.05), 1.08)
    draw_points(right, CIRCUIT_F, rows, site_f, named)
    right.legend(loc="upper center", bbox_to_anchor=(0.45, -0.18), ncols=5, handlelength=1, columnspacing=0.4)
    return Picture(
        f"On {study.title}. Left: how much of the model's output a ranking's top sites recover on held-out "
        "pairs, with every other site corrupted. It shows any reference, the best, middle and worst method, "
        "the one with the highest site F, and the last control. Right: the mean of that curve, circuit F, "
        "against site F, with 95% intervals.",
        figure,
    )


def draw_curves(axes: Axes, rows: Sequence[Row], n_sites: int) -> None:
    for number, row in enumerate(rows):
        assert row["circuit"] is not None
        colour = "black" if is_own(row) else "0.5" if role(row) else COLOURS[number % len(COLOURS)]
        axes.plot(
            [*row["circuit"]["sizes"], n_sites],
            [*row["circuit"]["recovery"], 1],
            color=colour,
            linestyle={REFERENCE: "--", CONTROL: ":"}.get(role(row) or "", "-"),
            marker=MARKERS[number % len(MARKERS)],
            markeredgewidth=0,
            label=name_of(row, 30),
        )
    axes.set(xscale="log", xlabel=f"sites in the circuit, of {n_sites:,}", ylabel="recovery")
    axes.set_ylim(max(-0.5, min(-0.03, axes.get_ylim()[0])), 1.03)
    low, high = axes.get_xlim()
    steps = (1, 3) if n_sites < 1000 else (1,)
    ticks = [step * 10**power for power in range(int(math.log10(n_sites)) + 1) for step in steps]
    axes.minorticks_off()
    axes.set_xticks([tick for tick in ticks if low <= tick <= high])
    axes.xaxis.set_major_formatter("{x:,.0f}")
