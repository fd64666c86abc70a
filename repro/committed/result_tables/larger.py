"""The tables of docs/results/larger.md."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, combinations
from statistics import fmean

import pandas as pd

from truepatch.compare.board import TaskEntry, role, value_of
from truepatch.compare.tables.legends import form
from truepatch.oracle import store as oracle_store
from truepatch.records.scores import CIRCUIT_F, FAITHFULNESS
from truepatch.records.types import REFERENCE
from truepatch.repro.committed.regeneration import SUITES
from truepatch.repro.committed.result_tables.rows import (
    Cells,
    circuit_f,
    committed_entries,
    flops,
    lead_cell,
    number,
    rows_of,
    scores_cell,
    table,
    value_cell,
)

_SMALLER = {"gpt2-medium": "gpt2", "pythia-410m": "pythia-70m", "smollm2-360m-instruct": "gpt2"}


def _larger_and_smaller() -> Iterator[list[tuple[TaskEntry, TaskEntry]]]:
    """For each larger model, its rankings, best first, each beside the same method's on the smaller one."""

    def rankings(model: str, tasks: Sequence[str]) -> dict[object, TaskEntry]:
        return {
            (row["method"], None if row["method"] == "random" else str(row["parameters"])): entry
            for entry in committed_entries()
            if ((row := entry.row)["model"], row["track"]) == (model, "nodes")
            and row["task"] in tasks
            and CIRCUIT_F.of(row)
            and role(row) != REFERENCE
        }

    for model, tasks in SUITES["larger-nodes"].tasks.items():
        larger, smaller = rankings(model, tasks), rankings(_SMALLER[model], tasks)
        pairs = ((larger[key], smaller[key]) for key in larger)
        yield sorted(pairs, key=lambda both: -value_of(CIRCUIT_F, both[0].row))


@table
def larger_oracles() -> Iterator[Cells]:
    for model, (task,) in SUITES["larger-nodes"].tasks.items():
        oracle = oracle_store.load_oracle(oracle_store.COMMITTED / model / task / "nodes")
        manifest, kept = oracle.manifest, len(oracle.splits.explain + oracle.splits.heldout)
        yield (
            f"`{model}`",
            f"`{task}`",
            str(len(oracle.sites)),
            f"{(manifest['accuracy'] or 0) * kept / (kept + oracle.splits.dropped):.0%}",
            number(manifest["clean"] - manifest["corrupt"]),
            number(manifest["additivity"]),
            value_cell(rows_of(model, "nodes")[0]["noise_ceiling"]),
        )


@table
def larger_methods() -> Iterator[Cells]:
    members = defaultdict(list)
    for larger, smaller in chain.from_iterable(_larger_and_smaller()):
        members[larger.row["method"]].append((larger.row, smaller.row))
    for name in sorted(
        members, key=lambda name: -fmean(value_of(CIRCUIT_F, row) for row, _ in members[name])
    ):
        cells = (
            "{} ({})".format(*(scores_cell([row], [CIRCUIT_F]) for row in both)) for both in members[name]
        )
        yield f"`{name}`", form(members[name][0][0]), *cells


@table
def larger_order() -> Iterator[Cells]:
    for rankings in _larger_and_smaller():
        means = [[circuit_f(entry) for entry in both] for both in rankings]
        differences = ([a - b for a, b in zip(*two, strict=True)] for two in combinations(means, 2))
        clear = [both for both in differences if all(abs(one.value) > one.margin for one in both)]
        circuit, site = (
            pd.DataFrame([[value_of(score, entry.row) for entry in both] for both in rankings])
            for score in (CIRCUIT_F, FAITHFULNESS)
        )
        better = circuit.nlargest((len(circuit) + 1) // 2, 1)
        yield (
            *(f"`{entry.row['model']}`" for entry in rankings[0]),
            str(len(rankings)),
            *(number(part.corr("spearman")[0][1]) for part in (circuit, better, site)),
            f"{sum(larger.value * smaller.value < 0 for larger, smaller in clear)} of {len(clear)}",
        )


@table
def larger_leads() -> Iterator[Cells]:
    for rankings in _larger_and_smaller():
        entries = {larger.row["method"]: larger for larger, _ in rankings}
        ours = entries.pop("nested-circuits")
        first, second, *_ = entries.values()
        yield (
            f"`{ours.row['model']}`",
            f"{value_of(CIRCUIT_F, ours.row):.3f}",
            *(
                f"`{other.row['method']}` {lead_cell(circuit_f(ours) - circuit_f(other))}"
                for other in (first, second)
            ),
            f"{flops(ours.row) / flops(first.row):.0%}",
        )
