"""Drawing text in scripts that matplotlib's own font lacks."""

from functools import cache

from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font
from matplotlib.text import Text

_USUAL = "DejaVu Sans"


def drawable(text: str) -> str:
    """A letter that no installed font has is given by its code point, so that two names never look alike."""
    return "".join(letter if _family_with(letter) else f"(U+{ord(letter):04X})" for letter in text)


def families_for(text: str) -> list[str]:
    return [*dict.fromkeys([_USUAL, *filter(None, map(_family_with, text))])]


def choose_fonts(figure: Figure) -> Figure:
    for text in figure.findobj(Text):
        if len(families := families_for(text.get_text())) > 1:
            text.set_fontfamily(families)
    return figure


@cache
def _family_with(letter: str) -> str | None:
    if letter.isascii():
        return _USUAL
    # The Last Resort font has every letter, as a box. The cm fonts have TeX's encodings.
    fonts = [
        font
        for font in fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400) and not font.name.startswith(("Last Resort", "cm"))
    ]
    fonts.sort(key=lambda font: (font.name != _USUAL, "Sans" not in font.name, font.name))
    return next((font.name for font in fonts if get_font(font.fname).get_char_index(ord(letter))), None)
