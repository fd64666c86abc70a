import json
import shutil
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
from truepatch.oracle.engine.neuron_patcher import NeuronPatcher
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.measure.build import Build, plan_oracle
from truepatch.oracle.measure.runner import ExperimentRunner
from truepatch.oracle.measure.screening import screened
from truepatch.oracle.store import load_oracle
from truepatch.records.tracks import NEURONS
from truepatch.repro.maintenance import screen_replay as replay
from truepatch.tasks.catalog import Catalog

FAMILIES = ("gpt2", "neox", "llama", "gemma2", "olmo2")


@pytest.fixture(scope="module")
def _built_small_study(tmp_path_factory):
    folder, network = tmp_path_factory.mktemp("small"), tiny.hf_model("gpt2", num_hidden_layers=2)
    network.save_pretrained(folder / "small")
    tiny.word_tokenizer().save_pretrained(folder / "small")
    alike = [p for p in tiny.random_pairs(1000) if len(p.clean.split()) == len(p.corrupt.split()) == 4]
    task = tiny.write_pairs(folder / "pairs.jsonl", tiny.turn_toward_clean(tiny.wrap(network), alike[:16]))
    truepatch.oracle(task, model=folder / "small", track="edges", out=folder / "exact")
    return folder


@pytest.fixture
def small_study(_built_small_study, tmp_path):
    """Like `study`, with two layers and as few pairs as an oracle takes. Its edge oracle is in `exact`."""
    shutil.copytree(_built_small_study, tmp_path, dirs_exist_ok=True)
    return {"task": "pairs.jsonl", "model": "small"}


def cells_with_second_order_errors(seed):
    rng = np.random.default_rng(seed)
    sizes = 10 ** rng.uniform(-5, -0.5, (400, 1)) * rng.lognormal(0, 0.5, (400, 16))
    estimates = sizes * rng.normal(size=sizes.shape)
    return estimates, 30 * sizes**2, estimates + sizes**2 * rng.normal(1, 1, sizes.shape)


@given(seed=st.integers(0, 999), tolerance=st.sampled_from([1e-2, 1e-3, 1e-5]))
def test_every_mean_is_within_the_tolerance_and_the_share_is_what_was_run(seed, tolerance):
    (estimates, risks, truth), runs = cells_with_second_order_errors(seed), np.zeros((400, 16))
    values, screen = screened(estimates, risks, lambda wanted: runs.__iadd__(wanted) * truth, tolerance)
    assert np.abs((values - truth).mean(1)).max() <= screen["audit_error"] <= tolerance
    assert runs.max() == 1
    assert screen["exact_share"] == pytest.approx(runs.mean())
    assert screen["exact_share"] < 0.8


@pytest.mark.parametrize("hidden", ["small", "zero"])
def test_errors_that_the_risk_hides_fail_the_audit_and_are_then_run(hidden):
    estimates, risks, truth = cells_with_second_order_errors(0)
    is_hidden = risks.mean(1) < 3e-4
    truth[is_hidden] += 0.01
    if hidden == "zero":
        risks[is_hidden] = 0
    values, screen = screened(estimates, risks, lambda wanted: wanted * truth, 1e-3)
    assert np.abs((values - truth).mean(1)).max() <= screen["audit_error"] <= 1e-3


def test_a_site_whose_gradient_overflowed_is_run_exactly():
    estimates, risks, truth = cells_with_second_order_errors(0)
    estimates[7, 3] = risks[7, 3] = np.nan
    values, _ = screened(estimates, risks, lambda wanted: wanted * truth, 1e-2)
    np.testing.assert_array_equal(values[7], truth[7])


def test_a_single_pair_is_run_exactly():
    estimates, risks, truth = (cells[:, :1] for cells in cells_with_second_order_errors(0))
    values, screen = screened(estimates, 0 * risks, lambda wanted: wanted * truth, 1e-2)
    np.testing.assert_array_equal(values, truth)
    assert (screen["exact_share"], screen["audit_error"]) == (1, 0)


def test_the_rounding_of_stored_values_counts_toward_the_error():
    estimates, risks, truth = cells_with_second_order_errors(0)
    plain, stored = (screened(estimates, risks, lambda _: truth, 1e-3, step)[1] for step in (0, 1e-3))
    assert plain["exact_share"] < stored["exact_share"]
    assert 5e-4 < stored["audit_error"] <= 1e-3


def random_cells(family, spread, seed, kind):
    """Weights with a spread of 1 saturate the attention, so that many gradients are near zero."""
    network, generator = tiny.hf_model(family), torch.Generator().manual_seed(seed)
    for name, parameter in network.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        parameter.data = is_gain + spread * torch.randn(parameter.shape, generator=generator)
    model = tiny.wrap(network)
    pairs = model.tokenizer.tokenize_all(tiny.random_pairs(8, seed))
    patcher = kind(model, pairs, kept_batches=8)
    linear, unpatched = patcher.estimated(), Patcher(model, pairs).unpatched().as_patches()
    exact = patcher.cells(np.ones(linear.changes.shape, dtype=bool)) - linear.base
    gaps = unpatched.clean - unpatched.corrupt
    signs = np.sign(gaps)  # or a random model's gaps would cancel
    return replay.Cells(exact * signs, linear.changes * signs, linear.risks, gaps * signs)


@pytest.mark.parametrize("kind", [Patcher, EdgePatcher, NeuronPatcher])
@pytest.mark.parametrize(
    ("family", "spread", "seed"),
    [("neox-sequential", 1, 14), ("mistral", 1, 9), ("gemma2", 1, 19), ("gpt2", 0.5, 12), ("gemma", 0.1, 18)],
)
def test_no_replay_on_a_random_model_misses_its_tolerance_or_its_audit(family, spread, seed, kind):
    cells = random_cells(family, spread, seed, kind)
    replays = [
        own for draw in range(6) for own in replay.replay(cells, (0.1, 1e-2, 1e-3), draw, kind is not Patcher)
    ]
    assert len(replays) > 40
    for own in replays:
        assert own.error <= own.screen["audit_error"] <= own.screen["tolerance"]
    assert kind is not EdgePatcher or min(own.screen["exact_share"] for own in replays) < 0.9


def test_the_replay_reads_stored_oracles_and_fails_on_a_miss(edge_study, monkeypatch, capsys):
    (folder,) = Path("results/oracles").iterdir()
    Path("shipped").mkdir()
    folder.rename("shipped/tiny")
    monkeypatch.setattr(replay, "COMMITTED", Path("shipped"))
    with pytest.raises(SystemExit, match="0"):
        replay.main([])
    assert capsys.readouterr().out.count(" 0 past the tolerance, ") == 2

    def run_nothing(estimates, risks, exact, tolerance, step):
        return estimates, {"tolerance": tolerance, "exact_share": 0, "audit_error": 0}

    monkeypatch.setattr(replay, "screened", run_nothing)
    with pytest.raises(SystemExit, match="1"):
        replay.main(["tiny"])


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
        assert np.abs(estimates.changes - changes)[safest].sum() < 0.4 * np.abs(changes)[safest].sum() + 1e-4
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
    exact, near = truepatch.patch(**study, **options), truepatch.patch(**study, **options, tolerance=0.2)
    assert "screen" not in exact
    assert near["effects"] == pytest.approx(exact["effects"], abs=near["screen"]["audit_error"] + 1e-5)
    assert near["screen"]["exact_share"] < 1 or options == {"ablation": "zero"}  # every lesion is large
    assert "Screened" in cli("patch", **study, **options, tolerance=0.2).out


@pytest.mark.parametrize("options", [{"sites": "m0"}, {"metric": "kl"}], ids=str)
def test_what_cannot_be_screened_is_exact_and_says_so(study, cli, options):
    finished = cli("patch", "--json", **study, **options, tolerance=0.1)
    assert finished.json["effects"] == truepatch.patch(**study, **options)["effects"]
    assert finished.json["screen"]["exact_share"] == 1
    assert "run exactly" in finished.err


@pytest.mark.parametrize("tolerance", [-1, "nan", "inf"])
def test_a_tolerance_must_be_finite_and_not_negative(study, cli, tolerance):
    assert "tolerance" in cli("patch", **study, tolerance=tolerance).err


def test_a_screened_oracle_is_marked_in_its_records_and_is_not_taken_for_an_exact_one(small_study, cli):
    cli("oracle", **small_study, track="edges", tolerance=0.05, out="near")
    exact, near = (load_oracle(*Path(out, "oracles").glob("*/*/edges")) for out in ("exact", "near"))
    assert near.explain.effects() == pytest.approx(exact.explain.effects(), abs=0.05)
    assert near.sha256 != exact.sha256
    finished = cli("run", "edge-attribution-patching", "--json", **small_study, out="near")
    assert finished.json["oracle"]["screen"] == near.manifest["screen"]
    assert "tolerance" in finished.err
    assert "--force" in cli("oracle", **small_study, track="edges", out="near").err


@given(seed=st.integers(0, 999), gap=st.sampled_from([-3.0, 0.05, 12.0]))
def test_rounding_moves_no_effect_by_over_half_a_step_and_leaves_no_effect_at_zero(seed, gap):
    rng = np.random.default_rng(seed)
    corrupt = rng.normal(size=4)
    changes = gap * rng.normal(size=(50, 4)) * np.append(0, 10 ** rng.uniform(-7, 0, 49))[:, None]
    rounded = Patches(corrupt + gap, corrupt, corrupt + changes).rounded(1e-4).effects()
    assert rounded == pytest.approx(changes.mean(1) / gap, abs=5e-5)
    assert rounded[0] == 0


def test_a_screened_edge_oracle_takes_less_room_than_an_exact_one(small_study, cli):
    cli("oracle", **small_study, track="edges", tolerance=1e-4, out="near")
    folders = [next(Path(out, "oracles").glob("*/*/edges")) for out in ("exact", "near")]
    exact, near = (load_oracle(folder).explain.effects() for folder in folders)
    assert near == pytest.approx(exact, abs=1e-4)
    exact, near = (ZipFile(folder / "values.npz").getinfo("explain_patched.npy") for folder in folders)
    assert near.compress_size < 0.9 * exact.compress_size


def test_a_committed_screened_oracle_does_not_stand_for_an_exact_one(small_study, monkeypatch):
    asked = small_study | {"track": "edges"}
    near = truepatch.oracle(**asked, tolerance=0.05, out="shipped")
    monkeypatch.setattr("truepatch.pipeline.workspace.COMMITTED", Path("shipped/oracles"))
    assert truepatch.oracle(**asked, tolerance=0.05) == near
    assert not [*Path("results/oracles").glob("*/*/edges")]
    truepatch.oracle(**asked)
    assert not load_oracle(*Path("results/oracles").glob("*/*/edges")).approximation


def interrupt_after_one_shard(monkeypatch, **asked):
    keep = Build.keep

    def keep_and_stop(*arguments):
        keep(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Build, "keep", keep_and_stop)
        with pytest.raises(KeyboardInterrupt):
            truepatch.oracle(**asked)


def files_of(out):
    return {path.name: path.read_bytes() for path in Path(out, "oracles").rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("track", "given"), [("nodes", "study"), ("edges", "small_study"), ("neurons", "small_study")]
)
def test_a_resumed_screened_oracle_has_the_bytes_of_an_uninterrupted_one(request, monkeypatch, track, given):
    asked = request.getfixturevalue(given) | {"track": track, "tolerance": 0.3}
    assert truepatch.oracle(**asked, out="whole")["screen"]["exact_share"] < 1
    interrupt_after_one_shard(monkeypatch, **asked, out="resumed")
    truepatch.oracle(**asked, out="resumed")
    assert files_of("resumed") == files_of("whole")


@pytest.mark.parametrize(
    "other", [{}, {"RULE": 1}, {"choose_kernel": lambda: "oneDNN"}], ids=["same", "rule", "kernel"]
)
def test_a_build_goes_on_only_from_checkpoints_of_its_own_rule_and_kernel(small_study, monkeypatch, other):
    asked = small_study | {"tolerance": 0.3, "out": "near"}
    monkeypatch.setattr("truepatch.oracle.measure.build.choose_kernel", lambda: "plain")
    with monkeypatch.context() as patch:
        for name, value in other.items():
            patch.setattr(f"truepatch.oracle.measure.build.{name}", value)
        interrupt_after_one_shard(monkeypatch, **asked)
    (checkpoint,) = Path("near").rglob("*.npy")
    np.save(checkpoint, np.load(checkpoint) + 100)
    assert (truepatch.oracle(**asked)["clean"] > 50) == (not other)


def test_a_suites_worker_screens_a_shard_as_a_single_build_does(small_study):
    model = tiny.model("gpt2")
    plan = plan_oracle(model, Catalog().find(small_study["task"])[0], NEURONS, 0.1)
    shard = plan.shards[-1]
    sent, own = plan.just(shard)
    np.testing.assert_array_equal(
        sent.measure(sent.runner(model, own.split), own, lambda _: None),
        plan.measure(plan.runner(model, shard.split), shard, lambda _: None),
    )


def test_an_interrupted_sweep_states_the_tolerance_that_its_own_pairs_have(study, cli, monkeypatch):
    model, screen, calls = tiny.model("gpt2"), ExperimentRunner.screen, iter(range(1))
    pairs = tiny.pairs_with_a_gap(model, 8)
    unpatched = Patcher(model, pairs).unpatched().as_patches()
    gaps = unpatched.clean - unpatched.corrupt
    tiny.write_pairs(Path("pairs.jsonl"), [pairs[index] for index in np.argsort(gaps)])

    def once(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return screen(*arguments)

    monkeypatch.setattr("truepatch.oracle.measure.screening._MOST_PAIRS", 4)
    monkeypatch.setattr(ExperimentRunner, "screen", once)
    assert cli("patch", **study, tolerance=0.01).code == 130
    (path,) = Path("results/patches").rglob("*.partial.json")
    stated = json.loads(path.read_text())["screen"]["tolerance"]
    assert stated == pytest.approx(0.01 * gaps.mean() / np.sort(gaps)[:4].mean(), rel=1e-3)


def test_a_site_that_is_far_worse_for_its_risk_than_the_others_is_not_left_untried():
    """GPT-2's a1.h3 is such a head on IOI."""
    risks = np.repeat(np.geomspace(1, 1e-4, 144)[:, None], 32, axis=1)
    for site in range(0, 144, 3):
        truth = 0.01 * risks
        truth[site] *= 20
        values, _ = screened(0 * risks, risks, lambda wanted, truth=truth: wanted * truth, 1e-3)
        assert np.abs((values - truth).mean(1)).max() <= 1e-3
