"""What figures share: their sizes, colours and fonts, the names of their rows, and their bytes."""

import io
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib.style
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font
from matplotlib.text import Text

from truepatch.base.errors import printable
from truepatch.compare.rows import MethodRow, is_own, is_predicted, role
from truepatch.compare.tables.cells import PREDICTED
from truepatch.compare.tables.legends import marks
from truepatch.records.types import CONTROL, REFERENCE

COLUMN, PAGE = 3.3, 6.75
"""Widths in inches. At these sizes no text is under 6 points."""
SMALL = 6
# Okabe and Ito's, which colour-blind readers can tell apart. Their yellow is too pale for a point.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7")
MARKERS = "osD^vP<>hpd"
DIVERGING = "RdBu"

_USUAL_FONT = "DejaVu Sans"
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


def paper_style() -> AbstractContextManager[None]:
    """Return the style, which starts from the defaults so that a user's matplotlibrc changes no byte."""
    return matplotlib.style.context(_SETTINGS, after_reset=True)


def panel(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Add axes that are placed in inches, since an automatic layout takes longer than the drawing."""
    wide, high = figure.get_size_inches()
    return figure.add_axes((left / wide, bottom / high, width / wide, height / high))


def series_look(row: MethodRow, number: int) -> dict[str, Any]:
    """Return the colour, line and marker of one of the few methods that a figure has in its legend."""
    colour = "black" if is_own(row) else "0.5" if role(row) else COLOURS[number % len(COLOURS)]
    dashes = {REFERENCE: "--", CONTROL: ":"}.get(role(row) or "", "-")
    return {"color": colour, "linestyle": dashes, "marker": MARKERS[number % len(MARKERS)], "mew": 0}


def figure_bytes(figure: Figure, file_format: str, dpi: int = 130) -> bytes:
    """Return a figure's file, which has the same bytes each time."""
    content = io.BytesIO()
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(file_format)
    with rc_context({"svg.hashsalt": "truepatch"}):  # else the ids of its elements are random
        choose_fonts(figure).savefig(content, format=file_format, dpi=dpi, metadata=undated)
    return content.getvalue()


def name_of(row: MethodRow, most: int = 34) -> str:
    return f"{plain(row['label'], most)} {marks(row)}{PREDICTED if is_predicted(row) else ''}".rstrip()


def plain(text: str, most: int) -> str:
    """Return a user's text, cut to `most` letters, in which matplotlib finds no formula and no missing glyph.

    A letter that no installed font has is given by its code point, so that two names never look alike.
    """
    text = printable(text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")
    return "".join(letter if _family_with(letter) else f"(U+{ord(letter):04X})" for letter in text)


def families_for(text: str) -> list[str]:
    return [*dict.fromkeys([_USUAL_FONT, *filter(None, map(_family_with, text))])]


def choose_fonts(figure: Figure) -> Figure:
    """Give each text the fonts that have its letters."""
    for text in figure.findobj(Text):
        if len(families := families_for(text.get_text())) > 1:
            text.set_fontfamily(families)
    return figure


@cache
def _family_with(letter: str) -> str | None:
    if letter.isascii():
        return _USUAL_FONT
    # The Last Resort font has every letter, as a box. The cm fonts have TeX's encodings.
    fonts = [
        font
        for font in fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400) and not font.name.startswith(("Last Resort", "cm"))
    ]
    fonts.sort(key=lambda font: (font.name != _USUAL_FONT, "Sans" not in font.name, font.name))
    return next((font.name for font in fonts if get_font(font.fname).get_char_index(ord(letter))), None)
