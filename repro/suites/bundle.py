"""Files sent along with a call, for a worker that does not share the client's disk."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import json_hash, sha256, write_atomically

MAX_BUNDLE_BYTES = 2**30


@dataclass(frozen=True)
class FileBundle:
    folder: Path
    """Where the files are on the client."""
    files: Mapping[str, bytes]

    @classmethod
    def of(cls, folder: Path, paths: Iterable[Path]) -> "FileBundle":
        files = list(paths)
        if sum(path.stat().st_size for path in files) > MAX_BUNDLE_BYTES:
            raise TruepatchError(
                f"{folder}: a worker does not have it, and it is over the {MAX_BUNDLE_BYTES >> 30} GiB that "
                "are sent. Copy it to the same path on every worker."
            )
        return cls(folder, {path.relative_to(folder).as_posix(): path.read_bytes() for path in files})

    def unpacked(self) -> Path:
        """Return the client's own folder, if this machine has the same files there; and otherwise a copy."""
        paths = {self.folder / name: content for name, content in self.files.items()}
        if all(path.is_file() and path.read_bytes() == content for path, content in paths.items()):
            return self.folder
        return self.copy()

    def copy(self) -> Path:
        """Write the files, and no others, to a temporary folder."""
        digest = json_hash({name: sha256(content) for name, content in self.files.items()})
        folder = Path(_scratch().name) / digest[:16] / (self.folder.name or "files")
        for name, content in self.files.items():
            write_atomically(folder / name, content)
        return folder


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="truepatch-")
