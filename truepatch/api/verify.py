"""`verify`: running the model on a record's circuit, or on a list of sites."""

import os
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, cast

from truepatch.api.arguments import OF_A_RECORD, names_in, require_count, verb
from truepatch.api.display import VerifyResult
from truepatch.api.record_file import RecordOrPath, open_record, workspace_of
from truepatch.api.request import find_tasks
from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json
from truepatch.base.user_files import PathOrName
from truepatch.oracle.claims.claim import Claim
from truepatch.oracle.core.models import ModelOrName
from truepatch.pipeline.verification import VERIFIED_PAIRS, verify_record, verify_sites
from truepatch.pipeline.workspace import Workspace
from truepatch.records.tracks import is_site_name
from truepatch.tasks.task import Columns, Reading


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
    reading = Reading.checked(columns, answers, verbatim, no_bos)
    if (sites := _as_sites(record)) is not None:
        if task is None or (tasks := find_tasks(task, templates, reading)).is_group:
            raise TruepatchError("A list of sites is verified on one task. Name it with --task.")
        workspace = Workspace("gpt2" if model is None else model, revision, out, device)
        return verify_sites(Claim(circuit=sites), workspace, tasks.members[0], pairs)
    if task is not None or templates or revision or reading.options:
        raise TruepatchError("A record names its own task. Leave out --task and its options, or give sites.")
    opened = open_record(cast(RecordOrPath, record), out)
    return verify_record(opened, workspace_of(opened, model, out, device), pairs, force)


def _as_sites(given: Any) -> Sequence[str] | None:
    """Return the sites that are named, or None for a record. A file comes before sites of its name."""
    if isinstance(given, Mapping | PathLike) or (isinstance(given, str) and os.path.isfile(given)):  # noqa: PTH113
        return None
    names = names_in(given if isinstance(given, str) else [*given], "sites", "a9.h9,m0")
    is_path = isinstance(given, str) and not is_site_name(names[0].partition("@")[0].partition("<")[0])
    return None if is_path else names
