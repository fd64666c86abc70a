"""Making a worker's calls on Dask: in this process, in new ones, or on a user's cluster."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, quote, shorten
from truepatch.oracle.core.models import model_files
from truepatch.repro.suites import worker
from truepatch.repro.suites.bundle import FileBundle

log = logging.getLogger(__name__)

MAX_WORKERS = 256

Call = tuple[Any, ...]
"""One of `worker`'s functions, and its arguments after the model."""
Dispatch = Callable[[worker.ModelRequest, Sequence[Call]], Iterator[tuple[int, Any]]]
"""Gives each call's index and result as it finishes. A call that fails gives its TruepatchError."""


@contextmanager
def dispatcher(workers: int | None, scheduler: str | None) -> Iterator[Dispatch]:
    if workers is not None and (scheduler is not None or not 1 <= workers <= MAX_WORKERS):
        raise TruepatchError(f"Give --workers from 1 to {MAX_WORKERS}, or --scheduler, and not both.")
    with ExitStack() as stack:
        stack.callback(worker.forget)
        is_here = workers is None and scheduler is None
        yield _in_process if is_here else partial(_on_cluster, _client(stack, workers, scheduler))


def _in_process(request: worker.ModelRequest, calls: Sequence[Call]) -> Iterator[tuple[int, Any]]:
    from dask.local import get_sync

    for index, (function, *arguments) in enumerate(calls):
        result, _already_logged = get_sync(
            {"call": (partial(worker.call, function, request, *arguments),)}, "call"
        )
        is_gone = isinstance(result, worker.ModelMissing)
        yield (
            index,
            TruepatchError(f"{request.ref.source}: has changed. Run the suite again.") if is_gone else result,
        )


def _client(stack: ExitStack, workers: int | None, scheduler: str | None) -> Any:
    from distributed import Client, LocalCluster

    if workers is not None:
        threads = str(max(1, (os.cpu_count() or 1) // workers))
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=None,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
            env={"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "TQDM_DISABLE": "1"},
        )
        return stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
    try:
        client = stack.enter_context(Client(scheduler, set_as_default=False))
    except (OSError, ValueError) as error:
        raise TruepatchError(
            f"No Dask scheduler answers at {quote(str(scheduler))}. Give the address that `dask scheduler` "
            "printed, such as tcp://node1:8786."
        ) from error
    if not client.nthreads():
        log.warning("The scheduler has no workers yet. The suite waits for one.")
    return client


def _on_cluster(
    client: Any, request: worker.ModelRequest, calls: Sequence[Call]
) -> Iterator[tuple[int, Any]]:
    """Dask gives the calls of a worker that dies to the others."""
    from distributed import KilledWorker, as_completed

    waiting, index_of = as_completed(loop=client.loop), dict[str, int]()

    def submit(index: int, sent: worker.ModelRequest) -> None:
        function, *arguments = calls[index]
        future = client.submit(partial(worker.call, function, sent, *arguments), pure=False)
        index_of[future.key] = index
        waiting.add(future)

    for index in range(len(calls)):
        submit(index, request)
    for future in waiting:
        index = index_of.pop(future.key)
        try:
            result, notices = future.result()
        except KilledWorker:
            result, notices = (
                TruepatchError("it stopped every worker that ran it. Give them more memory."),
                [],
            )
        except Exception as error:  # whatever a worker raises, or the loss of the scheduler
            raise TruepatchError(
                f"The cluster failed ({type(error).__name__}: {shorten(str(error), 200)}). Look at its logs, "
                "and run the same command to go on."
            ) from error
        for notice in notices:
            log.warning("%s", notice)
        if isinstance(result, worker.ModelMissing):
            folder = Path(request.ref.source)
            submit(index, replace(request, files=FileBundle.of(folder, model_files(folder))))
        else:
            yield index, result
