"""A claim that was made elsewhere, and whether it is about an oracle's model.

Models of one shape share their site names, so only the name that a file gives can tell.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from truepatch.base.errors import TruepatchError, shorten
from truepatch.base.user_files import user_path
from truepatch.oracle.claims.claim import CheckedClaim, Claim, check_claim
from truepatch.oracle.core.models import PINNED, ModelRef, pinned_name
from truepatch.oracle.store import Oracle
from truepatch.records.tracks.edges import Graph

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

_KEY_OR_VALUE = re.compile(r"(?<=\.h)\d{1,4}(?=(?:\.[kv]|<[kv]>)\Z)")
_IS_PARALLEL = {"gpt2": False, "pythia-160m": True, "gpt2-medium": False, "pythia-410m": True}
"""The pinned models that have another's nodes. A graph names no model, and only this tells them apart."""
_ANYWAY = "To try them on this model anyway, hand in the scores without the model's name."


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


@dataclass(frozen=True)
class HandedIn(Claim):
    models: frozenset[StatedModel] = frozenset()
    """Those that its file names."""
    is_parallel: bool | None = None
    """Whether its model's MLPs run beside the heads, if its file says."""
    renumber: Callable[[int, int], int] | None = None
    """Where heads share a key and a value: from its format's number for one and a group's size, to ours."""
    combine: Callable[[list[float]], float] = sum
    """How the scores of edges that then have one name become one."""

    def check_against(self, oracle: Oracle, ref: ModelRef) -> CheckedClaim:
        """Put the claim in the order of the oracle's sites. `ref` is the oracle's model."""
        for stated in sorted(self.models, key=repr):
            _require_model(stated, ref, oracle.manifest["model"]["revision"])
        is_parallel = _IS_PARALLEL.get(pinned_name(ref.source) or "")
        if None not in (is_parallel, self.is_parallel) and is_parallel != self.is_parallel:
            raise TruepatchError(
                f'its "cfg" has parallel_attn_mlp {str(self.is_parallel).lower()}, so it is not a graph of '
                f'{ref.name}. Give the --model that it is for, or correct "cfg".'
            )
        return check_claim(self.regroup(oracle.sites), oracle.sites, oracle.track)

    def regroup(self, sites: Sequence[str]) -> Claim:
        """Rename the edges into shared keys and values. Only the oracle's sites say which heads share."""
        if self.renumber is None or (graph := Graph.of(sites)) is None:
            return self
        scores = defaultdict[str, list[float]](list)
        for name, score in (self.scores or {}).items():
            scores[rename_edge(name, graph, self.renumber)].append(score)
        circuit = self.circuit and [rename_edge(str(name), graph, self.renumber) for name in self.circuit]
        return Claim({name: self.combine(own) for name, own in scores.items()} or None, circuit)


def first_of_group(head: int, size: int) -> int:
    return head - head % size


def rename_edge(name: str, graph: Graph, renumber: Callable[[int, int], int]) -> str:
    """Renumber the head that receives the edge, if it enters a key or a value."""
    return _KEY_OR_VALUE.sub(lambda head: str(renumber(int(head[0]), graph.n_heads // graph.n_groups)), name)


def _require_model(stated: StatedModel, ref: ModelRef, commit: str) -> None:
    if stated.is_at(commit):
        return
    name, own = shorten(pinned_name(stated.name) or stated.name), shorten(ref.name)
    if not stated.is_named(ref):
        raise TruepatchError(f"these scores are for {name}, not {own}. Give --model {name}. {_ANYWAY}")
    if not stated.is_on_branch(ref):
        raise TruepatchError(
            f"these scores are for {name} at {shorten(stated.revision or '', 40)}, and the oracle is of "
            f"{own} at {commit[:12]}. Give the --model and --revision that they are for. {_ANYWAY}"
        )
