"""Which token of the clean prompt stands for which of the corrupt one, and which for a whole region."""

from collections.abc import Sequence
from itertools import pairwise

from truepatch.tasks.pair import Region, Run, TokenizedPair


def align(
    clean: Sequence[int], corrupt: Sequence[int], regions: Sequence[Region]
) -> tuple[tuple[int, int], ...]:
    """Cut both prompts into pieces, and match tokens from the right within each piece.

    The cuts are the ends of `regions` (in tokens) or, with none, the end of the shared prefix.
    Returns (clean position, corrupt position) of every match, from left to right.
    """
    cuts = [cut for region in regions for cut in zip(region.clean, region.corrupt, strict=True)]
    if not cuts:
        # The metric is read at the last tokens, so they stay partners when one prompt begins the other.
        prefix = shared_prefix(clean[:-1], corrupt[:-1])
        cuts = [(prefix, prefix)]
    matches: list[tuple[int, int]] = []
    bos = [(1, 1)] if clean[0] == corrupt[0] and min(cuts[0]) > 0 else []
    for start, end in pairwise([(0, 0), *bos, *cuts, (len(clean), len(corrupt))]):
        length = min(end[0] - start[0], end[1] - start[1])
        matches += [(end[0] - back, end[1] - back) for back in range(length, 0, -1)]
    return tuple(matches)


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
