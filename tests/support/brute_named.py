"""Sites by name in float64, on any Hugging Face decoder with rotary positions, one prompt at a time.

A query, key or value is replaced as it enters attention, whatever steps made it. The other prompt's is
rotated to its new position by running that prompt at shifted positions, which changes nothing else.
"""

import re
import sys
from contextlib import ExitStack
from functools import cache
from unittest.mock import patch

import torch
from brute_force import blocks, child

_NAME = re.compile(r"(a|mix|m)(\d+)(?:\.h(\d+))?(?:<(\w+)>)?(?:@(-?\d+))?")


@torch.no_grad()
def _run(model, ids, names, edit, offset=0):
    """The last logits. `edit(name, value)` may change a site's [position, width] in place."""

    def on_output(name):
        def hook(_, __, output):
            value = (output[0] if isinstance(output, tuple) else output).clone()
            edit(name, value.view(len(ids), -1))
            return (value, *output[1:]) if isinstance(output, tuple) else value

        return hook

    def on_input(name, unit, units):
        def hook(_, inputs):
            value = inputs[0].clone()
            edit(name, value.view(len(ids), units, -1)[:, unit])
            return value

        return hook

    def on_port(name, attention, head, port, inner):
        def attend(module, *arguments, **options):
            if module is not attention:
                return inner(module, *arguments, **options)
            ports = dict(zip("qkv", (value.clone() for value in arguments[:3]), strict=True))
            if port in ports:
                edit(name, ports[port][0, head * ports[port].shape[1] // ports["q"].shape[1]])
            z, pattern = inner(module, *ports.values(), *arguments[3:], **options)
            if port == "pattern":
                edit(name, pattern[0, head])
                values = ports["v"].repeat_interleave(pattern.shape[1] // ports["v"].shape[1], 1)
                z = (pattern @ values).transpose(1, 2).contiguous()
            return z, pattern

        return attend

    with ExitStack() as hooks:
        for name in names:
            kind, layer, head, port, _ = _NAME.fullmatch(name).groups()
            block = blocks(model)[int(layer)]
            if kind == "mix":
                handle = child(block, "linear_attn", "conv", "mamba", "temporal_block").register_forward_hook(
                    on_output(name)
                )
            elif kind == "m" and child(block, "experts"):
                handle = block.post_feedforward_layernorm.register_forward_pre_hook(on_input(name, 0, 1))
            elif kind == "m":
                handle = child(block, "mlp", "feed_forward", "shared_mlp", "mlp_block").register_forward_hook(
                    on_output(name)
                )
            elif port is None:
                heads = getattr(block.self_attn, "num_heads", model.config.num_attention_heads)
                hook = on_input(name, int(head), heads)
                handle = child(block.self_attn, "o_proj", "out_proj").register_forward_pre_hook(hook)
            else:
                source = sys.modules[type(block.self_attn).__module__]
                attend = on_port(name, block.self_attn, int(head), port, source.eager_attention_forward)
                handle = patch.object(source, "eager_attention_forward", attend)
            hooks.enter_context(handle)
        positions = torch.arange(len(ids))[None] + offset
        return model(torch.tensor([ids]), position_ids=positions, use_cache=False).logits[0, -1]


@cache
def _unpatched(model, ids, names, offset=0):
    seen = {}
    return _run(model, ids, names, lambda name, value: seen.update({name: value.clone()}), offset), seen


def effects(model, pairs, names, mode="denoising"):
    """Each site's, and that of all together. `mode` is a direction, or the ablation zero or mean."""
    names, base = tuple(names), "corrupt" if mode == "denoising" else "clean"
    other = "clean" if base == "corrupt" else "corrupt"
    prompts = [pair.ids(run) for pair in pairs for run in (base, other)]

    def replacement(pair, name, here):
        if mode == "zero":
            return 0
        if mode == "mean":
            back = len(pair.clean_ids) - here
            rows = [(ids, len(ids) - back if here else 0) for ids in prompts if len(ids) > back or not here]
            return torch.stack(
                [_unpatched(model, ids, names, here - at)[1][name][at] for ids, at in rows]
            ).mean(0)
        there = pair.partners(base).get(here)
        return (
            None if there is None else _unpatched(model, pair.ids(other), names, here - there)[1][name][there]
        )

    def metric(pair, chosen):
        positions = range(len(pair.ids(base)))
        new = {(name, here): replacement(pair, name, here) for name in chosen for here in positions}

        def edit(name, value):
            for here in [positions[int(name.partition("@")[2])]] if "@" in name else positions:
                if new[name, here] is not None:
                    value[here] = new[name, here]

        return pair.contrast(_run(model, pair.ids(base), chosen, edit)).item()

    start, end = (
        sum(pair.contrast(_unpatched(model, pair.ids(run), names)[0]).item() for pair in pairs)
        for run in (base, other)
    )
    sets = {name: [name] for name in names} | {"joint": names}
    return {
        key: (sum(metric(pair, own) for pair in pairs) - start) / (end - start) for key, own in sets.items()
    }
