"""The suite: which oracles and records are committed."""

from os import PathLike

from truepatch.methods._discovery import built_in_methods
from truepatch.pipeline import run_method
from truepatch.records.validation import Record
from truepatch.tasks.catalog import find_tasks
from truepatch.workspace import Workspace


def regenerate(device: str, out: str | PathLike[str]) -> list[Record]:
    workspace = Workspace("gpt2", None, out, device, committed=False)
    files = built_in_methods()
    return [
        run_method(workspace, file, task, "nodes", {}, 0, False)
        for task in find_tasks("core")
        for file in files
    ]
