"""`truepatch leaderboard --out paper`."""

import csv
import errno
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import truepatch
from truepatch.base.generated import write_generated
from truepatch.base.storage import fingerprint, json_bytes
from truepatch.compare.tables import latex
from truepatch.compare.tables.latex import bibtex
from truepatch.records.store import COMMITTED, read_record
from truepatch.repro.maintenance.result_tables.rows import committed_entries

HOSTILE = r"[x] \input{a} 5% $^_&#~ ../é α 漢"


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


@pytest.fixture(scope="module")
def paper(tmp_path_factory, ioi_oracle):
    """Of everything committed, and of a user's handed-in scores."""
    folder = tmp_path_factory.mktemp("paper")
    truepatch.score(ioi_oracle.heldout.effects(), "ioi", name=HOSTILE, out=folder / "results", measure=False)
    truepatch.paper(folder / "results", out=folder / "paper")
    return folder / "paper"


def table(paper, name):
    return json.loads((paper / f"tables/{name}.json").read_text())


@pytest.mark.slow
def test_every_table_and_figure_is_there_in_every_format(paper):
    names = contents(paper).keys()
    tables = ["nodes-1", "edges-1", "tasks/gpt2-ioi-edges"]
    figures = ["nodes-1", "headline", "causalgym-traces", "coordinate-swaps"]
    figures += [f"{own}-nodes" for own in ("cost", "plausibility", "maps", "estimates", "size")]
    assert {f"tables/{own}.{suffix}" for own in tables for suffix in ("tex", "md", "csv", "json")} <= names
    assert {f"figures/{own}.{suffix}" for own in figures for suffix in ("pdf", "svg", "png")} <= names
    assert all(re.fullmatch(r"[a-z0-9_/.-]+", name) and ".." not in name for name in names)


@pytest.mark.slow
def test_every_table_gives_the_version_the_pairs_and_what_is_measured(paper):
    for path in paper.glob("tables/**/*.*"):
        text = path.read_text()
        assert re.search("(benchmark|trials) version 1", text), path
        assert re.search(r"\d (held-out pairs|trials)", text), path
        assert re.search(r"F \(faithfulness\)|ranked\s+first|log odds-ratio|succeeds", text), path


@pytest.mark.slow
def test_the_formats_give_the_records_numbers(paper):
    (path,) = COMMITTED.glob("gpt2/ioi/nodes/acdc-??????????.json")
    value = read_record(path)["scores"]["circuit"]["faithfulness"]["value"]
    base = paper / "tables/tasks/gpt2-ioi-nodes"
    with base.with_suffix(".csv").open() as stream:
        (row,) = (row for row in csv.DictReader(stream) if row["method"] == "acdc")
    assert float(row["circuit_faithfulness"]) == pytest.approx(value)
    assert rf"| acdc \[adapted\] | {value:.2f} ±" in base.with_suffix(".md").read_text()
    assert f"& acdc {{[}}adapted{{]}} & {value:.2f}\\," in base.with_suffix(".tex").read_text()


@pytest.mark.slow
def test_a_users_row_is_marked_and_is_not_averaged_as_if_complete(paper):
    marked = [row for row in table(paper, "tasks/gpt2-ioi-nodes")["rows"] if row["self_reported"]]
    assert [(row["method"], row["handed_in"]) for row in marked] == [(HOSTILE, True)]
    text = (paper / "tables/tasks/gpt2-ioi-nodes.md").read_text()
    assert "†‡§**" in text
    assert "† Self-reported" in text
    (overall,) = (row for row in table(paper, "nodes-1")["rows"] if row["method"] == HOSTILE)
    assert overall["score"] is None


@pytest.mark.slow
def test_the_latex_compiles(paper, tmp_path):
    shutil.copytree(paper, tmp_path, dirs_exist_ok=True)
    subprocess.run(["pdflatex", "-halt-on-error", "leaderboard"], check=True, capture_output=True)
    log = subprocess.run(["bibtex", "leaderboard"], check=True, capture_output=True, text=True).stdout
    assert "Warning" not in log
    subprocess.run(["pdflatex", "-halt-on-error", "leaderboard"], check=True, capture_output=True)


LETTERS = (st.integers(0, 0x3FF) | st.integers(0, sys.maxunicode)).map(chr)


@given(st.lists(LETTERS).map("".join) | st.lists(st.sampled_from(r"\{}$&%#_^~[]input ")).map("".join))
def test_text_gives_latex_no_command_of_its_own(text):
    harmless = r"\\[&%$#_{}]|\\text[a-z]+\{\}|\$(\^?\\[a-z]+|-)\$|\{[\[\]*]?\}"
    assert not set(re.sub(harmless, "", latex.escaped(text))) & set(r"\{}$&%#_^~[]")


def test_every_committed_citation_is_a_full_entry_and_a_users_is_kept_as_text():
    assert "@misc{cited-" not in bibtex(entry.records[0] for entry in committed_entries())
    entry = bibtex([{"method": {"name": "mine", "citation": "Me} & you 2026"}}])
    assert r"note = {Me) \& you 2026}," in entry


@pytest.mark.slow
def test_two_processes_write_the_same_bytes():
    for seed in "12":
        Path("matplotlibrc").write_text(f"lines.linewidth: {seed}\nsavefig.dpi: {seed}00")
        command = [sys.executable, "-m", "truepatch", "leaderboard", "--task=ioi", f"--out={seed}"]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, check=True, capture_output=True)
    first, second = contents(Path("1")), contents(Path("2"))
    assert "figures/headline.pdf" in first
    assert [name for name in first | second if first.get(name) != second.get(name)] == []


def test_a_family_keeps_its_ranks_and_an_unknown_one_is_named(cli):
    every = truepatch.leaderboard(task="ioi")
    controls = truepatch.leaderboard(task="ioi", family="Control")
    assert controls == [row for row in every if row["family"] == "control"] != []
    assert "Choose from: " in cli("leaderboard", task="ioi", family="nonsense").err


def copied(method, change, sign=True):
    (source,) = COMMITTED.glob(f"gpt2/ioi/nodes/{method}-??????????.json")
    record = json.loads(source.read_text()) | {"seed": 7}
    change(record)
    Path("mine").mkdir()
    Path("mine/r.json").write_bytes(
        json_bytes(record | ({"fingerprint": fingerprint(record)} if sign else {}))
    )


def score_of(axis, value):
    def change(record):
        record["method"]["source_sha256"] = "0" * 64
        record["scores"][axis] = {"value": value, "ci": [value, value]}

    return change


@pytest.mark.parametrize(
    ("method", "change", "sign", "message"),
    [
        ("activation-patching", score_of("faithfulness", 0.7), True, "a control is out of place"),
        ("random", score_of("faithfulness", 0.7), True, "a control is out of place"),
        ("whole-state", score_of("sufficiency", 0.7), True, "a control is out of place"),
        ("acdc", lambda own: own["oracle"].update(sha256="f" * 64), True, "oracles are mixed"),
        ("acdc", lambda own: own["oracle"]["effects"].reverse(), True, "oracles are mixed"),
        ("acdc", score_of("faithfulness", 1.0), False, "fingerprint"),
    ],
)
def test_the_self_check_names_the_record_and_writes_nothing(cli, method, change, sign, message):
    copied(method, change, sign)
    finished = cli("leaderboard", "mine", task="ioi", out="paper")
    assert finished.code == 1
    assert re.search(rf"error: mine.r\.json: .*{message}", finished.err)
    assert not Path("paper").exists()


def test_a_folder_is_made_again_without_losing_the_users_work():
    folder = Path("paper")
    write_generated(folder, {"a.md": b"1", "b.md": b"1", "c.md": b"1"}, False)
    (folder / "c.md").write_text("edited")
    (folder / "main.tex").write_text("mine")
    with pytest.raises(truepatch.TruepatchError, match=r"c\.md: exists.*--force"):
        write_generated(folder, {"a.md": b"2", "c.md": b"2"}, False)
    assert (folder / "a.md").read_text() == "1"
    assert write_generated(folder, {"a.md": b"2"}, False) == ["b.md"]
    kept = {name: own for name, own in contents(folder).items() if name.endswith((".md", ".tex"))}
    assert kept == {"a.md": b"2", "b.md": b"1", "c.md": b"edited", "main.tex": b"mine"}
    write_generated(folder, {"c.md": b"3"}, True)
    assert (folder / "c.md").read_text() == "3"
    # What was kept is still known as ours, and so is replaced without force.
    assert write_generated(folder, {"b.md": b"4"}, False) == ["a.md", "c.md"]
    assert (folder / "b.md").read_text() == "4"


@pytest.mark.parametrize("obstacle", ["results/leaderboard.md", "results/tables", "results/index.html/notes"])
def test_a_paper_that_cannot_be_written_is_a_failure_in_a_folder_of_results_too(cli, monkeypatch, obstacle):
    monkeypatch.setattr("truepatch.compare.paper.Paper._figures", lambda *_: [])
    (source,) = COMMITTED.glob("gpt2/capital/nodes/acdc-??????????.json")
    for folder in (Path("results/records"), Path(obstacle).parent):
        folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, "results/records")
    Path(obstacle).write_text("my notes")
    finished = cli("leaderboard", task="capital", method="acdc", out="results")
    assert (finished.code, Path(obstacle).read_text()) == (1, "my notes")
    assert finished.err.splitlines()[-1].startswith("error: results")
    assert {*contents(Path("results"))} - {".lock"} == {f"records/{source.name}", obstacle.partition("/")[2]}


def test_a_full_disk_leaves_an_earlier_paper_as_it_was(monkeypatch):
    def fsync(descriptor):
        if os.fstat(descriptor).st_size > 1000:
            raise OSError(errno.ENOSPC, "No space left on device")

    write_generated(Path("paper"), {"a.md": b"1"}, False)
    before = contents(Path("paper"))
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(truepatch.TruepatchError, match="No space left"):
        write_generated(Path("paper"), {"a.md": b"2", "figures/b.png": bytes(2000)}, False)
    assert contents(Path("paper")) == before


@pytest.mark.slow
def test_a_users_task_gets_a_paper_of_its_own(study, cli):
    for method in ("attribution-patching", "random", "viper"):
        truepatch.run(method, **study)
    assert cli("leaderboard", model="tiny", out="paper").code == 0
    rows = table(Path("paper"), "tasks/tiny-pairs-nodes")["rows"]
    assert [(row["self_reported"], row["handed_in"]) for row in rows] == [(True, False)] * 3
    assert "it needs a policy" in Path("paper/tables/tasks/tiny-pairs-nodes.tex").read_text()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_claims_of_every_shape_and_size_can_be_drawn(cli):
    claims = {
        "heads": np.arange(144.0).reshape(12, 12),
        "zeros": np.zeros(156),
        "huge": np.linspace(-1, 1, 156) * 1e308,
        "tiny": np.linspace(0, 1, 156) * 1e-320,
        "circuit": truepatch.Claim(circuit=["m0"]),
        "random": np.ones(156),
        "x" * 60: np.eye(156)[12],
    }
    for name, claim in claims.items():
        truepatch.score(claim, "capital", name=name, measure=name in ("huge", "circuit"))
    assert cli("leaderboard", task="capital", out="paper").code == 0
    rows = table(Path("paper"), "tasks/gpt2-capital-nodes")["rows"]
    assert {row["method"] for row in rows if row["self_reported"]} == claims.keys()
