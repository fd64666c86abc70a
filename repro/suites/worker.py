"""The calls that need a model. A process keeps the last one that it loaded, and touches no results."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from truepatch.base.errors import TruepatchError, shorten
from truepatch.base.storage import json_hash, sha256, write_atomically
from truepatch.base.torch_settings import default_torch_settings
from truepatch.base.version import __version__
from truepatch.methods.harness.discovery import find_method
from truepatch.methods.harness.execution import execute_and_swap
from truepatch.methods.harness.outcome import Outcome
from truepatch.oracle.core.effects import Floats
from truepatch.oracle.core.models import ModelRef, resolve_model
from truepatch.oracle.engine.budget import is_out_of_memory
from truepatch.oracle.engine.loading import load_model, nth_device
from truepatch.oracle.engine.model import Model
from truepatch.oracle.measure.build import Plan, Shard, plan_oracle, redraw_splits
from truepatch.oracle.measure.circuits import CircuitRunner
from truepatch.oracle.measure.runner import ExperimentRunner
from truepatch.oracle.scoring.circuit_scores import ClaimedCircuits, Helpers, why_no_circuits
from truepatch.pipeline.entrants import named_files, require_same_tokens
from truepatch.records.measurement import Measurement
from truepatch.records.tracks import Track
from truepatch.records.types import Parameter
from truepatch.repro.suites.suite_file import Job
from truepatch.tasks.splits import Splits
from truepatch.tasks.task import Task

MAX_BUNDLE_BYTES = 2**30


# Seeds, hooks and the FLOP counter belong to the whole process, so its threads take turns.
_TURN = threading.Lock()
_loaded: dict[tuple[ModelRef, str], Model] = {}
_runner: dict[str, ExperimentRunner] = {}
_circuit_runner: dict[str, CircuitRunner] = {}


@dataclass(frozen=True)
class FileBundle:
    """Files sent along with a call, for a worker that does not share the client's disk."""

    folder: Path
    """Where the files are on the client."""
    files: Mapping[str, bytes]

    @classmethod
    def of(cls, folder: Path, paths: Iterable[Path]) -> "FileBundle":
        files = list(paths)
        if sum(path.stat().st_size for path in files) > MAX_BUNDLE_BYTES:
            raise TruepatchError(
                f"{folder}: a worker does not have it, and it is over the {MAX_BUNDLE_BYTES >> 30} GiB that "
                "are sent. Copy it to the same path on every worker."
            )
        return cls(folder, {path.relative_to(folder).as_posix(): path.read_bytes() for path in files})

    def unpacked(self) -> Path:
        """Return the client's own folder, if this machine has the same files there; and otherwise a copy."""
        paths = {self.folder / name: content for name, content in self.files.items()}
        if all(path.is_file() and path.read_bytes() == content for path, content in paths.items()):
            return self.folder
        return self.copy()

    def copy(self) -> Path:
        """Write the files, and no others, to a temporary folder."""
        digest = json_hash({name: sha256(content) for name, content in self.files.items()})
        folder = Path(_scratch().name) / digest[:16] / (self.folder.name or "files")
        for name, content in self.files.items():
            write_atomically(folder / name, content)
        return folder


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="truepatch-")


class ModelMissing(Exception):
    """The model is a folder that this machine does not have. The call can be made again with its files."""


@dataclass(frozen=True)
class ModelRequest:
    """What every call is made on."""

    ref: ModelRef
    device: str
    version: str = __version__
    files: FileBundle | None = None
    shares_a_machine: bool = False
    """The workers are numbered processes of one machine, and take its GPUs in turn."""


@dataclass(frozen=True)
class MethodCall:
    method: str
    """A built-in method's name, or the name of a file in `source`."""
    source: FileBundle | None
    source_sha256: str
    parameters: Mapping[str, Parameter]
    inputs: Mapping[str, FileBundle]
    """The file that each of some parameters names."""
    seed: int
    track: Track

    @classmethod
    def of(cls, job: Job) -> "MethodCall":
        file, paths = job.file, {key: path.resolve() for key, path in named_files(job.parameters).items()}
        return cls(
            file.method.name if file.is_built_in else file.path.name,
            None if file.is_built_in else FileBundle.of(file.path.parent, file.paths),
            file.source_sha256,
            job.parameters,
            {key: FileBundle.of(path.parent, [path]) for key, path in paths.items()},
            job.seed,
            job.track,
        )


@dataclass(frozen=True)
class CircuitRequest:
    """That a claim's circuits be run too."""

    oracle: str
    helpers: Helpers
    whole: Splits | Task
    """All of the task's pairs; or the task, if no stored oracle holds them."""
    known: str | None = None
    """The hash of circuits that have been measured, and need not be run."""


def call(function: Callable[..., Any], request: ModelRequest, *arguments: Any) -> tuple[Any, list[str]]:
    """Return function(model, *arguments), and the warnings that it logged.

    An expected failure is returned, since Dask would log the traceback of one that is raised.
    """
    if request.version != __version__:
        return TruepatchError(f"A worker has truepatch {__version__}. Install {request.version} on all."), []
    logger, notices = logging.getLogger("truepatch"), BufferingHandler(1000)
    notices.setLevel(logging.WARNING)
    with _TURN, default_torch_settings():
        logger.addHandler(notices)
        try:
            result = function(lambda: _model(request), *arguments)
        except (TruepatchError, ModelMissing) as error:
            result = type(error)(*error.args)
        except Exception as error:  # one call must not end the suite
            forget()
            remedy = "Give the workers more memory" if is_out_of_memory(error) else "Run the suite again"
            result = TruepatchError(
                f"it failed ({type(error).__name__}: {shorten(str(error), 200)}). {remedy}."
            )
        finally:
            logger.removeHandler(notices)
    return result, [record.getMessage() for record in notices.buffer]


def plan(model: Callable[[], Model], task: Task, track: Track, tolerance: float | None) -> Plan:
    return plan_oracle(model(), task, track, track.tolerance if tolerance is None else tolerance or None)


def measure(model: Callable[[], Model], plan: Plan, shard: Shard) -> Floats:
    _require_revision(model(), plan.manifest["model"]["revision"])
    # A mean ablation's values are worked out once for all of a split's shards.
    if (key := json_hash([plan.manifest, shard.split])) not in _runner or not plan.experiment.options:
        _runner.clear()
        _runner[key] = plan.runner(model(), shard.split)
    return plan.measure(_runner[key], shard, lambda _: None)


def check_tokens(model: Callable[[], Model], task: Task, splits: Splits) -> None:
    require_same_tokens(task, model(), splits)


def run(
    model: Callable[[], Model],
    method_call: MethodCall,
    splits: Splits,
    revision: str,
    circuits: CircuitRequest | None,
) -> tuple[Outcome, Measurement | None]:
    """Make a claim, and run its circuits if that is asked for and needed."""
    _require_revision(model(), revision)
    outcome = _execute(model, method_call, splits)
    if circuits is None or why_no_circuits(outcome.claims):
        return outcome, None
    if (claimed := ClaimedCircuits(outcome.claims, circuits.oracle)).sha256 == circuits.known:
        return outcome, None
    trusted = model()
    if circuits.oracle not in _circuit_runner:
        whole = (
            circuits.whole
            if isinstance(circuits.whole, Splits)
            else redraw_splits(trusted, circuits.whole, splits)
        )
        _circuit_runner.clear()
        _circuit_runner[circuits.oracle] = CircuitRunner(trusted, method_call.track, whole.heldout)
    return outcome, _circuit_runner[circuits.oracle].measure(claimed, circuits.helpers)


def _execute(model: Callable[[], Model], method_call: MethodCall, splits: Splits) -> Outcome:
    file = find_method(
        method_call.source.unpacked() / method_call.method if method_call.source else method_call.method
    )
    if file.source_sha256 != method_call.source_sha256:
        raise TruepatchError(
            f"A worker has another version of {method_call.method}. Install the same truepatch on all."
        )
    inputs = {
        key: str(bundle.unpacked() / next(iter(bundle.files))) for key, bundle in method_call.inputs.items()
    }
    given = {**method_call.parameters, **inputs}
    return execute_and_swap(file, given, model, splits, method_call.seed, method_call.track)


def forget() -> None:
    _loaded.clear()
    _runner.clear()
    _circuit_runner.clear()


def _model(request: ModelRequest) -> Model:
    if (key := (request.ref, request.device)) not in _loaded or _loaded[key].is_altered:
        ref = request.ref
        if request.files:
            ref = replace(ref, source=str(request.files.copy()))
        elif ref.is_local and (not Path(ref.source).is_dir() or resolve_model(ref.source) != ref):
            raise ModelMissing
        forget()
        _loaded[key] = load_model(ref, _own_device(request))
    return _loaded[key]


def _own_device(request: ModelRequest) -> str:
    if not request.shares_a_machine:
        return request.device
    from distributed import get_worker

    return nth_device(request.device, int(str(get_worker().name)))


def _require_revision(model: Model, revision: str) -> None:
    if model.commit != revision:
        raise TruepatchError(
            f"The oracle is of {model.ref.name} at {revision}, and {model.ref.revision} is here "
            f"{model.commit}. Give the commit as the revision."
        )
