"""Checking a document against a JSON Schema."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jsonschema_rs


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


class Schema:
    def __init__(self, path: Path, shared: Path | None = None) -> None:
        """It may refer to the definitions in `shared` by that file's name."""
        self.path, self._shared = path, shared

    @cached_property
    def content(self) -> dict[str, Any]:
        text = self.path.read_text(encoding="utf-8")
        if self._shared is None:
            return dict(json.loads(text))
        content = json.loads(text.replace(f'"{self._shared.name}#', '"#'))
        shared = json.loads(self._shared.read_text(encoding="utf-8"))
        return {**content, "$defs": shared["$defs"] | content.get("$defs", {})}

    @cached_property
    def _compiled(self) -> jsonschema_rs.Validator:
        return jsonschema_rs.validator_for(self.content)

    def violation(self, document: Any) -> Violation | None:
        """jsonschema has the last word. The compiled validator passes a good record fifty times as fast."""
        with suppress(ValueError):  # it takes only plain JSON, and TOML has dates
            if self._compiled.is_valid(document):
                return None
        from jsonschema import Draft202012Validator, exceptions

        errors = list(Draft202012Validator(self.content).iter_errors(document))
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
