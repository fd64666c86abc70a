"""What `truepatch list` lists."""

from collections.abc import Callable
from typing import Any

from truepatch.methods._discovery import built_ins
from truepatch.oracle.models import PINNED
from truepatch.oracle.store import COMMITTED
from truepatch.tasks.catalog import Catalog

Listing = list[dict[str, Any]]


def _tasks() -> Listing:
    catalog = Catalog()
    return [
        {
            "name": task.name,
            "kind": task.kind,
            "groups": [group for group, members in catalog.groups.items() if task.name in members],
            "oracles": sorted(f"{path.parts[-3]}/{path.name}" for path in COMMITTED.glob(f"*/{task.key}/*")),
            "description": task.description,
        }
        for task in catalog.tasks.values()
    ]


def _methods() -> Listing:
    return [
        {
            "name": entry.name,
            "family": entry.family,
            "tracks": list(entry.tracks),
            "parameters": dict(entry.defaults),
            "description": entry.docstring.partition("\n")[0],
            "version": entry.version,
        }
        for entry in built_ins()
    ]


def _models() -> Listing:
    return [{"name": name, "id": hub_id, "revision": revision} for name, (hub_id, revision) in PINNED.items()]


LISTINGS: dict[str, Callable[[], Listing]] = {"tasks": _tasks, "methods": _methods, "models": _models}
