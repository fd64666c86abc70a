"""The committed oracles and records."""

import dataclasses

import numpy as np
import pytest
import tiny
import torch
from tiers import first_only

import truepatch
from truepatch import TruepatchError
from truepatch.methods.harness.discovery import built_in_methods
from truepatch.oracle import store
from truepatch.oracle.core.models import resolve_model
from truepatch.oracle.engine.edge_patcher import EdgePatcher
from truepatch.oracle.engine.loading import load_model
from truepatch.oracle.engine.neuron_patcher import NeuronPatcher
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.engine.residual_patcher import ResidualPatcher
from truepatch.oracle.engine.tracks import track_sites
from truepatch.oracle.measure.build import draw_splits
from truepatch.records.benchmarks import BENCHMARKS
from truepatch.records.store import COMMITTED, find_records, read_record
from truepatch.records.tracks import RESIDUAL
from truepatch.repro.committed.regeneration import SUITES, circuit_oracles, is_verified, list_tasks
from truepatch.repro.committed.rescore import rescore
from truepatch.repro.suites.suite_file import merge_suites, read_suites
from truepatch.tasks.catalog import CORE, GENERATED, Catalog
from truepatch.tasks.splits import subsample

SKIPS = (
    "the task has no class labels",
    "it is about gpt2",
    "it needs a policy, with Q-values and an environment to act in",
    "the task has no region IO, S1, S2",
)


@pytest.fixture(scope="module")
def gpt2():
    return load_model(resolve_model("gpt2"))


def test_rescoring_notices_other_effects(ioi_oracle):
    (path,) = COMMITTED.glob("gpt2/ioi/nodes/attribution-patching-*")
    with pytest.raises(TruepatchError, match="other scores"):
        rescore(path, dataclasses.replace(ioi_oracle, explain=ioi_oracle.heldout))


@pytest.mark.slow
def test_every_job_of_the_suite_has_a_record_of_its_methods_present_source():
    records = [*find_records(COMMITTED)]
    found = [
        (
            r["model"]["name"],
            r["task"]["name"],
            r["track"],
            r["method"]["source_sha256"],
            r["seed"],
            sorted(r["method"]["parameters"].items()),
        )
        for r in records
    ]
    assert sorted(found) == sorted(
        (j.model.name, j.task.name, j.track.name, j.file.source_sha256, j.seed, sorted(j.parameters.items()))
        for j in merge_suites(read_suites(SUITES).values())
    )
    assert {r["method"]["name"] for r in records} == {file.method.name for file in built_in_methods()}
    assert {r["reason"] for r in records} <= {None, *SKIPS}
    assert not any(record["commit"].endswith("dirty") for record in records)
    with_directions = [r for r in records if "directions" in (r["arrays"] or {"shapes": ()})["shapes"]]
    assert len({r["task"]["family"] for r in with_directions if r["model"]["name"] == "pythia-70m"}) == 5


@pytest.mark.slow
def test_exactly_the_records_of_gpt2_are_verified():
    assert all(bool(record["verifications"]) == is_verified(record) for record in find_records(COMMITTED))


@pytest.mark.slow
def test_all_committed_circuits_have_their_worst_case():
    with_circuits = [record for record in find_records(COMMITTED) if record["circuit_errors"]]
    assert with_circuits
    assert [record["path"] for record in with_circuits if "let_in" not in record["circuit_errors"]] == []


@pytest.mark.slow
def test_each_circuit_oracle_is_small():
    folders = [
        store.COMMITTED / model / task.key / f"{track.name}.circuits"
        for model, task, track in circuit_oracles(read_suites(SUITES))
    ]
    assert sorted(folders) == sorted(store.COMMITTED.glob("*/*/*.circuits"))
    assert len(folders) == 25
    for folder in folders:
        assert sum(path.stat().st_size for path in folder.iterdir()) < 150e3


@pytest.mark.parametrize("benchmark", BENCHMARKS, ids=lambda benchmark: benchmark.name)
def test_a_benchmarks_cells_are_committed_oracles(benchmark):
    folders = [store.COMMITTED / cell.model / cell.task / benchmark.track for cell in benchmark.cells]
    assert [store.load_oracle(folder).sha256 for folder in folders] == benchmark.oracles


@pytest.mark.parametrize(
    ("pattern", "alone", "worst"),
    [
        ("gpt2/ioi/nodes/integrated-gradients", 0.5591, 0.5248),
        ("pythia-70m/npi_any_subj-relc/nodes/integrated-gradients", 0.5369, 0.5063),
        ("pythia-70m/agr_sv_num_pp/edges/eap-ig-inputs", 0.7494, 0.7086),
    ],
)
def test_committed_areas_are_those_of_a_separate_script(pattern, alone, worst):
    """It ran the three curves on all held-out pairs, with the engine of 96c6943 and its own arithmetic."""
    (path,) = COMMITTED.glob(f"{pattern}-??????????.json")
    found = read_record(path)["scores"]["circuit"]
    assert [found[key]["value"] for key in ("alone", "faithfulness")] == pytest.approx(
        [alone, worst], abs=2e-3
    )


@pytest.mark.slow
def test_committed_circuit_scores_are_what_hooks_give(gpt2, ioi_oracle):
    (path,) = COMMITTED.glob("gpt2/ioi/nodes/integrated-gradients-??????????.json")
    record = read_record(path)
    errors, columns = record["circuit_errors"], [0, 40]
    places = np.argsort(np.argsort(-np.abs(record["claims"][0]["scores"])))
    tops, helps = (
        places < np.array(record["scores"]["circuit"]["sizes"])[::3, None],
        ioi_oracle.explain.effects() > 0,
    )
    gates = torch.from_numpy(~np.vstack([places < 0, tops, tops | helps, tops | ~helps]))
    pairs = [ioi_oracle.splits.heldout[i] for i in columns]
    measured = Patcher(tiny.on_hooks(gpt2), pairs, "clean").measure(gates)
    off = (measured.patched - measured.clean).abs().numpy()
    cases = (errors, errors["let_in"]["helpers"], errors["let_in"]["rest"])
    stored = np.vstack([errors["empty"], *(case["rankings"][0][::3] for case in cases)])[:, columns]
    np.testing.assert_allclose(off / off[0], stored / stored[0], atol=1e-3)


def test_the_edge_tracks_controls_are_in_place():
    rows = truepatch.leaderboard(track="edges")
    exact, random = (
        [row["faithfulness"]["value"] for row in rows if row["method"] == name]
        for name in ("exact-edge-patching", "random")
    )
    np.testing.assert_allclose(exact, np.ones(8), atol=1e-4)
    np.testing.assert_allclose(random, np.zeros(8), atol=0.05)
    assert (
        max(path.stat().st_size for root in (COMMITTED, store.COMMITTED) for path in root.rglob("*")) < 10e6
    )


@pytest.mark.slow
def test_gpt2s_edge_oracle_is_what_hooks_give(gpt2, ioi_oracle):
    oracle = store.load_oracle(store.COMMITTED / "gpt2/ioi/edges")
    assert oracle.splits.heldout == subsample(ioi_oracle.splits.heldout, 16)
    edges = np.argsort(-np.abs(oracle.heldout.effects()))[[0, 3, 10, 30, 100, 300]]
    on_hooks = EdgePatcher(tiny.on_hooks(gpt2), oracle.splits.heldout[5:6])
    measured = on_hooks.measure_alone(edges, oracle.bank[:2], lambda _: None).patched[:, 0]
    stored = np.concatenate([oracle.heldout.patched[edges, 5], oracle.joint.patched[:2, 5]])
    np.testing.assert_allclose(measured, stored, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("task", list_tasks("edges-screened")["gpt2"])
def test_gpt2s_screened_edges_are_within_their_tolerance_of_exact_patches(gpt2, task):
    oracle = store.load_oracle(store.COMMITTED / "gpt2" / task / "edges")
    assert oracle.approximation == "--tolerance 0.0001"
    effects, patcher = oracle.explain.effects(), EdgePatcher(gpt2, oracle.splits.explain)
    edges = np.argsort(-np.abs(effects))[[0, 30, 300, 1000, 3000, 10_000]]
    measured = patcher.measure_alone(edges, oracle.bank[:0], lambda _: None).as_patches()
    np.testing.assert_allclose(measured.effects(), effects[edges], atol=1e-4)


def test_the_neuron_track_is_small():
    folders = [folder for root in (COMMITTED, store.COMMITTED) for folder in root.glob("*/*/neurons")]
    assert len(folders) == 6
    assert sum(path.stat().st_size for folder in folders for path in folder.iterdir()) < 20e6


@pytest.mark.slow
def test_gpt2s_screened_neurons_are_within_their_tolerance_of_what_hooks_give(gpt2):
    oracle = store.load_oracle(store.COMMITTED / "gpt2/agr_sv_num_pp/neurons")
    effects = oracle.explain.effects()
    sites = np.argsort(-np.abs(effects))[[0, 10, 100, 300, 1000, 3000, 10_000]]
    on_hooks = NeuronPatcher(tiny.on_hooks(gpt2), oracle.splits.explain)
    measured = on_hooks.measure_alone(sites, oracle.bank[:0], lambda _: None).as_patches()
    np.testing.assert_allclose(measured.effects(), effects[sites], atol=1e-4)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_committed_verification_is_what_the_model_gives():
    (path,) = COMMITTED.glob("gpt2/ioi/nodes/minimum-faithful-circuit-*.json")
    again = truepatch.verify(path)
    (stored,) = read_record(path)["verifications"]
    assert again["time"] > stored["time"]
    for axis, score in stored["results"].items():
        assert again["results"][axis]["value"] == pytest.approx(score["value"], abs=1e-3)


@pytest.mark.parametrize("task", CORE)
def test_the_controls_are_in_place(task):
    rows = {row["method"]: row for row in truepatch.leaderboard(task=task)}
    assert rows["activation-patching"]["faithfulness"]["value"] == pytest.approx(1, abs=1e-6)
    assert abs(rows["random"]["faithfulness"]["value"]) < 0.07  # three standard errors of 20 draws
    assert rows["whole-state"]["sufficiency"]["value"] == 1


@pytest.mark.parametrize("model", list_tasks("larger-nodes"))
def test_the_larger_models_oracles_are_exact_and_their_controls_in_place(model):
    rows = {row["method"]: row for row in truepatch.leaderboard(model=model)}
    assert rows["activation-patching"]["faithfulness"]["value"] == pytest.approx(1, abs=1e-6)
    assert abs(rows["random"]["faithfulness"]["value"]) < 0.14  # three standard errors of 5 draws
    assert rows["whole-state"]["circuit"]["sufficiency"]["value"] == pytest.approx(1, abs=1e-3)
    (folder,) = store.COMMITTED.glob(f"{model}/*/nodes")
    assert not store.load_oracle(folder).approximation


def test_the_residual_tracks_controls_are_in_place():
    rows = truepatch.leaderboard(track="residual")

    def values(method, axis):
        return np.array([row[axis]["value"] for row in rows if row["method"] == method])

    np.testing.assert_allclose(values("full-swap", "faithfulness"), np.ones(32), atol=1e-4)
    np.testing.assert_allclose(values("whole-state", "sufficiency"), np.ones(32))
    assert abs(values("random", "faithfulness").mean()) < 0.05
    assert values("random-direction", "log_odds").max() < 0.1


@pytest.mark.slow
def test_committed_directions_give_their_numbers_again():
    (path,) = COMMITTED.glob("pythia-70m/gss_subord/residual/das-*.json")
    replayed = truepatch.repro.replay(path)
    assert replayed["agrees"]
    assert replayed["replayed"] == pytest.approx(replayed["stored"], abs=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["ioi", "capital", "agr_sv_num_pp"])
def test_gpt2s_residual_oracles_are_what_hooks_give(gpt2, task):
    oracle, nodes = (
        store.load_oracle(store.COMMITTED / "gpt2" / task / track) for track in ("residual", "nodes")
    )
    assert oracle.splits == nodes.splits
    sites, columns = np.argsort(oracle.heldout.effects())[[-1, -9, -15]], [0, 40]
    on_hooks = ResidualPatcher(
        tiny.on_hooks(gpt2),
        [oracle.splits.heldout[i] for i in columns],
        track_sites(gpt2, RESIDUAL, oracle.splits.explain),
    )
    measured = on_hooks.measure(torch.eye(len(oracle.sites))[sites])
    np.testing.assert_allclose(measured.patched, oracle.heldout.patched[sites][:, columns], atol=1e-3)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_causalgym_pairs_are_what_the_code_and_the_model_give():
    pythia = load_model(resolve_model("pythia-70m"))
    for task in Catalog().find("causalgym"):
        oracle = store.load_oracle(store.COMMITTED / "pythia-70m" / task.key / "nodes")
        assert draw_splits(pythia, task).sha256 == oracle.manifest["task"]["sha256"]
        residual = store.load_oracle(store.COMMITTED / "pythia-70m" / task.key / "residual")
        assert residual.splits == oracle.splits


def test_capital_has_sixty_countries():
    splits = store.load_oracle(store.COMMITTED / "gpt2/capital/nodes").splits
    assert (
        len({word for pair in splits.explain + splits.heldout for word in (pair.answer, pair.distractor)})
        >= 60
    )


@pytest.mark.slow
@pytest.mark.parametrize("task", first_only(*CORE))
def test_the_oracle_is_what_the_code_and_the_model_give(gpt2, task):
    oracle = store.load_oracle(store.COMMITTED / "gpt2" / task / "nodes")
    assert draw_splits(gpt2, GENERATED[task]).sha256 == oracle.manifest["task"]["sha256"]
    sites, columns = [12, 65, 137], [0, 40]
    gates = torch.vstack([torch.eye(156)[sites], torch.from_numpy(oracle.bank[:2])])
    on_hooks = Patcher(tiny.on_hooks(gpt2), [oracle.splits.heldout[i] for i in columns])
    stored = np.vstack([oracle.heldout.patched[sites], oracle.joint.patched[:2]])[:, columns]
    np.testing.assert_allclose(on_hooks.measure(gates).patched, stored, atol=1e-3)
