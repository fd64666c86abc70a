"""Names of sites at places, such as `a9.h9@end` and `a5.h5->a8.h6<v>@S2`, and the user's groups of them."""

from collections.abc import Mapping, Sequence

from truepatch.base.errors import TruepatchError, shorten
from truepatch.records.tracks import canonical_name

Groups = Mapping[str, Sequence[str]]
"""The names of each group's sites, by its own."""


def split_place(name: str) -> tuple[str, str | None]:
    stem, at, place = (part.strip() for part in name.partition("@"))
    if at and not place:
        raise TruepatchError(f"{shorten(name)}: has no place after its @. Add a region or a position.")
    return stem, place or None


def join_place(stem: str, place: str | None) -> str:
    return stem if place is None else f"{stem}@{place}"


def spell_placed(name: str) -> str:
    """Return `a9.h9@end` for `9.9 @ end`."""
    stem, place = split_place(name)
    return join_place(canonical_name(stem), place)
