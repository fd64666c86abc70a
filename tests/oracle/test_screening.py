from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

import truepatch
from truepatch.oracle.core.effects import Patches
from truepatch.oracle.engine.edge_patcher import EdgePatcher
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.measure.screening import screened
from truepatch.oracle.store import load_oracle

FAMILIES = ("gpt2", "neox", "llama", "gemma2", "olmo2")


def cells_with_second_order_errors(seed):
    rng = np.random.default_rng(seed)
    sizes = 10 ** rng.uniform(-5, -0.5, (400, 1)) * rng.lognormal(0, 0.5, (400, 16))
    estimates = sizes * rng.normal(size=sizes.shape)
    return estimates, sizes**2, estimates + sizes**2 * rng.normal(1, 1, sizes.shape)


@given(seed=st.integers(0, 999), tolerance=st.sampled_from([1e-2, 1e-3, 1e-5]))
def test_every_mean_is_within_the_tolerance_and_the_share_is_what_was_run(seed, tolerance):
    (estimates, risks, truth), runs = cells_with_second_order_errors(seed), np.zeros((400, 16))
    values, screen = screened(estimates, risks, lambda wanted: runs.__iadd__(wanted) * truth, tolerance)
    assert np.abs((values - truth).mean(1)).max() <= tolerance
    assert runs.max() == 1
    assert screen["exact_share"] == pytest.approx(runs.mean())
    assert screen["exact_share"] < 0.8
    assert screen["audit_error"] <= tolerance


def test_errors_that_the_risk_hides_are_found_by_the_audit():
    estimates, risks, truth = cells_with_second_order_errors(0)
    truth += 0.01 * (risks.mean(1, keepdims=True) < 1e-5)
    values, _ = screened(estimates, risks, lambda wanted: wanted * truth, 1e-3)
    assert np.abs((values - truth).mean(1)).max() <= 1e-3


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("base", ["clean", "corrupt"])
def test_chosen_cells_are_exact_and_the_estimates_are_their_first_order(tiny_model, family, base):
    model = tiny_model(family)
    pairs = model.tokenizer.tokenize_all(tiny.random_pairs(3))
    nodes, edges = Patcher(model, pairs, base), EdgePatcher(model, pairs, base)
    for patcher, exact in (
        (nodes, nodes.measure(torch.eye(15))),
        (edges, edges.alone(range(model.graph.n_edges))),
    ):
        wanted = np.random.default_rng(0).random(exact.patched.shape) < 0.4
        np.testing.assert_allclose(patcher.cells(wanted), wanted * exact.patched.numpy(), atol=1e-4)
        estimates = patcher.estimated()
        changes = exact.patched.numpy() - estimates.base
        safest = estimates.risks <= np.quantile(estimates.risks, 0.3)
        assert np.abs(estimates.changes - changes)[safest].sum() < 0.25 * np.abs(changes)[safest].sum() + 1e-4
    if model.weights.has_plain_outlets:
        slopes = nodes.measure(torch.zeros(1, 15), gradient=True).gradient[0].T
        np.testing.assert_allclose(nodes.estimated().changes, slopes, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"track": "edges"},
        {"direction": "noising"},
        {"ablation": "zero"},
        {"ablation": "resample"},
        {"at": -1},
    ],
    ids=str,
)
def test_patch_is_within_its_tolerance_and_says_that_it_is_screened(study, cli, options):
    study["task"] = tiny.write_pairs(Path("six.jsonl"), tiny.pairs_with_a_gap(tiny.model("gpt2"), 6))
    exact, near = truepatch.patch(**study, **options), truepatch.patch(**study, **options, tolerance=0.03)
    assert "screen" not in exact
    assert near["effects"] == pytest.approx(exact["effects"], abs=0.03)
    assert near["screen"]["exact_share"] < 1 or options == {"ablation": "zero"}  # every lesion is large
    assert "Screened" in cli("patch", **study, **options, tolerance=0.03).out


@pytest.mark.parametrize("options", [{"sites": "m0"}, {"metric": "kl"}], ids=str)
def test_what_cannot_be_screened_is_exact_and_says_so(study, cli, options):
    finished = cli("patch", "--json", **study, **options, tolerance=0.1)
    assert finished.json["effects"] == truepatch.patch(**study, **options)["effects"]
    assert finished.json["screen"]["exact_share"] == 1
    assert "run exactly" in finished.err


@pytest.mark.parametrize("tolerance", [-1, "nan", "inf"])
def test_a_tolerance_must_be_finite_and_not_negative(study, cli, tolerance):
    assert "tolerance" in cli("patch", **study, tolerance=tolerance).err


def test_a_screened_oracle_is_marked_in_its_records_and_is_not_taken_for_an_exact_one(edge_study, cli):
    cli("oracle", **edge_study, track="edges", tolerance=0.05, out="near")
    exact, near = (load_oracle(*Path(out, "oracles").glob("*/*/edges")) for out in ("results", "near"))
    assert near.explain.effects() == pytest.approx(exact.explain.effects(), abs=0.05)
    assert near.sha256 != exact.sha256
    finished = cli("run", "edge-attribution-patching", "--json", **edge_study, out="near")
    assert finished.json["oracle"]["screen"] == near.manifest["screen"]
    assert "tolerance" in finished.err
    assert "--force" in cli("oracle", **edge_study, track="edges", out="near").err


@given(seed=st.integers(0, 999), gap=st.sampled_from([-3.0, 0.05, 12.0]))
def test_rounding_moves_no_effect_by_over_half_a_step_and_leaves_no_effect_at_zero(seed, gap):
    rng = np.random.default_rng(seed)
    corrupt = rng.normal(size=4)
    changes = gap * rng.normal(size=(50, 4)) * np.append(0, 10 ** rng.uniform(-7, 0, 49))[:, None]
    rounded = Patches(corrupt + gap, corrupt, corrupt + changes).rounded(1e-4).effects()
    assert rounded == pytest.approx(changes.mean(1) / gap, abs=5e-5)
    assert rounded[0] == 0


def test_a_screened_edge_oracle_takes_less_room_than_an_exact_one(edge_study, cli):
    cli("oracle", **edge_study, track="edges", tolerance=1e-4, out="near")
    folders = [next(Path(out, "oracles").glob("*/*/edges")) for out in ("results", "near")]
    exact, near = (load_oracle(folder).explain.effects() for folder in folders)
    assert near == pytest.approx(exact, abs=1e-4)
    exact, near = (ZipFile(folder / "values.npz").getinfo("explain_patched.npy") for folder in folders)
    assert near.compress_size < 0.9 * exact.compress_size


def test_a_committed_screened_oracle_does_not_stand_for_an_exact_one(study, monkeypatch):
    asked = study | {"track": "edges"}
    near = truepatch.oracle(**asked, tolerance=0.05, out="shipped")
    monkeypatch.setattr("truepatch.workspace.COMMITTED", Path("shipped/oracles"))
    assert truepatch.oracle(**asked, tolerance=0.05) == near
    assert not [*Path("results/oracles").glob("*/*/edges")]
    truepatch.oracle(**asked)
    assert not load_oracle(*Path("results/oracles").glob("*/*/edges")).approximation
