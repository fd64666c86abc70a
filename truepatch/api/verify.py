"""`verify`: running the model on a record's circuit."""

import logging

from truepatch.api.arguments import OF_A_RECORD, require_count, verb
from truepatch.api.record_file import RecordOrPath, open_record, workspace_of
from truepatch.base import provenance
from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json, require_writable
from truepatch.base.user_files import PathOrName
from truepatch.circuit_scorer import CircuitScorer
from truepatch.oracle.claims.recorded import read_recorded, require_claim
from truepatch.records.documents import VERIFICATIONS, added_scores_name, verification_name
from truepatch.records.tracks import TRACKS
from truepatch.records.types import Record, Verification, VerificationFields
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.splits import subsample
from truepatch.tasks.task import Task
from truepatch.workspace import Workspace

log = logging.getLogger(__name__)


VERIFIED_PAIRS = 32
"""The default. Each pair takes about fifty passes."""


@verb(OF_A_RECORD)
def verify(
    record: RecordOrPath,
    *,
    pairs: int = VERIFIED_PAIRS,
    model: PathOrName | None = None,
    device: str = "cpu",
    out: PathOrName = "results",
    force: bool = False,
) -> Json:
    """Run the model on a record's circuits.

    Returns the verification, which is written beside the record if that is under `out`, and otherwise to its
    place there. If the record's circuit scores are missing or predicted, measured ones are written too.

    Args:
        pairs: About how many of the held-out pairs to run. Circuit scores always take them all.

    Example:
        verification = truepatch.verify(truepatch.run("attribution-patching", "ioi"))
        print(verification["results"]["sufficiency"])
    """
    require_count(pairs, "--pairs")
    opened = open_record(record, out)
    require_claim(opened)
    return dict(verify_record(opened, workspace_of(opened, model, out, device), pairs, force))


def verify_record(record: Record, workspace: Workspace, at_least: int, force: bool) -> Verification:
    values = read_recorded(record)
    oracle = workspace.oracle_by_hash(record["oracle"]["sha256"], TRACKS[record["track"]])
    if values.sites != oracle.sites:
        raise TruepatchError(f"{record['path']}: its sites are not its oracle's. Make it again with --force.")
    pairs, beside = subsample(oracle.splits.heldout, at_least), record["path"].parent
    is_own = beside.resolve().is_relative_to(workspace.out.resolve())
    folder = beside if is_own else workspace.record_folders(oracle)[0]
    path = folder / verification_name(record["fingerprint"], len(pairs))
    added = folder / added_scores_name(record["fingerprint"])
    circuit = CircuitScorer(workspace, oracle, _built_in_task(record)).add_to(record, True, added)
    if isinstance(circuit, str):
        log.info("It has no circuit scores, because %s.", circuit)
    if path.exists() and not force:
        log.info("This has been done before, so %s is reused. --force makes it again.", path)
        return VERIFICATIONS.read(path)
    require_writable(folder)

    from truepatch.oracle.measure.verification import measure_on, verify_claim

    model = workspace.model_of(oracle)
    measure = measure_on(model, oracle, pairs, f"Verifying {record['method']['name']}")
    fields: VerificationFields = {
        "record": {
            "fingerprint": record["fingerprint"],
            "method": record["method"]["name"],
            "model": record["model"]["name"],
            "task": record["task"]["name"],
            "task_kind": record["task"]["kind"],
            "track": record["track"],
            "draws": len(values.claims),
        },
        "pairs": len(pairs),
        **verify_claim(values.claims[0], values.named[0], values.effects, values.sites, pairs, measure),
        "circuit": None if isinstance(circuit, str) or circuit["source"] != "measured" else circuit,
        "engine": {"path": model.path, "hardware": model.hardware},
        **provenance.stamp(),
    }
    verification = VERIFICATIONS.write(fields, path)
    log.info("Wrote %s", path)
    return verification


def _built_in_task(record: Record) -> Task | None:
    task = Catalog().tasks.get(record["task"]["name"])
    return task if task and task.kind == record["task"]["kind"] else None
