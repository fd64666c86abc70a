"""CausalGym's tasks (Arora, Jurafsky and Potts 2024, arXiv 2402.12560), from a file of templates.

A sentence belongs to a class. Label variables take their words from that class, and so make the pair's
two sentences differ; other variables are the same in both. The paper's source is the clean prompt here,
and its base the corrupt one.

The official file has no licence, so it cannot ship here. causalgym_like.json has the same 29
constructions with model-written word lists.
"""

import random
import re
import urllib.request
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from http.client import HTTPException
from itertools import islice
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, name_some, shorten
from truepatch.base.storage import cache_folder, file_name, json_hash, sha256, write_atomically
from truepatch.base.user_files import MAX_FILE_BYTES, PathOrName, is_unicode, read_bytes, read_json, user_path
from truepatch.tasks.pair import Pair, Region, prompt_group
from truepatch.tasks.splits import SEED, Metrics, Splits
from truepatch.tasks.task import MAX_WORD_LIST_BYTES, Task
from truepatch.tasks.tokenizer import Tokenizer

SIZES = {"explain": 64, "heldout": 100, "train": 400}
MAX_TASKS = 1000
MAX_CHARACTERS = 1000
"""Of a template, a word or a name."""

_PIECE = re.compile(r"( ?)\{([^{}]+)\}|((?:(?! ?\{)[^{}])+)")
"""A slot with the space before it, or the literal text between slots. Each is a region."""

_MAX_TRIES = 50_000
_SEE = "docs/reference/tasks.md describes the format."


OFFICIAL_URL = (
    "https://raw.githubusercontent.com/aryamanarora/causalgym/"
    "0f3129ff3b6c5c8264892f30a25be25150ae9179/data/templates/syntaxgym.json"
)
OFFICIAL_SHA256 = "49d557b5970b7c6bad69d63d14399d19827751c993f1318c2633df2dd3e494a4"

_FAMILY_PREFIXES = {
    "agreement": ("agr_gender", "agr_sv_"),
    "licensing": ("agr_refl_", "npi_"),
    "garden-path": ("garden_",),
    "gross-syntactic-state": ("gss_",),
    "long-distance": ("cleft", "filler_gap_"),
}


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
        """Draw the splits unfiltered, as in the paper. Every pair is followed by its swapped twin."""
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
        for space, slot, literal in _PIECE.findall(self.template):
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
    """Set a third of all sentences aside before any is drawn, or a small class would be used up."""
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


class _Malformed(Exception):
    """What is wrong with one task of the file."""


def _read_constructions(path: Path) -> dict[str, Construction]:
    document = read_json(path, MAX_WORD_LIST_BYTES)
    if not isinstance(document, dict) or not 0 < len(document) <= MAX_TASKS or "templates" in document:
        raise TruepatchError(
            f"{path}: expected an object that maps 1 to {MAX_TASKS} task names to templates. {_SEE}"
        )
    constructions = {}
    for name, entry in document.items():
        origin = f"{path}, task {shorten(name)}"
        try:
            if not name.strip() or not name.isprintable() or len(name) > MAX_CHARACTERS:
                raise _Malformed("a task's name must be short, printable text")
            constructions[name] = _construction(entry, origin)
        except _Malformed as error:
            raise TruepatchError(f"{origin}: {error}. {_SEE}") from None
    return constructions


def _construction(entry: Any, origin: str) -> Construction:
    required = ("templates", "label", "labels", "variables")
    if missing := [key for key in required if not isinstance(entry, dict) or key not in entry]:
        raise _Malformed(f"lacks {name_some(missing)}")
    template, *others = _words(entry["templates"], "templates")
    if others:
        raise _Malformed("has several templates, whose regions would differ. Make each its own task")
    if _PIECE.sub("", template):
        raise _Malformed("the template has an unmatched brace or an empty slot")
    slots = [slot for _, slot, _ in _PIECE.findall(template) if slot]
    labelled, variables = _words(entry["label"], "label"), entry["variables"]
    if undefined := [slot for slot in slots if not isinstance(variables, dict) or slot not in variables]:
        raise _Malformed(f"the template uses {name_some(undefined)}, which variables lacks")
    if unused := [name for name in labelled if name not in slots]:
        raise _Malformed(f"the label variable {name_some(unused)} is not in the template")

    continuations = _continuations(entry)
    shared = {slot: _words(variables[slot], slot) for slot in slots if slot not in labelled}
    lengths: dict[str, int] = {}
    for name, words in shared.items():
        if lengths.setdefault(head := name.partition(".")[0], len(words)) != len(words):
            raise _Malformed(f"the variables of {shorten(head)} are sampled together, but differ in length")
    by_class = {name: _by_class(variables[name], name, list(continuations)) for name in labelled}
    return Construction(origin, template, continuations, by_class, shared)


def _continuations(entry: dict[str, Any]) -> dict[str, list[str]]:
    labels, spaced = entry["labels"], entry.get("result_prepend_space")
    if not isinstance(labels, dict) or len(labels) < 2:
        raise _Malformed("labels must map two or more classes to their continuations")
    if not isinstance(spaced, bool):
        raise _Malformed("result_prepend_space must be true or false")
    continuations = _by_class(labels, "labels", list(labels))
    if not all(word.strip() for words in continuations.values() for word in words):
        raise _Malformed("labels has an empty continuation")
    return {
        label: [" " + w.lstrip(" ") if spaced else w for w in words] for label, words in continuations.items()
    }


def _by_class(given: Any, name: str, classes: list[str]) -> dict[str, list[str]]:
    if not isinstance(given, dict) or any(label not in given for label in classes):
        raise _Malformed(
            f"{shorten(name)} needs a list of words for each of the classes {name_some(classes)}"
        )
    return {label: _words(given[label], f"{name} for {label}") for label in classes}


def _words(given: Any, name: str) -> list[str]:
    words = [given] if isinstance(given, str) else given
    if not isinstance(words, list) or not words or not all(isinstance(word, str) for word in words):
        raise _Malformed(f"{shorten(name)} must be a list of one or more strings")
    if any(len(word) > MAX_CHARACTERS or not is_unicode(word) for word in words):
        raise _Malformed(
            f"{shorten(name)} has a string that is broken Unicode or over {MAX_CHARACTERS} characters"
        )
    return words


def groups(names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """`causalgym` has all of `names`, and each of the paper's five families has its own."""
    every = tuple(names)
    families = {family: tuple(n for n in every if _family(n) == family) for family in _FAMILY_PREFIXES}
    return {group: members for group, members in {"causalgym": every, **families}.items() if members}


@cache
def built_in_tasks() -> dict[str, Task]:
    constructions = _read_constructions(Path(__file__).with_name("causalgym_like.json"))
    return {
        name: Task(name, name, "causalgym-like", c.template, c.draw, family=_family(name))
        for name, c in constructions.items()
    }


def template_tasks(templates: PathOrName) -> dict[str, Task]:
    """Each key holds a hash of its construction, so that no two sets of word lists share an oracle."""
    path = _official_file() if templates == "official" else user_path(templates)
    kind = "causalgym" if sha256(read_bytes(path)) == OFFICIAL_SHA256 else "templates"
    return {
        name: Task(
            name,
            f"{file_name(name)}-{_digest(name, kind, c)}",
            kind,
            c.template,
            c.draw,
            family=_family(name),
        )
        for name, c in _read_constructions(path).items()
    }


def _family(name: str) -> str | None:
    return next((family for family, starts in _FAMILY_PREFIXES.items() if name.startswith(starts)), None)


def _digest(name: str, kind: str, construction: Construction) -> str:
    return json_hash([name, kind, asdict(construction) | {"origin": ""}])[:8]


def _official_file() -> Path:
    cached = cache_folder() / "syntaxgym.json"
    if cached.is_file() and sha256(read_bytes(cached)) == OFFICIAL_SHA256:
        return cached
    remedy = f"Fetch {OFFICIAL_URL} another way, and give its path as --templates."
    try:
        with urllib.request.urlopen(OFFICIAL_URL, timeout=30) as response:
            content = response.read(MAX_FILE_BYTES)
    except (OSError, HTTPException) as error:
        raise TruepatchError(f"Cannot download the official templates ({error}). {remedy}") from error
    if sha256(content) != OFFICIAL_SHA256:
        raise TruepatchError(f"The downloaded templates do not have the pinned SHA-256. {remedy}")
    write_atomically(cached, content)
    return cached
