"""The work of `versus`: one method's paired differences from some others."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from truepatch.api.selection import selected
from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.base.storage import Json
from truepatch.compare.board import heading_of, variant_of
from truepatch.compare.comparison import Cell, ComparedRow, Comparison, comparison, shared_oracles
from truepatch.compare.index import RecordIndex
from truepatch.compare.naming import entries_named, method_names, one_variant
from truepatch.compare.ordering import find_sort
from truepatch.compare.published import published_entries
from truepatch.compare.tables.table import why_missing
from truepatch.oracle.core.models import ModelOrName
from truepatch.records.tracks import find_track
from truepatch.tasks.reading import Reading


def differences(
    folders: Sequence[Path],
    method: str,
    baselines: Sequence[str],
    score: str | None,
    task: Any,
    model: ModelOrName | None,
    track: str | None,
    reading: Reading,
) -> list[Json]:
    if not baselines:
        raise TruepatchError("There is nothing to compare with. Name one or more baselines after the method.")
    chosen_score = None if score is None else find_sort(score).score
    if score is not None and chosen_score is None:
        raise TruepatchError(f"{quote(score)} is a cost, which has no interval. Choose a score.")
    on_track = find_track(track).name if track else "all"
    every = published_entries(selected(RecordIndex(folders), task, model, on_track, reading))
    names = [method, *(name for given in baselines for name in method_names(given, every))]
    named = [entries_named(name, every) for name in names]
    oracles = shared_oracles(named, task is not None, one_track=True)
    entries = [entry for entry in every if entry.row["oracle"] in oracles]
    if task is not None and (lost := {e.row["task"] for e in every} - {e.row["task"] for e in entries}):
        raise TruepatchError(f"The methods have no records on {name_some(sorted(lost))}. Change --task.")
    variants = [one_variant(name, entries) for name in names]
    if len(set(variants)) < len(variants):
        raise TruepatchError("One row is named twice. Name each once.")
    tasks = [*{entry.row["oracle"]: entry.row for entry in entries}.values()]
    found = comparison(
        tasks, [e for e in entries if variant_of(e.row) in variants], chosen_score, variants[0]
    )
    ours, *others = (next(row for row in found.rows if variant_of(row) == one) for one in variants)
    for row in (ours, *others):
        _require_scores(found, row)

    def lead(own: Cell | None, other: Cell | None) -> Json:
        if not (own and other and (test := other["lead"])):
            raise TruepatchError(
                "The records were verified on different pairs. Verify them with one --pairs."
            )
        return {
            "difference": {"value": test["value"], "ci": test["ci"]},
            "p": test["p"],
            "p_holm": test["p_holm"],
            "predicted": own["predicted"] or other["predicted"],
        }

    return [
        {
            "method": ours["label"],
            "baseline": row["label"],
            "score": found.score.key,
            "track": row["track"],
            "tasks": [
                heading_of(one) | lead(*cells)
                for one, *cells in zip(tasks, ours["by_task"], row["by_task"], strict=True)
            ],
            "mean": lead(ours["mean"], row["mean"]),
        }
        for row in others
    ]


def _require_scores(found: Comparison, row: ComparedRow) -> None:
    if lacking := [name for name, cell in zip(found.headings, row["by_task"], strict=True) if not cell]:
        reason = row["reason"] or why_missing(row).get(found.score.key)
        raise TruepatchError(
            f"{quote(row['label'])} has no {found.score.heading} on {name_some(lacking)}"
            + f": {reason}" * bool(reason)
            + ". Change --task or --score."
        )
