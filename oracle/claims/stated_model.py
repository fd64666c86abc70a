"""The model that a file says it is for. Models of one shape share their site names, so only that tells."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from truepatch.base.user_files import user_path
from truepatch.oracle.core.models import PINNED, ModelRef

_MODEL_KEY = re.compile(r"(?:pretrained|base|hf)?model(?:name|id|path|nameorpath)?|nameorpath")
"""With no case or separators."""
_IN_THE_CACHE = re.compile(r"models--([^/\\]+)[/\\]snapshots[/\\]([0-9a-f]{40})")

_ALIASES = {
    "gpt2": ("gpt2-small", "gpt2-124m"),
    "distilgpt2": ("distillgpt2", "gpt2-xs"),
    "pythia-70m": ("pythia-19m",),
    "pythia-160m": ("pythia-125m",),
    "pythia-410m": ("pythia-350m",),
    "opt-125m": ("opt-small",),
    "gpt-neo-125m": ("gpt-neo-small",),
    "qwen2.5-0.5b": ("qwen2.5",),
    "gemma-2-2b": ("gemma2",),
    "llama-3.1-8b": ("llama3", "meta-llama-3.1-8b"),
}
"""What TransformerLens, MIB and others call a model, where that is not the end of its hub id."""
_UNNAMED = ("", "custom")
"""TransformerLens calls a model custom if it was given no name."""
_HUB_ID = re.compile(r"(\w[\w.-]*)/[^/]+")
_SHORTEST_COMMIT = 7


@dataclass(frozen=True)
class StatedModel:
    name: str
    revision: str | None = None

    def is_named(self, ref: ModelRef) -> bool:
        """Tell whether the name is the model's hub id, short name, alias or folder."""
        folder = user_path(self.name)
        # os.path.isdir, unlike Path's, takes text that is too long for a path.
        if ref.is_local and not ref.loaded and "/" in self.name and os.path.isdir(folder):  # noqa: PTH112
            return str(folder.resolve()) == ref.source
        names = [ref.source, ref.loaded[0].config.name_or_path] if ref.loaded else [ref.source]
        owner, name = _split_name(self.name)
        return any(
            name == own_name and (owner == own_owner or None in (owner, own_owner))
            for own_owner, own_name in map(_split_name, names)
        )

    def is_at(self, commit: str) -> bool:
        """Tell whether the revision is that commit or hash of weights, which settles it whatever the name."""
        revision = self.revision or ""
        return len(revision) >= _SHORTEST_COMMIT and commit.startswith(revision)

    def is_on_branch(self, ref: ModelRef) -> bool:
        """Tell whether the revision, if there is one, is the branch that was asked for."""
        is_default = ref.is_local or (ref.source, ref.revision) in PINNED.values()
        return self.revision in (None, ref.revision) or (is_default and self.revision == "main")


def is_model_field(key: str) -> bool:
    return key == "revision" or bool(_MODEL_KEY.fullmatch(_squeeze(key)))


def find_models(fields: Mapping[Any, Any]) -> frozenset[StatedModel]:
    """Collect the models that these fields name, or else the nearest objects among them, such as "config"."""
    level = [fields]
    while level:
        if found := frozenset(model for part in level for model in _read_models(part)):
            return found
        level = [value for part in level for value in part.values() if isinstance(value, Mapping)]
    return frozenset()


def find_models_in_rows(header: Iterable[Any], rows: Iterable[Sequence[Any]]) -> frozenset[StatedModel]:
    """Collect the models that a table names in a column."""
    headings = [str(heading).strip().lower() for heading in header]
    places = [place for place, heading in enumerate(headings) if is_model_field(heading)]
    found = ({headings[place]: row[place] for place in places if place < len(row)} for row in rows)
    return frozenset(model for fields in found for model in _read_models(fields)) if places else frozenset()


def _read_models(fields: Mapping[Any, Any]) -> Iterator[StatedModel]:
    by_key = {str(key).strip().lower(): value for key, value in fields.items()}
    for value in (value for key, value in by_key.items() if _MODEL_KEY.fullmatch(_squeeze(key))):
        for one in value if isinstance(value, list) else [value]:  # a column has one for each row
            about = one if isinstance(one, Mapping) else {"name": one, "revision": by_key.get("revision")}
            name, revision = about.get("id") or about.get("name"), about.get("revision")
            if isinstance(name, str) and (cached := _IN_THE_CACHE.search(name)):
                name, revision = cached[1].replace("--", "/"), cached[2]
            if isinstance(name, str) and name.strip().lower() not in _UNNAMED:
                yield StatedModel(name.strip(), revision if revision and isinstance(revision, str) else None)


def _split_name(name: str) -> tuple[str | None, str]:
    """Return its owner on the hub, if that is known, and its last part in one spelling."""
    text = name.lower().replace("\\", "/").rstrip("/")
    last = _squeeze(text.rpartition("/")[2])
    last = next((_squeeze(own) for own, others in _ALIASES.items() if last in map(_squeeze, others)), last)
    if "/" not in text:
        text = next((full.lower() for short, (full, _) in PINNED.items() if _squeeze(short) == last), text)
    return (hub_id[1] if (hub_id := _HUB_ID.fullmatch(text)) else None), last


def _squeeze(name: str) -> str:
    return re.sub(r"[-_ ]", "", name)
