"""What produced a result: the commit, the packages and the hardware."""

import json
import os
import platform
import subprocess
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Annotated, TypedDict

from msgspec import Meta

from truepatch.base.version import __version__

_PACKAGES = ("numpy", "torch", "transformer-lens", "transformers")


class Stamp(TypedDict):
    """What made a document, and when, in UTC."""

    commit: str | None
    versions: dict[str, str]
    time: Annotated[str, Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{6})?Z$")]


def stamp() -> Stamp:
    return {
        "commit": commit(),
        "versions": versions(),
        "time": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
    }


def versions() -> dict[str, str]:
    """Read from package metadata, so that nothing heavy is imported."""
    found = {"python": platform.python_version(), "truepatch": __version__}
    for name in _PACKAGES:
        for distribution in metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found


def commit() -> str | None:
    """truepatch's own commit, ending in `-dirty` after local edits. None for a plain wheel."""
    checkout = Path(__file__).resolve().parents[2]
    if (checkout / ".git").exists():
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            return subprocess.check_output(
                describe, cwd=checkout, text=True, stderr=subprocess.DEVNULL
            ).strip()
        except (OSError, subprocess.CalledProcessError):
            return None
    for distribution in metadata.distributions(name="truepatch"):
        # pip notes the commit of an install from a git URL (PEP 610).
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if "vcs_info" in origin:
            return str(origin["vcs_info"]["commit_id"])
    return None


def processor() -> str:
    """For example "AMD EPYC, 2 cores"."""
    name = platform.processor() or platform.machine()
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():
        lines = (line for line in cpuinfo.read_text().splitlines() if line.startswith("model name"))
        name = next((line.partition(":")[2].strip() for line in lines), name)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{name}, {cores} cores"
