"""A file's `split`, `group`, `label` and `positions`.

Other tools use these names for other things, so a column that cannot be used is ignored, with a notice.
Pairs are never divided without their `split` or `group`, though: that would hand held-out ones to methods.
"""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import Any

from truepatch.base.errors import TruepatchError, quote
from truepatch.tasks.pair import Pair, Region
from truepatch.tasks.readers.tables import Row, parse_cell, whole_as_text
from truepatch.tasks.splits import MIN_GROUPS, SPLITS
from truepatch.tasks.task import column_name

log = logging.getLogger(__name__)

_SPLIT_NAMES = {name: name for name in SPLITS} | dict.fromkeys(
    ("held_out", "test", "validation", "valid", "val", "dev"), "heldout"
)
_PIECE = re.compile(r"\w+|\W")

Span = tuple[int, int]


class _Unusable(Exception):
    def __init__(self, row: Row, why: str) -> None:
        self.origin, self.why = row.origin, why


def with_optional_columns(pairs: Sequence[Pair], rows: Sequence[Row]) -> tuple[tuple[Pair, ...], str | None]:
    """Return the pairs, and why they may not be divided into splits, if that is so."""
    unusable: dict[str, _Unusable] = {}
    readers: dict[str, tuple[str, Callable[[Sequence[Pair], Sequence[Row]], Sequence[Any]]]] = {
        "split": ("split", _splits),
        "group": ("group", _groups),
        "label": ("labels", _labels),
        "positions": ("regions", _regions),
    }
    for column, (field, read) in readers.items():
        if all(row.get(column) is None for row in rows if column in row.cells):
            continue
        try:
            values = read(pairs, rows)
        except _Unusable as problem:
            unusable[column] = problem
            log.warning('%s: the column "%s" is ignored, because %s.', problem.origin, column, problem.why)
        else:
            pairs = [replace(pair, **{field: value}) for pair, value in zip(pairs, values, strict=True)]
    return tuple(pairs), _find_split_problem(pairs, rows, unusable)


def _find_split_problem(
    pairs: Sequence[Pair], rows: Sequence[Row], unusable: Mapping[str, _Unusable]
) -> str | None:
    if pairs[0].split:
        return _find_divided_group(pairs, rows)
    marks = {column_name(row.get("split")) for row in rows} if "split" in unusable else set()
    holds_out = len(marks) > 1 or any(_SPLIT_NAMES.get(mark) == "heldout" for mark in marks)
    column = "split" if holds_out else "group"
    if not (problem := unusable.get(column)):
        return None
    return (
        f'{problem.origin}: the pairs cannot be divided as the column "{column}" asks, because '
        f"{problem.why}. Mend that column, or rename it to have the pairs halved without it."
    )


def _find_divided_group(pairs: Sequence[Pair], rows: Sequence[Row]) -> str | None:
    first_of: dict[str, Pair] = {}
    for pair, row in zip(pairs, rows, strict=True):
        if name := "" if row.get("group") is None else str(whole_as_text(row.get("group"))).strip():
            first = first_of.setdefault(_folded(name), pair)
            if (first.split == "heldout") != (pair.split == "heldout"):
                return (
                    f"{pair.origin}: is in {pair.split}, but its group {quote(name)} is in {first.split} at "
                    f'{first.origin}. Give a group one split, or rename the column "group".'
                )
    return None


def _name(row: Row, column: str) -> str:
    value = whole_as_text(row.get(column))
    if not isinstance(value, str | float | bool) or not (text := str(value).strip()).isprintable():
        raise _Unusable(row, "this cell is blank, or not a name")
    return text


def _names(rows: Sequence[Row], column: str, known: dict[str, str]) -> list[str]:
    """Read a column of names. Those that differ only in case or in Unicode's form take the first's."""
    given = [_name(row, column) for row in rows]
    return [known.setdefault(_folded(name), name) for name in given]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _splits(_pairs: Sequence[Pair], rows: Sequence[Row]) -> list[str]:
    given = [column_name(row.get("split") or "") for row in rows]
    names = [_SPLIT_NAMES.get(name, "") for name in given]
    if "" in names:
        row = rows[names.index("")]
        cell = "" if row.get("split") is None else str(row.get("split"))
        why = f"{quote(cell)} is not explain, heldout or train"
        if "explain" in names:  # then the column was written for us, and this is a slip
            raise TruepatchError(f"{row.origin}: the split {why}. Write one of those.")
        raise _Unusable(row, why)
    if "explain" not in names:
        names = ["explain" if name == "train" else name for name in names]
    counts = Counter(names)
    if "explain" not in given and min(counts["explain"], counts["heldout"]) < MIN_GROUPS:
        raise _Unusable(rows[0], f"it does not give {MIN_GROUPS} pairs to explain and as many to hold out")
    return names


def _groups(_pairs: Sequence[Pair], rows: Sequence[Row]) -> list[str]:
    names = _names(rows, "group", {})
    if len(set(names)) < min(MIN_GROUPS, len(rows) // 2):
        raise _Unusable(rows[0], f"splitting and resampling need {MIN_GROUPS} groups")
    return names


def _labels(pairs: Sequence[Pair], rows: Sequence[Row]) -> list[tuple[str, str]]:
    """Read both classes. A corrupt prompt with none takes its class as a clean one, or the other of two."""
    spellings: dict[str, str] = {}
    names = _names(rows, "label", spellings)
    classes, of_prompt = set(names), {pair.clean: name for pair, name in zip(pairs, names, strict=True)}

    def of_corrupt(pair: Pair, row: Row, clean_label: str) -> str:
        if row.get("corrupt_label") is not None:
            return _names([row], "corrupt_label", spellings)[0]
        if pair.corrupt in of_prompt:
            return of_prompt[pair.corrupt]
        if len(classes) != 2:
            raise _Unusable(row, 'the corrupt prompt\'s class is unknown; add a column "corrupt_label"')
        return next(iter(classes - {clean_label}))

    return [(name, of_corrupt(pair, row, name)) for pair, row, name in zip(pairs, rows, names, strict=True)]


def _regions(pairs: Sequence[Pair], rows: Sequence[Row]) -> list[tuple[Region, ...]]:
    found: list[tuple[Region, ...]] = []
    for pair, row in zip(pairs, rows, strict=True):
        if pair.chats:
            raise _Unusable(row, "the prompts are chat messages, which have no spans of characters")
        clean = _spans(row, "positions", pair.clean)
        given = row.get("corrupt_positions") is not None
        corrupt = _spans(row, "corrupt_positions", pair.corrupt) if given else _carry_over(clean, pair, row)
        if clean.keys() != corrupt.keys() or (found and clean.keys() != {region.name for region in found[0]}):
            raise _Unusable(row, "not every prompt has the same names")
        regions = sorted((Region(name, clean[name], corrupt[name]) for name in clean), key=lambda r: r.clean)
        if any(a.clean[1] > b.clean[0] or a.corrupt[1] > b.corrupt[0] for a, b in pairwise(regions)):
            raise _Unusable(row, "its spans overlap, or are in another order in the corrupt prompt")
        found.append(tuple(regions))
    return found


def _spans(row: Row, column: str, prompt: str) -> dict[str, Span]:
    def is_span(span: Any) -> bool:
        is_two = isinstance(span, list | tuple) and [type(end) for end in span] == [int, int]
        return is_two and 0 <= span[0] <= span[1] <= len(prompt)

    given = parse_cell(row.get(column))
    if not isinstance(given, dict) or not given or not all(map(is_span, given.values())):
        raise _Unusable(row, 'it is not spans of the prompt\'s characters, as in {"subject": [4, 9]}')
    if not all(isinstance(name, str) and re.fullmatch(r"[^\W\d][\w.-]{0,39}", name) for name in given):
        raise _Unusable(row, "a name must be one word, and begin with a letter")
    return {name: (start, end) for name, (start, end) in given.items()}


def _carry_over(spans: dict[str, Span], pair: Pair, row: Row) -> dict[str, Span]:
    """Find the same words in the corrupt prompt, or those that took their place."""
    pieces = [_PIECE.findall(prompt) for prompt in (pair.clean, pair.corrupt)]
    clean, corrupt = ([0, *accumulate(map(len, prompt_pieces))] for prompt_pieces in pieces)
    blocks: Sequence[tuple[str, int, int, int, int]] = [("", 0, len(pieces[0]), 0, len(pieces[1]))]
    if len(clean) != len(corrupt):
        blocks = SequenceMatcher(None, pieces[0], pieces[1], autojunk=False).get_opcodes()
    # Where words were inserted, an offset has two images. A span takes them in.
    images: dict[int, list[int]] = {}
    for _, start, end, other_start, other_end in blocks:
        steps = zip(range(start, end + 1), range(other_start, other_end + 1), strict=False)
        for here, there in (
            steps if end - start == other_end - other_start else ((start, other_start), (end, other_end))
        ):
            images.setdefault(clean[here], []).append(corrupt[there])
    # A span may end inside a word, such as a year, that has another of its length in its place.
    in_corrupt = set(pairwise(corrupt))
    for start, end in pairwise(clean):
        first, last = max(images.get(start, [-1])), min(images.get(end, [-1]))
        if (first, last) in in_corrupt and last - first == end - start:
            images |= {offset: [first + offset - start] for offset in range(start + 1, end)}
    if any(offset not in images for span in spans.values() for offset in span):
        raise _Unusable(
            row, 'a span has no clear place in the corrupt prompt; add a column "corrupt_positions"'
        )
    return {name: (min(images[start]), max(images[end])) for name, (start, end) in spans.items()}
