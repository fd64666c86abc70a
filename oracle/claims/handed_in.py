"""A claim that was made elsewhere, and whether it is about an oracle's model."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from truepatch.base.errors import TruepatchError, shorten
from truepatch.oracle.claims.claim import CheckedClaim, Claim, check_claim
from truepatch.oracle.claims.stated_model import StatedModel
from truepatch.oracle.core.models import ModelRef, pinned_name
from truepatch.oracle.store import Oracle
from truepatch.records.tracks.edges import Graph

_KEY_OR_VALUE = re.compile(r"(?<=\.h)\d{1,4}(?=(?:\.[kv]|<[kv]>)\Z)")
_IS_PARALLEL = {"gpt2": False, "pythia-160m": True, "gpt2-medium": False, "pythia-410m": True}
"""The pinned models that have another's nodes. A graph names no model, and only this tells them apart."""
_ANYWAY = "To try them on this model anyway, hand in the scores without the model's name."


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
