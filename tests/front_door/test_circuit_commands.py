import itertools
import re
from pathlib import Path

import brute_edges
import brute_force
import numpy as np
import pytest
import tiny
import torch
from sklearn.metrics import precision_score, recall_score, roc_auc_score

import truepatch
from truepatch import Claim, TruepatchError
from truepatch.tasks.builtin.ioi import ROLES
from truepatch.tasks.pair import Pair
from truepatch.tasks.readers.pairs_file import corrupted


@pytest.mark.parametrize("base", ["corrupt", "clean"])
def test_path_patch_is_brute_force(study, tiny_model, cli, base):
    pairs = tiny.pairs_with_a_gap(tiny_model("gpt2"), 3)
    tiny.write_pairs(Path("few.jsonl"), pairs)
    flags = {
        "task": "few.jsonl",
        "model": "tiny",
        "senders": "0.1,input",
        "receivers": "1.2v, m2",
        "base": base,
    }
    found, reference = cli("path-patch", "--json", **flags).json, tiny.hf_model("gpt2").double()

    def mean(senders, run):
        gates = {f"{sender}->{receiver}": 1.0 for sender in senders for receiver in ("a1.h2<v>", "m2")}
        return np.mean([brute_edges.metric(reference, pair, gates, run).item() for pair in pairs])

    start, end = mean([], base), mean([], "clean" if base == "corrupt" else "corrupt")
    expected = [
        (mean(own, base) - start) / (end - start) for own in (["a0.h1"], ["input"], ["a0.h1", "input"])
    ]
    assert [*found["effects"].values(), found["joint"]] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"receivers": "a9.h0"}, "not a receiver"),
        ({"receivers": "m1<q>"}, "not a receiver"),
        ({"receivers": "m0", "senders": "m2"}, "after every receiver"),
        ({"receivers": "m0", "senders": "x"}, "not among"),
        ({"receivers": ","}, "is empty"),
    ],
)
def test_a_path_that_does_not_exist_is_refused(study, cli, flags, message):
    assert message in cli("path-patch", **study, **flags).err


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("When Mary and John met, John gave it to", "When Mary and John met, Mary gave it to"),
        ("Mary is taller than John. The taller is", "John is taller than Mary. The taller is"),
        ("Maryland's Mary. Her name is", "Maryland's John. Her name is"),
    ],
)
def test_a_corrupt_prompt_is_made_where_there_is_one_way(prompt, expected):
    assert corrupted(prompt, " Mary", " John") == expected


def test_and_asked_for_where_there_is_not(cli):
    finished = cli("analyze", prompt="The capital of France is", correct=" Paris", incorrect=" Rome")
    assert finished.code == 1
    assert "--corrupt" in finished.err


def test_analyze_gives_exact_effects_and_shows_its_corrupt_prompt(study, tiny_model, cli):
    reference, tokenize = tiny.hf_model("gpt2").double(), tiny_model("gpt2").tokenizer.tokenize
    pairs = (
        tokenize(
            Pair(
                clean=f"ban {a} {b} {b} dip",
                corrupt=f"ban {a} {b} {a} dip",
                answer=f" {a}",
                distractor=f" {b}",
            )
        )
        for a, b in itertools.permutations(tiny.WORDS[10:], 2)
    )
    pair = next(
        p
        for p in pairs
        if brute_force.metric(reference, p, torch.zeros(15), "clean")
        > 0
        > brute_force.metric(reference, p, torch.zeros(15))
    )
    flags = {"prompt": pair.clean, "correct": pair.answer, "incorrect": pair.distractor, "model": "tiny"}
    assert repr(pair.corrupt) in cli("analyze", **flags).out
    found, names = truepatch.analyze(**flags), [site.name for site in tiny_model("gpt2").sites]
    gates = torch.eye(15)[[names.index(name) for name in found["circuit"]]]
    clean, corrupt = found["logit_difference"].values()
    exact = (clean - brute_force.metrics(reference, [pair], gates, "clean")[:, 0]) / (clean - corrupt)
    assert found["circuit"]
    assert [head["exact"] for head in found["heads"]] == pytest.approx(exact.tolist(), abs=1e-4)
    with pytest.raises(TruepatchError, match="does not prefer"):
        truepatch.analyze(pair.clean, pair.distractor, pair.answer, corrupt=pair.corrupt, model="tiny")


def ranked(names, sites, **arguments):
    scores = dict.fromkeys(sites, 0.0) | {name: 10.0 - rank for rank, name in enumerate(names)}
    return truepatch.score(Claim(scores, circuit=names), **arguments, measure=False)


def test_alignment_is_its_formula_and_chance_its_expectation(study, tiny_model, ioi_oracle):
    first = ranked(["a11.h0", "m3", "a0.h5", "a5.h5"], ioi_oracle.sites, task="ioi")
    second = ranked(["a2.h1", "a1.h1"], [site.name for site in tiny_model("gpt2").sites], **study)
    found = truepatch.align(first, second)
    assert found["matches"] == [["a11.h0", "a2.h1"], ["a0.h5", "a1.h1"]]
    assert found["alignment"] == pytest.approx(1 - (0 + 0.5) / 2)
    by_chance = 1 - np.abs(np.linspace(0, 1, 12)[:, None] - np.linspace(0, 1, 3)).mean()
    assert found["random"]["mean"] == pytest.approx(by_chance, abs=0.02)
    with pytest.raises(TruepatchError, match="ranks no heads"):
        truepatch.align(first, truepatch.score(Claim(circuit=["a0.h0"]), "ioi", measure=False))


def test_on_edges_a_head_ranks_with_its_best_edge(edge_study, tiny_model):
    edges = [edge.name for edge in tiny_model("gpt2").graph.edges]
    record = ranked(["m0->a2.h0<q>", "a1.h3->m1", "a0.h2->m0", "a0.h2->m1"], edges, **edge_study)
    assert truepatch.align(record, record)["matches"] == [["a1.h3"] * 2, ["a0.h2"] * 2]


@pytest.mark.slow
def test_overlap_agrees_with_scikit_learn(ioi_oracle):
    scores = np.random.default_rng(0).normal(size=156).round(1)
    named = truepatch.score(scores, "ioi", name="mine", measure=False)["claims"][0]["named"]
    (result,) = (own for own in truepatch.overlap() if own["track"] == "nodes")
    found = {own["method"]: own for own in result["methods"]}
    heads = {site: abs(score) for site, score in zip(ioi_oracle.sites, scores, strict=True) if site[0] == "a"}
    truth, chosen = [head in ROLES for head in heads], [head in named for head in heads]
    assert [found["mine"][key] for key in ("precision", "recall", "roc_auc")] == pytest.approx(
        [
            precision_score(truth, chosen),
            recall_score(truth, chosen),
            roc_auc_score(truth, list(heads.values())),
        ]
    )
    assert sorted(result["confirmed"] + result["unconfirmed"]) == sorted(ROLES)
    assert len(ROLES) == 26


def test_a_drawing_has_the_circuits_edges_and_keeps_a_name_as_text(edge_study, cli):
    circuit = ["input->a0.h1<k>", "a0.h1->m2", "m2->logits"]
    record = truepatch.score(Claim(circuit=circuit), name='a"]; x -> y $\\frac$', **edge_study)
    dot = Path(truepatch.export(record, output="c.dot")["path"]).read_text()
    assert re.findall(r'^  "(\S+)" -> "(\S+)"', dot, re.MULTILINE) == [
        ("input", "a0.h1"),
        ("a0.h1", "m2"),
        ("m2", "logits"),
    ]
    assert 'label="a\\"]; x -> y $\\\\frac$: tiny' in dot
    assert Path(truepatch.export(record, format="png")["path"]).read_bytes().startswith(b"\x89PNG")
    with pytest.raises(TruepatchError, match="--force"):
        truepatch.export(record, output="c.dot", top=1)
