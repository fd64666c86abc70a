"""The table of tracks, and the names of sites on any of them. Each track has a file beside this one."""

from collections.abc import Iterable

from truepatch.base.errors import TruepatchError, quote
from truepatch.records.tracks.edges import EDGES as EDGES
from truepatch.records.tracks.neurons import NEURONS as NEURONS
from truepatch.records.tracks.nodes import NODES as NODES
from truepatch.records.tracks.positions import POSITIONS as POSITIONS
from truepatch.records.tracks.residual import RESIDUAL as RESIDUAL
from truepatch.records.tracks.track import Track as Track

TRACKS: dict[str, Track] = {track.name: track for track in (NODES, EDGES, RESIDUAL, NEURONS, POSITIONS)}
"""In the order in which a paper shows them."""


def find_track(name: str) -> Track:
    if name not in TRACKS:
        raise TruepatchError(f"There is no track {quote(name)}. Choose from: {', '.join(TRACKS)}.")
    return TRACKS[name]


def canonical_name(spelling: str) -> str:
    """Return `a9.h9` for `L9H9` or `9.9`, and so on for every track. Other text stays as it is."""
    return next(filter(None, (track.spell(spelling) for track in TRACKS.values())), spelling)


def is_site_name(spelling: str) -> bool:
    return any(track.spell(spelling) for track in TRACKS.values())


def track_naming(spellings: Iterable[str]) -> Track:
    """Return the last track in the table that has a site of one of these names, or else the first track."""
    tracks, spellings = [*TRACKS.values()], [*spellings]
    return next((track for track in tracks[:0:-1] if any(map(track.spell, spellings))), tracks[0])
