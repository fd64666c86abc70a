"""The `@method` decorator, and a method's parameters."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, overload

from truepatch.base.errors import TruepatchError, quote
from truepatch.oracle.claims.claim import Claim
from truepatch.oracle.scoring.agreement import CHECKS
from truepatch.records.tracks import Track, find_track
from truepatch.records.types import FIDELITIES, Parameter

Function = Callable[..., Claim | Sequence[Claim]]

_EXPECTED = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


class Skip(Exception):
    """Raised by a method that does not apply. The message becomes the record's reason.

    Example:
        raise truepatch.Skip("it needs class labels")
    """


@dataclass(frozen=True)
class Method:
    function: Function
    name: str
    family: str
    citation: str
    tracks: tuple[str, ...]
    defaults: Mapping[str, Parameter]
    checks: tuple[str, ...] = ()
    version: int = 1
    fidelity: Mapping[str, str] = field(default_factory=dict)
    """By track, and by setting such as "loss=cmd", where it is stated."""

    def __call__(self, subject: Any, **parameters: Parameter) -> Any:
        return self.function(subject, **parameters)

    def find_fidelity(self, track: Track, parameters: Mapping[str, Parameter]) -> str | None:
        """Return the form of a run. That of one of its settings comes before its track's."""
        keys = [*(f"{key}={value}" for key, value in parameters.items()), track.name]
        return next((self.fidelity[key] for key in keys if key in self.fidelity), None)

    def track(self, name: str | None) -> Track:
        """Return the track of that name, or with no name the method's first."""
        track = find_track(name or self.tracks[0])
        if track.name not in self.tracks:
            raise TruepatchError(
                f"{self.name} has no {name} track. Choose from: {', '.join(self.tracks)}. "
                f"A method of your own takes it with @method(tracks={(*self.tracks, track.name)})."
            )
        return track

    def parameters(self, given: Mapping[str, Any]) -> dict[str, Parameter]:
        """Return the defaults, overridden by `given`. Text is converted to each default's type."""
        chosen = dict(self.defaults)
        for spelling, value in given.items():
            key = spelling.replace("-", "_")
            if key not in chosen:
                known = f"Choose from: {', '.join(chosen)}." if chosen else "It takes none."
                raise TruepatchError(f"{self.name} has no parameter {quote(spelling)}. {known}")
            kind = type(self.defaults[key])
            try:
                chosen[key] = _convert(str(value), kind)
            except (KeyError, ValueError):
                raise TruepatchError(
                    f"The parameter {key} of {self.name} is {quote(str(value))}. Give {_EXPECTED[kind]}."
                ) from None
        return chosen


@overload
def method(function: Function, /) -> Method: ...
@overload
def method(
    *,
    name: str | None = None,
    family: str = "custom",
    citation: str = "",
    tracks: Sequence[str] = ("nodes",),
    checks: Sequence[str] = (),
    version: int = 1,
    suites: Sequence[object] = (),
    fidelity: str | Mapping[str, str] | None = None,
) -> Callable[[Function], Method]: ...
def method(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    family: str = "custom",
    citation: str = "",
    tracks: Sequence[str] = ("nodes",),
    checks: Sequence[str] = (),
    version: int = 1,
    suites: Sequence[object] = (),
    fidelity: str | Mapping[str, str] | None = None,
) -> Method | Callable[[Function], Method]:
    """Mark `function(subject, **parameters) -> Claim` as a method. Its defaults are its parameters.

    Args:
        function: The method, if the decorator is used with no arguments.
        name: What tables call it; by default the function's name, with hyphens.
        family: The kind of method, by which the leaderboard can be filtered.
        citation: The works that it comes from, with semicolons between them.
        tracks: The tracks that it runs on. The first is its default.
        checks: Comparisons with the oracle, which are added to the record's diagnostics: iou, precision,
            recall, false, missed or no_effect.
        version: A built-in method's identity, raised whenever its claims change. Any other file is known by
            the hash of its source.
        suites: Has no effect. `repro/committed/suites.toml` lists the committed runs.
        fidelity: "published" if its defaults are its paper's algorithm and settings, "adapted" if they are
            not, or "original" if it follows no paper; or one of those for each track, and for a setting
            such as "loss=cmd" that has another. Tables show it.

    Example:
        @truepatch.method(family="gradient", tracks=("nodes", "edges"))
        def half_way(subject, at=0.5):
            return truepatch.Claim(scores=subject.gradient(subject.gates(at)))
    """

    def define(function: Function) -> Method:
        title = checked_name(name or default_name(function.__name__))
        track_names = (tracks,) if isinstance(tracks, str) else tuple(tracks)
        check_names = (checks,) if isinstance(checks, str) else tuple(checks)
        if unknown := [check for check in check_names if check not in CHECKS]:
            raise TruepatchError(
                f"there is no check {quote(str(unknown[0]))}. Choose from: {', '.join(CHECKS)}"
            )
        stated = dict.fromkeys(track_names, fidelity) if isinstance(fidelity, str) else dict(fidelity or {})
        defaults = _defaults(function)
        are_known = all(key in track_names or str(key).partition("=")[0] in defaults for key in stated)
        if not (are_known and all(value in FIDELITIES for value in stated.values())):
            raise TruepatchError(
                f"fidelity is {quote(str(fidelity))}. Give one of {', '.join(FIDELITIES)}, "
                "or one for each track"
            )
        return Method(
            function, title, str(family), str(citation), track_names, defaults, check_names, version, stated
        )

    return define if function is None else define(function)


def default_name(function_name: str) -> str:
    return function_name.replace("_", "-")


def checked_name(name: str) -> str:
    if not name.strip() or len(name) > 80 or not name.isprintable():
        raise TruepatchError(f"{quote(name)} cannot name a method. Use 1 to 80 printable characters.")
    return name.strip()


def stated_parameters(given: Mapping[str, Any]) -> dict[str, Parameter]:
    """Check the parameters of a method that ran elsewhere. With no default, a value's text gives its type."""
    if not isinstance(given, Mapping):
        raise TruepatchError("The parameters are not a dict. Give them as in {'steps': 8}.")
    for key, value in given.items():
        if not all(
            text.strip() and len(text) <= 80 and text.isprintable() for text in (str(key), str(value))
        ):
            raise TruepatchError(
                f"The parameter {quote(f'{key}={value}')} cannot be kept. Give a key and a value of 1 to 80 "
                "printable characters each."
            )
    return {str(key).strip(): as_parameter(str(given[key])) for key in sorted(given, key=str)}


def as_parameter(text: str) -> Parameter:
    """Read text as a number or a bool if it is one. 8 and 8.0 are one setting."""
    for kind in (int, float, bool):
        with suppress(KeyError, ValueError):
            value = _convert(text, kind)
            is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
            return int(value) if is_whole else value
    return text.strip()


def _defaults(function: Function) -> dict[str, Parameter]:
    defaults = {p.name: p.default for p in list(inspect.signature(function).parameters.values())[1:]}
    for name, default in defaults.items():
        if type(default) not in _EXPECTED or (isinstance(default, float) and not math.isfinite(default)):
            raise TypeError(f"the parameter {name} needs a default: a bool, an int, a finite float or a str")
    return defaults


def _convert(text: str, kind: type[Parameter]) -> Parameter:
    if kind is bool:
        return {"true": True, "1": True, "false": False, "0": False}[text.strip().lower()]
    value = kind(text)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(text)
    return value
