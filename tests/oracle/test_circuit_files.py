"""Circuits as Edge Pruning and ACDC write them, and claims that are handed in as Python values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truepatch
from truepatch import TruepatchError
from truepatch.oracle.claims.graph_file import read_edge_list
from truepatch.records.tracks.edges import Graph

EDGES = ["input->a0.h1<v>", "a0.h1->m1", "m1->logits"]
PRUNED = [["tok_embeds", "a0.h1.v"], ["pos_embeds", "m0"], ["a0.h1", "m1"], ["m1", "resid_post"]]
SHORT = """strict digraph "" {
    graph [bgcolor=transparent];
    embed -> "<a0.1_v>" [penwidth=0.3];
    "<a0.1_v>" -> "<a0.1>";
    "<a0.1>" -> "<m1>" [color="#000000"];
    "<m1>" -> "<resid_post>";
}"""
HOOKS = """digraph {
    "<blocks.0.hook_resid_pre[:]>" -> "<blocks.0.hook_v_input[:, :, 1]>";
    "<blocks.0.hook_v_input[:, :, 1]>" -> "<blocks.0.attn.hook_v[:, :, 1]>";
    "<blocks.0.attn.hook_v[:, :, 1]>" -> "<blocks.0.attn.hook_result[:, :, 1]>";
    "<blocks.0.attn.hook_result[:, :, 1]>" -> "<blocks.1.hook_mlp_in[:]>";
    "<blocks.1.hook_mlp_in[:]>" -> "<blocks.1.hook_mlp_out[:]>";
    "<blocks.1.hook_mlp_out[:]>" -> "<blocks.2.hook_resid_post[:]>";
}"""


@pytest.mark.parametrize("text", [json.dumps(PRUNED), SHORT, HOOKS], ids=["pruning", "short", "hooks"])
def test_each_is_the_circuit_in_our_names(edge_study, text):
    Path("circuit").write_text(text)
    found, expected = (
        truepatch.score(given, **edge_study, name="a", force=True) for given in ("circuit", EDGES)
    )
    assert found["track"] == "edges"
    assert found["scores"] == expected["scores"]
    assert found["arrays"] == expected["arrays"]


def test_edge_prunings_keys_and_values_are_numbered_by_group():
    graph = Graph(n_layers=2, n_heads=4, n_groups=2, parallel=False)
    claim = read_edge_list([["embed", "a1.h1.k"], ["a0.h1", "a1.h1.q"]]).regroup(
        [edge.name for edge in graph.edges]
    )
    assert claim.circuit == ["input->a1.h2.k", "a0.h1->a1.h1.q"]


@pytest.mark.parametrize(
    ("text", "message"),
    [('digraph { embed -> "<a0.1>" }', "the query, the key or the value"), ("digraph { }", "has no edges")],
)
def test_a_graph_that_does_not_say_enough_is_refused(edge_study, text, message):
    Path("circuit.gv").write_text(text)
    with pytest.raises(TruepatchError, match=message):
        truepatch.score("circuit.gv", **edge_study)


def test_python_values_score_as_their_files_do(study):
    sites = truepatch.pairs(**study)["sites"]
    values = dict(zip(sites[::-1], np.linspace(-1, 2, len(sites)).tolist(), strict=True))
    listed = {"sites": [*values], "scores": [*values.values()]}
    circuit = ["m0", "a1.h2"]

    def scored(given):
        return truepatch.score(given, **study, name="a", force=True)["claims"]

    def from_file(document):
        Path("claim.json").write_text(json.dumps(document))
        return scored("claim.json")

    as_arrays = {key: np.array(own) for key, own in listed.items()}
    frame = pd.DataFrame({"site": [*values], "score": [*values.values()]})
    record = truepatch.score(values, **study, name="b")
    forms = [values, listed, as_arrays, frame, pd.Series(values), {"effects": values}, record]
    assert [*map(scored, forms)] == [from_file(values)] * len(forms)
    forms = [circuit, tuple(circuit), set(circuit), np.array(circuit), {"circuit": circuit}]
    assert [*map(scored, forms)] == [from_file(circuit)] * len(forms)
