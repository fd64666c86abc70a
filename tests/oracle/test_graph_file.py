import json
import math
from pathlib import Path

import numpy as np
import pytest
import tiny

import truepatch
from truepatch.api.record_file import open_record
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.oracle.store import load_oracle

CFG = {"n_layers": 3, "n_heads": 4, "parallel_attn_mlp": False, "d_model": 32}


@pytest.fixture
def effects(edge_study):
    oracle = load_oracle(*Path("results/oracles").glob("*/*/edges"))
    return dict(zip(oracle.sites, oracle.explain.effects().tolist(), strict=True))


def site_scores(record):
    return [record["scores"][key] for key in ("faithfulness", "sufficiency", "minimality", "named")]


def graph(scores, circuit=(), **more):
    edges = {name: {"score": score, "in_graph": name in circuit} for name, score in reversed(scores.items())}
    Path("graph.json").write_text(json.dumps({"cfg": CFG, "nodes": {}, "edges": edges} | more))
    return "graph.json"


@pytest.mark.parametrize("sign", [1, -1])
def test_a_graph_is_scored_on_edges_whichever_sign_its_metric_had(edge_study, effects, cli, sign):
    assert sum(effect for name, effect in effects.items() if name.endswith("logits")) > 0
    finished = cli("score", graph({k: sign * v for k, v in effects.items()}), "--json", **edge_study)
    assert (finished.json["track"], finished.json["schema_version"]) == ("edges", 2)
    assert finished.json["scores"]["faithfulness"]["value"] == pytest.approx(1)
    assert finished.json["scores"]["agreement"]["pearson"] == pytest.approx(1)
    assert ("negated" in finished.err) == (sign < 0)


def test_in_graph_is_the_circuit(edge_study, effects):
    circuit = list(effects)[-5:]
    for scores in (effects, dict.fromkeys(effects, 0.0)):
        values = read_recorded(open_record(truepatch.score(graph(scores, circuit), **edge_study), "results"))
        assert np.array(values.sites)[values.named[0]].tolist() == circuit


def test_scored_nodes_go_to_the_node_track(edge_study, effects):
    nodes = {"input": {"in_graph": False, "score": 3}, "m1": {"in_graph": False, "score": 2.0}}
    nodes["logits"] = {"in_graph": True, "score": math.nan}
    record = truepatch.score(graph(dict.fromkeys(effects, 0.0), nodes=nodes), **edge_study)
    assert (record["track"], record["claims"][0]["named"]) == ("nodes", ["m1"])


def test_a_plain_file_that_also_mentions_nodes_is_no_graph():
    Path("s.json").write_text(json.dumps({"circuit": ["m0"], "nodes": 156, "cfg": {}}))
    assert truepatch.score("s.json", "ioi")["claims"][0]["named"] == ["m0"]


@pytest.mark.parametrize("heading", ["site", "node", "name"])
def test_a_table_of_nodes_may_have_another_column_called_edge(ioi_oracle, heading):
    Path("s.csv").write_text(
        f"{heading},edge,score\n" + "".join(f"{site},no,1\n" for site in ioi_oracle.sites)
    )
    assert truepatch.score("s.csv", "ioi")["claims"][0]["scores"] == [1] * 156


def test_plain_files_of_edges_need_no_track(edge_study, effects):
    Path("s.csv").write_text("edge,score\n" + "".join(f"{name},{score}\n" for name, score in effects.items()))
    assert truepatch.score("s.csv", **edge_study)["scores"]["faithfulness"]["value"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"cfg": {}}, "lacks a whole number"),
        ({"cfg": CFG | {"n_layers": 2}}, 'not in the model that "cfg" describes'),
        ({"cfg": CFG | {"n_layers": 4}}, "not among"),
        ({"cfg": CFG | {"n_layers": 900}}, "the limit is"),
        ({"edges": []}, "not an object"),
        *(
            ({"edges": {"input->m0": {"score": bad}}}, "needs a number")
            for bad in ("high", None, [1], 10**400)
        ),
        ({"edges": {"input->m0": {"score": math.nan}}}, "NaN"),
        ({"edges": {"input->m0": {"score": 0, "in_graph": False}}}, "none of its edges"),
    ],
)
def test_a_bad_graph_is_named(edge_study, effects, cli, more, message):
    finished = cli("score", graph(effects, **more), **edge_study)
    assert finished.code == 1
    assert "graph.json" in finished.err
    assert message in finished.err


@pytest.mark.parametrize(("method", "track"), [("edge-attribution-patching", "edges"), ("acdc", "nodes")])
def test_an_exported_graph_scores_as_its_record_did(edge_study, effects, method, track):
    record = truepatch.run(method, track=track, **edge_study)
    path = truepatch.export(record, model="tiny")["path"]
    document = json.loads(Path(path).read_text())
    assert document["cfg"] == CFG
    assert document["edges"].keys() == effects.keys()
    assert site_scores(truepatch.score(path, **edge_study)) == site_scores(record)


def test_an_edge_record_needs_its_arrays(edge_study, effects, cli):
    truepatch.score(effects, **edge_study)
    (path,) = Path("results/records").rglob("*.npz")
    path.unlink()
    assert "cannot be read" in cli("export", path.with_suffix(".json"), format="dot").err


@pytest.mark.slow
def test_a_grouped_query_models_graph_has_every_heads_key_and_value(study):
    study |= {"model": tiny.saved("llama", "grouped")}
    record = truepatch.run("edge-attribution-patching", **study)
    values = read_recorded(open_record(record, "results"))
    ours = dict(zip(values.sites, values.claims[0].scores, strict=True))
    path = truepatch.export(record, model="grouped")["path"]
    edges = json.loads(Path(path).read_text())["edges"]
    assert len(edges) == 12 * (1 + 6 + 11) + (5 + 10 + 15) + 16  # into heads, MLPs and the logits
    assert edges["m0->a1.h3<v>"]["score"] == pytest.approx(ours["m0->a1.h2<v>"] / 2)
    assert edges["m0->a1.h3<q>"]["score"] == pytest.approx(ours["m0->a1.h3<q>"])
    assert site_scores(truepatch.score(path, **study)) == site_scores(record)

    scored = truepatch.score(graph({"m0->a1.h2<v>": 1, "m0->a1.h3<v>": 2, "m0->logits": 4}), **study)
    scores = read_recorded(open_record(scored, "results")).claims[0].scores
    assert (scores[values.sites.index("m0->a1.h2<v>")], scores.sum()) == (3, 7)
