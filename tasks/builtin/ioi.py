"""Indirect object identification (Wang et al. 2022, arXiv 2211.00593).

"When Mary and John went to the store, John gave a drink to" → " Mary". The templates and the word
lists are model-written, after the paper's pattern.
"""

import random
from collections.abc import Callable, Iterator
from itertools import islice

from truepatch.base.errors import TruepatchError
from truepatch.tasks.builtin.sampling import (
    PREFERS_ANSWER,
    PREFERS_BOTH,
    Stratum,
    fill,
    load_wordlist,
    select,
)
from truepatch.tasks.pair import Pair, prompt_group
from truepatch.tasks.splits import SEED, Metrics, Splits
from truepatch.tasks.tokenizer import Tokenizer

TEMPLATES = (
    "When <both> went to the <place>, {S2} gave a <thing> to",
    "When <both> got to the <place>, {S2} handed a <thing> to",
    "When <both> met at the <place>, {S2} offered a <thing> to",
    "When <both> were leaving the <place>, {S2} tossed a <thing> to",
    "After <both> reached the <place>, {S2} passed a <thing> to",
    "After <both> walked into the <place>, {S2} gave the <thing> to",
    "After <both> had lunch at the <place>, {S2} lent a <thing> to",
    "After <both> left the <place>, {S2} sent a <thing> to",
    "While <both> were waiting at the <place>, {S2} showed a <thing> to",
    "While <both> sat outside the <place>, {S2} threw a <thing> to",
    "While <both> were cleaning the <place>, {S2} handed the <thing> to",
    "As <both> entered the <place>, {S2} passed the <thing> to",
    "Once <both> had found the <place>, {S2} brought a <thing> to",
    "Before <both> drove to the <place>, {S2} sold a <thing> to",
    "Yesterday, <both> visited the <place>. {S2} gave a <thing> to",
    "Later, <both> stopped at the <place> and {S2} returned the <thing> to",
)
PATTERNS = {"ABBA": "{IO} and {S1}", "BABA": "{S1} and {IO}"}

NAMES, PLACES, THINGS = (load_wordlist("ioi")[key] for key in ("names", "places", "things"))

CIRCUIT_MODEL = "gpt2"
_CIRCUIT = {
    "duplicate token": ("a0.h1", "a0.h10", "a3.h0"),
    "previous token": ("a2.h2", "a4.h11"),
    "induction": ("a5.h5", "a5.h8", "a5.h9", "a6.h9"),
    "S-inhibition": ("a7.h3", "a7.h9", "a8.h6", "a8.h10"),
    "name mover": ("a9.h6", "a9.h9", "a10.h0"),
    "negative name mover": ("a10.h7", "a11.h10"),
    "backup name mover": ("a9.h0", "a9.h7", "a10.h1", "a10.h2", "a10.h6", "a10.h10", "a11.h2", "a11.h9"),
}
"""As published, in the paper's figure 2."""
ROLES = {head: role for role, heads in _CIRCUIT.items() for head in heads}

_QUOTAS = {"explain": 2, "heldout": 2, "train": 8}  # of each template in each pattern
_CANDIDATES = 200

Corruption = Callable[[list[str]], dict[str, str]]
"""From five distinct names (IO, S and three unused) to the corrupt prompt's slots."""


def draw_flipped(tokenizer: Tokenizer, metrics: Metrics) -> Splits:
    return select("ioi", _strata(tokenizer, _flip), PREFERS_BOTH, tokenizer, metrics)


def draw_abc(tokenizer: Tokenizer, metrics: Metrics) -> Splits:
    return select("ioi-abc", _strata(tokenizer, _replace_all), PREFERS_ANSWER, tokenizer, metrics)


def sample(tokenizer: Tokenizer, count: int) -> list[Pair]:
    """Unfiltered pairs of the first template, all of one length, for the speed benchmark."""
    return list(islice(_candidates(TEMPLATES[0], "ABBA", _names(tokenizer), _flip, "sample"), count))


def _flip(names: list[str]) -> dict[str, str]:
    return {"IO": names[0], "S1": names[1], "S2": names[0]}


def _replace_all(names: list[str]) -> dict[str, str]:
    return {"IO": names[2], "S1": names[3], "S2": names[4]}


def _names(tokenizer: Tokenizer) -> list[str]:
    names = [name for name in NAMES if tokenizer.is_one_token(name)]
    if len(names) < 10:
        raise TruepatchError(
            f"This model cannot do IOI: only {len(names)} of the names are one token for it, and 10 are "
            "needed. Choose another model, or give your own pairs as a file."
        )
    return names


def _strata(tokenizer: Tokenizer, corruption: Corruption) -> list[Stratum]:
    names = _names(tokenizer)
    return [
        Stratum(split, quota, _candidates(template, pattern, names, corruption, f"{SEED} {split}"))
        for split, quota in _QUOTAS.items()
        for template in TEMPLATES
        for pattern in PATTERNS
    ]


def _candidates(
    template: str, pattern: str, pool: list[str], corruption: Corruption, seed: str
) -> Iterator[Pair]:
    rng = random.Random(f"{seed} {template} {pattern}")
    (other_pattern,) = PATTERNS.keys() - {pattern}
    for _ in range(_CANDIDATES):
        names = rng.sample(pool, 5)
        sentence = template.replace("<both>", PATTERNS[pattern])
        sentence = sentence.replace("<place>", rng.choice(PLACES)).replace("<thing>", rng.choice(THINGS))
        slots = corruption(names)
        clean, corrupt, regions = fill(sentence, {"IO": names[0], "S1": names[1], "S2": names[1]}, slots)
        yield Pair(
            clean=clean,
            corrupt=corrupt,
            answer=f" {names[0]}",
            distractor=f" {names[1]}",
            regions=regions,
            # A prompt with no repeated name has no pattern.
            labels=(pattern, other_pattern) if slots["S2"] == slots["IO"] else None,
            group=prompt_group(clean, corrupt),
        )
