import brute_force
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from truepatch.oracle.engine.patcher import Patcher
from truepatch.tasks.pair import Pair, Region

N_SITES = 15
CLOSE = {"atol": 2e-5, "rtol": 1e-4, "check_dtype": False}

AWKWARD = [
    Pair(clean="ban cet", corrupt="ban cet dip", answer=" fox", distractor=" gum"),  # one begins the other
    Pair(clean="ban", corrupt="cet dip fox", answer=" fox", distractor=" gum"),  # nothing shared but BOS
    Pair(clean="ban cet dip", corrupt="ban cet fox", answer=" fox", distractor=" gum"),  # last token only
    Pair(  # a region that is empty on one side, then one of unequal length
        clean="ban cet dip fox gum",
        corrupt="ban dip can cip gum",
        answer=" fox",
        distractor=" gum",
        regions=(Region("a", (4, 7), (3, 3)), Region("b", (12, 15), (8, 15))),
    ),
]


def some_gates(seed=0):
    """Every site alone, none, all, sparse sets and fractions."""
    generator = torch.Generator().manual_seed(seed)
    fractions = torch.rand(8, N_SITES, generator=generator)
    sparse = fractions * (torch.rand(8, N_SITES, generator=generator) < 0.2)
    return torch.vstack(
        [fractions[:2], torch.eye(N_SITES), torch.zeros(N_SITES), torch.ones(N_SITES), sparse]
    )


def pairs_for(model, count=4, seed=0):
    return model.tokenizer.tokenize_all(tiny.random_pairs(count, seed) + AWKWARD)


@pytest.mark.parametrize("base", ["corrupt", pytest.param("clean", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "family", [*tiny.FAST_FAMILIES, *tiny.NEWER_FAMILIES, *tiny.HOOKED_FAMILIES, "gemma2-hooks"]
)
def test_metric_matches_brute_force(tiny_model, family, base):
    model = tiny_model(family)
    assert model.path == ("tuned" if family in tiny.FAST_FAMILIES + tiny.NEWER_FAMILIES else "hooks")
    pairs, gates, reference = pairs_for(model), some_gates(), tiny.hf_model(family).double()
    measured = Patcher(model, pairs, base).measure(gates)
    assert_close(measured.patched, brute_force.metrics(reference, pairs, gates, base), **CLOSE)
    for run in ("clean", "corrupt"):
        assert_close(
            getattr(measured, run), brute_force.metrics(reference, pairs, gates[:1] * 0, run)[0], **CLOSE
        )


@pytest.mark.parametrize("family", tiny.FAST_FAMILIES)
@settings(max_examples=5)
@given(seed=st.integers(0, 10_000), base=st.sampled_from(["clean", "corrupt"]), gradient=st.booleans())
def test_tuned_path_matches_transformer_lens_hooks(tiny_model, family, seed, base, gradient):
    model = tiny_model(family)
    pairs, gates = pairs_for(model, seed=seed), some_gates(seed)
    tuned, hooked = (
        Patcher(m, pairs, base).measure(gates, gradient=gradient) for m in (model, tiny.on_hooks(model))
    )
    assert_close(vars(tuned), vars(hooked), **CLOSE)


@pytest.mark.parametrize("family", [*tiny.FAST_FAMILIES, "gemma2", "olmo2"])
def test_gradient_matches_autograd_through_brute_force(tiny_model, family):
    model, reference = tiny_model(family), tiny.hf_model(family).double()
    pairs, gates = pairs_for(model), some_gates()[[0, 17]]
    expected = [
        [torch.autograd.grad(brute_force.metric(reference, pair, row), row)[0] for pair in pairs]
        for row in gates.clone().requires_grad_()
    ]
    measured = Patcher(model, pairs).measure(gates, gradient=True)
    assert_close(measured.gradient, torch.stack([torch.stack(row) for row in expected]), **CLOSE)


@pytest.mark.parametrize("path", [lambda model: model, tiny.on_hooks], ids=["tuned", "hooks"])
@pytest.mark.parametrize("budget", [1, 100_000])
def test_batch_size_and_order_change_nothing(tiny_model, path, budget):
    model = path(tiny_model("llama"))
    pairs, gates = pairs_for(model, 8), some_gates()[::3]
    patcher = Patcher(model, pairs[::-1], budget_bytes=budget, kept_batches=2)
    for _ in range(2):  # the second call uses the kept batches
        assert_close(
            patcher.measure(gates.flip(0)).patched.flip(0, 1),
            Patcher(model, pairs).measure(gates).patched,
            **CLOSE,
        )


@pytest.mark.parametrize("weights_kept", [True, False], ids=["tuned", "hooks"])
def test_passes_are_counted(weights_kept):
    model = tiny.wrap(tiny.hf_model("gpt2"))
    if not weights_kept:
        model.weights = None
    pairs = pairs_for(model)
    patcher = Patcher(model, pairs, kept_batches=100)
    patcher.measure(torch.eye(N_SITES))
    patcher.measure(torch.zeros(3, N_SITES), gradient=True)
    assert (model.passes.forward, model.passes.backward) == ((2 + N_SITES + 3) * len(pairs), 3 * len(pairs))


def test_tuned_path_skips_the_shared_prefix_and_the_layers_before_a_gate(tiny_model):
    model = tiny_model("gpt2")

    def flops(prefix_words, site):
        prefix = "ban " * prefix_words
        pair = Pair(clean=prefix + "cet dip", corrupt=prefix + "fox dip", answer=" fox", distractor=" gum")
        patcher = Patcher(model, model.tokenizer.tokenize_all([pair]), kept_batches=1)
        patcher.unpatched()
        with FlopCounterMode(display=False) as counter:
            patcher.measure(torch.eye(N_SITES)[[site]])
        return counter.get_total_flops()

    assert flops(20, site=0) < 1.2 * flops(1, site=0)  # only attention grows
    assert flops(1, site=10) < flops(1, site=0) / 4


def test_huge_attention_scores_keep_their_precision():
    """Like Pythia's: large constant queries and keys in the dimensions that are not rotated."""

    def pythia_like(constant):
        model = tiny.hf_model("neox")
        for block in model.gpt_neox.layers:
            bias = block.attention.query_key_value.bias.data.view(4, 3, 8)
            weight = block.attention.query_key_value.weight.data.view(4, 3, 8, 32)
            bias[:, :2, -1], weight[:, :2, -1] = constant, 0.0
        return model

    model = tiny.wrap(pythia_like(512.0))
    pairs, gates = pairs_for(model), torch.eye(N_SITES)
    # The constant cancels in the softmax, so the model without it is the exact reference.
    expected = brute_force.metrics(pythia_like(0.0).double(), pairs, gates)
    assert (Patcher(tiny.on_hooks(model), pairs).measure(gates).patched - expected).abs().max() > 1e-3
    assert_close(Patcher(model, pairs).measure(gates).patched, expected, **CLOSE)
