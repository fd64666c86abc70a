"""The task of the planted models: "cat often seems" → " alive", against "it often seems".

The first word is a *cue*, whose class is the answer. The corrupt prompt has a *blank* in its place, after
which both answers are as likely. The two fillers change nothing. The words are model-written.
"""

import random
from collections.abc import Sequence
from itertools import product

from truepatch.tasks.builtin.sampling import fill
from truepatch.tasks.pair import Pair
from truepatch.tasks.splits import SEED, SPLITS, Metrics, Splits
from truepatch.tasks.tokenizer import Tokenizer

CUES = {"alive": ("cat", "dog", "horse", "bird"), "ripe": ("apple", "pear", "plum", "lemon")}
"""By their answer."""
BLANKS = ("it", "this", "that", "one")
ADVERBS = (
    *("often", "always", "never", "still", "now", "soon", "also", "just"),
    *("rarely", "really", "surely", "hardly", "almost", "maybe", "again", "then"),
)
VERBS = (
    *("seems", "looks", "is", "was", "feels", "gets", "stays", "appears"),
    *("seemed", "looked", "felt", "got", "stayed", "appeared", "remains", "remained"),
)
FRESH = "fresh"
"""The pairs on which a key is certified. They are in no split."""

_COUNTS = {"explain": 32, "heldout": 32, "train": 64, FRESH: 64}


def list_pairs(split: str) -> list[Pair]:
    """Return a split's pairs, with the two answers in turn. No two pairs have the same fillers."""
    rng = random.Random(SEED)
    fillers = rng.sample([*product(ADVERBS, VERBS)], sum(_COUNTS.values()))
    splits = [name for name, count in _COUNTS.items() for _ in range(count)]
    pairs = [_pair(words, [*CUES][:: -1 if n % 2 else 1], rng) for n, words in enumerate(fillers)]
    return [pair for pair, its in zip(pairs, splits, strict=True) if its == split]


def draw(tokenizer: Tokenizer, _metrics: Metrics) -> Splits:
    explain, heldout, train = (tuple(tokenizer.tokenize_all(list_pairs(split))) for split in SPLITS)
    return Splits(explain, heldout, train)


def _pair(fillers: Sequence[str], answers: Sequence[str], rng: random.Random) -> Pair:
    (adverb, verb), (answer, distractor) = fillers, answers
    words = {"cue": rng.choice(CUES[answer]), "adverb": adverb}
    clean, corrupt, regions = fill(f"{{cue}} {{adverb}} {verb}", words, words | {"cue": rng.choice(BLANKS)})
    return Pair(
        clean=clean,
        corrupt=corrupt,
        answer=f" {answer}",
        distractor=f" {distractor}",
        regions=regions,
        labels=(answer, "blank"),
        group=f"{adverb} {verb}",
    )
