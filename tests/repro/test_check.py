"""`truepatch repro check`: it passes on what is committed, and fails on each kind of change."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
import stored

import truepatch
from truepatch.base.storage import fingerprint, json_bytes
from truepatch.oracle import store as oracle_store
from truepatch.oracle.core import models
from truepatch.pipeline.workspace import Workspace
from truepatch.records import store as record_store
from truepatch.records.documents import json_files
from truepatch.records.tracks import TRACKS
from truepatch.repro.committed import hashes, recompute, regeneration, rescore
from truepatch.repro.maintenance import data
from truepatch.repro.suites.suite_file import read_suites

FOLDER = "pythia-70m/gss_subord/nodes"
SOURCE, ORACLES = record_store.COMMITTED, oracle_store.COMMITTED


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stride", "small"),
    [
        (11, ("distilgpt2", "pythia-70m")),
        pytest.param(1, ("gpt2", "distilgpt2", "pythia-70m", "pythia-160m"), marks=pytest.mark.exhaustive),
    ],
)
def test_what_is_committed_reproduces(cli, monkeypatch, stride, small):
    """Every file's hash is checked, and one record in `stride` is scored again."""
    monkeypatch.setattr(rescore, "json_files", lambda folder: json_files(folder)[::stride])
    finished = cli("repro", "check", "--recompute", "--model", ",".join(small), "--json")
    assert [report["error"] for report in finished.json if not report["valid"]] == []
    sampled = {Path(report["path"]) for report in finished.json if report.get("entries", 0) >= 16}
    assert sampled == {path.parent for model in small for path in ORACLES.glob(f"{model}/*/*/manifest.json")}
    records = sorted(record_store.COMMITTED.rglob("*.json"))[::stride]
    assert set(map(str, records)) <= {report["path"] for report in finished.json}


def test_every_committed_file_that_is_no_record_is_checked_too(monkeypatch):
    others = [path for path in json_files(SOURCE) if path.parent.name not in TRACKS]
    monkeypatch.setattr(rescore, "json_files", lambda _: others)
    assert [report["error"] for report in rescore._rescore_committed()] == [None] * 2
    assert all(report["valid"] for report in truepatch.validate(*others))


@pytest.fixture
def record(monkeypatch, tmp_path):
    """The one record of a copy of the committed data that has one oracle."""
    shutil.copytree(oracle_store.COMMITTED / FOLDER, tmp_path / "oracles" / FOLDER)
    (tmp_path / "records" / FOLDER).mkdir(parents=True)
    (source,) = (record_store.COMMITTED / FOLDER).glob("acdc-??????????.json")
    monkeypatch.setattr(oracle_store, "COMMITTED", tmp_path / "oracles")
    monkeypatch.setattr(record_store, "COMMITTED", tmp_path / "records")
    monkeypatch.setattr(hashes, "TABLE", tmp_path / "hashes.json")
    stored.save_signed(stored.stored_json(source), path := tmp_path / "records" / FOLDER / source.name)
    circuits = Path(FOLDER).with_suffix(".circuits")
    shutil.copytree(ORACLES / circuits, oracle_store.COMMITTED / circuits)
    relist()
    return path


def relist():
    hashes.TABLE.write_bytes(json_bytes(hashes.present_hashes()))


def forge(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_bytes(json_bytes(document | {"fingerprint": fingerprint(document)}))


def rewrite_oracle(change):
    oracle = oracle_store.load_oracle(oracle_store.COMMITTED / FOLDER)
    oracle_store.save_oracle(dataclasses.replace(oracle, **change(oracle)), oracle_store.COMMITTED / FOLDER)


CHANGES = {
    "is missing": lambda path: path.unlink(),
    "is not listed": lambda path: shutil.copy(path, path.with_name("extra.json")),
    "json has changed": lambda path: forge(path, lambda own: own["cost"].update(flops=1)),
    "best_known.json has changed": lambda _: forge(
        oracle_store.COMMITTED / f"{FOLDER}.circuits/best_known.json", lambda best: best["recovery"].reverse()
    ),
    "best_known.npz: edited or damaged": lambda _: (
        oracle_store.COMMITTED / f"{FOLDER}.circuits/best_known.npz"
    ).write_bytes(b""),
    "not valid JSON": lambda path: path.write_text("{"),
    f"the oracle {FOLDER} has changed": lambda _: rewrite_oracle(lambda own: {"bank": ~own.bank}),
    f"the task {FOLDER} has changed": lambda _: rewrite_oracle(
        lambda own: {"splits": dataclasses.replace(own.splits, explain=own.splits.heldout)}
    ),
}


def test_other_line_endings_are_no_change(cli, record):
    record.write_bytes(record.read_bytes().replace(b"\n", b"\r\n"))
    assert cli("repro", "check").code == 0


@pytest.mark.parametrize("message", CHANGES)
def test_a_change_is_named(cli, record, message):
    CHANGES[message](record)
    finished = cli("repro", "check")
    assert finished.code == 1
    assert message in finished.err


def test_an_oracle_that_is_saved_again_in_the_current_version_keeps_its_hash(record):
    before = oracle_store.load_oracle(ORACLES / FOLDER)
    unsaved = {key: value for key, value in before.manifest.items() if key != "format_version"}
    rewrite_oracle(lambda _: {"manifest": unsaved})
    after = oracle_store.load_oracle(oracle_store.COMMITTED / FOLDER)
    assert (before.manifest["format_version"], after.manifest["format_version"]) == (1, 2)
    assert after.sha256 == before.sha256


def test_a_model_that_would_be_passed_over_is_refused(cli, record):
    assert "Add --recompute" in cli("repro", "check", "--model", "pythia-70m").err
    finished = cli("repro", "check", "--recompute", "--model", "pythia-70m,gpt2")
    assert finished.code == 1
    assert "has no committed oracle. Choose from: pythia-70m." in finished.err


def test_a_moved_revision_is_named(cli, record, monkeypatch):
    monkeypatch.setitem(models.PINNED, "gpt2", ("openai-community/gpt2", "main"))
    assert "the model gpt2 has changed" in cli("repro", "check").err


def test_a_score_that_its_claim_does_not_give_is_found_though_all_hashes_match(cli, record):
    forge(record, lambda own: own["scores"]["faithfulness"].update(value=0.5))
    relist()
    assert f"{record}: its claim now gets other scores" in cli("repro", "check").err


def test_circuit_scores_that_are_missing_or_not_what_their_errors_give_are_found(cli, record):
    for change in (
        lambda own: own["scores"]["circuit"]["sufficiency"].update(value=0.5),
        lambda own: own["scores"].update(circuit=None),
    ):
        forge(record, change)
        relist()
        assert f"{record}: its circuit scores are missing or outdated" in cli("repro", "check").err


@pytest.mark.slow
@pytest.mark.parametrize("part", ["explain", "heldout", "joint"])
def test_values_that_the_model_does_not_give_are_found(record, part):
    def shifted(oracle):
        own = getattr(oracle, part)
        return {part: dataclasses.replace(own, patched=own.patched + 0.02)}

    rewrite_oracle(shifted)
    (report,) = recompute.recompute([oracle_store.COMMITTED / FOLDER], 0, "cpu")
    assert not report["valid"]
    assert report["largest_difference"] == pytest.approx(0.02, abs=5e-3)


def test_make_data_keeps_the_suites_records_and_drops_the_rest(record, monkeypatch):
    (source,) = (SOURCE / "gpt2/ioi/nodes").glob("acdc-??????????.json")
    kept, stale = (stored.stored_json(path) for path in (source, record))
    asked = []

    def regenerate(device, out, with_trials):
        asked.append(with_trials)
        stored.save_signed(kept, out / "records" / source.name)
        shutil.copy(*SOURCE.glob("gpt2/countries/*.json"), out / "records")
        assert stored.stored_json(out / "records" / FOLDER / record.name) == stale
        return [kept]

    monkeypatch.setattr(data, "regenerate", regenerate)
    monkeypatch.setattr(data, "robustness", lambda out: None)
    data.update(Path("work"))
    left = sorted(path.name for path in record_store.COMMITTED.rglob("*.json"))
    assert [name.split("-")[0] for name in left] == ["acdc", "coordinate"]
    assert json.loads((record_store.COMMITTED / source.name).read_text()) == kept
    record.write_bytes(json_bytes(stale))
    data.update(Path("work"))
    assert asked == [True, False]  # the trials, once there, are not looked for again


@pytest.mark.parametrize("from_oracle", [False, True])
def test_a_suites_tolerance_screens_the_oracle_that_its_job_builds(study, from_oracle):
    Path("suite.toml").write_text('models = "tiny"\ntasks = "pairs.jsonl"\nmethods = "eap"\ntolerance = 0.05')
    (job,) = read_suites(Path("suite.toml"))["suite"]
    record = regeneration.run_job(job, Workspace(study["model"], None, "made"), from_oracle)
    assert record["oracle"]["screen"]["tolerance"] == 0.05
