"""Which rows a user means by a name: a method's name or file, and in brackets what tells its rows apart."""

import difflib
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.compare.board import Row, TaskEntry, Variant, labels, variant_of
from truepatch.records.publishing import published_parameters, without_paths

_QUALIFIED = re.compile(r"([^(]*)\((.*)\)")
_OUTER_COMMA = re.compile(r",(?![^()]*\))")


def method_names(given: str | Sequence[str], entries: Sequence[TaskEntry]) -> list[str]:
    """Text is split at the commas outside brackets, unless it is one method's name."""
    if isinstance(given, str):
        is_one = any(entry.row["method"] == given for entry in entries)
        given = [given] if is_one else _OUTER_COMMA.split(given)
    if not (names := [*dict.fromkeys(filter(None, (str(name).strip() for name in given)))]):
        raise TruepatchError("The list of methods is empty. Name some, as in acdc,attribution-patching.")
    return names


def entries_named(name: str, entries: Sequence[TaskEntry]) -> list[TaskEntry]:
    """At least one."""
    if found := _of_method(name, entries):
        return found
    parts = _QUALIFIED.fullmatch(name)
    if parts and (found := _of_method(parts[1].strip(), entries)):
        marks = [mark.strip() for mark in re.split(r",|\) \(", parts[2])]
        if chosen := [entry for entry in found if all(_has(entry.row, mark) for mark in marks)]:
            return chosen
        raise TruepatchError(f"There is no row {quote(name)}. Choose from: {_choices(found)}.")
    close = difflib.get_close_matches(name, sorted({entry.row["method"] for entry in entries}), n=1)
    raise TruepatchError(
        f"{quote(name)} has no record here. "
        + (f"Did you mean {close[0]}? If not, run" if close else "Run")
        + " it, or check --task, --model, --track and --out."
    )


def one_variant(name: str, entries: Sequence[TaskEntry]) -> Variant:
    found = entries_named(name, entries)
    if len(variants := {variant_of(entry.row) for entry in found}) > 1:
        raise TruepatchError(f"{quote(name)} has {len(variants)} rows. Choose from: {_choices(found)}.")
    return variants.pop()


def _choices(entries: Sequence[TaskEntry]) -> str:
    rows = [*{variant_of(entry.row): entry.row for entry in entries}.values()]
    return name_some([f"'{label}'" for label in labels(rows)])


def _of_method(name: str, entries: Sequence[TaskEntry]) -> list[TaskEntry]:
    def folded(text: str) -> str:
        return without_paths(text).casefold().replace("_", "-")

    return (
        [entry for entry in entries if entry.row["method"] == name]
        or [entry for entry in entries if folded(entry.row["method"]) == folded(name)]
        or [entry for entry in entries if entry.records[0]["method"]["file"] == PurePath(name).name]
    )


def _has(row: Row, mark: str) -> bool:
    key, equals, text = (part.strip() for part in mark.partition("="))
    if not equals:
        others = (f"version {row['version']}", row["origin"], *row["engine"].values())
        is_hash = len(mark) >= 6 and row["source_sha256"].startswith(mark)
        return is_hash or mark in others or (mark == "heads only" and row["heads_only"])
    value = row["parameters"].get(key)
    with suppress(ValueError):
        if isinstance(value, int | float):
            return float(text) == value
    # A path may be named by itself, or by what a paper has in its place.
    return value is not None and (
        text in (str(value), str(value).lower())
        or published_parameters({key: text}) == published_parameters({key: value})
    )
