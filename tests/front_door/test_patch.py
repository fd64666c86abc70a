"""`patch`, `oracle` and `check` with their options, against float64 hooks on the Hugging Face model."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import brute_force
import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from numpy.testing import assert_allclose

import truepatch
from truepatch import TruepatchError
from truepatch.oracle.core.models import resolve_model
from truepatch.oracle.engine.loading import load_model
from truepatch.oracle.measure.runner import ExperimentRunner
from truepatch.oracle.measure.sweep import Sweep
from truepatch.records.tracks import TRACKS
from truepatch.tasks.alignment import align
from truepatch.tasks.experiment import Experiment
from truepatch.tasks.pair import Pair, other_run

EYE, NONE = torch.eye(15), torch.zeros(15)
SOME = [1, 4, 7]


@pytest.fixture(params=["gpt2", "qwen2-hooks"])
def models(request, tiny_model):
    """On the fast path and on hooks."""
    return tiny_model(request.param), tiny.hf_model(request.param).double()


def swept(model, pairs, track="nodes", sites=("a0.h1", "m0", "a1.h2"), **options):
    return Sweep(model, pairs, sites, TRACKS[track], Experiment.checked(**options)).run()


def readout(model, pair, metric):
    if metric == "kl":
        clean = brute_force.metric(model, pair, NONE, "clean", lambda logits: logits.log_softmax(0))
        return lambda logits: clean.exp() @ (clean - logits.log_softmax(0))
    return lambda logits: logits.softmax(0)[pair.answer_ids].sum()


@torch.no_grad()
def raw(model, pairs, base, metric="logit-difference", patched=None):
    """[pair] twice and [site, pair]: the base run, the other, and SOME sites patched in `patched`."""

    def metrics(own, gates, run):
        if metric == "logit-difference":
            return brute_force.metrics(model, own, gates, run).numpy()
        reads = [readout(model, pair, metric) for pair in own]
        return np.array(
            [
                [brute_force.metric(model, p, row, run, read) for p, read in zip(own, reads, strict=True)]
                for row in gates
            ]
        )

    start, end = (metrics(pairs, NONE[None], run)[0] for run in (base, other_run(base)))
    return start, end, metrics(patched or pairs, EYE[SOME], base)


def ratio_of_means(start, end, patched):
    return (patched - start).mean(1) / (end - start).mean()


def with_lists(pairs):
    return [
        replace(p, more_answer_ids=tuple({10, 11, 12, 13, 14, 15} - {p.answer_id}), more_distractor_ids=(2,))
        for p in pairs
    ]


@pytest.mark.parametrize("metric", ["logit-difference", "probability", "kl"])
@pytest.mark.parametrize("direction", ["denoising", "noising"])
def test_each_direction_and_metric_with_lists_of_answers(models, monkeypatch, direction, metric):
    monkeypatch.setattr(
        "truepatch.oracle.core.effects.MIN_GAP", 1e-4
    )  # a random model's probabilities are small
    pairs = tiny.pairs_with_a_gap(models[0], 3)
    pairs[1:] = with_lists(pairs[1:])
    expected = ratio_of_means(
        *raw(models[1], pairs, "corrupt" if direction == "denoising" else "clean", metric)
    )
    result = swept(models[0], pairs, direction=direction, metric=metric)
    assert_allclose(list(result["effects"].values()), expected, atol=2e-3)


def test_normalising_by_each_prompts_gap(models):
    pairs = tiny.pairs_with_a_gap(models[0], 3)
    start, end, patched = raw(models[1], pairs, "corrupt")
    result = swept(models[0], pairs, normalise="prompt")
    assert_allclose(list(result["effects"].values()), ((patched - start) / (end - start)).mean(1), atol=1e-3)
    same = replace(pairs[0], corrupt_ids=pairs[0].clean_ids, alignment=((0, 0),), origin="line 4")
    with pytest.raises(TruepatchError, match=r"line 4: its gap is .* --normalise dataset"):
        swept(models[0], [*pairs, same], normalise="prompt")


@pytest.mark.parametrize("sites", [["m0"], ["m0@-1"], None])
def test_pairs_with_no_gap_are_refused_by_a_short_sweep_and_by_a_long_one(tiny_model, sites):
    (pair,) = tiny.pairs_with_a_gap(model := tiny_model("gpt2"), 1)
    turned = replace(pair, answer_id=pair.distractor_id, distractor_id=pair.answer_id)
    with pytest.raises(TruepatchError, match="too small to divide by"):
        swept(model, [pair, turned], sites=sites, by=None if sites else "position")


@pytest.mark.parametrize("base", ["corrupt", "clean"])
def test_a_sweep_patches_one_position_at_a_time(models, base):
    pairs = tiny.pairs_with_a_gap(models[0], 3)
    effects = swept(models[0], pairs, by="position", direction="noising" if base == "clean" else None)[
        "effects"
    ]
    for place in (-1, -2, -3):
        limited = [
            replace(
                p,
                alignment=[own for own in p.alignment if own[base == "corrupt"] == len(p.ids(base)) + place],
            )
            for p in pairs
        ]
        expected = ratio_of_means(*raw(models[1], pairs, base, patched=limited))
        assert_allclose(
            [effects[f"{site}@{place}"] for site in ("a0.h1", "m0", "a1.h2")], expected, atol=1e-3
        )


def test_places_agree_across_tracks(models):
    pairs = tiny.labelled_pairs(models[0], 6)[::2]
    by_region = swept(models[0], pairs, "residual", None)["effects"]
    by_place = swept(models[0], pairs, "residual", None, by="position")["effects"]
    assert by_place["r1@-1"] == pytest.approx(by_region["r1.end"], abs=1e-5)
    assert by_place["r0@-2"] == pytest.approx(by_region["r0.middle"], abs=1e-5)
    edges = [edge.name for edge in models[0].graph.edges if edge.sender == "m0"]
    of_node, of_edges = (
        swept(models[0], pairs, track, sites, at="subject", metric="kl")["joint"]
        for track, sites in (("nodes", ["m0"]), ("edges", edges))
    )
    assert of_edges == pytest.approx(of_node, abs=1e-3)


def test_zero_ablation_at_one_position(models):
    pairs = tiny.pairs_with_a_gap(models[0], 3)
    start, end, _ = raw(models[1], pairs, "clean")

    def last_zeroed(pair, site):
        values = brute_force.traced(models[1], pair, brute_force.embedding(models[1], pair.clean_ids))[1][
            site
        ]
        return brute_force.lesioned(models[1], pair, site, torch.vstack([values[:-1], 0 * values[-1:]]))

    expected = ratio_of_means(start, end, np.array([[last_zeroed(p, site) for p in pairs] for site in SOME]))
    assert_allclose(
        list(swept(models[0], pairs, ablation="zero", at=-1)["effects"].values()), expected, atol=1e-3
    )


def test_resample_ablation_takes_another_pairs_corrupt_prompt(models):
    pairs = tiny.pairs_with_a_gap(models[0], 2)
    crossed = models[0].tokenizer.tokenize_all(replace(a, corrupt=b.corrupt) for a, b in (pairs, pairs[::-1]))
    expected = ratio_of_means(*raw(models[1], pairs, "clean", patched=crossed))
    assert_allclose(
        list(swept(models[0], pairs, ablation="resample")["effects"].values()), expected, atol=1e-3
    )
    many = tiny.pairs_with_a_gap(models[0], 8)
    first, again, other = (
        swept(models[0], many, ablation="resample", seed=seed)["joint"] for seed in (1, 1, 2)
    )
    assert first == again != other


def test_results_do_not_depend_on_order_or_company(tiny_model):
    model = tiny_model("llama")
    pairs = tiny.pairs_with_a_gap(model, 11)
    forward, backward = (swept(model, own, ablation="mean") for own in (pairs, pairs[::-1]))
    assert forward["effects"] == pytest.approx(backward["effects"], abs=1e-4)


@pytest.mark.slow
def test_the_interval_is_about_that_of_a_ratio_of_means(tiny_model):
    model = tiny_model("gpt2")
    pairs = [replace(pair, group=pair.clean) for pair in tiny.pairs_with_a_gap(model, 40)]
    start, end, patched = raw(tiny.hf_model("gpt2").double(), pairs, "corrupt")
    residuals = patched[1] - start - ratio_of_means(start, end, patched)[1] * (end - start)
    low, high = swept(model, pairs)["intervals"]["m0"]
    assert (high - low) / 2 == pytest.approx(1.96 * residuals.std() / 40**0.5 / (end - start).mean(), rel=0.2)
    assert swept(model, pairs[:1])["intervals"]["m0"] is None


def test_a_spec_runs_again_from_another_folder(study, cli):
    first = cli(
        "patch",
        "--json",
        **study,
        ablation="resample",
        seed=3,
        at=-1,
        sites="m0",
        **{"save-spec": "a/x.json"},
    )
    Path("moved").mkdir()
    for name in ("a", "tiny", "pairs.jsonl"):
        shutil.move(name, "moved")
    assert cli("patch", "--json", spec="moved/a/x.json").json == first.json
    assert "fixes the task" in cli("patch", spec="moved/a/x.json", metric="kl").err
    pairs = Path("moved/pairs.jsonl")
    pairs.write_text(pairs.read_text().partition("\n")[2])
    assert "not those that it was saved with" in cli("patch", spec="moved/a/x.json").err


@pytest.mark.parametrize(
    ("key", "value"),
    [("model", None), ("track", 1), ("sites", "m0"), ("sites", [1]), ("experiment", []), ("seed", 1)],
)
def test_a_damaged_spec_names_its_key(checkout, cli, key, value):
    (source,) = (checkout / "tests/records/released").rglob("specs/**/*.json")
    spec = json.loads(source.read_text()) | {key: value}
    Path("x.json").write_text(json.dumps({name: field for name, field in spec.items() if field is not None}))
    assert f"x.json: {key!r} is missing, unknown or of the wrong kind" in cli("patch", spec="x.json").err


def test_the_result_as_a_table_and_a_figure(study, cli):
    result = truepatch.patch(**study, sites="m0,a1.h2", by="region", csv="x.csv", figure="x.png")
    table = pd.read_csv("x.csv").set_index(["site", "at"])
    assert table.loc["m0", "changed"]["effect"] == pytest.approx(result["effects"]["m0@changed"])
    assert (table["low"] <= table["high"]).all()
    assert result.plot().axes[0].images[0].get_array()[1, 1] == result["effects"]["a1.h2@end"]
    assert Path("x.png").read_bytes().startswith(b"\x89PNG")
    assert "x.csv: exists" in cli("patch", **study, csv="x.csv").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"metric": "loss"}, "Choose from: logit-difference"),
        ({"ablation": "zero", "direction": "denoising"}, "made on the clean run"),
        ({"ablation": "mean", "track": "edges"}, "Use --track nodes"),
        ({"at": "99"}, "No prompt has a token at '99'"),
        ({"at": "verb"}, "a region: changed, end"),
        ({"figure": "x.gif"}, "End it in .png"),
    ],
)
def test_a_bad_option_gets_one_message(study, cli, flags, message):
    finished = cli("patch", **study, **flags)
    assert (finished.code, message in finished.err) == (1, True), finished.err


def test_ctrl_c_keeps_the_finished_pairs_marked_as_partial(study, cli, monkeypatch):
    measure, calls = ExperimentRunner.measure, iter(range(1))

    def once(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return measure(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ExperimentRunner, "measure", once)
        assert cli("patch", **study).code == 130
    (path,) = Path("results/patches").rglob("*.partial.json")
    kept = json.loads(path.read_text())
    assert (kept["pairs"], kept["partial"]) == (8, True)
    rows = pd.read_json("pairs.jsonl", lines=True).head(8)
    assert kept["effects"] == pytest.approx(truepatch.patch(rows, model="tiny")["effects"], abs=1e-5)
    assert "partial" in cli("score", path, **study).err


def test_methods_are_scored_against_an_oracle_with_options(study, cli):
    assert cli("oracle", **study, ablation="zero").code == 0
    (spec,) = Path("results/specs").rglob("*.json")
    record = truepatch.run("lesion", spec, model="tiny")
    assert record["task"]["name"] == "pairs (zero)"
    assert_allclose(record["oracle"]["effects"], record["claims"][0]["scores"], atol=1e-4)


def test_an_oracle_built_before_a_column_was_added_is_not_used(study):
    rows = [
        json.loads(line) | {"group": number // 2}
        for number, line in enumerate(Path("pairs.jsonl").read_text().splitlines())
    ]
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for verb in (lambda: truepatch.score(list(range(15)), **study), lambda: truepatch.pairs(**study)):
        with pytest.raises(TruepatchError, match="Build it with `truepatch oracle`"):
            verb()


def test_an_oracle_that_ignored_the_split_column_is_not_used(study):
    rows = [json.loads(line) for line in Path("pairs.jsonl").read_text().splitlines()]
    marks = ["", *["train"] * 11, *["test"] * 12]
    lines = [json.dumps(row | {"split": mark}) for row, mark in zip(rows, marks, strict=True)]
    Path("pairs.jsonl").write_text("\n".join(lines))
    for verb in (truepatch.pairs, truepatch.oracle, partial(truepatch.run, "random")):
        with pytest.raises(TruepatchError, match="line 1: the pairs cannot be divided"):
            verb(**study)
    assert "cannot be divided" in truepatch.check(**study)["oracle"]["problem"]


TWO_DIFFERENCES = [
    Pair(clean="ban can dan fan gan", corrupt=corrupt, answer=" fox", distractor=" gum")
    for corrupt in ("bet can dan det dip gan", "bet bip can dan gan", "can dan det dip fet gan")
]


def test_a_misaligned_oracle_opens_but_gives_nothing_new_until_it_is_rebuilt(study, monkeypatch):
    tiny.write_pairs(Path("pairs.jsonl"), tiny.random_pairs(24) + TWO_DIFFERENCES)
    with monkeypatch.context() as earlier:
        for module in ("tokenizer", "splits"):
            earlier.setattr(f"truepatch.tasks.{module}.align_words", lambda *given: align(*given[:3]))
        truepatch.oracle(**study)
        truepatch.score(list(range(15)), **study)
    (record,) = Path("results/records").rglob("*.json")
    assert truepatch.leaderboard(**study)
    for verb in (
        partial(truepatch.score, list(range(15)), **study),
        partial(truepatch.run, "random", **study),
        partial(truepatch.verify, record, model="tiny"),
    ):
        with pytest.raises(TruepatchError, match=r"with their neighbours .* --force"):
            verb()
    truepatch.oracle(**study, force=True)
    assert truepatch.score(list(range(15)), **study)["status"] == "ok"


def test_both_prompts_may_have_tokens_without_partners(models):
    pairs = models[0].tokenizer.tokenize_all(TWO_DIFFERENCES)
    assert pairs[1].alignment == ((0, 0), (1, 2), (2, 3), (3, 4), (5, 5))
    result = swept(models[0], pairs)
    assert_allclose(
        [*result["effects"].values()], ratio_of_means(*raw(models[1], pairs, "corrupt")), atol=2e-3
    )


def test_check_shows_tokens_and_filters_on_request(study, cli):
    model = tiny.hf_model("gpt2").double()
    pairs = load_model(resolve_model("tiny")).tokenizer.tokenize_all(tiny.random_pairs(24))
    clean, corrupt = (brute_force.metrics(model, pairs, NONE[None], run)[0] for run in ("clean", "corrupt"))
    result = truepatch.check(**study, keep="right.jsonl")
    assert result["accuracy"] == pytest.approx((clean > 0).double().mean().item())
    assert result["gap"] == pytest.approx((clean - corrupt).mean().item(), abs=1e-5)
    assert result["oracle"]["seconds"] > 0
    kept = truepatch.check("right.jsonl", model="tiny")
    assert (len(kept["pairs"]), kept["accuracy"]) == ((clean > 0).sum(), 1)

    Path("one.csv").write_text("clean,corrupt,answer,distractor\nban can dan fan,ban gan fan,fox,gum\n")
    shown = cli("check", "one.csv", model="tiny").out
    assert "|<s>|ban| can| dan| fan|" in shown
    assert "|<s>|ban|····| gan| fan|" in shown
    assert "No oracle can be built. one.csv: an oracle needs 16" in shown


def test_a_half_precision_checkpoint_is_run_in_float32(study):
    tiny.hf_model("llama").bfloat16().save_pretrained("half")
    tiny.word_tokenizer().save_pretrained("half")
    model = load_model(resolve_model("half"))
    pairs = tiny.pairs_with_a_gap(model, 3)
    rounded = tiny.hf_model("llama").double()
    for parameter in rounded.parameters():
        parameter.data = parameter.data.bfloat16().double()
    expected = ratio_of_means(*raw(rounded, pairs, "corrupt"))
    assert_allclose(list(swept(model, pairs)["effects"].values()), expected, atol=1e-4)


def test_a_full_disk_is_one_message_and_no_oracle(study, cli, monkeypatch):
    def full(_descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    finished = cli("oracle", **study, out="other")
    assert (finished.code, "No space left on device" in finished.err) == (1, True)
    assert not [path for path in Path("other").rglob("*") if path.is_file() and path.name != ".lock"]
