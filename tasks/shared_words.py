"""The words that two prompts have in common between their differences."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from truepatch.tasks.spacing import has_case

_PAIRED = 10_000
"""What a word gains by being paired with itself."""
_NEAR, _ANYWHERE = 4_500, 1
"""What a word with no partner costs. Under the first, a shift by n words must pair n of them."""

Span = tuple[int, int]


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


def split_words(ids: Sequence[int], texts: Sequence[str]) -> list[Word]:
    """Join the tokens of each word or number. Where no spaces show the words, each token is one."""
    is_spaced = any(text.startswith(" ") for text in texts)

    def goes_on(last: str, first: str) -> bool:
        return (last.isdigit() and first.isdigit()) or (is_spaced and has_case(last) and has_case(first))

    starts = [at for at in range(1, len(ids)) if not goes_on(texts[at - 1][-1:], texts[at][:1])]
    return [Word(tuple(ids[start:end]), start, end) for start, end in pairwise([0, *starts, len(ids)])]


def find_shared(clean: Sequence[Word], corrupt: Sequence[Word], piece: Stretch) -> list[Stretch]:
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
    """Whether words only moved along, as in "1 2 3" against "2 3 4". Their places then count, not they."""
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
