"""Which token of the clean prompt stands for which of the corrupt one, and which for a whole region."""

from collections.abc import Sequence
from itertools import pairwise

from truepatch.tasks.pair import Region, Run, TokenizedPair
from truepatch.tasks.shared_words import Stretch, find_shared, split_words

Alignment = tuple[tuple[int, int], ...]
"""(clean position, corrupt position) of every match, from left to right."""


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
        words = find_shared(split_words(clean, texts[0]), split_words(corrupt, texts[1]), piece)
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


def shared_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def regions_of(pair: TokenizedPair) -> tuple[Region, ...]:
    """The task's own. Without any: `changed`, the stretch that differs, and `end`, the last token."""
    if pair.token_regions:
        return pair.token_regions
    start, clean, corrupt = pair.shared, len(pair.clean_ids), len(pair.corrupt_ids)
    suffix = shared_prefix(pair.clean_ids[start:][::-1], pair.corrupt_ids[start:][::-1])
    return (
        Region("changed", (start, clean - suffix), (start, corrupt - suffix)),
        Region("end", (clean - 1, clean), (corrupt - 1, corrupt)),
    )


def last_tokens(pair: TokenizedPair, run: Run) -> dict[str, int]:
    """The position of each region's last token in `run`.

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
    """The clean and the corrupt prompt's tokens just before the ending that they share."""
    suffix = shared_prefix(pair.clean_ids[:0:-1], pair.corrupt_ids[:0:-1])
    return pair.clean_ids[-1 - suffix], pair.corrupt_ids[-1 - suffix]
