"""What must hold of a leaderboard before it goes into a paper."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from truepatch.base.errors import printable
from truepatch.compare.means import EXACT
from truepatch.compare.naming import record_title
from truepatch.compare.rows import TaskEntry, is_own
from truepatch.records.types import Record

_EXACT = (*EXACT, "full-swap")
_LEAST_EXACT_F = 0.99
_CHANCE = 0.1
_STANDARD_ERRORS = 5 / 1.96
"""Five of them, as a multiple of an interval's half width."""
_ENOUGH_DRAWS = 10


def problems(entries: Sequence[TaskEntry]) -> list[str]:
    """Return a message for each fault, which names a record's file."""
    found = [*_mixed_oracles(entries), *filter(None, map(_misplaced_control, entries))]
    return [printable(f"{record['path']}: {problem}") for record, problem in found]


def _mixed_oracles(entries: Sequence[TaskEntry]) -> Iterator[tuple[Record, str]]:
    by_task, first_of = defaultdict[tuple[str, ...], dict[tuple[str, int], Record]](dict), dict[str, Record]()
    # Committed entries come first, so that the record that is named is the user's.
    for entry in sorted(entries, key=lambda entry: is_own(entry.row)):
        row = entry.row
        task = (row["model"], row["task"], row["task_kind"], row["track"], row["revision"])
        by_task[task].setdefault((row["oracle"], row["benchmark_version"]), entry.records[0])
        for record in entry.records:
            if not _share_a_truth(record, first_of.setdefault(row["oracle"], record)):
                yield (
                    record,
                    f"oracles are mixed: it names oracle {row['oracle'][:8]}, but not with the model, task "
                    "and effects that other records give. Make it again with --force.",
                )
    for found in by_task.values():
        if len(found) > 1:
            oracles = " and ".join(f"{oracle[:8]} (version {version})" for oracle, version in found)
            *_, last = found.values()
            yield (
                last,
                f"oracles are mixed: {record_title(last)} has records of {oracles}. Move the "
                "records of all but one away, or leave the task out with --task.",
            )


def _share_a_truth(*records: Record) -> bool:
    first, second = (record["oracle"]["effects"] for record in records)
    settings = {(r["model"]["revision"], r["task"]["sha256"], len(r["oracle"]["effects"])) for r in records}
    # On edges `effects` is the name of an array. Otherwise another machine may round its last digit.
    return len(settings) == 1 and (first == second or np.allclose(first, second, atol=1e-6))


def _misplaced_control(entry: TaskEntry) -> tuple[Record, str] | None:
    row, record = entry.row, entry.records[0]
    f, s, found = row["faithfulness"], row["sufficiency"], None
    if row["family"] not in ("control", "intervention"):  # a user's method may have any name
        return None
    # Under options the oracle measures something else than these methods do.
    if row["method"] in _EXACT and f and not record["task"]["experiment"] and f["value"] < _LEAST_EXACT_F:
        found = f"a site F of {f['value']:.2f}, where exact patching has 1"
    elif row["method"] == "random" and f and len(record["claims"]) >= _ENOUGH_DRAWS:
        if abs(f["value"]) > max(_CHANCE, _STANDARD_ERRORS * (f["ci"][1] - f["ci"][0]) / 2):
            found = f"a site F of {f['value']:.2f}, where chance has 0"
    elif row["method"] == "whole-state" and s and s["value"] < 1 - 1e-6:
        found = f"a site S of {s['value']:.2f}, where the whole model has 1"
    if found is None:
        return None
    return record, f"a control is out of place: {row['label']} has {found}. Make it again with --force."
