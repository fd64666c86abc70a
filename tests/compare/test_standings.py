"""The benchmark's board, from the committed records."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from stored import before_the_worst_case, save_signed, store_as, stored_json

import truepatch
from truepatch.compare.index import RecordIndex
from truepatch.compare.standings import Standings
from truepatch.records.benchmarks import BENCHMARKS
from truepatch.records.store import COMMITTED, read_record


@pytest.mark.parametrize(
    ("benchmark", "method"), [(BENCHMARKS[0], "acdc"), (BENCHMARKS[1], "eap")], ids=["nodes", "edges"]
)
def test_a_score_is_the_plain_mean_of_eight_records_and_orders_the_board(benchmark, method):
    circuits = [
        read_record(path)["scores"]["circuit"]
        for cell in benchmark.cells
        for path in COMMITTED.glob(f"{cell.model}/{cell.task}/{benchmark.track}/{method}-??????????.json")
    ]
    mean = np.mean([circuit["faithfulness"]["value"] for circuit in circuits])
    margin = 1.96 * np.mean([circuit["replicates"]["faithfulness"] for circuit in circuits], axis=0).std(
        ddof=1
    )
    rows = truepatch.leaderboard(benchmark=benchmark.name)
    (row,) = (row for row in rows if row["method"] == method)
    assert [cell["faithfulness"] for cell in row["cells"]] == [
        circuit["faithfulness"] for circuit in circuits
    ]
    assert (len(circuits), row["score"]["ci"]) == (8, pytest.approx([mean - margin, mean + margin]))
    values = [row["score"]["value"] if row["score"] else -1 for row in rows]
    assert values == sorted(values, reverse=True)
    for row in rows:
        is_whole = all(cell["faithfulness"] for cell in row["cells"])
        assert bool(row["score"]) == bool(row["rank"]) == (row["reason"] is None) == is_whole


def test_the_bare_command_prints_nodes_1_in_one_screen_and_in_every_format(cli):
    lines, rows = cli("leaderboard").out.splitlines(), truepatch.leaderboard()
    assert ("nodes-1" in lines[0], len(lines) <= 24, max(map(len, lines)) <= 100) == (True, True, True)
    assert cli("leaderboard", "--json").json == rows == truepatch.leaderboard(benchmark=" Nodes-1")
    best = f"{rows[0]['score']['value']:.3f}"
    for form, heading in (("md", "### "), ("latex", r"\begin{tabular}")):
        text = cli("leaderboard", format=form).out
        assert (text.count(heading), best in text) == (1, True)
    first = next(csv.DictReader(io.StringIO(cli("leaderboard", format="csv").out)))
    assert float(first["score"]) == rows[0]["score"]["value"]


def test_a_users_method_with_cells_missing_is_shown_with_no_score_and_its_other_records_are_pointed_to(cli):
    store_as("mine")
    store_as("mine", task="agr_sv_num_pp")
    finished = cli("leaderboard")
    assert "mine: no score, because on ioi, ioi-abc, agr_sv_num_pp," in finished.out
    assert "1 of your records are not on nodes-1" in finished.err


def test_a_rerun_from_before_the_worst_case_takes_no_committed_score_off_the_board():
    before, (path,) = truepatch.leaderboard(), COMMITTED.glob("gpt2/ioi/nodes/acdc-??????????.json")
    save_signed(before_the_worst_case(stored_json(path)), Path("results/records/old.json"))
    assert truepatch.leaderboard() == before
    assert truepatch.leaderboard(task="ioi", method="acdc")[0]["origin"] == "local"


def test_filters_hide_rows_and_change_no_rank(cli):
    rows = truepatch.leaderboard()
    assert truepatch.leaderboard(family="control") == [row for row in rows if row["family"] == "control"]
    assert truepatch.leaderboard(benchmark="nodes-1", method="acdc") == [
        r for r in rows if r["method"] == "acdc"
    ]
    for flags, message in (
        ({"benchmark": "nodes-9"}, "Choose from: nodes-1"),
        ({"benchmark": "nodes-1", "task": "ioi"}, "own tasks"),
    ):
        assert message in cli("leaderboard", **flags).err


def test_with_no_task_named_a_lead_is_over_the_benchmarks_cells():
    (found,) = truepatch.versus("integrated-gradients", "attribution-patching")
    assert sorted(task["oracle"] for task in found["tasks"]) == sorted(BENCHMARKS[0].oracles)


def test_a_rows_rivals_are_its_neighbours_the_best_and_the_best_at_its_cost():
    standings = Standings.of(BENCHMARKS[0], RecordIndex().on_benchmark(BENCHMARKS[0]))
    rows = standings.scored
    for place, row in enumerate(rows):
        rivals = standings.rivals(row)
        assert [rivals.get("above"), rivals.get("below")] == [None, *rows, None][place : place + 3 : 2]
        assert rivals["best"] is rows[place == 0]
        limit = 1.01 * row["cost"]["flops_per_pair"]
        cheaper = [
            r
            for r in rows
            if r is not row and r["family"] != "control" and r["cost"]["flops_per_pair"] <= limit
        ]
        assert rivals.get("at_its_cost") is max(cheaper, key=lambda r: r["score"]["value"], default=None)
