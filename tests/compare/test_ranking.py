"""There is one ranking, of measured scores and of the latest records, in every format."""

import csv
import io
import itertools
import json
import re
from pathlib import Path

import pytest
from stored import store_as

import truepatch
from truepatch.api.leaderboard import paper_of
from truepatch.api.selection import find_board
from truepatch.compare.figures import across, details, scatters, style
from truepatch.compare.studies import Study
from truepatch.records.tracks import NODES

BEST = "integrated-gradients"
"""On `capital` it beats the baselines below, and so would lead them if a prediction could."""
BASELINES = "vanilla-gradient,node-probe"


def printed(markdown):
    """Return the label and the rank in each line of the first table."""
    lines = itertools.takewhile(str.strip, markdown[markdown.index("\n| ") + 1 :].splitlines())
    headings, _, *cells = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    rows = [dict(zip(headings, line, strict=True)) for line in cells]
    names = (re.sub(r"\\|\*\*| \\\[\w+\\\]| [†‡§]+", "", row["method"]) for row in rows)
    return [
        (name, int(row.get("rank", "").strip("()") or 0) or None)
        for name, row in zip(names, rows, strict=True)
    ]


def standings(rows):
    return [(row["label"], int(row["rank"] or 0) or None) for row in rows]


@pytest.fixture
def mine():
    store_as("predicted", BEST, circuit="predicted")
    store_as("unmeasured", "activation-patching", circuit=None)
    store_as("broken", status="error", reason="it failed")


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("truepatch.compare.paper.Paper._figures", lambda *_: [])


@pytest.mark.parametrize(
    "filters",
    [
        {"task": "capital"},
        {"task": "capital", "sort": "site F"},
        {"task": "capital", "sort": "cost"},
        {"task": "capital", "sort": "circuit M"},
        {"task": "capital", "family": "custom"},
        {"task": "capital", "track": "edges"},
        {"task": "agr_sv_num_pp", "model": "pythia-70m", "track": "residual"},
    ],
)
def test_python_json_and_csv_have_the_ranks_and_the_order_of_the_table(mine, cli, filters):
    table = printed(cli("leaderboard", format="md", **filters).out)
    assert len(table) > 2
    assert standings(truepatch.leaderboard(**filters)) == table
    assert standings(cli("leaderboard", format="json", **filters).json) == table
    assert standings(csv.DictReader(io.StringIO(cli("leaderboard", format="csv", **filters).out))) == table


def test_ranks_follow_circuit_f_and_a_row_without_a_measured_one_has_none(mine):
    rows = truepatch.leaderboard(task="capital")
    ranked = [row for row in rows if row["rank"]]
    values = [row["circuit"]["faithfulness"]["value"] for row in ranked]
    assert values == sorted(values, reverse=True)
    assert [row["rank"] for row in ranked] == sorted(row["circuit"]["rank"] for row in ranked)
    after = {row["method"]: row["rank"] for row in rows[rows.index(ranked[-1]) + 1 :]}
    assert (after["predicted"], after["unmeasured"], rows[-1]["rank"]) == (None, None, None)


def test_a_table_with_no_measured_circuit_is_ranked_by_site_f(cli):
    for name, circuit in (("random", None), ("activation-patching", None), ("acdc", "predicted")):
        store_as(name, name, circuit=circuit, benchmark_version=2)
    rows = [row for row in truepatch.leaderboard(task="capital") if row["benchmark_version"] == 2]
    assert standings(rows) == [("activation-patching", 1), ("acdc", None), ("random", 2)]
    assert printed(cli("leaderboard", task="capital", family="custom", format="md").out) == standings(rows)


@pytest.mark.parametrize("sort", [None, "cost"])
def test_a_papers_files_agree_on_each_table(mine, no_figures, sort):
    board = find_board([Path("results")], sort=sort, benchmark="nodes-1")
    files = paper_of(board).files()
    tables = [name.removesuffix(".md") for name in files if re.fullmatch(r"tables/.*\.md", name)]
    assert "tables/nodes-1" in tables
    for name in tables:
        table = printed(files[f"{name}.md"].decode())
        assert standings(json.loads(files[f"{name}.json"])["rows"]) == table
        assert standings(csv.DictReader(io.StringIO(files[f"{name}.csv"].decode()))) == table
    assert standings(json.loads(files["leaderboard.json"])) == standings(board.rows)


@pytest.mark.parametrize("sort", [None, "cost", "site F"])
def test_chosen_methods_have_one_order_too(mine, cli, sort):
    filters = {"task": "capital", "method": f"{BASELINES},predicted,acdc"} | ({"sort": sort} if sort else {})
    table = printed(cli("leaderboard", format="md", **filters).out)
    assert [row["label"] for row in truepatch.leaderboard(**filters)] == [label for label, _ in table]


def test_a_prediction_is_shown_and_marked_but_leads_nothing(cli):
    store_as("mine", BEST, circuit="predicted")
    store_as("mine", BEST, task="ioi")
    tasks = {"task": "capital,ioi", "format": "md"}
    for flags in ({"method": BASELINES, "versus": "mine"}, {"method": "mine", "versus": "node-probe"}):
        text = cli("leaderboard", **tasks, **flags).out
        lines = [line.split("|")[1:5] for line in text.splitlines() if line.startswith("| ")][2:]
        name, on_capital, on_ioi, mean = lines[-1]
        assert "mine" in name
        assert (on_capital[:3], on_ioi[:4], mean[:3]) == (" ~0", " **0", " ~0")
        arrows = [any(re.search("[↑↓]", line[column]) for line in lines) for column in (1, 2, 3)]
        assert arrows == [False, True, False]
        assert "truepatch verify" in text
    notes = cli("leaderboard", task="capital", family="custom,control,gradient", format="md").out
    assert "mine" not in next(line for line in notes.splitlines() if "Best circuit F" in line)


def test_a_prediction_gets_no_p_value_and_costs_the_others_no_correction(cli):
    store_as("mine", BEST, circuit="predicted")
    predicted, measured = truepatch.versus("acdc", "mine", "deeplift", task="capital")
    for found in (predicted["mean"], *predicted["tasks"]):
        assert (found["predicted"], found["p"], found["p_holm"]) == (True, None, None)
    assert measured["mean"]["p_holm"] == measured["mean"]["p"]
    assert "not tested" in repr(predicted)
    assert re.search(r"~\S+ +n/a +n/a +not tested", cli("versus", "mine", "acdc", task="capital").out)


def test_figures_mark_a_prediction_and_keep_it_off_the_front():
    cost = store_as("other", circuit=None)["cost"] | {"flops": 10**6}
    store_as("mine", BEST, circuit="predicted", cost=cost)
    board = find_board([Path("results")], "capital", method=f"mine,{BASELINES}")
    (found,), value = board.comparisons, board.rows[-1]["circuit"]["faithfulness"]["value"]
    with style.paper_style():
        lines = {line.get_label(): line for line in scatters.mean_cost(found).figure.axes[0].lines}
        pictures = [across.across_tasks(found), details.circuits(Study(board.entries, ""))]
    assert [*lines["~ predicted"].get_ydata()] == [value]
    assert max(lines["Pareto front"].get_ydata()) < value
    for picture in pictures:
        assert "mine †§~" in [line.get_label() for line in picture.figure.axes[0].lines]


def test_the_legends_of_the_fullest_figure_are_whole_and_apart():
    for like in ("acdc", "deeplift", "node-probe"):
        store_as(f"my long and wordy take on {like}", like, "ioi")
    with style.paper_style():
        figure = details.circuits(Study(find_board([Path("results")], "ioi").entries, "")).figure
        left, right = (axes.get_legend().get_window_extent() for axes in figure.axes)
    assert 0 <= left.x0 < left.x1 <= right.x0 < right.x1 <= figure.bbox.x1
    assert min(left.y0, right.y0) >= 0


TIMES = [f"2030-01-01T00:00:0{seconds}Z" for seconds in range(4)]


@pytest.mark.parametrize("seeds", [[0], [0, 1]])
@pytest.mark.parametrize("last", [1, 3])
def test_only_the_latest_hand_in_of_a_name_setting_and_seed_counts(seeds, last):
    for task in ("capital", "ioi"):
        for seed in seeds:
            store_as("mine", BEST, task, origin="handed-in", seed=seed, time=TIMES[last])
        for wrong, time in zip(("node-probe", "acdc", "deeplift"), TIMES[:last], strict=False):
            store_as("mine", wrong, task, origin="handed-in", time=time)
    rows = truepatch.leaderboard(task="capital,ioi", method="mine")
    assert [(row["label"], row["seeds"]) for row in rows] == [("mine", seeds)] * 2
    (found,) = truepatch.versus("mine", BEST, task="capital,ioi")
    assert found["mean"]["difference"]["value"] == pytest.approx(0, abs=1e-9)


def test_a_method_that_is_run_again_has_only_its_latest_record():
    right = store_as("mine", BEST, time=TIMES[1])
    store_as("mine", "node-probe", time=TIMES[0])
    (row,) = truepatch.leaderboard(task="capital", method="mine")
    assert row["faithfulness"] == right["scores"]["faithfulness"]


def test_a_hybrids_mixer_lies_before_its_heads_on_a_map():
    grid = NODES.map(["a0.h0", "a0.h1", "m0", "mix1", "m1"])
    assert (grid.columns, grid.cells["mix1"]) == (["mixer", "0", "1", "MLP"], (1, 0))
