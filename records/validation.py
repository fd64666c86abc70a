"""Checking a record against the schema, its own fingerprint, and itself."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from truepatch.base.errors import NewerFormatError, TruepatchError, quote
from truepatch.base.storage import Json
from truepatch.records.documents import REMEDY, Format, schema_named
from truepatch.records.scores import RECORD_PARTS, RESAMPLES
from truepatch.records.tracks import TRACKS
from truepatch.records.types import Record
from truepatch.records.upgrade import upgraded

_TELLTALE_KEYS = {"schema_version", "method", "claims", "scores", "fingerprint"}


class _RecordFormat(Format[Json]):
    def checked(self, document: Any, path: Path) -> Json:
        stored = super().checked(document, path)
        track = TRACKS.get(stored["track"])
        if track is None or stored["schema_version"] > track.schema_version:
            raise NewerFormatError(
                f"{path}: has schema_version {stored['schema_version']} of the track "
                f"{quote(stored['track'])}, which this truepatch cannot read. Upgrade truepatch."
            )
        if problem := next(_inconsistencies(upgraded(stored, path)), None):
            raise TruepatchError(f"{path}: {problem}. {REMEDY}")
        return stored


RECORDS = _RecordFormat(
    "schema_version", max(track.schema_version for track in TRACKS.values()), schema_named("record")
)
"""It reads and writes records as they are stored, which is how users get them."""


def looks_like_record(document: Any) -> bool:
    """True of a damaged record too, so that it is reported and not passed over."""
    return isinstance(document, dict) and len(_TELLTALE_KEYS & document.keys()) >= 2


def _inconsistencies(record: Record) -> Iterator[str]:
    """What a schema cannot say."""
    oracle, swaps = record["oracle"], record["swaps"]
    per_site = [
        oracle["effects"],
        oracle["heldout_effects"],
        *(claim["scores"] for claim in record["claims"]),
        *record["site_diagnostics"].values(),
        *(swaps["sites"].values() if swaps else ()),
    ]
    sets = [sites for claim in record["claims"] for sites in (claim["circuit"], claim["named"])]
    given = [values for values in per_site + sets if values is not None]
    shapes = record["arrays"]["shapes"] if record["arrays"] else {}
    track = TRACKS[record["track"]]
    if not track.count(oracle):
        yield f"it does not say which sites of the {track.name} track it has"
    elif track.is_large:
        if not all(isinstance(key, str) and shapes.get(key) == shapes.get("effects", 0) for key in given):
            yield "its scores or effects are not arrays of one length in its .npz"
        if shapes.keys() - {key for key in given if isinstance(key, str)}:
            yield "its .npz has arrays that it does not use"
    elif any(isinstance(values, str) for values in given) or any(
        values is not None and len(values) != len(oracle["sites"]) for values in per_site
    ):
        yield "its scores or effects are not one for each site"
    else:
        n_sites = len(oracle["sites"])
        for name, shape in shapes.items():
            fits = len(shape) == 3 if name.endswith("directions") else shape[1:] == [oracle["heldout_pairs"]]
            if (
                name.removeprefix("control_") not in ("directions", "log_odds")
                or shape[:1] != [n_sites]
                or not fits
            ):
                yield f"its array {quote(name)} has the shape {shape}, which does not fit its sites and pairs"
    for key, scores in RECORD_PARTS.items():
        if part := record[key]:
            for score in scores:
                needed: Literal["reasons", "replicates"] = "replicates" if score.of(part) else "reasons"
                if score.name not in part[needed]:
                    yield f"{key}.{needed} lacks {score.name}"
                elif score.of(part) and len(part["replicates"][score.name]) != RESAMPLES:
                    yield f"{score.name} does not have {RESAMPLES} replicates"
