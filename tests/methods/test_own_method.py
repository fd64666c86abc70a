"""A user's method file, through `truepatch run`."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import truepatch
from truepatch import TruepatchError

HEADER = "import numpy as np\nimport torch\nfrom truepatch import Claim, Skip, method\n\n@method\n"


def write_method(body, parameters=""):
    Path("mine.py").write_text(f"{HEADER}def mine(subject{parameters}):\n    {body}\n")
    return "./mine.py"


def runs_so_far():
    return len(Path("runs").read_text())


COUNTED = "open('runs', 'a').write('x'); return Claim(subject.gates(scale))"


def test_a_record_is_reused_only_if_nothing_has_changed(study):
    path = write_method(COUNTED, ", scale=1.0")
    first = truepatch.run(path, **study)
    assert truepatch.run(path, **study, params={"scale": "1"}) == first
    assert runs_so_far() == 1

    truepatch.run(path, **study, params={"scale": 2})
    truepatch.run(path, **study, seed=1)
    truepatch.run(write_method(COUNTED + "  # edited", ", scale=1.0"), **study)
    with Path("pairs.jsonl").open("a") as pairs:
        pairs.write(json.dumps({"clean": "ban", "corrupt": "cet", "answer": " fox", "distractor": " gum"}))
    truepatch.run(path, **study)
    assert runs_so_far() == len(list(Path("results/records").rglob("*.json"))) == 5  # none was overwritten

    truepatch.run(path, **study, force=True)
    assert runs_so_far() == 6


@pytest.mark.parametrize("already_imported", [False, True])
def test_editing_an_imported_neighbour_is_a_change(study, monkeypatch, already_imported):
    if already_imported:  # as in a notebook
        stale = SimpleNamespace(__file__=str(Path("settings.py").resolve()), VALUE=0)
        monkeypatch.setitem(sys.modules, "settings", stale)
    path = write_method("from settings import VALUE; return Claim(subject.gates(VALUE))")
    for value in (1, 2):
        Path("settings.py").write_text(f"VALUE = {value}\n")
        os.utime("settings.py", (0, 0))  # as if within one second, which Python's bytecode cache would miss
        assert truepatch.run(path, **study)["claims"][0]["scores"][0] == value


LIST_REACHABLE_PAIRS = """import gc
    seen, todo = {}, [subject]
    while todo:
        item = todo.pop()
        is_ours = type(item).__module__.startswith("truepatch") or type(item) in (dict, list, tuple)
        if is_ours and id(item) not in seen:
            seen[id(item)] = item
            todo += gc.get_referents(item)
    found = sorted(item.clean for item in seen.values() if type(item).__name__ == "TokenizedPair")
    return Claim(circuit=[], diagnostics={"found": repr(found)})"""


def test_the_method_can_reach_exactly_explain_and_nothing_of_heldout(study):
    record = truepatch.run(write_method(LIST_REACHABLE_PAIRS), **study)
    explain = sorted(pair["clean"] for pair in truepatch.pairs(**study)["pairs"])
    assert record["diagnostics"]["found"] == repr(explain)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return 1 / 0", "mine.py, line 7: ZeroDivisionError"),
        ("raise SystemExit(3)", "mine.py, line 7: SystemExit"),
        ("return subject.gates()", "returned a Tensor"),
        ("return Claim()", "neither scores nor a circuit"),
        ("return Claim(torch.zeros(12, 15))", "shape (12, 15)"),
        ("return Claim(subject.gates(1) / 0 * 0)", "NaN or infinite"),
        ("return Claim(circuit={'m0': True, 'm1': False})", "the circuit is a dict"),
        ("return Claim(circuit=[0.10])", "0.1: a site must be named in text"),
        ("return Claim(circuit=[], diagnostics={'top': [1, 2]})", "the diagnostic 'top' is a list"),
        ("return Claim(circuit=['a7.h7'])", "a7.h7: not among"),
        ("return Claim(subject.effect(torch.eye(3)))", "line 7: ValueError: gates have shape (3, 3)"),
    ],
)
def test_a_failing_method_gets_one_message_and_an_error_record(study, cli, body, reason):
    finished = cli("run", write_method(body), **study)
    assert (finished.code, finished.out) == (1, "")
    assert reason in finished.err.splitlines()[-1]
    (row,) = truepatch.leaderboard(model="tiny")
    assert row["status"] == "error"
    assert reason in row["reason"]


def test_a_failure_neither_replaces_a_result_nor_outlives_its_repair(study):
    truepatch.run(write_method("return 1 / 0"), **study)
    Path("needed").touch()
    path = write_method("open('needed').close(); return Claim(subject.gates(1))")
    result = truepatch.run(path, **study)
    assert [row["status"] for row in truepatch.leaderboard(model="tiny")] == ["ok"]
    Path("needed").unlink()
    assert truepatch.run(path, **study, force=True)["status"] == "error"
    assert truepatch.run(path, **study) == result
    assert [row["status"] for row in truepatch.leaderboard(model="tiny")] == ["ok"]


def test_a_skip_is_a_record_and_no_failure(study, cli):
    finished = cli("run", write_method("raise Skip('needs labels')"), "--json", **study)
    assert (finished.code, finished.json["status"], finished.json["reason"]) == (0, "skipped", "needs labels")


def test_prints_do_not_spoil_json_and_global_generators_are_seeded(study, cli):
    path = write_method("print('hello'); return Claim(torch.rand(15) + torch.tensor(np.random.rand(15)))")
    first, again, other = (cli("run", path, "--json", "--force", seed=seed, **study) for seed in (1, 1, 2))
    assert first.json["claims"] == again.json["claims"] != other.json["claims"]
    assert "hello" in first.err


def test_direct_use_of_the_bridge_is_charged(study):
    body = "subject.bridge(torch.zeros(24, 5, dtype=torch.long)); return Claim(circuit=[])"
    cost = truepatch.run(write_method(body), **study)["cost"]
    assert cost["forward_passes_per_pair"] == 2
    per_token = (
        3 * (12 * 32**2 + 2 * 5 * 32) + 32 * 64
    )  # three blocks with their attention, and the unembedding
    assert cost["flops"] == 2 * 24 * 5 * per_token


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def broken(:\n", "mine.py, line 1: SyntaxError"),
        ("\nimport absent_package\n", "mine.py, line 2: ModuleNotFoundError"),
        ("def mine(subject): ...\n", "defines 0 methods"),
        (HEADER + "def mine(subject, steps): ...\n", "steps needs a default"),
    ],
)
def test_a_file_that_does_not_load_is_named(source, message):
    Path("mine.py").write_text(source)
    with pytest.raises(TruepatchError, match=message):
        truepatch.run("mine.py", "ioi")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("step=4", "no parameter 'step'. Choose from: steps"),
        ("steps=1.5", "a whole number"),
        ("steps", "key=value"),
    ],
)
def test_bad_parameters_are_refused(cli, setting, message):
    finished = cli("run", "integrated-gradients", task="ioi", param=setting)
    assert finished.code == 1
    assert message in finished.err
