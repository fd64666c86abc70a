"""Factual recall: "The capital of France is" → " Paris", against another country and its capital.

The phrasings and the list of countries are model-written. To reach 60 capitals that are one token in
GPT-2, the list takes in the countries of the United Kingdom, some territories, and some states that
share their capital's name.
"""

import random
from collections.abc import Iterator, Sequence
from itertools import permutations

from truepatch.base.errors import TruepatchError
from truepatch.tasks.builtin.sampling import PREFERS_BOTH, Stratum, fill, load_wordlist, select
from truepatch.tasks.pair import Pair
from truepatch.tasks.splits import SEED, Metrics, Splits
from truepatch.tasks.tokenizer import Tokenizer

PHRASINGS = (
    "The capital of {country} is",
    "The capital city of {country} is",
    "The capital of {country} is the city of",
    "The government of {country} is based in",
    "In {country}, the capital is",
    "She flew to the capital of {country}, which is",
    "Q: What is the capital of {country}? A:",
    "As everyone knows, the capital of {country} is called",
)
CAPITALS: dict[str, str] = load_wordlist("capitals")

_QUOTA = 8  # of each phrasing in `explain` and in `heldout`
_TRAIN_QUOTA = 32


def draw(tokenizer: Tokenizer, metrics: Metrics) -> Splits:
    """`heldout` has countries of its own. `train` has those of `explain`, in other prompts."""
    countries = [country for country, capital in CAPITALS.items() if tokenizer.is_one_token(capital)]
    if len(countries) < 4 * _QUOTA:
        raise TruepatchError(
            f"This model cannot do capital: only {len(countries)} capitals are one token for it, and "
            f"{4 * _QUOTA} are needed. Choose another model, or give your own pairs as a file."
        )
    rng = random.Random(SEED)
    rng.shuffle(countries)
    half = len(countries) // 2
    explain, heldout = countries[:half], countries[half:]
    strata = []
    for number, phrasing in enumerate(PHRASINGS):
        any_two = rng.sample(list(permutations(explain, 2)), half * (half - 1))
        strata += [
            Stratum("explain", _QUOTA, _coupled(phrasing, explain, number)),
            Stratum("heldout", _QUOTA, _coupled(phrasing, heldout, number)),
            Stratum("train", _TRAIN_QUOTA, [_pair(phrasing, *couple) for couple in any_two]),
        ]
    return select("capital", strata, PREFERS_BOTH, tokenizer, metrics)


def _coupled(phrasing: str, countries: Sequence[str], number: int) -> Iterator[Pair]:
    """Each country has one partner throughout, so that couples are independent for the bootstrap.

    Successive phrasings go on through the couples, and change which of the two is clean on each round.
    """
    couples = list(zip(countries[::2], countries[1::2], strict=False))
    for step in range(2 * len(couples)):
        turn, index = divmod(number * _QUOTA + step, len(couples))
        yield _pair(phrasing, *couples[index][:: -1 if turn % 2 else 1])


def _pair(phrasing: str, country: str, other: str) -> Pair:
    clean, corrupt, regions = fill(phrasing, {"country": country}, {"country": other})
    return Pair(
        clean=clean,
        corrupt=corrupt,
        answer=f" {CAPITALS[country]}",
        distractor=f" {CAPITALS[other]}",
        regions=regions,
        group=" / ".join(sorted((country, other))),
    )
