import brute_force
import pytest
import tiny
import torch
from torch.testing import assert_close

from truepatch import TruepatchError
from truepatch.oracle.core.models import resolve_model
from truepatch.oracle.engine.activations import read_activations
from truepatch.oracle.engine.loading import load_model
from truepatch.oracle.engine.patcher import Patcher


def test_a_variant_that_the_fast_path_gets_wrong_falls_back(caplog):
    def variant():
        network = tiny.hf_model("llama")
        network.model.layers[1].mlp.act_fn = torch.nn.GELU()  # its configuration says SiLU
        return network

    model = tiny.wrap(variant())
    assert model.path == "hooks"
    assert "hooks path" in caplog.text
    assert_like_brute_force(model, variant())


@pytest.mark.parametrize(
    "setting", [{"scale_attn_by_inverse_layer_idx": True}, {"scale_attn_weights": False}]
)
def test_gpt2s_other_scales_of_attention_are_honoured(setting):
    assert_like_brute_force(tiny.wrap(tiny.hf_model("gpt2", **setting)), tiny.hf_model("gpt2", **setting))


def test_a_model_that_neither_path_gets_right_is_refused():
    network = tiny.hf_model("gpt2")
    network.transformer.h[1].attn.c_attn.register_forward_hook(lambda _, __, output: -output)
    with pytest.raises(TruepatchError, match="logits differ"):
        tiny.wrap(network)


def assert_like_brute_force(model, network):
    pairs, gates = model.tokenizer.tokenize_all(tiny.random_pairs(2)), torch.eye(15)
    expected = brute_force.metrics(network.double(), pairs, gates)
    assert_close(Patcher(model, pairs).measure(gates).patched.double(), expected, atol=1e-4, rtol=0)


def test_a_half_precision_checkpoint_runs_in_float32(tmp_path):
    tiny.hf_model("llama").bfloat16().save_pretrained(tmp_path / "half")
    tiny.word_tokenizer().save_pretrained(tmp_path / "half")
    model = load_model(resolve_model("half"))
    assert (model.path, model.weights.like.dtype) == ("tuned", torch.float32)


@pytest.mark.parametrize(
    ("device", "message"), [("tpu", "Choose cpu, cuda or mps"), ("cuda:99", "--device cpu")]
)
def test_a_missing_device_is_refused(device, message):
    with pytest.raises(TruepatchError, match=message):
        load_model(resolve_model("gpt2"), device)


def test_a_missing_folder_is_refused():
    with pytest.raises(TruepatchError, match=r"Cannot load the model \./absent"):
        load_model(resolve_model("./absent"))


def test_names_ids_and_revisions_resolve(study, tmp_path):
    assert resolve_model("GPT2") == resolve_model("openai-community/gpt2")
    assert resolve_model("gpt2").key == "gpt2" != resolve_model("gpt2", "step1").key
    with pytest.raises(TruepatchError, match="has no revisions"):
        resolve_model("tiny", "step1")
    before = resolve_model("tiny")
    with (tmp_path / "tiny" / "model.safetensors").open("ab") as weights:
        weights.write(b" ")
    assert resolve_model("tiny").key != before.key


@pytest.mark.parametrize("family", tiny.FAST_FAMILIES)
def test_activations_times_their_gradients_are_the_gradient_in_the_gates(tiny_model, family):
    model = tiny_model(family)
    pairs = model.tokenizer.tokenize_all(tiny.random_pairs(5))
    measured = Patcher(model, pairs).measure(torch.zeros(1, 15), gradient=True)
    runs = zip(
        read_activations(model, pairs, "clean", False),
        read_activations(model, pairs, "corrupt", True),
        strict=True,
    )
    for index, (clean, corrupt) in enumerate(runs):
        change = clean.outputs[:, clean.matched] - corrupt.outputs[:, corrupt.matched]
        product = (change * corrupt.gradients[:, corrupt.matched]).sum((1, 2))
        assert_close(product, measured.gradient[0, index], atol=1e-5, rtol=1e-4)
        assert clean.metric == pytest.approx(measured.clean[index].item(), abs=1e-5)
