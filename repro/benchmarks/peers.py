"""The usual ways to do the benchmarks' work with TransformerLens: one hooked pass for each intervention."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from truepatch.base.progress import progress_bar
from truepatch.methods.harness.subject import Subject
from truepatch.oracle.engine.hooks.edges import receiver_hook, separate_inputs
from truepatch.oracle.engine.hooks.runs import (
    INPUT_HOOK,
    LOGITS_HOOK,
    block_hook,
    head_hook,
    hooked_logits,
    mlp_hook,
    node_hooks,
)
from truepatch.oracle.engine.model import Model
from truepatch.records.tracks.edges import LOGITS, Edge
from truepatch.records.tracks.nodes import parse_node
from truepatch.records.tracks.track import Site
from truepatch.tasks.alignment import last_tokens
from truepatch.tasks.pair import TokenizedPair
from truepatch.tasks.splits import shuffled_epochs


def on_hooks(model: Model) -> Model:
    """Return the model on the engine's hooks path, which is such a loop for any gates."""
    model.hooked()
    hooked = copy.copy(model)
    hooked.weights = None
    return hooked


def _stack_prompts(model: Model, pairs: Sequence[TokenizedPair]) -> list[Tensor]:
    return [
        torch.tensor([pair.ids(run) for pair in pairs], device=model.device) for run in ("clean", "corrupt")
    ]


def _mean_difference(logits: Float[Tensor, "pair position vocab"], pairs: Sequence[TokenizedPair]) -> Tensor:
    rows, answers, distractors = (
        range(len(pairs)),
        [p.answer_id for p in pairs],
        [p.distractor_id for p in pairs],
    )
    return (logits[rows, -1, answers] - logits[rows, -1, distractors]).mean()


@torch.no_grad()
def patch_heads(model: Model, pairs: Sequence[TokenizedPair], heads: Sequence[Site]) -> Float[Tensor, "head"]:
    """Return the mean metric with each head patched, by TransformerLens's own function."""
    import pandas as pd
    from transformer_lens.patching import get_act_patch_attn_head_out_all_pos

    clean, corrupt = _stack_prompts(model, pairs)
    _, cache = model.bridge.run_with_cache(clean, names_filter=lambda name: name.endswith("hook_z"))
    patched: Tensor = get_act_patch_attn_head_out_all_pos(
        model.bridge,
        corrupt,
        cache,
        lambda logits: _mean_difference(logits, pairs),
        index_axis_names=None,
        index_df=pd.DataFrame([(site.layer, site.head) for site in heads]),
    )
    return patched


@torch.no_grad()
def patch_edges(model: Model, pairs: Sequence[TokenizedPair], edges: Sequence[Edge]) -> Float[Tensor, "edge"]:
    """Cache both runs, and for each edge add its sender's difference to its receiver's input."""
    bridge, graph, (clean, corrupt) = model.bridge, model.graph, _stack_prompts(model, pairs)
    names = [INPUT_HOOK, *node_hooks(bridge)]
    caches = [bridge.run_with_cache(tokens, names_filter=names)[1] for tokens in (clean, corrupt)]
    change = {name: caches[0][name] - caches[1][name] for name in names}

    def difference(edge: Edge) -> Any:
        if (sender := parse_node(edge.sender)) is None:
            return change[INPUT_HOOK]
        if sender.head is None:
            return change[mlp_hook(bridge, sender.layer)]
        w_o = bridge.blocks[sender.layer].attn.W_O[sender.head]
        return change[head_hook(sender.layer)][:, :, sender.head] @ w_o

    def patch(edge: Edge) -> Tensor:
        def add(value: Tensor, hook: Any) -> Tensor:
            value = value.clone()
            size = 1 if edge.port == "q" else graph.n_heads // graph.n_groups
            (value if edge.head is None else value[:, :, edge.head // size]).add_(difference(edge))
            return value

        name = LOGITS_HOOK if edge.port == LOGITS else receiver_hook(edge.layer, edge.port)
        bar.update()
        return _mean_difference(bridge.run_with_hooks(corrupt, fwd_hooks=[(name, add)]), pairs)

    with separate_inputs(bridge), progress_bar("Hook loop", len(edges), unit="edges") as bar:
        return torch.stack([patch(edge) for edge in edges])


def train_das(
    subject: Subject, sites: Sequence[int], steps: int, batch: int, learning_rate: float
) -> Float[Tensor, "site d_model"]:
    """Train one site after another. The clean values are cached, and only the last position is unembedded."""
    from transformers import get_linear_schedule_with_warmup

    train, clean = subject.train, subject.train.values("clean")
    starts = torch.linalg.qr(torch.randn(*clean.shape[1:], 1)).Q[..., 0]
    batches = shuffled_epochs(len(train.pairs), steps * batch, subject.rng).reshape(steps, batch).tolist()

    def loss(index: int, unit: Tensor, members: list[int]) -> Tensor:
        site, pairs = subject.sites[index], [train.pairs[member] for member in members]
        places = [last_tokens(pair, "corrupt").get(str(site.region), -1) for pair in pairs]
        rows = [row for row, place in enumerate(places) if place >= 0]
        at = (torch.tensor(rows).long(), torch.tensor(places)[rows])

        def swap(stream: Tensor, hook: Any) -> Tensor:
            change, along = clean[members, index][rows].to(stream) - stream[at], unit.to(stream)
            return stream.index_put(at, (change @ along)[:, None] * along, accumulate=True)

        prompts = [pair.corrupt_ids for pair in pairs]
        logits = hooked_logits(train.bridge, prompts, [(block_hook(site.layer), swap)])
        return F.cross_entropy(logits, torch.tensor([pair.answer_id for pair in pairs], device=logits.device))

    directions = []
    for index in sites:
        weights = starts[index].clone().requires_grad_()
        optimiser = torch.optim.Adam([weights], lr=learning_rate)
        schedule = get_linear_schedule_with_warmup(optimiser, steps / 10, steps)
        for members in batches:
            optimiser.zero_grad()
            loss(index, weights / weights.norm(), members).backward()
            optimiser.step()
            schedule.step()
        directions.append(weights.detach() / weights.detach().norm())
    return torch.stack(directions)
