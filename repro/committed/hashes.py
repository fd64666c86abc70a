"""The hash table of what is committed: model revisions, tasks' pairs, oracles, circuit oracles and records.

`python -m truepatch.repro.committed.hashes` writes it again.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import fingerprint, json_bytes, write_atomically
from truepatch.base.user_files import read_json
from truepatch.oracle import store as oracle_store
from truepatch.oracle.circuit_store import FORMATS, SUFFIX
from truepatch.oracle.core.models import PINNED, PLANTED, resolve_model
from truepatch.records import store as record_store
from truepatch.records.documents import json_files

TABLE = Path(__file__).parents[1] / "hashes.json"

Hashes = dict[str, dict[str, str]]
"""By kind, and then by name."""

_KINDS = {
    "models": "model",
    "tasks": "task",
    "oracles": "oracle",
    "circuit_oracles": "circuit oracle",
    "records": "record",
}
_DAMAGED = "damaged"


def present_hashes() -> Hashes:
    """Taken over contents, so line endings do not matter. A record holds the hash of its .npz."""
    hashes: Hashes = {kind: {} for kind in _KINDS}
    hashes["models"] = {name: "@".join(pinned) for name, pinned in PINNED.items()}
    for name, folder in PLANTED.items():
        hashes["models"][name] = _DAMAGED
        with suppress(TruepatchError):
            hashes["models"][name] = resolve_model(folder).revision
    for manifest in sorted(oracle_store.COMMITTED.glob(f"*/*/*/{oracle_store.MANIFEST}")):
        name = manifest.parent.relative_to(oracle_store.COMMITTED).as_posix()
        hashes["tasks"][name] = hashes["oracles"][name] = _DAMAGED
        with suppress(TruepatchError):
            oracle = oracle_store.load_oracle(manifest.parent)
            hashes["tasks"][name], hashes["oracles"][name] = oracle.splits.sha256, oracle.sha256
    for path in sorted(oracle_store.COMMITTED.glob(f"*/*/*{SUFFIX}/*.json")):
        name = path.relative_to(oracle_store.COMMITTED).as_posix()
        hashes["circuit_oracles"][name] = _DAMAGED
        with suppress(TruepatchError, KeyError):
            hashes["circuit_oracles"][name] = FORMATS[path.name].read(path)["fingerprint"]
    for path in json_files(record_store.COMMITTED):
        name = path.relative_to(record_store.COMMITTED).as_posix()
        hashes["records"][name] = _DAMAGED
        with suppress(TruepatchError):
            if isinstance(document := read_json(path), dict):
                hashes["records"][name] = fingerprint(document)
    return hashes


def differences() -> Iterator[str]:
    listed, present = read_json(TABLE), present_hashes()
    for kind, word in _KINDS.items():
        for name in sorted(listed[kind].keys() | present[kind].keys()):
            if name not in present[kind]:
                problem = "is missing"
            elif name not in listed[kind]:
                problem = "is not listed"
            elif listed[kind][name] != present[kind][name]:
                problem = "has changed"
            else:
                continue
            yield f"{TABLE}: the {word} {name} {problem}. Undo that or, if it is meant, run `make hashes`."


if __name__ == "__main__":
    write_atomically(TABLE, json_bytes(present_hashes()))
