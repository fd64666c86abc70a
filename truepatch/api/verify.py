"""`verify`: running the model on a record's circuit, or on a list of sites."""

import logging
import os
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, cast

from truepatch.api.arguments import OF_A_RECORD, names_in, require_count, verb
from truepatch.api.display import VerifyResult
from truepatch.api.record_file import RecordOrPath, open_record, workspace_of
from truepatch.base import provenance
from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json, require_writable
from truepatch.base.user_files import PathOrName
from truepatch.oracle.claims.claim import Claim, implied_track
from truepatch.oracle.claims.recorded import read_recorded, require_claim
from truepatch.oracle.core.models import ModelOrName
from truepatch.pipeline.circuit_scorer import CircuitScorer
from truepatch.pipeline.without_oracle import verify_sites
from truepatch.pipeline.workspace import Workspace
from truepatch.records.measurement import measurement_of, verification_result
from truepatch.records.store import read_record, update_record, writable_path
from truepatch.records.tracks import TRACKS, is_site_name
from truepatch.records.types import Record, Verification
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.reading import Columns, Reading
from truepatch.tasks.splits import subsample
from truepatch.tasks.task import Task

log = logging.getLogger(__name__)


VERIFIED_PAIRS = 32
"""The default. Each pair takes about fifty passes."""


@verb(OF_A_RECORD, shows=VerifyResult)
def verify(
    record: RecordOrPath | Sequence[str],
    *,
    pairs: int = VERIFIED_PAIRS,
    task: Any = None,
    templates: PathOrName | None = None,
    columns: Columns | None = None,
    answers: PathOrName | None = None,
    verbatim: bool = False,
    no_bos: bool = False,
    model: ModelOrName | None = None,
    revision: str | None = None,
    device: str = "cpu",
    out: PathOrName = "results",
    force: bool = False,
) -> Json:
    """Run the model on a record's circuits, or on a list of sites.

    Returns the verification. It is added to the record if that is under `out`, and otherwise to a copy of it
    there. If the record's circuit scores have not been measured, they are added too.
    A list of sites needs no oracle, and nothing is written for it.

    Args:
        record: A record's JSON file; or, with a task, sites such as a9.h9,m0. In Python, also a list of
            sites, or what `run` or `score` returned.
        task: For a list of sites: a built-in task or a file of pairs. In Python, a DataFrame too.
        model: For a record, the model's folder if it was a local one. For sites, any model; by default gpt2.
        pairs: About how many of the held-out pairs to run. Circuit scores always take them all.

    Example:
        verification = truepatch.verify(truepatch.run("attribution-patching", "ioi"))
        print(verification["results"]["sufficiency"])
    """
    require_count(pairs, "--pairs")
    catalog = Catalog(templates, reading := Reading.checked(columns, answers, verbatim, no_bos))
    sites = _as_sites(record)
    if sites is not None and task is not None and not catalog.is_group(task):
        claim, workspace = (
            Claim(circuit=sites),
            Workspace("gpt2" if model is None else model, revision, out, device),
        )
        return verify_sites(workspace, claim, catalog.find(task)[0], implied_track(claim), pairs)
    if sites is not None:
        raise TruepatchError("A list of sites is verified on one task. Name it with --task.")
    if task is not None or templates or revision or reading.options:
        raise TruepatchError("A record names its own task. Leave out --task and its options, or give sites.")
    opened = open_record(cast(RecordOrPath, record), out)
    require_claim(opened)
    return verify_record(opened, workspace_of(opened, model, out, device), pairs, force)


def _as_sites(given: Any) -> Sequence[str] | None:
    """None for a record. A file that is there comes before sites of its name."""
    if isinstance(given, Mapping | PathLike) or (isinstance(given, str) and os.path.isfile(given)):  # noqa: PTH113
        return None
    names = names_in(given if isinstance(given, str) else [*given], "sites", "a9.h9,m0")
    return (
        None
        if isinstance(given, str) and not is_site_name(names[0].partition("@")[0].partition("<")[0])
        else names
    )


def verify_record(record: Record, workspace: Workspace, at_least: int, force: bool) -> Json:
    values = read_recorded(record)
    oracle = workspace.oracle_by_hash(record["oracle"]["sha256"], TRACKS[record["track"]])
    if values.sites != oracle.sites:
        raise TruepatchError(f"{record['path']}: its sites are not its oracle's. Make it again with --force.")
    pairs, given = subsample(oracle.splits.heldout, at_least), record["fingerprint"]
    path = writable_path(record, workspace.out, workspace.record_folders(oracle)[0])
    record = read_record(path) if path.exists() else record
    done = [one for one in record["verifications"] if one["pairs"] == len(pairs) and record["path"] == path]
    record = CircuitScorer(workspace, oracle, _built_in_task(record)).add_to(record, True, path)
    if reason := measurement_of(record).reason:
        log.info("It has no circuit scores, because %s.", reason)
    if done and not force:
        log.info("This has been done before, so %s is reused. --force makes it again.", path)
        return verification_result(record, done[0])
    require_writable(path.parent)

    from truepatch.oracle.engine.tracks import track_sites
    from truepatch.oracle.measure.verification import measure_on, verify_claim

    model = workspace.model_of(oracle)
    sites = track_sites(model, oracle.track, oracle.splits.explain)
    measure = measure_on(model, oracle.track, sites, pairs, f"Verifying {record['method']['name']}")
    verification: Verification = {
        "record": given,
        "pairs": len(pairs),
        **verify_claim(values.claims[0], values.named[0], values.effects, values.sites, pairs, measure),
        "engine": {"path": model.path, "hardware": model.hardware},
        **provenance.stamp(),
    }
    return verification_result(update_record(record, verification=verification, path=path), verification)


def _built_in_task(record: Record) -> Task | None:
    task = Catalog().tasks.get(record["task"]["name"])
    return task if task and task.kind == record["task"]["kind"] else None
