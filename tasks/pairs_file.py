"""A user's JSON Lines file of pairs, as a task."""

import random
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from truepatch.errors import TruepatchError, name_some
from truepatch.storage import file_name, json_hash
from truepatch.tasks.pair import Pair
from truepatch.tasks.task import SEED, Metrics, Splits, Task
from truepatch.tasks.tokenizer import Tokenizer
from truepatch.userfiles import parse_json, read_text

MAX_PAIRS = 100_000
MAX_CHARACTERS = 50_000
MIN_ORACLE_PAIRS = 16

_KEYS = ("clean", "corrupt", "answer", "distractor")
_EXAMPLE = 'Each line must be one object: {"clean": "…", "corrupt": "…", "answer": " …", "distractor": " …"}.'


def task_from_file(path: Path) -> Task:
    """The key holds a hash of the pairs, so an edited file never finds the old file's oracle."""
    pairs = read_pairs(path)
    digest = json_hash([pair.to_json() for pair in pairs])
    name = "".join(character for character in path.stem if character.isprintable()) or "pairs"
    key = f"{file_name(name)}-{digest[:8]}"
    return Task(name, key, "file", f"the pairs of {path.name}", partial(_halves, path, pairs), pairs)


def read_pairs(path: Path) -> tuple[Pair, ...]:
    # Not splitlines(), which also splits at characters that JSON allows inside a string.
    lines = [(number, line) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()]
    if not lines or lines[0][1].strip() == "{" or not lines[0][1].lstrip().startswith("{"):
        raise TruepatchError(f"{path}, line {lines[0][0] if lines else 1}: expected a pair. {_EXAMPLE}")
    if len(lines) > MAX_PAIRS:
        raise TruepatchError(f"{path}: {len(lines):,} pairs, and the limit is {MAX_PAIRS:,}. Take a sample.")
    return tuple(_pair(parse_json(line, path, number), f"{path}, line {number}") for number, line in lines)


def _pair(row: Any, origin: str) -> Pair:
    if not isinstance(row, dict):
        raise TruepatchError(f"{origin}: expected a pair. {_EXAMPLE}")
    texts = {}
    for key in _KEYS:
        values = [value for given, value in row.items() if given.strip().lower() == key]
        if len(values) != 1:
            problem = "is given twice" if values else f"is missing; the keys are {name_some(list(row))}"
            raise TruepatchError(f'{origin}: "{key}" {problem}. {_EXAMPLE}')
        texts[key] = _text(values[0], f'{origin}: "{key}"')
    return Pair(
        **texts,
        regions=(),
        labels=None,
        group=" / ".join(sorted((texts["clean"], texts["corrupt"]))),
        origin=origin,
    )


def _text(value: Any, where: str) -> str:
    if not isinstance(value, str) or not value.strip(" "):
        raise TruepatchError(f"{where} is empty or not text. Write it in double quotes.")
    if len(value) > MAX_CHARACTERS:
        raise TruepatchError(f"{where} is over the limit of {MAX_CHARACTERS:,} characters. Shorten it.")
    if any("\ud800" <= character <= "\udfff" for character in value):
        raise TruepatchError(f"{where} holds half of a \\u surrogate pair. Remove or complete it.")
    return value


def _halves(path: Path, pairs: Sequence[Pair], tokenizer: Tokenizer, _metrics: Metrics) -> Splits:
    """Half and half, unfiltered. A pair stays with its swapped twin and its copies."""
    groups = defaultdict(list)
    for pair in tokenizer.tokenize_all(pairs):
        groups[pair.group].append(pair)
    if len(pairs) < MIN_ORACLE_PAIRS or len(groups) < MIN_ORACLE_PAIRS // 2:
        raise TruepatchError(
            f"{path}: an oracle needs {MIN_ORACLE_PAIRS} pairs, {MIN_ORACLE_PAIRS // 2} of them with "
            f"different prompts; this has {len(pairs)} and {len(groups)}. Add pairs, or use "
            "`truepatch patch`."
        )
    halves: tuple[list[Any], list[Any]] = ([], [])
    for group in random.Random(SEED).sample(sorted(groups), len(groups)):
        min(halves, key=len).extend(groups[group])
    return Splits(explain=tuple(halves[0]), heldout=tuple(halves[1]))
