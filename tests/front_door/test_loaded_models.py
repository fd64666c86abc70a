"""A model that is already in memory, and a method that has no file."""

import copy
import functools
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

import truepatch
from truepatch import Claim, TruepatchError
from truepatch.methods.harness.identity import function_hash
from truepatch.workspace import Workspace

SITES = "a0.h1,a1.h2<q>,m1"


def bridge_of(model):
    from transformer_lens.model_bridge import TransformerBridge

    model.config.architectures = [type(model).__name__]
    return TransformerBridge.boot_transformers("tiny", hf_model=model, tokenizer=tiny.word_tokenizer())


def patched(model, **options):
    return truepatch.patch("pairs.jsonl", model=model, sites=SITES, **options)


def state_of(model):
    return (
        {
            name: (p.data_ptr(), p.dtype, p.requires_grad, p.sum().item())
            for name, p in model.named_parameters()
        },
        [None if p.grad is None else p.grad.sum().item() for p in model.parameters()],
        [(type(m), m.training, [*m._forward_hooks], [*m._forward_pre_hooks]) for m in model.modules()],
        getattr(model, "original_model", model).config._attn_implementation,
    )


@pytest.mark.parametrize("family", ["gpt2", "neox", "phi3", "gemma3", "granite"])
@pytest.mark.parametrize("as_bridge", [False, True])
def test_it_gives_what_its_folder_does_and_is_left_as_it_was(study, family, as_bridge, caplog):
    model, calls = tiny.hf_model(family), []
    model.set_attn_implementation("eager" if as_bridge else "sdpa")
    model = bridge_of(model) if as_bridge else model
    given = model if as_bridge else (model, tiny.word_tokenizer())
    next(model.parameters()).grad = torch.ones_like(next(model.parameters()))
    if as_bridge:
        model.add_hook("blocks.0.hook_out", lambda value, hook: calls.append(1) or value * 0)
    else:
        model.get_input_embeddings().register_forward_hook(lambda _, __, value: calls.append(1) or value * 0)
    before, random_state = state_of(model.train()), torch.get_rng_state()
    found = patched(given)
    assert torch.get_rng_state().equal(random_state)
    assert (state_of(model), calls) == (before, [])
    assert "hooks (1) are not applied" in caplog.text
    assert found["effects"] == pytest.approx(patched(tiny.saved(family))["effects"], abs=1e-5)


def test_its_weights_are_shared_and_name_it(study):
    model, tokenizer = tiny.hf_model("llama"), tiny.word_tokenizer()
    ours = Workspace((model, tokenizer), None, "").model.network
    assert [p.data_ptr() for p in ours.parameters()] == [p.data_ptr() for p in model.parameters()]
    first = patched((model, tokenizer))
    assert patched((copy.deepcopy(model), tokenizer))["model"] == first["model"]
    model.model.layers[0].self_attn.o_proj.weight.data[:, 8:16] = 0
    edited = patched((model, tokenizer))
    assert edited["model"] != first["model"]
    assert abs(edited["effects"]["a0.h1"]) < 1e-5 < abs(first["effects"]["a0.h1"])


@pytest.mark.parametrize("family", ["gpt2", "neox", "phi3", "llama", "bloom"])
def test_an_edit_through_a_bridge_is_what_is_run(family):
    bridge, ids = bridge_of(tiny.hf_model(family)), torch.tensor([[0, 5, 9, 7]])
    before = bridge(ids)
    bridge.blocks[0].attn.v.original_component.weight.data[:8] *= -1
    bridge.blocks[1].mlp.submodules["in"].original_component.weight.data[3] = 0
    ours = Workspace(bridge, None, "").model.network(ids).logits
    assert (ours - bridge(ids)).abs().max() < 1e-4 < (ours - before).abs().max()


@pytest.mark.parametrize(
    ("own", "dtype"), [("bfloat16", "float32"), ("float32", "bfloat16"), ("bfloat16",) * 2]
)
def test_its_precision_is_not_changed(study, own, dtype):
    model = tiny.hf_model("gpt2").to(getattr(torch, own))
    before, found = state_of(model), patched((model, tiny.word_tokenizer()), dtype=dtype)
    assert state_of(model) == before
    assert ("precision" in found) == (dtype != "float32")


def test_every_verb_takes_it(study):
    given = {"model": (tiny.hf_model("gpt2"), tiny.word_tokenizer())}
    assert truepatch.check("pairs.jsonl", **given)["gap"] == pytest.approx(truepatch.check(**study)["gap"])
    record = truepatch.run("attribution-patching", "pairs.jsonl", **given)
    assert record["model"]["id"] is None
    assert truepatch.run("attribution-patching", "pairs.jsonl", **given) == record
    assert truepatch.oracle("pairs.jsonl", metric="kl", **given)["model"] == record["model"]
    assert truepatch.pairs("pairs.jsonl", **given)["model"] == record["model"]
    assert truepatch.score(["m0"], "pairs.jsonl", measure=True, **given)["scores"]["circuit"]
    assert truepatch.verify(record, **given)["named"]
    assert truepatch.path_patch("pairs.jsonl", receivers="m2", **given)["effects"]
    assert {row["model"] for row in truepatch.leaderboard(**given)} == {record["model"]["name"]}
    assert truepatch.audit(**given)["gradients"]
    assert "m0->m1" in Path(truepatch.export(record, **given)["path"]).read_text()
    with pytest.raises(TruepatchError, match="Save the model"):
        patched(given["model"], save_spec="spec.json")


def test_what_cannot_be_run_as_it_is_gets_one_message(study):
    model, tokenizer = tiny.hf_model("llama"), tiny.word_tokenizer()
    shorter, scaled = copy.deepcopy(model), copy.deepcopy(model)
    del shorter.model.layers[2]
    scaled.model.layers[0].mlp.forward = lambda x: x * 5
    (compatible := bridge_of(tiny.hf_model("gpt2"))).enable_compatibility_mode(disable_warnings=True)
    for given, message in (
        (model, r"model=\(model, tokenizer\)"),
        ((tokenizer, model), "Cannot take"),
        ((model.model, tokenizer), "causal language model"),
        (None, "Cannot take NoneType"),
        ((shorter, tokenizer), "not as its config describes"),
        ((scaled, tokenizer), "make the edit in the weights"),
        (compatible, "enable_compatibility_mode"),
    ):
        with pytest.raises(TruepatchError, match=message):
            patched(given)


def test_a_method_cannot_change_its_weights(study):
    model = tiny.hf_model("gpt2")
    before, given = state_of(model), (model, tiny.word_tokenizer())

    @truepatch.method
    def vandal(subject):
        subject.bridge.blocks[0].mlp.out.original_component.weight.data.zero_()
        return Claim(scores=np.arange(len(subject.sites)))

    @truepatch.method
    def past_the_harness(subject):
        model.transformer.h[0].mlp.c_fc.weight.data.zero_()
        return Claim(circuit=["m0"])

    found = truepatch.run(vandal, "pairs.jsonl", model=given)["scores"]["circuit"]
    assert state_of(model) == before
    assert (
        found["recovery"]
        == truepatch.score(np.arange(15), **study, measure=True)["scores"]["circuit"]["recovery"]
    )
    with pytest.raises(TruepatchError, match="changed the loaded model"):
        truepatch.run(past_the_harness, "pairs.jsonl", model=given)


CELL = """
import numpy as np, torch, truepatch
AT, weights = 0.5, {"of": np.ones(15)}
def point(subject): return subject.gates(AT)
@truepatch.method
def half_way(subject, scale=1.0):
    '''A gradient.'''
    return truepatch.Claim(scores=scale * subject.gradient(point(subject)) * torch.tensor(weights["of"]))
"""


def cell(text, name="<cell>"):
    exec(compile(text, name, "exec"), names := {"__name__": "__main__"})
    return names


def test_a_cells_method_is_run_again_only_if_it_or_what_it_reads_has_changed(study):
    first = truepatch.run(cell(CELL)["half_way"], **study)
    assert (first["method"]["name"], first["method"]["summary"]) == ("half-way", "A gradient.")
    assert truepatch.run(cell(f"\n\n{CELL}", "<later cell>")["half_way"], **study) == first
    for edit in ("AT = 0.0", "weights['of'][3] = 0", "def point(subject): return subject.gates(1)"):
        assert truepatch.run(cell(CELL + edit)["half_way"], **study)["claims"] != first["claims"]
    failed = truepatch.run(cell(CELL + "AT = 'x'")["half_way"], **study)
    assert failed["reason"].startswith("<cell>, line 4: ValueError")
    with pytest.raises(TruepatchError, match=r"marked with @truepatch\.method"):
        truepatch.run(lambda subject: None, **study)


@pytest.mark.parametrize("state", [torch.nn.Linear(1, 1), functools.partial(abs, 1), [].append, tiny])
def test_a_function_that_reads_unknown_state_never_has_the_same_hash(state):
    assert function_hash(lambda: state) != function_hash(lambda: state)
