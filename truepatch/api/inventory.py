"""The verbs that take stock: of what is built in, and of whether stored files are whole."""

import builtins
from pathlib import Path
from typing import Any

from truepatch.api.arguments import verb
from truepatch.base.errors import TruepatchError, quote
from truepatch.base.user_files import PathOrName, user_path
from truepatch.compare.tables.legends import TERMS
from truepatch.compare.tables.trials import LEGEND
from truepatch.methods.harness.discovery import built_ins
from truepatch.oracle.circuit_store import FORMATS
from truepatch.oracle.core.models import PINNED, PLANTED, resolve_model
from truepatch.oracle.planted.key import KEYS
from truepatch.oracle.store import COMMITTED, MANIFEST, load_oracle, oracle_folders
from truepatch.pipeline.robustness import MEASURED
from truepatch.records.documents import Format, json_files, read_document, unpack_arrays
from truepatch.records.store import read_arrays
from truepatch.records.tracks import TRACKS
from truepatch.records.validation import (
    as_record,
    as_record_without_oracle,
    has_no_oracle,
    looks_like_record,
    other_format,
)
from truepatch.tasks.catalog import Catalog

_OWN_FILES: tuple[Format[Any], ...] = (KEYS, MEASURED)

Listing = builtins.list[dict[str, Any]]


@verb()
def list(what: str = "tasks") -> builtins.list[dict[str, Any]]:
    """List the built-in tasks, methods or models, or the tables' terms.

    Args:
        what: tasks, methods, models or terms.

    Example:
        on_edges = [entry["name"] for entry in truepatch.list("methods") if "edges" in entry["tracks"]]
    """
    listings = {"tasks": _tasks, "methods": _methods, "models": _models, "terms": _terms}
    if what not in listings:
        raise TruepatchError(f"Cannot list {quote(what)}. Choose from: {', '.join(listings)}.")
    return listings[what]()


@verb()
def validate(*paths: PathOrName) -> builtins.list[dict[str, Any]]:
    """Check records and oracles against their schema and hashes.

    Returns {"path", "valid", "error"} for each, and does not stop at the first bad one.

    Args:
        paths: Records, oracles, or folders of them.

    Example:
        broken = [report for report in truepatch.validate("results") if not report["valid"]]
    """
    reports = []
    for path in map(user_path, paths):
        found = [report for file in json_files(path) if (report := _report(file, named=file == path))]
        lost = [folder / MANIFEST for folder in oracle_folders(path) if not (folder / MANIFEST).exists()]
        found += [report for file in lost if (report := _report(file, named=True))]
        if not found:
            raise TruepatchError(f"{path}: holds no record or oracle. Check the path.")
        reports += found
    return reports


def _tasks() -> Listing:
    catalog = Catalog()
    return [
        {
            "name": task.name,
            "kind": task.kind,
            "groups": [group for group, members in catalog.groups.items() if task.name in members],
            "oracles": sorted(
                f"{path.parts[-3]}/{path.name}"
                for path in COMMITTED.glob(f"*/{task.key}/*")
                if path.name in TRACKS
            ),
            "description": task.description,
        }
        for task in catalog.tasks.values()
    ]


def _methods() -> Listing:
    return [
        {
            "name": entry.name,
            "family": entry.family,
            "tracks": [*entry.tracks],
            "parameters": dict(entry.defaults),
            "description": entry.docstring.partition("\n")[0],
            "version": entry.version,
        }
        for entry in built_ins()
    ]


def _models() -> Listing:
    planted = {name: (None, resolve_model(folder).revision) for name, folder in PLANTED.items()}
    models = {**PINNED, **planted}
    return [{"name": name, "id": hub_id, "revision": revision} for name, (hub_id, revision) in models.items()]


def _terms() -> Listing:
    return [
        {"term": term, "meaning": meaning} for term, meaning in (TERMS | {"coordinate swaps": LEGEND}).items()
    ]


def _report(file: Path, named: bool) -> dict[str, Any] | None:
    """Return a file's report, or None for other JSON that merely lies in a folder."""
    try:
        is_manifest = file.name == MANIFEST and file.parent in oracle_folders(file.parent)
        document: Any = None if is_manifest else read_document(file)
        if is_manifest or (
            file.name == MANIFEST
            and isinstance(document, dict)
            and {"format_version", "files"} & document.keys()
        ):
            load_oracle(file.parent)
        elif (part := FORMATS.get(file.name)) and part.matches(document):
            unpack_arrays(part.checked(document, file)["arrays"], file)
        elif file_format := next(
            (one for one in _OWN_FILES if one.matches(document)), other_format(document)
        ):
            file_format.checked(document, file)
        elif has_no_oracle(document):
            as_record_without_oracle(document, file)
        elif named or looks_like_record(document):
            read_arrays(as_record(document, file))
        else:
            return None
    except TruepatchError as error:
        return {"path": str(file), "valid": False, "error": str(error)}
    return {"path": str(file), "valid": True, "error": None}
