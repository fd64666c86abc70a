"""The Jacobian lens's causal-swap benchmark, on a tiny model whose own answers make the corpus."""

import os
from pathlib import Path

import brute_force
import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, bootstrap

import truepatch
from truepatch import TruepatchError
from truepatch.methods.parts import jacobian_lens
from truepatch.methods.parts.coordinate_trials import matched_control, standing
from truepatch.methods.parts.jacobian_lens import PROMPTS
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.records.rates import rate
from truepatch.repro.committed.rescore import recount
from truepatch.tasks.builtin import countries


@pytest.fixture
def facts(tiny_model, monkeypatch):
    """Four that the model answers, then one that it does not."""
    model, found = tiny_model("gpt2"), {}
    for word in tiny.WORDS:
        prompt = f"ban {word} dip"
        top = model.bridge.tokenizer.decode(
            model.bridge(torch.tensor([model.tokenizer.encode(prompt)]))[0, -1].argmax()
        )
        if top.strip() in tiny.WORDS and top.startswith(" "):
            found.setdefault(top, []).append(countries.Fact("next", word, prompt, top))
    right = [fact for same in found.values() for fact in same[:2]][:4]
    wrong = next(f" {word}" for word in tiny.WORDS if f" {word}" != right[0].answer)
    corpus = [*right, countries.Fact("next", right[0].country, right[0].prompt, wrong)]
    monkeypatch.setattr(countries, "facts", lambda: corpus)
    return corpus


@pytest.mark.slow
def test_trials_are_the_swaps_done_by_hand(study, facts, tiny_model, cli):
    result = cli("coordinate-swaps", "--json", model="tiny").json
    assert [prompt["excluded"] for prompt in result["prompts"]] == [None] * 4 + [
        "its own answer is not the argmax"
    ]
    assert result["lens"]["lens"].startswith("fitted")
    trials = pd.DataFrame(result["trials"])
    assert set(trials.layer) == {0, 1}
    assert 0 < trials.skipped.isna().sum() < len(trials)

    model, exact = tiny_model("gpt2"), tiny.hf_model("gpt2").double().requires_grad_(False)
    lens, by_country = jacobian_lens.obtain_lens(model.bridge, "")[0], {f.country: f for f in facts[:4]}
    for trial in trials.itertuples():
        source, target = (
            model.tokenizer.encode(by_country[name].prompt) for name in (trial.source, trial.target)
        )
        answer = model.tokenizer.token_of(by_country[trial.target].answer)
        value, other = (brute_force.streams(exact, ids)[trial.layer, -1] for ids in (source, target))
        atoms = lens.lens_vector_dictionary(model.bridge, trial.layer).double()
        parts = lens.decompose(model.bridge, value.float(), trial.layer)
        coordinates = dict(zip(parts.support.tolist(), parts.coordinates.tolist(), strict=True))
        assert (source[2] in coordinates) == pd.isna(trial.skipped)
        shifts = {"full": other - value, "before": 0}
        if source[2] in coordinates:
            for arm, token in (("real", target[2]), ("control", int(trial.control_token))):
                moved = coordinates[source[2]] * (atoms[token] - atoms[source[2]])
                shifts[arm] = moved - coordinates.get(token, 0) * atoms[token]
        for arm, shift in shifts.items():
            logits = brute_force.shifted_logits(exact, source, trial.layer, -1, shift).numpy()
            assert getattr(trial, f"{arm}_margin") == pytest.approx(
                logits[answer] - np.delete(logits, answer).max(), abs=1e-2
            )
            assert getattr(trial, f"{arm}_success") == (logits.argmax() == answer)
    overall = result["rates"][-1]
    assert overall["full_on_all"]["value"] == trials.full_success.mean()
    assert overall["real"]["successes"] == trials.real_success.sum()

    clamped = pd.DataFrame(result["clamped"]["trials"])
    assert len(clamped) == len(trials) / 2
    assert (result["settings"]["first_clamped"], result["settings"]["last_clamped"]) == (1, 1)
    atoms = lens.lens_vector_dictionary(model.bridge, 1).double()
    for trial in clamped.itertuples():
        source, target = (
            model.tokenizer.encode(by_country[name].prompt) for name in (trial.source, trial.target)
        )
        answer = model.tokenizer.token_of(by_country[trial.target].answer)
        for arm, token in (("real", target[2]), ("control", int(trial.control_token))):
            basis, values = atoms[[source[2], token]], brute_force.streams(exact, source)[1, 1:]
            coordinates = values @ basis.pinverse()
            shift = (coordinates.flip(1) - coordinates) @ basis
            logits = brute_force.shifted_logits(exact, source, 1, slice(1, None), shift).numpy()
            margin = logits[answer] - np.delete(logits, answer).max()
            assert getattr(trial, f"{arm}_margin") == pytest.approx(margin, abs=1e-2)
    assert result["clamped"]["rates"]["real"]["successes"] == clamped.real_success.sum()
    assert "clamped through layers 1 to 1" in " ".join(cli("leaderboard", track="residual").out.split())

    (path,) = Path("results/records").rglob("*.json")
    recount(path)
    assert truepatch.validate(path)[0]["valid"]
    assert "is reused" in cli("coordinate-swaps", model="tiny").err
    assert (
        "tiny / countries / coordinate swaps: 4 of 5 prompts kept" in cli("leaderboard", track="residual").out
    )
    path.write_text(path.read_text().replace('"seed": 0', '"seed": 1'))
    assert "fingerprint" in cli("validate", path).err


def test_rank_margin_and_ties(tiny_model):
    (pair, _), logits = tiny.labelled_pairs(tiny_model("gpt2"), 2), torch.zeros(2, 1, 64)
    logits[0, 0, [pair.answer_id, 60, 61]] = torch.tensor([1.0, 3.0, 1.0])
    logits[1, 0, pair.answer_id] = 0.5
    assert standing(Prediction(logits, None), [pair])[..., 0].T.tolist() == [[0, 2, -2, 1], [1, 1, 0.5, 0]]


@given(st.lists(st.floats(0.5, 2), min_size=3, max_size=20))
def test_the_control_is_another_token_of_about_the_targets_norm(norms):
    control = matched_control(torch.tensor(norms).double(), 0, [1], np.random.default_rng(0))
    near = [token for token in range(2, len(norms)) if abs(norms[token] / norms[0] - 1) <= 0.1 + 1e-6]
    assert (
        control in near if control is not None else all(abs(norms[t] / norms[0] - 1) > 0.0999 for t in near)
    )


def test_intervals():
    assert rate(0, 198, 1.0)["bootstrap"] == [0, 0]
    assert rate(0, 198, 1.0)["clopper_pearson"] == pytest.approx([0, 1 - 0.025 ** (1 / 198)])
    assert rate(30, 200, 1.0)["clopper_pearson"] == pytest.approx(
        [beta.ppf(0.025, 30, 171), beta.ppf(0.975, 31, 170)]
    )
    resampled = bootstrap([np.arange(200) < 30], np.mean, method="percentile", rng=0).confidence_interval
    assert rate(30, 200, 1.0)["bootstrap"] == pytest.approx(list(resampled), abs=0.006)


def test_an_interrupted_fit_goes_on_and_equals_one_fit_of_all_prompts(tiny_model, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    bridge, fit, seen = tiny_model("llama").bridge, jacobian_lens.JacobianLens.fit, []

    def interrupted(model, prompts, **options):
        seen.extend(prompts)
        if len(seen) == 5:
            raise KeyboardInterrupt
        return fit(model, prompts, **options)

    monkeypatch.setattr(jacobian_lens.JacobianLens, "fit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jacobian_lens.obtain_lens(bridge, "")
    lens, _ = jacobian_lens.obtain_lens(bridge, "")
    assert seen == [*PROMPTS[:5], *PROMPTS[4:]]
    torch.testing.assert_close(lens.jacobians, fit(bridge, PROMPTS, corpus="all", dim_batch=32).jacobians)


def test_a_dictionary_of_nearly_equal_atoms_is_centred(tiny_model):
    model = tiny.hf_model("neox")
    model.get_output_embeddings().weight.data += 5
    jacobian_lens.JacobianLens({0: torch.eye(32)}, n_prompts=1, d_model=32).save("lens.pt")
    bridge = tiny.wrap(model).bridge
    lens, description = jacobian_lens.obtain_lens(bridge, "lens.pt")
    assert (description["lens"], description["dictionary"]) == ("file", "centred")
    assert lens.lens_vector_dictionary(bridge, 0).mean(0).abs().max() < 1e-4
    assert jacobian_lens.obtain_lens(tiny_model("neox").bridge, "lens.pt")[1]["dictionary"] == "raw"


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (RunsCode(), "not a Jacobian lens"),
        ({"weights": torch.eye(32)}, "not a Jacobian lens"),
        ({"J": {0: torch.eye(8)}, "d_model": 8}, "different model"),
        ({"J": {0: torch.eye(32) * torch.nan}, "d_model": 32}, "NaN"),
    ],
)
def test_a_bad_lens_file_is_refused_and_never_run(tiny_model, content, message):
    torch.save(content, "lens.pt")
    with pytest.raises(TruepatchError, match=message):
        jacobian_lens.obtain_lens(tiny_model("gpt2").bridge, "lens.pt")
    assert not Path("ran").exists()
