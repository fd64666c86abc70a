"""Filling a template twice, keeping track of where each slot lands; and the word lists to fill it from."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from string import Formatter
from typing import Any

from truepatch.tasks.pair import Region


def fill(
    template: str, clean: Mapping[str, str], corrupt: Mapping[str, str]
) -> tuple[str, str, tuple[Region, ...]]:
    """Both prompts, with a region for each `{slot}` and one, `end`, for the template's last word."""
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
