import csv
import io
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import truepatch

HOSTILE = "=1+1 | [red]<b>x</b> *y* _z_ `c` [l](u) &amp; \\"


def test_a_handed_in_claim_is_ranked_among_the_committed_ones(ioi_oracle):
    truepatch.score(ioi_oracle.heldout.effects(), "ioi", name="mine", measure=False)
    rows = truepatch.leaderboard(task="ioi", sort="site F")
    assert (rows[4]["method"], rows[4]["origin"]) == ("mine", "handed-in")
    ranked = [row["faithfulness"]["value"] if row["faithfulness"] else -2 for row in rows]
    assert ranked == sorted(ranked, reverse=True)


def test_every_format_shows_the_records_numbers(cli):
    record = truepatch.score(range(156), "capital", name="mine", measure=False)
    value, (low, high) = record["scores"]["faithfulness"].values()
    printed = {
        name: cli("leaderboard", task="capital", format=name) for name in ("table", "md", "csv", "json")
    }
    for name in ("table", "md"):
        (line,) = [
            line for line in printed[name].out.splitlines() if " mine  " in line or "**mine †‡**" in line
        ]
        assert f"{value:.2f} ±{high - value:.2f}" in line
    (flat,) = [row for row in csv.DictReader(io.StringIO(printed["csv"].out)) if row["method"] == "mine"]
    assert [float(flat[f"faithfulness{end}"]) for end in ("", "_low", "_high")] == pytest.approx(
        [value, low, high]
    )
    (row,) = [row for row in printed["json"].json if row["method"] == "mine"]
    assert row["faithfulness"]["ci"] == pytest.approx([low, high])


def test_a_name_stays_text_in_every_format(cli):
    truepatch.score(range(156), "ioi", name=HOSTILE, measure=False)
    assert HOSTILE[:20] in cli("leaderboard", task="ioi").out  # the rest is on the next line
    tokens = MarkdownIt("commonmark").enable("table").parse(cli("leaderboard", task="ioi", format="md").out)
    texts = [[(c.type, c.content) for c in token.children or () if c.content] for token in tokens]
    assert [("text", f"{HOSTILE} †‡")] in texts
    assert "'" + HOSTILE in [
        row["method"] for row in csv.DictReader(io.StringIO(cli("leaderboard", task="ioi", format="csv").out))
    ]


def test_seeds_are_averaged_and_parameters_are_told_apart(study):
    records = [truepatch.run("random", **study, seed=seed, params={"draws": 2}) for seed in (0, 1)]
    truepatch.run("random", **study, params={"draws": 3})
    rows = {row["label"]: row for row in truepatch.leaderboard(model="tiny")}
    assert {label: row["seeds"] for label, row in rows.items()} == {
        "random (draws=2)": [0, 1],
        "random (draws=3)": [0],
    }
    mean = sum(record["scores"]["faithfulness"]["value"] for record in records) / 2
    assert rows["random (draws=2)"]["faithfulness"]["value"] == pytest.approx(mean)


def test_records_of_different_oracles_get_different_tables(study, cli):
    truepatch.run("layer-prior", **study)
    pairs = Path("pairs.jsonl")
    pairs.write_text("".join(pairs.read_text().splitlines(keepends=True)[:20]))
    truepatch.run("layer-prior", **study)
    assert cli("leaderboard", model="tiny").out.count("tiny / pairs / nodes") == 2


def test_another_benchmark_version_is_scored_afresh_and_ranked_apart(cli, monkeypatch):
    truepatch.score(range(156), "ioi", measure=False)
    monkeypatch.setattr("truepatch.pipeline.stages.BENCHMARK_VERSION", 2)
    assert truepatch.score(range(156), "ioi", measure=False)["benchmark_version"] == 2
    assert cli("leaderboard", task="ioi").out.count("gpt2 / ioi / nodes") == 2


def test_other_folders_are_read_once_and_a_broken_record_is_named(cli):
    truepatch.score(range(156), "ioi", name="mine", out="elsewhere", measure=False)
    assert "mine" not in cli("leaderboard", task="ioi").out
    Path("log.json").write_text("{}\n{}\n")
    assert cli("leaderboard", "elsewhere", "elsewhere", ".", task="ioi").out.count(" mine  ") == 1
    (path,) = Path("elsewhere").rglob("*.json")
    path.write_text(path.read_text().replace('"seed": 0', '"seed": 1'))
    finished = cli("leaderboard", "elsewhere")
    assert (finished.code, finished.out) == (1, "")
    assert str(path) in finished.err
