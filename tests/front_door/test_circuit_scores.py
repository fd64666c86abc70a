"""Circuit scores from `run`, `score`, `verify` and `oracle --circuits`, and on the board."""

import csv
import io
import json
import shutil
from pathlib import Path
from unittest import mock

import brute_force
import numpy as np
import pytest
import tiny
import torch

import truepatch
from truepatch.base.storage import fingerprint, json_bytes
from truepatch.oracle.circuit_store import BEST_KNOWN, EMULATOR
from truepatch.oracle.measure import search
from truepatch.oracle.measure.circuits import CircuitRunner
from truepatch.oracle.store import load_oracle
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


@pytest.fixture(scope="module")
def _built(_built_study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("circuits")
    shutil.copytree(_built_study, folder, dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        tiny.small_searches(patch)
        truepatch.score(SCORES, "pairs.jsonl", model="tiny", name="earlier", measure=True)
        truepatch.oracle("pairs.jsonl", model="tiny", circuits=True)
    return folder


@pytest.fixture
def emulated(_built, tmp_path):
    shutil.copytree(_built, tmp_path, dirs_exist_ok=True)
    return {"task": "pairs.jsonl", "model": "tiny"}


def test_a_measured_curve_is_what_brute_force_gives(study):
    found, model = (
        circuit(truepatch.score(SCORES, **study, measure=True)),
        tiny.hf_model("gpt2").double().requires_grad_(False),
    )

    def metrics(size):
        gates = torch.from_numpy(np.argsort(np.argsort(-abs(SCORES))) >= size).double()
        return np.array(
            [brute_force.metric(model, pair, gates, "clean") for pair in node_oracle().splits.heldout]
        )

    full, empty = metrics(15), metrics(0)
    expected = [1 - abs(metrics(size) - full).sum() / abs(empty - full).sum() for size in found["sizes"]]
    assert found["recovery"] == pytest.approx(expected, abs=3e-4)
    assert found["faithfulness"]["value"] == pytest.approx(np.clip(expected, 0, 1).mean(), abs=3e-4)


def test_a_method_cannot_change_the_model_that_its_circuits_run_on_and_is_not_charged_for_them(study):
    Path("mine.py").write_text(SPOILER % SCORES.tolist())
    record = truepatch.run("mine.py", **study)
    assert record["cost"]["flops"] == record["cost"]["forward_passes_per_pair"] == 0
    assert circuit(record) == circuit(truepatch.score(SCORES, **study, measure=True))


@pytest.mark.slow
def test_edges_are_measured_on_all_held_out_pairs_with_or_without_a_node_oracle(study):
    tiny.write_pairs(Path("more.jsonl"), tiny.random_pairs(44))
    arguments = {"task": "more.jsonl", "model": "tiny"}
    drawn = truepatch.run("edge-attribution-patching", **arguments)
    whole = truepatch.oracle(**arguments)["task"]["pairs"]["heldout"]
    assert circuit(drawn)["pairs"] == whole > drawn["oracle"]["heldout_pairs"]
    assert circuit(truepatch.run("edge-attribution-patching", **arguments, force=True)) == circuit(drawn)


def test_where_they_do_not_apply_a_record_says_why(study):
    for scores, reason in ((np.ones((3, 4)), "heads alone"), (SCORES, "score --measure")):
        record = truepatch.score(scores, **study)
        assert circuit(record) is None
        assert reason in record["scores"]["reasons"]["circuit"]
    truepatch.oracle(**study, direction="noising")
    (spec,) = Path("results/specs").rglob("*.json")
    assert "options" in truepatch.run("layer-prior", spec, model="tiny")["scores"]["reasons"]["circuit"]
    with pytest.raises(truepatch.TruepatchError, match="Leave out --circuits"):
        truepatch.oracle(spec=spec, circuits=True)


def test_verify_adds_them_beside_an_older_record_and_leaves_it_as_it_is(study):
    record = truepatch.run("attribution-patching", **study)
    expected, (path,) = record["scores"].pop("circuit"), Path("results/records").rglob("*.json")
    path.write_bytes(older := json_bytes(record := record | {"fingerprint": fingerprint(record)}))
    assert truepatch.run("attribution-patching", **study) == record
    assert "truepatch verify" in truepatch.leaderboard(**study)[0]["reasons"]["circuit"]

    assert truepatch.verify(path, model="tiny")["circuit"] == expected
    assert path.read_bytes() == older
    assert truepatch.leaderboard(**study)[0]["circuit"]["faithfulness"] == expected["faithfulness"]
    joined = truepatch.run("attribution-patching", **study)
    assert (circuit(joined), joined["stored_fingerprint"]) == (expected, record["fingerprint"])
    assert truepatch.verify(joined, model="tiny")["record"]["fingerprint"] == record["fingerprint"]
    Path("copy.json").write_text(json.dumps(joined))
    assert all(report["valid"] for report in truepatch.validate("copy.json", "results"))

    (added,) = path.parent.glob("circuit-*.json")
    added.write_text(added.read_text().replace('"pairs": ', '"pairs": 1'))
    with pytest.raises(truepatch.TruepatchError, match=f"{added.name}: edited or damaged"):
        truepatch.leaderboard(**study)


@pytest.mark.slow
def test_a_prediction_is_marked_and_gives_way_to_a_measurement(emulated, cli):
    scores = np.arange(15.0)
    predicted = circuit(truepatch.score(scores, **emulated, name="first"))
    truepatch.score(scores, **emulated, name="second")
    assert predicted["source"] == "predicted"
    for file_format, mark in (
        ("table", " ~0."),
        ("md", "| ~0."),
        ("latex", r"$\sim$0."),
        ("csv", ",predicted,"),
    ):
        assert mark in cli("leaderboard", **emulated, format=file_format).out

    measured = circuit(truepatch.score(scores, **emulated, name="first", measure=True))
    assert measured["source"] == "measured"
    assert measured["faithfulness"]["value"] == pytest.approx(predicted["faithfulness"]["value"], abs=0.06)
    assert circuit(truepatch.score(scores, **emulated, name="first")) == measured
    assert circuit(truepatch.score(-2 * scores, **emulated, name="third")) == measured
    assert {row["circuit"]["source"] for row in truepatch.leaderboard(**emulated)} == {"measured"}


@pytest.mark.slow
def test_best_known_circuits_give_earlier_records_their_s_and_m_and_the_board_a_reference(emulated):
    rows = {row["method"]: row for row in truepatch.leaderboard(**emulated)}
    assert rows["earlier"]["circuit"]["minimality"]["value"] <= 1
    assert (rows["best-known"]["rank"], rows["best-known"]["circuit"]["rank"]) == (None, None)
    assert (
        rows["best-known"]["circuit"]["faithfulness"]["value"]
        > rows["random"]["circuit"]["faithfulness"]["value"] + 0.1
    )
    assert all(report["valid"] for report in truepatch.validate("results"))
    (report,) = truepatch.audit(**emulated)["emulators"]
    assert report["rankings"] >= 8


@pytest.mark.slow
def test_an_emulator_that_is_far_off_gives_no_prediction(emulated):
    (folder,) = Path("results/oracles").glob("*/*/*.circuits")
    stored = EMULATOR.read(folder)
    stored.document["tests"][0]["predicted"]["scores"]["faithfulness"] += 0.3
    EMULATOR.write(
        node_oracle(), {k: v for k, v in stored.document.items() if k != "fingerprint"}, stored.arrays, folder
    )
    record = truepatch.score(np.arange(15.0), **emulated)
    assert circuit(record) is None
    assert "the limit is 0.1; `truepatch score --measure`" in record["scores"]["reasons"]["circuit"]


@pytest.mark.slow
def test_an_interrupted_build_goes_on_and_searches_on_no_held_out_pair(edge_study, monkeypatch):
    tiny.small_searches(monkeypatch)
    heldout, slopes, seen = set(node_oracle().splits.heldout), CircuitRunner.slopes, []
    monkeypatch.setattr(CircuitRunner, "slopes", lambda self, c: seen.extend(self.pairs) or slopes(self, c))
    with monkeypatch.context() as stopping:
        stopping.setattr(BEST_KNOWN.__class__, "write", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            truepatch.oracle(**edge_study, track="edges", circuits=True)
    assert seen
    assert not heldout & set(seen)
    with mock.patch.object(search, "nested_mask", wraps=search.nested_mask) as trained:
        summary = truepatch.oracle(**edge_study, track="edges", circuits=True)["circuits"]
    assert [call.kwargs for call in trained.call_args_list] == [{"overshoot": True}]  # the emulator's alone
    assert summary["emulator"]["rankings"] >= 8
    assert not [*Path("results").rglob("*.partial")]


def test_the_terminals_tables_fit_and_are_short(cli):
    truepatch.score(np.arange(156.0), "ioi", name="a name that goes on " * 4)
    short, everything = cli("leaderboard", task="ioi").out, cli("leaderboard", "--all").out
    assert max(map(len, (short + everything).splitlines())) <= 100
    rows = truepatch.leaderboard(task="ioi", sort="circuit_faithfulness")
    methods = [row["label"] for row in rows if row["family"] not in ("control", "reference")]
    lines = [line for line in short.splitlines() if "±" in line]
    shown = [cells[1] for line in lines if len(cells := line.split()) > 1 and cells[0].isdigit()]
    assert shown[:10] == [label.split()[0] for label in methods[:10]]
    assert len(shown) <= 15
    for name, kind in (("a name that", "handed-in"), ("random", "control"), ("best-known", "reference")):
        assert any(name in line and line.endswith(kind) for line in lines)


def test_json_and_csv_keep_their_order_unless_they_are_sorted(cli):
    rows = cli("leaderboard", "--json", task="ioi").json
    site_f = [row["faithfulness"]["value"] for row in rows if row["faithfulness"]]
    assert site_f == sorted(site_f, reverse=True)
    lines = list(csv.DictReader(io.StringIO(cli("leaderboard", task="ioi", format="csv").out)))
    assert [line["label"] for line in lines] == [row["label"] for row in rows]
    assert float(lines[0]["circuit_faithfulness"]) == rows[0]["circuit"]["faithfulness"]["value"]
    for key, value in (
        ("circuit M", lambda row: -row["circuit"]["minimality"]["value"]),
        ("cmd", lambda row: row["verified"]["cmd"]["value"]),
    ):
        best = [*map(value, cli("leaderboard", "--json", task="ioi", sort=key).json[:20])]
        assert best == sorted(best)
    assert "Choose from: circuit_faithfulness" in cli("leaderboard", task="ioi", sort="speed").err


@pytest.mark.parametrize("task", ["ioi", "capital", "agr_sv_num_pp"])
def test_a_committed_emulator_predicts_a_claim_next_to_a_measured_one(task):
    (path,) = COMMITTED.glob(f"gpt2/{task}/nodes/integrated-gradients-??????????.json")
    measured = circuit(truepatch.score(path, task))
    scores = np.abs(json.loads(path.read_text())["claims"][0]["scores"])
    last = np.argsort(-scores)[113:115]  # they change places across the largest size
    scores[last] = scores[last[::-1]]
    predicted = circuit(truepatch.score(scores, task))
    assert (measured["source"], predicted["source"]) == ("measured", "predicted")
    assert predicted["faithfulness"]["value"] == pytest.approx(measured["faithfulness"]["value"], abs=0.05)


def test_a_committed_emulator_that_fails_its_test_predicts_nothing_and_names_the_remedy():
    scores = truepatch.score(range(3580), "agr_sv_num_pp", model="pythia-70m", track="edges")["scores"]
    assert scores["faithfulness"]
    assert scores["circuit"] is None
    assert "the emulator is off by up to 0.15" in scores["reasons"]["circuit"]
    assert "--measure" in scores["reasons"]["circuit"]
