"""`versus`, and the table of chosen methods on chosen tasks."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text
from scipy import stats

import truepatch
from truepatch.api.selection import find_board
from truepatch.compare.figures import scatters, style
from truepatch.records.store import COMMITTED, read_record

TASKS = ("ioi", "capital")


def circuit(method, task):
    (path,) = COMMITTED.glob(f"gpt2/{task}/nodes/{method}-??????????.json")
    found = read_record(path)["scores"]["circuit"]
    return found["faithfulness"]["value"], np.array(found["replicates"]["faithfulness"])


def test_differences_are_the_records_own_paired_ones():
    baselines = ("acdc", "relevance-patching")
    results = truepatch.versus("integrated-gradients", *baselines, task=TASKS)
    p_values = []
    for result, baseline in zip(results, baselines, strict=True):
        ours, theirs = ([circuit(one, task) for task in TASKS] for one in ("integrated-gradients", baseline))
        leads = [(a[0] - b[0], a[1] - b[1]) for a, b in zip(ours, theirs, strict=True)]
        assert (result["baseline"], [one["task"] for one in result["tasks"]]) == (baseline, [*TASKS])
        for found, (value, replicates) in zip(result["tasks"], leads, strict=True):
            error = replicates.std(ddof=1)
            assert found["difference"]["ci"] == pytest.approx([value - 1.96 * error, value + 1.96 * error])
            assert found["p"] == pytest.approx(2 * stats.norm.sf(abs(value) / error), rel=1e-6, abs=0)
        values, replicates = zip(*leads, strict=True)
        of_pairs, of_tasks = np.mean(replicates, axis=0).var(ddof=1), np.var(values, ddof=1) / 2
        t = stats.t(((of_pairs + of_tasks) / of_tasks) ** 2, np.mean(values), np.sqrt(of_pairs + of_tasks))
        assert result["mean"]["difference"]["ci"] == pytest.approx(t.interval(0.95))
        clear = [np.sign(one["difference"]["value"]) * (one["p_holm"] < 0.05) for one in result["tasks"]]
        assert [result[key] for key in ("wins", "ties", "losses")] == [*map(clear.count, (1, 0, -1))]
        p_values.append(result["mean"]["p"])
    assert min(result["mean"]["p_holm"] for result in results) == pytest.approx(
        min(1, 2 * min(p_values)), rel=1e-6, abs=0
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("versus acdc acdc", "named twice"),
        ("versus acdc acdd", "Did you mean acdc"),
        ("versus acdc nested-circuits", "Choose from: 'nested-circuits (effort="),
        ("versus acdc nested-circuits(effort=7)", "There is no row"),
        ("versus acdc whole-state", "has no circuit F on ioi"),
        ("versus acdc ugs --score cost", "is a cost"),
        ("versus acdc ugs --track residual", "has no record here"),
        ("leaderboard --method ,", "is empty"),
        ("leaderboard --method acdc --family control", "Leave out --family"),
        ("leaderboard --versus nested-circuits", "rows. Choose from"),
        ("score s.json --param a=", "cannot be kept"),
        ("score s.json --seed -1", "The seed is -1"),
    ],
)
def test_a_slip_gets_one_line(cli, arguments, message):
    finished = cli(*arguments.split(), task="ioi")
    assert (finished.code, finished.out) == (1, "")
    assert message in finished.err.splitlines()[-1]


@pytest.fixture
def mine(ioi_oracle):
    """Two settings with two seeds each, on two tasks."""
    for noise in (0.001, 0.1):
        for task in TASKS:
            for seed in (0, 1):
                scores = ioi_oracle.explain.effects() + noise * np.random.default_rng(seed).normal(size=156)
                truepatch.score(
                    scores, task, name="mine, new", seed=seed, params={"noise": noise}, measure=False
                )


def test_an_authors_rows_have_a_mean_over_exactly_the_named_tasks(mine, cli):
    flags = {"task": "ioi, capital", "method": "acdc,random,deeplift", "versus": "acdc"}
    assert cli("leaderboard", format="md", **flags).out.count("###") == 1
    names = ["mine, new", "acdc", "random"]
    board = find_board([Path("results")], TASKS, sort="site F", method=names, versus="acdc")
    (found,) = board.comparisons
    by_label = {row["label"]: row for row in found.rows}
    assert by_label.keys() == {"mine, new (noise=0.001)", "mine, new (noise=0.1)", "acdc", "random"}
    for label, row in by_label.items():
        each = [r for r in truepatch.leaderboard(task=TASKS, method=names) if r["label"] == label]
        values = [own["faithfulness"]["value"] for own in each]
        assert [cell["value"] for cell in row["by_task"]] == values
        assert row["mean"]["value"] == pytest.approx(np.mean(values))
    assert by_label["mine, new (noise=0.1)"]["seeds"] == [2, 2]
    (tested,) = truepatch.versus("acdc", "random", task=TASKS, score="site F")
    assert by_label["random"]["mean"]["lead"]["p"] == tested["mean"]["p"]


def test_marks_follow_the_corrected_test(cli):
    others = ("integrated-gradients", "attribution-patching", "deeplift", "relevance-patching")
    text = cli("leaderboard", task="core", method=",".join(others), versus="acdc", format="md").out
    seen = set()
    for result in truepatch.versus("acdc", *others, task="core"):
        (line,) = (own for own in text.splitlines() if own.startswith(f"| {result['baseline']} "))
        for cell, test in zip(line.split("|")[2:], [*result["tasks"], result["mean"]], strict=False):
            mark = "" if test["p_holm"] >= 0.05 else "↓" if test["difference"]["value"] > 0 else "↑"
            assert "".join(re.findall("[↑↓]", cell)) == mark
            seen.add(mark)
    assert seen == {"", "↑", "↓"}


def test_a_task_is_taken_on_the_model_and_track_that_the_methods_share():
    truepatch.score(range(156), "agr_sv_num_pp", name="mine", measure=False)
    rows = truepatch.leaderboard(task="agr_sv_num_pp", method="mine,random")
    assert {(row["model"], row["track"]) for row in rows} == {("gpt2", "nodes")}
    assert {row["track"] for row in truepatch.leaderboard(task="ioi", method="eap,random")} == {"edges"}


def test_parameters_are_one_setting_however_they_are_typed(cli):
    Path("s.json").write_text(json.dumps([*range(156)]))
    typed = cli(
        "score",
        "s.json",
        "--no-measure",
        "--json",
        "--param=b=8.0",
        "--param=a = TRUE",
        "--param=c=x",
        task="ioi",
    ).json
    given = truepatch.score("s.json", "ioi", params={"c": "x", "a": True, "b": np.int64(8)}, measure=False)
    assert typed["method"]["parameters"] == {"a": True, "b": 8, "c": "x"}
    assert typed["fingerprint"] == given["fingerprint"]


def cost_figure(methods):
    (found,) = find_board([], TASKS, method=methods).comparisons
    with style.paper_style():
        figure = scatters.mean_cost(found).figure
        figure.savefig(io.BytesIO())
    return figure.axes[0]


def test_a_few_points_fill_the_cost_figure_and_their_labels_do_not_meet():
    methods = ["acdc", "attribution-patching", "integrated-gradients", "activation-patching", "exact-noising"]
    axes = cost_figure(methods)
    points = np.vstack([line.get_xydata() for line in axes.lines if line.get_linestyle() == "None"])
    assert np.ptp(axes.transAxes.inverted().transform(axes.transData.transform(points)), axis=0).min() > 0.5
    boxes = [Text.get_window_extent(label) for label in axes.texts]
    assert len(boxes) == len(methods)
    assert not any(a.overlaps(b) for index, a in enumerate(boxes) for b in boxes[:index])


def test_a_family_looks_the_same_whatever_else_is_drawn():
    looks = [
        {line.get_label(): (line.get_marker(), line.get_color()) for line in cost_figure(methods).lines}
        for methods in (["acdc", "random"], ["acdc", "activation-patching", "integrated-gradients"])
    ]
    assert looks[0]["search"] == looks[1]["search"] != looks[1]["gradient"]


@pytest.mark.filterwarnings("error:Glyph")
def test_a_letter_is_drawn_in_a_font_that_has_it_or_else_by_its_code_point():
    figure = style.Figure()
    # matplotlib's own STIX font has the second letter, and few fonts have the third.
    text = figure.text(0, 0, style.plain("Жの\U0003134a", 20))
    style.figure_bytes(figure, "png")
    assert text.get_text().startswith("Жの")
    assert style.plain("\U000e01ef", 20) == "(U+E01EF)"
    assert len(text.get_fontfamily()) > 1
