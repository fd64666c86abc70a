"""The tables of docs/results/scores.md."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from truepatch.compare.audit import site_against_circuit
from truepatch.repro.committed.regeneration import list_tasks
from truepatch.repro.maintenance.result_tables.rows import (
    Cells,
    committed_entries,
    oracle_name,
    table,
)


@table
def site_and_circuit() -> Iterator[Cells]:
    """GPT-2's oracles one by one, and Pythia-70m's medians. Only the benchmark's tasks have every method."""
    groups, in_benchmark = defaultdict(list), list_tasks("nodes")["pythia-70m"]
    for found in site_against_circuit([entry.row for entry in committed_entries()]):
        if found["model"] == "gpt2":
            groups[oracle_name(found)].append(found)
        elif found["model"] == "pythia-70m":
            tasks = "the benchmark's" if found["task"] in in_benchmark else "the other tasks'"
            groups[f"pythia-70m, {tasks} {found['track']}"].append(found)
    for name, members in groups.items():
        medians = (median(found[key] for found in members) for key in ("spearman", "spearman_better_half"))
        yield name, str(len(members)), *(f"{value:+.2f}" for value in medians)


@table
def ceilings() -> Iterator[Cells]:
    by_track = defaultdict[str, dict[str, float]](dict)
    for row in (entry.row for entry in committed_entries()):
        if row["noise_ceiling"]:
            by_track[row["track"]][row["oracle"]] = row["noise_ceiling"]["value"]
    for track, by_oracle in sorted(by_track.items()):
        values = by_oracle.values()
        yield track, str(len(values)), f"{min(values):.3f}", f"{median(values):.3f}"
