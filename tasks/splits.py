"""A task's splits: dividing a user's pairs into them, and taking fewer pairs of one."""

import logging
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from truepatch.base.errors import TruepatchError, quote
from truepatch.base.storage import json_hash
from truepatch.tasks.alignment import align_words
from truepatch.tasks.pair import Pair, TokenizedPair, prompt_group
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

    def take(self, count: int | None) -> "Splits":
        """Return about `count` of the pairs of `explain` and of `heldout`; or with None, all of them."""
        if count is None:
            return self
        return replace(self, explain=subsample(self.explain, count), heldout=subsample(self.heldout, count))

    def holds(self, part: "Splits") -> bool:
        """Whether the held-out pairs of `part` are among its own."""
        mine, theirs = ({pair.tokens for pair in splits.heldout} for splits in (self, part))
        return theirs <= mine

    @cached_property
    def flaw(self) -> str | None:
        """Why no new result may rest on these pairs, which an earlier release may have stored."""
        if leak := _find_leak(self):
            return f"holds out {quote(leak[0].clean)}, but has that pair in another split too"
        for pair in self.explain + self.heldout + self.train:
            texts = pair.clean_tokens, pair.corrupt_tokens
            if pair.alignment != align_words(pair.clean_ids, pair.corrupt_ids, pair.token_regions, texts):
                return f"pairs the words of {quote(pair.clean)} with their neighbours in its corrupt prompt"
        return None

    def require_sound(self, task_name: str) -> None:
        if self.flaw:
            raise TruepatchError(
                f"The oracle of {task_name} {self.flaw}. Rebuild it with `truepatch oracle --force`, or "
                "choose another --out."
            )


def split(
    source: str, pairs: Sequence[Pair], problem: str | None, tokenizer: Tokenizer, _metrics: Metrics
) -> Splits:
    """Half and half, unfiltered. Pairs that share a prompt stay together wherever that leaves two halves."""
    if problem:
        raise TruepatchError(problem)
    tokenized = tokenizer.tokenize_all(pairs)
    if pairs[0].split:
        return _as_given(source, tokenized)
    twins = _by_group(_linked_by_twins(tokenized))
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
    splits = Splits(explain, heldout, train)
    if leak := _find_leak(splits):
        raise TruepatchError(
            f"{leak[0].origin}: is held out, but {leak[1].origin} has the same two prompts and is not. "
            "Remove one of the rows, or give both one split."
        )
    seen = {prompt for pair in explain + train for prompt in (pair.clean, pair.corrupt)}
    if leaked := next((pair for pair in heldout if {pair.clean, pair.corrupt} & seen), None):
        log.warning("%s: a held-out prompt occurs in another split too.", leaked.origin)
    return splits


def _prompts(pair: Pair) -> str:
    return prompt_group(pair.clean, pair.corrupt)


def _find_leak(splits: Splits) -> tuple[Pair, Pair] | None:
    """Return a held-out pair, and one with the same two prompts that methods see."""
    seen = {_prompts(pair): pair for pair in splits.train + splits.explain}
    return next(((pair, seen[_prompts(pair)]) for pair in splits.heldout if _prompts(pair) in seen), None)


def _by_group(pairs: Sequence[TokenizedPair]) -> list[list[TokenizedPair]]:
    groups = defaultdict(list)
    for pair in pairs:
        groups[pair.group].append(pair)
    return [groups[name] for name in sorted(groups)]


def _linked_by_twins(pairs: Sequence[TokenizedPair]) -> list[TokenizedPair]:
    """Return the pairs, with one group for those that share a pair or its swapped twin."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(pair.group for pair in pairs)
    first_with: dict[str, str] = {}
    for pair in pairs:
        linked.merge(pair.group, first_with.setdefault(_prompts(pair), pair.group))
    return [replace(pair, group=linked[pair.group]) for pair in pairs]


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
