"""The commands that rank records: as rows, and as the files of a paper."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from truepatch.compare.board import Row
from truepatch.compare.self_check import problems
from truepatch.compare.shelf import Shelf
from truepatch.errors import TruepatchError, quote
from truepatch.generated import write_generated
from truepatch.oracle.edges import Graph
from truepatch.selection import PathOrName, record_folders, selected, selected_trials
from truepatch.userfiles import user_path

if TYPE_CHECKING:
    from truepatch.compare.paper import Paper

log = logging.getLogger(__name__)

_USUAL_OUT = "results"


def leaderboard(
    *folders: PathOrName,
    task: PathOrName | None = None,
    model: PathOrName | None = None,
    track: str | None = None,
    family: str | None = None,
    out: PathOrName = "results",
) -> list[Row]:
    """Rows from the committed records, those under `out` and those in `folders`."""
    return Board(record_folders(folders, out), task, model, track, family).rows


def paper(
    *folders: PathOrName,
    task: PathOrName | None = None,
    model: PathOrName | None = None,
    track: str | None = None,
    family: str | None = None,
    out: PathOrName = "paper",
    force: bool = False,
) -> list[str]:
    """Write the leaderboard's tables, figures, BibTeX and web page to `out`, and return their paths.

    With no `folders`, and no records under `out`, the user's own are those in ./results.
    """
    return Board(folders_for_paper(folders, out), task, model, track, family).write(user_path(out), force)


def folders_for_paper(folders: Sequence[PathOrName], out: PathOrName) -> list[Path]:
    if given := record_folders(folders, out):
        return given
    if usual := record_folders([], _USUAL_OUT):
        log.info("Your records in %s are included.", usual[0])
    return usual


class Board:
    """The records that pass the filters."""

    def __init__(
        self,
        folders: Sequence[Path],
        task: PathOrName | None,
        model: PathOrName | None,
        track: str | None,
        family: str | None,
    ) -> None:
        self._shelf = Shelf(folders)
        self._entries = selected(self._shelf.entries, task, model, track)
        if not self._entries:
            raise TruepatchError("No record matches. Check --task, --model, --track and --out.")
        known = {entry.row["family"] for entry in self._entries}
        self._families = known if family is None else _families(family, known)
        self._filters = None if family else (task, model, track)
        self.rows = [entry.row for entry in self._entries if self._shows(entry.row)]

    @property
    def trials(self) -> list[dict[str, Any]]:
        return selected_trials(self._shelf, *self._filters) if self._filters else []

    def paper(self) -> "Paper":
        """Only a board that passes the self-check gets one."""
        from truepatch.compare.page.content import Source
        from truepatch.compare.paper import Paper
        from truepatch.methods._discovery import built_ins

        if found := problems(self._entries, self._shelf.path_of):
            raise TruepatchError("\nerror: ".join(found))
        sources = {
            entry.identity: Source(f"methods/{entry.path.name}", entry.docstring, entry.text)
            for entry in built_ins()
        }
        return Paper(self._entries, self._shows, self.trials, self._shelf.path_of, _senders, sources)

    def write(self, out: Path, force: bool) -> list[str]:
        files = self.paper().files()
        write_generated(out, files, force)
        log.info("Wrote the tables and figures to %s. Open %s to explore them.", out, out / "index.html")
        return [str(out / name) for name in sorted(files)]

    def _shows(self, row: Row) -> bool:
        return row["family"] in self._families


def _families(given: str, known: set[str]) -> set[str]:
    spelled = {family.casefold(): family for family in known}
    names = [given] if given.casefold() in spelled else [name.strip() for name in given.split(",")]
    if unknown := [name for name in names if name.casefold() not in spelled]:
        raise TruepatchError(
            f"No method here is of the family {quote(unknown[0])}. Choose from: {', '.join(sorted(known))}."
        )
    return {family for family in known if family.casefold() in map(str.casefold, names)}


def _senders(graph: Mapping[str, Any]) -> list[str]:
    return _senders_of(Graph(**graph))


@cache
def _senders_of(graph: Graph) -> list[str]:
    return [edge.sender for edge in graph.edges]
