"""The names and layouts of published files of pairs, and rewriting their rows as ours."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.tasks.readers.tables import NAME_COLUMNS, Row, as_python, parse_cell, whole_as_text
from truepatch.tasks.task import COLUMNS

log = logging.getLogger(__name__)

SPELLINGS = {
    "clean": ("clean", "clean_prompt", "prompt", "clean_prefix", "base"),
    "corrupt": ("corrupt", "corrupted", "corrupt_prompt", "corrupted_prompt", "patch_prefix", "src"),
    "answer": ("answer", "answers", "correct", "clean_answer", "base_label"),
    "distractor": (
        *("distractor", "distractors", "wrong_answer", "wrong_answers", "incorrect"),
        *("corrupt_answer", "corrupted_answer", "corrupted_answers", "patch_answer", "src_label"),
    ),
}
ID_COLUMNS = {
    ("correct_idx", "incorrect_idx"): (),
    ("clean_answer_idx", "corrupted_answer_idx"): (),
    ("country_idx", "corrupted_country_idx"): ("country", "corrupted_country"),
    ("answers_idx", "corrupted_answers_idx"): ("answers", "corrupted_answers"),
}
"""The answer's and the distractor's token ids, and the columns of words that the ids are checked against."""
_READ = {
    *COLUMNS,
    *chain(*SPELLINGS.values(), *ID_COLUMNS, *ID_COLUMNS.values()),
    *("spelling", "plural", "choices", "answerkey", "metadata", "task", "base_type", "src_type"),
}
"""Every column that is looked at. A row keeps no others."""
_COUNTERFACTUAL = "_counterfactual"
_USUAL_COUNTERFACTUALS = ("s2_io_flip_counterfactual", "symbol_counterfactual", "random_counterfactual")
_YEARS = [f"{year:02d}" for year in range(100)]
_CAUSALGYM_BOS = "<|endoftext|>"


def is_header(columns: Mapping[str, str], names: Collection[str]) -> bool:
    """Say whether `names` include both prompts. `columns` is from our names to the file's."""

    def has(key: str) -> bool:
        return any(name in names for name in (*SPELLINGS[key], columns.get(key)))

    return has("clean") and (has("corrupt") or any(name.endswith(_COUNTERFACTUAL) for name in names))


def require_column(row: Row, key: str) -> Any:
    """Return the cell under any spelling of one of our four columns."""
    if (cell := row.get(*SPELLINGS[key])) is None and not row.has(*SPELLINGS[key]):
        for_all = " If the rows have only a class, give each class's words with --answers."
        raise TruepatchError(
            f'{row.origin}: "{key}" is missing; the keys are {name_some(row.names)}. A pair needs '
            f"clean, corrupt, answer and distractor. {NAME_COLUMNS}{for_all if key == 'answer' else ''}"
        )
    return cell


def to_our_layout(given: Iterable[Row], columns: Mapping[str, str], has_answers: bool) -> list[Row]:
    """Rewrite the rows of a published layout. `has_answers` says that those come from another file."""
    rows = [_keep_what_is_read(_rename(row, columns) if columns else row) for row in given]
    names = dict.fromkeys(chain.from_iterable(row.cells for row in rows)).keys()
    if counterfactuals := [name for name in names if name.endswith(_COUNTERFACTUAL)]:
        return _from_mib(rows, counterfactuals)
    has_spans = names >= {"base", "src"} and isinstance(parse_cell(rows[0].get("base")), list)
    if has_spans and "clean" not in names:
        if len(tasks := [*dict.fromkeys(str(row.get("task")) for row in rows)]) > 1:
            some = name_some(tasks, 3)
            log.warning("%s: the rows are of several tasks, %s, which count as one.", rows[0].origin, some)
        return [*map(_from_causalgym, rows)]
    words = [*SPELLINGS["answer"], *SPELLINGS["distractor"], "incorrect_idx"]
    column = "correct_idx" if "correct_idx" in names else "label"
    if not has_answers and names.isdisjoint(words) and _year(rows[0], column) is not None:
        log.warning(
            '%s: read as greater-than: the years after "%s" against the rest.', rows[0].origin, column
        )
        return [_from_greater_than(row, column) for row in rows]
    return rows


def _rename(row: Row, columns: Mapping[str, str]) -> Row:
    """Follow --columns, whose choices come before any column that we would have taken."""
    if missing := [name for name in columns.values() if name not in row.cells]:
        raise TruepatchError(
            f"{row.origin}: has no column {quote(missing[0])}, only {name_some(row.names)}. Check --columns."
        )
    passed_over = [*columns.values()]
    if "answer" in columns:
        passed_over += chain(*ID_COLUMNS)
    elif "correct_idx" in columns:
        passed_over += SPELLINGS["answer"]
    return row.rewrite(passed_over, **{ours: row.cells[theirs] for ours, theirs in columns.items()})


def _keep_what_is_read(row: Row) -> Row:
    """Drop the other columns, and refuse a row with no prompts before the rest of its file is read."""
    if unread := {name for name in row.cells.keys() - _READ if not name.endswith(_COUNTERFACTUAL)}:
        row = row.rewrite(unread)
    has_prompts = row.has(*SPELLINGS["clean"]) and row.has(*SPELLINGS["corrupt"])
    if not has_prompts and row.cells.keys() <= _READ:  # so it has no counterfactual either
        require_column(row, "clean")
        require_column(row, "corrupt")
    return row


def _from_mib(rows: Sequence[Row], columns: Sequence[str]) -> list[Row]:
    """Rewrite MIB's rows. One whose counterfactual is null is left out: another kind is another task."""
    offered = [name for name in columns if any(_counterfactual(row, name) for row in rows)]
    kept, lacking, kinds = [], [], dict[str, str]()
    for row in rows:
        if row.has(*SPELLINGS["corrupt"]) or not row.has(*columns):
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
        more = f" (and {len(lacking) - 1} more)" if lacking[1:] else ""
        log.warning("%s%s: left out, since it has no %s.", lacking[0][0], more, quote(lacking[0][1]))
    if len(kinds) > 1:
        log.warning("%s: the rows mix counterfactuals: %s.", [*kinds.values()][1], name_some([*kinds]))
    return kept


def _counterfactual(row: Row, name: str) -> Row | None:
    if not isinstance(cells := parse_cell(row.get(name)), dict):
        return None
    other = Row.of(row.origin, cells, cells.values())
    return other if other.get("prompt") is not None else None


def _mib_row(row: Row, other: Row) -> Row:
    """Take the counterfactual's answer as the distractor or, where that is the same, every other choice."""
    (answer, rest), (distractor, _) = _mib_answer(row), _mib_answer(other)
    metadata, choices = (parse_cell(row.get(name)) for name in ("metadata", "choices"))
    is_ioi = (isinstance(metadata, dict) and "indirect_object" in metadata) or (
        choices is not None and not isinstance(choices, dict)
    )
    return row.rewrite(
        ["label", *(name for names in SPELLINGS.values() for name in names)],
        clean=row.get("prompt"),
        corrupt=other.get("prompt"),
        answer=answer,
        distractor=rest if distractor in (None, answer) else distractor,
        spelling="spaced" if is_ioi else "alone",
    )


def _mib_answer(row: Row) -> tuple[Any, list[Any]]:
    """Return the right answer, and the other choices."""
    choices, key = parse_cell(row.get("choices")), str(whole_as_text(row.get("answerkey")))
    choices = as_python(choices.get("label") if isinstance(choices, dict) else choices)
    if isinstance(choices, list) and key.isdecimal() and int(key) < len(choices):
        return choices[int(key)], [choice for index, choice in enumerate(choices) if index != int(key)]
    metadata = parse_cell(row.get("metadata"))
    if isinstance(metadata, dict) and "indirect_object" in metadata:
        return metadata["indirect_object"], [metadata.get("subject")]
    return row.get("label"), []


def _from_causalgym(row: Row) -> Row:
    """Take each span as a region, and the types as classes. The model's own BOS stands in for Pythia's."""

    def prompt(name: str) -> tuple[str, dict[str, tuple[int, int]]]:
        spans = parse_cell(row.get(name))
        if not isinstance(spans, list) or not all(isinstance(span, str) for span in spans):
            raise TruepatchError(
                f'{row.origin}: "{name}" is not a list of text, as in the first row. Make it one.'
            )
        spans = spans[spans[:1] == [_CAUSALGYM_BOS] :]
        ends = pairwise([0, *accumulate(map(len, spans))])
        return "".join(spans), {f"span{number}": span for number, span in enumerate(ends, 1)}

    (clean, positions), (corrupt, corrupt_positions) = prompt("base"), prompt("src")
    return row.rewrite(
        [],
        clean=clean,
        corrupt=corrupt,
        positions=positions,
        corrupt_positions=corrupt_positions,
        label=row.get("base_type"),
        corrupt_label=row.get("src_type"),
    )


def _year(row: Row, column: str) -> int | None:
    """Return the two digits in `column`, if they end a year of the prompt, which ends in a century."""
    found = re.fullmatch(r"\s*([0-9]{1,2})(\.0)?\s*", str(row.get(column)))
    if not found or not re.search(rf"\d{int(found[1]):02d}\b.*\d\Z", str(row.get(*SPELLINGS["clean"]))):
        return None
    return int(found[1])


def _from_greater_than(row: Row, column: str) -> Row:
    if (year := _year(row, column)) is None or year == len(_YEARS) - 1:
        raise TruepatchError(
            f'{row.origin}: "{column}" is not the end of a year in the prompt, from 00 to 98. Mend the row.'
        )
    return row.rewrite([column], answer=_YEARS[year + 1 :], distractor=_YEARS[: year + 1], spelling="alone")
