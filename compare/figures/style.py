"""What figures share: their sizes and colours, labels that keep clear of each other, and their bytes."""

import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from truepatch.base.errors import printable
from truepatch.compare.board import MethodRow, is_own, is_predicted
from truepatch.compare.figures.fonts import choose_fonts, drawable, families_for
from truepatch.compare.tables.legends import PREDICTED, marks
from truepatch.records.types import CONTROL, REFERENCE

COLUMN, PAGE = 3.3, 6.75
"""Widths in inches. At these sizes no text is under 6 points."""
SMALL = 6
# Okabe and Ito's, which colour-blind readers can tell apart. Their yellow is too pale for a point.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7")
MARKERS = "osD^vP<>hpd"
DIVERGING = "RdBu"

_OVER_A_LABEL = 30
"""How many points a label would rather cover than another label, or the frame."""
_FAMILIES = (
    *(
        "gradient",
        "search",
        "intervention",
        "perturbation",
        "saliency",
        "neuroscience",
        "activation",
        "probe",
    ),
    *("hybrid", "decomposition", "surrogate", "hypothesis", "direction", "lens", "dictionary"),
)
_OWN = "self-reported"
_SPECIAL = {CONTROL: ("0.35", "x", 4.0), REFERENCE: ("0.35", "P", 5.0), _OWN: ("black", "*", 8.0)}
_SETTINGS: dict[Any, Any] = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "xtick.labelsize": SMALL,
    "ytick.labelsize": SMALL,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "legend.fontsize": SMALL,
    "legend.frameon": False,
    "legend.handletextpad": 0.3,
    "legend.columnspacing": 0.9,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3
}


@dataclass(frozen=True)
class Picture:
    caption: str
    figure: Figure


@contextmanager
def paper_style() -> Iterator[None]:
    """It starts from the defaults, so that a user's matplotlibrc changes no byte."""
    with matplotlib.style.context(_SETTINGS, after_reset=True):
        yield


def name_of(row: MethodRow, most: int = 34) -> str:
    return f"{plain(row['label'], most)} {marks(row)}{PREDICTED * is_predicted(row)}".rstrip()


def group_of(row: MethodRow) -> str:
    return _OWN if is_own(row) else row["family"]


def look_of(group: str) -> tuple[str, str, float]:
    """Its colour, marker and size, whatever else a figure has."""
    place = _FAMILIES.index(group) if group in _FAMILIES else zlib.crc32(group.encode())
    return _SPECIAL.get(group, (COLOURS[place % len(COLOURS)], MARKERS[place % len(MARKERS)], 3.5))


def panel(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Placed in inches, since an automatic layout takes longer than the drawing."""
    wide, high = figure.get_size_inches()
    return figure.add_axes((left / wide, bottom / high, width / wide, height / high))


def label_points(axes: Axes, points: Sequence[tuple[float, float]], labels: dict[int, str]) -> None:
    """Each label takes the nearest place where it covers the fewest points, lines and earlier labels."""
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


def figure_bytes(figure: Figure, file_format: str, dpi: int = 130) -> bytes:
    """The same figure gives the same bytes."""
    content = io.BytesIO()
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(file_format)
    with rc_context({"svg.hashsalt": "truepatch"}):  # else the ids of its elements are random
        choose_fonts(figure).savefig(content, format=file_format, dpi=dpi, metadata=undated)
    return content.getvalue()


def plain(text: str, most: int) -> str:
    """matplotlib would read text between dollar signs as a formula."""
    text = printable(text)
    return drawable(text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")
