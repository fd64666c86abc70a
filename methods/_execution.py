"""Running a method: seeded, metered, and unable to harm the next one."""

import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from truepatch.errors import TruepatchError
from truepatch.methods._definition import Parameter, Skip
from truepatch.methods._discovery import MethodFile, describe_failure, running_as_script
from truepatch.methods._outcome import Outcome
from truepatch.methods._subject import Subject
from truepatch.oracle.claim import Claim, check_claim
from truepatch.oracle.engine.model import Model
from truepatch.tasks.pair import TokenizedPair

MAX_DRAWS = 100


def execute(
    file: MethodFile,
    parameters: Mapping[str, Parameter],
    model: Model,
    explain: Sequence[TokenizedPair],
    train: Sequence[TokenizedPair],
    seed: int,
) -> Outcome:
    subject = Subject(model, explain, train, np.random.default_rng(seed))
    model.passes.forward = model.passes.backward = 0
    flops = FlopCounterMode(display=False)
    try:
        with _seeded(seed), running_as_script(file.path, file.neighbours), flops:
            started = time.perf_counter()
            returned = file.method(subject, **parameters)
            seconds = time.perf_counter() - started
        claims = _as_claims(returned)
        checked = [check_claim(claim, [site.name for site in subject.sites]) for claim in claims]
        diagnostics = {str(key): _plain(key, value) for key, value in claims[0].diagnostics.items()}
    except Skip as skip:
        return Outcome("skipped", str(skip) or "the method does not apply")
    except (Exception, SystemExit) as error:
        return Outcome("error", describe_failure(error, file.path))
    finally:
        model.bridge.reset_hooks()
    cost = {
        "flops": flops.get_total_flops(),
        "forward_passes_per_pair": model.passes.forward / len(explain),
        "backward_passes_per_pair": model.passes.backward / len(explain),
        "seconds": round(seconds, 3),
        "hardware": model.hardware,
        "path": model.path,
    }
    return Outcome("ok", None, checked, diagnostics, cost)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, which users' methods reach for, and give them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=[]):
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
