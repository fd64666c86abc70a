"""Models whose heads share a norm or differ in width, and hybrids, against plain hooks in float64."""

import subprocess
from dataclasses import replace
from pathlib import Path

import brute_edges
import brute_named
import pytest
import tiny
import torch
import transformers
from stored import unpacked
from torch.testing import assert_close

import truepatch
from truepatch import TruepatchError
from truepatch.oracle.core.models import resolve_model
from truepatch.oracle.engine.edge_patcher import EdgePatcher
from truepatch.oracle.engine.loading import load_model, load_shape
from truepatch.oracle.measure.sweep import Sweep
from truepatch.oracle.store import load_oracle
from truepatch.pipeline.workspace import Workspace
from truepatch.records.tracks import EDGES, NODES
from truepatch.tasks.experiment import Experiment

PORTS = ["a1.h2<q>", "a1.h2<k>", "a1.h2<v>"]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def swept(model, pairs, sites, mode="denoising", track=NODES):
    option = {"direction" if mode.endswith("noising") else "ablation": mode}
    result = Sweep(model, pairs, sites, track, Experiment.checked(**option)).run()
    return result["effects"] | {"joint": result.get("joint")}


def pairs_of(model, are_even=False):
    pairs = tiny.pairs_with_a_gap(model, 12)
    return [pair for pair in pairs if (len(pair.clean_ids) == len(pair.corrupt_ids)) == are_even][:2]


def assert_like_plain_hooks(family, sites, mode, are_even=False):
    pairs = pairs_of(model := tiny.model(family), are_even)
    expected = brute_named.effects(tiny.hf_model(family).double(), pairs, sites, mode)
    assert swept(model, pairs, sites, mode) == pytest.approx(expected, abs=1e-4)
    assert min(map(abs, expected.values())) > 1e-5


@pytest.mark.parametrize("mode", ["denoising", "mean", slow("zero")])
@pytest.mark.parametrize(
    "family", [*tiny.UNEVEN_FAMILIES, *map(slow, ("gemma4-experts", "granite4", "falcon-h1", "laguna"))]
)
def test_nodes_have_their_exact_effects_on_prompts_of_unequal_length(family, mode):
    sites = [site.name for site in tiny.model(family).sites if site.head in (None, 3)]
    assert_like_plain_hooks(family, sites, mode)


@pytest.mark.parametrize(
    ("family", "sites", "mode", "are_even"),
    [
        ("olmo2", PORTS, "denoising", False),
        ("olmo2", PORTS, "mean", False),
        ("olmo3", PORTS, "noising", False),
        slow("olmoe", PORTS, "zero", False),
        ("deepseek-v3", ["a1.h2<q>", "a1.h2<v>"], "denoising", False),
        ("deepseek-v3", ["a1.h1<k>", "a0.h3<pattern>"], "noising", True),
        ("gemma4", ["a3.h1<q>", "a0.h2<k>", "a2.h0<v>", "a1.h1@-1"], "denoising", False),
        ("qwen3.5", [*PORTS, "mix0@-1"], "denoising", False),
        ("lfm2", [*PORTS, "mix2@-1"], "zero", False),
    ],
)
def test_finer_sites_have_their_exact_effects(family, sites, mode, are_even):
    assert_like_plain_hooks(family, sites, mode, are_even)


@pytest.mark.parametrize("family", ["olmo2", "olmo3", slow("olmoe"), slow("qwen3"), slow("gemma3")])
def test_heads_that_write_nothing_have_no_effect_through_their_ports_or_edges(family):
    network = tiny.hf_model(family)
    network.model.layers[1].self_attn.o_proj.weight.data.view(32, 4, -1)[:, 2:] = 0
    model = tiny.wrap(network)
    pairs = pairs_of(model, are_even=True)
    edges = [edge.name for edge in model.graph.edges if edge.node in ("a1.h2", "a1.h3")]
    for sites, track in (([*PORTS, "a1.h3<q>", "a1.h3<pattern>"], NODES), (edges, EDGES)):
        assert max(map(abs, swept(model, pairs, sites, track=track).values())) < 1e-5
    assert abs(swept(model, pairs, ["m0->a1.h0<k>"], track=EDGES)["joint"]) > 1e-3


@pytest.mark.parametrize("family", ["olmo3", slow("olmoe")])
def test_each_receiver_of_an_edge_has_a_norm_of_its_own_on_the_hooks_path(family):
    model = tiny.model(family)
    pairs, edges = pairs_of(model), model.graph.edges
    gates = torch.rand(2, len(edges), generator=torch.Generator().manual_seed(0))
    expected = brute_edges.metrics(tiny.hf_model(family).double(), pairs, edges, gates)
    assert_close(EdgePatcher(model, pairs).measure(gates).patched.double(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "site", "mode", "message"),
    [
        ("gemma4", "a1.h0<k>", "denoising", "other heads or ports use it too"),
        ("gemma4", "a3.h0<v>", "denoising", "other heads or ports use it too"),
        slow("gemma4-experts", "a1.h0<k>", "denoising", "other heads or ports use it too"),
        ("bitnet", "a1.h0<q>", "denoising", "other heads or ports use it too"),
        ("bitnet", "m0->a1.h0<q>", "denoising", "changes its other heads too"),
        ("deepseek-v3", "a1.h0<k>", "denoising", "holds its position"),
        ("deepseek-v3", "a1.h0<k>", "mean", "holds its position"),
        ("deepseek-v3", "m2.n0", "denoising", "cannot patch"),
        ("deepseek-v3", "m0->m1", "denoising", "has no edges"),
        ("qwen3.5", "a0.h0<q>", "denoising", "Give mix0"),
        ("qwen3.5", "mix1@-1", "denoising", "has no mixer"),
        ("qwen3.5", "a0.h0", "denoising", "mix0"),
        ("lfm2", "m0->m1", "denoising", "convolution"),
    ],
)
def test_a_site_with_no_sound_meaning_is_refused(family, site, mode, message):
    model = tiny.model(family)
    with pytest.raises(TruepatchError, match=message):
        swept(model, pairs_of(model), [site], mode, EDGES if "->" in site else NODES)


def test_a_hybrids_mixers_are_in_its_oracle_and_its_circuits(study):
    arguments = study | {"model": tiny.saved("lfm2")}
    sites = ["mix0", "m0", *(f"a1.h{head}" for head in range(4)), "m1", "mix2", "m2"]
    result = truepatch.patch(**arguments)
    assert [*result["effects"]] == truepatch.oracle(**arguments)["sites"] == sites
    assert "mix2" in unpacked(result.to_html())
    # The prompts end alike, so with all sites patched nothing of the base prompt is left.
    rows = [pair for pair in tiny.random_pairs(24) if len(pair.clean.split()) == len(pair.corrupt.split())]
    even = arguments | {"task": tiny.write_pairs(Path("even.jsonl"), rows)}
    assert truepatch.patch(**even, sites=sites)["joint"] == pytest.approx(1, abs=1e-4)
    record = truepatch.run("activation-patching", **arguments)
    assert (record["status"], record["oracle"]["sites"]) == ("ok", sites)
    stored = load_oracle(*Path("results/oracles").glob("lfm2*/*/nodes"))
    without_mixer = replace(stored, manifest=stored.manifest | {"sites": sites[1:]})
    with pytest.raises(TruepatchError, match="Rebuild it"):
        Workspace("lfm2", None, "results").model_of(without_mixer)


@pytest.mark.slow
def test_a_loaded_hybrid_that_also_takes_images_is_its_text_model(study):
    text, sizes = tiny.hf_model("qwen3.5"), {"depth": 1, "hidden_size": 16, "num_heads": 2}
    config = transformers.AutoConfig.for_model(
        "qwen3_5", text_config=text.config.to_dict(), vision_config=sizes
    )
    whole = transformers.AutoModelForImageTextToText.from_config(config)
    whole.model.language_model, whole.lm_head = text.model, text.lm_head
    found, expected = (
        truepatch.patch(study["task"], sites="mix0,a1.h1", model=(network, tiny.word_tokenizer()))["effects"]
        for network in (whole, text)
    )
    assert found == pytest.approx(expected, abs=1e-4)


def test_loading_a_model_that_also_takes_images_installs_nothing(monkeypatch):
    config = transformers.AutoConfig.for_model("gemma4", text_config=tiny.hf_model("gemma4").config.to_dict())
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained("both")
    tiny.word_tokenizer().save_pretrained("both")
    monkeypatch.setattr(subprocess, "check_call", lambda command: pytest.fail(f"It ran {command}."))
    model = load_model(ref := resolve_model("./both"))
    assert model.bridge.cfg.is_multimodal
    assert load_shape(ref) == model.shape


def test_an_edge_oracle_whose_edges_reached_other_heads_is_refused():
    tiny.write_pairs(Path("pairs.jsonl"), tiny.random_pairs(16))
    truepatch.oracle("pairs.jsonl", model=tiny.saved("olmo2", num_hidden_layers=1), track="edges")
    stored = load_oracle(*Path("results/oracles").glob("*/*/edges"))
    workspace = Workspace("olmo2", None, "results")
    assert workspace.model_of(stored)
    del stored.manifest["conventions"]["sites"]  # as it was released
    with pytest.raises(TruepatchError, match="--track edges --force"):
        workspace.model_of(stored)
