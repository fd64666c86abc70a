"""The table of methods × tasks."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from truepatch.base.errors import printable
from truepatch.compare.board import is_own, role
from truepatch.compare.comparison import SIGNIFICANT, Cell, ComparedRow, Comparison
from truepatch.compare.tables.legends import PREDICTED, legend, name_with_marks
from truepatch.compare.tables.table import (
    FLOPS,
    Column,
    Table,
    pair_counts,
    screening,
    why_missing,
    with_margin,
)
from truepatch.records.scores import CIRCUIT_SCORES

ABOVE, BELOW = "↑", "↓"


def comparison_table(comparison: Comparison) -> Table[ComparedRow]:
    score, tasks, rows = comparison.score, comparison.tasks, comparison.rows
    models = ", ".join(dict.fromkeys(task["model"] for task in tasks))

    def column(heading: str, cell: Callable[[ComparedRow], Cell | None]) -> Column[ComparedRow]:
        pick = min if score.lower_is_better else max
        best = pick((found["value"] for row in rows if (found := cell(row)) and not role(row)), default=None)

        def is_best(row: ComparedRow) -> bool:
            return (
                len(rows) > 1
                and not role(row)
                and (found := cell(row)) is not None
                and found["value"] == best
            )

        return Column(heading, lambda row: _text(cell(row)), highlights=is_best)

    def of_task(index: int) -> Callable[[ComparedRow], Cell | None]:
        return lambda row: row["by_task"][index]

    about = legend(rows, True, [score], is_ranked=False)
    if chosen := comparison.chosen:
        about.append(
            printable(
                f"{ABOVE} and {BELOW} mark a row that is above or below {chosen['label']} in a paired test, "
                f"at p < {SIGNIFICANT} after Holm's correction within the column."
            )
        )
    return Table(
        printable(f"{models} / {score.heading} by task / {tasks[0]['track']}"),
        f"{pair_counts(tasks)} a task, benchmark version {tasks[0]['benchmark_version']}"
        + screening(tasks) * (score not in CIRCUIT_SCORES),
        [
            Column("method", name_with_marks, False, is_own),
            *(column(heading, of_task(index)) for index, heading in enumerate(comparison.headings)),
            *[column("mean", lambda row: row["mean"])] * (len(tasks) > 1),
            Column(FLOPS.heading, FLOPS.cell),
        ],
        [[*rows]],
        [*_notes(comparison)],
        about,
        (f"comparison-{tasks[0]['track']}",),
        rows,
        [task["oracle"] for task in tasks],
    )


def _text(cell: Cell | None) -> str:
    if cell is None:
        return "n/a"
    lead = cell["lead"]
    arrow = (BELOW if lead["value"] > 0 else ABOVE) if lead and lead["p_holm"] < SIGNIFICANT else ""
    return PREDICTED * cell["predicted"] + with_margin(cell).replace(" ", f"{arrow} ")


def _notes(comparison: Comparison) -> Iterator[str]:
    named = defaultdict(list)
    for row in comparison.rows:
        if (most := max(row["seeds"])) > 1:
            least = min(filter(None, row["seeds"]))
            named[f"the mean of {f'{least} to ' * (least < most)}{most} seeds a task"].append(row["label"])
        if not row["mean"]:
            reason = row["reason"] or why_missing(row).get(comparison.score.key, "it lacks that score")
            named[f"no mean, because {reason}"].append(row["label"])
    return (printable(f"{', '.join(labels)}: {note}.") for note, labels in named.items())
