"""A caller's torch settings change no result, and are left as they were."""

import contextlib
from pathlib import Path

import pytest
import tiny
import torch

import truepatch
from truepatch.oracle.engine.loading import forget_model

METHOD = """
import torch
from truepatch import Claim, method
{at_import}

@method
def mine(subject):
    scores = subject.gradient(subject.gates(0.0))
    {at_the_end}
    return Claim(scores=scores)
"""


@contextlib.contextmanager
def setting(change, value, default):
    change(value)
    try:
        yield
    finally:
        change(default)


def attribute(owner, name, value):
    return setting(lambda given: setattr(owner, name, given), value, getattr(owner, name))


SETTINGS = {
    "autocast": lambda: torch.autocast("cpu"),
    "inference": torch.inference_mode,
    "no grad": torch.no_grad,
    "device block": lambda: torch.device("meta"),
    "default device": lambda: setting(torch.set_default_device, "meta", None),
    "float64": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    "bfloat16": lambda: setting(torch.set_default_dtype, torch.bfloat16, torch.float32),
    "matmul": lambda: setting(torch.set_float32_matmul_precision, "medium", "highest"),
    "tf32 flag": lambda: attribute(torch.backends.cuda.matmul, "allow_tf32", True),
    "tf32 of a backend": lambda: attribute(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    "tf32 of all": lambda: attribute(torch.backends, "fp32_precision", "tf32"),
}
ON_CUDA = {
    "autocast": lambda: torch.autocast("cuda"),
    "default device": lambda: setting(torch.set_default_device, "cuda", None),
    "device block": lambda: torch.device("cuda"),
    **{name: SETTINGS[name] for name in ("inference", "matmul", "tf32 flag", "tf32 of all")},
}


def read_settings():
    found = [torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_num_threads()]
    found += [torch.is_autocast_enabled(device) for device in ("cpu", "cuda")]
    found += [torch.empty(0).device, torch.get_default_device(), torch.get_default_dtype()]
    found += [owner.matmul.fp32_precision for owner in (torch.backends.cuda, torch.backends.mkldnn)]
    with contextlib.suppress(RuntimeError):  # it cannot be read while a backend's differs
        found.append(torch.get_float32_matmul_precision())
    return found


def measure(model, out, **options):
    """Load, patch, build an oracle, take gradients and run circuits."""
    forget_model()
    record = truepatch.run("attribution-patching", "pairs.jsonl", model=model, out=out, **options)
    assert record["status"] == "ok", record["reason"]
    return [
        *record["oracle"]["effects"],
        *record["claims"][0]["scores"],
        *record["scores"]["circuit"]["recovery"],
    ]


@pytest.fixture(scope="module")
def expected(_built_study, tmp_path_factory):
    with contextlib.chdir(_built_study):
        return measure("tiny", tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_changes_nothing_and_is_kept(study, expected, name):
    with SETTINGS[name]():
        before = read_settings()
        assert measure("tiny", "inside") == expected
        assert read_settings() == before
        with pytest.raises(truepatch.TruepatchError):
            truepatch.patch(**study, sites="m99")
        assert read_settings() == before


def test_a_callers_own_mode_still_sees_the_work(study):
    seen = set()

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.add(function)
            return function(*args, **kwargs or {})

    with torch.device("meta"), Watching():
        truepatch.patch(**study, sites="m0")
    assert torch.tensor in seen


def test_a_model_that_was_made_under_inference_mode_gives_gradients(study, expected):
    with torch.inference_mode():
        model = tiny.hf_model("gpt2")
    assert all(parameter.is_inference() for parameter in model.parameters())
    assert measure((model, tiny.word_tokenizer()), "inside") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("when", ["at_import", "at_the_end"])
def test_a_methods_settings_reach_neither_its_scoring_nor_the_caller(study, expected, when):
    change = (
        "torch.set_default_dtype(torch.bfloat16); torch.set_default_device('meta'); torch.set_num_threads(3)"
    )
    Path("mine.py").write_text(METHOD.format_map({"at_import": "", "at_the_end": "", when: change}))
    before, record = read_settings(), truepatch.run("mine.py", **study, out="inside")
    found = [
        *record["oracle"]["effects"],
        *record["claims"][0]["scores"],
        *record["scores"]["circuit"]["recovery"],
    ]
    assert found == pytest.approx(expected, abs=1e-5)
    assert read_settings() == before


@pytest.mark.gpu
@pytest.mark.parametrize("name", ON_CUDA)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_setting_of_cuda_changes_nothing_and_is_kept(study, expected, name, device):
    with ON_CUDA[name]():
        torch.rand(1, device="cuda")
        before, random_state = read_settings(), torch.cuda.get_rng_state()
        assert measure("tiny", "inside", device=device) == pytest.approx(expected, abs=1e-4)
        assert read_settings() == before
        assert torch.cuda.get_rng_state().equal(random_state)


@pytest.mark.gpu
def test_a_cuda_model_that_was_made_under_inference_mode_gives_gradients(study, expected):
    with torch.inference_mode():
        model = tiny.hf_model("gpt2").cuda()
    assert measure((model, tiny.word_tokenizer()), "inside") == pytest.approx(expected, abs=1e-4)
