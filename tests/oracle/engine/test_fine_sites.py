"""Sites finer than a head, and metrics, against plain hooks in float64."""

import json
from dataclasses import replace
from pathlib import Path

import brute_fine
import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

import truepatch
from truepatch import TruepatchError
from truepatch.methods.parts.saelens import load_autoencoders
from truepatch.oracle.core.fine_sites import PORTS, FineSite, parse_fine
from truepatch.oracle.measure.sweep import Sweep
from truepatch.records.tracks import EDGES, NODES, RESIDUAL
from truepatch.tasks.experiment import Experiment

FAMILIES = [
    *tiny.FAST_FAMILIES,
    "gemma2",
    "qwen3",
    "olmo2",
    "phi3",
    "gpt2-hooks",
    "neox-hooks",
    "qwen2-hooks",
]
SITES = {
    "a0.h1@-1": (0, "z", 1, [-1]),
    "a1.h2@2": (1, "z", 2, [2]),
    "a1.h2": (1, "z", 2, None),
    "m0@-2": (0, "mlp", 0, [-2]),
    "a1.h3<q>": (1, "q", 3, None),
    "a2.h0<k>": (2, "k", 0, None),
    "a1.h0<v>@-1": (1, "v", 0, [-1]),
    "m1.n7": (1, "neuron", 7, None),
    "m2.n40@-1": (2, "neuron", 40, [-1]),
    "r0@-2": (0, "block", 0, [-2]),
}
PATTERNS = {"a1.h1<pattern>": (1, "pattern", 1, None), "a2.h3<pattern>@-1": (2, "pattern", 3, [-1])}
CLOSE = {"abs": 2e-4}


def swept(model, pairs, sites, track=NODES, extra=None, **options):
    return Sweep(model, pairs, sites, track, Experiment.checked(**options), **extra or {}).run()


def of_one_length(model):
    return [p for p in tiny.pairs_with_a_gap(model, 8) if len(p.clean_ids) == len(p.corrupt_ids)][:2]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("sites", "direction"), [(SITES, "denoising"), (PATTERNS, "noising")])
def test_each_alone_and_all_together_are_what_plain_hooks_give(family, sites, direction):
    model, exact = tiny.model(family), tiny.hf_model(family).double()
    pairs = tiny.pairs_with_a_gap(model, 3) if sites is SITES else of_one_length(model)
    result, base = swept(model, pairs, [*sites], direction=direction), Experiment(direction).base
    expected = {name: brute_fine.effect(exact, pairs, [site], base) for name, site in sites.items()}
    assert result["effects"] == pytest.approx(expected, **CLOSE)
    assert result["joint"] == pytest.approx(brute_fine.effect(exact, pairs, [*sites.values()], base), **CLOSE)
    assert np.count_nonzero(np.abs([*expected.values()]) > 1e-5) > len(sites) / 2


@pytest.mark.parametrize("ablation", [None, "zero", "mean", "resample"])
@pytest.mark.parametrize("by", ["position", "region"])
def test_what_by_prints_can_be_named(ablation, by):
    model = tiny.model("neox")
    pairs = tiny.labelled_pairs(model, 6, seed=4)
    printed = swept(model, pairs, ["a1.h2", "m0"], by=by, ablation=ablation)["effects"]
    printed = {key: effect for key, effect in printed.items() if not key.startswith("joint")}
    assert swept(model, pairs, [*printed], ablation=ablation)["effects"] == pytest.approx(printed, **CLOSE)


def test_what_by_prints_of_layers_and_edges_can_be_named(study):
    model = tiny.model("gpt2")
    pairs = tiny.pairs_with_a_gap(model, 4)
    printed = swept(model, pairs, None, RESIDUAL, by="position")["effects"]
    assert swept(model, pairs, [*printed], RESIDUAL)["effects"] == pytest.approx(printed, **CLOSE)
    by_place = swept(model, pairs, ["m0->m2"], EDGES, at=-1)
    tiny.write_pairs(Path("pairs.jsonl"), pairs)
    assert truepatch.patch(**study, track="edges", sites="m0->m2@-1")["joint"] == pytest.approx(
        by_place["joint"]
    )


@pytest.mark.parametrize("ablation", ["zero", "mean"])
def test_ablating_all_of_a_layers_neurons_or_a_heads_values_is_plain(ablation):
    model = tiny.model("llama")  # with no biases, the mean of an MLP is that of its neurons
    pairs = tiny.pairs_with_a_gap(model, 5)
    neurons = swept(model, pairs, [f"m1.n{index}" for index in range(48)], ablation=ablation)
    assert neurons["joint"] == pytest.approx(swept(model, pairs, ["m1"], ablation=ablation)["joint"], **CLOSE)
    if ablation == "zero":
        values, heads = (swept(model, pairs, s, ablation="zero") for s in (["a1.h2<v>"], ["a1.h2", "a1.h3"]))
        assert values["joint"] == pytest.approx(heads["joint"], **CLOSE)


@pytest.mark.parametrize(
    ("sites", "options", "message"),
    [
        (["a9.h0@1"], {}, "no layer 9"),
        (["a0.h4<q>"], {}, "no head 4"),
        (["m0.n48"], {}, "no neuron 48"),
        (["a0.h1<k>"], {}, "Give a0.h0<k>"),
        (["a0.h1@99"], {}, "No prompt has a token"),
        (["a0.h1@"], {}, "No prompt has a token"),
        (["a0.h1@2"], {"by": "position"}, "has a place already"),
        (["a0.h1@2", "m0<q>"], {}, "cannot be patched with"),
        (["a0.h1@2", "r1"], {}, "Give it a place"),
        (["a0.h1<pattern>"], {}, "every token has a partner"),
        (["a0.h1<pattern>"], {"ablation": "zero"}, "from another prompt"),
    ],
)
def test_a_site_that_cannot_be_patched_is_refused(sites, options, message):
    model = tiny.model("llama")
    with pytest.raises(TruepatchError, match=message):
        swept(model, tiny.pairs_with_a_gap(model, 6), sites, **options)


@pytest.mark.parametrize("family", tiny.HOOKED_FAMILIES)
@pytest.mark.parametrize("site", ["a1.h0<q>", "a1.h0<k>", "a1.h0<v>", "a1.h0<pattern>", "m1.n3"])
def test_a_hook_that_does_nothing_is_never_taken_for_no_effect(family, site):
    model = tiny.model(family)
    try:
        outcome = swept(model, of_one_length(model), [site])["joint"]
    except TruepatchError as error:
        outcome = str(error)
    assert "cannot patch" in outcome if isinstance(outcome, str) else abs(outcome) > 1e-7


@given(
    st.integers(0, 99),
    st.integers(0, 99),
    st.sampled_from([*PORTS, "z"]),
    st.sampled_from([None, "-1", "S2"]),
)
def test_a_name_gives_its_site_back(layer, head, kind, place):
    site = FineSite(layer, head, place, kind=kind)
    assert parse_fine(site.name, False) == site == parse_fine(site.name.upper(), False)


@pytest.mark.parametrize("family", ["gpt2", "qwen2-hooks"])
@pytest.mark.parametrize("normalised", ["none", "layer_norm"])
def test_every_active_feature_has_its_exact_effect(family, normalised):
    generator, model, exact = (
        torch.Generator().manual_seed(0),
        tiny.model(family),
        tiny.hf_model(family).double(),
    )
    w_enc, w_dec = torch.randn(32, 6, generator=generator) / 4, torch.randn(6, 32, generator=generator) / 4
    weights = {
        "W_enc": w_enc,
        "W_dec": w_dec,
        "b_enc": torch.tensor([0.0] * 5 + [-1e4]),
        "b_dec": torch.ones(32),
    }
    for layer in (0, 1):
        Path(f"saes/{layer}").mkdir(parents=True)
        save_file(weights, f"saes/{layer}/sae_weights.safetensors")
        config = {"hook_name": f"blocks.{layer}.hook_resid_post", "normalize_activations": normalised}
        Path(f"saes/{layer}/cfg.json").write_text(json.dumps(config))
    pairs = tiny.pairs_with_a_gap(model, 3)
    readings = {layer: found[:1] for layer, found in load_autoencoders("saes", 3, 32)[0].items()}

    def features(x):
        x = (x - x.mean()) / (x.std() + 1e-5) if normalised == "layer_norm" else x
        return ((x - 1) @ w_enc.double() + weights["b_enc"]).relu()

    def change(pair, chosen):
        source = brute_fine.values(exact, pair.clean_ids)

        def edit(layer, kind, value):
            for here, there in pair.partners("corrupt").items() if kind == "block" else ():
                live, units = value[here, 0], [unit for at, unit in chosen if at == layer]
                moved = (features(source[layer, kind][there, 0]) - features(live))[units]
                live += moved @ w_dec[units].double() * (live.std() if normalised == "layer_norm" else 1)

        return pair.contrast(brute_fine.logits(exact, pair.corrupt_ids, edit)[-1]).item()

    def effect(result, chosen):
        mean = np.mean([change(pair, chosen) for pair in pairs])
        return (mean - result["corrupt"]) / (result["clean"] - result["corrupt"])

    every = swept(model, pairs, None, extra={"autoencoders": readings})
    live = {f"r{layer}.f{unit}": effect(every, [(layer, unit)]) for layer in (0, 1) for unit in range(6)}
    assert {name: every["effects"].get(name, 0) for name in live} == pytest.approx(live, **CLOSE)
    assert "r0.f5" not in every["effects"]
    some = swept(model, pairs, ["r0.f1", "r0.f2", "r1.f1", "r1.f5"], extra={"autoencoders": readings})
    assert some["joint"] == pytest.approx(effect(some, [(0, 1), (0, 2), (1, 1)]), **CLOSE)


@pytest.mark.parametrize("family", ["gpt2", "qwen2-hooks"])
@pytest.mark.parametrize(
    ("sites", "options", "site"),
    [
        (["m0"], {}, (0, "mlp", 0, None)),
        (["m0"], {"at": -1}, (0, "mlp", 0, "last")),
        (["a1.h1<q>@-1"], {}, (1, "q", 1, "last")),
    ],
)
def test_a_whole_answer_is_one_run_with_the_answer_after_the_prompt(family, sites, options, site):
    model, exact = tiny.model(family), tiny.hf_model(family).double()
    longer = [
        replace(p, answer=p.answer + " ban cet"[: 4 * i]) for i, p in enumerate(tiny.random_pairs(3, 1))
    ]
    pairs, found = model.tokenizer.with_whole_answers(longer), []
    for pair in pairs:
        answer, end = tuple(model.tokenizer.encode(pair.answer)[1:]), len(pair.corrupt_ids)
        partners = pair.partners("corrupt") | {end + i: len(pair.clean_ids) + i for i in range(len(answer))}
        placed = [(*site[:3], site[3] and [end - 1])]
        logits = brute_fine.patched(
            exact, pair.corrupt_ids + answer, pair.clean_ids + answer, partners, placed
        )
        found.append(logits[end - 1 : -1].log_softmax(-1)[range(len(answer)), answer].sum().item())
    assert [len(pair.later_answer_ids) for pair in pairs] == [0, 1, 2]
    result = swept(model, pairs, sites, metric="whole-answer", **options)
    patched = result["corrupt"] + result["joint"] * (result["clean"] - result["corrupt"])
    assert patched == pytest.approx(np.mean(found), **CLOSE)


@pytest.mark.parametrize("track", ["nodes", "edges", "residual"])
def test_a_function_of_the_logits_gives_what_the_metric_of_its_formula_does(study, track):
    tiny.write_pairs(Path("pairs.jsonl"), tiny.pairs_with_a_gap(tiny.model("gpt2"), 4))
    arguments = study | {"track": track, "sites": {"nodes": "m0,a1.h1", "edges": "m0->m1"}.get(track)}
    named = truepatch.patch(**arguments, metric="log-probability")
    own = truepatch.patch(**arguments, metric=lambda logits, pair: logits.log_softmax(-1)[pair.answer_id])
    assert own["effects"] == pytest.approx(named["effects"], **CLOSE)
    whole = truepatch.patch(**arguments, metric="whole-answer")
    assert whole["effects"] == pytest.approx(named["effects"], **CLOSE)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda logits: logits[:, 3], "IndexError.*as \\[vocab\\]"),
        (lambda logits: logits, "Return one number"),
        (lambda logits: logits[0] * torch.nan, "the metric is nan"),
    ],
)
def test_a_function_that_gives_no_number_is_refused(study, function, message):
    with pytest.raises(TruepatchError, match=message):
        truepatch.patch(**study, sites="m0", metric=function)


@pytest.mark.parametrize(
    ("metric", "dropped"),
    [("kl", ["answer", "distractor"]), ("log-probability", ["distractor"]), ("whole-answer", ["distractor"])],
)
def test_a_file_needs_only_the_columns_that_its_metric_reads(study, cli, metric, dropped):
    rows = [json.loads(line) for line in Path("pairs.jsonl").read_text().splitlines()[:4]]
    tiny.write_pairs(Path("pairs.jsonl"), tiny.random_pairs(4))
    lines = [
        ",".join(row[key] for key in row if key not in dropped) for row in [{k: k for k in rows[0]}, *rows]
    ]
    Path("few.csv").write_text("\n".join(lines))
    options = {"model": "tiny", "sites": "m0,a1.h1@-1", "metric": metric}
    few = truepatch.patch("few.csv", **options, save_spec="spec.json")
    assert few["effects"] == pytest.approx(truepatch.patch("pairs.jsonl", **options)["effects"], **CLOSE)
    assert truepatch.patch(spec="spec.json") == few
    for command in (["patch"], ["oracle", "--metric", metric], ["run", "random"]):
        assert "is missing" in cli(*command, task="few.csv", model="tiny").err
    assert "is missing" in cli("run", "random", task="spec.json", model="tiny").err
