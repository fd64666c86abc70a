"""The residual track's tables and heat maps, from the committed records."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import truepatch
from truepatch.compare.figures.maps import panels, residual_maps
from truepatch.compare.index import RecordIndex
from truepatch.compare.means import rows_of
from truepatch.compare.tables.formats import as_markdown
from truepatch.compare.tables.scores import View
from truepatch.compare.tables.tasks import family_tables, row_tables
from truepatch.compare.tables.terminal import as_terminal
from truepatch.records.tracks import TRACKS

AGREEMENT = ("agr_gender", "agr_sv_num_obj-relc", "agr_sv_num_pp", "agr_sv_num_subj-relc")


@pytest.fixture
def records():
    """Pythia-70m's, on the agreement family."""
    found = [
        r
        for entry in RecordIndex().entries(AGREEMENT, "pythia-70m")
        for r in entry.records
        if (r["track"], r["seed"]) == ("residual", 0)
    ]
    return pickle.loads(pickle.dumps(found))  # a deep copy, several times as fast


def one(records, task, method):
    (record,) = (r for r in records if (r["task"]["name"], r["method"]["name"]) == (task, method))
    return record


def cells(table):
    headings = [heading.removesuffix(" †") for heading in table.headings]
    rows = [dict(zip(headings, line.cells, strict=True)) for line in table.lines]
    return {row["task"]: row for row in rows}


def test_directions_come_first_and_are_ranked_by_log_odds():
    rows = truepatch.leaderboard(task="agr_gender", model="pythia-70m")
    log_odds = [row["log_odds"]["value"] for row in rows[:8]]
    assert log_odds == sorted(log_odds, reverse=True)
    assert not any(row["log_odds"] for row in rows[8:])
    assert [row["method"] for row in rows[-3:]] == ["layer-prior", "random", "whole-state"]


def test_a_task_is_shown_on_nodes_unless_it_has_none_or_the_user_has_other_records(cli):
    def tracks(**filters):
        return {row["track"] for row in truepatch.leaderboard(**filters)}

    assert (tracks(task="ioi"), tracks(task="agr_gender")) == ({"nodes"}, {"residual"})
    assert "--track residual shows more" in cli("leaderboard", task="ioi").err
    assert tracks(track="all") == tracks(task="ioi", track="all") == {*TRACKS}
    truepatch.score(range(48), "ioi", track="residual")
    assert tracks(task="ioi") == {"nodes", "residual"}


def test_a_family_is_the_mean_of_its_tasks(records):
    for axis, table in zip(("log_odds", "selectivity"), family_tables(rows_of(records)), strict=True):
        values = [one(records, task, "das")["swaps"][axis]["value"] for task in AGREEMENT]
        assert "causalgym-like" in table.title
        assert [cells(table)[task]["das"] for task in AGREEMENT] == [f"{value:.2f}" for value in values]
        assert cells(table)["agreement: mean of 4"]["das"] == f"{np.mean(values):.2f}"


def test_a_method_that_lacks_a_task_has_no_mean(records):
    records.remove(one(records, "agr_gender", "das"))
    mean = cells(next(family_tables(rows_of(records))))["all: mean of 4"]
    assert mean["das"] == "n/a" != mean["pca"]


def test_other_word_lists_and_rebuilt_oracles_are_never_averaged_in(records):
    official, rebuilt = copy.deepcopy(records), copy.deepcopy(one(records, "agr_gender", "das"))
    for record in official:
        record["task"]["kind"], record["oracle"]["sha256"] = "causalgym", record["oracle"]["sha256"][::-1]
    assert len(list(family_tables(rows_of(records + official)))) == 4
    rebuilt["oracle"]["sha256"] = "f" * 64
    shown = cells(next(family_tables(rows_of([*records, rebuilt]))))
    assert "agr_gender (oracle ffffffff)" in shown
    assert shown["all: mean of 5"]["das"] == "n/a"


def test_the_gap_counts_accurate_sites_with_no_effect(records):
    record = one(records, "agr_gender", "linear-probe")
    record["site_diagnostics"]["probe_accuracy"] = [1, 0.9, 0.95, 0.89, None] + [0.5] * 13
    record["oracle"]["effects"] = [0.0, -0.01, -0.5, 0.0, 0.0] + [0.0] * 13
    (row,) = rows_of([record])
    assert row["presence"] == {"present": 3, "unused": 2}
    assert "of 3 sites with an accuracy of 0.9 or more, 2 have" in as_markdown(row_tables([row], View()))
    assert np.flatnonzero(panels([record])[-1].outlined).tolist() == [0, 1]


def test_a_methods_name_stays_text_in_headings_and_figures(records):
    for record in records:
        if record["method"]["name"] == "das":
            record["method"]["name"] = r"[/red] a|b $\nonsense{$"
    rows = rows_of(records)
    assert re.search(r"task +\[/red\] a\|b", as_terminal(row_tables(rows, View("terminal"))))
    assert r"| task | \[/red\] a\|b \$" in as_markdown(row_tables(rows, View()))
    assert residual_maps([one(records, "agr_gender", rows[0]["method"])], "png").startswith(b"\x89PNG")


def test_each_panel_is_a_claim_beside_the_oracle(records):
    own = [record for record in records if record["task"]["name"] == "agr_gender"]
    shown = {panel.heading: panel.values.tolist() for panel in panels(own)}
    assert next(iter(shown.items())) == ("oracle", own[0]["oracle"]["effects"])
    assert shown["das"] == one(own, "agr_gender", "das")["claims"][0]["scores"]
    assert max(shown["layer-prior"]) == 1
    assert "whole-state" not in shown


@pytest.mark.slow
def test_a_figure_is_the_same_each_time_and_replaces_nothing_unasked(cli):
    arguments = ("heatmap", "--task=agr_gender", "--format=pdf")
    path = Path(cli(*arguments).out.strip())
    assert cli(*arguments).code == 0
    path.write_text("mine")
    assert "--force" in cli(*arguments).err
    assert path.read_text() == "mine"
    assert "No record on the residual track" in cli("heatmap", task="ioi-abc").err
