"""Making a worker's calls: in this process, or on Dask, in new ones or on a user's cluster."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, quote, shorten
from truepatch.oracle.core.models import model_files
from truepatch.repro.suites import worker

log = logging.getLogger(__name__)

MAX_WORKERS = 256
PATIENCE_SECONDS = 600
"""For new workers, once all have gone."""
_LOOK_SECONDS = 1

Call = tuple[Any, ...]
"""One of `worker`'s functions, and its arguments after the model."""
Calls = Mapping[Any, Call]
Dispatch = Callable[[worker.ModelRequest, Calls], Iterator[tuple[Any, Any]]]
"""Gives each call's key and result as it finishes. A call that fails gives its TruepatchError."""


@contextmanager
def dispatcher(workers: int | None, scheduler: Any) -> Iterator[Dispatch]:
    if workers is not None and (scheduler is not None or not 1 <= workers <= MAX_WORKERS):
        raise TruepatchError(f"Give --workers from 1 to {MAX_WORKERS}, or --scheduler, and not both.")
    with ExitStack() as stack:
        stack.callback(worker.forget)
        is_here = workers is None and scheduler is None
        yield _in_process if is_here else partial(_on_cluster, _Watch(_client(stack, workers, scheduler)))


def _in_process(request: worker.ModelRequest, calls: Calls) -> Iterator[tuple[Any, Any]]:
    for key, (function, *arguments) in calls.items():
        result, _already_logged = worker.call(function, request, *arguments)
        if isinstance(result, worker.ModelMissing):
            result = TruepatchError(f"{request.ref.source}: has changed. Run the suite again.")
        yield key, result


def _client(stack: ExitStack, workers: int | None, scheduler: Any) -> Any:
    if not all(map(find_spec, ("distributed", "cryptography"))):
        raise TruepatchError(
            "--workers and --scheduler need Dask. Install truepatch with that extra: pip install '.[dask]'."
        )
    from distributed import Client

    from truepatch.repro.suites.local_cluster import start_local_cluster

    if workers is not None:
        cluster = stack.enter_context(start_local_cluster(workers))
        return stack.enter_context(Client(cluster, set_as_default=False))
    try:
        return stack.enter_context(Client(scheduler, set_as_default=False))
    except (OSError, ValueError, TypeError, RuntimeError) as error:  # the last two, if one side has TLS
        raise TruepatchError(
            f"No Dask scheduler lets this process in at {quote(str(scheduler))}. Give the address that `dask "
            "scheduler` printed, such as tls://node1:8786, and put its keys in Dask's configuration, under "
            "distributed.comm.tls."
        ) from error


class _Watch:
    """The first worker may be hours away in a queue, but after the last one there may be no other."""

    def __init__(self, client: Any) -> None:
        self.client, self._looked = client, 0.0
        self._last_seen: float | None = None
        self._has_said = False

    def look(self) -> None:
        if (now := time.monotonic()) < self._looked + _LOOK_SECONDS:
            return
        self._looked = now
        if self.client.nthreads():
            self._last_seen, self._has_said = now, False
        elif not self._has_said:
            self._has_said = True
            if self._last_seen is None:
                log.warning("The scheduler has no workers yet. The suite waits for one.")
            else:
                self._last_seen = now
                log.warning(
                    "All workers are gone. The suite waits %g minutes for one.", PATIENCE_SECONDS / 60
                )
        elif self._last_seen is not None and now > self._last_seen + PATIENCE_SECONDS:
            raise TruepatchError("All workers are gone. Start some, and run the same command to go on.")


def _on_cluster(watch: _Watch, request: worker.ModelRequest, calls: Calls) -> Iterator[tuple[Any, Any]]:
    """Make the calls on Dask, which gives those of a worker that dies to the others."""
    from distributed import KilledWorker, as_completed

    client = watch.client
    waiting, key_of = as_completed(loop=client.loop), dict[str, Any]()

    def submit(key: Any, sent: worker.ModelRequest) -> None:
        function, *arguments = calls[key]
        future = client.submit(partial(worker.call, function, sent, *arguments), pure=False)
        key_of[future.key] = key
        waiting.add(future)

    for key in calls:
        submit(key, request)
    while key_of:
        try:
            watch.look()
            if not waiting.has_ready():
                time.sleep(0.02)
                continue
            future = next(waiting)
            key = key_of.pop(future.key)
            result, notices = future.result()
        except KilledWorker:
            result = TruepatchError("it stopped every worker that ran it. Give them more memory.")
            notices = []
        except TruepatchError:
            raise
        except Exception as error:  # such as the loss of the scheduler
            raise TruepatchError(
                f"The cluster failed ({type(error).__name__}: {shorten(str(error), 200)}). Look at its logs, "
                "and run the same command to go on."
            ) from error
        for notice in notices:
            log.warning("%s", notice)
        if isinstance(result, worker.ModelMissing):
            folder = Path(request.ref.source)
            submit(key, replace(request, files=worker.FileBundle.of(folder, model_files(folder))))
        else:
            yield key, result
