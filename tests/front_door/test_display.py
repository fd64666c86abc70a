"""Results in a notebook."""

import json
import pickle
import re
from pathlib import Path

import pandas as pd
import pytest
import yaml

import truepatch

HOSTILE = "<script>$x$"


def test_every_result_is_short_and_shows_a_table_and_is_still_plain_data(study):
    Path("pairs.jsonl").rename(task := f"{HOSTILE}.jsonl")
    given = {"task": task, "model": "tiny"}
    record = truepatch.run("attribution-patching", **given)
    for result in (
        record,
        truepatch.run("random", **given, no_oracle=True),
        truepatch.run("viper", **given),
        truepatch.score(["m0"], **given, name=HOSTILE),
        truepatch.check(**given),
        truepatch.oracle(**given),
        truepatch.pairs(**given),
        truepatch.patch(**given),
        truepatch.patch(**given, sites="m0@-1,a0.h1<q>,m1.n3"),
        truepatch.path_patch(**given, receivers="logits"),
        truepatch.verify(record, model="tiny"),
        truepatch.leaderboard(**given),
        truepatch.list("tasks"),
    ):
        html, plain = result._repr_html_(), json.loads(json.dumps(result))
        assert len(repr(result)) < 400
        assert "<table>" in html
        assert "<script" not in html
        assert "$" not in html.replace("<span>$</span>", "")
        assert yaml.safe_load(yaml.safe_dump(result)) == plain
        assert pickle.loads(pickle.dumps(result)) == result
        assert str(result)[0] in "[{"


@pytest.mark.parametrize(
    "sites", [None, "m0@-1,m0@2,a0.h1", "a0.h1<q>,a0.h1<k>,a0.h1,m1.n3,m1.n3@-1", "r0@-1,r1@-2"]
)
def test_a_map_has_a_cell_for_every_effect(study, sites):
    result = truepatch.patch(**study, sites=sites)
    assert result.plot().axes[0].images[0].get_array().count() == len(result["effects"])
    assert ("<img" in result._repr_html_()) == (sites is None)


def test_a_map_by_position_is_labelled_with_the_tokens(study):
    rows = [["ban cet dip", "ban fox dip", " gum", " gal"], ["cal dan fet", "cal gip fet", " bet", " can"]]
    frame = pd.DataFrame(rows, columns=["clean", "corrupt", "answer", "distractor"])
    result = truepatch.patch(frame, model="tiny", by="position", sites="m0")
    labels = [label.get_text() for label in result.plot().axes[0].get_xticklabels()]
    assert labels == ["0 '<s>'", "1 'ban'", "2 ' fox'", "3 ' dip'"]
    assert [*result.to_frame()["at"].unique()] == ["0", "1", "2", "3"]


@pytest.mark.parametrize("has_edge_oracle", [False, True])
def test_nodes_are_drawn_with_their_strongest_exact_edges(edge_study, has_edge_oracle, caplog):
    out = "results" if has_edge_oracle else "other"
    truepatch.oracle(**edge_study, out=out)
    nodes = ["a0.h1", "m0", "a1.h2", "a2.h0", "m2"]
    record = truepatch.score(nodes, **edge_study, out=out)
    text = Path(truepatch.export(record, format="dot", model="tiny", out=out)["path"]).read_text()
    links = re.findall(r'"(\S+)" -> "(\S+)" \[.*penwidth=([\d.]+)', text)
    assert {sender for sender, _, _ in links} == {"input", *nodes}
    assert {receiver for _, receiver, _ in links} == {"logits", *nodes}
    explain = truepatch.pairs(**edge_study, out=out)["pairs"]
    rows = [{key: pair[key] for key in ("clean", "corrupt", "answer", "distractor")} for pair in explain]
    exact = truepatch.patch(rows, model="tiny", track="edges")["effects"]
    among = [edge for edge in exact if {*re.split("->|<", edge)[:2]} <= {"input", "logits", *nodes}]
    widest = max(links, key=lambda link: float(link[2]))
    assert max(among, key=lambda edge: abs(exact[edge])).startswith("->".join(widest[:2]))
    assert "<img" in truepatch.export(record, format="png", out=out)._repr_html_()
    assert "connections between the nodes are not drawn" in caplog.text
