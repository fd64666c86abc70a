"""A claim's directions: the harness's swap of them, its scores, and storing them."""

import json
from pathlib import Path

import brute_force
import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import truepatch
from truepatch import Claim, TruepatchError
from truepatch.oracle.claims.directions import check_directions, orthonormal
from truepatch.oracle.scoring.site_scores import residual_sufficiency
from truepatch.oracle.store import load_oracle
from truepatch.repro.committed.rescore import rescore
from truepatch.tasks.alignment import last_tokens

DOG, GIVE = 61, 63
BY_ANSWER = """
import json
import numpy as np
from truepatch import Claim, method

@method(tracks=("residual",))
def by_answer(subject):
    with open("seen.jsonl", "a") as seen:
        print(json.dumps([pair.corrupt for pair in subject.pairs + subject.train.pairs]), file=seen)
    rng = np.random.default_rng(subject.pairs[0].answer_id)
    return Claim(directions=5 * rng.standard_normal((len(subject.sites), 8, 32)))
"""


def stored():
    (path,) = Path("results/records").rglob("*.json")
    return path, load_oracle(next(Path("results/oracles").glob("*/*/residual")))


def swapped_log_probabilities(exact, pair, layer, region, rows):
    """Before and after, with the projector written as A⁺A."""
    here, there = (last_tokens(pair, run)[region] for run in ("corrupt", "clean"))
    base, source = (brute_force.streams(exact, pair.ids(run))[layer] for run in ("corrupt", "clean"))
    shift = torch.from_numpy(np.linalg.pinv(rows) @ rows) @ (source[there] - base[here])
    return [
        brute_force.shifted_logits(exact, pair.corrupt_ids, layer, here, own).log_softmax(-1)
        for own in (0, shift)
    ]


def test_the_record_has_causalgyms_scores_of_the_swap_on_heldout(gym):
    Path("by_answer.py").write_text(BY_ANSWER)
    record = truepatch.run("by_answer.py", **gym)
    (path, oracle), exact = stored(), tiny.hf_model("neox").double().requires_grad_(False)
    kept, swaps, site = np.load(path.with_suffix(".npz")), record["swaps"], oracle.sites.index("r1.subject")
    assert not np.array_equal(kept["directions"], kept["control_directions"])

    def log_odds(pair, rows, source, base):
        before, after = swapped_log_probabilities(exact, pair, 1, "subject", rows[site].astype(float))
        return float((before[base] - before[source]) + (after[source] - after[base]))

    for column in range(0, 100, 11):
        pair = oracle.splits.heldout[column]
        real = log_odds(pair, kept["directions"], pair.answer_id, pair.distractor_id)
        control = log_odds(
            pair, kept["control_directions"], *((DOG, GIVE)[:: 1 if pair.labels[0] == "one" else -1])
        )
        assert kept["log_odds"][site, column] == pytest.approx(real, abs=1e-4)
        assert kept["control_log_odds"][site, column] == pytest.approx(control, abs=1e-4)

    by_site = {
        "log_odds": kept["log_odds"].mean(1),
        "selectivity": kept["log_odds"].mean(1) - kept["control_log_odds"].mean(1),
        "accuracy": (oracle.heldout.corrupt + kept["log_odds"] > 0).mean(1),
    }
    for axis, values in by_site.items():
        best = [
            max(v for name, v in zip(oracle.sites, values, strict=True) if name[1] == layer)
            for layer in "012"
        ]
        assert swaps[axis]["value"] == pytest.approx(np.mean(best), abs=1e-6)
        assert swaps[axis]["ci"][0] < swaps[axis]["value"] < swaps[axis]["ci"][1]
    d, h = np.array(swaps["sites"]["effect"]), oracle.heldout.effects()
    assert swaps["beyond_full_swap"] == [
        s for s, a, b in zip(oracle.sites, d, h, strict=True) if abs(a) > abs(b) + 0.01
    ]
    named = [oracle.sites.index(name) for name in record["claims"][0]["named"]]
    expected = sum(min(np.sign(h[i]) * d[i], abs(h[i])) for i in named) / np.abs(h).sum()
    assert record["scores"]["sufficiency"]["value"] == pytest.approx(expected, abs=1e-4)

    seen = {prompt for line in Path("seen.jsonl").read_text().splitlines() for prompt in json.loads(line)}
    assert not seen & {pair.corrupt for pair in oracle.splits.heldout}
    rescore(path, oracle)


def test_the_full_swap_is_the_oracle_on_both_splits(gym, cli):
    record = truepatch.run("full-swap", **gym)
    np.testing.assert_allclose(record["claims"][0]["scores"], record["oracle"]["effects"], atol=1e-4)
    np.testing.assert_allclose(
        record["swaps"]["sites"]["effect"], record["oracle"]["heldout_effects"], atol=1e-4
    )
    assert record["swaps"]["beyond_full_swap"] == []
    assert "stores no directions" in cli("repro", "replay", stored()[0], model="tiny").err
    patched = cli("patch", "--json", track="residual", sites="R0.Subject,r2.verb", **gym).json
    assert patched["effects"]["r0.subject"] == pytest.approx(record["oracle"]["effects"][1], abs=1e-4)
    assert patched["joint"] == pytest.approx(1, abs=1e-4)


def test_stored_directions_give_the_same_numbers_and_damage_is_named(gym, cli):
    record = truepatch.run("das", params={"steps": 3, "rank": 2}, **gym)
    path, _ = stored()
    replayed = cli("repro", "replay", path, "--json", model="tiny").json
    assert replayed["largest_difference"] < 1e-5
    assert replayed["replayed"] == pytest.approx(
        {axis: record["swaps"][axis]["value"] for axis in replayed["stored"]}
    )
    assert "a local one" in cli("repro", "replay", path).err

    beside = path.with_suffix(".npz")
    beside.write_bytes(beside.read_bytes()[:-1])
    assert "SHA-256 does not match" in cli("validate", path).err
    beside.unlink()
    assert f"{beside}: cannot be read" in cli("validate", path).err
    assert truepatch.leaderboard(model="tiny")[0]["log_odds"] == record["swaps"]["log_odds"]


def test_a_file_of_pairs_has_residual_sites_but_no_control(study):
    record = truepatch.run("random-direction", **study)
    assert record["oracle"]["sites"][:2] == ["r0.changed", "r0.end"]
    assert record["swaps"]["reasons"] == {"selectivity": "the control task needs two classes"}
    assert truepatch.run("das", **study)["reason"] == "the task has no train split"


def test_scores_are_handed_in_with_no_model_but_directions_are_not(gym):
    oracle = load_oracle(next(Path("results/oracles").glob("*/*/residual")))
    rows = (f"{site},{effect}" for site, effect in zip(oracle.sites, oracle.explain.effects(), strict=True))
    Path("scores.csv").write_text("\n".join(rows))
    assert truepatch.score("scores.csv", track="residual", **gym)["scores"]["faithfulness"]["value"] == 1
    with pytest.raises(TruepatchError, match="needs the model"):
        truepatch.score(Claim(directions="full"), track="residual", **gym)


@pytest.mark.parametrize(
    ("directions", "message"),
    [
        (np.ones((3, 9)), r"shape \(3, 9\)"),
        (np.ones(8), "shape"),
        (np.ones((3, 0, 8)), "shape"),
        (np.ones((3, 65, 8)), "rank 65"),
        (np.full((3, 8), np.nan), "NaN"),
        ([[1.0], [1.0, 2.0]], "not one array"),
        ({"r0.end": np.ones(8)}, "not one array"),
        ("all", "'all'"),
    ],
)
def test_malformed_directions_are_refused(directions, message):
    with pytest.raises(TruepatchError, match=message):
        check_directions(directions, 3, 8)


@given(arrays(np.float32, (3, 5), elements=st.integers(-2, 2)), st.sampled_from([1e-20, 1.0, 1e20]))
def test_only_the_span_of_the_directions_matters(rows, scale):
    scaled = rows * np.float32([[scale], [1], [-3]])
    (basis,) = orthonormal(scaled[None])
    np.testing.assert_allclose(
        basis.T @ basis, np.linalg.pinv(rows.astype(float), rcond=1e-9) @ rows, atol=1e-5
    )


def test_sufficiency_credits_a_direction_up_to_the_whole_vectors_effect():
    h, d = np.array([0.5, -0.3, 0.1, 0.1]), np.array([0.9, -0.1, -0.05, 0.1])
    assert residual_sufficiency(np.array([1, 1, 1, 0], bool), h, d) == pytest.approx(0.5 + 0.1 - 0.05)
    assert residual_sufficiency(np.ones(4, bool), h, h) == 1
    assert residual_sufficiency(np.ones(4, bool), h, -9 * h) == -1
