"""Finer sites in float64, one prompt at a time, with plain torch hooks on the Hugging Face model."""

import sys
from contextlib import ExitStack
from functools import cache
from unittest.mock import patch

import torch
from brute_force import blocks, child


def _columns(model, port, width):
    """[head, d_head]: where a fused projection keeps that port."""
    config, every = model.config, torch.arange(width)
    heads = config.num_attention_heads
    if config.model_type in ("gpt_neox", "bloom"):
        return every.view(heads, 3, -1)[:, "qkv".index(port)]
    groups = config.num_key_value_heads if config.model_type == "phi3" else heads
    return every.view(heads + 2 * groups, -1).split([heads, groups, groups])["qkv".index(port)]


def logits(model, ids, edit):
    """[position, vocab]. `edit(layer, kind, value)` may change a [position, unit, ...] in place."""
    heads = model.config.num_attention_heads
    groups = getattr(model.config, "num_key_value_heads", heads)

    def hook(layer, kind, units):
        def apply(value):
            value = value.clone()
            rows = value.view(len(ids), -1)
            edit(layer, kind, rows.unflatten(1, (units or rows.shape[1], -1)))
            return value

        return apply

    def fused(layer, value):
        value = value.clone()
        for port in "qkv":
            columns = _columns(model, port, value.shape[-1])
            edit(layer, port, part := value[0][:, columns])
            value[0][:, columns] = part
        return value

    with ExitStack() as hooks:

        def before(module, apply):
            hooks.enter_context(module.register_forward_pre_hook(lambda _, x: apply(x[0])))

        def after(module, apply):
            hooks.enter_context(module.register_forward_hook(lambda _, __, y: apply(y)))

        attentions = [child(block, "attn", "attention", "self_attn") for block in blocks(model)]
        for layer, (block, attention) in enumerate(zip(blocks(model), attentions, strict=True)):
            if both := child(attention, "c_attn", "query_key_value", "qkv_proj"):
                after(both, lambda value, at=layer: fused(at, value))
            else:
                for port, units in zip("qkv", (heads, groups, groups), strict=True):
                    shared_norm = model.config.model_type == "olmo2" and child(attention, f"{port}_norm")
                    after(shared_norm or child(attention, f"{port}_proj"), hook(layer, port, units))
            before(child(attention, "c_proj", "dense", "o_proj"), hook(layer, "z", heads))
            before(child(block.mlp, "c_proj", "dense_4h_to_h", "down_proj"), hook(layer, "neuron", None))
            after(block.mlp, hook(layer, "mlp", 1))
            after(block, hook(layer, "block", 1))

        source = sys.modules[type(model).__module__]
        eager = source.eager_attention_forward

        def attend(module, query, key, value, *args, **kwargs):
            pattern = eager(module, query, key, value, *args, **kwargs)[1].clone()
            edit(attentions.index(module), "pattern", pattern[0].transpose(0, 1))
            return (pattern @ value.repeat_interleave(heads // groups, 1)).transpose(
                1, 2
            ).contiguous(), pattern

        hooks.enter_context(patch.object(source, "eager_attention_forward", attend))
        with torch.no_grad():
            return model(torch.tensor([ids])).logits[0]


@cache
def _unpatched(model, ids):
    seen = {}
    return logits(model, ids, lambda layer, kind, value: seen.update({(layer, kind): value.clone()})), seen


def values(model, ids):
    return _unpatched(model, ids)[1]


def patched(model, base, other, partners, sites):
    """`sites` are (layer, kind, unit, positions of the base prompt or None)."""
    if not sites:
        return _unpatched(model, base)[0]
    source = values(model, other)

    def edit(layer, kind, value):
        for *point, unit, positions in sites:
            for here, there in partners.items():
                if point == [layer, kind] and (positions is None or here in positions):
                    value[here, unit] = source[layer, kind][there, unit]

    return logits(model, base, edit)


def metrics(model, pairs, sites, base="corrupt"):
    """[pair]. A negative position counts from the end."""
    found = []
    for pair in pairs:
        own, other = (pair.corrupt_ids, pair.clean_ids)[:: 1 if base == "corrupt" else -1]
        placed = [(*site[:3], site[3] and [at + len(own) * (at < 0) for at in site[3]]) for site in sites]
        found.append(pair.contrast(patched(model, own, other, pair.partners(base), placed)[-1]))
    return torch.stack(found)


def effect(model, pairs, sites, base="corrupt"):
    start, end = (
        metrics(model, pairs, [], run).mean() for run in (base, {"clean": "corrupt"}.get(base, "clean"))
    )
    return ((metrics(model, pairs, sites, base).mean() - start) / (end - start)).item()
