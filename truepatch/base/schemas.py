"""Checking a file that a user writes against its JSON Schema."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Violation:
    where: str
    """As a JSON path."""
    key: str
    """The key that is unknown, missing or wrong."""
    rule: str
    """The schema's keyword that it breaks."""
    message: str
    known: list[str]
    """The keys that the schema has there."""


@dataclass(frozen=True)
class Schema:
    path: Path

    def violation(self, document: Any) -> Violation | None:
        """Return the most telling way in which the document breaks the schema, if there is any."""
        from jsonschema import Draft202012Validator, exceptions

        errors = list(Draft202012Validator(json.loads(self.path.read_bytes())).iter_errors(document))
        # A misspelt key also leaves the right one missing, and is the cause.
        error = exceptions.best_match([e for e in errors if e.validator == "additionalProperties"] or errors)
        if error is None:
            return None
        known = list(error.schema.get("properties", ()))
        if error.validator == "additionalProperties":
            key = next(key for key in error.instance if key not in known)
        elif error.validator == "required":
            key = next(key for key in error.validator_value if key not in error.instance)
        else:
            key = next((step for step in reversed(error.absolute_path) if isinstance(step, str)), "")
        return Violation(error.json_path, key, error.validator, error.message, known)
