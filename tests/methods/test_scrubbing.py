import json
from dataclasses import replace
from pathlib import Path

import brute_edges
import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import truepatch
from truepatch.methods.harness.discovery import find_method
from truepatch.methods.parts.hypothesis_file import as_hypothesis
from truepatch.methods.parts.scrubbing import LaidOutPrompt, Resampler, Scrubber
from truepatch.tasks.pair import Pair

HEADS = [f"a{layer}.h{head}" for layer in range(3) for head in range(4)]


class Fixed:
    """The unrelated prompt is always one prompt, and every class has one member."""

    def __init__(self, unrelated):
        self.unrelated = unrelated

    def draw(self, prompt, same=()):
        return prompt if same else self.unrelated


@pytest.mark.parametrize("family", ["gpt2", "neox", "qwen2-hooks", "gemma2"])
def test_a_tree_on_two_prompts_is_the_edge_patch_that_it_spells(tiny_model, family):
    model = tiny_model(family)
    pair = model.tokenizer.tokenize(
        Pair(clean="ban cet dip", corrupt="fox gum can", answer=" fox", distractor=" gum")
    )
    nodes = {
        "early": {"sites": ["a0.h1", "m0"], "same": ["all"]},
        "mover": {"sites": ["a2.h0"], "same": ["all"], "inputs": {"q": ["input", "early"]}},
        "mlp": {"sites": ["m1"], "same": ["all"], "inputs": {"mlp": ["early"]}},
    }
    hypothesis = as_hypothesis({"nodes": nodes, "output": ["mover", "mlp"]}, model.sites, Path("h.json"))
    scrubber = Scrubber(model, hypothesis, Fixed(LaidOutPrompt(pair.corrupt_ids, {})))
    scrubbed, _ = scrubber.logits([LaidOutPrompt(pair.clean_ids, {})])

    reference = tiny.hf_model(family).double()
    clean, corrupt = (brute_edges.run(reference, ids)[1] for ids in (pair.clean_ids, pair.corrupt_ids))

    def written(node, ids, shifts):
        return brute_edges.run(reference, ids, lambda receiver, _: shifts.get(receiver, {}))[1][node]

    before_mover = [sender for sender in clean if not sender.startswith(("a2", "m2"))]
    scrubbed_inputs = {s: corrupt[s] - clean[s] for s in before_mover if s not in ("input", "a0.h1", "m0")}
    mover = written("a2.h0", pair.clean_ids, {"a2.h0<q>": scrubbed_inputs})
    mlp = written("m1", pair.corrupt_ids, {"m1": {s: clean[s] - corrupt[s] for s in ("a0.h1", "m0")}})
    shift = {"a2.h0": mover - corrupt["a2.h0"], "m1": mlp - corrupt["m1"]}
    expected = brute_edges.run(
        reference, pair.corrupt_ids, lambda receiver, _: shift if receiver == "logits" else {}
    )[0]
    assert_close(scrubbed[0], expected.detach(), atol=1e-4, rtol=1e-4, check_dtype=False)


@given(
    seed=st.integers(0, 999), same=st.sampled_from([(), ("S1",), ("S1", "S2"), ("IO",), ("IO", "S1", "S2")])
)
def test_a_drawn_prompt_is_in_its_class_and_still_a_prompt_of_the_task(ioi_oracle, seed, same):
    prompt = LaidOutPrompt.clean(ioi_oracle.splits.explain[seed % 64])
    drawn = Resampler(ioi_oracle.splits.explain, np.random.default_rng(seed)).draw(prompt, same)
    assert len(drawn.ids) == len(prompt.ids)
    assert all((drawn.spans[r], drawn.tokens(r)) == (prompt.spans[r], prompt.tokens(r)) for r in same)
    assert drawn.tokens("S1") == drawn.tokens("S2") != drawn.tokens("IO")


def test_what_a_class_leaves_free_varies(ioi_oracle):
    resampler = Resampler(ioi_oracle.splits.train, np.random.default_rng(0))
    prompt = LaidOutPrompt.clean(ioi_oracle.splits.train[0])
    assert len({resampler.draw(prompt, ("S1", "S2")).tokens("IO") for _ in range(30)}) > 5


def scrub(gym, document, **parameters):
    Path("h.json").write_text(json.dumps(document))
    return truepatch.run("causal-scrubbing", params={"hypothesis": "h.json", **parameters}, **gym)


def test_keeping_everything_recovers_all_and_an_edited_file_is_run_afresh(gym):
    regions = ["opening", "subject", "middle", "verb"]
    node = {"sites": [*HEADS, "m0", "m1", "m2"], "same": regions}
    whole = scrub(gym, {"nodes": {"all": node}, "output": ["all", "input"]})
    assert whole["diagnostics"]["recovered"] == pytest.approx(1, abs=1e-3)
    nothing = scrub(gym, {"nodes": {}, "output": []})
    assert nothing["diagnostics"]["recovered"] == pytest.approx(0, abs=1e-3)


def test_lists_of_answers_are_read_alike_in_the_scrubbed_run_and_the_clean_one(tiny_model, monkeypatch):
    model = tiny_model("gpt2")
    pairs = [
        replace(pair, more_answer_ids=(40, 41), more_distractor_ids=(50,))
        for pair in tiny.labelled_pairs(model, 8, seed=4)
    ]
    pairs = [pair for pair in pairs if len(pair.clean_ids) == len(pair.corrupt_ids)]
    node = {"sites": [*HEADS, "m0", "m1", "m2"], "same": ["subject"]}
    Path("h.json").write_text(json.dumps({"nodes": {"all": node}, "output": ["all", "input"]}))
    subject = truepatch.Subject(model, pairs[:1], pairs[1:], np.random.default_rng(0))
    monkeypatch.setattr(Resampler, "draw", Fixed(LaidOutPrompt(pairs[0].corrupt_ids, {})).draw)
    found = find_method("causal-scrubbing").method(subject, hypothesis="h.json").diagnostics
    assert found["scrubbed"] == pytest.approx(found["clean"], abs=1e-4)
    assert found["clean"] - found["unrelated"] == pytest.approx(subject.gap, abs=1e-4)


NODE = {"sites": ["m0"], "same": []}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "not an object"),
        ({"nodes": {}}, "lacks output"),
        ({"nodes": {"a": NODE | {"site": []}}, "output": ["a"]}, "unknown key site"),
        ({"nodes": {"a": NODE | {"sites": ["m9"]}}, "output": ["a"]}, "m9: not among"),
        ({"nodes": {"a": NODE | {"sites": "m0"}}, "output": ["a"]}, "not a list"),
        ({"nodes": {"a": NODE}, "output": ["b"]}, "names b"),
        ({"nodes": {"a": NODE}, "output": []}, "nothing leads from a"),
        ({"nodes": {"a": NODE, "b": NODE}, "output": ["a", "b"]}, "m0 is listed twice"),
        ({"nodes": {"a": NODE | {"inputs": {"mlp": ["a"]}}}, "output": ["a"]}, "cycle"),
        ({"nodes": {"a": NODE | {"inputs": {"q": ["input"]}}}, "output": ["a"]}, "has no q input"),
    ],
)
def test_a_bad_hypothesis_is_named(study, document, message):
    record = scrub(study, document)
    assert record["status"] == "error"
    assert "h.json" in record["reason"]
    assert message in record["reason"]
