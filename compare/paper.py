"""Everything that a paper and its website take from a leaderboard, as files' contents."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from truepatch.base.errors import TruepatchError
from truepatch.compare.audit import problems
from truepatch.compare.board import Board
from truepatch.compare.page.content import Sources, leaderboard_content, render
from truepatch.compare.studies import studies_of
from truepatch.compare.tables import formats, latex
from truepatch.compare.tables.benchmark import benchmark_table
from truepatch.compare.tables.cells import Table
from truepatch.compare.tables.scores import View, oracle_tables
from truepatch.compare.tables.tasks import comparison_table, family_tables
from truepatch.compare.tables.trials import trials_table

if TYPE_CHECKING:
    from truepatch.compare.figures.gallery import Drawn

_FIGURE_FORMATS = ("pdf", "svg", "png")


class Paper:
    def __init__(self, board: Board, sources: Sources) -> None:
        """Refuse a board that fails the self-check."""
        if found := problems(board.entries):
            raise TruepatchError("\nerror: ".join(found))
        self._board, self._sources = board.published(), sources
        self._studies, self._tables = studies_of(self._board.shown), _named_tables(self._board)

    def files(self) -> dict[str, bytes]:
        """Return each file's contents by its path. Paths hold only letters, digits and harmless marks."""
        figures = self._figures(_FIGURE_FORMATS)
        texts = {
            "index.html": self._page(figures),
            "leaderboard.md": "\n".join(formats.as_markdown([table]) for table in self._tables.values()),
            "leaderboard.csv": formats.as_csv(self._board.rows),
            "leaderboard.json": formats.as_json(self._board.rows),
            "leaderboard.tex": latex.document(f"tables/{name}" for name in self._tables),
            "references.bib": latex.bibtex(entry.records[0] for entry in self._board.shown),
            "figures/captions.md": "\n".join(
                f"## {drawn.name}\n\n![]({drawn.name}.png)\n\n{formats.escaped(drawn.caption)}\n"
                for drawn in figures
            ),
        }
        for name, table in self._tables.items():
            texts[f"tables/{name}.tex"] = latex.latex_table(table, name)
            texts[f"tables/{name}.md"] = formats.as_markdown([table])
            texts[f"tables/{name}.csv"] = formats.csv_table(table)
            texts[f"tables/{name}.json"] = formats.json_table(table)
        files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
        for drawn in figures:
            files |= {f"figures/{drawn.name}.{suffix}": content for suffix, content in drawn.files.items()}
        return files

    def latex(self) -> str:
        """Return the comparisons or the benchmark that were asked for, and otherwise every table."""
        shown = [*self._tables.items()][: 1 if self._board.printed else len(self._board.comparisons) or None]
        return "\n".join(latex.latex_table(table, name) for name, table in shown)

    def html(self) -> str:
        return self._page(self._figures(["png"]))

    def _figures(self, file_formats: Sequence[str]) -> list["Drawn"]:
        from truepatch.compare.figures.gallery import gallery  # matplotlib is slow to import

        return gallery(self._board, self._studies, file_formats)

    def _page(self, figures: Sequence["Drawn"]) -> str:
        counted = {one.benchmark.name: one.entries for one in self._board.standings}
        return render(leaderboard_content(self._tables, self._studies, figures, self._sources, counted))


def _named_tables(board: Board) -> dict[str, Table]:
    """Return the tables by their files' names. Comparisons or benchmarks come first."""
    view, tables = View("document", board.sort), [*map(comparison_table, board.comparisons)]
    tables += [benchmark_table(standings, board.rows_in(standings), view) for standings in board.standings]
    tables += [*family_tables(board.rows), *map(trials_table, board.trials), *oracle_tables(board.rows, view)]
    named, uses = {}, Counter[str]()
    for table in tables:
        name = "/".join(map(_slug, table.name))
        uses[name] += 1
        named[f"{name}--{uses[name]}" if uses[name] > 1 else name] = table
    return named


def _slug(text: str) -> str:
    """Return text as part of a file's name, in lower case, since some file systems ignore case."""
    return re.sub(r"[^a-z0-9_]+", "-", text.lower())[-96:].strip("-") or "unnamed"
