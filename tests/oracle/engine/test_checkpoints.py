"""A checkpoint is loaded whole or refused, and only once."""

import gc
import json
import weakref
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file

import truepatch
from truepatch.oracle.core.models import resolve_model
from truepatch.oracle.engine import loading

WEIGHTS = Path("llama/model.safetensors")
SPOILER = """
from truepatch import Claim, method

@method
def spoiler(subject):
    next(subject.bridge.parameters()).data.mul_(0.5)
    return Claim(circuit=["m0"])
"""


def edited(edit):
    save_file(edit(load_file(WEIGHTS)), WEIGHTS, {"format": "pt"})


def added(*keys):
    edited(lambda weights: weights | {key: torch.ones(2) for key in keys})


def renamed(old, new):
    edited(lambda weights: {key.replace(old, new, 1): value for key, value in weights.items()})


def with_adapter(*dropped):
    Path("llama/adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2}))
    save_file({"lora_A.weight": torch.ones(2, 32)}, "llama/adapter_model.safetensors")
    without(*dropped)


def without(*patterns):
    for pattern in patterns:
        for path in Path("llama").glob(pattern):
            path.unlink()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: renamed("", "_orig_mod."), "_orig_mod."),
        (lambda: renamed("", "module."), "module."),
        (lambda: renamed("v_proj.", "v_proj.base_layer."), "base_layer"),
        (lambda: edited(lambda w: {k: v for k, v in w.items() if "2.mlp.up" not in k}), "2.mlp.up_proj"),
        (lambda: edited(lambda w: w | {"model.norm.weight": torch.ones(31)}), "other shapes"),
        (lambda: edited(lambda w: w | {"model.norm.weight": torch.full((32,), torch.nan)}), "not finite"),
        (with_adapter, "adapter"),
        (lambda: with_adapter("adapter_config.json"), "adapter_model.safetensors"),
        (lambda: added("model.layers.0.self_attn.v_proj.ia3_l.default"), "adapter"),
        (lambda: added("prompt_encoder.default.embedding.weight"), "adapter"),
        (lambda: added("model.layers.1.bottleneck.down.weight"), "bottleneck"),
        (lambda: added("model.layers.1.mlp.up_proj.bias"), "up_proj.bias"),
        (lambda: added("model.embed_tokens.delta"), "embed_tokens.delta"),
        (lambda: with_adapter("config.json", "model.safetensors"), "adapter"),
        (lambda: without("tokenizer*"), "has no tokenizer"),
    ],
)
def test_a_checkpoint_that_is_not_whole_is_refused(study, cli, damage, message):
    tiny.saved("llama")
    damage()
    finished = cli("patch", task=study["task"], model="llama", sites="m0")
    assert (finished.code, finished.out) == (1, "")
    assert message in finished.err


def test_calls_on_one_model_load_it_once_and_only_the_last_model_is_kept(study, monkeypatch):
    loads, network = [], loading._load_network
    monkeypatch.setattr(
        loading, "_load_network", lambda of, *rest: loads.append(of.ref.name) or network(of, *rest)
    )
    loading.forget_model()
    truepatch.patch(**study, sites="m0")
    truepatch.run("gradient-x-input", **study)  # this builds the bridge
    truepatch.check(**study)
    first = weakref.ref(next(loading.load_model(resolve_model("tiny")).network.parameters()))
    truepatch.patch(study["task"], model=tiny.saved("llama"), sites="m0")
    gc.collect()
    assert (loads, first()) == (["tiny", "llama"], None)


def test_a_method_that_changes_the_weights_does_not_change_a_later_call(study):
    before = truepatch.patch(**study, sites="m0")["effects"]
    Path("spoiler.py").write_text(SPOILER)
    assert truepatch.run("spoiler.py", **study)["status"] == "ok"
    assert truepatch.patch(**study, sites="m0")["effects"] == before


def test_the_fast_path_does_not_build_the_bridge(study):
    loading.forget_model()
    truepatch.patch(**study)
    assert "_bridge" not in vars(loading.load_model(resolve_model("tiny")))


def test_weights_of_parts_that_are_not_run_are_left_out(study):
    plain = truepatch.patch(study["task"], model=tiny.saved("llama"))["effects"]
    extra = ("v_head.summary.weight", "model.layers.3.mlp.up_proj.weight", "model.layers.0.rotary.inv_freq")
    added(*extra)
    assert truepatch.patch(study["task"], model="llama")["effects"] == plain
