"""Everything that a paper and its website take from a leaderboard, as files' contents."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

from truepatch.compare.board import MethodRow, TaskEntry, distinct_titles, table_of
from truepatch.compare.comparison import Comparison
from truepatch.compare.means import summaries
from truepatch.compare.ordering import Sort, sorted_rows
from truepatch.compare.page import render
from truepatch.compare.page.content import Source, leaderboard_content
from truepatch.compare.studies import Study
from truepatch.compare.tables import formats, latex
from truepatch.compare.tables.bibliography import bibtex
from truepatch.compare.tables.cells import Table
from truepatch.compare.tables.comparison import comparison_table
from truepatch.compare.tables.families import family_tables
from truepatch.compare.tables.table import View, summary_table, tables
from truepatch.compare.tables.trials import trials_table
from truepatch.records.tracks import TRACKS
from truepatch.records.types import Trials

if TYPE_CHECKING:
    from truepatch.compare.figures.gallery import Drawn

_FIGURE_FORMATS = ("pdf", "svg", "png")


@dataclass
class Paper:
    entries: Sequence[TaskEntry]
    """Whole tables: ranks, and which tasks are averaged, do not depend on which methods are shown."""
    shows: Callable[[MethodRow], bool]
    trials: Sequence[Trials]
    sources: Mapping[str, Source]
    sort: Sort | None = None
    comparisons: Sequence[Comparison] = ()
    """Tables of methods × tasks, which take the place of the usual means."""

    def files(self) -> dict[str, bytes]:
        """Return each file's contents by its path. Paths hold only letters, digits and harmless marks."""
        figures = self._figures(_FIGURE_FORMATS)
        rows = sorted_rows([entry.row for entry in self._shown], self.sort)
        texts = {
            "index.html": self._page(figures),
            "leaderboard.md": "\n".join(formats.as_markdown([table]) for table in self._tables.values()),
            "leaderboard.csv": formats.as_csv(rows),
            "leaderboard.json": formats.as_json(rows),
            "leaderboard.tex": latex.document(f"tables/{name}" for name in self._tables),
            "references.bib": bibtex(entry.records[0] for entry in self._shown),
            "figures/captions.md": "\n".join(
                f"## {drawn.name}\n\n![]({drawn.name}.png)\n\n{formats.escaped(drawn.caption)}\n"
                for drawn in figures
            ),
        }
        for name, table in self._tables.items():
            texts[f"tables/{name}.tex"] = _latex(name, table)
            texts[f"tables/{name}.md"] = formats.as_markdown([table])
            texts[f"tables/{name}.csv"] = formats.csv_table(table)
            texts[f"tables/{name}.json"] = formats.json_table(table)
        drawn = {
            f"figures/{drawn.name}.{suffix}": drawn.files[suffix]
            for drawn in figures
            for suffix in drawn.files
        }
        return {name: text.encode(errors="backslashreplace") for name, text in texts.items()} | drawn

    def latex(self) -> str:
        shown = [*self._tables.items()][: len(self.comparisons) or None]
        return "\n".join(_latex(name, table) for name, table in shown)

    def html(self) -> str:
        return self._page(self._figures(["png"]))

    @cached_property
    def _shown(self) -> list[TaskEntry]:
        return [entry for entry in self.entries if self.shows(entry.row)]

    @cached_property
    def _studies(self) -> list[Study]:
        by_table = groupby(self._shown, key=lambda entry: table_of(entry.row))
        titles = distinct_titles([entry.row for entry in self._shown])
        groups = (list(entries) for _, entries in by_table)
        return [Study(entries, titles[entries[0].row["oracle"]]) for entries in groups]

    @cached_property
    def _tables(self) -> dict[str, Table]:
        """The tables by their files' names. Means come first, in the order of their tracks."""
        rows, view = [entry.row for entry in self._shown], View("paper", self.sort)
        usual = () if self.comparisons else summaries(self.entries)
        means = [(summary, [*filter(self.shows, summary.rows)]) for summary in usual]
        means.sort(key=lambda mean: [*TRACKS].index(mean[0].tasks[0]["track"]))
        found: list[Table] = [
            *map(comparison_table, self.comparisons),
            *(summary_table(summary, shown, view) for summary, shown in means if shown),
            *family_tables(rows, marked=True),
            *map(trials_table, self.trials),
            *tables(rows, view),
        ]
        named, uses = {}, Counter[str]()
        for table in found:
            name = "/".join(map(_slug, table.name))
            uses[name] += 1
            named[f"{name}--{uses[name]}" if uses[name] > 1 else name] = table
        return named

    def _figures(self, file_formats: Sequence[str]) -> list["Drawn"]:
        from truepatch.compare.figures.gallery import gallery  # matplotlib is slow to import

        return gallery(self._studies, self.comparisons, self.trials, file_formats)

    def _page(self, figures: Sequence["Drawn"]) -> str:
        return render(leaderboard_content(self._tables, self._studies, figures, self.sources))


def _latex(name: str, table: Table) -> str:
    return latex.latex_table(table, name.rpartition("/")[2])


def _slug(text: str) -> str:
    """Return text as part of a file's name, in lower case, since some file systems ignore case."""
    return re.sub(r"[^a-z0-9_]+", "-", text.lower())[-96:].strip("-") or "unnamed"
