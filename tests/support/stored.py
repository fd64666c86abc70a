"""Users' records that need no model: committed ones, changed and signed again."""

import base64
import gzip
import re
from pathlib import Path

from truepatch.base.storage import json_bytes, json_hash, sign, write_atomically
from truepatch.records.store import COMMITTED, read_record
from truepatch.records.validation import as_stored


def stored_json(path):
    """Return a record of any version as the current one stores it."""
    return as_stored(read_record(path))


def unpacked(text):
    """Return a text with the data of any page in it, which are compressed."""
    packed = re.findall(r'type="text/plain">([^<]*)', text)
    return text + "".join(gzip.decompress(base64.b64decode(data)).decode() for data in packed)


def save_signed(record, path):
    write_atomically(path, json_bytes(signed := sign(record)))
    return signed


def before_the_worst_case(record, has_errors=True):
    """Return a record's JSON as version 4 had it."""
    circuit, errors = record["scores"]["circuit"], record.pop("circuit_errors")
    for part in (circuit, circuit["replicates"]):
        part["faithfulness"] = part.pop("alone")
    del circuit["worst"], circuit["helpers_from"], errors["let_in"]
    return record | {"schema_version": 4} | ({"circuit_errors": errors} if has_errors else {})


def store_as(name, like="acdc", task="capital", parameters=None, circuit="measured", **fields):
    """Write a copy of the record of `like` under ./results as a user's own, and return it.

    `circuit` is the source of its circuit scores, or None for a record that has none.
    """
    (source,) = COMMITTED.glob(f"gpt2/{task}/nodes/{like}-??????????.json")
    record = stored_json(source) | fields
    for key in ("verifications", "circuit_errors", "upgraded_from"):
        record.pop(key, None)
    record["method"] = {
        "name": name,
        "family": "custom",
        "citation": "",
        "parameters": parameters or {},
        "source_sha256": json_hash(like if record["origin"] == "handed-in" else name),
    }
    if record["status"] != "ok":
        record |= {"scores": None, "claims": [], "cost": None}
    elif circuit is None:
        record["scores"]["circuit"], record["scores"]["reasons"]["circuit"] = None, "they were not measured"
    elif circuit == "predicted":  # of circuits that no record has measured
        record["scores"]["circuit"] |= {"source": circuit, "claim": json_hash(name), "emulator": "e" * 64}
    return save_signed(record, Path("results/records", f"{json_hash(record)[:10]}.json"))
