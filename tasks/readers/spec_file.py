"""An experiment saved with everything that decides its result."""

import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError
from truepatch.base.schemas import Schema
from truepatch.base.storage import json_bytes, json_hash
from truepatch.base.user_files import parse_json, read_text
from truepatch.base.version import BENCHMARK_VERSION
from truepatch.tasks.experiment import Experiment
from truepatch.tasks.task import Reading, Task

SPEC_VERSION = 1

_SCHEMA = Schema(Path(__file__).with_name("spec.schema.json"))
_PATHS = ("model", "task", "templates", "answers")
_REMEDY = "Save it again with `truepatch patch --save-spec`."


@dataclass(frozen=True)
class Spec:
    """A model, task or templates that is a path is absolute here, and relative on disk."""

    model: str
    revision: str
    task: str
    templates: str | None
    data_sha256: str
    track: str
    sites: list[str] | None
    experiment: Experiment
    reading: Reading

    def content(self, path: Path) -> bytes:
        fields = asdict(self) | self.reading.options
        del fields["reading"]
        for key in _PATHS:
            if fields.get(key) and Path(fields[key]).is_absolute():
                fields[key] = f"./{Path(os.path.relpath(fields[key], path.resolve().parent)).as_posix()}"
        return json_bytes({"spec_version": SPEC_VERSION, **fields})


def data_hash(task: Task) -> str:
    """Hash a file's pairs, whatever it is called. A built-in task's are fixed by the benchmark's version."""
    return json_hash(
        [[pair.to_json(), pair.split] for pair in task.pairs]
        or [task.plain_key or task.key, BENCHMARK_VERSION]
    )


def is_spec(text: str) -> bool:
    return bool(re.match(r"\s*+\{", text) and re.search(r'"spec_version"\s*:', text))


def read_spec(path: Path) -> Spec:
    document: Any = parse_json(text, path) if is_spec(text := read_text(path)) else None
    version = document.pop("spec_version", None) if isinstance(document, dict) else None
    if type(version) is not int:
        raise TruepatchError(f"{path}: not a spec, since it has no spec_version. {_REMEDY}")
    if version > SPEC_VERSION:
        raise TruepatchError(
            f"{path}: has spec_version {version}, and this truepatch reads up to {SPEC_VERSION}. Upgrade it."
        )
    if violation := _SCHEMA.violation(document):
        raise TruepatchError(f"{path}: {violation.key!r} is missing, unknown or of the wrong kind. {_REMEDY}")
    document = {"templates": None, "sites": None} | document
    for key in _PATHS:
        if (document.get(key) or "").startswith("./"):
            document[key] = str((path.parent / document[key]).resolve())
    try:
        reading = Reading.checked(**{key: document.pop(key) for key in asdict(Reading()) if key in document})
        return Spec(
            **document | {"experiment": Experiment.checked(**document["experiment"])}, reading=reading
        )
    except TruepatchError as error:
        raise TruepatchError(f"{path}: {error}") from error
