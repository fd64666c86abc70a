"""The records that a leaderboard is made from: the committed ones, and those in the user's folders."""

import logging
from collections.abc import Collection, Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path

from truepatch.compare.means import entries_of
from truepatch.compare.rows import TaskEntry
from truepatch.records.benchmarks import Benchmark
from truepatch.records.documents import TRIALS, json_files, trials_name
from truepatch.records.measurement import measurement_of
from truepatch.records.store import COMMITTED, find_records, place_key, run_key
from truepatch.records.tracks import TRACKS
from truepatch.records.types import Record, Trials
from truepatch.records.upgrade import with_stray_verifications

log = logging.getLogger(__name__)

_OF_THE_FILE = {
    "schema_version",
    "verifications",
    "updated",
    "arrays",
    "shared_arrays",
    "fingerprint",
    "path",
}
"""The keys in which a verified copy of a record may differ from it."""


class RecordIndex:
    """The user's records are all read at once. Of the committed ones, only the tasks that are asked for."""

    def __init__(self, folders: Iterable[Path] = ()) -> None:
        self._folders = list(folders)
        self.users = [record for folder in self._folders for record in find_records(folder)]

    @property
    def tasks(self) -> set[str]:
        committed = {folder.name for folder in _task_folders()}
        return committed | {record["task"]["name"] for record in self.users}

    def entries(
        self,
        tasks: Collection[str] | None = None,
        model: str | None = None,
        users: Sequence[Record] | None = None,
    ) -> list[TaskEntry]:
        """Return the rows of these tasks, by oracle and best first. Any `users` replace the user's own."""

        def is_wanted(its_model: str, task: str) -> bool:
            return model in (None, its_model) and (tasks is None or task in tasks)

        folders = [folder for folder in _task_folders() if is_wanted(folder.parent.name, folder.name)]
        committed = [record for folder in folders for record in _committed_records(folder)]
        if users is None:
            users = [r for r in self.users if is_wanted(r["model"]["name"], r["task"]["name"])]
        return self._entries(_not_superseded(committed, users), users)

    def on_benchmark(self, benchmark: Benchmark) -> list[TaskEntry]:
        """Return the rows on its cells. The user's rerun stands in only if its worst case is measured."""
        folders = [COMMITTED / cell.model / cell.task / benchmark.track for cell in benchmark.cells]
        committed = [record for folder in folders for record in _committed_records(folder)]
        whole = {place_key(record).digest for record in committed if measurement_of(record).has_worst_case}
        users = [
            record
            for record in filter(benchmark.counts, self.users)
            if measurement_of(record).has_worst_case or place_key(record).digest not in whole
        ]
        return self._entries(committed, users)

    def _entries(self, committed: Sequence[Record], users: Sequence[Record]) -> list[TaskEntry]:
        current = with_stray_verifications(_current(committed, users), self._folders)
        return entries_of(current, _committed_among(current, committed))

    @cached_property
    def trials(self) -> list[Trials]:
        files = [file for folder in self._folders for file in json_files(folder)]
        users = sorted(TRIALS.among(files), key=lambda trials: trials["time"])
        committed = TRIALS.among(sorted(COMMITTED.glob("*/*/*.json")))
        return list({trials_name(trials): trials for trials in [*committed, *users]}.values())


def _committed_among(records: Sequence[Record], committed: Sequence[Record]) -> set[str]:
    """Return the fingerprints of those that are committed, or are a user's verified copy of one that is."""

    def result(record: Record) -> dict[str, object]:
        return {key: value for key, value in record.items() if key not in _OF_THE_FILE}

    found, times = {record["fingerprint"] for record in committed}, {record["time"] for record in committed}
    copies = [record for record in records if record["fingerprint"] not in found and record["time"] in times]
    return found | {copy["fingerprint"] for copy in copies if result(copy) in map(result, committed)}


def _current(committed: Sequence[Record], users: Sequence[Record]) -> list[Record]:
    """Return the latest record of each place on the board. The user's stand in for committed ones."""

    def age(record: Record) -> tuple[str, str]:
        return record["time"], record["updated"]["time"] if record["updated"] else ""

    by_time = [*committed, *sorted(users, key=age)]
    done = [record for record in by_time if record["status"] != "error"]
    results = {place_key(record).digest: record for record in done}
    if replaced := len({run_key(record).digest for record in done}) - len(results):
        log.info(
            "A later hand-in of the same name, setting and seed replaces %d of your records. To keep two, "
            "give each its own --name.",
            replaced,
        )
    # A failure is shown only while it is the last word on its method, beside any earlier result.
    last = {(record["oracle"]["sha256"], record["method"]["name"]): record for record in by_time}
    failures = [r for r in last.values() if r["status"] == "error"]
    return [*results.values(), *failures]


def _not_superseded(committed: Sequence[Record], users: Sequence[Record]) -> list[Record]:
    """Leave out a screened oracle's records if the user has rows on an exact one, and none on it."""

    def subject(record: Record) -> tuple[str, ...]:
        return record["model"]["revision"], record["task"]["name"], record["task"]["kind"], record["track"]

    exact = {subject(record) for record in users if not record["oracle"]["screen"]}
    used = {record["oracle"]["sha256"] for record in users}
    return [
        record
        for record in committed
        if not record["oracle"]["screen"]
        or subject(record) not in exact
        or record["oracle"]["sha256"] in used
    ]


def _task_folders() -> list[Path]:
    """Return the model/task folders of the committed records."""
    return sorted({track.parent for track in COMMITTED.glob("*/*/*") if track.name in TRACKS})


@cache
def _committed_records(folder: Path) -> tuple[Record, ...]:
    return tuple(find_records(folder))
