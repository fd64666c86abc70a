"""What oracles and rows are called, and which rows a user means by a name."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from truepatch.base.errors import TruepatchError, name_some, printable, quote
from truepatch.base.storage import Json
from truepatch.compare.rows import MethodRow, Row, TaskEntry, Variant, grouped, is_a_file, variant_of
from truepatch.records.publishing import published_parameters, without_paths

_QUALIFIED = re.compile(r"([^(]*)\((.*)\)")
_OUTER_COMMA = re.compile(r",(?![^()]*\))")


def title_of(row: Mapping[str, Any]) -> str:
    """Return the title of a row's oracle, or of a command's result that has the same four keys."""
    task, kind = row["task"], row["task_kind"]
    if kind not in ("built-in", "file"):  # tasks made from templates share their names
        task = f"{task} ({kind})"
    return printable(f"{row['model']} / {task} / {row['track']}")


def record_title(record: Mapping[str, Any]) -> str:
    """Return the title of a record's oracle, or of a manifest's."""
    model, task = record["model"]["name"], record["task"]
    return title_of({**record, "model": model, "task": task["name"], "task_kind": task["kind"]})


def heading_of(row: Mapping[str, Any]) -> Json:
    """Return the keys by which a command's result names the row's oracle."""
    return {key: row[key] for key in ("model", "task", "task_kind", "track", "oracle")}


def model_names(rows: Iterable[Row]) -> dict[str, str]:
    """Return the name of each oracle's model, with its revision if the rows have several."""
    names: dict[str, str] = {}
    for model, members in grouped(rows, lambda row: row["model"]).items():
        has_several = len({row["revision"] for row in members}) > 1
        names |= {
            row["oracle"]: f"{model}@{row['revision'][:8]}" if has_several else model for row in members
        }
    return names


def distinct_titles(rows: Iterable[Row]) -> dict[str, str]:
    """Return each oracle's title, with its hash if nothing else tells it from the others."""
    by_oracle = {row["oracle"]: row for row in rows}
    models = model_names(by_oracle.values())
    titles = {oracle: title_of({**row, "model": models[oracle]}) for oracle, row in by_oracle.items()}
    counts = Counter(titles.values())
    return {key: f"{text} (oracle {key[:8]})" if counts[text] > 1 else text for key, text in titles.items()}


def labels(rows: Sequence[MethodRow]) -> list[str]:
    """Return each method's name, with just what tells it from others of that name."""
    by_name = grouped(rows, lambda row: row["method"])
    return [_label(row, by_name[row["method"]]) for row in rows]


def label_rows(rows: Sequence[MethodRow]) -> None:
    """Fill in the `label` of each of one table's rows."""
    for row, label in zip(rows, labels(rows), strict=True):
        row["label"] = f"{label} (heads only)" if row["heads_only"] else label


def _label(row: MethodRow, namesakes: Sequence[MethodRow]) -> str:
    marks = [
        f"{key}={value}"
        for key, value in row["parameters"].items()
        if any(other["parameters"].get(key, value) != value for other in namesakes)
    ]
    # Handed-in scores always have another source, so it is given only if their settings are the same.
    settings = Counter(str(other["parameters"]) for other in namesakes)
    sources = {
        "" if is_a_file(other) and settings[str(other["parameters"])] == 1 else other["source_sha256"]
        for other in namesakes
    }
    if len(sources) > 1:
        marks.append(f"version {row['version']}" if row["version"] else row["source_sha256"][:6])
    marks += map(str, row["engine"].values())
    return f"{row['method']} ({', '.join(marks)})" if marks else row["method"]


def method_names(given: str | Sequence[str], entries: Sequence[TaskEntry]) -> list[str]:
    """Return the names in a list, or in text that is split at commas unless it is one method's name."""
    if isinstance(given, str):
        is_one = any(entry.row["method"] == given for entry in entries)
        given = [given] if is_one else _OUTER_COMMA.split(given)
    if not (names := [*dict.fromkeys(filter(None, (str(name).strip() for name in given)))]):
        raise TruepatchError("The list of methods is empty. Name some, as in acdc,attribution-patching.")
    return names


def entries_named(name: str, entries: Sequence[TaskEntry]) -> list[TaskEntry]:
    """Return those of a method's name or file, which may have in brackets what tells its rows apart."""
    if found := _of_method(name, entries):
        return found
    parts = _QUALIFIED.fullmatch(name)
    if parts and (found := _of_method(parts[1].strip(), entries)):
        marks = [mark.strip() for mark in re.split(r",|\) \(", parts[2])]
        if chosen := [entry for entry in found if all(_has(entry.row, mark) for mark in marks)]:
            return chosen
        raise TruepatchError(f"There is no row {quote(name)}. Choose from: {_choices(found)}.")
    close = difflib.get_close_matches(name, sorted({entry.row["method"] for entry in entries}), n=1)
    advice = f"Did you mean {close[0]}? If not, run" if close else "Run"
    raise TruepatchError(
        f"{quote(name)} has no record here. {advice} it, or check --task, --model, --track and --out."
    )


def one_variant(name: str, entries: Sequence[TaskEntry]) -> Variant:
    found = entries_named(name, entries)
    if len(variants := {variant_of(entry.row) for entry in found}) > 1:
        raise TruepatchError(f"{quote(name)} has {len(variants)} rows. Choose from: {_choices(found)}.")
    return variants.pop()


def families_named(given: str, entries: Sequence[TaskEntry]) -> set[str]:
    """Return the entries' families that the text names, in any case, whole or between its commas."""
    known = sorted({entry.row["family"] for entry in entries})
    spelled = grouped(known, str.casefold)
    names = [given] if given.casefold() in spelled else [name.strip() for name in given.split(",")]
    if unknown := [name for name in names if name.casefold() not in spelled]:
        raise TruepatchError(
            f"No method here is of the family {quote(unknown[0])}. Choose from: {', '.join(known)}."
        )
    return {family for name in names for family in spelled[name.casefold()]}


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
