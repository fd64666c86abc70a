"""Autoencoders in SAELens's format. The expected features follow the `encode` of each of its classes."""

import json
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import save_file

import truepatch
from truepatch import Subject, TruepatchError
from truepatch.methods.harness.discovery import find_method
from truepatch.methods.parts.saelens import load_autoencoders
from truepatch.oracle.core.models import resolve_model

GPT2 = resolve_model("gpt2")
VERSION_6 = {"architecture": "standard", "metadata": {"hook_name": "blocks.1.hook_resid_post"}}


def save(folder, config, **overrides):
    generator = torch.Generator().manual_seed(0)
    shapes = {"W_enc": (32, 6), "W_dec": (6, 32), "b_dec": (32,)}
    shapes |= dict.fromkeys(("b_enc", "threshold", "b_gate", "b_mag", "r_mag"), (6,))
    weights = {key: torch.randn(shape, generator=generator) for key, shape in shapes.items()} | overrides
    Path(folder).mkdir(parents=True)
    save_file(
        {key: own for key, own in weights.items() if own is not None}, f"{folder}/sae_weights.safetensors"
    )
    Path(folder, "cfg.json").write_text(json.dumps(config))
    return {key: own.double().numpy() for key, own in weights.items() if own is not None}


def top_two(z):
    return np.maximum(z, 0) * (z >= np.sort(z)[-2])


def gated(x, w):
    x = x - w["b_dec"]
    return np.maximum(x @ (w["W_enc"] * np.exp(w["r_mag"])) + w["b_mag"], 0) * (
        x @ w["W_enc"] + w["b_gate"] > 0
    )


def before(x, w):
    return (x - w["b_dec"]) @ w["W_enc"] + w["b_enc"]


def norms(w):
    return np.linalg.norm(w["W_dec"], axis=1)


@pytest.mark.parametrize(
    ("config", "encode"),
    [
        (VERSION_6, lambda x, w: np.maximum(before(x, w), 0)),
        (
            VERSION_6 | {"apply_b_dec_to_input": False},
            lambda x, w: np.maximum(x @ w["W_enc"] + w["b_enc"], 0),
        ),
        (VERSION_6 | {"architecture": "gated"}, gated),
        (VERSION_6 | {"architecture": "topk", "k": 2}, lambda x, w: top_two(before(x, w))),
        (
            VERSION_6 | {"architecture": "topk", "k": 2, "rescale_acts_by_decoder_norm": True},
            lambda x, w: top_two(before(x, w) * norms(w)) / norms(w),
        ),
        (
            VERSION_6 | {"architecture": "jumprelu"},
            lambda x, w: np.maximum(before(x, w), 0) * (before(x, w) > w["threshold"]),
        ),
        (
            {
                "hook_point": "blocks.2.hook_resid_pre",
                "activation_fn_str": "topk",
                "activation_fn_kwargs": {"k": 2},
            },
            lambda x, w: top_two(before(x, w)),
        ),
    ],
)
def test_each_architecture_encodes_as_saelens_does(config, encode):
    weights, values = save("sae", config), torch.randn(20, 32, generator=torch.Generator().manual_seed(1)) / 3
    ((layer, (dictionary, _)),) = load_autoencoders("sae", 3, 32, GPT2)[0].items()
    assert layer == 1
    np.testing.assert_allclose(
        dictionary.encode(values), [encode(x, weights) for x in values.numpy()], atol=1e-4
    )


def test_an_autoencoder_of_the_centred_stream_is_read_as_one(tiny_model):
    centring = torch.eye(32) - 1 / 32
    exact = {
        "W_enc": torch.cat([torch.eye(32), -torch.eye(32)], 1),
        "W_dec": torch.cat([centring, -centring]),
    }
    save("saes/one", VERSION_6, **exact, b_enc=torch.zeros(64), b_dec=torch.zeros(32))
    save("saes/embedding", {"hook_name": "blocks.0.hook_resid_pre"})
    model = tiny_model("neox")
    pairs = tiny.labelled_pairs(model, 8)
    subject = Subject(model, pairs, pairs, np.random.default_rng(0), "residual")
    claim = find_method("sparse-autoencoder").method(subject, weights="saes")
    assert claim.diagnostics["reconstruction_error"] < 1e-8
    assert {site.layer for site, score in zip(subject.sites, claim.scores, strict=True) if score} == {1}


@pytest.mark.parametrize(
    ("config", "weights", "message"),
    [
        ([], {}, "not an SAELens configuration"),
        ({"hook_name": "blocks.1.hook_mlp_out"}, {}, "its hook is"),
        ({"hook_name": "blocks.7.hook_resid_post"}, {}, "3 blocks"),
        (VERSION_6 | {"architecture": "transcoder"}, {}, "its architecture is"),
        (VERSION_6 | {"normalize_activations": "constant_norm_rescale"}, {}, "normalize_activations"),
        (VERSION_6 | {"architecture": "topk", "k": 99}, {}, "from 1 to 6"),
        (VERSION_6, {"W_dec": torch.zeros(6, 768)}, "meant for this model"),
        (VERSION_6, {"b_enc": None}, "no finite b_enc"),
        (VERSION_6, {"b_enc": torch.full((6,), torch.nan)}, "no finite b_enc"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(config, weights, message):
    save("sae", config, **weights)
    with pytest.raises(TruepatchError, match=message):
        load_autoencoders("sae", 3, 32, GPT2)


@pytest.mark.parametrize("nested", [False, True])
def test_an_autoencoder_of_another_model_is_refused(nested):
    for folder, name in (("own", "gpt2-small"), ("other", "pythia-160m"), ("tuned", "someone/gpt2")):
        named = {"model_name": name}
        save(folder, VERSION_6 | ({"metadata": VERSION_6["metadata"] | named} if nested else named))
    assert [*load_autoencoders("own", 3, 32, GPT2)[0]] == [1]
    for folder in ("other", "tuned"):
        with pytest.raises(TruepatchError, match=r"cfg\.json: it was trained on .*, not gpt2"):
            load_autoencoders(folder, 3, 32, GPT2)


def test_the_method_and_patch_both_refuse_it(gym):
    save("sae", VERSION_6 | {"model_name": "gpt2-small"})
    with pytest.raises(TruepatchError, match="trained on gpt2-small, not tiny"):
        truepatch.patch(**gym, sae="sae")
    result = truepatch.run("sparse-autoencoder", **gym, params={"weights": "sae"})
    assert (result["status"], "trained on gpt2-small" in result["reason"]) == ("error", True)


def test_missing_repeated_and_damaged_files_are_named():
    with pytest.raises(TruepatchError, match="has no autoencoder"):
        load_autoencoders("nowhere", 3, 32, GPT2)
    for name in "ab":
        save(f"saes/{name}", VERSION_6)
    with pytest.raises(TruepatchError, match="a second autoencoder"):
        load_autoencoders("saes", 3, 32, GPT2)
    Path("saes/a/sae_weights.safetensors").write_text("version https://git-lfs")
    with pytest.raises(TruepatchError, match="not a safetensors file"):
        load_autoencoders("saes/a", 3, 32, GPT2)
