"""From a method's file to a reviewed submission. The quick tests relabel committed records as a user's."""

import json
import os
import re
import shutil
import subprocess
from contextlib import nullcontext
from pathlib import Path

import pytest
import stored
import yaml

import truepatch
from truepatch import TruepatchError
from truepatch.base.storage import file_sha256, fingerprint, json_bytes, json_hash
from truepatch.methods.harness.discovery import load_method, read_source
from truepatch.oracle import store as oracle_store
from truepatch.oracle.claims.directions import Swaps
from truepatch.oracle.core.models import PLANTED
from truepatch.oracle.scoring.estimates import score_swaps
from truepatch.pipeline.cell import Cell
from truepatch.pipeline.submission import committed_oracle
from truepatch.pipeline.workspace import Workspace
from truepatch.records.benchmarks import BENCHMARKS
from truepatch.records.measurement import Measurement
from truepatch.records.store import (
    COMMITTED,
    find_records,
    read_arrays,
    read_record,
    write_record,
)
from truepatch.records.tracks import NODES
from truepatch.records.types import RecordFields
from truepatch.repro.review_records import require_consistent
from truepatch.repro.review_submission import compared_runs

FOLDER = Path("records/submissions/mine")
METHOD = """
import pathlib

import helper

from truepatch import Claim, method

pathlib.Path("was-run").touch()


@method
def mine(subject, noise=0.001):
    return Claim(scores=helper.slopes(subject) + noise * subject.rng.normal(size=len(subject.sites)))
"""
HELPER = """
def slopes(subject):
    few = subject.subset(range(4))
    return few.gradient(at=few.gates(0.5)).numpy()
"""


def rewrite(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_bytes(json_bytes(document | {"fingerprint": fingerprint(document)}))


def list_again():
    files = [path for path in FOLDER.rglob("*.*") if path.name != "submission.json"]
    hashes = {path.relative_to(FOLDER).as_posix(): file_sha256(path) for path in files}
    rewrite(FOLDER / "submission.json", lambda own: own.update(files=hashes))


@pytest.fixture
def source():
    Path("mine.py").write_text(METHOD)
    Path("helper.py").write_text(HELPER)
    return read_source(Path("mine.py"))


@pytest.fixture
def results(source):
    Path("results/records").mkdir(parents=True)
    for model, task, _ in BENCHMARKS[0].cells:
        (path,) = COMMITTED.glob(f"{model}/{task}/nodes/integrated-gradients-??????????.json")
        record = stored.stored_json(path)
        record["method"] |= {"name": "mine", "source_sha256": source.sha256, "file": "mine.py"}
        record["method"].pop("version", None)
        Path(f"results/records/{task}.json").write_bytes(
            json_bytes(record | {"fingerprint": fingerprint(record)})
        )


def test_the_hash_that_is_read_is_that_of_the_method_that_runs(source):
    assert not Path("was-run").exists()
    assert (source.sha256, [*source.files]) == (
        load_method(Path("mine.py")).source_sha256,
        ["mine.py", "helper.py"],
    )


def test_a_review_runs_nothing_and_compares_with_the_leaders(results, cli):
    assert cli("submit", "mine.py").out.strip() == str(FOLDER)
    finished = cli("repro", "review", FOLDER, "--json")
    assert not Path("was-run").exists()
    (rows,) = (found["rows"] for found in finished.json["comparisons"])
    (own,) = (row for row in rows if row["is_chosen"])
    (committed,) = truepatch.leaderboard(benchmark="nodes-1", method="integrated-gradients (committed)")
    assert own["mean"]["value"] == pytest.approx(committed["score"]["value"])
    assert rows[0]["mean"]["lead"]["value"] < 0
    assert (own["origin"], finished.json["agrees"]) == ("local", None)
    assert re.search(r"^mine .*†", cli("repro", "review", FOLDER).out, re.MULTILINE)


def unmeasured(record):
    record["scores"]["circuit"] = None
    record["scores"]["reasons"]["circuit"] = "it names only heads"


def predicted(record):
    """As an earlier release may have stored it."""
    record["scores"]["circuit"]["source"] = "predicted"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (unmeasured, "no measured circuit scores"),
        (predicted, "no measured circuit scores"),
        (lambda own: own.update(stored.before_the_worst_case(own)), "worst case has not been measured"),
        (lambda own: own.update(origin="handed-in"), "handed in"),
        (lambda own: own.update(seed=3), "do not cover the cells of nodes-1"),
        (lambda own: own["method"]["parameters"].update(steps=1), "do not cover the cells of nodes-1"),
        (lambda own: own["method"].update(family="control"), "another family"),
        (lambda own: own["oracle"].update(sha256="0" * 64), "cells of|committed now"),
        (lambda own: own["method"].update(source_sha256="0" * 64), "cells of|other code"),
    ],
)
def test_what_submit_refuses_review_refuses_too(results, change, message):
    truepatch.submit("mine.py")
    for path in (Path("results/records/ioi.json"), *FOLDER.glob("records/gpt2/ioi/nodes/*.json")):
        rewrite(path, change)
    list_again()
    with pytest.raises(TruepatchError, match=message):
        truepatch.submit("mine.py", output="other")
    assert not Path("other").exists()
    with pytest.raises(TruepatchError, match=message):
        truepatch.repro.review(FOLDER)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("edited", "helper.py is edited"),
        ("edited and listed", "other code"),
        ("extra", "extra.pkl is not listed"),
        ("extra and listed", "neither the method's source nor a record"),
        ("link", "is a link"),
        ("raised score", "not those of its claim"),
        ("other claim", "not those of its claim"),
        ("effects", "effects are not its oracle's"),
        ("renamed task", "not one that is committed"),
        ("repeated", "two records of one run"),
        ("not python", "holds a file that is not Python"),
    ],
)
def test_a_changed_submission_is_refused(results, cli, fault, message):
    truepatch.submit("mine.py")
    (record,) = FOLDER.glob("records/gpt2/ioi/nodes/*.json")
    {
        "edited": lambda: (FOLDER / "method/helper.py").write_text("x = 1"),
        "extra": lambda: (FOLDER / "extra.pkl").write_text("x"),
        "link": lambda: (FOLDER / "link.py").symlink_to(Path("mine.py").resolve()),
        "raised": lambda: rewrite(record, lambda own: own["scores"]["faithfulness"].update(value=0.999)),
        "other": lambda: rewrite(record, lambda own: own["scores"]["circuit"].update(claim="0" * 64)),
        "effects": lambda: rewrite(record, lambda own: own["oracle"].update(effects=[0.5] * 156)),
        "renamed": lambda: rewrite(record, lambda own: own["task"].update(name="ioi ")),
        "repeated": lambda: shutil.copy(record, record.with_name("again.json")),
        "not": lambda: (FOLDER / "method/mine.py").write_text("def ("),
    }[fault.split()[0]]()
    if fault not in ("edited", "extra"):
        list_again()
    finished = cli("repro", "review", FOLDER)
    assert (finished.code, finished.out) == (1, "")
    assert message in finished.err


def circuit_of(record):
    return record["scores"]["circuit"]


def widened(record):
    replicates = circuit_of(record)["replicates"]
    replicates["faithfulness"] = [0.5 + 30 * (value - 0.5) for value in replicates["faithfulness"]]


def rescored(change):
    """Change the errors, and give the record the scores that they earn."""

    def both(record):
        change(errors := record["circuit_errors"])
        folder = oracle_store.COMMITTED / "gpt2/ioi/nodes"
        cell = Cell(Workspace("gpt2", None, "none"), None, NODES, oracle_store.load_oracle(folder))
        record["scores"]["circuit"] = cell.score_errors(Measurement(errors=errors)).scores

    return both


FORGERIES = {
    "an F of 7": (lambda own: circuit_of(own)["faithfulness"].update(value=7.0), "not those of its claim"),
    "another curve": (lambda own: circuit_of(own).update(worst=[1.0] * 12), "not those of its claim"),
    "wider replicates": (widened, "not those of its claim"),
    "no errors": (lambda own: own.update(circuit_errors=None), "not the errors that it would come from"),
    "more pairs": (lambda own: own["oracle"].update(explain_pairs=6400), "numbers of pairs"),
    "more circuits' pairs": (lambda own: circuit_of(own).update(pairs=6400), "64 held-out pairs"),
    "held-out effects": (lambda own: own["oracle"].update(heldout_effects=[0.5] * 156), "exact effects"),
    "no cost": (lambda own: own.update(cost=None), "has no cost"),
    "no FLOPs": (lambda own: own["cost"].update(flops=0), "but no FLOPs"),
    "ragged errors": (lambda own: own["circuit_errors"]["rankings"][0][3].pop(), "one for each of its"),
    "too few sizes": (
        lambda own: own["circuit_errors"]["let_in"]["rest"]["rankings"][0].pop(),
        "one for each",
    ),
    "two groups": (rescored(lambda own: own.update(groups=[0, 1] * 32)), "other pairs"),
    "a worse empty circuit": (rescored(lambda own: own.update(empty=[10**6] * 64)), "its empty circuit"),
    "other helpers": (
        rescored(lambda own: own["let_in"].update(helpers_from="integrated-gradients")),
        "from the oracle",
    ),
}


def test_what_can_be_derived_is_compared_without_running_anything(results, cli):
    truepatch.submit("mine.py")
    (path,) = FOLDER.glob("records/gpt2/ioi/nodes/*.json")
    honest, oracle = path.read_bytes(), committed_oracle(read_record(path))
    require_consistent(read_record(path), oracle)
    for forge, message in FORGERIES.values():
        path.write_bytes(honest)
        rewrite(path, forge)
        with pytest.raises(TruepatchError, match=message):
            require_consistent(read_record(path), oracle)
    list_again()
    finished = cli("repro", "review", FOLDER)
    assert (finished.code, finished.out, "from the oracle" in finished.err) == (1, "", True)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (None, None, None),
        ("faithfulness", {"value": 0.9, "ci": [0.9, 0.9]}, "not that of its replicates"),
        ("recovery", [0.0] * 12, "not that of its curve"),
        ("recovery", [7.0] * 12, "not that of its curve"),
    ],
)
def test_an_earlier_releases_scores_are_held_to_its_own_curve_and_replicates(results, key, value, message):
    def as_it_was(own):
        own.update(stored.before_the_worst_case(own), circuit_errors=None)
        circuit_of(own).update({key: value} if key else {})

    rewrite(path := Path("results/records/ioi.json"), as_it_was)
    with pytest.raises(TruepatchError, match=message) if message else nullcontext():
        require_consistent(record := read_record(path), committed_oracle(record))


@pytest.mark.slow
@pytest.mark.parametrize("table", ["gpt2/ioi/nodes", "gpt2/ioi/neurons", "pythia-70m/gss_subord/edges"])
def test_honest_records_of_every_kind_are_consistent(table):
    for record in find_records(COMMITTED / table):
        if record["status"] == "ok" and record["cost"]:
            require_consistent(record, committed_oracle(record))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("mkdir new", None),
        ("touch loose.json", "loose.json is not a submission's folder"),
        ("touch .hidden", ".hidden is not a submission's folder"),
        ("ln -s theirs link", "link is not a submission's folder"),
        ("rm -r theirs", "theirs/ is removed or changed"),
        ("echo 1 > theirs/file", "theirs/ is removed or changed"),
    ],
)
def test_the_workflow_lets_only_new_folders_pass(change, message):
    workflow = yaml.safe_load((Path(__file__).parents[2] / ".github/workflows/review.yml").read_text())
    for side in ("base", "proposed"):
        Path(side, "records/submissions/theirs").mkdir(parents=True)
        Path(side, "records/submissions/theirs/file").touch()
    subprocess.run(["bash", "-c", change], cwd="proposed/records/submissions", check=True)
    script = 'truepatch() { echo "$3"; }\n' + workflow["jobs"]["review"]["steps"][-1]["run"]
    environment = os.environ | {"GITHUB_STEP_SUMMARY": "reviewed"}
    finished = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True)
    assert finished.returncode == bool(message)
    if message:
        assert message in finished.stderr
    else:
        assert Path("reviewed").read_text() == "proposed/records/submissions/new/\n"


def test_nothing_is_replaced_unasked_and_only_a_submission_when_asked(results):
    truepatch.submit("mine.py")
    with pytest.raises(TruepatchError, match="--force"):
        truepatch.submit("mine.py")
    (FOLDER / "method/helper.py").unlink()
    (FOLDER / ".DS_Store").touch()
    truepatch.submit("mine.py", force=True)
    assert [path.name for path in FOLDER.parent.iterdir()] == ["mine"]
    assert truepatch.repro.review(FOLDER)["records"] == 8
    with pytest.raises(TruepatchError, match="Choose another --output"):
        truepatch.submit("mine.py", output="results", force=True)
    Path("helper.py").write_text(HELPER + "# edited")
    with pytest.raises(TruepatchError, match="as it is now"):
        truepatch.submit("mine.py", force=True)


def relabel(source_sha256, folder="results"):
    for path in Path(folder).glob("records/**/*.json"):
        rewrite(path, lambda own: own["method"].update(source_sha256=source_sha256))


def test_only_what_python_would_import_is_packed(results):
    imports = "import json, numpy, sklearn, wandb.sdk, yaml, tools.deep.sums, package\n"
    others = [
        f"{name}/private.py" for name in ("json", "numpy", "sklearn", "wandb", "yaml", "helper", "unused")
    ]
    own = ["helper.py", "package/__init__.py", "package/part.py", "tools/deep/sums.py"]
    for path in map(Path, [*own, *others, "package.py"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"import mine  # {path}")
    Path("mine.py").write_text(imports + METHOD)
    relabel(read_source(Path("mine.py")).sha256)
    truepatch.submit("mine.py")
    assert {*files_under(FOLDER / "method")} == {FOLDER / "method" / name for name in ["mine.py", *own]}
    assert truepatch.repro.review(FOLDER)["records"] == 8


def test_a_stored_submission_opens_though_it_packed_a_folder_that_is_never_imported(results):
    truepatch.submit("mine.py")
    method = "import wandb\n" + METHOD
    for name, text in {"mine.py": method, "wandb/run/code.py": "x = 1", "helper/old.py": "x = 2"}.items():
        (FOLDER / "method" / name).parent.mkdir(parents=True, exist_ok=True)
        (FOLDER / "method" / name).write_text(text)
    relabel(json_hash([method, {"helper": [HELPER, "x = 2"], "wandb": ["x = 1"]}]), FOLDER)
    list_again()
    assert truepatch.repro.review(FOLDER)["records"] == 8
    (FOLDER / "method/never_imported.py").write_text("x = 3")
    list_again()
    with pytest.raises(TruepatchError, match="neither the method's source nor a record"):
        truepatch.repro.review(FOLDER)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_submission_outlives_an_edit_of_the_parts_that_it_imports(results, version):
    method = "from truepatch.methods.parts.wiring import on_edges\n" + METHOD
    Path("mine.py").write_text(method)
    relabel(json_hash([method, {"helper": [HELPER]}]))
    truepatch.submit("mine.py")
    if version == 1:
        parts = {"truepatch.methods.parts.wiring": ["as it was in that release"]}
        relabel(json_hash([method, {"helper": [HELPER], **parts}]), FOLDER)
        rewrite(FOLDER / "submission.json", lambda own: own.update(submission_version=1))
        list_again()
    assert truepatch.repro.review(FOLDER)["records"] == 8
    # Records of another source are still refused: one among the rest, or in version 2 all alike.
    relabel("0" * 64, FOLDER)
    if version == 1:
        (path,) = FOLDER.glob("records/gpt2/ioi/nodes/*.json")
        rewrite(path, lambda own: own["method"].update(source_sha256="1" * 64))
    list_again()
    with pytest.raises(TruepatchError, match="other code"):
        truepatch.repro.review(FOLDER)


def files_under(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "name",
    ["NOTES.md", "method/helper.py", "method/new.py", ".git/HEAD", "records/a/b.json", "submission.json"],
)
def test_force_never_takes_a_file_of_the_users(results, cli, name):
    truepatch.submit("mine.py")
    (FOLDER / name).parent.mkdir(exist_ok=True)
    (FOLDER / name).write_text("my own work")
    before = files_under("records")
    finished = cli("submit", "mine.py", "--force")
    assert (finished.code, files_under("records")) == (1, before)
    assert name in finished.err


def test_what_cannot_be_packed_where_it_is_asked_for_gets_one_message(results, monkeypatch):
    with pytest.raises(TruepatchError, match=r"must end in \.py"):
        truepatch.submit(shutil.copy("mine.py", "mine.PY"))
    Path("here").mkdir()
    monkeypatch.chdir("here")
    with pytest.raises(TruepatchError, match="while you are in it"):
        truepatch.submit("../mine.py", output=".", out="../results")


def test_the_destination_may_be_an_empty_folder_or_a_link(results):
    Path("real").mkdir()
    Path("link").symlink_to("real")
    for force in (False, True):
        truepatch.submit("mine.py", output="link", force=force)
    assert Path("link").is_symlink()
    assert truepatch.repro.review("real")["records"] == 8
    assert not [*Path().glob(".*")]


def test_a_kill_at_any_step_loses_nothing_and_the_next_run_leaves_no_litter(results, monkeypatch):
    """A kill leaves the disk as it is just then, so each step is followed by a copy of the disk."""
    truepatch.submit("mine.py")
    whole, states = files_under("records"), []

    def followed_by_a_copy(step):
        def run(*arguments, **options):
            step(*arguments, **options)
            states.append(shutil.copytree("records", f"state-{len(states)}"))

        return run

    with monkeypatch.context() as patch:
        for name in ("fsync", "rename", "rmdir"):
            patch.setattr(os, name, followed_by_a_copy(getattr(os, name)))
        truepatch.submit("mine.py", force=True)
    assert not all(Path(state, "submissions/mine").exists() for state in states)
    for state in states:
        shutil.rmtree("records")
        Path(state).rename("records")
        with pytest.raises(TruepatchError, match="Replace it with --force"):
            truepatch.submit("mine.py")
        assert files_under("records") == whole
        assert [path.name for path in FOLDER.parent.iterdir()] == ["mine"]


PRIVATE_PATHS = ["/home/ada/secret", "~/secret", r"C:\Users\ada\secret", "cache=/home/ada/my secret"]


@pytest.mark.parametrize("path", PRIVATE_PATHS)
def test_a_setting_with_an_absolute_path_is_never_packed(results, path, cli):
    for file in [*Path("results/records").iterdir()]:
        rewrite(file, lambda own: own["method"]["parameters"].update(cache=path))
    with pytest.raises(TruepatchError, match="absolute path in a parameter"):
        truepatch.submit("mine.py")
    for file in [*Path("results/records").iterdir()]:
        again = Path(shutil.copy(file, file.with_name(f"again-{file.name}")))
        rewrite(again, lambda own: own["method"]["parameters"].update(cache="my/cache"))
    finished = cli("submit", "mine.py", "--json")
    assert (finished.json["records"], "Left out: 8" in finished.err) == (8, True)
    assert b"secret" not in b"".join(files_under(FOLDER).values())


def test_paths_in_a_records_text_are_hidden(results):
    for file in [*Path("results/records").iterdir()]:

        def change(own):
            own["diagnostics"] |= {f"read {n}": f"from {path}" for n, path in enumerate(PRIVATE_PATHS[:3])}

        rewrite(file, change)
    before = files_under("results")
    truepatch.submit("mine.py")
    assert b"secret" not in b"".join(files_under(FOLDER).values())
    assert (truepatch.repro.review(FOLDER)["records"], files_under("results")) == (8, before)


def test_an_errors_message_is_left_out_of_a_record_that_still_passes_review(source):
    """A method that fails only on the control task has a result, with the error as a reason."""
    for task in ("ioi", "capital"):
        (path,) = COMMITTED.glob(f"gpt2/{task}/residual/full-swap-??????????.json")
        record = read_record(path)
        arrays = {key: array for key, array in read_arrays(record).items() if not key.startswith("control")}
        why = "the method stopped on the control task (mine.py, line 9: KeyError: 'a secret prompt')"
        swaps = Swaps(arrays["log_odds"], None, why)
        record["swaps"] = score_swaps(swaps, committed_oracle(record))
        record["method"] |= {
            "name": "mine",
            "source_sha256": source.sha256,
            "file": "mine.py",
            "version": None,
        }
        fields = {key: record[key] for key in RecordFields.__annotations__}
        write_record(fields, Path("results/records", task), arrays)
    truepatch.submit("mine.py")
    assert b"secret" not in b"".join(files_under(FOLDER).values())
    assert truepatch.repro.review(FOLDER)["records"] == 2


def test_a_rerun_notices_a_raised_score_and_a_lowered_cost(results):
    true, stated = (read_record(Path("results/records/ioi.json")) for _ in range(2))
    assert compared_runs(stated, true, circuit_of(true))["agrees"]
    stated["scores"]["circuit"]["faithfulness"] = {"value": 0.9, "ci": [0, 1]}
    stated["cost"]["flops"] /= 2
    assert compared_runs(stated, true, None)["reason"] == "it differs in circuit_faithfulness, flops_per_pair"


def test_a_rerun_notices_a_bent_curve_and_a_wider_spread_that_leave_the_score_as_it_is(results):
    true, stated = (read_record(Path("results/records/ioi.json")) for _ in range(2))
    circuit_of(stated)["worst"][4:6] = circuit_of(true)["worst"][5:3:-1]
    widened(stated)
    reason = compared_runs(stated, true, circuit_of(true))["reason"]
    assert reason == "it differs in worst_curve, circuit_faithfulness_spread"


@pytest.mark.slow
def test_a_method_is_run_submitted_and_run_again(source, cli, monkeypatch):
    """On the neuron track, which has one core task; a set is one circuit to run."""
    Path("mine.py").write_text(
        "from truepatch import Claim, method\n"
        "@method(tracks=('neurons',))\n"
        "def mine(subject):\n"
        "    return Claim(circuit=[subject.sites[1], subject.sites[-2]])\n"
    )
    monkeypatch.setattr(
        "truepatch.repro.review_unseen.plant_model",
        lambda folder, *_: shutil.copytree(PLANTED["planted-2"], folder, dirs_exist_ok=True),
    )
    truepatch.run("mine.py", "ioi")
    truepatch.submit("mine.py")
    finished = cli("repro", "review", FOLDER, "--run", "--json")
    assert (finished.code, finished.json["agrees"], len(finished.json["reruns"])) == (0, True, 1)
    assert [trial["where"] for trial in finished.json["trials"]] == [
        "the twin of gpt2 / ioi / neurons",
        "a new planted model",
    ]


@pytest.mark.slow
def test_a_table_with_marks_compiles(results, cli):
    flags = {"task": "core", "method": "mine.py,acdc,random", "versus": "mine", "format": "latex"}
    table = cli("leaderboard", **flags).out
    assert (table.count(r"\begin{tabular}"), table.count("downarrow") > 4) == (1, True)
    Path("t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{table}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "t"], check=True, capture_output=True)
