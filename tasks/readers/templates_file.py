"""Reading a file in the format of CausalGym's templates."""

from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, name_some, shorten
from truepatch.base.user_files import is_unicode, read_json
from truepatch.tasks.construction import PIECE, Construction
from truepatch.tasks.reading import MAX_WORD_LIST_BYTES

MAX_TASKS = 1000
MAX_CHARACTERS = 1000
"""Of a template, a word or a name."""

_SEE = "docs/tasks.md describes the format."


class _Malformed(Exception):
    """What is wrong with one task of the file."""


def read_constructions(path: Path) -> dict[str, Construction]:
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
    if PIECE.sub("", template):
        raise _Malformed("the template has an unmatched brace or an empty slot")
    slots = [slot for _, slot, _ in PIECE.findall(template) if slot]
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
