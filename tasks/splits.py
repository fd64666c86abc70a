"""A task's splits: dividing a user's pairs into them, and taking fewer pairs of one."""

import logging
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import json_hash
from truepatch.tasks.pair import Pair, TokenizedPair
from truepatch.tasks.tokenizer import Tokenizer

log = logging.getLogger(__name__)

MIN_PAIRS = 16
MIN_GROUPS = 8


SEED = 0


SPLITS = ("explain", "heldout", "train")


Metrics = Callable[[Sequence[TokenizedPair]], tuple[Sequence[float], Sequence[float]]]
"""The model's metric on each pair's clean and corrupt prompt."""


@dataclass(frozen=True)
class Splits:
    explain: tuple[TokenizedPair, ...]
    heldout: tuple[TokenizedPair, ...]
    train: tuple[TokenizedPair, ...] = ()
    filter: str = "none"
    dropped: int = 0
    """Candidates for `explain` and `heldout` that the filter removed."""

    @property
    def sha256(self) -> str:
        return json_hash({name: [pair.to_json() for pair in getattr(self, name)] for name in SPLITS})

    def holds(self, part: "Splits") -> bool:
        """Whether the held-out pairs of `part` are among its own."""
        mine, theirs = ({pair.tokens for pair in splits.heldout} for splits in (self, part))
        return theirs <= mine


def split(source: str, pairs: Sequence[Pair], tokenizer: Tokenizer, _metrics: Metrics) -> Splits:
    """Half and half, unfiltered. Pairs that share a prompt stay together wherever that leaves two halves."""
    tokenized = tokenizer.tokenize_all(pairs)
    if pairs[0].split:
        return _as_given(source, tokenized)
    twins = _by_group(tokenized)
    if len(pairs) < MIN_PAIRS or len(twins) < MIN_GROUPS:
        raise TruepatchError(
            f"{source}: an oracle needs {MIN_PAIRS} pairs, {MIN_GROUPS} of them with different "
            f"prompts and groups; this has {len(pairs)} and {len(twins)}. Add pairs, or use "
            "`truepatch patch`."
        )
    groups = _by_group(_linked_by_prompts(tokenized))
    if len(groups) < MIN_GROUPS or max(map(len, groups)) > len(pairs) / 4:
        log.warning(
            "%s: so many pairs share prompts that some held-out prompts occur in explain too.", source
        )
        groups = twins
    explain, heldout = list[TokenizedPair](), list[TokenizedPair]()
    for group in random.Random(SEED).sample(groups, len(groups)):
        min(explain, heldout, key=len).extend(group)
    return Splits(tuple(explain), tuple(heldout))


def _as_given(source: str, pairs: Sequence[TokenizedPair]) -> Splits:
    explain, heldout, train = (tuple(pair for pair in pairs if pair.split == name) for name in SPLITS)
    if min(len(explain), len(heldout)) < MIN_PAIRS // 2:
        raise TruepatchError(
            f"{source}: an oracle needs {MIN_PAIRS // 2} pairs in explain and as many in heldout; the split "
            f"column gives {len(explain)} and {len(heldout)}. Add pairs, or use `truepatch patch`."
        )
    seen = {prompt for pair in explain + train for prompt in (pair.clean, pair.corrupt)}
    if leaked := next((pair for pair in heldout if {pair.clean, pair.corrupt} & seen), None):
        log.warning("%s: a held-out prompt occurs in another split too.", leaked.origin)
    return Splits(explain, heldout, train)


def _by_group(pairs: Sequence[TokenizedPair]) -> list[list[TokenizedPair]]:
    groups = defaultdict(list)
    for pair in pairs:
        groups[pair.group].append(pair)
    return [groups[name] for name in sorted(groups)]


def _linked_by_prompts(pairs: Sequence[TokenizedPair]) -> list[TokenizedPair]:
    """The pairs, with one group for all that a chain of shared prompts or groups joins."""
    # Imported here, since `truepatch score` reads files of pairs too and must start quickly.
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(prompt for pair in pairs for prompt in (pair.clean, pair.corrupt))
    first_of_group: dict[str, str] = {}
    for pair in pairs:
        linked.merge(pair.clean, pair.corrupt)
        linked.merge(pair.clean, first_of_group.setdefault(pair.group, pair.clean))
    return [replace(pair, group=linked[pair.clean]) for pair in pairs]


def subsample(pairs: Sequence[TokenizedPair], at_least: int) -> tuple[TokenizedPair, ...]:
    """Whole groups, one from each of several equal stretches of the split, and so from every template.

    Each stretch gives its first group among those whose labels have been taken least.
    """
    by_group = defaultdict(list)
    for pair in pairs:
        by_group[pair.group].append(pair)
    groups = list(by_group.values())
    for count in range(MIN_GROUPS, len(groups)):
        chosen: list[TokenizedPair] = []
        for stretch in np.array_split(np.arange(len(groups)), count):
            taken = Counter(pair.labels for pair in chosen)
            chosen += groups[stretch[np.argmin([taken[groups[index][0].labels] for index in stretch])]]
        if len(chosen) >= at_least:
            return tuple(chosen)
    return tuple(pairs)


def shuffled_epochs(n_pairs: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """Epoch after epoch. Neighbours stay together, so that a pair shares a batch with its swapped twin."""
    keys = rng.random((-(-length // n_pairs), n_pairs)).repeat(2, axis=1)[:, :n_pairs]
    return keys.argsort(axis=1, kind="stable").flatten()[:length]
