"""The manual's reference of the public API, from its signatures and docstrings."""

import importlib
import inspect
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from truepatch.api.arguments import documented_arguments
from truepatch.api.patch import oracle

_INTRODUCTION = """\
# Commands and the Python API

<!-- `make manual` writes this page from the docstrings. Edit those. -->

Each command is a function that returns what it prints with `--json`, and bad input raises `TruepatchError`.
The names here, and `truepatch.__version__`, are the public API; every other module is internal.

```python
import truepatch

record = truepatch.run("attribution-patching", task="ioi")
print(record["scores"]["faithfulness"]["value"])
```

A command's flags are its function's arguments. `--json` prints only JSON, and a flag that is given twice is
refused, except `--param` and `--group`. [Files](files.md#records) describes a record's keys.
"""
_SHARED = "These mean the same wherever an entry below does not explain them."
_FOR_METHODS = ("method", "run_as_script")


def public_api() -> dict[str, Any]:
    """Every public function, class and member of `Subject`, by its name within `truepatch`."""
    # Looked up by name, since the package's exports come from every layer, those above this one too.
    package = importlib.import_module("truepatch")
    names = sorted({*package.__all__, "list"} - {"__version__", "repro"})
    return (
        {name: oracle if name == "oracle" else getattr(package, name) for name in names}
        | {f"repro.{name}": getattr(package.repro, name) for name in package.repro.__all__}
        | {f"Subject.{name}": found for name, found in vars(package.Subject).items() if name[0] != "_"}
    )


def parameters_of(name: str, public: Any) -> list[inspect.Parameter] | None:
    """None for what users do not call: a property, or `Subject`, which the harness makes."""
    if name == "Subject" or isinstance(public, property | cached_property):
        return None
    if inspect.isclass(public) and issubclass(public, Exception):
        return None  # it takes a message, like any other
    return [parameter for key, parameter in inspect.signature(public).parameters.items() if key != "self"]


def example_of(public: Any) -> str:
    return textwrap.dedent((inspect.getdoc(public) or "").partition("\n\nExample:\n")[2])


def reference() -> str:
    def section_of(name: str, public: Any) -> str:
        if name.startswith("Subject"):
            return "What a method is given"
        if name.startswith("repro."):
            return "Reproducing"
        if name == "TruepatchError":
            return "Errors"
        return "Writing a method" if name in _FOR_METHODS or inspect.isclass(public) else "Verbs"

    titles = ("Verbs", "Reproducing", "Writing a method", "What a method is given", "Errors")
    sections: dict[str, dict[str, Any]] = {title: {} for title in titles}
    for name, public in public_api().items():
        sections[section_of(name, public)][name] = public
    uses = Counter(item for public in public_api().values() for item in documented_arguments(public).items())
    shared: dict[str, str] = {}
    for (name, text), count in uses.most_common():
        if count > 1:
            shared.setdefault(name, text)
    blocks = [_INTRODUCTION.rstrip(), "## Shared arguments", _SHARED, _listed(dict(sorted(shared.items())))]
    for title, members in sections.items():
        blocks.append(f"## {title}")
        blocks += (block for name, public in members.items() for block in _described(name, public, shared))
    return "\n\n".join(blocks) + "\n"


def _described(name: str, public: Any, shared: Mapping[str, str]) -> Iterator[str]:
    """The Markdown blocks of one entry."""
    yield f"### `{name}`"
    if (parameters := parameters_of(name, public)) is not None:
        yield textwrap.indent(_signature(name, parameters), "    ")
    docstring = inspect.getdoc(public) or ""
    yield _escaped(re.split(r"\n\n(?:Args|Attributes|Example):\n", docstring)[0])
    attributes = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", docstring.partition("\nAttributes:\n")[2], re.M)
    own = {key: text for key, text in documented_arguments(public).items() if text != shared.get(key)}
    if texts := own | dict(attributes):
        yield _listed(texts)
    if example := example_of(public):
        yield f"```python\n{example}\n```"


def _listed(texts: Mapping[str, str]) -> str:
    return "\n".join(f"- `{key}`: {_escaped(' '.join(text.split()))}" for key, text in texts.items())


def _signature(name: str, parameters: Sequence[inspect.Parameter]) -> str:
    """Names and defaults. The annotations would name internal types."""
    plain = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    called = name.replace("Subject.", "subject.") if name.startswith("Subject.") else f"truepatch.{name}"
    # A dataclass shows a default that it makes afresh as <factory>; ours are all empty dicts.
    text = f"{called}{plain}".replace("<factory>", "{}").replace("'", '"')
    return textwrap.fill(text, 100, subsequent_indent="    ", break_on_hyphens=False)


def _escaped(text: str) -> str:
    """Outside code spans, Markdown would take the <q> of an edge's name for a tag."""
    return re.sub(r"(`[^`]*`)|<", lambda found: found[1] or "&lt;", text)
