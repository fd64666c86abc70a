"""On a CUDA device every method and every verb gives what it gives on the CPU. `make test-gpu` runs these."""

from pathlib import Path

import golden
import numpy as np
import pytest
import torch

import truepatch
from truepatch.methods.harness.discovery import built_in_methods

pytestmark = pytest.mark.gpu

DEVICES = ("cpu", "cuda")


def assert_close(first, second, tolerance=1e-3):
    np.testing.assert_allclose(first, second, atol=tolerance * max(1e-3, np.abs(first).max()))


@pytest.mark.parametrize(
    ("file", "track", "family"),
    [
        pytest.param(file, track, family, id=f"{file.method.name}-{track}-{family}")
        for file in built_in_methods()
        for track, family in golden.cases(file)
    ],
)
def test_a_method_makes_its_golden_claim(file, track, family):
    outcome = golden.run(file, track, family, "cuda")
    assert outcome.status != "error", outcome.reason
    assert not golden.differences(golden.output_of(outcome), golden.read(file)["claims"][f"{track}/{family}"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"track": "edges"},
        {"track": "residual"},
        {"direction": "noising", "metric": "kl"},
        {"by": "position"},
        {"ablation": "zero", "at": -1},
        {"ablation": "mean", "sites": "a1.h1,m0"},
        {"ablation": "resample"},
    ],
    ids=str,
)
def test_patch_gives_the_same_effects(study, options):
    first, second = (truepatch.patch(**study, **options, device=device)["effects"] for device in DEVICES)
    assert_close(list(first.values()), list(second.values()))


@pytest.mark.parametrize(
    ("method", "track"), [("attribution-patching", "nodes"), ("eap-ig-inputs", "edges"), ("pca", "residual")]
)
def test_an_oracle_a_record_and_its_verification_are_the_same(gym, method, track):
    found = []
    for device in DEVICES:
        record = truepatch.run(method, **gym, track=track, device=device, out=device)
        verified = truepatch.verify(record, model="tiny", device=device, out=device)
        curve = record["scores"]["circuit"]["recovery"] if track != "residual" else []
        found.append([record["scores"]["faithfulness"]["value"], *verified["metric"].values(), *curve])
    assert record["cost"]["hardware"] == torch.cuda.get_device_name()
    assert_close(*found)
    if track == "residual":
        (path,) = Path("cpu").rglob("pca-*.json")
        assert truepatch.repro.replay(path, model="tiny", device="cuda", out="cpu")["agrees"]


def test_the_other_verbs_agree(study):
    def numbers(device):
        paths = truepatch.path_patch(**study, receivers="a2.h1<v>,logits", device=device)["effects"]
        return [truepatch.check(**study, device=device)["gap"], *paths.values()]

    assert_close(*map(numbers, DEVICES))


def test_analyze_finds_the_same_circuit(study):
    pair = next(p for p in truepatch.check(**study)["pairs"] if p["clean"] > 0.1 + max(0, p["corrupt"]))
    prompt, corrupt = ("".join(pair[f"{run}_tokens"][1:]) for run in ("clean", "corrupt"))
    words = pair["answer_tokens"][0], pair["distractor_tokens"][0]
    first, second = (
        truepatch.analyze(prompt, *words, corrupt=corrupt, model="tiny", device=device) for device in DEVICES
    )
    assert first["circuit"] == second["circuit"]


def test_a_suite_runs(study):
    Path("suite.toml").write_text('models = "tiny"\ntasks = "pairs.jsonl"\nmethods = "attribution-patching"')
    (record,) = truepatch.repro.suite("suite.toml", device="cuda", out="elsewhere")
    assert record["cost"]["hardware"] == torch.cuda.get_device_name()
