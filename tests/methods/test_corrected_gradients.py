"""AtP* and relevance patching, against the same ideas carried out on the Hugging Face model in float64."""

import brute_force
import pytest
import tiny
import torch
from torch.testing import assert_close

from truepatch import Skip
from truepatch.methods.harness.discovery import find_method

CLOSE = {"atol": 3e-4, "rtol": 2e-3, "check_dtype": False}


def claim_of(name, subject, **parameters):
    return find_method(name).method(subject, **parameters)


def traces(model, pair):
    return [
        brute_force.traced(model, pair, brute_force.embedding(model, ids))
        for ids in (pair.clean_ids, pair.corrupt_ids)
    ]


def changes(model, pair):
    """Each site's patch, in the corrupt prompt's positions."""
    clean, corrupt = traces(model, pair)
    source, target = map(list, zip(*pair.alignment, strict=True))
    found = [torch.zeros_like(own) for own in corrupt[1]]
    for change, a, b in zip(found, clean[1], corrupt[1], strict=True):
        change[target] = a[source] - b[target]
    return found


def first_order(model, pair):
    gradients = traces(model, pair)[1][2]
    return torch.stack([(a * g).sum() for a, g in zip(changes(model, pair), gradients, strict=True)])


@pytest.mark.parametrize("family", tiny.FAST_FAMILIES)
def test_atp_star_without_its_corrections_is_the_size_of_each_pairs_estimate(subject_of, family):
    subject, model = subject_of(family), tiny.hf_model(family).double()
    expected = torch.stack([first_order(model, pair) for pair in subject.pairs]).abs().mean(0)
    assert_close(claim_of("atp-star", subject, qk_fix=False, grad_drop=False).scores, expected, **CLOSE)


def test_grad_drop_leaves_out_one_block_at_a_time(subject_of):
    subject, total = subject_of(), 0
    for layer in range(3):
        model = tiny.hf_model("gpt2").double()
        for module in (model.transformer.h[layer].attn.resid_dropout, model.transformer.h[layer].mlp.dropout):
            module.register_forward_hook(lambda _, __, y: y.detach() + 0 * y)
        estimates = torch.stack([first_order(model, pair) for pair in subject.pairs])
        estimates[:, 5 * layer + 4] = 0  # an MLP's activation is read after the point where it is cut
        total += estimates.abs().mean(0)
    assert_close(claim_of("atp-star", subject, qk_fix=False).scores, total / 2, **CLOSE)


def test_the_query_key_fix_recomputes_each_later_softmax(subject_of):
    subject, model = subject_of().subset([0]), tiny.hf_model("gpt2").double()
    (pair,), blocks = subject.pairs, model.transformer.h
    streams, gradients = brute_force.streams(model, pair.corrupt_ids), traces(model, pair)[1][2]

    def through_softmax(layer, change):
        def projected(x):
            return blocks[layer].attn.c_attn(blocks[layer].ln_1(x)).view(-1, 3, 4, 8).permute(1, 2, 0, 3)

        query, keys, _ = projected(streams[layer - 1] + change)
        values = projected(streams[layer - 1])[2]
        z = torch.nn.functional.scaled_dot_product_attention(query, keys, values, is_causal=True)
        return (z * torch.stack(gradients[5 * layer : 5 * layer + 4])).sum().item()

    expected = first_order(model, pair)
    for site, change in enumerate(changes(model, pair)):
        layer, head = divmod(site, 5)
        written = change if head == 4 else change @ blocks[layer].attn.c_proj.weight.chunk(4)[head]
        for later in range(layer + 1, 3):
            whole, none, slight = (through_softmax(later, size * written) for size in (1, 0, 1e-7))
            expected[site] += whole - none - (slight - none) / 1e-7
    assert (expected - first_order(model, pair)).abs().max() > 0.01
    assert_close(claim_of("atp-star", subject, grad_drop=False).scores, expected.abs(), **CLOSE)


def test_atp_star_skips_a_model_that_only_hooks_can_run(subject_of):
    with pytest.raises(Skip, match="the fast path serves"):
        claim_of("atp-star", subject_of("qwen2-hooks"))


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_relevance_patching_is_the_gradient_of_a_model_with_detached_factors(subject_of, family):
    def frozen_scale(module, inputs, _):
        x = inputs[0] - inputs[0].mean(-1, keepdim=True) * (family == "gpt2")
        eps = 1e-5 if family == "gpt2" else 1e-6
        scale = (x.square().mean(-1, keepdim=True) + eps).sqrt().detach()
        return x / scale * module.weight + getattr(module, "bias", 0)

    subject, model = subject_of(family), tiny.hf_model(family).double()
    for name, module in model.named_modules():
        if "Norm" in type(module).__name__:
            module.register_forward_hook(frozen_scale)
        elif name.endswith(("mlp.act", "act_fn")):
            module.register_forward_hook(lambda _, x, y: x[0] * (y / x[0]).detach())
        elif name.endswith("down_proj"):
            module.register_forward_pre_hook(lambda _, x: (x[0] + x[0].detach()) / 2)
    expected = torch.stack([first_order(model, pair) for pair in subject.pairs]).mean(0)
    assert_close(claim_of("relevance-patching", subject).scores, expected, **CLOSE)
