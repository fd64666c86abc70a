"""The residual track on both paths, against plain hooks on the Hugging Face model in float64."""

import random

import brute_force
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from truepatch.oracle.engine import traces
from truepatch.oracle.engine.residual_patcher import ResidualPatcher
from truepatch.oracle.engine.shared.cost import FlopCounter
from truepatch.oracle.engine.shared.prediction import Prediction, log_likelihood, logit_difference
from truepatch.oracle.engine.tracks import track_sites
from truepatch.records.tracks import RESIDUAL
from truepatch.tasks.alignment import last_tokens
from truepatch.tasks.pair import Pair, Region, other_run

REGIONS = ("before", "first", "middle", "second", "end")
CASES = [
    *((family, "tuned") for family in (*tiny.FAST_FAMILIES, "gemma2", "gemma3", "olmo2")),
    ("gpt2", "hooks"),
    ("gemma2", "hooks"),
]


def pair_and_ends(rng):
    """Regions of 0 to 2 words, and by counting words, the last token of each that can be patched."""
    words, regions, ends = {"clean": [], "corrupt": []}, [], {"clean": {}, "corrupt": {}}
    for name, pool in zip(REGIONS, [tiny.WORDS[:8], None, tiny.WORDS[:8], None, tiny.WORDS[:8]], strict=True):
        same, spans = pool and rng.choices(pool, k=rng.randint(name == "end", 2)), []
        for run, own_pool in (("clean", tiny.WORDS[8:16]), ("corrupt", tiny.WORDS[16:])):
            start = len(" ".join(words[run]))
            words[run] += same if pool else rng.choices(own_pool, k=rng.randint(name == "first", 2))
            spans.append((start, len(" ".join(words[run]))))
        regions.append(Region(name, *spans))
        if name != "before" and all(start < end for start, end in spans):
            for run in words:
                ends[run][name] = len(words[run])  # BOS is token 0
    answer, distractor = (f" {word}" for word in rng.sample(tiny.WORDS, 2))
    prompts = {run: " ".join(own) for run, own in words.items()}
    return Pair(**prompts, answer=answer, distractor=distractor, regions=tuple(regions)), ends


@pytest.fixture(params=CASES, ids="-".join)
def case(request, tiny_model):
    family, path = request.param
    model = tiny_model(family) if path == "tuned" else tiny.on_hooks(tiny_model(family))
    rng = random.Random(0)
    pairs, ends = zip(*(pair_and_ends(rng) for _ in range(4)), strict=True)
    pairs = model.tokenizer.tokenize_all(pairs)
    exact = tiny.hf_model(family).double().requires_grad_(False)
    return model, pairs, track_sites(model, RESIDUAL, pairs), ends, exact


def gated_metric(exact, pair, ends, sites, gates, base):
    other = brute_force.streams(exact, pair.ids(other_run(base)))

    def edit(layer, stream):
        for site, gate in zip(sites, gates, strict=True):
            if site.layer == layer and site.region in ends[base]:
                here, there = ends[base][site.region], ends[other_run(base)][site.region]
                live = stream[here].clone()
                stream[here] = live + gate * (other[layer, there] - live)

    logits = brute_force.edited_logits(exact, pair.ids(base), edit)
    return logits[pair.answer_id] - logits[pair.distractor_id]


@pytest.mark.parametrize("base", ["corrupt", pytest.param("clean", marks=pytest.mark.slow)])
def test_gates_match_brute_force(case, base):
    model, pairs, sites, ends, exact = case
    generator = torch.Generator().manual_seed(0)
    several = torch.rand(3, len(sites), generator=generator) * (torch.rand(3, 15, generator=generator) < 0.3)
    gates = torch.vstack([several, torch.eye(len(sites)).flip(0), torch.zeros(len(sites))])
    expected = [
        [gated_metric(exact, pair, own, sites, row, base) for pair, own in zip(pairs, ends, strict=True)]
        for row in gates
    ]
    measured = ResidualPatcher(model, pairs, sites, base).measure(gates)
    torch.testing.assert_close(measured.patched, torch.tensor(expected).float(), atol=2e-5, rtol=1e-5)
    torch.testing.assert_close(getattr(measured, base), measured.patched[-1])


def test_the_gradient_in_the_gates_matches_brute_force(case):
    model, pairs, sites, ends, exact = case
    gates = torch.stack([torch.zeros(len(sites)), torch.linspace(0, 1, len(sites))])
    measured = ResidualPatcher(model, pairs, sites).measure(gates, gradient=True)
    for row, by_pair in zip(gates.double(), measured.gradient, strict=True):
        for pair, own, gradient in zip(pairs, ends, by_pair, strict=True):
            at = row.clone().requires_grad_()
            (expected,) = torch.autograd.grad(gated_metric(exact, pair, own, sites, at, "corrupt"), at)
            torch.testing.assert_close(gradient, expected.float(), atol=2e-5, rtol=1e-5)


def test_values_shifts_and_their_gradient_match_brute_force(case):
    model, pairs, sites, ends, exact = case
    patcher = ResidualPatcher(model, pairs, sites)
    shifts = torch.randn(len(pairs), len(sites), 32, generator=torch.Generator().manual_seed(0))
    values, measured = patcher.values("corrupt"), patcher.shift(shifts, log_likelihood, gradient=True)
    for row, (pair, own) in enumerate(zip(pairs, ends, strict=True)):
        streams = brute_force.streams(exact, pair.corrupt_ids)
        for column, site in enumerate(sites):
            shift = shifts[row, column].double().requires_grad_()
            is_live, position = site.region in own["corrupt"], own["corrupt"].get(site.region, 0)
            logits = brute_force.shifted_logits(
                exact, pair.corrupt_ids, site.layer, position, shift * is_live
            )
            likelihood = logits.log_softmax(-1)[pair.answer_id]
            torch.testing.assert_close(
                (values[row, column], measured.shifted[column, row], measured.gradient[row, column]),
                (
                    streams[site.layer, position] * is_live,
                    likelihood,
                    *torch.autograd.grad(likelihood, shift),
                ),
                atol=5e-5,
                rtol=0,
                check_dtype=False,
            )


def test_batch_size_and_order_change_nothing(case):
    model, pairs, sites, *_ = case
    whole, crumbs = (
        ResidualPatcher(model, pairs, sites),
        ResidualPatcher(model, pairs[::-1], sites, budget_bytes=1),
    )
    shifts = whole.values("clean") - whole.values("corrupt")
    patched = whole.measure(torch.eye(len(sites))).patched
    assert (patched - patched[0]).abs().max() > 0.1
    for other in (
        crumbs.measure(torch.eye(len(sites))).patched.flip(1),
        crumbs.shift(shifts.flip(0), logit_difference).shifted.flip(1),
    ):
        torch.testing.assert_close(other, patched, atol=2e-5, rtol=0)


@given(seed=st.integers(0, 10_000))
def test_a_region_is_patched_at_its_last_token_unless_it_is_empty_or_unchanged(tiny_model, seed):
    pair, ends = pair_and_ends(random.Random(seed))
    tokenized = tiny_model("gpt2").tokenizer.tokenize(pair)
    assert {run: last_tokens(tokenized, run) for run in ends} == ends


@pytest.mark.parametrize(
    ("clean", "corrupt", "expected"),
    [
        ("ban can dan fan", "ban get gip dan fan", {"changed": (2, 3), "end": (4, 5)}),
        ("ban can", "ban dan", {"changed": (2, 2), "end": (2, 2)}),
        ("ban can dan", "ban dan", {"end": (3, 2)}),
    ],
)
def test_pairs_without_regions_get_changed_and_end(tiny_model, clean, corrupt, expected):
    model = tiny_model("gpt2")
    pair = model.tokenizer.tokenize(Pair(clean=clean, corrupt=corrupt, answer=" fox", distractor=" gum"))
    in_clean, in_corrupt = last_tokens(pair, "clean"), last_tokens(pair, "corrupt")
    assert {name: (in_clean[name], in_corrupt[name]) for name in in_clean} == expected
    # Two sites on one token must not patch it twice.
    measured = ResidualPatcher(model, [pair], track_sites(model, RESIDUAL, [pair])).measure(torch.ones(1, 6))
    torch.testing.assert_close(measured.patched[0], measured.clean)


def test_the_likelihood_summed_over_tiles_is_the_softmaxs():
    generator = torch.Generator().manual_seed(0)
    unembedding = torch.randn(5000, 8, generator=generator, dtype=torch.float64) + 300
    features = (9 * torch.randn(3, 2, 8, generator=generator, dtype=torch.float64)).requires_grad_()
    tiled = Prediction(features, unembedding).log_probability([7, 4999])
    plain = (features @ unembedding.T).log_softmax(-1)[:, [0, 1], [7, 4999]]
    torch.testing.assert_close(tiled, plain)
    torch.testing.assert_close(*(torch.autograd.grad(own.sum(), features) for own in (tiled, plain)))


def test_prompts_that_are_not_kept_give_the_same_values(tiny_model, monkeypatch):
    model = tiny_model("llama")
    pairs = tiny.labelled_pairs(model, 8)
    kept = ResidualPatcher(model, pairs, track_sites(model, RESIDUAL, pairs))
    monkeypatch.setattr(traces, "_KEPT_BUDGETS", 0)
    forgetful, passes = ResidualPatcher(model, pairs, track_sites(model, RESIDUAL, pairs)), []
    for patcher in (kept, forgetful):
        model.passes.forward = 0
        patcher.values("clean"), patcher.values("corrupt")
        passes.append(model.passes.forward)
    assert passes == [8, 16]
    torch.testing.assert_close(kept.values("corrupt"), forgetful.values("corrupt"))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("family", ["gpt2", "qwen2-hooks"])
def test_flops_are_counted_as_torch_counts_them(tiny_model, family, mode):
    model = tiny_model(family)
    pairs = tiny.labelled_pairs(model, 2)
    ours, theirs = FlopCounter(), FlopCounterMode(display=False)
    for counter in (ours, theirs):
        with counter, mode():
            patcher = ResidualPatcher(model, pairs, track_sites(model, RESIDUAL, pairs))
            patcher.measure(torch.eye(12), gradient=mode is torch.enable_grad)
    assert ours.flops == theirs.get_total_flops() > 0
