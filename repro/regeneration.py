"""The suite: which oracles and records are committed."""

from os import PathLike

from truepatch.methods._discovery import built_in_methods
from truepatch.pipeline import run_method
from truepatch.records.validation import Record
from truepatch.tasks.catalog import Catalog
from truepatch.workspace import Workspace


def regenerate(device: str, out: str | PathLike[str]) -> list[Record]:
    catalog, files = Catalog(), built_in_methods()
    pythia = Workspace("pythia-70m", None, out, device, committed=False)
    for task in catalog.find("causalgym"):
        pythia.find_or_build_oracle(task, "nodes")
    gpt2 = Workspace("gpt2", None, out, device, committed=False)
    return [
        run_method(gpt2, file, task, "nodes", {}, 0, False) for task in catalog.find("core") for file in files
    ]
