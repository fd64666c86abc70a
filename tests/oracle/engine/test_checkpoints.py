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
    loads, network = [], loading._network
    monkeypatch.setattr(loading, "_network", lambda ref, *rest: loads.append(ref.name) or network(ref, *rest))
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


def test_loading_turns_tf32_off(study):
    torch.set_float32_matmul_precision("high")
    truepatch.check(**study)
    assert not torch.backends.cuda.matmul.allow_tf32
