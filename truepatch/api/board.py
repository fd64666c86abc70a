"""The records that pass a leaderboard's filters, and what is made of them."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from truepatch.api.selection import selected, selected_trials, task_list
from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.base.generated import write_generated
from truepatch.compare.audit.consistency import problems
from truepatch.compare.board import MethodRow, Row, Variant, variant_of
from truepatch.compare.comparison import Comparison, comparison, shared_oracles
from truepatch.compare.index import RecordIndex
from truepatch.compare.naming import entries_named, method_names, one_variant
from truepatch.compare.ordering import find_sort, sections, sorted_rows
from truepatch.compare.published import published_entries
from truepatch.oracle.core.models import ModelOrName
from truepatch.records.publishing import without_paths
from truepatch.records.types import Trials
from truepatch.tasks.reading import Reading

if TYPE_CHECKING:
    from truepatch.compare.paper import Paper

log = logging.getLogger(__name__)


class Board:
    def __init__(
        self,
        folders: Sequence[Path],
        task: Any,
        model: ModelOrName | None,
        track: str | None,
        family: str | None,
        sort: str | None = None,
        reading: Reading | None = None,
        method: str | Sequence[str] | None = None,
        versus: str | None = None,
    ) -> None:
        self.sort = None if sort is None else find_sort(sort)
        self._index, is_named = RecordIndex(folders), method is not None or versus is not None
        self._entries = selected(self._index, task, model, track or ("all" if is_named else None), reading)
        if not self._entries:
            raise TruepatchError("No record matches. Check --task, --model, --track and --out.")
        self._variants: set[Variant] | None = None
        self._chosen: Variant | None = None
        if is_named:
            self._keep_named(method, versus, task is not None, track is None)
        known = {entry.row["family"] for entry in self._entries}
        self._families = known if family is None else _families(family, known)
        self._filters = None if family or is_named else (task, model, track)
        self._compares = is_named or len(task_list(self._index, task)) > 1
        if not self.rows:
            raise TruepatchError("None of those methods is of that family. Leave out --family.")

    @property
    def rows(self) -> list[Row]:
        return sorted_rows([entry.row for entry in self._entries if self._shows(entry.row)], self.sort)

    def published(self) -> "Board":
        """Return the same board without the user's paths and errors' messages."""
        board = copy(self)
        board._entries = published_entries(self._entries)
        pairs = zip(self._entries, board._entries, strict=True)
        renamed = {variant_of(old.row): variant_of(new.row) for old, new in pairs}
        board._variants = self._variants and {renamed[variant] for variant in self._variants}
        board._chosen = self._chosen and renamed[self._chosen]
        board._families = set(map(without_paths, self._families))
        return board

    def _keep_named(
        self, method: str | Sequence[str] | None, versus: str | None, has_tasks: bool, is_any_track: bool
    ) -> None:
        names = [*([] if method is None else method_names(method, self._entries)), *filter(None, [versus])]
        named = [entries_named(name, self._entries) for name in dict.fromkeys(names or [""])]
        oracles = shared_oracles(named, has_tasks, has_tasks and is_any_track)
        kept = [entry for entry in self._entries if entry.row["oracle"] in oracles]
        if has_tasks and (lost := {e.row["task"] for e in self._entries} - {e.row["task"] for e in kept}):
            log.warning(
                "Left out, since none of the methods has a record there: %s.", name_some(sorted(lost))
            )
        self._entries = kept
        if method is not None:
            self._variants = {variant_of(e.row) for name in names for e in entries_named(name, kept)}
        self._chosen = None if versus is None else one_variant(versus, kept)

    @property
    def comparisons(self) -> list[Comparison]:
        """One for each track, if methods or several tasks were named."""
        tasks = defaultdict[tuple[str, int], dict[str, Row]](dict)
        for row in self.rows if self._compares else ():
            tasks[row["track"], row["benchmark_version"]][row["oracle"]] = row
        shown = [e for e in self._entries if self._shows(e.row) or variant_of(e.row) == self._chosen]
        found = [
            comparison(
                [*rows.values()],
                [entry for entry in shown if entry.row["oracle"] in rows],
                self.sort.score if self.sort else None,
                self._chosen,
            )
            for rows in tasks.values()
        ]
        if self.sort:  # it may be by cost
            found = [replace(one, rows=[*chain(*sections(one.rows, self.sort))]) for one in found]
        return found

    @property
    def trials(self) -> list[Trials]:
        found = selected_trials(self._index, *self._filters) if self._filters else []
        return [
            {**one, "model": without_paths(one["model"]), "lens": without_paths(one["lens"])} for one in found
        ]

    def paper(self) -> "Paper":
        """Only a board that passes the self-check gets one."""
        from truepatch.compare.page.content import Source
        from truepatch.compare.paper import Paper
        from truepatch.methods.harness.discovery import built_ins

        if found := problems(self._entries):
            raise TruepatchError("\nerror: ".join(found))
        sources = {
            entry.identity: Source(f"methods/{entry.path.name}", entry.docstring, entry.text)
            for entry in built_ins()
        }
        board = self.published()
        return Paper(board._entries, board._shows, board.trials, sources, board.sort, board.comparisons)

    def write(self, out: Path, force: bool) -> list[str]:
        files = self.paper().files()
        if kept := write_generated(out, files, force):
            log.info("%d files of earlier runs are kept as they were: %s.", len(kept), name_some(kept, 3))
        log.info("Wrote the tables and figures to %s. Open %s to explore them.", out, out / "index.html")
        return [str(out / name) for name in sorted(files)]

    def _shows(self, row: MethodRow) -> bool:
        return row["family"] in self._families and (
            self._variants is None or variant_of(row) in self._variants
        )


def _families(given: str, known: set[str]) -> set[str]:
    spelled = {family.casefold(): family for family in known}
    names = [given] if given.casefold() in spelled else [name.strip() for name in given.split(",")]
    if unknown := [name for name in names if name.casefold() not in spelled]:
        raise TruepatchError(
            f"No method here is of the family {quote(unknown[0])}. Choose from: {', '.join(sorted(known))}."
        )
    return {family for family in known if family.casefold() in map(str.casefold, names)}
