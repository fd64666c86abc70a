"""A record that a user points to, and its model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError
from truepatch.base.user_files import PathOrName, user_path
from truepatch.oracle.core.models import PLANTED, ModelOrName
from truepatch.pipeline.workspace import Workspace
from truepatch.records.store import COMMITTED, has_same_claim, read_record, record_name
from truepatch.records.types import Record
from truepatch.records.validation import as_record, has_no_oracle

RecordOrPath = PathOrName | Mapping[str, Any]


def open_record(given: RecordOrPath, out: PathOrName) -> Record:
    """From its file, or from what `run` or `score` returned, whose file is then looked for under `out`."""
    if not isinstance(given, Mapping):
        return read_record(user_path(given))
    if has_no_oracle(dict(given)):
        raise TruepatchError("This run had no oracle. Give `verify` a list of its sites.")
    wanted = as_record(dict(given), Path("record"))
    for folder in (user_path(out) / "records", COMMITTED):
        for record in map(read_record, sorted(folder.rglob(f"{Path(record_name(wanted)).stem}*.json"))):
            if has_same_claim(record, wanted):
                return record
    raise TruepatchError(
        f"The file of this {wanted['method']['name']} record, {record_name(wanted)}, is not found. Give its "
        "path, or the `out` that it was made with."
    )


def names_of(record: Record) -> dict[str, str]:
    return {
        "method": record["method"]["name"],
        "model": record["model"]["name"],
        "task": record["task"]["name"],
    }


def workspace_of(
    record: Record, model: ModelOrName | None, out: PathOrName, device: str = "cpu"
) -> Workspace:
    """With the record's own model and revision. A local one has to be given again."""
    hub_id = record["model"]["id"]
    if model is not None and (workspace := Workspace(model, None, out, device)).ref.source != hub_id:
        return workspace
    if (name := record["model"]["name"]) in PLANTED and hub_id is None:
        workspace = Workspace(PLANTED[name], None, out, device)
        if workspace.ref.revision == record["model"]["revision"]:
            return workspace
    if hub_id is None:
        raise TruepatchError(f"{record['path']}: its model was a local one. Give that as --model.")
    return Workspace(hub_id, record["model"]["revision"], out, device)
