"""`submit`: packing a method's file and records for a pull request."""

import logging
from typing import Any

from truepatch.api.arguments import verb
from truepatch.api.display import FileResult
from truepatch.api.selection import record_folders
from truepatch.base.errors import TruepatchError
from truepatch.base.storage import file_name
from truepatch.base.user_files import PathOrName, user_path
from truepatch.compare.index import RecordIndex
from truepatch.methods.harness.discovery import read_source
from truepatch.pipeline.submission import (
    SUBMISSIONS,
    committed_oracle,
    has_private_parameters,
    require_acceptable,
    write_submission,
)

log = logging.getLogger(__name__)


@verb(shows=FileResult)
def submit(
    method: PathOrName,
    *,
    output: PathOrName | None = None,
    out: PathOrName = "results",
    force: bool = False,
) -> dict[str, Any]:
    """Pack a method's file and its records for a pull request.

    It takes the records that the file, as it is now, has on committed oracles. They must be measured, and
    cover the benchmark. Paths of this machine and errors' messages are kept out of them. Returns
    {"method", "path", "records"}.

    Args:
        method: The method's .py file.
        output: The folder to make; by default records/submissions/NAME.
        force: Replace an earlier submission there, if nothing in it was added or edited.

    Example:
        folder = truepatch.submit("mine.py")["path"]
    """
    source = read_source(user_path(method))
    every = RecordIndex(record_folders([], out)).users
    own = [record for record in every if record["method"]["source_sha256"] == source.sha256]
    records = [record for record in own if record["status"] == "ok" and committed_oracle(record)]
    if not records:
        raise TruepatchError(
            f"{method}: as it is now, it has no result on a committed oracle under {out}. Make some with "
            f"`truepatch evaluate {method}`."
        )
    if len(records) < len(own):
        log.warning("Left out: %d records that failed, or are on other oracles.", len(own) - len(records))
    if private := [record for record in records if has_private_parameters(record)]:
        problem = (
            f"{private[0]['path']}: has an absolute path in a parameter, which is not to be published, and "
            "which no reviewer has. Run the method with a relative one."
        )
        if len(private) == len(records):
            raise TruepatchError(problem)
        log.warning("Left out: %d records such as %s", len(private), problem)
        records = [record for record in records if not has_private_parameters(record)]
    require_acceptable(records)
    name = records[0]["method"]["name"]
    folder = user_path(output) if output else SUBMISSIONS / file_name(name)
    write_submission(folder, source, records, force)
    log.info("Check it with `truepatch repro review %s`, and add that folder in a pull request.", folder)
    return {"method": name, "path": str(folder), "records": len(records)}
