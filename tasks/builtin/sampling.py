"""Filling templates from word lists, and balanced splits with the pairs that the model can do."""

import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from string import Formatter
from typing import Any

from truepatch.base.errors import TruepatchError
from truepatch.tasks.pair import Pair, Region, TokenizedPair, prompt_group
from truepatch.tasks.splits import SPLITS, Metrics, Splits
from truepatch.tasks.tokenizer import Tokenizer

MIN_KEPT_SHARE = 0.6
"""Guessing passes a filter at most half of the time."""


@dataclass(frozen=True)
class Filter:
    description: str
    keeps: Callable[[float, float], bool]
    """Given the clean and the corrupt metric."""


PREFERS_BOTH = Filter(
    "the model prefers the answer on clean and the distractor on corrupt",
    lambda clean, corrupt: clean > 0 > corrupt,
)
PREFERS_ANSWER = Filter("the model prefers the answer on clean", lambda clean, _: clean > 0)


@dataclass(frozen=True)
class Stratum:
    """One template or pattern of one split. A dropped pair is replaced from its own stratum."""

    split: str
    quota: int
    candidates: Iterable[Pair]


def fill(
    template: str, clean: Mapping[str, str], corrupt: Mapping[str, str]
) -> tuple[str, str, tuple[Region, ...]]:
    """Return both prompts, with a region for each `{slot}` and one, `end`, for the template's last word."""
    body, _, last_word = template.rpartition(" ")
    texts, regions = ["", ""], []
    for literal, slot, _, _ in Formatter().parse(body + " {end}"):
        assert slot is not None
        spans = []
        for side, words in enumerate((clean, corrupt)):
            start = len(texts[side] + literal)
            texts[side] += literal + (last_word if slot == "end" else words[slot])
            spans.append((start, len(texts[side])))
        regions.append(Region(slot, *spans))
    return texts[0], texts[1], tuple(regions)


def load_wordlist(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))


def select(
    task: str, strata: Sequence[Stratum], keep: Filter, tokenizer: Tokenizer, metrics: Metrics
) -> Splits:
    """Fill splits that share no prompt. Only `train` may fall short of its quota.

    A pair that has no group is resampled with its swapped twin alone.
    """
    chosen: dict[str, tuple[TokenizedPair, ...]] = {}
    taken: set[str] = set()
    dropped = 0
    for split in SPLITS:
        members = [stratum for stratum in strata if stratum.split == split]
        kept, tried = _draw_split(members, frozenset(taken), keep, tokenizer, metrics)
        if split != "train":
            wanted = sum(stratum.quota for stratum in members)
            if len(kept) < max(wanted, MIN_KEPT_SHARE * tried):
                raise TruepatchError(
                    f"This model cannot do {task}. A pair is kept if {keep.description}: that held for "
                    f"{len(kept)} of {tried} pairs, and a split needs {wanted} and {MIN_KEPT_SHARE:.0%}. "
                    "Choose a larger model or another task."
                )
            dropped += tried - len(kept)
        chosen[split] = tuple(kept)
        taken |= {prompt for pair in kept for prompt in (pair.clean, pair.corrupt)}
    return Splits(chosen["explain"], chosen["heldout"], chosen["train"], keep.description, dropped)


def _draw_split(
    strata: Sequence[Stratum], taken: frozenset[str], keep: Filter, tokenizer: Tokenizer, metrics: Metrics
) -> tuple[list[TokenizedPair], int]:
    """Return the pairs kept, and how many were tried. Each round is one batch for the model."""
    sources = [_fresh(stratum.candidates, taken) for stratum in strata]
    kept: list[list[TokenizedPair]] = [[] for _ in strata]
    tried, most = 0, sum(stratum.quota for stratum in strata) / MIN_KEPT_SHARE
    while tried <= most:
        offered = [
            (held, tokenizer.tokenize(pair))
            for stratum, source, held in zip(strata, sources, kept, strict=True)
            for pair in islice(source, stratum.quota - len(held))
        ]
        if not offered:
            break
        tried += len(offered)
        for (held, pair), clean, corrupt in zip(
            offered, *metrics([pair for _, pair in offered]), strict=True
        ):
            if keep.keeps(clean, corrupt):
                held.append(pair)
    return [pair for held in kept for pair in held], tried


def _fresh(candidates: Iterable[Pair], taken: frozenset[str]) -> Iterator[Pair]:
    seen = set()
    for pair in candidates:
        if pair not in seen and pair.clean not in taken and pair.corrupt not in taken:
            seen.add(pair)
            yield replace(pair, group=pair.group or prompt_group(pair.clean, pair.corrupt))
