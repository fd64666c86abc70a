"""The gated metric in float64, one prompt at a time, with plain torch hooks on the Hugging Face model."""

from contextlib import suppress
from functools import cache, lru_cache

import torch


def child(module, *paths):
    """The first of these that the module has, or None."""
    for path in paths:
        with suppress(AttributeError):
            return module.get_submodule(path)
    return None


def blocks(model):
    return child(model.base_model, "h", "layers", "decoder.layers")


@cache
def _modules(model):
    """For each layer: the projection whose input is the heads' z, and what gives the MLP's output."""
    owners, names = (
        ("attn", "attention", "self_attn", "self_attention"),
        ("c_proj", "dense", "o_proj", "out_proj"),
    )
    return [
        (child(child(block, *owners), *names), child(block, "fc2", "mlp.dense_4h_to_h", "mlp"))
        for block in blocks(model)
    ]


def _run(model, pair, ids, edit, read=None, copies=1):
    """[copy]."""
    handles = []
    for layer, (projection, mlp) in enumerate(_modules(model)):
        handles.append(projection.register_forward_pre_hook(lambda _, x, at=layer: edit(at, "z", x[0])))
        handles.append(mlp.register_forward_hook(lambda _, __, y, at=layer: edit(at, "mlp", y)))
    logits = model(torch.tensor([ids] * copies)).logits[:, -1]
    for handle in handles:
        handle.remove()
    return (
        read(logits[0])
        if read
        else logits[:, pair.answer_ids].mean(1) - logits[:, pair.distractor_ids].mean(1)
    )


def traced(model, pair, embedded):
    """From token embeddings [position, d_model]: the metric, and each site's activation and gradient."""
    seen, handles = [], []
    for projection, mlp in _modules(model):
        handles.append(projection.register_forward_pre_hook(lambda _, x: seen.append(x[0])))
        handles.append(mlp.register_forward_hook(lambda _, __, y: seen.append(y)))
    logits = model(inputs_embeds=embedded.detach().requires_grad_()[None]).logits[0, -1]
    for handle in handles:
        handle.remove()
    value = logits[pair.answer_id] - logits[pair.distractor_id]

    def by_site(tensors):
        counts = (model.config.num_attention_heads, 1) * model.config.num_hidden_layers
        return [part for own, n in zip(tensors, counts, strict=True) for part in own[0].detach().chunk(n, -1)]

    return value.item(), by_site(seen), by_site(torch.autograd.grad(value, seen))


def embedding(model, ids):
    return model.get_input_embeddings().weight.detach()[list(ids)]


@torch.no_grad()
def lesioned(model, pair, site, value):
    """The clean metric with one site's activation replaced."""
    n_heads = model.config.num_attention_heads
    layer, head = divmod(site, n_heads + 1)

    def edit(at, kind, live):
        edited = live.clone()
        if (at, kind) == (layer, "mlp" if head == n_heads else "z"):
            (edited[0] if kind == "mlp" else edited[0].chunk(n_heads, -1)[head])[:] = value
        return edited

    return _run(model, pair, pair.clean_ids, edit).item()


def metric(model, pair, gates, base="corrupt", read=None):
    """`model` is in float64, and `gates` is [site]. `read` takes the last logits."""
    found = _gated(model, pair, gates[None], base, read)
    return found if read else found[0]


def _gated(model, pair, gates, base, read=None):
    gates = gates.double().reshape(len(gates), model.config.num_hidden_layers, -1)
    own, other = (pair.corrupt_ids, pair.clean_ids)[:: 1 if base == "corrupt" else -1]
    seen = {}
    with torch.no_grad():
        _run(model, pair, other, lambda layer, kind, value: seen.setdefault((layer, kind), value))

    def edit(layer, kind, live):
        heads, mlp = gates[:, layer, :-1], gates[:, layer, -1:]
        gate = heads.repeat_interleave(live.shape[-1] // heads.shape[1], 1) if kind == "z" else mlp
        rows, source = live.reshape(len(gates), len(own), -1), seen[layer, kind].flatten(0, -2)
        edited = rows.clone()
        for in_clean, in_corrupt in pair.alignment:
            here, there = (in_corrupt, in_clean) if base == "corrupt" else (in_clean, in_corrupt)
            edited[:, here] = torch.lerp(rows[:, here], source[there], gate)
        return edited.view_as(live)

    return _run(model, pair, own, edit, read, len(gates))


@torch.no_grad()
def metrics(model, pairs, gates, base="corrupt"):
    """[intervention, pair]."""
    return torch.stack([_gated(model, pair, gates, base) for pair in pairs], 1)


def effects(model, pairs, gates):
    corrupt, clean = (metrics(model, pairs, gates[:1] * 0, base).mean() for base in ("corrupt", "clean"))
    return (metrics(model, pairs, gates).mean(1) - corrupt) / (clean - corrupt)


def edited_logits(model, ids, edit):
    """The last token's logits. `edit(layer, stream)` may change each block's [position, d_model]."""

    def hook(layer, output):
        stream = output.clone()
        edit(layer, stream[0])
        return stream

    handles = [
        block.register_forward_hook(lambda _, __, output, at=layer: hook(at, output))
        for layer, block in enumerate(blocks(model))
    ]
    logits = model(torch.tensor([ids])).logits[0, -1]
    for handle in handles:
        handle.remove()
    return logits


def streams(model, ids):
    """[layer, position, d_model]."""
    return _streams(model, tuple(ids)).clone()


@lru_cache(maxsize=16)
@torch.no_grad()
def _streams(model, ids):
    seen = []
    edited_logits(model, ids, lambda _, stream: seen.append(stream))
    return torch.stack(seen)


def shifted_logits(model, ids, layer, position, shift):
    def edit(at, stream):
        if at == layer:
            stream[position] = stream[position] + shift

    return edited_logits(model, ids, edit)
