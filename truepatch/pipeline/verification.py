"""Verifying a record's circuit and its ranking."""

import logging
from collections.abc import Sequence
from typing import cast

from truepatch.base import provenance
from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json, require_writable
from truepatch.oracle.claims.recorded import read_recorded, require_claim
from truepatch.oracle.core.effects import Flags, Floats
from truepatch.pipeline.cell import Cell
from truepatch.pipeline.workspace import Workspace
from truepatch.records.measurement import measurement_of, verification_result
from truepatch.records.store import read_record, update_record, writable_path
from truepatch.records.types import Record, Verification
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.pair import TokenizedPair
from truepatch.tasks.splits import subsample

log = logging.getLogger(__name__)

VERIFIED_PAIRS = 32
"""The default. Each pair takes about fifty passes."""


def verify_record(record: Record, workspace: Workspace, at_least: int, force: bool) -> Json:
    """Add a verification to the record or to its copy, with any circuit scores that it lacks."""
    require_claim(record)
    values, fingerprint = read_recorded(record), record["fingerprint"]
    oracle = workspace.oracle_by_hash(record["oracle"]["sha256"], values.track)
    if values.sites != oracle.sites:
        raise TruepatchError(f"{record['path']}: its sites are not its oracle's. Make it again with --force.")
    task = Catalog().tasks.get(record["task"]["name"])
    cell = Cell(
        workspace, task if task and task.kind == record["task"]["kind"] else None, values.track, oracle
    )
    path, pairs = writable_path(record, workspace.out, cell.folder), subsample(cell.splits.heldout, at_least)
    record = read_record(path) if path.exists() else record
    # The user's own verification is reused, read-only or not. Anyone else's is made again.
    is_own = record["path"] == path or record["path"].resolve().is_relative_to(workspace.out.resolve())
    done = [one for one in record["verifications"] if one["pairs"] == len(pairs) and is_own]
    if done and not force:
        log.info("This has been done before, so %s is reused. --force makes it again.", record["path"])
        verification = done[0]
    else:
        require_writable(path.parent)
        measured = _verify(cell, pairs, values.named[0], values.claims[0].scores, values.effects)
        verification = cast(Verification, {"record": fingerprint, **measured, **provenance.stamp()})
        record = update_record(record, verification=verification, path=path)
    if record["path"] == path:
        record = cell.update_circuits(record, measure=True)
    elif not measurement_of(record).has_worst_case and not cell.why_no_circuits:
        log.info("It is read-only, so its worst case is not measured. Give another --out for a copy that is.")
    if reason := measurement_of(record).reason:
        log.info("It has no circuit scores, because %s.", reason)
    return verification_result(record, verification)


def _verify(
    cell: Cell, pairs: Sequence[TokenizedPair], named: Flags, scores: Floats | None, effects: Floats
) -> Json:
    from truepatch.oracle.measure.circuits import CircuitRunner
    from truepatch.oracle.measure.verification import verify_claim

    model = cell.load_model()
    found = verify_claim(CircuitRunner(model, cell.track, pairs, cell.splits.explain), named, scores, effects)
    return {"pairs": len(pairs), **found, "engine": {"path": model.path, "hardware": model.hardware}}
