"""Gated edges in float64, one receiver at a time, with torch hooks on the Hugging Face model."""

from collections import defaultdict
from functools import cache
from types import SimpleNamespace

import torch
from brute_force import blocks, child


@cache
def _parts(model):
    """For each layer, its modules by their roles. A norm that it lacks is an identity."""
    kind, layers = model.config.model_type, []
    scale = getattr(model.config, "residual_multiplier", 1)
    for block in blocks(model):
        attention = child(block, "attn", "attention", "self_attn")
        fused = child(attention, "c_attn", "query_key_value", "qkv_proj")
        after = [child(block, f"post_{name}_layernorm") for name in ("attention", "feedforward")]
        before = [child(block, "ln_1", "input_layernorm"), child(block, "ln_2", "pre_feedforward_layernorm")]
        if kind not in ("gemma2", "gemma3_text", "olmo2", "olmo3"):
            before, after = [before[0], before[1] or after[0]], [None, None]
        layers.append(
            SimpleNamespace(
                block=block,
                norm=before[0].forward if before[0] else lambda x: x,
                projections=[fused or child(attention, f"{port}_proj") for port in "qkv"],
                shared_norms=[
                    child(attention, f"{port}_norm") if kind.startswith("olmo") else None for port in "qkv"
                ],
                w_o=child(attention, "c_proj", "dense", "o_proj"),
                mlp_reader=before[1] or block.mlp,
                after={
                    own: norm.forward if norm else lambda x: scale * x
                    for own, norm in zip("am", after, strict=True)
                },
            )
        )
    return layers


def _columns(model, port, head):
    """Where a head's q, k or v lies in its projection's output; None for a head that has none of its own."""
    config, index = model.config, "qkv".index(port)
    n_heads = config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // n_heads
    counts = [n_heads, *[getattr(config, "num_key_value_heads", n_heads)] * 2]
    unit, rest = divmod(head, n_heads // counts[index])
    if config.model_type in ("gpt2", "phi3"):
        unit += sum(counts[:index])
    elif config.model_type == "gpt_neox":
        unit = 3 * head + index
    return None if rest else slice(unit * size, (unit + 1) * size)


def run(model, ids, shifts=lambda receiver, sent: {}):
    """The last logits, and each sender's output. `shifts` says how a receiver sees those moved."""
    layers, n_heads = _parts(model), model.config.num_attention_heads
    sent, sums, stream, handles = {}, {}, {}, []

    def shift(receiver):
        by_sum = defaultdict(int)
        for sender, value in shifts(receiver, sent).items():
            by_sum[sender.partition(".")[0]] += value
        total = by_sum.pop("input", 0)
        for name, value in by_sum.items():
            after = layers[int(name[1:])].after[name[0]]
            total = total + after(sums[name] + value) - after(sums[name])
        return total

    def before_block(at, x):
        stream[at] = x
        if at == 0:
            sent["input"] = x[0]

    def project(at, port, output):
        output, index = output.clone(), "qkv".index(port)
        module, norm = layers[at].projections[index], layers[at].shared_norms[index]
        for head in range(n_heads):
            if columns := _columns(model, port, head):
                moved = shift(f"a{at}.h{head}<{port}>")
                if not torch.is_tensor(moved) and not norm:
                    continue  # the model has computed this head already
                own = layers[at].norm(stream[at] + moved)
                whole = norm.forward(module.forward(own)) if norm else module.forward(own)
                output[..., columns] = whole[..., columns]
        return output

    def write_heads(at, module, z):
        sums[f"a{at}"] = module.forward(z)[0]
        for head in range(n_heads):
            only = z * (torch.arange(z.shape[-1]) * n_heads // z.shape[-1] == head)
            sent[f"a{at}.h{head}"] = (module.forward(only) - module.forward(z * 0))[0]

    def write_mlp(at, output):
        sent[f"m{at}"] = sums[f"m{at}"] = output[0]

    for at, layer in enumerate(layers):
        handles += [
            layer.block.register_forward_pre_hook(lambda _, x, at=at: before_block(at, x[0])),
            *(
                (norm or module).register_forward_hook(lambda _, __, y, at=at, p=port: project(at, p, y))
                for port, module, norm in zip("qkv", layer.projections, layer.shared_norms, strict=True)
            ),
            layer.w_o.register_forward_pre_hook(lambda m, x, at=at: write_heads(at, m, x[0])),
            layer.mlp_reader.register_forward_pre_hook(lambda _, x, at=at: x[0] + shift(f"m{at}")),
            layer.block.mlp.register_forward_hook(lambda _, __, y, at=at: write_mlp(at, y)),
        ]
    final = child(model.base_model, "ln_f", "final_layer_norm", "norm")
    handles.append(final.register_forward_pre_hook(lambda _, x: x[0] + shift("logits")))
    logits = model(torch.tensor([ids])).logits[0, -1]
    for handle in handles:
        handle.remove()
    return logits, sent


@cache
@torch.no_grad()
def _unpatched(model, ids):
    return run(model, ids)[1]


def logits(model, pair, gates, base="corrupt", probes=None):
    """`gates` and `probes` map edges' names to numbers. A probe adds the sender's unpatched difference."""
    other, unpatched = (
        _unpatched(model, pair.ids(own)) for own in ("clean" if base == "corrupt" else "corrupt", base)
    )
    here, there = map(list, zip(*pair.partners(base).items(), strict=True))

    @cache
    def toward_other(sender, start):
        change = torch.zeros_like(start)
        change[here] = other[sender][there] - start[here]
        return change

    def shifts(receiver, sent):
        moved = defaultdict(int)
        for weights, start in ((gates, sent), (probes or {}, unpatched)):
            for sender in sent:
                if (weight := weights.get(f"{sender}->{receiver}")) is not None:
                    moved[sender] = moved[sender] + weight * toward_other(sender, start[sender])
        return moved

    return run(model, pair.ids(base), shifts)[0]


def metric(model, pair, gates, base="corrupt", probes=None):
    last = logits(model, pair, gates, base, probes)
    return last[pair.answer_id] - last[pair.distractor_id]


def named(edges, gates):
    values = gates.double() if gates.requires_grad else gates.tolist()
    return {edge.name: gate for edge, gate in zip(edges, values, strict=True) if gate != 0}


@torch.no_grad()
def metrics(model, pairs, edges, gates, base="corrupt"):
    """[intervention, pair]."""
    rows = [[metric(model, pair, named(edges, row), base) for pair in pairs] for row in gates]
    return torch.tensor(rows, dtype=torch.float64)
