"""The arguments that verbs share, and reading a verb's docstring, which is also its command's help."""

import inspect
import re
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from numbers import Real
from typing import Any, TypeVar, cast

from truepatch.api.display import Result, Results
from truepatch.base.errors import TruepatchError, shorten
from truepatch.base.torch_settings import default_torch_settings
from truepatch.records.tracks import TRACKS, Track

SHARED = {
    "task": "A built-in task, a group such as core, a file of pairs or a spec; or several, with commas. In "
    "Python, a DataFrame, a list of rows or a dict too.",
    "templates": "CausalGym templates to take the task from: a JSON file, or official.",
    "columns": "A file's own names for our columns: clean=text,answer=target. In Python, a dict too.",
    "answers": "A JSON file of each class's words, for pairs that have a label in place of answers.",
    "verbatim": "Take a file's text exactly as written, and add no space before an answer.",
    "no_bos": "Put no BOS token before the prompts.",
    "model": "A short name, a hub id or a folder. In Python, also a TransformerLens bridge, or a loaded "
    "(model, tokenizer).",
    "revision": "A commit, branch or training checkpoint of the model.",
    "track": f"The set of sites: {', '.join(TRACKS)}.",
    "device": "cpu, cuda or mps.",
    "dtype": "float32; or bfloat16 or float16, which halve the memory and add an error.",
    "out": "The folder for your oracles and records.",
    "force": "Do it again, and replace the result.",
    "folders": "More records to include.",
    "html": "Write a page that explores the effects to this file.",
}
OF_A_RECORD = {
    "record": "A record's JSON file. In Python, also what `run` or `score` returned.",
    "model": "The model's folder, if it was a local one. In Python, a loaded model too.",
}
TOLERANCE = (
    "Run exactly only what keeps each effect within this, such as 1e-4. That is the default on neurons, and "
    "0 is exact."
)
FILTERS = {
    "task": "Only this task or group.",
    "model": "Only this model, or all. Given a task, the default leaves out the larger models.",
}

_ARGS = re.compile(r"\n\nArgs:\n((?: {4}.*\n?)+?)(?=\n\n|\Z)")
_ARGUMENT = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)

Function = TypeVar("Function", bound=Callable[..., Any])


def documented_arguments(documented: object) -> dict[str, str]:
    """What its docstring says under `Args:`."""
    section = _ARGS.search(inspect.getdoc(documented) or "")
    return {name: " ".join(text.split()) for name, text in _ARGUMENT.findall(section[1] if section else "")}


def verb(*tables: Mapping[str, str], shows: type[Result] | None = None) -> Callable[[Function], Function]:
    """Complete a docstring's `Args:` from `tables`, and then from SHARED; and let a notebook show its result.

    Each dict becomes a `shows`. With none, a list of dicts is shown as one table. The verb runs under
    torch's default settings, and leaves the caller's as they were.
    """

    def shown(result: Any) -> Any:
        if type(result) is dict:
            return (shows or Result)(result)
        if type(result) is list and all(isinstance(item, dict) for item in result):
            return Results(map(shown, result) if shows else result)
        return result

    def complete(function: Function) -> Function:
        texts = ChainMap(documented_arguments(function), *map(dict, tables), SHARED)
        lines = "".join(
            f"\n    {name}: {texts.get(name, '')}" for name in inspect.signature(function).parameters
        )
        about, heading, example = _ARGS.sub("", inspect.getdoc(function) or "").partition("\n\nExample:")
        function.__doc__ = f"{about}\n\nArgs:{lines}{heading}{example}"

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with default_torch_settings():
                return shown(function(*args, **kwargs))

        return cast(Function, call)

    return complete


def names_in(given: str | Sequence[str], what: str, example: str) -> Sequence[str]:
    names = re.sub(r"\s*->\s*", "->", given).replace(",", " ").split() if isinstance(given, str) else given
    if not names:
        raise TruepatchError(f"The list of {what} is empty. Name some, as in {example}.")
    return names


def checked_tolerance(tolerance: float | None, track: Track) -> float | None:
    if tolerance is None:
        return track.tolerance
    if isinstance(tolerance, bool) or not isinstance(tolerance, Real) or not 0 <= tolerance < 1:
        raise TruepatchError(
            f"--tolerance is {shorten(str(tolerance))}. Give a share of the gap, from 0 to 1, as in 1e-4."
        )
    if tolerance:
        track.require("screening")
    return float(tolerance) or None


def require_count(count: int, flag: str) -> None:
    if count < 1:
        raise TruepatchError(f"{flag} is {count}. Give 1 or more.")
