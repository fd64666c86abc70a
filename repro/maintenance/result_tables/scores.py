"""The tables of docs/results/scores.md."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from truepatch.base.storage import Json
from truepatch.compare.audit import PAIRS, correlations, site_against_circuit
from truepatch.compare.means import EXACT, circuit_of
from truepatch.compare.rows import role
from truepatch.records.scores import CIRCUIT_F
from truepatch.records.types import REFERENCE
from truepatch.repro.maintenance.result_tables.rows import (
    Cells,
    committed_entries,
    oracle_name,
    rows_of,
    scores_cell,
    table,
)


@table
def best_known() -> Iterator[Cells]:
    for reference in (entry for entry in committed_entries() if role(entry.row) == REFERENCE):
        row, circuit = reference.row, circuit_of(reference.records[0])
        assert circuit is not None
        ranked = rows_of(row["model"], row["track"], [row["task"]])
        methods = [one for one in ranked if CIRCUIT_F.of(one) and role(one) != REFERENCE]
        place = next((index for index, one in enumerate(methods) if one["method"] in EXACT), None)
        yield (
            oracle_name(row),
            f"{circuit['best_known_size']:.1f}",
            scores_cell([row], [CIRCUIT_F]),
            f"`{methods[0]['label']}` {scores_cell(methods[:1], [CIRCUIT_F])}",
            "n/a" if place is None else scores_cell([methods[place]], [CIRCUIT_F]),
            "n/a" if place is None else f"{place + 1} of {len(methods)}",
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
