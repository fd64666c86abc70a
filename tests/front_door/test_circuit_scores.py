"""Circuit scores from `run`, `score`, `verify` and `oracle --circuits`, and on the board."""

import functools
import json
from pathlib import Path
from unittest import mock

import brute_force
import numpy as np
import pytest
import stored
import tiny
import torch

import truepatch
from truepatch.base.errors import ModelUnavailableError
from truepatch.base.storage import json_bytes, sign
from truepatch.oracle.measure import search
from truepatch.oracle.measure.circuits import CircuitRunner
from truepatch.oracle.store import load_oracle
from truepatch.pipeline.workspace import Workspace
from truepatch.records.store import COMMITTED

SCORES = np.random.default_rng(0).normal(size=15)
SPOILER = """
from truepatch import Claim, method

@method
def spoiler(subject):
    for parameter in subject.bridge.parameters():
        parameter.data.mul_(0.5)
    return Claim(scores=%s)
"""


def circuit(record):
    return record["scores"]["circuit"]


def node_oracle():
    return load_oracle(next(Path("results/oracles").glob("*/*/nodes")))


def count_runs(monkeypatch):
    """Return a list that grows whenever a claim's circuits are run on the model."""
    runs, measure = [], CircuitRunner.measure
    monkeypatch.setattr(CircuitRunner, "measure", lambda *given: runs.append(1) or measure(*given))
    return runs


def test_a_measured_curve_is_what_brute_force_gives(study):
    found, model = (
        circuit(truepatch.score(SCORES, **study)),
        tiny.hf_model("gpt2").double().requires_grad_(False),
    )

    pairs, helps = node_oracle().splits.heldout, node_oracle().explain.effects() > 0
    assert 0 < helps.sum() < 15

    @functools.cache
    def metrics(members):
        gates = 1 - torch.tensor(members).double()
        return np.array([brute_force.metric(model, pair, gates, "clean") for pair in pairs])

    def curve(let_in):
        places, full = np.argsort(np.argsort(-abs(SCORES))), metrics((True,) * 15)
        errors = [
            abs(metrics((*((places < size) | let_in).tolist(),)) - full).sum() for size in found["sizes"]
        ]
        return 1 - np.array(errors) / abs(metrics((False,) * 15) - full).sum()

    alone, worst = curve(False), np.min([curve(False), curve(helps), curve(~helps)], axis=0)
    assert (worst < alone - 0.01).any()
    for key, area, expected in (("recovery", "alone", alone), ("worst", "faithfulness", worst)):
        assert found[key] == pytest.approx(expected, abs=3e-4)
        assert found[area]["value"] == pytest.approx(expected.clip(0).mean(), abs=3e-4)


def test_a_method_cannot_change_the_model_that_its_circuits_run_on_and_is_not_charged_for_them(study):
    Path("mine.py").write_text(SPOILER % SCORES.tolist())
    record = truepatch.run("mine.py", **study)
    assert record["cost"]["flops"] == record["cost"]["forward_passes_per_pair"] == 0
    assert circuit(record) == circuit(truepatch.score(SCORES, **study, force=True))


@pytest.mark.slow
def test_edges_are_measured_on_all_held_out_pairs_with_or_without_a_node_oracle(study):
    tiny.write_pairs(Path("more.jsonl"), tiny.random_pairs(44))
    arguments = {"task": "more.jsonl", "model": "tiny"}
    drawn = truepatch.run("edge-attribution-patching", **arguments)
    whole = truepatch.oracle(**arguments)["task"]["pairs"]["heldout"]
    assert circuit(drawn)["pairs"] == whole > drawn["oracle"]["heldout_pairs"]
    assert circuit(truepatch.run("edge-attribution-patching", **arguments, force=True)) == circuit(drawn)


def test_where_they_do_not_apply_a_record_says_why(study):
    for scores, reason in ((np.ones((3, 4)), "heads alone"), (SCORES, "--no-measure")):
        record = truepatch.score(scores, **study, measure=False)
        assert circuit(record) is None
        assert reason in record["scores"]["reasons"]["circuit"]
    truepatch.oracle(**study, direction="noising")
    (spec,) = Path("results/specs").rglob("*.json")
    assert "options" in truepatch.run("layer-prior", spec, model="tiny")["scores"]["reasons"]["circuit"]
    with pytest.raises(truepatch.TruepatchError, match="Leave out --circuits"):
        truepatch.oracle(spec=spec, circuits=True)


def test_verify_adds_them_to_an_older_record_and_keeps_its_file(study):
    record = truepatch.run("attribution-patching", **study)
    expected, (path,) = record["scores"].pop("circuit"), Path("results/records").rglob("*.json")
    del record["circuit_errors"]
    path.write_bytes(older := json_bytes(record := sign(record | {"schema_version": 1})))
    assert "truepatch verify" in truepatch.leaderboard(**study)[0]["reasons"]["circuit"]
    assert path.read_bytes() == older

    assert truepatch.verify(path, model="tiny")["circuit"] == expected
    assert [file.read_bytes() for file in path.parent.glob("*.upgraded")] == [older]
    assert truepatch.leaderboard(**study)[0]["circuit"]["faithfulness"] == expected["faithfulness"]
    again = truepatch.run("attribution-patching", **study)
    assert (circuit(again), again) == (expected, json.loads(path.read_text()))
    for given in (record, again):
        assert truepatch.verify(given, model="tiny")["record"]["fingerprint"] == record["fingerprint"]
    assert [report["valid"] for report in truepatch.validate("results/records")] == [True]


@pytest.mark.parametrize("has_errors", [True, False])
@pytest.mark.parametrize("command", ["run", "verify", "score", "suite"])
def test_an_older_f_opens_as_the_area_alone_until_the_worst_case_is_measured(study, cli, command, has_errors):
    Path("suite.toml").write_text('models = "./tiny"\ntasks = "pairs.jsonl"\nmethods = "layer-prior"')

    def repeat():
        return (
            truepatch.score(SCORES, **study) if command == "score" else truepatch.run("layer-prior", **study)
        )

    expected, (path,) = circuit(repeat()), Path("results/records").rglob("*.json")
    stored.save_signed(stored.before_the_worst_case(json.loads(path.read_text()), has_errors), path)
    older, (row,) = path.read_bytes(), truepatch.leaderboard(**study)
    assert (row["rank"], row["circuit"]["faithfulness"], row["circuit"]["alone"]) == (
        None,
        None,
        expected["alone"],
    )
    assert "area alone" in (text := cli("leaderboard", **study).out)
    assert "truepatch verify" in " ".join(text.split())
    assert path.read_bytes() == older

    {
        "verify": lambda: truepatch.verify(path, model="tiny"),
        "suite": lambda: truepatch.repro.suite("suite.toml"),
    }.get(command, repeat)()
    (row,) = truepatch.leaderboard(**study)
    assert (row["rank"], row["circuit"]["alone"]) == (1, expected["alone"])
    assert row["circuit"]["worst"] == pytest.approx(expected["worst"], abs=2e-4)
    assert [file.read_bytes() for file in path.parent.glob("*.upgraded")] == [older]


def test_the_same_circuits_are_measured_once_in_each_precision_unless_that_is_forced(study, monkeypatch, cli):
    runs = count_runs(monkeypatch)
    Path("scores.json").write_text(json.dumps(SCORES.tolist()))
    assert circuit(cli("score", "scores.json", "--json", "--no-measure", **study).json) is None
    measured = circuit(cli("score", "scores.json", "--json", **study).json)
    assert (measured["source"], len(runs)) == ("measured", 1)
    assert circuit(cli("score", "scores.json", "--json", "--measure", **study).json) == measured
    assert circuit(truepatch.score(-2 * SCORES, **study, name="scaled")) == measured
    assert circuit(truepatch.score(SCORES, **study, name="unasked", measure=False)) == measured
    assert len(runs) == 1
    assert circuit(truepatch.score("scores.json", **study, force=True)) == measured
    assert len(runs) == 2

    rounded = circuit(truepatch.run("layer-prior", **study, dtype="bfloat16"))
    exact = circuit(truepatch.run("layer-prior", **study))
    assert (rounded["claim"], len(runs)) == (exact["claim"], 4)


def test_without_the_model_a_record_has_its_site_scores_and_gets_the_others_later(study, monkeypatch, cli):
    def unavailable(_):
        raise ModelUnavailableError("There is no network.")

    Path("scores.json").write_text(json.dumps(SCORES.tolist()))
    truepatch.score("scores.json", **study, measure=False)
    with monkeypatch.context() as offline:
        offline.setattr(Workspace, "model", property(unavailable))
        finished = cli("score", "scores.json", **study)
        record = truepatch.score("scores.json", **study)
    assert finished.code == 0
    assert "because the model could not be loaded" in " ".join(finished.out.split())
    assert circuit(record) is None
    later = truepatch.score("scores.json", **study)
    assert later["scores"]["faithfulness"] == record["scores"]["faithfulness"]
    assert circuit(later)["source"] == "measured"
    monkeypatch.setattr(Workspace, "model", property(unavailable))
    assert circuit(truepatch.score("scores.json", **study, force=True)) == circuit(later)


@pytest.mark.parametrize("seed", range(3))
def test_the_last_claim_that_is_handed_in_under_a_name_and_seed_counts(study, seed):
    claims = np.random.default_rng(0).normal(size=(3, 15))
    other = truepatch.score(SCORES, **study, name="mine", seed=1, measure=False)["scores"]["faithfulness"]
    for number in [0, 1, 0, *np.random.default_rng(seed).integers(3, size=5)]:
        last = truepatch.score(claims[number], **study, name="mine", measure=False)["scores"]["faithfulness"]
        (row,) = (row for row in truepatch.leaderboard(**study) if row["seeds"] == [0, 1])
        assert row["faithfulness"]["value"] == pytest.approx((last["value"] + other["value"]) / 2, abs=1e-5)


def test_a_claim_that_is_handed_in_again_keeps_its_verification(study):
    first = truepatch.score(SCORES, **study, name="mine")
    verified = truepatch.verify(first, model="tiny")
    truepatch.score(SCORES[::-1], **study, name="mine")
    again = truepatch.score(SCORES, **study, name="mine")
    assert again["time"] > first["time"]
    assert truepatch.verify(again, model="tiny") == verified


@pytest.mark.slow
def test_best_known_circuits_give_earlier_records_their_s_and_m(study, small_searches):
    truepatch.score(SCORES, **study, name="earlier")
    truepatch.run("random", **study)
    truepatch.oracle(**study, circuits=True)
    rows = {row["method"]: row for row in truepatch.leaderboard(**study)}
    assert rows["earlier"]["circuit"]["minimality"]["value"] <= 1
    assert rows.keys() == {"earlier", "random"}
    assert all(report["valid"] for report in truepatch.validate("results"))


@pytest.mark.slow
def test_an_interrupted_build_goes_on_whatever_was_damaged_and_searches_on_no_held_out_pair(
    edge_study, small_searches, monkeypatch
):
    whole = truepatch.oracle(**edge_study, track="edges", circuits=True, out="whole")["circuits"][
        "best_known"
    ]
    heldout, slopes, seen = set(node_oracle().splits.heldout), CircuitRunner.slopes, []
    monkeypatch.setattr(CircuitRunner, "slopes", lambda self, c: seen.extend(self.pairs) or slopes(self, c))
    with monkeypatch.context() as stopping:
        stopping.setattr(
            "truepatch.pipeline.best_known.write_best_known", mock.Mock(side_effect=KeyboardInterrupt)
        )
        with pytest.raises(KeyboardInterrupt):
            truepatch.oracle(**edge_study, track="edges", circuits=True)
    assert seen
    assert not heldout & set(seen)
    emptied, cut_short, flipped, *_ = sorted(Path("results").rglob("swaps-*.npz"))
    emptied.write_bytes(b"")
    cut_short.write_bytes(cut_short.read_bytes()[:-30])
    flipped.write_bytes((content := flipped.read_bytes())[:300] + bytes([content[300] ^ 1]) + content[301:])
    with mock.patch.multiple(search, train_nested_mask=None, swap_sites=mock.Mock(wraps=search.swap_sites)):
        resumed = truepatch.oracle(**edge_study, track="edges", circuits=True)["circuits"]["best_known"]
        assert search.swap_sites.call_count == 3
    assert resumed["recovery"] == pytest.approx(whole["recovery"], abs=1e-5)
    assert not [*Path("results").rglob("*.partial")]


def test_the_terminals_tables_fit_and_are_short(cli):
    truepatch.score(np.arange(156.0), "ioi", name="a name that goes on " * 4, measure=False)
    short, everything = cli("leaderboard", task="ioi").out, cli("leaderboard", "--all", track="all").out
    assert max(map(len, (short + everything).splitlines())) <= 100
    rows = truepatch.leaderboard(task="ioi", sort="circuit_faithfulness")
    methods = [row["label"] for row in rows if row["family"] not in ("control", "reference")]
    lines = [line for line in short.splitlines() if "±" in line]
    shown = [cells[1] for line in lines if len(cells := line.split()) > 1 and cells[0].isdigit()]
    assert shown[:10] == [label.split()[0] for label in methods[:10]]
    assert len(shown) <= 15
    for name, kind in (("a name that", "handed-in"), ("random", "control")):
        assert any(name in line and line.endswith(kind) for line in lines)


def test_rows_can_be_sorted_by_another_score(cli):
    for key, value in (
        ("circuit M", lambda row: -row["circuit"]["minimality"]["value"]),
        ("cmd", lambda row: row["verified"]["cmd"]["value"]),
    ):
        best = [*map(value, cli("leaderboard", "--json", task="ioi", sort=key).json[:20])]
        assert best == sorted(best)
    assert "Choose from: circuit_faithfulness" in cli("leaderboard", task="ioi", sort="speed").err


def test_a_committed_claim_has_its_measured_scores_with_no_model():
    (path,) = COMMITTED.glob("gpt2/ioi/nodes/integrated-gradients-??????????.json")
    (row,) = truepatch.leaderboard(task="ioi", track="nodes", method="integrated-gradients")
    assert circuit(truepatch.score(path, "ioi"))["faithfulness"] == row["circuit"]["faithfulness"]
