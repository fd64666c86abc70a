"""The paired test of any two rows of a table, worked out beforehand for the page."""

from collections.abc import Iterable

from truepatch.base.storage import Json
from truepatch.compare.ranking import leading_score
from truepatch.compare.rows import TaskEntry, grouped, measured_score, variant_of
from truepatch.compare.tables.cells import Table
from truepatch.compare.uncertainty import Mean, leads_among


def leads_in(table: Table, entries: Iterable[TaskEntry]) -> list[Json]:
    """Return each score that orders some lines, their numbers, and each one's test against those above it."""
    by_variant = grouped(
        (e for e in entries if e.row["oracle"] in table.oracles), lambda e: variant_of(e.row)
    )
    tested = []
    for number, line in enumerate(table.lines):
        if line.of and (score := leading_score(line.of)):
            its = [e for e in by_variant.get(variant_of(line.of), ()) if measured_score(score, e.row)]
            if sorted(entry.row["oracle"] for entry in its) == sorted(table.oracles):
                tested.append((score, number, [record for entry in its for record in entry.records]))
    return [
        {
            "score": score.heading,
            "rows": [number for _, number, _ in its],
            "tests": [[*map(_test, leads)] for leads in leads_among(score, [records for *_, records in its])],
        }
        for score, its in grouped(tested, lambda one: one[0]).items()
    ]


def _test(lead: Mean) -> tuple[int, int, bool]:
    """Return the lead and its margin in thousandths, and whether it is significant."""
    return round(1000 * lead.value), round(1000 * lead.margin), lead.is_clear
