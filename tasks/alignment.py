"""Which token of the clean prompt stands for which of the corrupt one, and which for a whole region."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from truepatch.tasks.pair import Region, Run, TokenizedPair
from truepatch.tasks.spacing import has_case

REST = "rest"
"""The place of the tokens that are in no region."""

_PAIRED = 10_000
"""What a word gains by being paired with itself."""
_NEAR, _ANYWHERE = 4_500, 1
"""What a word with no partner costs. Under the first, a shift by n words must pair n of them."""

Span = tuple[int, int]
Alignment = tuple[tuple[int, int], ...]
"""(clean position, corrupt position) of every match, from left to right."""


class Word(NamedTuple):
    ids: tuple[int, ...]
    start: int
    end: int


class Stretch(NamedTuple):
    """Half-open spans of tokens."""

    clean: Span
    corrupt: Span

    @property
    def lengths(self) -> tuple[int, int]:
        return self.clean[1] - self.clean[0], self.corrupt[1] - self.corrupt[0]

    @property
    def is_even(self) -> bool:
        return self.lengths[0] == self.lengths[1]

    def around(self, inner: Sequence["Stretch"]) -> list["Stretch"]:
        """Return what lies before, between and after the `inner` stretches."""
        clean, corrupt = (
            [whole[0], *(end for one in inner for end in one[side]), whole[1]]
            for side, whole in enumerate(self)
        )
        return [
            Stretch((clean[at], clean[at + 1]), (corrupt[at], corrupt[at + 1]))
            for at in range(0, len(clean), 2)
        ]


def align(clean: Sequence[int], corrupt: Sequence[int], regions: Sequence[Region]) -> Alignment:
    """Cut both prompts into pieces, and match tokens from the right within each piece.

    The cuts are the ends of `regions` (in tokens) or, with none, the end of the shared prefix.
    """
    return _match_from_right(_cut(clean, corrupt, regions))


def align_words(
    clean: Sequence[int],
    corrupt: Sequence[int],
    regions: Sequence[Region],
    texts: tuple[Sequence[str], Sequence[str]],
) -> Alignment:
    """Align as `align` does, and also cut at the words that both prompts have between two differences.

    `texts` are those of each prompt's tokens.
    """
    if tuple(clean) > tuple(corrupt):  # a pair and its swapped twin must break ties alike
        swapped = [Region(region.name, region.corrupt, region.clean) for region in regions]
        return tuple((b, a) for a, b in align_words(corrupt, clean, swapped, (texts[1], texts[0])))

    def identical(pieces: Sequence[Stretch]) -> list[tuple[int, int]]:
        return [(a, b) for a, b in _match_from_right(pieces) if clean[a] == corrupt[b]]

    def cut_further(piece: Stretch) -> list[Stretch]:
        first, second = clean[slice(*piece.clean)], corrupt[slice(*piece.corrupt)]
        if first == second or set(first).isdisjoint(second):
            return [piece]
        paired = dict(identical([piece]))
        unpaired = {clean[at] for at in range(*piece.clean) if at not in paired}
        if unpaired.isdisjoint(corrupt[at] for at in set(range(*piece.corrupt)) - set(paired.values())):
            return [piece]
        words = _find_shared(_split_words(clean, texts[0]), _split_words(corrupt, texts[1]), piece)
        # The last tokens stay partners.
        kept = [one for one in words if (one.clean[1] == len(clean)) == (one.corrupt[1] == len(corrupt))]
        finer = sorted([*kept, *piece.around(kept)])
        return finer if len(identical(finer)) > len(paired) else [piece]

    return _match_from_right([part for piece in _cut(clean, corrupt, regions) for part in cut_further(piece)])


def _cut(clean: Sequence[int], corrupt: Sequence[int], regions: Sequence[Region]) -> list[Stretch]:
    cuts = [cut for region in regions for cut in zip(region.clean, region.corrupt, strict=True)]
    if not cuts:
        # The metric is read at the last tokens, so they stay partners when one prompt begins the other.
        prefix = shared_prefix(clean[:-1], corrupt[:-1])
        cuts = [(prefix, prefix)]
    bos = [(1, 1)] if clean[0] == corrupt[0] and min(cuts[0]) > 0 else []
    return [
        Stretch((start[0], end[0]), (start[1], end[1]))
        for start, end in pairwise([(0, 0), *bos, *cuts, (len(clean), len(corrupt))])
    ]


def _match_from_right(pieces: Sequence[Stretch]) -> Alignment:
    return tuple(
        (piece.clean[1] - back, piece.corrupt[1] - back)
        for piece in pieces
        for back in range(min(piece.lengths), 0, -1)
    )


def _split_words(ids: Sequence[int], texts: Sequence[str]) -> list[Word]:
    """Join the tokens of each word or number. Where no spaces show the words, each token is one."""
    is_spaced = any(text.startswith(" ") for text in texts)

    def goes_on(last: str, first: str) -> bool:
        return (last.isdigit() and first.isdigit()) or (is_spaced and has_case(last) and has_case(first))

    starts = [at for at in range(1, len(ids)) if not goes_on(texts[at - 1][-1:], texts[at][:1])]
    return [Word(tuple(ids[start:end]), start, end) for start, end in pairwise([0, *starts, len(ids)])]


def _find_shared(clean: Sequence[Word], corrupt: Sequence[Word], piece: Stretch) -> list[Stretch]:
    """Return the words of `piece` that stand for themselves in the other prompt, from left to right."""
    shared = _match(clean, corrupt, piece, _NEAR)
    if piece.is_even and _is_slide(piece, shared):
        moved = {one.clean[0] for one in shared if not piece.around([one])[0].is_even}
        shared = _match([word for word in clean if word.start not in moved], corrupt, piece, _NEAR)
        return [] if _is_slide(piece, shared) else shared
    for difference in piece.around(shared):
        if not difference.is_even:
            shared += _match(clean, corrupt, difference, _ANYWHERE)
    return sorted(shared)


def _is_slide(piece: Stretch, shared: Sequence[Stretch]) -> bool:
    """Say whether words only moved along, as in "1 2 3" against "2 3 4". Then their places count."""
    uneven = [difference for difference in piece.around(shared) if not difference.is_even]
    return bool(uneven) and all(0 in difference.lengths for difference in uneven)


def _match(clean: Sequence[Word], corrupt: Sequence[Word], piece: Stretch, gap: int) -> list[Stretch]:
    """Return the identical words of the best Needleman-Wunsch alignment. Ties are matched from the right."""
    first, second = (
        [word for word in words if start <= word.start and word.end <= end]
        for words, (start, end) in zip((clean, corrupt), piece, strict=True)
    )
    codes = {word.ids: code for code, word in enumerate(second)}
    if not any(word.ids in codes for word in first):
        return []
    same = np.equal.outer([codes.get(word.ids, -1) for word in first], [codes[word.ids] for word in second])
    # Each step along the diagonal saves two gaps, so the gaps themselves need no term.
    gains = np.where(same, _PAIRED + 2 * gap, 2 * gap)
    best = np.zeros((len(first) + 1, len(second) + 1), dtype=np.int32)
    for row, gain in enumerate(gains):
        best[row + 1, 1:] = np.maximum.accumulate(np.maximum(best[row, :-1] + gain, best[row, 1:]))
    found, row, column = [], len(first), len(second)
    while row and column:
        if best[row, column] == best[row - 1, column - 1] + gains[row - 1, column - 1]:
            row, column = row - 1, column - 1
            if same[row, column]:
                found.append(Stretch(first[row][1:], second[column][1:]))
        elif best[row, column] == best[row - 1, column]:
            row -= 1
        else:
            column -= 1
    return found[::-1]


def shared_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def regions_of(pair: TokenizedPair) -> tuple[Region, ...]:
    """Return the task's regions; or with none, `changed`, the stretch that differs, and `end`."""
    if pair.token_regions:
        return pair.token_regions
    start, clean, corrupt = pair.shared, len(pair.clean_ids), len(pair.corrupt_ids)
    suffix = shared_prefix(pair.clean_ids[start:][::-1], pair.corrupt_ids[start:][::-1])
    return (
        Region("changed", (start, clean - suffix), (start, corrupt - suffix)),
        Region("end", (clean - 1, clean), (corrupt - 1, corrupt)),
    )


def find_positions(pair: TokenizedPair, run: Run, place: str | None) -> Sequence[int]:
    """Return a prompt's positions at a *place*: a region's name, REST, a position, or None for everywhere."""
    every = range(len(pair.ids(run)))
    if place is None:
        return every
    if re.fullmatch(r"[-+]?[0-9]{1,9}", place):
        every = every[: len(every) - pair.answered]
        return every[int(place) :][:1] if int(place) >= -len(every) else range(0)
    spans = {region.name: range(*getattr(region, run)) for region in regions_of(pair)}
    if place == REST and place not in spans:
        return [at for at in every if not any(at in span for span in spans.values())]
    return spans.get(place, ())


def last_tokens(pair: TokenizedPair, run: Run) -> dict[str, int]:
    """Return the position of each region's last token in `run`.

    A region is left out if there is nothing to patch: it is empty in either prompt, or it ends before the
    prompts first differ.
    """
    shared = pair.shared
    return {
        region.name: getattr(region, run)[1] - 1
        for region in regions_of(pair)
        if all(end > max(start, shared) for start, end in (region.clean, region.corrupt))
    }


def last_difference(pair: TokenizedPair) -> tuple[int, int]:
    """Return the clean and the corrupt prompt's tokens just before the ending that they share."""
    suffix = shared_prefix(pair.clean_ids[:0:-1], pair.corrupt_ids[:0:-1])
    return pair.clean_ids[-1 - suffix], pair.corrupt_ids[-1 - suffix]
