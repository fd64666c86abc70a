"""Damaged files, wrong flags and held locks: the right result, or a message with the cause and the remedy."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tiny
from filelock import FileLock

import truepatch
from truepatch import TruepatchError
from truepatch.base import storage
from truepatch.cli.command import app

NOISY = """
from truepatch import Claim, method

@method
def noisy(subject):
    return Claim(subject.gates(1.0), diagnostics={"\\x1b[2Jkey": "\\x1b]0;title\\x07 \\x9b31m"})
"""


def record_file(name):
    (path,) = Path("results/records").rglob(f"{name}-??????????.json")
    return path


def commands(group, *words):
    for name, command in group.commands.items():
        is_group = hasattr(command, "commands")
        yield from commands(command, name) if is_group else [((*words, name), command)]


def test_no_command_drops_a_repeated_flag(cli):
    flags = [
        (words, option.opts[0])
        for words, command in commands(app)
        for option in command.params
        if option.opts[0].startswith("--") and not option.multiple and not option.is_flag
    ]
    assert len(flags) > 100
    for words, flag in flags:
        finished = cli(*words, flag, "1", flag, "2")
        assert (finished.code, f"{flag} is given 2 times" in finished.err) == (1, True), words


@pytest.mark.parametrize("suffix", [".json", ".npz"])
@pytest.mark.parametrize("is_suite", [False, True])
def test_a_truncated_record_is_set_aside_and_made_again(edge_study, caplog, suffix, is_suite):
    first = truepatch.run("edge-attribution-patching", **edge_study)
    damaged = record_file("edge-attribution-patching").with_suffix(suffix)
    damaged.write_bytes(half := damaged.read_bytes()[:300])
    methods = 'methods = {name = "edge-attribution-patching", track = "edges"}'
    Path("suite.toml").write_text(f'models = "tiny"\ntasks = "pairs.jsonl"\n{methods}')
    again = (
        truepatch.repro.suite("suite.toml")[0]
        if is_suite
        else truepatch.run("edge-attribution-patching", **edge_study)
    )
    assert again["scores"] == first["scores"]
    assert "is damaged, so it is set aside" in caplog.text
    assert half in [path.read_bytes() for path in damaged.parent.glob("*.damaged")]
    assert all(report["valid"] for report in truepatch.validate("results"))


def test_a_later_releases_record_is_not_taken_for_damaged(study):
    truepatch.run("layer-prior", **study)
    path = record_file("layer-prior")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"schema_version": 99}))
    with pytest.raises(TruepatchError, match="Upgrade truepatch"):
        truepatch.run("layer-prior", **study)
    assert path.exists()


@pytest.mark.parametrize("lost", ["manifest.json", "values.npz", "pairs.json.gz"])
def test_another_tasks_damaged_oracle_is_invalid_and_does_not_stop_verify(study, lost):
    record = truepatch.run("layer-prior", **study)
    (folder,) = Path("results/oracles").glob("*/*")
    (shutil.copytree(folder, folder.with_name("a-first")) / "nodes" / lost).unlink()
    assert [report["path"] for report in truepatch.validate("results") if not report["valid"]] == [
        str(folder.with_name("a-first") / "nodes/manifest.json")
    ]
    assert truepatch.verify(record, model="tiny")["record"]["fingerprint"] == record["fingerprint"]


def with_arrays(path, content):
    """As somebody else's tool might write it, with the hashes right."""
    record = json.loads(path.read_text())
    record["arrays"]["sha256"] = storage.sha256(content)
    path.write_text(json.dumps(record | {"fingerprint": storage.fingerprint(record)}))
    path.with_suffix(".npz").write_bytes(content)


@pytest.mark.parametrize(("size", "message"), [(2**21, "over the limit"), (7, "is not .* numbers")])
def test_a_records_arrays_must_be_small_and_of_their_stated_shape(edge_study, monkeypatch, size, message):
    truepatch.run("edge-attribution-patching", **edge_study)
    path, packed = record_file("edge-attribution-patching"), io.BytesIO()
    with zipfile.ZipFile(path.with_suffix(".npz")) as archive:
        np.savez_compressed(packed, **{name[:-4]: np.zeros(size, np.int8) for name in archive.namelist()})
    with_arrays(path, packed.getvalue())
    monkeypatch.setattr("truepatch.base.array_files._STORED_BYTES", 2**20)
    with pytest.raises(TruepatchError, match=message):
        truepatch.verify(path, model="tiny")
    assert not truepatch.validate(path)[0]["valid"]


def test_verify_with_the_wrong_model_asks_for_the_right_one(study):
    with pytest.raises(TruepatchError, match="Give the --model that it was built on") as error:
        truepatch.verify(truepatch.run("layer-prior", **study), model=tiny.saved("llama"))
    assert "rebuild" not in str(error.value).lower()


def test_verify_leaves_a_colleagues_folder_alone(study):
    truepatch.score(list(range(15)), **study, name="theirs")
    Path("colleague").mkdir()
    path = Path(shutil.move(record_file("theirs"), "colleague"))
    truepatch.verify(path, model="tiny")
    assert [*Path("colleague").iterdir()] == [path]
    (row,) = truepatch.leaderboard("colleague", task="pairs")
    assert row["circuit"]["source"] == "measured"


def test_a_methods_text_sends_no_escape_codes(study, cli):
    Path("noisy.py").write_text(NOISY)
    Path("failing.py").write_text(
        NOISY.replace("return Claim(subject.gates(1.0), diagnostics=", "raise OSError(")
    )
    printed = "".join(
        (done := cli("run", file, **study)).out + done.err for file in ("noisy.py", "failing.py")
    )
    assert "title" in printed
    assert not set(printed) & set("\x1b\x07\x9b")


@pytest.mark.parametrize("length", [60_000, 200_000])
def test_a_cell_past_the_limit_is_blamed_on_its_length(cli, length):
    Path("long.csv").write_text(f'clean,corrupt,answer,distractor\n"{"a" * length}",b,c,d\n')
    error = cli("check", "long.csv").err
    assert "line 2" in error
    assert "limit of 50,000 characters" in error


def test_a_held_lock_is_reported_and_then_given_up_on(monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(storage, "LOCK_NOTICE_SECONDS", 0.01)
    monkeypatch.setattr(storage, "LOCK_SECONDS", 0.01)
    with FileLock(tmp_path / ".lock"), pytest.raises(TruepatchError, match="End that process"):
        storage.locked(tmp_path).__enter__()
    assert "Waiting for another process" in caplog.text
