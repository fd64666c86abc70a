"""The tables that go across tasks: chosen methods side by side, one method's leads, and CausalGym's."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from truepatch.compare.comparison import SIGNIFICANT, Cell, ComparedRow, Comparison, is_significant
from truepatch.compare.naming import labels, title_of
from truepatch.compare.rows import Row, Variant, grouped, is_own, role, value_of, variant_of
from truepatch.compare.tables import legends
from truepatch.compare.tables.cells import PREDICTED, Column, Line, Table, with_margin
from truepatch.compare.tables.scores import View, gflop_cell, oracle_tables
from truepatch.records.scores import CIRCUIT_SCORES, LOG_ODDS, SELECTIVITY, Score
from truepatch.records.types import Estimate

ABOVE, BELOW = "↑", "↓"
_OF_CAUSALGYM = {LOG_ODDS: "log odds-ratio", SELECTIVITY: "selectivity"}


def comparison_table(found: Comparison) -> Table:
    score, tasks, rows = found.score, found.tasks, found.rows
    legend = legends.legend(rows, [score], is_ranked=False) + legends.marks_legend(rows)
    # A row that has no mean can still have a prediction on one task.
    if any(cell and cell["predicted"] for row in rows for cell in row["by_task"]):
        legend.append(legends.PREDICTIONS)
    legend += [
        f"{ABOVE} and {BELOW} mark a row that is above or below {legends.marked(row)} in a paired test, "
        f"at p < {SIGNIFICANT} after Holm's correction within the column. The test of a mean resamples "
        "the tasks too."
        for row in rows
        if row["is_chosen"]
    ]
    return Table(
        [Column("method", numeric=False), *map(Column, found.columns), Column("GFLOP")],
        [[*_compared_lines(found)]],
        title=f"{found.models} / {score.heading} by task / {tasks[0]['track']}",
        subtitle=legends.setting_of(tasks) + ("" if score in CIRCUIT_SCORES else legends.screening(tasks)),
        notes=legends.shared_notes(
            (legends.marked(row), note) for row in rows for note in _notes(found, row)
        ),
        legend=[*dict.fromkeys(legend)],
        name=(f"comparison-{tasks[0]['track']}",),
        oracles=[task["oracle"] for task in tasks],
    )


def _compared_lines(found: Comparison) -> Iterator[Line]:
    """Yield each method's line. The user's names are bold, and so is each column's best measured score."""

    def contenders(row: ComparedRow) -> list[tuple[int, float]]:
        cells = [] if role(row) or len(found.rows) == 1 else found.cells(row)
        return [(i, cell["value"]) for i, cell in enumerate(cells, 1) if cell and not cell["predicted"]]

    columns = grouped((one for row in found.rows for one in contenders(row)), lambda one: one[0]).values()
    best = set(map(min if found.score.lower_is_better else max, columns))
    for row in found.rows:
        bold = [index for index, _ in best.intersection(contenders(row))]
        texts = [legends.name_with_marks(row), *map(_compared_cell, found.cells(row)), gflop_cell(row)]
        yield Line(texts, [0, *bold] if is_own(row) else bold, row)


def _compared_cell(cell: Cell | None) -> str:
    if cell and (lead := cell["lead"]) and is_significant(lead["p_holm"]):
        return with_margin(cell, mark=BELOW if lead["value"] > 0 else ABOVE)
    return with_margin(cell, bool(cell and cell["predicted"]))


def _notes(found: Comparison, row: ComparedRow) -> Iterator[str]:
    if max(row["seeds"]) > 1:
        yield legends.seeds_note(row["seeds"])
    if not row["mean"]:
        yield f"no mean, because {found.why_missing(row)}."
    yield from legends.copy_notes(row["copies"])


def versus_lines(result: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return the cells of one of `versus`'s results by their headings, for each task and any mean."""

    def line(task: str, found: Mapping[str, Any]) -> dict[str, str]:
        difference = found["difference"]
        return {
            "baseline": result["baseline"],
            "task": task,
            "difference": f"{PREDICTED}{difference['value']:+z.3f}"
            if found["predicted"]
            else lead_cell(difference),
            "p": _p_value(found["p"]),
            "p (Holm)": _p_value(found["p_holm"]),
            "verdict": verdict_of(found),
        }

    lines = [line(f"{one['model']} / {one['task']}", one) for one in result["tasks"]]
    mean = "mean: won {wins}, tied {ties}, lost {losses}".format(**result)
    return [*lines, line(mean, result["mean"])] if len(lines) > 1 else lines


def lead_cell(difference: Estimate) -> str:
    return f"{difference['value']:+z.3f} ±{difference['ci'][1] - difference['value']:.3f}"


def verdict_of(test: Mapping[str, Any]) -> str:
    """Return what one of `versus`'s tests shows."""
    if is_significant(test["p_holm"]):
        return "ahead" if test["difference"]["value"] > 0 else "behind"
    return "not tested" if test["predicted"] else "not shown to differ"


def _p_value(p: float | None) -> str:
    """Return p as text, down to 0.001: 200 resamples cannot vouch for a smaller one."""
    return "n/a" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def row_tables(rows: Sequence[Row], view: View) -> list[Table]:
    """Return every table that these rows make by themselves: each oracle's, and then CausalGym's."""
    return [*oracle_tables(rows, view), *family_tables(rows)]


def family_tables(rows: Sequence[Row]) -> Iterator[Table]:
    """Yield CausalGym's two tables for each model and set of word lists with more than one task."""
    swapped = (row for row in rows if row["log_odds"] and row["task_family"])
    boards = grouped(swapped, lambda r: (r["model"], r["task_kind"], r["revision"], r["benchmark_version"]))
    for board in boards.values():
        if len({row["task"] for row in board}) > 1:
            board.sort(key=lambda row: (row["task_family"], row["task"], row["oracle"]))
            yield from (_family_table(score, board) for score in _OF_CAUSALGYM)


def _family_table(score: Score, rows: Sequence[Row]) -> Table:
    """Return a table of tasks × methods, whose methods are ranked by log odds-ratio."""
    by_variant, overall = grouped(rows, variant_of), _means(LOG_ODDS, rows)
    ranked = sorted(by_variant, key=lambda one: (one not in overall, -overall.get(one, 0), one))
    methods = [by_variant[variant][0] for variant in ranked]

    def line(name: str, among: Sequence[Row]) -> Line:
        means = _means(score, among)
        return Line([name, *(f"{means[one]:z.2f}" if one in means else "n/a" for one in ranked)])

    sections = []
    for family, members in grouped(rows, lambda row: row["task_family"]).items():
        lines = []
        for task, of_task in grouped(members, lambda row: row["task"]).items():
            oracles = grouped(of_task, lambda row: row["oracle"])
            for oracle, among in oracles.items():
                lines.append(line(f"{task} (oracle {oracle[:8]})" if len(oracles) > 1 else task, among))
        sections.append([*lines, line(f"{family}: mean of {len(lines)}", members)])
    sections.append([line(f"all: mean of {len({row['oracle'] for row in rows})}", rows)])

    first, labelled = rows[0], [*zip(labels(methods), methods, strict=True)]
    labelled = [(f"{label} {legends.marks(row)}".rstrip(), row) for label, row in labelled]
    columns = [Column(label, of=row) for label, row in labelled]
    probes = [by_variant[one] for one in ranked if score == SELECTIVITY and by_variant[one][0]["presence"]]
    forms = ((label, f"{row['fidelity']}.") for label, row in labelled if row["fidelity"])
    return Table(
        [Column("task", numeric=False), *columns],
        sections,
        title=f"{title_of({**first, 'task': 'CausalGym'})}: {_OF_CAUSALGYM[score]}",
        subtitle=(
            f"{_OF_CAUSALGYM[score]} on held-out pairs, as the mean over layers of the best region; "
            f"{legends.setting_of(rows)}"
        ),
        notes=[*map(legends.presence_note, probes), *legends.shared_notes(forms)],
        legend=[legends.SWAPS, *legends.marks_legend(rows)],
        name=(f"{first['model']}-{first['task_kind']}-{score.name.replace('_', '-')}",),
    )


def _means(score: Score, rows: Sequence[Row]) -> dict[Variant, float]:
    """Return each method's mean score, but none if it lacks an oracle or a task would count twice."""
    n_oracles = len({row["oracle"] for row in rows})
    return {
        variant: fmean(value_of(score, row) for row in its)
        for variant, its in grouped(filter(score.of, rows), variant_of).items()
        if len({row["task"] for row in its}) == len(its) == n_oracles
    }
