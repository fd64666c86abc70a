"""From a method's file to a reviewed submission. The quick tests relabel committed records as a user's."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import truepatch
from truepatch import TruepatchError
from truepatch.base.storage import file_sha256, fingerprint, json_bytes
from truepatch.methods.harness.discovery import load_method, read_source
from truepatch.records.store import COMMITTED, read_joined, read_record
from truepatch.repro.review_submission import compared_runs

CORE = ("ioi", "ioi-abc", "capital")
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
    for task in CORE:
        (path,) = COMMITTED.glob(f"gpt2/{task}/nodes/integrated-gradients-??????????.json")
        record = read_joined(path)
        record.pop("stored_fingerprint", None)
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
    every = [row for row in truepatch.leaderboard(task="core") if row["method"] == "integrated-gradients"]
    assert own["mean"]["value"] == pytest.approx(
        sum(r["circuit"]["faithfulness"]["value"] for r in every) / 3
    )
    assert rows[0]["mean"]["lead"]["value"] < 0
    assert (own["origin"], finished.json["agrees"]) == ("local", None)
    assert re.search(r"^mine .*†", cli("repro", "review", FOLDER).out, re.MULTILINE)


def predicted(record):
    record["scores"]["circuit"]["source"] = "predicted"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (predicted, "no measured circuit scores"),
        (lambda own: own.update(origin="handed-in"), "handed in"),
        (lambda own: own.update(seed=3), "do not cover the core tasks"),
        (lambda own: own["method"]["parameters"].update(steps=1), "do not cover the core tasks"),
        (lambda own: own["method"].update(family="control"), "another family"),
        (lambda own: own["oracle"].update(sha256="0" * 64), "core tasks|committed now"),
        (lambda own: own["method"].update(source_sha256="0" * 64), "core tasks|other code"),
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
        ("effects", "oracles are mixed"),
        ("renamed task", "not one that is committed"),
        ("repeated", "two records of one run"),
        ("not python", "Give the method's .py file"),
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


def test_nothing_is_replaced_unasked_and_only_a_submission_when_asked(results):
    truepatch.submit("mine.py")
    with pytest.raises(TruepatchError, match="--force"):
        truepatch.submit("mine.py")
    (FOLDER / "stale.json").touch()
    truepatch.submit("mine.py", force=True)
    assert [path.name for path in FOLDER.parent.iterdir()] == ["mine"]
    assert truepatch.repro.review(FOLDER)["records"] == 3
    with pytest.raises(TruepatchError, match="Choose another --output"):
        truepatch.submit("mine.py", output="results", force=True)
    Path("helper.py").write_text(HELPER + "# edited")
    with pytest.raises(TruepatchError, match="as it is now"):
        truepatch.submit("mine.py", force=True)


def test_a_rerun_notices_a_raised_score_and_a_lowered_cost(results):
    true, stated = (read_record(Path("results/records/ioi.json")) for _ in range(2))
    assert compared_runs(stated, true)["agrees"]
    stated["scores"]["circuit"]["faithfulness"] = {"value": 0.9, "ci": [0, 1]}
    stated["cost"]["flops"] /= 2
    assert compared_runs(stated, true)["reason"] == "it differs in circuit_faithfulness, flops_per_pair"


@pytest.mark.slow
def test_a_method_is_run_submitted_and_run_again(source, cli):
    """On the neuron track, which has one core task; a set is one circuit to run."""
    Path("mine.py").write_text(
        "from truepatch import Claim, method\n"
        "@method(tracks=('neurons',))\n"
        "def mine(subject):\n"
        "    return Claim(circuit=['m0.n1', 'm11.n2'])\n"
    )
    truepatch.run("mine.py", "ioi")
    truepatch.submit("mine.py")
    finished = cli("repro", "review", FOLDER, "--run", "--json")
    assert (finished.code, finished.json["agrees"], len(finished.json["reruns"])) == (0, True, 1)


@pytest.mark.slow
def test_a_table_with_marks_compiles(results, cli):
    flags = {"task": "core", "method": "mine.py,acdc,random", "versus": "mine", "format": "latex"}
    table = cli("leaderboard", **flags).out
    assert (table.count(r"\begin{tabular}"), table.count("downarrow") > 4) == (1, True)
    Path("t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{table}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "t"], check=True, capture_output=True)
