"""The tables of docs/results/scores.md."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean, median

from truepatch.base.storage import Json
from truepatch.compare.audit import PAIRS, correlations, site_against_circuit
from truepatch.compare.means import circuit_of
from truepatch.compare.rows import value_of
from truepatch.oracle import store as oracle_store
from truepatch.oracle.circuit_store import BEST_KNOWN, FILE_NAME, SUFFIX
from truepatch.records.scores import ALONE
from truepatch.repro.maintenance.result_tables.rows import (
    Cells,
    committed_entries,
    number,
    oracle_name,
    scores_cell,
    table,
)


@table
def best_known() -> Iterator[Cells]:
    for path in sorted(oracle_store.COMMITTED.glob(f"*/*/*{SUFFIX}/{FILE_NAME}")):
        model, task, track = *path.parts[-4:-2], path.parent.stem
        entries = [
            e for e in committed_entries() if e.records[0]["path"].parts[-4:-1] == (model, task, track)
        ]
        best = max((entry for entry in entries if ALONE.of(entry.row)), key=lambda e: value_of(ALONE, e.row))
        circuit = circuit_of(best.records[0])
        assert circuit is not None
        yield (
            oracle_name(best.row),
            f"{circuit['best_known_size']:.1f}",
            number(fmean(max(0, recovery) for recovery in BEST_KNOWN.read(path)["recovery"])),
            f"`{best.row['label']}` {scores_cell([best.row], [ALONE])}",
        )


@table
def site_and_circuit() -> Iterator[Cells]:
    """GPT-2's oracles one by one, and Pythia-70m's medians."""
    groups = defaultdict(list)
    for found in site_against_circuit([entry.row for entry in committed_entries()]):
        if found["model"] == "gpt2":
            groups[oracle_name(found)].append(found)
        elif found["model"] == "pythia-70m":
            groups[f"pythia-70m, {found['track']}"].append(found)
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


@table
def validity() -> Iterator[Cells]:
    def cells(found: Json) -> Cells:
        return str(found["circuits"]), *(
            "n/a" if found[key] is None else f"{found[key]:+.2f}" for key in PAIRS
        )

    for result in correlations([entry.row for entry in committed_entries()]):
        name = f"{result['task']}, {result['track']}" if result["oracle"] else "**all**"
        # At equal size, nothing correlates with size.
        yield name, *cells(result["every_size"]), *cells(result["equal_size"])[:-1]
