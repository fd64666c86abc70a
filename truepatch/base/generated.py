"""A folder of generated files, which can be made again without losing anything of the user's.

It lists their hashes as `sha256sum` does. A file is replaced only if it still has its own.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import (
    file_sha256,
    locked,
    require_writable,
    scratch_path,
    sha256,
    write_atomically,
)

LISTING = "leaderboard.sha256"


def write_generated(folder: Path, files: Mapping[str, bytes], force: bool) -> list[str]:
    """Write the files, and return the names of those that only earlier runs wrote, which are kept."""
    require_writable(folder)
    wanted = {(name, sha256(content)) for name, content in files.items()}
    with locked(folder):
        earlier = _listed(folder)
        present = {
            (name, file_sha256(path))
            for name in {name for name, _ in wanted | earlier}
            if (path := folder / name).is_file()
        }
        if not force and (others := sorted(name for name, _ in present - wanted - earlier if name in files)):
            more = f" (nor are {len(others) - 1} more)" if len(others) > 1 else ""
            raise TruepatchError(
                f"{folder / others[0]}: exists, and is not what truepatch wrote there{more}. Move it, or "
                "replace it with --force."
            )
        changed = sorted(name for name, _ in wanted - present)
        for name in changed:
            _require_room(folder / name)
        staging = scratch_path(folder)  # so that a full disk leaves the folder as it was
        try:
            for name in changed:
                write_atomically(staging / name, files[name])
            _list(folder, wanted | earlier)  # so that a killed run's files are known to the next
            for name in changed:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(staging / name, folder / name)  # the user may have linked a folder elsewhere
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        kept = {(name, digest) for name, digest in present & earlier if name not in files}
        _list(folder, wanted | kept)
    return sorted(name for name, _ in kept)


def _require_room(path: Path) -> None:
    """Refuse a path that could not be written, before any other is."""
    nearest = next(parent for parent in path.parents if os.path.lexists(parent))
    if path.is_dir():
        raise TruepatchError(f"{path}: is a folder, where a file is to go. Move it, or choose another --out.")
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise TruepatchError(f"{nearest}: is not a writable folder. Move it, or choose another --out.")


def _listed(folder: Path) -> set[tuple[str, str]]:
    path = folder / LISTING
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if path.is_file() else []
    pairs = [(name, digest) for digest, _, name in (line.partition("  ") for line in lines)]
    inside = folder.resolve()
    return {
        entry
        for entry in pairs
        if entry[0].isprintable() and (folder / entry[0]).resolve().is_relative_to(inside)
    }


def _list(folder: Path, files: set[tuple[str, str]]) -> None:
    write_atomically(
        folder / LISTING, "".join(f"{digest}  {name}\n" for name, digest in sorted(files)).encode()
    )
