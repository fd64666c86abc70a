"""Which figures a paper gets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from truepatch.base.errors import printable
from truepatch.compare.board import Board
from truepatch.compare.figures import across, details, maps, scatters
from truepatch.compare.figures.mechanisms import mechanisms_found
from truepatch.compare.figures.style import Picture, figure_bytes, paper_style
from truepatch.compare.planted import fits_by_method
from truepatch.compare.rows import is_own, is_predicted
from truepatch.compare.studies import Study, featured
from truepatch.compare.tables.legends import PREDICTIONS, marks_legend
from truepatch.records.benchmarks import BENCHMARKS

_OF_EACH_COMPARISON = {
    "comparison": ("The chosen methods on each task", across.across_tasks),
    "comparison-cost": ("The chosen methods' means against their cost", scatters.mean_cost),
}
_OF_EACH_TRACK = {
    "circuits": ("What circuits recover", details.circuits),
    "cost": ("Faithfulness against cost", scatters.cost),
    "plausibility": ("Faithfulness against plausibility", scatters.plausible),
    "maps": ("Every method's map", maps.every_map),
    "estimates": ("Estimates against exact effects", details.estimates),
    "size": ("Faithfulness against circuit size", details.sizes),
}
_DPI = 200


@dataclass(frozen=True)
class Drawn:
    name: str
    title: str
    caption: str
    inches: float
    """The width for which it is drawn."""
    files: dict[str, bytes]
    """Its bytes in each format."""


def gallery(board: Board, studies: Sequence[Study], formats: Sequence[str]) -> list[Drawn]:
    """Draw each figure for which there are records. `studies` are those of the board's rows."""
    own = [*filter(is_own, board.rows)]
    marks = [*marks_legend(own), PREDICTIONS] if any(map(is_predicted, own)) else marks_legend(own)
    drawn = []
    with paper_style():
        for name, title, picture in _pictures(board, studies):
            if picture:
                files = {suffix: figure_bytes(picture.figure, suffix, _DPI) for suffix in formats}
                caption = printable(" ".join([picture.caption, *marks]))
                drawn.append(Drawn(name, title, caption, picture.figure.get_figwidth(), files))
    # Without circuit scores, the contrast is the headline too.
    for first in [one for stem in ("circuits", "contrast") for one in drawn if one.name.startswith(stem)][:1]:
        place = sum(one.name.startswith(("comparison", *(own.name for own in BENCHMARKS))) for one in drawn)
        drawn.insert(place, replace(first, name="headline", title="At a glance"))
    return drawn


def _pictures(board: Board, studies: Sequence[Study]) -> Iterator[tuple[str, str, Picture | None]]:
    """Yield each figure but the headline, after its name and its title."""
    for found in board.comparisons:
        track = found.tasks[0]["track"]
        for name, (title, compare) in _OF_EACH_COMPARISON.items():
            yield f"{name}-{track}", f"{title}, on {track}", compare(found)
    for standings in board.standings:
        name = standings.benchmark.name
        yield name, f"The benchmark {name}", scatters.score_against_cost(standings, board.rows_in(standings))
    yield "planted", "What methods find in the planted models", mechanisms_found(fits_by_method(board.shown))
    by_track = featured(studies)
    contrast = next(filter(None, map(maps.contrasted, by_track.values())), None)
    yield "contrast", "A convincing claim beside a faithful one", contrast
    for track, study in by_track.items():
        for name, (title, draw) in _OF_EACH_TRACK.items():
            yield f"{name}-{track}", f"{title}, on {track}", draw(study)
    yield "causalgym-methods", "Directions on CausalGym's tasks", across.on_causalgym(studies)
    yield "causalgym-traces", "CausalGym by layer and region", maps.traces(studies)
    if board.trials:  # the user's latest, if there is one
        yield "coordinate-swaps", "Coordinate swaps", across.swaps(board.trials[-1])
