"""A model that is already in memory."""

import contextlib
import copy
import functools
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

import truepatch
from truepatch import Claim, TruepatchError
from truepatch.oracle.engine.loading import forget_model
from truepatch.pipeline.workspace import Workspace

SITES = "a0.h1,a1.h2<q>,m1"


@pytest.fixture
def few_pairs():
    """Enough for `patched`, with no oracle."""
    tiny.write_pairs(Path("pairs.jsonl"), tiny.random_pairs(2))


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
def test_it_gives_what_its_folder_does_and_is_left_as_it_was(few_pairs, family, as_bridge):
    model, calls = tiny.hf_model(family), []
    model.set_attn_implementation("eager" if as_bridge else "sdpa")
    model = bridge_of(model) if as_bridge else model
    given = model if as_bridge else (model, tiny.word_tokenizer())
    next(model.parameters()).grad = torch.ones_like(next(model.parameters()))
    if as_bridge:
        model.add_hook(
            lambda name: name.endswith(("hook_out", "hook_pattern")), lambda value, hook: calls.append(1)
        )
    else:
        model.get_input_embeddings().register_forward_hook(lambda _, __, value: calls.append(1) or value + 0)
    before, random_state = state_of(model.train()), torch.get_rng_state()
    found = patched(given)
    assert torch.get_rng_state().equal(random_state)
    assert state_of(model) == before
    assert calls
    assert found["effects"] == pytest.approx(patched(tiny.saved(family))["effects"], abs=1e-5)


def steer(tensor):
    """So slightly, and so early in the prompt, that the last logits hardly move."""
    return torch.cat([tensor[:, :1] + 0.002 * torch.arange(tensor.shape[-1]) % 0.01, tensor[:, 1:]], 1)


class Steered(torch.nn.Linear):
    def forward(self, x):
        return steer(super().forward(x))


def on_one_word(model):
    word = tiny.word_tokenizer().encode(tiny.random_pairs(24)[0].clean)

    def hook(_, given, value):
        return value * 2 if given[0][0, 1:].tolist() == word else None

    return model.get_input_embeddings().register_forward_hook(hook)


def in_every_mlp(module, given, value):
    return steer(value) if type(module).__name__.endswith("MLP") else None


EDITS = {
    "hook": lambda model, mlp: mlp.register_forward_hook(lambda _, __, value: steer(value)),
    "pre-hook": lambda model, mlp: mlp.register_forward_pre_hook(lambda _, given: steer(given[0])),
    "keywords": lambda model, mlp: mlp.register_forward_pre_hook(
        lambda _, given, named: ((given[0] * 2,), named), with_kwargs=True
    ),
    "in place": lambda model, mlp: mlp.register_forward_hook(lambda _, __, v: (v.zero_(), None)[1]),
    "one shape": lambda model, mlp: mlp.register_forward_hook(lambda _, __, v: v + torch.ones(1, 5, 32)),
    "global": lambda model, mlp: torch.nn.modules.module.register_module_forward_hook(in_every_mlp),
    "forward": lambda model, mlp: setattr(
        mlp, "forward", functools.wraps(plain := mlp.forward)(lambda x: steer(plain(x)))
    ),
    "class": lambda model, mlp: setattr(mlp.down_proj, "__class__", Steered),
    "one prompt": lambda model, mlp: on_one_word(model),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_changes_its_output_is_refused(few_pairs, edit):
    model = tiny.hf_model("llama")
    given = (model, tiny.word_tokenizer())
    with EDITS[edit](model, model.model.layers[1].mlp) or contextlib.nullcontext():
        before = state_of(model)
        with pytest.raises(TruepatchError, match="make the edit in the weights"):
            patched(given)
        assert state_of(model) == before


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_hook_is_tried_on_an_oracles_prompts(study, is_stored):
    model = tiny.hf_model("llama")
    given = {"task": "pairs.jsonl", "model": (model, tiny.word_tokenizer())}
    if is_stored:
        truepatch.oracle(**given)
    model.model.norm.register_forward_hook(lambda _, __, value: value * 2 if value.shape[1] < 12 else None)
    with pytest.raises(TruepatchError, match=r"changed by a hook on model\.norm"):
        truepatch.oracle(**given)


@pytest.mark.parametrize("is_permanent", [False, True])
def test_a_bridges_hook_that_changes_its_output_is_refused(few_pairs, is_permanent):
    bridge = bridge_of(tiny.hf_model("gpt2"))
    expected = patched(bridge)["effects"]
    bridge.add_hook("blocks.0.hook_out", lambda value, hook: steer(value), is_permanent=is_permanent)
    with pytest.raises(TruepatchError, match=r"reset_hooks\(including_permanent=True\)"):
        patched(bridge)
    bridge.reset_hooks(including_permanent=True)
    assert patched(bridge)["effects"] == expected


def test_hooks_that_only_read_are_no_obstacle(few_pairs):
    model, seen = tiny.hf_model("llama"), []
    given = (model, tiny.word_tokenizer())
    expected = patched(given)["effects"]
    for read in (lambda value: value.numpy(), lambda value: value.register_hook(seen.append)):
        with model.model.norm.register_forward_hook(lambda _, __, value, read=read: seen.append(read(value))):
            assert patched(given)["effects"] == expected
    with torch.nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        assert patched(given)["effects"] == expected


def test_a_global_hook_does_not_reach_a_checkpoints_results(study):
    forget_model()
    for _ in ("before it is loaded", "and after"):
        with (
            torch.nn.modules.module.register_module_forward_hook(in_every_mlp),
            pytest.raises(TruepatchError, match="global module hook"),
        ):
            patched("tiny")
        assert patched("tiny")["effects"]


def test_its_weights_are_shared_and_name_it(few_pairs):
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
def test_its_precision_is_not_changed(few_pairs, own, dtype):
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


def test_what_cannot_be_run_as_it_is_gets_one_message(few_pairs):
    model, tokenizer = tiny.hf_model("llama"), tiny.word_tokenizer()
    shorter, scaled = copy.deepcopy(model), copy.deepcopy(model)
    del shorter.model.layers[2]
    scaled.model.layers[0].mlp.forward = lambda x: x * 5
    (compatible := bridge_of(tiny.hf_model("gpt2"))).enable_compatibility_mode(disable_warnings=True)
    sizes = {
        "d_model": 8,
        "d_head": 4,
        "n_heads": 2,
        "n_layers": 1,
        "n_ctx": 16,
        "d_vocab": 64,
        "act_fn": "gelu",
    }
    (compiled := torch.compile(model, backend="eager")).register_forward_hook(lambda *given: None)
    native = type(compatible).boot_native(sizes)
    for given, message in (
        (model, r"model=\(model, tokenizer\)"),
        ((tokenizer, model), "Cannot take"),
        ((model.model, tokenizer), "causal language model"),
        (None, "Cannot take NoneType"),
        ((shorter, tokenizer), "not as its config describes"),
        ((scaled, tokenizer), "make the edit in the weights"),
        (compatible, "enable_compatibility_mode"),
        ((compiled, tokenizer), "compiled model has a hook"),
        (native, "boot_native"),
        ((native, tokenizer), "boot_native"),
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
