"""Running a method: seeded, metered, and unable to harm the next one."""

import math
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from truepatch.base.errors import TruepatchError, UnsupportedModelError
from truepatch.base.progress import progress_bar
from truepatch.base.torch_settings import default_torch_settings
from truepatch.methods.harness.definition import Skip
from truepatch.methods.harness.discovery import MethodFile, describe_failure
from truepatch.methods.harness.imports import running_apart
from truepatch.methods.harness.outcome import Outcome
from truepatch.methods.harness.subject import Subject, model_of, track_of
from truepatch.oracle.claims.claim import Claim, check_claim, check_site_diagnostics
from truepatch.oracle.claims.directions import Directions, check_directions
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.shared.cost import FlopCounter
from truepatch.oracle.measure.interchange import Control, ControlTask, run_swaps, swap_shifts
from truepatch.records.tracks import Track
from truepatch.records.types import Cost, Parameter
from truepatch.tasks.splits import Splits

MAX_DRAWS = 100


def execute_and_swap(
    file: MethodFile,
    parameters: Mapping[str, Parameter],
    model: Callable[[], Model],
    splits: Splits,
    seed: int,
    track: Track,
) -> Outcome:
    """Do all of a run that needs a model. `model` must load it again if a user's method has altered it."""
    with nullcontext() if file.is_built_in else model().lent():
        subject = Subject(model(), splits.explain, splits.train, np.random.default_rng(seed), track.name)
        outcome = _execute(file, parameters, subject, seed)
        if outcome.directions is None:
            return outcome
        control = _run_control_task(file, parameters, subject, seed)
    del subject  # so that its cached runs make room for those of the swaps
    swaps = run_swaps(model(), splits, outcome.directions, control)
    return replace(outcome, control_directions=getattr(control, "directions", None), swaps=swaps)


def _execute(file: MethodFile, parameters: Mapping[str, Parameter], subject: Subject, seed: int) -> Outcome:
    model, flops = model_of(subject), FlopCounter()
    sites = [site.name for site in subject.sites]
    model.passes.forward = model.passes.backward = 0
    try:
        with _counting_aloud(model, file.method.name), _isolated(file, seed), flops:
            started = time.perf_counter() - model.setup_seconds
            claims, directions = _call(file, parameters, subject)
            if directions is not None and claims[0].scores is None:
                with default_torch_settings():  # whatever the method has set
                    log_odds = subject.log_odds(swap_shifts(directions, subject.pairs, subject.values))
                claims = [replace(claims[0], scores=log_odds.mean(1) / subject.gap)]
            seconds = time.perf_counter() - model.setup_seconds - started
        checked = [check_claim(claim, sites, track_of(subject)) for claim in claims]
        diagnostics = {str(key): _plain(key, value) for key, value in claims[0].diagnostics.items()}
        site_diagnostics = check_site_diagnostics(claims[0], sites)
    except (Skip, UnsupportedModelError) as skip:
        return Outcome("skipped", str(skip) or "the method does not apply")
    except (Exception, SystemExit) as error:
        return Outcome("error", describe_failure(error, file.path))
    cost: Cost = {
        "flops": flops.flops,
        "forward_passes_per_pair": model.passes.forward / len(subject.pairs),
        "backward_passes_per_pair": model.passes.backward / len(subject.pairs),
        "seconds": round(seconds, 3),
        "hardware": model.hardware,
        "path": model.path,
    }
    return Outcome("ok", None, checked, diagnostics, cost, site_diagnostics, directions)


def _run_control_task(
    file: MethodFile, parameters: Mapping[str, Parameter], subject: Subject, seed: int
) -> Control | str:
    """Run the method again, with the same seed and at no charge, or say why that cannot be done."""
    try:
        task = ControlTask(model_of(subject), [*subject.pairs, *subject._train])
    except TruepatchError as error:
        return str(error)
    relabelled = subject._on(
        task.relabel(subject.pairs), task.relabel(subject._train), np.random.default_rng(seed)
    )
    try:
        with _isolated(file, seed):
            _, directions = _call(file, parameters, relabelled)
    except (Exception, SystemExit) as error:
        return f"the method stopped on the control task ({describe_failure(error, file.path)})"
    if directions is None:
        return "the method gave no directions on the control task"
    return Control(task, directions)


def _call(
    file: MethodFile, parameters: Mapping[str, Parameter], subject: Subject
) -> tuple[Sequence[Claim], Directions | None]:
    try:
        claims = _as_claims(file.method(subject, **parameters))
    finally:
        model_of(subject).reset_hooks()
    if all(claim.directions is None for claim in claims):
        return claims, None
    track_of(subject).require("directions")
    if len(claims) > 1:
        raise TruepatchError("only a single claim may have directions. Run each draw with its own --seed")
    return claims, check_directions(claims[0].directions, len(subject.sites), model_of(subject).shape.d_model)


@contextmanager
def _counting_aloud(model: Model, name: str) -> Iterator[None]:
    """A search makes many calls, each too short for a bar of its own, and cannot know how many."""
    with progress_bar(name, None) as bar:
        bar.leave, model.passes.listener = False, bar.update
        try:
            yield
        finally:
            model.passes.listener = None


@contextmanager
def _isolated(file: MethodFile, seed: int) -> Iterator[None]:
    """Run the block apart from the caller, with the global generators seeded, and give those back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with running_apart(file.script):  # it gives back torch's
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            torch.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def _as_claims(returned: object) -> Sequence[Claim]:
    claims: Sequence[Any] = returned if isinstance(returned, list | tuple) else [returned]
    if not 0 < len(claims) <= MAX_DRAWS or not all(isinstance(claim, Claim) for claim in claims):
        raise TruepatchError(
            f"the method returned a {type(returned).__name__}. Return Claim(scores=…), or a list of up to "
            f"{MAX_DRAWS} claims."
        )
    return claims


def _plain(key: object, value: Any) -> float | str | None:
    if value is None or isinstance(value, str):
        return value
    try:
        return float(value) if math.isfinite(value) else None
    except (TypeError, ValueError, RuntimeError):
        raise TruepatchError(
            f"the diagnostic {key!r} is a {type(value).__name__}. Give one number or text"
        ) from None
