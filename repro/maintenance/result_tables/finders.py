"""The tables of docs/results/finders.md."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from truepatch.compare.naming import labels
from truepatch.compare.ranking import leaders_by_cost
from truepatch.compare.rows import role, value_of, variant_of
from truepatch.pipeline.entrants import BEST_KNOWN_NAME
from truepatch.records.scores import CIRCUIT_F
from truepatch.records.types import REFERENCE
from truepatch.repro.maintenance.result_tables.rows import (
    USUAL,
    Cells,
    circuit_f,
    committed_entries,
    flops,
    form,
    lead_cell,
    oracle_name,
    rows_of,
    table,
    value_cell,
)

_FINDERS = 20


def _finders(track: str) -> Iterator[Cells]:
    """Means over the oracles that every search ran on, but `ioi`'s: our entry was made on it."""
    oracles = {
        e.row["oracle"]
        for e in committed_entries()
        if e.row["method"] == "subnetwork-probing" and e.row["task"] != "ioi"
    }
    chosen = [e for e in committed_entries() if e.row["oracle"] in oracles and e.row["track"] == track]
    groups = defaultdict(list)
    for entry in (entry for entry in chosen if CIRCUIT_F.of(entry.row)):
        groups[variant_of(entry.row)].append(entry)
    whole = [entries for entries in groups.values() if len(entries) == max(map(len, groups.values()))]
    by_label = dict(zip(labels([entries[0].row for entries in whole]), whole, strict=True))
    means = {label: fmean(value_of(CIRCUIT_F, e.row) for e in entries) for label, entries in by_label.items()}
    ours = f"nested-circuits (effort={USUAL['effort']:.1f})"

    for label in sorted(means, key=lambda label: -means[label])[:_FINDERS]:
        rows = [entry.row for entry in by_label[label]]
        lead = lead_cell(circuit_f(*by_label[ours]) - circuit_f(*by_label[label]))
        yield (
            f"`{label}`",
            form(rows[0]),
            f"{means[label]:.3f}",
            f"{means[label] / means[BEST_KNOWN_NAME]:.1%}",
            lead * (label != ours),
            f"{fmean(map(flops, rows)) / 1e9:,.1f}" if rows[0]["cost"] else "n/a",
        )


@table
def finders_on_nodes() -> Iterator[Cells]:
    return _finders("nodes")


@table
def finders_on_edges() -> Iterator[Cells]:
    return _finders("edges")


@table
def cost_classes() -> Iterator[Cells]:
    for row in (entry.row for entry in committed_entries() if role(entry.row) == REFERENCE):
        leaders = leaders_by_cost(rows_of(row["model"], row["track"], [row["task"]])).values()
        yield (
            oracle_name(row),
            *(f"`{one['label']}` {value_cell(CIRCUIT_F.of(one))}" if one else "none" for one in leaders),
        )
