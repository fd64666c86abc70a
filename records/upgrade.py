"""Bringing what earlier releases stored up to date."""

import json
from pathlib import Path

from truepatch.storage import json_hash

_VERSION_ONE: dict[str, str] = json.loads(Path(__file__).with_name("version_one.json").read_text())
"""The hashes by which methods were known before they had versions. Stored records carry them: never edit."""


def method_identity(name: str, version: int) -> str:
    """The `source_sha256` in the records of a built-in method."""
    return _VERSION_ONE[name] if version == 1 and name in _VERSION_ONE else json_hash([name, version])
