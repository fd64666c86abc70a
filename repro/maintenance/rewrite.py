"""Writing a folder of committed records again in the current format, with no model.

Each table's effects go into one file, which its records share. `make data` ends with this, and
`python -m truepatch.repro.maintenance.rewrite` does it alone, after a change of the format.
"""

from pathlib import Path

from truepatch.base.storage import json_bytes, write_atomically
from truepatch.records.documents import TRIALS, json_files, pack_arrays
from truepatch.records.store import COMMITTED, find_records, read_arrays, shared_name
from truepatch.records.types import Record
from truepatch.records.validation import as_stored

_EFFECTS = ("effects", "heldout_effects")


def rewrite_records(folder: Path) -> None:
    """Write every record again, and remove the files whose content is now in others."""
    files = {path: content for record in find_records(folder) for path, content in _files_of(record).items()}
    for path, content in files.items():
        write_atomically(path, content)
    for path in [*json_files(folder), *folder.rglob("*.npz")]:
        if path not in files and not path.name.startswith(TRIALS.prefix):
            path.unlink()


def _files_of(record: Record) -> dict[Path, bytes]:
    path, arrays = record["path"], dict(read_arrays(record))
    files = {}
    if "effects" in arrays:
        shared, packed = pack_arrays({key: arrays.pop(key) for key in _EFFECTS})
        files[path.with_name(shared_name(shared))] = packed
        record["shared_arrays"] = shared
    # An .npz whose arrays are the same stays byte for byte, whatever this zlib would make of them.
    if record["arrays"] and record["arrays"]["shapes"].keys() == arrays.keys():
        files[path.with_suffix(".npz")] = path.with_suffix(".npz").read_bytes()
    elif arrays:
        record["arrays"], files[path.with_suffix(".npz")] = pack_arrays(arrays)
    else:
        record["arrays"] = None
    return files | {path: json_bytes(as_stored(record))}


if __name__ == "__main__":
    rewrite_records(COMMITTED)
