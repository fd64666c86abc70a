"""The table of methods × tasks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from truepatch.compare.board import is_own, role
from truepatch.compare.comparison import SIGNIFICANT, Cell, ComparedRow, Comparison, is_significant
from truepatch.compare.tables.cells import Column, Line, Table
from truepatch.compare.tables.legends import PREDICTED, PREDICTIONS, legend, name_with_marks
from truepatch.compare.tables.table import gflop_cell, pair_counts, screening, why_missing, with_margin
from truepatch.records.scores import CIRCUIT_SCORES

ABOVE, BELOW = "↑", "↓"


def comparison_table(comparison: Comparison) -> Table:
    score, tasks, rows = comparison.score, comparison.tasks, comparison.rows
    models = ", ".join(dict.fromkeys(task["model"] for task in tasks))
    headings = [*comparison.headings, "mean"] if len(tasks) > 1 else comparison.headings
    subtitle = f"{pair_counts(tasks)} a task, benchmark version {tasks[0]['benchmark_version']}"
    about = legend(rows, True, [score], is_ranked=False)
    # A row that has no mean can still have a prediction on one task.
    if PREDICTIONS not in about and any(
        cell and cell["predicted"] for row in rows for cell in row["by_task"]
    ):
        about.append(PREDICTIONS)
    if chosen := comparison.chosen:
        about.append(
            f"{ABOVE} and {BELOW} mark a row that is above or below {chosen['label']} in a paired test, "
            f"at p < {SIGNIFICANT} after Holm's correction within the column."
        )
    return Table(
        [Column("method", numeric=False), *map(Column, headings), Column("GFLOP")],
        [[*_lines(comparison)]],
        title=f"{models} / {score.heading} by task / {tasks[0]['track']}",
        subtitle=subtitle if score in CIRCUIT_SCORES else subtitle + screening(tasks),
        notes=[*_notes(comparison)],
        legend=about,
        name=(f"comparison-{tasks[0]['track']}",),
        oracles=[task["oracle"] for task in tasks],
    )


def _lines(comparison: Comparison) -> Iterator[Line]:
    """Yield each method's line. The user's names are bold, and so is each column's best measured score."""

    def cells(row: ComparedRow) -> Sequence[Cell | None]:
        return [*row["by_task"], row["mean"]] if len(comparison.tasks) > 1 else row["by_task"]

    def contenders(row: ComparedRow) -> dict[int, float]:
        if role(row) or len(comparison.rows) == 1:
            return {}
        return {i: cell["value"] for i, cell in enumerate(cells(row), 1) if cell and not cell["predicted"]}

    better, best = min if comparison.score.lower_is_better else max, dict[int, float]()
    for row in comparison.rows:
        for index, value in contenders(row).items():
            best[index] = better(value, best.get(index, value))
    for row in comparison.rows:
        bold = [index for index, value in contenders(row).items() if value == best[index]]
        texts = [name_with_marks(row), *map(_text, cells(row)), gflop_cell(row)]
        yield Line(texts, [0, *bold] if is_own(row) else bold, row)


def _text(cell: Cell | None) -> str:
    if cell is None:
        return "n/a"
    lead = cell["lead"]
    arrow = (BELOW if lead["value"] > 0 else ABOVE) if lead and is_significant(lead["p_holm"]) else ""
    text = with_margin(cell).replace(" ", f"{arrow} ")
    return PREDICTED + text if cell["predicted"] else text


def _notes(comparison: Comparison) -> Iterator[str]:
    named = defaultdict(list)
    for row in comparison.rows:
        if (most := max(row["seeds"])) > 1:
            least = min(filter(None, row["seeds"]))
            count = f"{least} to {most}" if least < most else most
            named[f"the mean of {count} seeds a task"].append(row["label"])
        if not row["mean"]:
            reason = row["reason"] or why_missing(row).get(comparison.score.key, "it lacks that score")
            named[f"no mean, because {reason}"].append(row["label"])
    return (f"{', '.join(labels)}: {note}." for note, labels in named.items())
