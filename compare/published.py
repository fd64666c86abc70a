"""Entries as others may see them. Only a terminal's table and Python's rows keep paths and errors."""

from collections.abc import Sequence
from itertools import groupby

from truepatch.compare.board import Entry, Row, TaskEntry, is_own, label_rows, table_of
from truepatch.records.publishing import published, published_reasons, without_paths


def published_entries(entries: Sequence[TaskEntry]) -> list[TaskEntry]:
    """Return copies of whole tables that are fit to publish, with the same order, ranks and scores."""
    copies = [*map(_published, entries)]
    for _, table in groupby((entry.row for entry in copies), key=table_of):
        label_rows([*table])
    return copies


def _published(entry: TaskEntry) -> TaskEntry:
    if not is_own(entry.row):
        return Entry(entry.row.copy(), entry.records, entry.verifications)
    records = [*map(published, entry.records)]
    row: Row = {
        **entry.row,
        "parameters": records[0]["method"]["parameters"],
        "reason": records[0]["reason"],
        "reasons": published_reasons(entry.row["reasons"]),
    }
    return Entry(without_paths(row), records, entry.verifications)
