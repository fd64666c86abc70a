"""Dask workers on this machine, which its other users can neither give work to nor look into."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

from dask.system import cpu_count
from distributed import Nanny, Scheduler, Security, SpecCluster, Worker


class _WithoutPages:
    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        """Open no web server. Dask's has no option to stay shut, and shows logs and errors to anyone."""


class _Scheduler(_WithoutPages, Scheduler):  # type: ignore[misc]
    pass


class _Worker(_WithoutPages, Worker):  # type: ignore[misc]
    pass


@contextmanager
def start_local_cluster(workers: int) -> Iterator[Any]:
    """Start workers whose every port is on loopback, and asks for keys that only this process hands out."""
    keys = Security.temporary()
    shared = {"host": "127.0.0.1", "protocol": "tls://", "security": keys, "dashboard": False}
    threads = str(max(1, cpu_count() // workers))  # it heeds the job's affinity and cgroup
    # A worker imports from its scratch folder, and Dask's own lies in one that any user may have made.
    with TemporaryDirectory(prefix="truepatch-") as scratch:
        of_worker = {
            "worker_class": _Worker,
            "nthreads": 1,
            "memory_limit": None,
            "local_directory": scratch,
            "silence_logs": logging.ERROR,
            "env": {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "TQDM_DISABLE": "1"},
        }
        with SpecCluster(
            scheduler={"cls": _Scheduler, "options": shared | {"port": 0}},
            workers={number: {"cls": Nanny, "options": shared | of_worker} for number in range(workers)},
            security=keys,
            silence_logs=logging.ERROR,
        ) as cluster:
            yield cluster
