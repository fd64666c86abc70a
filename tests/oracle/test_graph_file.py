import json
import math
from dataclasses import asdict
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import tiny

import truepatch
from truepatch import TruepatchError
from truepatch.api.record_file import open_record
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.oracle.claims.scores_file import as_claim, read_claim
from truepatch.oracle.store import load_oracle
from truepatch.records.store import COMMITTED, read_record
from truepatch.records.tracks.edges import Graph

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
    assert (finished.json["track"], finished.json["schema_version"]) == ("edges", 5)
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


def as_matryoshka_writes(logits, edges):
    """Nodes have their logits, and each edge the lesser of its ends'."""
    ends = logits | {"input": max(map(abs, logits.values())) + 1, "logits": 0}
    scores = {name: min(ends[end] for end in name.split("<")[0].split("->")) for name in edges}
    nodes = {name: {"in_graph": False, "score": score} for name, score in logits.items()}
    return graph(scores, nodes=nodes | {end: {"in_graph": True} for end in ("input", "logits")})


def ranked(record):
    values = read_recorded(open_record(record, "results"))
    return [values.sites[i] for i in np.argsort(-np.abs(values.claims[0].scores))]


@pytest.mark.parametrize("offset", [-5, 0, 5])
def test_matryoshkas_file_of_nodes_is_ranked_by_value_on_nodes(edge_study, effects, offset):
    sites = truepatch.pairs(**edge_study)["sites"]
    logits = dict(zip(sites, np.random.default_rng(0).normal(offset, 1, len(sites)).tolist(), strict=True))
    record = truepatch.score(as_matryoshka_writes(logits, effects), **edge_study, measure=False)
    assert record["track"] == "nodes"
    assert ranked(record) == sorted(logits, key=logits.get, reverse=True)


def test_scores_that_may_be_logits_are_refused_until_the_file_says(edge_study, effects):
    logits = dict(zip(effects, np.random.default_rng(0).normal(0, 2, len(effects)).tolist(), strict=True))
    for more in ({}, {"absolute": "no"}):
        with pytest.raises(TruepatchError, match='Add "absolute": false'):
            truepatch.score(graph(logits, **more), **edge_study, measure=False)
    for absolute, key in ((False, logits.get), (True, lambda name: abs(logits[name]))):
        record = truepatch.score(graph(logits, absolute=absolute), **edge_study, measure=False)
        assert ranked(record) == sorted(logits, key=key, reverse=True)
        exported = truepatch.export(record, model="tiny")["path"]
        assert ranked(truepatch.score(exported, **edge_study, measure=False)) == ranked(record)


def test_a_groups_logit_is_the_largest_of_its_heads_and_what_is_left_out_comes_last():
    logits = {"m0->a1.h2<v>": 1, "m0->a1.h3<v>": 2, "m0->logits": 3, "m1->logits": -4}
    claim = read_claim(Path(graph(logits, absolute=False))).regroup(
        [edge.name for edge in Graph(3, 4, 2, False).edges]
    )
    assert {name: score for name, score in claim.scores.items() if score} == {
        "m0->a1.h2<v>": 7,
        "m0->logits": 8,
        "m1->logits": 1,
    }


def test_a_node_with_no_logit_comes_last():
    nodes = {"m0": {"score": -3}, "m1": {"score": math.nan}, "m2": {"in_graph": False}, "a0.h0": {"score": 1}}
    scores = read_claim(Path(graph({}, nodes=nodes, absolute=False))).scores
    assert scores["a0.h0"] > scores["m0"] > scores["m1"] == scores["m2"] == 0


def test_a_hybrids_record_is_not_exported_as_a_graph(study):
    study |= {"model": tiny.saved("lfm2", "hybrid")}
    truepatch.oracle(**study)
    record = truepatch.score(["mix0"], **study, measure=False)
    with pytest.raises(TruepatchError, match="no place for a hybrid's mixers"):
        truepatch.export(record, model="hybrid")


@pytest.mark.parametrize("place", ["gpt2/ioi-abc/nodes", "gpt2/ioi/nodes", "pythia-70m/agr_sv_num_pp/edges"])
def test_real_effects_are_read_and_real_logits_never_are_by_magnitude(place):
    def read(path, centre):
        values = read_recorded(read_record(path))
        scores = values.claims[0].scores - centre(values.claims[0].scores)
        entries = {name: {"score": own} for name, own in zip(values.sites, scores.tolist(), strict=True)}
        cfg = asdict(Graph.of(values.sites) or Graph(12, 12, 12, False))
        document = {"cfg": cfg | {"parallel_attn_mlp": cfg["parallel"]}, Path(place).name: entries}
        return np.abs([*as_claim(document, None).scores.values()]), np.abs(scores)

    def records(pattern):
        found = [path for path in (COMMITTED / place).glob(pattern) if len(path.suffixes) == 1]
        assert found
        return found

    for path in records("*attribution-patching-*.json"):
        np.testing.assert_array_equal(*read(path, lambda _: 0))
    for path, centre in product(records("matryoshka-*.json"), (np.mean, np.median, np.max)):
        with pytest.raises(TruepatchError, match="may be a mask's logits"):
            read(path, centre)


@pytest.mark.parametrize(
    ("node", "apart", "is_refused"),
    [
        ({"in_graph": True, "neurons": [True, False]}, {}, True),
        ({"in_graph": True, "neurons": [False, False]}, {}, True),
        ({"in_graph": True}, {"neurons": {"m1": [1, 0]}}, True),
        ({"in_graph": False, "neurons": [False, False], "neurons_scores": [0.1, math.nan]}, {}, True),
        ({"in_graph": True, "neurons": [True, True], "neurons_scores": [math.nan] * 2}, {}, False),
        ({"in_graph": False, "neurons": [False, False]}, {}, False),
    ],
)
def test_masks_of_neurons_are_refused_unless_they_say_nothing(node, apart, is_refused):
    path = Path(graph({"m1->logits": 1}, nodes={"m1": node}, **apart))
    if is_refused:
        with pytest.raises(TruepatchError, match='m1 has "neurons"'):
            read_claim(path)
    else:
        assert read_claim(path).scores["m1->logits"] == 1


def test_a_plain_file_that_also_mentions_nodes_is_no_graph():
    Path("s.json").write_text(json.dumps({"circuit": ["m0"], "nodes": 156, "cfg": {}}))
    assert truepatch.score("s.json", "ioi", measure=False)["claims"][0]["named"] == ["m0"]


@pytest.mark.parametrize("heading", ["site", "node", "name"])
def test_a_table_of_nodes_may_have_another_column_called_edge(ioi_oracle, heading):
    Path("s.csv").write_text(
        f"{heading},edge,score\n" + "".join(f"{site},no,1\n" for site in ioi_oracle.sites)
    )
    assert truepatch.score("s.csv", "ioi", measure=False)["claims"][0]["scores"] == [1] * 156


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
