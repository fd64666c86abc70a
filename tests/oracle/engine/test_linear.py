"""oneDNN's kernels, forced on whatever the processor, against float64."""

import copy
from collections import Counter
from pathlib import Path

import brute_edges
import brute_force
import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode
from transformers.activations import ACT2FN

from truepatch.oracle.engine.fast import weights
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.engine.shared import linear
from truepatch.oracle.engine.shared.cost import FlopCounter
from truepatch.oracle.engine.shared.linear import Linear
from truepatch.oracle.measure.circuits import CircuitRunner
from truepatch.records.tracks import EDGES, NODES

pytestmark = pytest.mark.skipif(not linear.HAS_ONEDNN, reason="this build of torch has no oneDNN")
CLOSE = {"atol": 3e-5, "rtol": 1e-4, "check_dtype": False}


@pytest.fixture
def calls(monkeypatch):
    """Send every product that can go to oneDNN there, and count the calls."""
    counts = Counter()

    def count(function):
        return lambda *arguments: counts.update([function.__name__]) or function(*arguments)

    monkeypatch.setattr(linear, "choose_kernel", lambda: "oneDNN")
    monkeypatch.setattr(linear, "_LEAST_PRODUCT", 1)
    monkeypatch.setattr(linear, "_MANY_ROWS", 8)
    for function in (linear.pack, linear.multiply_by_onednn):
        monkeypatch.setattr(linear, function.__name__, count(function))
    return counts


@pytest.mark.parametrize("activation", [None, "gelu", "gelu_new", "silu"])
@pytest.mark.parametrize("layout", ["kept", "plain", "transposed", "strided"])
def test_values_gradients_and_flops_are_those_of_the_formula(calls, layout, activation):
    x, bias, wide = 2 * torch.randn(5, 3, 20).transpose(0, 1), torch.randn(12), torch.randn(12, 30) / 4
    weight = {"transposed": wide.T[:20].contiguous().T, "strided": wide[:, :20]}.get(
        layout, wide[:, :20].clone()
    )
    own = Linear(weight, bias)
    own.keep_packed(layout == "kept")
    exact = x.double().requires_grad_()
    expected = ACT2FN[activation or "linear"](exact @ weight.double().T + bias)
    assert_close(own(x, activation), expected.detach(), **CLOSE)
    assert calls["multiply_by_onednn"] == 1
    with FlopCounter() as ours, FlopCounterMode(display=False) as theirs:
        [gradient] = torch.autograd.grad(own(x.requires_grad_(), activation).square().sum(), x)
    assert_close(gradient, torch.autograd.grad(expected.square().sum(), exact)[0], **CLOSE)
    assert ours.flops == theirs.get_total_flops() == 2 * (2 * 15 * 20 * 12)


@pytest.mark.parametrize("track", [NODES, EDGES], ids=lambda track: track.name)
@pytest.mark.parametrize("family", ["gpt2", "neox", "llama"])
def test_circuits_match_brute_force_with_the_same_bytes_and_flops_each_time(
    calls, monkeypatch, family, track
):
    model, reference = tiny.wrap(tiny.hf_model(family)), tiny.hf_model(family).double()
    pairs = model.tokenizer.tokenize_all(tiny.random_pairs(2))
    circuits = np.random.default_rng(0).random((2, CircuitRunner(model, track, pairs).n_sites)) < 0.7

    def run():
        with FlopCounter() as counter:
            return CircuitRunner(model, track, pairs).shortfalls(circuits), counter.flops

    (first, flops), (second, _) = run(), run()
    gates = torch.from_numpy(np.vstack([0 * circuits[:1], ~circuits])).double()
    if track is NODES:
        expected = brute_force.metrics(reference, pairs, gates, "clean")
    else:
        expected = brute_edges.metrics(reference, pairs, model.graph.edges, gates, "clean")
    assert_close(torch.from_numpy(first), expected[:1] - expected[1:], **CLOSE)
    assert first.tobytes() == second.tobytes()
    assert calls["pack"]
    monkeypatch.setattr(linear, "choose_kernel", lambda: "plain")
    assert run()[1] == flops


def test_a_weight_is_packed_once_and_again_after_an_edit(calls):
    own, x = Linear(torch.randn(6, 4), None), torch.randn(3, 4)
    own.keep_packed(True)
    before = own(x)
    assert own(x).equal(before)
    assert calls["pack"] == 1
    own.weight.mul_(2)
    assert_close(own(x), 2 * before)


def test_a_users_method_never_meets_or_leaves_a_stale_copy(calls):
    model = tiny.wrap(network := tiny.hf_model("llama"))
    pairs = model.tokenizer.tokenize_all(tiny.random_pairs(2))
    weight, gates = network.model.layers[-1].mlp.down_proj.weight, torch.eye(len(model.sites))[:1]

    def check():
        expected = brute_force.metrics(copy.deepcopy(network).double(), pairs, gates)
        assert_close(Patcher(model, pairs).measure(gates).patched, expected, **CLOSE)

    check()
    with model.lent():
        check()
        weight.data.mul_(4)  # which leaves its version as it was
        check()
        weight.data.div_(4)
    check()


def test_packed_copies_stay_within_their_room(calls, monkeypatch):
    monkeypatch.setattr(
        weights, "_PACKED_BYTES", 2 * tiny.model("gpt2").weights.blocks[0].mlp_in.weight.nbytes
    )
    blocks = tiny.wrap(tiny.hf_model("gpt2")).weights.blocks
    calls.clear()
    for block in blocks:
        block.mlp_out(block.mlp_in(torch.ones(1, block.mlp_in.weight.shape[1])))
    assert calls["pack"] == 2 < 2 * len(blocks)


def test_where_mkl_is_as_fast_only_a_step_of_training_is_packed(calls, monkeypatch):
    monkeypatch.setattr(linear, "choose_kernel", lambda: "packed for training")
    own = Linear(torch.randn(6, 4), None)
    own.keep_packed(True)
    own(torch.ones(3, 4))
    own(torch.ones(500, 4, requires_grad=True))
    assert not calls
    own(torch.ones(3, 4, requires_grad=True))
    assert calls == {"pack": 1, "multiply_by_onednn": 1}


@pytest.mark.parametrize(
    ("vendor", "vectors", "kernel"),
    [
        ("AuthenticAMD", "AVX512", "oneDNN"),
        ("AuthenticAMD", "AVX2", "packed for training"),
        ("GenuineIntel", "AVX512", "packed for training"),
        ("", "SVE256", "plain"),
        ("", "DEFAULT", "plain"),
    ],
)
def test_the_kernel_follows_from_the_processor(monkeypatch, vendor, vectors, kernel):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: vectors)
    monkeypatch.setattr(Path, "exists", lambda _: True)
    monkeypatch.setattr(Path, "read_text", lambda _: f"vendor_id : {vendor}")
    assert linear.choose_kernel.__wrapped__() == kernel
    monkeypatch.setattr(linear, "HAS_ONEDNN", False)
    assert linear.choose_kernel.__wrapped__() == "plain"
