"""A user's method file, through `truepatch run`."""

import json
import os
import shutil
import sys
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import tiny
import torch

import truepatch
from truepatch import TruepatchError
from truepatch.methods.harness import execution
from truepatch.methods.harness.discovery import find_method, read_source
from truepatch.methods.harness.imports import Script
from truepatch.oracle.measure.circuits import CircuitRunner
from truepatch.pipeline import entrants
from truepatch.records.tracks import RESIDUAL
from truepatch.repro.suites import scheduling
from truepatch.tasks.pair import Pair
from truepatch.tasks.splits import Splits

HEADER = "import numpy as np\nimport torch\nfrom truepatch import Claim, Skip, method\n\n@method\n"


@pytest.fixture(scope="module")
def _small_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    tiny.saved("gpt2", folder / "tiny")
    pairs = [
        Pair(clean=f"{first} dip", corrupt=f"{second} dip", answer=f" {first}", distractor=f" {second}")
        for first, second in pairwise(tiny.WORDS[:25])
    ]
    tiny.write_pairs(folder / "pairs.jsonl", pairs)
    truepatch.oracle(folder / "pairs.jsonl", model=folder / "tiny", out=folder / "results")
    return folder


@pytest.fixture
def study(_small_study):
    """Its pairs are one batch, and its model is loaded once for all tests."""
    shutil.copytree(_small_study / "results", "results")
    shutil.copy(_small_study / "pairs.jsonl", ".")
    Path("tiny").symlink_to(_small_study / "tiny")
    return {"task": "pairs.jsonl", "model": "tiny"}


def write_method(body, parameters=""):
    Path("mine.py").write_text(f"{HEADER}def mine(subject{parameters}):\n    {body}\n")
    return "./mine.py"


def runs_so_far():
    return len(Path("runs").read_text())


COUNTED = "open('runs', 'a').write('x'); return Claim(subject.gates(scale))"


def test_a_method_is_run_each_time_and_a_changed_run_has_a_record_of_its_own(study):
    path = write_method(COUNTED, ", scale=1.0")
    truepatch.run(path, **study)
    truepatch.run(path, **study, params={"scale": 2})
    truepatch.run(path, **study, seed=1)
    truepatch.run(write_method(COUNTED + "  # edited", ", scale=1.0"), **study)
    with Path("pairs.jsonl").open("a") as pairs:
        pairs.write(json.dumps({"clean": "ban", "corrupt": "cet", "answer": " fox", "distractor": " gum"}))
    truepatch.run(path, **study)
    assert runs_so_far() == len(list(Path("results/records").rglob("*.json"))) == 5  # none was overwritten

    truepatch.run(path, **study, params={"scale": "1"})
    assert (runs_so_far(), len(list(Path("results/records").rglob("*.json")))) == (6, 5)


def test_the_same_claim_keeps_its_measurement_and_verification_and_another_sets_them_aside(
    study, monkeypatch
):
    path = write_method("return Claim(np.load('scores.npy'))")
    np.save("scores.npy", np.arange(15.0))
    first = truepatch.run(path, **study)
    truepatch.verify(first, model="tiny")
    with monkeypatch.context() as patch:
        patch.setattr(CircuitRunner, "measure", None)
        assert truepatch.run(path, **study)["scores"] == first["scores"]
    assert truepatch.leaderboard(**study)[0]["verified"]

    np.save("scores.npy", np.arange(15.0)[::-1])
    changed = truepatch.run(path, **study)
    assert changed["claims"][0]["scores"][0] == 14
    (row,) = truepatch.leaderboard(**study)
    assert row["circuit"]["faithfulness"] == changed["scores"]["circuit"]["faithfulness"]
    assert row["circuit"]["faithfulness"] != first["scores"]["circuit"]["faithfulness"]
    assert not row["verified"]
    (aside,) = Path("results").rglob("*.replaced")
    assert json.loads(aside.read_text())["claims"] == first["claims"]


def test_a_built_in_method_is_reused_unless_a_parameter_names_something_on_disk(study, monkeypatch):
    executed = mock.Mock(wraps=entrants._run_method)
    monkeypatch.setattr(entrants, "_run_method", executed)
    for expected in (1, 1):
        truepatch.run("lesion", **study, params={"ablation": "zero"})
        assert executed.call_count == expected
    Path("zero").mkdir()  # as an autoencoder's folder is named
    truepatch.run("lesion", **study, params={"ablation": "zero"})
    assert executed.call_count == 2


@pytest.mark.parametrize("file", ["lib/settings.py", "lib/settings/__init__.py"])
def test_editing_a_library_on_the_path_is_seen(study, monkeypatch, file):
    Path(file).parent.mkdir(parents=True)
    monkeypatch.syspath_prepend(Path("lib").resolve())
    path = write_method("import settings; return Claim(subject.gates(settings.VALUE))")
    for value in (1, 2):
        Path(file).write_text(f"VALUE = {value}\n")
        assert truepatch.run(path, **study)["claims"][0]["scores"][0] == value


@pytest.mark.parametrize(
    ("file", "callers"),
    [
        ("utils.py", "/project/utils.py"),
        ("utils/__init__.py", "/project/utils.py"),
        ("elsewhere/utils.py", "/project/utils.py"),
        ("utils.py", "/env/site-packages/utils.py"),
    ],
)
def test_a_method_gets_its_own_module_and_the_caller_keeps_theirs(study, monkeypatch, file, callers):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("VALUE = 3\n")
    monkeypatch.setitem(sys.modules, "utils", theirs := SimpleNamespace(__file__=callers, VALUE=0))
    monkeypatch.setattr(sys, "path", [*sys.path])
    body = "import sys; sys.path.append('elsewhere'); import utils; return Claim(subject.gates(utils.VALUE))"
    assert truepatch.run(write_method(body), **study)["claims"][0]["scores"][0] == 3
    assert sys.modules["utils"] is theirs


SETS_UP_ITS_MODULES = """
import importlib, pickle, sys
from pathlib import Path
sys.path.insert(0, str(Path(__file__).with_name("vendor")))
import helper, outer
from truepatch import Claim, method
helper.SITES.append("m2")

@method
def mine(subject):
    from helper import SITES, Probe
    pickle.dumps(helper.Probe())
    return Claim(circuit=[*SITES, outer.SITE, importlib.import_module("dynamic").SITE])
"""


def test_a_method_has_one_fresh_copy_of_each_module_and_leaves_the_callers_path_alone(study, monkeypatch):
    Path("vendor").mkdir()
    Path("mine.py").write_text(SETS_UP_ITS_MODULES)
    Path("helper.py").write_text("SITES = []\nclass Probe: ...\n")
    Path("vendor/outer.py").write_text("from utils import SITE\n")
    Path("dynamic.py").write_text("SITE = 'm1'\n")
    for name in ("utils", "dynamic"):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(__file__=f"/project/{name}.py", SITE="m0"))
    path = [*sys.path]
    for site in ("a0.h0", "a0.h1"):
        Path("vendor/utils.py").write_text(f"SITE = {site!r}\n")
        assert truepatch.run("mine.py", **study)["claims"][0]["circuit"] == [site, "m1", "m2"]
    assert sys.path == path


def test_only_what_python_would_import_is_a_neighbour():
    for file in ("numpy/notes.py", "yaml/notes.py", "json/notes.py", "plain/a.py", "both.py", "both/b.py"):
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).touch()
    path = Path(write_method("import json, yaml, plain.a, both"))
    assert [*read_source(path).files] == ["mine.py", "both.py", "plain/a.py"]
    Path("json.py").touch()
    with pytest.raises(TruepatchError, match=r"json\.py would hide Python's own module json"):
        truepatch.run(path, "ioi")


CELL = """
import numpy as np, torch, truepatch
AT, weights = 0.5, {"of": np.ones(15)}
def point(subject): return subject.gates(AT)
@truepatch.method
def half_way(subject, scale=1.0):
    '''A gradient.'''
    return truepatch.Claim(scores=scale * subject.gradient(point(subject)) * torch.tensor(weights["of"]))
"""


def cell(text, name="<cell>"):
    exec(compile(text, name, "exec"), names := {"__name__": "__main__"})
    return names["half_way"]


def test_a_cells_method_is_known_by_its_code_and_sees_what_other_cells_change(study):
    first = truepatch.run(cell(CELL), **study)
    assert (first["method"]["name"], first["method"]["summary"]) == ("half-way", "A gradient.")
    moved, edited = cell(f"\n\n{CELL}", "<later cell>"), cell(CELL.replace("scale *", "2 * scale *"))
    hashes = [truepatch.run(function, **study)["method"]["source_sha256"] for function in (moved, edited)]
    assert hashes[0] == first["method"]["source_sha256"] != hashes[1]
    for edit in ("AT = 0.0", "weights['of'][3] = 0", "def point(subject): return subject.gates(1)"):
        assert truepatch.run(cell(CELL + edit), **study)["claims"] != first["claims"]
    failed = truepatch.run(cell(CELL + "AT = 'x'"), **study)
    assert failed["reason"].startswith("<cell>, line 4: ValueError")
    with pytest.raises(TruepatchError, match=r"marked with @truepatch\.method"):
        truepatch.run(lambda subject: None, **study)


def test_only_an_unfinished_suite_reuses_a_users_records(study, monkeypatch):
    write_method(COUNTED, ", scale=1.0")
    Path("suite.toml").write_text(
        'models = "tiny"\ntasks = "pairs.jsonl"\nmethods = "mine.py"\nseeds = [0, 1, 2]'
    )
    written, left = scheduling.score_and_write, iter([True, True, False])

    def stopped(*given):
        if not next(left):
            raise KeyboardInterrupt
        return written(*given)

    with mock.patch.object(scheduling, "score_and_write", stopped), pytest.raises(KeyboardInterrupt):
        truepatch.repro.suite("suite.toml")
    before = runs_so_far()
    resumed = truepatch.repro.suite("suite.toml")
    assert runs_so_far() == before + 1
    assert not [*Path("results").glob("*.unfinished")]
    monkeypatch.setattr(CircuitRunner, "measure", None)
    assert [record["scores"] for record in truepatch.repro.suite("suite.toml")] == [
        r["scores"] for r in resumed
    ]
    assert runs_so_far() == before + 4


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


@pytest.mark.parametrize(("failure", "status"), [("OSError", "error"), ("Skip", "skipped")])
def test_a_failure_neither_replaces_a_result_nor_outlives_its_repair(study, failure, status):
    truepatch.run(write_method("return 1 / 0"), **study)
    Path("needed").touch()
    path = write_method(
        f"import os\n    if not os.path.exists('needed'): raise {failure}\n    return Claim(subject.gates(1))"
    )
    result = truepatch.run(path, **study)
    assert [row["status"] for row in truepatch.leaderboard(model="tiny")] == ["ok"]
    Path("needed").unlink()
    assert truepatch.run(path, **study)["status"] == status
    assert truepatch.verify(result, model="tiny")
    assert status in [row["status"] for row in truepatch.leaderboard(model="tiny")]
    Path("needed").touch()
    truepatch.run(path, **study)
    assert [row["status"] for row in truepatch.leaderboard(model="tiny")] == ["ok"]


def test_a_skip_is_a_record_and_no_failure(study, cli):
    finished = cli("run", write_method("raise Skip('needs labels')"), "--json", **study)
    assert (finished.code, finished.json["status"], finished.json["reason"]) == (0, "skipped", "needs labels")


def test_prints_do_not_spoil_json_and_global_generators_are_seeded(study, cli):
    path = write_method("print('hello'); return Claim(torch.rand(15) + torch.tensor(np.random.rand(15)))")
    first, again, other = (cli("run", path, "--json", "--force", seed=seed, **study) for seed in (1, 1, 2))
    assert first.json["claims"] == again.json["claims"] != other.json["claims"]
    assert "hello" in first.err


def test_setting_a_files_modules_apart_is_not_in_its_seconds(study, monkeypatch):
    clock, take_out = SimpleNamespace(now=0.0), Script._take_out

    def slowly(script):
        clock.now += 1000
        return take_out(script)

    monkeypatch.setattr(Script, "_take_out", slowly)
    monkeypatch.setattr(execution, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    assert truepatch.run(write_method("return Claim(circuit=[])"), **study)["cost"]["seconds"] == 0
    assert clock.now


def test_a_methods_torch_settings_do_not_reach_the_swaps_that_score_it():
    @truepatch.method(tracks=("residual",))
    def swap(subject, autocast=False):
        torch.set_autocast_enabled("cpu", autocast)
        return truepatch.Claim(directions="full")

    model = tiny.model("gpt2")
    splits = Splits(*(tiny.labelled_pairs(model, 2, seed) for seed in (0, 1)))
    plain, cast = (
        execution.execute_and_swap(find_method(swap), {"autocast": on}, lambda: model, splits, 0, RESIDUAL)
        for on in (False, True)
    )
    np.testing.assert_array_equal(cast.claims[0].scores, plain.claims[0].scores)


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
