"""The table of docs/reference/tasks.md."""

from collections import defaultdict
from collections.abc import Iterator

from truepatch.records.tracks import TRACKS
from truepatch.repro.maintenance.result_tables.rows import Cells, committed_entries, table

_MOST_NAMED = 5


@table
def committed_oracles() -> Iterator[Cells]:
    """A model's tasks share a row if they have the same oracles."""
    rows = [entry.row for entry in committed_entries()]
    with_circuits = {row["oracle"] for row in rows if row["circuit"] and row["circuit"]["best_known"]}
    kinds = defaultdict[tuple[str, str], dict[str, str]](lambda: dict.fromkeys(TRACKS, ""))
    for row in rows:
        kind = "screened" if row["tolerance"] else "exact"
        kinds[row["model"], row["task"]][row["track"]] = kind + " + C" * (row["oracle"] in with_circuits)
    alike = defaultdict(list)
    for (model, task), by_track in kinds.items():
        alike[model, *by_track.values()].append(f"`{task}`")
    for (model, *cells), tasks in sorted(alike.items(), key=lambda item: (item[0][0], len(item[1]))):
        yield f"`{model}`", ", ".join(tasks) if len(tasks) <= _MOST_NAMED else f"{len(tasks)} more", *cells
