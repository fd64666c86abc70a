"""Which figures a paper gets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from truepatch.base.errors import printable
from truepatch.compare.board import is_own, is_predicted
from truepatch.compare.comparison import Comparison
from truepatch.compare.figures import across, curves, maps, recovery, scatters
from truepatch.compare.figures.choices import featured
from truepatch.compare.figures.style import Picture, figure_bytes, paper_style
from truepatch.compare.studies import Study
from truepatch.compare.tables.legends import PREDICTIONS, marks_legend
from truepatch.records.types import Trials

_OF_EACH_TRACK = {
    "circuits": recovery.circuits,
    "cost": scatters.cost,
    "plausibility": scatters.plausible,
    "maps": maps.every_map,
    "estimates": curves.estimates,
    "size": curves.sizes,
}
_TITLES = {
    "comparison": "The chosen methods on each task",
    "comparison-cost": "The chosen methods' means against their cost",
    "headline": "At a glance",
    "contrast": "A convincing claim beside a faithful one",
    "circuits": "What circuits recover",
    "cost": "Faithfulness against cost",
    "plausibility": "Faithfulness against plausibility",
    "maps": "Every method's map",
    "estimates": "Estimates against exact effects",
    "size": "Faithfulness against circuit size",
    "causalgym-methods": "Directions on CausalGym's tasks",
    "causalgym-traces": "CausalGym by layer and region",
    "coordinate-swaps": "Coordinate swaps",
}
_DPI = 200


@dataclass(frozen=True)
class Drawn:
    name: str
    caption: str
    inches: float
    """The width for which it is drawn."""
    files: dict[str, bytes]
    """By format."""

    @property
    def title(self) -> str:
        stem, _, track = self.name.rpartition("-")
        return _TITLES.get(self.name) or f"{_TITLES[stem]}, on {track}"


def gallery(
    studies: Sequence[Study],
    comparisons: Sequence[Comparison],
    trials: Sequence[Trials],
    formats: Sequence[str],
) -> list[Drawn]:
    """A figure for which there are no records is left out."""
    own = [entry.row for study in studies for entry in study.entries if is_own(entry.row)]
    marks = marks_legend(own)
    if any(map(is_predicted, own)):
        marks.append(PREDICTIONS)
    with paper_style():
        return [
            Drawn(
                name,
                printable(" ".join([picture.caption, *marks])),
                picture.figure.get_figwidth(),
                {suffix: figure_bytes(picture.figure, suffix, _DPI) for suffix in formats},
            )
            for name, picture in _pictures(studies, comparisons, trials)
            if picture
        ]


def _pictures(
    studies: Sequence[Study], comparisons: Sequence[Comparison], trials: Sequence[Trials]
) -> Iterator[tuple[str, Picture | None]]:
    for found in comparisons:
        yield f"comparison-{found.tasks[0]['track']}", across.across_tasks(found)
        yield f"comparison-cost-{found.tasks[0]['track']}", scatters.mean_cost(found)
    by_track = featured(studies)
    # Without circuit scores, the contrast is the headline too.
    drawings = (draw(study) for draw in (recovery.circuits, maps.contrasted) for study in by_track.values())
    yield "headline", next(filter(None, drawings), None)
    yield "contrast", next(filter(None, map(maps.contrasted, by_track.values())), None)
    for track, study in by_track.items():
        yield from ((f"{name}-{track.name}", draw(study)) for name, draw in _OF_EACH_TRACK.items())
    yield "causalgym-methods", across.on_causalgym(studies)
    yield "causalgym-traces", maps.traces(studies)
    if trials:  # the user's latest, if there is one
        yield "coordinate-swaps", curves.swaps(trials[-1])
