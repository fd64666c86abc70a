"""The gated metric in float64, one prompt at a time, with plain torch hooks on the Hugging Face model."""

from functools import cache

import torch


def child(module, *paths):
    """The first of these that the module has, or None."""
    children = dict(module.named_modules())
    return next((children[path] for path in paths if path in children), None)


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


def _run(model, pair, ids, edit, read=None):
    handles = []
    for layer, (projection, mlp) in enumerate(_modules(model)):
        handles.append(projection.register_forward_pre_hook(lambda _, x, at=layer: edit(at, "z", x[0])))
        handles.append(mlp.register_forward_hook(lambda _, __, y, at=layer: edit(at, "mlp", y)))
    logits = model(torch.tensor([ids])).logits[0, -1]
    for handle in handles:
        handle.remove()
    return read(logits) if read else logits[pair.answer_ids].mean() - logits[pair.distractor_ids].mean()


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
    gates = gates.double().view(model.config.num_hidden_layers, -1)
    own, other = (pair.corrupt_ids, pair.clean_ids)[:: 1 if base == "corrupt" else -1]
    seen = {}
    with torch.no_grad():
        _run(model, pair, other, lambda layer, kind, value: seen.setdefault((layer, kind), value))

    def edit(layer, kind, live):
        heads = gates[layer, :-1]
        gate = heads.repeat_interleave(live.shape[-1] // len(heads)) if kind == "z" else gates[layer, -1]
        edited, source = live.clone(), seen[layer, kind].flatten(0, -2)
        rows = edited.view(-1, live.shape[-1])
        for in_clean, in_corrupt in pair.alignment:
            here, there = (in_corrupt, in_clean) if base == "corrupt" else (in_clean, in_corrupt)
            rows[here] = torch.lerp(live.flatten(0, -2)[here], source[there], gate)
        return edited

    return _run(model, pair, own, edit, read)


@torch.no_grad()
def metrics(model, pairs, gates, base="corrupt"):
    """[intervention, pair]."""
    return torch.tensor(
        [[metric(model, pair, row, base) for pair in pairs] for row in gates], dtype=torch.float64
    )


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


@torch.no_grad()
def streams(model, ids):
    """[layer, position, d_model]."""
    seen = []
    edited_logits(model, ids, lambda _, stream: seen.append(stream))
    return torch.stack(seen)


def shifted_logits(model, ids, layer, position, shift):
    def edit(at, stream):
        if at == layer:
            stream[position] = stream[position] + shift

    return edited_logits(model, ids, edit)
