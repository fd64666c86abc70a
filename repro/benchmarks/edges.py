"""The edge benchmark: a random sample of edges, each patched alone, by truepatch and by a hook loop.

The loop is the usual one: cache both runs, then for each edge add its sender's difference to its receiver's
input in one pass over a batch. Both sides pay for their unpatched runs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.base import provenance
from truepatch.base.progress import progress_bar
from truepatch.base.user_files import PathOrName
from truepatch.oracle.core.models import resolve_model
from truepatch.oracle.engine.edge_patcher import EdgePatcher
from truepatch.oracle.engine.hooks.edges import receiver_hook, separate_inputs
from truepatch.oracle.engine.hooks.runs import INPUT_HOOK, LOGITS_HOOK, head_hook, mlp_hook, node_hooks
from truepatch.oracle.engine.loading import load_model
from truepatch.oracle.engine.model import Model
from truepatch.records.tracks.edges import LOGITS, Edge
from truepatch.records.tracks.nodes import parse_node
from truepatch.repro.benchmarks.pairs import equal_length_pairs, peer_batches
from truepatch.repro.benchmarks.screening import largest_difference
from truepatch.repro.benchmarks.timing import timed
from truepatch.tasks.pair import TokenizedPair

_PAIRS = 4


def benchmark(task: PathOrName | None, model_name: str, quick: bool) -> dict[str, Any]:
    model = load_model(resolve_model(model_name))
    pairs = next(peer_batches(equal_length_pairs(model, task)))[:_PAIRS]
    sample = np.random.default_rng(0).permutation(model.graph.n_edges)[: 32 if quick else 256].tolist()
    edges, patcher = [model.graph.edges[index] for index in sample], EdgePatcher(model, pairs)
    _hook_loop(model, pairs, edges[:1])  # warms up

    # Ours is short, so it runs before and after the peer's to meet the same load on average.
    before, measured = timed(patcher.alone, sample)
    theirs, expected = timed(_hook_loop, model, pairs, edges)
    ours = (before + timed(patcher.alone, sample)[0]) / 2
    return {
        "model": model.ref.name,
        "edges": len(edges),
        "pairs": len(pairs),
        "hardware": model.hardware,
        "versions": provenance.versions(),
        "truepatch": {"seconds": ours},
        "transformer_lens": {"seconds": theirs},
        "speedup": theirs / ours,
        "largest_difference": largest_difference(measured.as_patches(), expected.numpy()),
    }


@torch.no_grad()
def _hook_loop(model: Model, pairs: Sequence[TokenizedPair], edges: Sequence[Edge]) -> Float[Tensor, "edge"]:
    bridge, graph, rows = model.bridge, model.graph, range(len(pairs))
    answers, distractors = [pair.answer_id for pair in pairs], [pair.distractor_id for pair in pairs]
    clean, corrupt = (torch.tensor([pair.ids(run) for pair in pairs]) for run in ("clean", "corrupt"))
    names = [INPUT_HOOK, *node_hooks(bridge)]
    caches = [bridge.run_with_cache(tokens, names_filter=names)[1] for tokens in (clean, corrupt)]
    change = {name: caches[0][name] - caches[1][name] for name in names}

    def difference(edge: Edge) -> Any:
        if (sender := parse_node(edge.sender)) is None:
            return change[INPUT_HOOK]
        if sender.head is None:
            return change[mlp_hook(bridge, sender.layer)]
        return (
            change[head_hook(sender.layer)][:, :, sender.head]
            @ bridge.blocks[sender.layer].attn.W_O[sender.head]
        )

    def patched(edge: Edge) -> Any:
        def add(value: Tensor, hook: Any) -> Tensor:
            value = value.clone()
            size = 1 if edge.port == "q" else graph.n_heads // graph.n_groups
            (value if edge.head is None else value[:, :, edge.head // size]).add_(difference(edge))
            return value

        name = LOGITS_HOOK if edge.port == LOGITS else receiver_hook(edge.layer, edge.port)
        logits = bridge.run_with_hooks(corrupt, fwd_hooks=[(name, add)])
        bar.update()
        return (logits[rows, -1, answers] - logits[rows, -1, distractors]).mean()

    with separate_inputs(bridge), progress_bar("Hook loop", len(edges), unit="edges") as bar:
        return torch.stack([patched(edge) for edge in edges])
