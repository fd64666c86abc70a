"""Files of every released format, kept as they were written. Add to them; never edit them."""

import json
import shutil
from pathlib import Path

import pytest

import truepatch
from truepatch.oracle.store import load_oracle
from truepatch.repro.committed.rescore import recount, rescore

RELEASED = Path(__file__).with_name("released")


def test_nodes_still_open_rank_and_score():
    shutil.copytree(RELEASED / "format-1", "results")
    assert [report["valid"] for report in truepatch.validate("results")] == [True, True]
    (path,) = Path("results/records").rglob("*.json")
    stored = json.loads(path.read_text())
    assert stored["oracle"]["sha256"] in [row["oracle"] for row in truepatch.leaderboard(task="capital")]
    again = truepatch.score(stored["claims"][0]["scores"], "capital")
    assert again["oracle"]["sha256"] == stored["oracle"]["sha256"]
    assert again["oracle"]["effects"] == pytest.approx(stored["oracle"]["effects"], abs=1e-8)


def test_directions_and_trials_still_open_rank_and_score(cli):
    shutil.copytree(RELEASED / "format-1-residual", "results")
    assert [report["valid"] for report in truepatch.validate("results")] == [True] * 3
    trials, record = sorted(Path("results/records").glob("*.json"))
    recount(trials)
    rescore(record, load_oracle(Path("results/oracles/pythia-70m/gss_subord/residual")))
    stored = json.loads(record.read_text())["swaps"]["log_odds"]
    assert stored in [row["log_odds"] for row in truepatch.leaderboard(task="gss_subord")]


def test_edges_and_verifications_still_open_rank_and_score():
    shutil.copytree(RELEASED / "format-2-edges", "results")
    assert [report["valid"] for report in truepatch.validate("results")] == [True] * 3
    record, verification = sorted(Path("results/records").glob("*.json"))
    rescore(record, load_oracle(Path("results/oracles/pythia-70m/agr_sv_num_pp/edges")))
    stored = json.loads(verification.read_text())["results"]["cpr"]["value"]
    rows = truepatch.leaderboard(task="agr_sv_num_pp", track="edges")
    assert stored in [row["verified"]["cpr"]["value"] for row in rows if row["verified"]]
    assert '"input" -> "m0"' in Path(truepatch.export(record, format="dot")["path"]).read_text()


def test_options_specs_and_heads_only_still_open_rank_and_score():
    shutil.copytree(RELEASED / "format-2-options", "results")
    assert [report["valid"] for report in truepatch.validate("results")] == [True] * 3
    (spec,), (folder,) = Path("results/specs").rglob("*.json"), Path("results/oracles").glob("*/*/*")
    heads, own = sorted(Path("results/records").rglob("*.json"))
    for path in (heads, own):
        rescore(path, load_oracle(folder))
    assert [row["label"] for row in truepatch.leaderboard(task=spec)] == [
        "one-gradient",
        "heads (heads only)",
    ]
    assert truepatch.score(own, spec, model="pythia-14m")["scores"] == json.loads(own.read_text())["scores"]
