"""A CausalGym construction and its pairs (Arora, Jurafsky and Potts 2024, arXiv 2402.12560).

A sentence belongs to a class. Label variables take their words from that class, and so make the pair's
two sentences differ; other variables are the same in both. The paper's source is the clean prompt here,
and its base the corrupt one.
"""

import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import sha256
from truepatch.tasks.pair import Pair, Region, prompt_group
from truepatch.tasks.splits import SEED, Metrics, Splits
from truepatch.tasks.tokenizer import Tokenizer

SIZES = {"explain": 64, "heldout": 100, "train": 400}

PIECE = re.compile(r"( ?)\{([^{}]+)\}|((?:(?! ?\{)[^{}])+)")
"""A slot with the space before it, or the literal text between slots. Each is a region."""

_MAX_TRIES = 50_000


@dataclass(frozen=True)
class Construction:
    origin: str
    """File and task, for messages."""
    template: str
    continuations: Mapping[str, Sequence[str]]
    """For each class."""
    label_variables: Mapping[str, Mapping[str, Sequence[str]]]
    """For each variable, each class's words."""
    shared_variables: Mapping[str, Sequence[str]]

    def draw(self, tokenizer: Tokenizer, _metrics: Metrics) -> Splits:
        """Unfiltered, as in the paper. Every pair is followed by its swapped twin."""
        taken: set[str] = set()
        splits = {}
        for split, size in SIZES.items():
            pairs = list(islice(self._distinct(split, taken), size // 2))
            if len(pairs) < size // 2:
                raise TruepatchError(
                    f"{self.origin}: gives only {2 * len(pairs)} of the {size} distinct pairs that {split} "
                    "needs. Add words to its variables."
                )
            splits[split] = tuple(tokenizer.tokenize(one) for pair in pairs for one in (pair, _swapped(pair)))
        return Splits(splits["explain"], splits["heldout"], splits["train"])

    def _distinct(self, split: str, taken: set[str]) -> Iterator[Pair]:
        rng = random.Random(f"{SEED} {split} {self.template}")
        for _ in range(_MAX_TRIES):
            pair = self._sample(rng)
            sides = {_is_held_out(pair.clean), _is_held_out(pair.corrupt)}
            if sides == {split == "heldout"} and pair.clean != pair.corrupt and pair.group not in taken:
                taken.add(pair.group)
                yield pair

    def _sample(self, rng: random.Random) -> Pair:
        classes = rng.sample(sorted(self.continuations), 2)
        # Variables with the same name before a dot take the same row of their lists.
        rows = {
            name.partition(".")[0]: rng.randrange(len(words)) for name, words in self.shared_variables.items()
        }
        texts, regions, uses = ["", ""], [], Counter[str]()
        for space, slot, literal in PIECE.findall(self.template):
            if slot in self.label_variables:
                words = [rng.choice(self.label_variables[slot][label]) for label in classes]
            else:
                words = [literal or self.shared_variables[slot][rows[slot.partition(".")[0]]]] * 2
            spans = []
            for side, word in enumerate(words):
                start = len(texts[side])
                texts[side] += space + word if word and start else word
                spans.append((start, len(texts[side])))
            name = re.sub(r"[^\w.-]+", "_", slot or literal).strip("_") or "text"
            uses[name] += 1
            regions.append(Region(name if uses[name] == 1 else f"{name}-{uses[name]}", *spans))
        answer, distractor = (rng.choice(self.continuations[label]) for label in classes)
        return Pair(
            clean=texts[0],
            corrupt=texts[1],
            answer=answer,
            distractor=distractor,
            regions=tuple(regions),
            labels=(classes[0], classes[1]),
            group=prompt_group(*texts),
            origin=self.origin,
        )


def _is_held_out(sentence: str) -> bool:
    """A third of all sentences, set aside before any is drawn: a small class would otherwise be used up."""
    return int(sha256(sentence.encode()), 16) % 3 == 0


def _swapped(pair: Pair) -> Pair:
    assert pair.labels is not None
    return replace(
        pair,
        clean=pair.corrupt,
        corrupt=pair.clean,
        answer=pair.distractor,
        distractor=pair.answer,
        regions=tuple(Region(region.name, region.corrupt, region.clean) for region in pair.regions),
        labels=pair.labels[::-1],
    )
