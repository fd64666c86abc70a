"""Which token of the clean prompt stands for which token of the corrupt one."""

from collections.abc import Sequence
from itertools import pairwise

from truepatch.tasks.pair import Region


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
    for start, end in pairwise([(0, 0), (1, 1), *cuts, (len(clean), len(corrupt))]):
        length = min(end[0] - start[0], end[1] - start[1])
        matches += [(end[0] - back, end[1] - back) for back in range(length, 0, -1)]
    return tuple(matches)


def shared_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))
