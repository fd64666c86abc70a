"""Which runs of an unfinished suite are done, since a user's method is otherwise run each time."""

import shutil
from pathlib import Path

from truepatch.base.storage import file_name, json_hash, write_atomically


class Journal:
    """A folder with an empty file for each finished run, so that a kill cannot leave one half written."""

    def __init__(self, suite: Path, out: Path) -> None:
        self._out = out
        self._folder = out / f"{file_name(suite.stem)}-{json_hash(str(suite.resolve()))[:8]}.unfinished"

    def has(self, record: Path) -> bool:
        return self._entry(record).exists()

    def add(self, record: Path) -> None:
        write_atomically(self._entry(record), b"")

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _entry(self, record: Path) -> Path:
        return self._folder / json_hash(record.relative_to(self._out).as_posix())[:16]
