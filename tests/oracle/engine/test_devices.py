"""On another device every method and every verb gives what it gives on the CPU.

`make test-gpu` runs these on CUDA, and `test_stray_tensors.py` on a pretend device.
"""

import sys
from pathlib import Path

import golden
import numpy as np
import pytest
import tiny

import truepatch
from truepatch.methods.harness.discovery import built_in_methods
from truepatch.tasks.pair import Pair

pytestmark = pytest.mark.gpu

DEVICE = "pretend" if "pretend_device" in sys.modules else "cuda"
DEVICES = ("cpu", DEVICE)


def assert_close(first, second, tolerance=1e-3):
    np.testing.assert_allclose(first, second, atol=tolerance * max(1e-3, np.abs(first).max()))


def on_pretend_device(track):
    """It is slow, so each method gets one family."""
    return "llama" if "llama" in golden.families(track) else "neox"


@pytest.fixture
def few(study):
    """Sixteen pairs of one shape, which make one batch. `study`'s make a dozen."""
    pairs = [
        Pair(clean=f"{word} ban dip", corrupt=f"{word} gal dip", answer=" fox", distractor=" gum")
        for word in tiny.WORDS[:16]
    ]
    return study | {"task": str(tiny.write_pairs(Path("few.jsonl"), pairs))}


@pytest.mark.parametrize(
    ("file", "track", "family"),
    [
        pytest.param(file, track, family, id=f"{file.method.name}-{track}-{family}")
        for file in built_in_methods()
        for track, family in golden.cases(file)
        if DEVICE == "cuda" or family == on_pretend_device(track)
    ],
)
def test_a_method_makes_its_golden_claim(file, track, family):
    outcome = golden.run(file, track, family, DEVICE)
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
        {"tolerance": 1e-5},
        {"tolerance": 1e-5, "track": "edges"},
    ],
    ids=str,
)
def test_patch_gives_the_same_effects(few, options):
    first, second = (truepatch.patch(**few, **options, device=device)["effects"] for device in DEVICES)
    assert_close(list(first.values()), list(second.values()))


@pytest.mark.parametrize(
    ("method", "track"),
    [("attribution-patching", "nodes"), ("eap-ig-inputs", "edges"), ("random-direction", "residual")],
)
def test_an_oracle_a_record_and_its_verification_are_the_same(few, method, track):
    found = []
    for device in DEVICES:
        record = truepatch.run(method, **few, track=track, device=device, out=device)
        verified = truepatch.verify(record, model="tiny", device=device, out=device)
        curve = record["scores"]["circuit"]["recovery"] if track != "residual" else []
        found.append([record["scores"]["faithfulness"]["value"], *verified["metric"].values(), *curve])
    assert record["engine"] == {"device": DEVICE}
    assert_close(*found)
    if track == "residual":
        (path,) = Path("cpu").rglob("random-direction-*.json")
        assert truepatch.repro.replay(path, model="tiny", device=DEVICE, out="cpu")["agrees"]


def test_the_other_verbs_agree(few):
    def numbers(device):
        paths = truepatch.path_patch(**few, receivers="a2.h1<v>,logits", device=device)["effects"]
        return [truepatch.check(**few, device=device)["gap"], *paths.values()]

    assert_close(*map(numbers, DEVICES))


def test_analyze_finds_the_same_circuit(study):
    pair = next(p for p in truepatch.check(**study)["pairs"] if p["clean"] > 0.1 + max(0, p["corrupt"]))
    prompt, corrupt = ("".join(pair[f"{run}_tokens"][1:]) for run in ("clean", "corrupt"))
    words = pair["answer_tokens"][0], pair["distractor_tokens"][0]
    first, second = (
        truepatch.analyze(prompt, *words, corrupt=corrupt, model="tiny", device=device) for device in DEVICES
    )
    assert first["circuit"] == second["circuit"]


def test_a_suite_runs(few):
    Path("suite.toml").write_text('models = "tiny"\ntasks = "few.jsonl"\nmethods = "attribution-patching"')
    (record,) = truepatch.repro.suite("suite.toml", device=DEVICE, out="elsewhere")
    assert record["engine"] == {"device": DEVICE}


def test_half_precision_reports_its_error(few):
    result = truepatch.patch(**few, device=DEVICE, dtype="bfloat16")
    assert 0 < result["precision"]["error"] < 1


def test_a_circuit_oracle_is_built_and_a_claim_is_measured(few, small_searches):
    truepatch.oracle(**few, circuits=True, device=DEVICE)
    record = truepatch.score(truepatch.Claim(circuit=["m0"]), **few, device=DEVICE)
    assert record["scores"]["circuit"]["source"] == "measured"
    assert record["scores"]["circuit"]["best_known"]
