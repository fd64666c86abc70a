"""Published layouts that differ from ours by more than their columns' names, each rewritten as ours."""

import logging
import re
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.tasks.readers.row_formats import COUNTERFACTUAL, SPELLINGS
from truepatch.tasks.readers.rows import Row, structured, whole_as_text

log = logging.getLogger(__name__)

_USUAL_COUNTERFACTUALS = ("s2_io_flip_counterfactual", "symbol_counterfactual", "random_counterfactual")
_YEARS = [f"{year:02d}" for year in range(100)]
_CAUSALGYM_BOS = "<|endoftext|>"


def in_our_layout(rows: Sequence[Row], has_answers: bool) -> Sequence[Row]:
    """`has_answers` says that they come from another file."""
    names = dict.fromkeys(chain.from_iterable(row.cells for row in rows)).keys()
    if columns := [name for name in names if name.endswith(COUNTERFACTUAL)]:
        return _from_mib(rows, columns)
    if (
        names >= {"base", "src"}
        and isinstance(structured(rows[0].get("base")), list)
        and "clean" not in names
    ):
        if len(tasks := list({str(row.get("task")): None for row in rows})) > 1:
            log.warning(
                "%s: the rows are of several tasks, %s, which count as one.",
                rows[0].origin,
                name_some(tasks, 3),
            )
        return [*map(_from_causalgym, rows)]
    if not has_answers and names.isdisjoint(
        [*SPELLINGS["answer"], *SPELLINGS["distractor"], "incorrect_idx"]
    ):
        column = "correct_idx" if "correct_idx" in names else "label"
        if _year(rows[0], column) is not None:
            log.warning(
                '%s: read as greater-than: the years after "%s" against the rest.', rows[0].origin, column
            )
            return [_from_greater_than(row, column) for row in rows]
    return rows


def _changed(row: Row, without: Sequence[str], **cells: Any) -> Row:
    kept = {name: cell for name, cell in row.cells.items() if name not in without}
    return Row(row.origin, kept | {name: [value] for name, value in cells.items()}, row.names)


def _from_mib(rows: Sequence[Row], columns: Sequence[str]) -> list[Row]:
    """A row whose counterfactual is null is left out, since another kind would be another task."""
    offered = [name for name in columns if any(_counterfactual(row, name) for row in rows)]
    kept, lacking, kinds = [], [], dict[str, str]()
    for row in rows:
        if row.cells.keys() & set(SPELLINGS["corrupt"]) or row.cells.keys().isdisjoint(columns):
            kept.append(row)
            continue
        own = [name for name in offered if name in row.cells]
        if not (chosen := own if len(own) == 1 else [name for name in _USUAL_COUNTERFACTUALS if name in own]):
            raise TruepatchError(
                f"{row.origin}: cannot tell which of {name_some(columns)} is the corrupt prompt. Keep one, "
                'as an object with a "prompt".'
            )
        kinds.setdefault(chosen[0], row.origin)
        if other := _counterfactual(row, chosen[0]):
            kept.append(_mib_row(row, other))
        else:
            lacking.append((row.origin, chosen[0]))
    if lacking:
        more = f" (and {len(lacking) - 1} more)" * (len(lacking) > 1)
        log.warning("%s%s: left out, since it has no %s.", lacking[0][0], more, quote(lacking[0][1]))
    if len(kinds) > 1:
        log.warning("%s: the rows mix counterfactuals: %s.", [*kinds.values()][1], name_some([*kinds]))
    return kept


def _counterfactual(row: Row, name: str) -> Row | None:
    cells = structured(row.get(name))
    other = Row.of(row.origin, cells if isinstance(cells, dict) else {})
    return other if other.get("prompt") is not None else None


def _mib_row(row: Row, other: Row) -> Row:
    """The distractor is the counterfactual's answer or, where that is the same, every other choice."""
    (answer, rest), (distractor, _) = _mib_answer(row), _mib_answer(other)
    metadata, choices = (structured(row.get(name)) for name in ("metadata", "choices"))
    is_ioi = (isinstance(metadata, dict) and "indirect_object" in metadata) or (
        choices is not None and not isinstance(choices, dict)
    )
    return _changed(
        row,
        ["label", *(name for names in SPELLINGS.values() for name in names)],
        clean=row.get("prompt"),
        corrupt=other.get("prompt"),
        answer=answer,
        distractor=rest if distractor in (None, answer) else distractor,
        spelling="spaced" if is_ioi else "alone",
    )


def _mib_answer(row: Row) -> tuple[Any, list[Any]]:
    """The right answer, and the other choices."""
    choices, key = structured(row.get("choices")), str(whole_as_text(row.get("answerkey")))
    choices = choices.get("label") if isinstance(choices, dict) else choices
    choices = getattr(choices, "tolist", lambda: choices)()
    if isinstance(choices, list) and key.isdecimal() and int(key) < len(choices):
        return choices[int(key)], [choice for index, choice in enumerate(choices) if index != int(key)]
    metadata = structured(row.get("metadata"))
    if isinstance(metadata, dict) and "indirect_object" in metadata:
        return metadata["indirect_object"], [metadata.get("subject")]
    return row.get("label"), []


def _from_causalgym(row: Row) -> Row:
    """Each span is a region, and the types are the classes. The model's own BOS stands in for Pythia's."""

    def prompt(name: str) -> tuple[str, dict[str, tuple[int, int]]]:
        spans = structured(row.get(name))
        if not isinstance(spans, list) or not all(isinstance(span, str) for span in spans):
            raise TruepatchError(
                f'{row.origin}: "{name}" is not a list of text, as in the first row. Make it one.'
            )
        spans = spans[spans[:1] == [_CAUSALGYM_BOS] :]
        ends = pairwise([0, *accumulate(map(len, spans))])
        return "".join(spans), {f"span{number}": span for number, span in enumerate(ends, 1)}

    (clean, positions), (corrupt, corrupt_positions) = prompt("base"), prompt("src")
    return _changed(
        row,
        [],
        clean=clean,
        corrupt=corrupt,
        positions=positions,
        corrupt_positions=corrupt_positions,
        label=row.get("base_type"),
        corrupt_label=row.get("src_type"),
    )


def _year(row: Row, column: str) -> int | None:
    """Its last two digits, if the prompt has that year and ends in a century."""
    found = re.fullmatch(r"\s*([0-9]{1,2})(\.0)?\s*", str(row.get(column)))
    if not found or not re.search(rf"\d{int(found[1]):02d}\b.*\d\Z", str(row.get(*SPELLINGS["clean"]))):
        return None
    return int(found[1])


def _from_greater_than(row: Row, column: str) -> Row:
    if (year := _year(row, column)) is None or year == len(_YEARS) - 1:
        raise TruepatchError(
            f'{row.origin}: "{column}" is not the end of a year in the prompt, from 00 to 98. Mend the row.'
        )
    return _changed(row, [column], answer=_YEARS[year + 1 :], distractor=_YEARS[: year + 1], spelling="alone")
