"""One method's result on a benchmark: what `evaluate` returns, and the files that a paper takes from it."""

from collections.abc import Sequence

from truepatch.base.storage import Json
from truepatch.base.version import __version__
from truepatch.compare.figures.across import across_tasks
from truepatch.compare.figures.mechanisms import mechanisms_found
from truepatch.compare.figures.scatters import score_against_cost
from truepatch.compare.figures.style import figure_bytes, paper_style
from truepatch.compare.planted import fits_by_method
from truepatch.compare.rows import TaskEntry, Variant, variant_of
from truepatch.compare.standings import BenchmarkRow, Standings
from truepatch.compare.tables import formats, latex
from truepatch.compare.tables.benchmark import benchmark_table
from truepatch.compare.tables.scores import View

_DPI = 200


def describe_evaluation(standings: Standings, variant: Variant) -> Json:
    """Return the method's score, its rank, its cells, and its leads over its rivals."""
    row = standings.row_of(variant)
    rivals = standings.rivals(row) if row["score"] else {}
    others = {variant_of(rival): rival for rival in rivals.values()}
    leads = dict(zip(others, standings.versus(row, [*others.values()]), strict=True)) if others else {}
    return {
        "benchmark": standings.benchmark.name,
        "method": row["method"],
        **{
            key: dict(row)[key]
            for key in ("parameters", "score", "rank", "reason", "cells", "cost", "copies")
        },
        "of": len(standings.scored),
        "rivals": {
            relation: leads[variant_of(rival)]
            | {"baseline_score": rival["score"], "baseline_rank": rival["rank"]}
            for relation, rival in rivals.items()
        },
        "citation": _citation(standings, row),
    }


def _citation(standings: Standings, row: BenchmarkRow) -> str | None:
    if not (score := row["score"]):
        return None
    low, high = score["ci"]
    return (
        f"On the benchmark {standings.benchmark.name} of truepatch {__version__}, {row['label']} scores "
        f"{score['value']:.3f} (95% interval {low:.3f} to {high:.3f}), and ranks {row['rank']} of "
        f"{len(standings.scored)}."
    )


def evaluation_files(
    standings: Standings, variant: Variant, planted: Sequence[TaskEntry]
) -> dict[str, bytes]:
    """Return the files by their names: the method beside its rivals, and among all the others by cost."""
    row, name = standings.row_of(variant), standings.benchmark.name
    variants = {variant, *map(variant_of, standings.rivals(row).values())}
    rows = [one for one in standings.rows if variant_of(one) in variants]
    table = benchmark_table(standings, rows, View("document"))
    fits = [(row, fit) for row, fit in fits_by_method(planted) if variant_of(row) in variants]
    with paper_style():
        pictures = {
            "cost": score_against_cost(standings, standings.scored),
            "cells": across_tasks(standings.compare(rows)),
            "planted": mechanisms_found(fits) if variant in (variant_of(row) for row, _ in fits) else None,
        }
        figures = {
            f"{stem}.{suffix}": figure_bytes(picture.figure, suffix, _DPI)
            for stem, picture in pictures.items()
            for suffix in ("pdf", "png")
            if picture
        }
    captions = [
        f"![]({stem}.png)\n\n{formats.escaped(one.caption)}\n" for stem, one in pictures.items() if one
    ]
    texts = {
        "table.tex": latex.latex_table(table, name),
        "sentence.tex": f"{latex.escaped(_citation(standings, row) or '')}\n",
        "references.bib": latex.bibtex(
            e.records[0] for e in standings.entries if variant_of(e.row) in variants
        ),
        "summary.md": "\n".join([formats.as_markdown([table]), *captions]),
    }
    return {file: text.encode(errors="backslashreplace") for file, text in texts.items()} | figures
