"""`evaluate`: on a benchmark of two tiny cells, and on nodes-1 with claims whose circuits are known."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tiny
from scipy import stats

import truepatch
from truepatch.oracle.core.models import PLANTED
from truepatch.oracle.store import load_oracle
from truepatch.pipeline import evaluation
from truepatch.records import benchmarks
from truepatch.records.benchmarks import Benchmark, BenchmarkCell
from truepatch.records.store import COMMITTED, read_record

NODES_1 = benchmarks.BENCHMARKS[0]
TASKS = ("first.jsonl", "second.jsonl")
MINE = """
import pathlib

from truepatch import Claim, Skip, method


@method
def mine(subject, at=0.5, on_second="nothing"):
    with pathlib.Path("calls").open("a") as calls:
        calls.write("x")
    scores = subject.gradient(subject.gates(at)).numpy() + 0.01 * subject.rng.normal(size=len(subject.sites))
    if len(subject.pairs) != 12 and on_second != "nothing":
        is_first_seed = len(pathlib.Path("calls").read_text()) % 2
        if on_second == "set":
            return Claim(circuit=["m0"])
        if on_second != "fail once" or is_first_seed:
            raise Skip("it needs labels") if on_second == "skip" else KeyError("a secret prompt")
    return Claim(scores=scores)
"""


@pytest.fixture(scope="module")
def _built(tmp_path_factory):
    """A tiny model, two tasks, their oracles, and three methods' records in the committed layout."""
    folder, cells = tmp_path_factory.mktemp("benchmark"), []
    tiny.hf_model("gpt2").save_pretrained(folder / "tiny")
    tiny.word_tokenizer().save_pretrained(folder / "tiny")
    for task, count in zip(TASKS, (24, 20), strict=True):
        tiny.write_pairs(folder / task, tiny.random_pairs(count, seed=count % 6))
        where = {"task": folder / task, "model": folder / "tiny", "out": folder / "results"}
        for name in ("activation-patching", "attribution-patching", "layer-prior"):
            truepatch.run(name, **where)
        (records,) = (folder / "results/records").glob("*/*/nodes")
        cells.append(
            BenchmarkCell("tiny", task, read_record(next(records.glob("*.json")))["oracle"]["sha256"])
        )
        shutil.move(records, folder / "committed/tiny" / task / "nodes")
    (folder / "mine.py").write_text(MINE)
    return folder, Benchmark("tiny-1", "nodes", tuple(cells))


@pytest.fixture
def small(_built, tmp_path, monkeypatch):
    """Put the tiny benchmark in the place of the real ones."""
    folder, benchmark = _built
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr("truepatch.compare.index.COMMITTED", folder / "committed")
    monkeypatch.setattr(evaluation, "PLANTED", {})
    real, benchmarks.BENCHMARKS[:] = benchmarks.BENCHMARKS[:], [benchmark]
    yield
    benchmarks.BENCHMARKS[:] = real


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("truepatch.compare.evaluation.figure_bytes", lambda *_: b"")


def calls():
    return len(Path("calls").read_text()) if Path("calls").exists() else 0


def own_records():
    return [*map(read_record, Path("results/records").rglob("*.json"))]


def test_the_score_is_the_mean_of_the_cells_and_what_the_board_shows(small, no_figures):
    result = truepatch.evaluate("mine.py", seeds=2, params={"at": 0.25})
    by_cell = [
        np.mean(
            [
                r["scores"]["circuit"]["faithfulness"]["value"]
                for r in own_records()
                if r["task"]["name"] in task
            ]
        )
        for task in TASKS
    ]
    assert (calls(), len(own_records())) == (4, 4)
    assert [cell["faithfulness"]["value"] for cell in result["cells"]] == pytest.approx(by_cell)
    assert result["score"]["value"] == pytest.approx(np.mean(by_cell))
    (row,) = (row for row in truepatch.leaderboard() if row["method"] == "mine")
    assert [result[key] for key in ("score", "rank", "cells")] == [
        row[key] for key in ("score", "rank", "cells")
    ]
    assert (result["benchmark"], result["of"], result["parameters"]["at"]) == ("tiny-1", 4, 0.25)


@pytest.mark.parametrize(
    ("what", "reason", "with_claims"),
    [
        ("fail", "on second.jsonl, it failed: mine.py, line 17: KeyError", 2),
        ("fail once", "on second.jsonl, it failed", 3),
        ("skip", "on second.jsonl, it skipped: it needs labels", 2),
        ("set", "on second.jsonl, the claim has no scores to rank", 4),
    ],
)
def test_a_method_that_lacks_a_cell_has_no_score_a_reason_and_its_other_records(
    small, cli, what, reason, with_claims
):
    finished = cli("evaluate", "mine.py", "--json", param=f"on_second={what}", seeds=2)
    assert (finished.code, finished.json["score"], finished.json["rank"], finished.json["files"]) == (
        1,
        None,
        None,
        [],
    )
    assert reason in finished.err.splitlines()[-1]
    assert [bool(cell["faithfulness"]) for cell in finished.json["cells"]] == [True, False]
    assert sum(bool(record["claims"]) for record in own_records()) == with_claims


def test_it_goes_on_after_a_kill_and_otherwise_runs_a_users_method_again(small, no_figures, monkeypatch, cli):
    make_record = evaluation.make_record

    def killed(entrant, **options):
        if calls():
            raise KeyboardInterrupt
        return make_record(entrant, **options)

    with monkeypatch.context() as patch:
        patch.setattr(evaluation, "make_record", killed)
        assert cli("evaluate", "mine.py").code == 130
    resumed = cli("evaluate", "mine.py", "--json")
    assert (calls(), "2 runs, of which 1 are done" in resumed.err) == (2, True)
    assert (truepatch.evaluate("mine.py")["score"], calls()) == (resumed.json["score"], 4)


def test_a_function_and_a_built_in_method_that_give_one_claim_get_one_score(small, no_figures):
    @truepatch.method
    def in_a_cell(subject):
        return truepatch.Claim(subject.gradient(subject.gates(0)))

    own, built_in = truepatch.evaluate(in_a_cell), truepatch.evaluate("attribution-patching")
    assert (own["score"], own["of"], built_in["of"]) == (built_in["score"], 4, 3)
    assert "in-a-cell on tiny-1" in repr(own)
    assert "best method that costs no more" in own._repr_html_()
    assert truepatch.evaluate("attribution-patching")["estimate"]["runs"] == 0


def test_what_it_finds_in_the_planted_models_is_beside_the_score_and_not_in_it(
    small, no_figures, monkeypatch, cli
):
    without = truepatch.evaluate("attribution-patching")
    monkeypatch.setattr(evaluation, "PLANTED", PLANTED)
    finished = cli("evaluate", "attribution-patching")
    result = truepatch.evaluate("attribution-patching")
    fits = [
        read_record(path)["diagnostics"] for path in COMMITTED.glob("planted-*/*/*/attribution-patching-*")
    ]
    assert (without["planted"], result["score"], len(fits)) == (None, without["score"], 5)
    assert result["planted"]["found"]["chain"] == np.mean([fit["key_chain"] for fit in fits])
    assert result["planted"]["average_precision"] == pytest.approx(
        np.mean([fit["key_average_precision"] for fit in fits]), abs=0.02
    )
    assert re.search(r"It finds direct paths.*; misses .*backups", " ".join(finished.out.split()))


def test_a_dry_run_says_the_cost_and_runs_and_writes_nothing(cli):
    Path("mine.py").write_text(MINE)
    own, known = (cli("evaluate", name, "--dry-run", "--json") for name in ("mine.py", "acdc"))
    assert (own.code, own.json["score"], own.json["estimate"]["method_seconds"]) == (0, None, None)
    assert "mine on nodes-1 is 13 runs" in own.err
    assert known.json["estimate"]["method_seconds"] > 5 * known.json["estimate"]["gradient_seconds"] > 0
    assert truepatch.evaluate("eap", dry_run=True)["benchmark"] == "edges-1"
    assert [path.name for path in Path().iterdir()] == ["mine.py"]


def save_scores(name_of, like="integrated-gradients"):
    """Save a committed method's scores on each cell, and return its records."""
    records = []
    for cell in NODES_1.cells:
        (source,) = COMMITTED.glob(f"{cell.model}/{cell.task}/nodes/{like}-??????????.json")
        records.append(record := read_record(source))
        (path := Path(name_of(cell))).parent.mkdir(parents=True, exist_ok=True)
        rows = zip(record["oracle"]["sites"], record["claims"][0]["scores"], strict=True)
        path.write_text(
            json.dumps(dict(rows)) if path.suffix == ".json" else "".join(f"{a},{b}\n" for a, b in rows)
        )
    return records


def test_a_folder_of_scores_ends_in_one_screen_a_table_a_figure_and_a_sentence(cli):
    records = save_scores(lambda cell: f"my scores/{cell.model}/{cell.task}.json")
    finished = cli("evaluate", "my scores")
    result = truepatch.evaluate("my scores")
    values = [record["scores"]["circuit"]["faithfulness"]["value"] for record in records]
    assert result["score"]["value"] == pytest.approx(np.mean(values))
    lines = finished.out.splitlines()
    assert (finished.code, len(lines) <= 26, max(map(len, lines)) <= 100) == (0, True, True)
    assert re.match(
        rf"my scores on nodes-1: {np.mean(values):.3f} ±0.0\d\d, rank \d+ of {result['of']}", lines[0]
    )
    assert "benchmark nodes-1 of truepatch" in result["citation"]
    files = {Path(path).name: Path(path).read_bytes() for path in result["files"]}
    assert files["cost.pdf"].startswith(b"%PDF")
    assert f"{np.mean(values):.3f}".encode() in files["table.tex"]

    best = result["rivals"]["best"]
    theirs = [cell["faithfulness"]["value"] for cell in truepatch.leaderboard()[0]["cells"]]
    expected = stats.ttest_rel(values, theirs).confidence_interval()
    assert best["mean"]["difference"]["ci"] == pytest.approx([*expected], abs=0.004)
    assert best["wins"] + best["ties"] + best["losses"] == 8

    (table := Path(result["files"][0])).write_text("my edits")
    again = cli("evaluate", "my scores", "--json")
    assert (again.json["score"], table.read_text(), "--force" in again.err) == (
        result["score"],
        "my edits",
        True,
    )


@pytest.mark.parametrize("layout", ["{task}.csv", "{model}_{task}.JSON", "{model}/{task}/nodes.json"])
def test_a_folders_files_may_be_named_in_any_of_the_usual_ways(layout):
    save_scores(lambda cell: f"scores/{layout.format(**cell._asdict())}".replace(".JSON", ".json"))
    for name in (".ioi.json", "README.md", ".ipynb_checkpoints/ioi.json"):
        Path("scores", name).parent.mkdir(exist_ok=True)
        Path("scores", name).write_text("not scores")
    assert truepatch.evaluate("scores", dry_run=True)["estimate"]["runs"] == 8


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (
            Path("scores/capital.json").unlink,
            "scores",
            "no scores for 1 of the 8 cells of nodes-1. Add gpt2/capital.json",
        ),
        (Path("scores/ioi.csv").touch, "scores", "could both be the scores of ioi"),
        (lambda: Path("scores/gss_subord.json").write_text("[1, 2]"), "scores", "gss_subord.json"),
        (lambda: Path("scores/ioi.json").write_text('["input->m0"]'), "scores", "Change --track"),
        (None, "scores --seeds 2", "seed-0: has no scores"),
        (None, "scores/ioi.json", "a folder with a file of scores for each cell"),
        (None, "acdc --seeds 0", "Give 1 or more"),
        (None, "acdc --name x", "--name is for a folder"),
        (None, "das", "The residual track has no benchmark"),
        (None, "eap --track nodes", "has no nodes track"),
        (None, "lesion --track edges", "@method(tracks=('nodes', 'edges'))"),
        (None, "acdc --device abacus", "abacus"),
    ],
)
def test_a_slip_is_refused_before_anything_is_run(cli, change, arguments, message):
    save_scores(lambda cell: f"scores/{cell.task}.json")
    if change:
        change()
    finished = cli("evaluate", *arguments.split())
    assert (finished.code, finished.out, Path("results").exists()) == (1, "", False)
    assert message in finished.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("flags", "track"), [([], "nodes"), (["--track=edges"], "edges"), (["--benchmark=edges-1"], "edges")]
)
def test_pairs_writes_every_cells_prompts(cli, flags, track):
    handouts = cli("pairs", "--json", *flags).json
    paths = [Path("results/pairs", cell.model, cell.task, f"{track}.json") for cell in NODES_1.cells]
    assert handouts == [json.loads(path.read_text()) for path in paths]
    explain = load_oracle(
        COMMITTED.parents[1] / "oracle/data/pythia-70m/filler_gap_subj" / track
    ).splits.explain
    assert [pair["clean"] for pair in handouts[-1]["pairs"]] == [pair.clean for pair in explain]


def test_run_takes_tasks_with_commas_and_prints_their_mean(small, cli):
    finished = cli("run", "layer-prior", task=", ".join(TASKS), model="tiny")
    records = truepatch.run("layer-prior", [*TASKS, TASKS[0]], model="tiny")
    mean = np.mean([record["scores"]["circuit"]["faithfulness"]["value"] for record in records])
    assert f"layer-prior, mean of 2 tasks: circuit F {mean:.3f} ±" in finished.out
    shutil.copy(TASKS[0], "a,b.jsonl")
    assert truepatch.run("layer-prior", "a,b.jsonl", model="tiny")["status"] == "ok"


@pytest.mark.slow
def test_its_table_and_sentence_compile_whatever_the_name():
    save_scores(lambda cell: f"scores/{cell.task}.json")
    folder = Path(truepatch.evaluate("scores", name=r"\input{a} 5% $_ é 漢")["files"][0]).parent
    (folder / "t.tex").write_text(
        r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}\begin{document}"
        r"\input{sentence}\input{table}\includegraphics{cost}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "t"], check=True, capture_output=True, cwd=folder)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_demo_gets_the_committed_score():
    (committed,) = truepatch.leaderboard(benchmark="nodes-1", method="attribution-patching")
    assert truepatch.evaluate("attribution-patching")["score"]["value"] == pytest.approx(
        committed["score"]["value"], abs=2e-3
    )
