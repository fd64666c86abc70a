"""A record's text as others may see it: with no path of the user's machine, and no message of an error.

A path gives way to a hash of itself, so that two settings that differ only in a path stay apart. An error's
message can quote the user's prompts, so only its place and kind are kept.
"""

import re
from collections.abc import Mapping
from typing import Any, TypeVar, cast

from truepatch.base.storage import json_hash
from truepatch.records.types import Parameter, Record

Part = TypeVar("Part")

_ROOT = r"""
    (?:(?<=^)|(?<=[\s"'`“‘=(\[{,;:@|+>*&]))
    (?: \w+:///                       # file:///home
      | /(?=\.?[^\W\d]|[^\s/]+/)      # but not a / b, x /2 or https://
      | (?<!:)//(?=\w+/)
      | ~[\w.-]*[/\\](?=[^\s\d]|\S+[/\\])
      | [A-Za-z]:(?:\\|/(?!/))
      | \\\\+(?=[\w.?$-]+\\)          # a Windows share
    )"""
_WORD = r"""[^\s"'`”’,;:()\[\]{}]"""
_PATH = re.compile(
    rf"""(?<=["'`“‘]){_ROOT}[^"'`”’\n]*(?=["'`”’])
    # Without quotes, it goes on past a space or a bracket as long as another separator follows soon.
    | {_ROOT} (?:[^\n"`,;:/\\=]{{0,80}}(?<!\s)[/\\]+)* {_WORD}* (?<!\.)""",
    re.VERBOSE,
)
_START = re.compile(_ROOT, re.VERBOSE)
_FAILURE = re.compile(r"([\w .-]+\.py(?:, line \d+)?)(?=: |$)(: [A-Z]\w*(?:Error|Exception|Exit)(?=: |:?$))?")
_ON_CONTROL_TASK = re.compile(r"(?<=^the method stopped on the control task) \(.*", re.DOTALL)
_WITHHELD = "its record says why"


def published(record: Record) -> Record:
    """Return a copy that is fit to publish. It equals the record if that was, and keeps its fingerprint."""
    fields: dict[str, Any] = {**record, "reason": _published_reason(record)}
    fields["method"] = record["method"] | {"parameters": published_parameters(record["method"]["parameters"])}
    for key in ("method", "model", "task", "engine", "reason", "diagnostics", "cost"):
        fields[key] = without_paths(fields[key])
    for key in ("scores", "swaps"):
        if part := fields[key]:
            fields[key] = part | {"reasons": published_reasons(part["reasons"])}
    return cast(Record, fields)


def published_parameters(parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """Return a method's parameters with no paths. A path there runs to the value's end, spaces and all."""

    def hide(value: Parameter) -> Parameter:
        if isinstance(value, str) and (found := _START.search(value)):
            return value[: found.start()] + _stand_in(value[found.start() :])
        return value

    return {without_paths(key): hide(value) for key, value in parameters.items()}


def published_reasons(reasons: Mapping[str, str]) -> dict[str, str]:
    """Return the reasons for missing scores, with no paths and no error's message."""
    return {name: without_paths(_ON_CONTROL_TASK.sub("", why)) for name, why in reasons.items()}


def without_paths(value: Part) -> Part:
    """Return text, or any JSON, with a stand-in for each absolute path in it."""
    found: Any = value
    if isinstance(value, str) and ("/" in value or "\\" in value):
        found = _PATH.sub(lambda path: _stand_in(path[0]), value)
    elif isinstance(value, dict):
        found = {without_paths(key): without_paths(item) for key, item in value.items()}
    elif isinstance(value, list):
        found = [*map(without_paths, value)]
    return cast(Part, found)


def _stand_in(path: str) -> str:
    return f"<path {json_hash(path)[:8]}>"


def _published_reason(record: Record) -> str | None:
    if record["status"] == "error":
        return found[0] if (found := _FAILURE.match(record["reason"] or "")) else _WITHHELD
    # A user's method can quote a prompt when it skips, too. Those of built-in tasks are public.
    is_private = record["method"]["version"] is None and record["task"]["kind"] != "built-in"
    return _WITHHELD if record["status"] == "skipped" and is_private else record["reason"]
