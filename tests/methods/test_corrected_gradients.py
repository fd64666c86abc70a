"""Corrected gradients, against the same ideas carried out on the Hugging Face model in float64."""

import brute_edges
import brute_force
import numpy as np
import pytest
import tiny
import torch
import transformers
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close

from truepatch import Skip, Subject
from truepatch.methods.harness.discovery import find_method
from truepatch.methods.parts.wiring import by_site

CLOSE = {"atol": 3e-4, "rtol": 2e-3, "check_dtype": False}


def claim_of(name, subject, **parameters):
    return find_method(name).method(subject, **parameters)


def traces(model, pair):
    return [
        brute_force.traced(model, pair, brute_force.embedding(model, ids))
        for ids in (pair.clean_ids, pair.corrupt_ids)
    ]


def patches_of(model, pair, base):
    """Each site's patch and gradient, in the positions of the `base` prompt."""
    order = 1 if base == "clean" else -1
    patched, other = traces(model, pair)[::order]
    target, source = [*map(list, zip(*pair.alignment, strict=True))][::order]
    found = [torch.zeros_like(values) for values in patched[1]]
    for change, a, b in zip(found, patched[1], other[1], strict=True):
        change[target] = b[source] - a[target]
    return found, patched[2]


def first_order(model, pair):
    return torch.stack([(a * g).sum() for a, g in zip(*patches_of(model, pair, "corrupt"), strict=True)])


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
        z = scaled_dot_product_attention(query, keys, values, is_causal=True)
        return (z * torch.stack(gradients[5 * layer : 5 * layer + 4])).sum().item()

    expected = first_order(model, pair)
    for site, change in enumerate(patches_of(model, pair, "corrupt")[0]):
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


def test_the_published_atp_star_has_grad_drop_and_recomputes_the_patterns_of_queries_and_keys():
    model = tiny.model("gpt2")
    pair = next(p for p in tiny.labelled_pairs(model, 8) if len(p.clean_ids) == len(p.corrupt_ids))
    claim = claim_of("atp-star-published", Subject(model, [pair], (), np.random.default_rng(0)))
    expected = torch.zeros(4, 15, dtype=torch.float64)
    for dropped in range(3):
        network, projected = tiny.hf_model("gpt2").double(), []
        blocks = network.transformer.h
        for module in (blocks[dropped].attn.resid_dropout, blocks[dropped].mlp.dropout):
            module.register_forward_hook(lambda _, __, y: y.detach() + 0 * y)
        for block in blocks:
            block.attn.c_attn.register_forward_hook(lambda _, __, y, seen=projected: seen.append(y.detach()))
        patches, gradients = patches_of(network, pair, "clean")
        for site in (site for site in range(15) if site // 5 != dropped):
            layer, head = divmod(site, 5)
            expected[0, site] += (patches[site] * gradients[site]).sum().abs() / 2
            if head < 4:
                clean, corrupt = (
                    projected[run + layer].view(-1, 3, 4, 8)[:, :, head].unbind(1) for run in (0, 3)
                )
                z = [
                    scaled_dot_product_attention(
                        *((corrupt if one == port else clean)[one][None] for one in range(3)), is_causal=True
                    )
                    for port in (None, 0, 1, 2)
                ]
                for port in (1, 2, 3):
                    expected[port, site] += ((z[port] - z[0]) * gradients[site]).sum().abs() / 2
    found = [claim.scores, *(claim.site_diagnostics[node] for node in ("query", "key", "value"))]
    assert expected[1:].amax(1).min() > 0.005
    assert_close(torch.stack(found).nan_to_num(), expected, **CLOSE)


def under_gims_rules(family):
    """The rules written into the Hugging Face model's own attention, norms and MLPs."""

    def scaled(x, share):
        return share * x + (1 - share) * x.detach()

    def attention(module, query, key, value, *_, **__):
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
        scores = scaled(query, 1 / 4) @ scaled(key, 1 / 4).mT / query.shape[-1] ** 0.5
        scores = scores.masked_fill(torch.ones_like(scores).triu(1) > 0, -torch.inf)
        tempered = 2 * (scores / 2).softmax(-1)
        pattern = scores.softmax(-1).detach() + tempered - tempered.detach()
        return (pattern @ scaled(value, 1 / 2)).transpose(1, 2), None

    def frozen(norm, inputs, _):
        x = inputs[0] - inputs[0].mean(-1, keepdim=True) * hasattr(norm, "bias")
        eps = getattr(norm, "eps", None) or norm.variance_epsilon
        return norm.weight * x / (x.square().mean(-1, keepdim=True) + eps).sqrt().detach() + getattr(
            norm, "bias", 0
        )

    transformers.AttentionInterface.register("gim", attention)
    network = tiny.hf_model(family).double()
    network.config._attn_implementation = "gim"
    for name, module in network.named_modules():
        if "Norm" in type(module).__name__:
            module.register_forward_hook(frozen)
        elif name.endswith(("gate_proj", "up_proj")):
            module.register_forward_hook(lambda _, __, y: scaled(y, 1 / 2))
    return network


@pytest.mark.parametrize("family", ["gpt2", "neox", "llama", "qwen3"])
def test_gim_is_its_three_rules_and_a_nodes_score_is_the_sum_of_its_edges(subject_of, family):
    subject, network = subject_of(family), under_gims_rules(family)
    by_pair = [
        [(a * g).sum() for a, g in zip(*patches_of(network, pair, "clean"), strict=True)]
        for pair in subject.pairs
    ]
    expected = -torch.tensor(by_pair).mean(0) / subject.gap
    assert_close(claim_of("gim", subject).scores, expected, **CLOSE)
    on_edges = Subject(tiny.model(family), subject.pairs, (), subject.rng, "edges")
    assert_close(torch.from_numpy(by_site(subject, claim_of("gim", on_edges).scores)), expected, **CLOSE)
    assert (subject.gradient(subject.gates(0.0), base="clean") - expected).abs().max() > 0.02


@pytest.mark.parametrize(
    ("family", "track"), [("gpt2", "nodes"), ("qwen2-hooks", "nodes"), ("neox", "edges")]
)
def test_the_hessian_correction_is_the_second_term_of_each_sites_own_expansion(family, track):
    model, network = tiny.model(family), tiny.hf_model(family).double()
    subject = Subject(model, tiny.pairs_with_a_gap(model, 2), (), np.random.default_rng(0), track)
    plain, corrected = (
        subject.gradient(subject.gates(0.0)),
        claim_of("hvp-attribution", subject, edges=4).scores,
    )
    chosen = plain.abs().topk(4 if track == "edges" else len(plain)).indices

    def metric(step):
        gates = step * torch.eye(len(plain), dtype=torch.float64)[chosen]
        edges = [subject.edges] if track == "edges" else []
        found = (brute_edges if edges else brute_force).metrics(network, subject.pairs, *edges, gates)
        return torch.as_tensor(found).mean(1) / subject.gap

    start = metric(0)
    second = (metric(0.03) + metric(-0.03) - 2 * start) / 0.03**2
    assert second.abs().max() > 0.02
    assert_close(corrected, plain.index_add(0, chosen, second.float() / 2), atol=3e-3, rtol=0.02)
    in_parts = claim_of("hvp-attribution", subject, edges=4, segments=12).scores[chosen]
    assert_close(in_parts, (metric(1) - start).float(), atol=0.01, rtol=0)


def test_eap_gp_takes_unit_steps_toward_the_corrupt_logits_and_averages_the_gradient_there():
    model, network = tiny.model("gpt2"), tiny.hf_model("gpt2").double()
    subject = Subject(model, tiny.pairs_with_a_gap(model, 3), (), np.random.default_rng(0), "edges")
    expected = 0
    for pair in subject.pairs:
        point, patches = brute_force.embedding(network, pair.clean_ids), patches_of(network, pair, "clean")[0]
        target = network(torch.tensor([pair.corrupt_ids])).logits[0, -1].detach()
        for _ in range(2):
            point = point.detach().requires_grad_()
            apart = network(inputs_embeds=point.view(1, -1, 32)).logits[0, -1] - target
            (slope,) = torch.autograd.grad((apart - apart.mean()).square().sum(), point)
            point = (point - slope / slope.norm()).detach()
            gradients = brute_force.traced(network, pair, point)[2]
            expected -= torch.stack([(a * g).sum() for a, g in zip(patches, gradients, strict=True)])
    nodes = Subject(model, subject.pairs, (), subject.rng)
    found = by_site(nodes, claim_of("eap-gp", subject, steps=2).scores)
    assert_close(torch.from_numpy(found), expected.detach() / 6 / subject.gap, **CLOSE)
