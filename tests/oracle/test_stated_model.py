"""A claim that names its model is scored on that model only."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny

import truepatch
from truepatch import TruepatchError
from truepatch.oracle.claims.handed_in import StatedModel
from truepatch.oracle.core.models import PINNED, ModelRef, resolve_model

COMMIT = PINNED["gpt2"][1]
CFG = {"n_layers": 12, "n_heads": 12, "parallel_attn_mlp": False, "d_model": 768}
NODES = {"m0": {"score": 1}}


def hub(name):
    return resolve_model(name) if name in PINNED else ModelRef(name, name, "main")


@pytest.mark.parametrize(
    ("stated", "model", "is_same"),
    [
        *(
            (name, "gpt2", True)
            for name in ("gpt2-small", "GPT-2 small", "openai-community/gpt2", "/x/gpt2/")
        ),
        *((name, "gpt2", False) for name in ("gpt2-xl", "someone/gpt2", "opt-125m", "./tuned")),
        ("gpt2", "someone/gpt2", False),
        ("EleutherAI/pythia-19m", "pythia-70m", True),
        ("pythia-70m-deduped", "pythia-70m", False),
        ("pythia-70m-deduped", "EleutherAI/pythia-70m-deduped", True),
        ("pythia-14b", "EleutherAI/pythia-1.4b", False),
        ("qwen2.5", "Qwen/Qwen2.5-0.5B", True),
        ("Qwen2.5-0.5B-Instruct", "Qwen/Qwen2.5-0.5B", False),
    ],
)
def test_a_model_is_known_by_each_of_its_names_and_by_no_other(stated, model, is_same):
    assert StatedModel(stated).is_named(hub(model)) == is_same


def in_every_form(model, sites):
    table = pd.DataFrame({"site": sites, "score": np.arange(len(sites)), "model": model})
    table.to_csv("s.csv")
    np.savez("s.npz", scores=table["score"], model=model)
    Path("s.json").write_text(json.dumps({"circuit": ["m0"], "config": {"model_name": model}}))
    graph = {"cfg": CFG | {"model_name": model}, "nodes": NODES}
    return ["s.csv", "s.npz", "s.json", table, table.to_dict("records"), table.to_dict("list"), graph]


def test_every_form_of_claim_is_held_to_the_model_that_it_names(ioi_oracle):
    for given in in_every_form("gpt2-small", ioi_oracle.sites):
        assert truepatch.score(given, "ioi", measure=False)["status"] == "ok"
    for given in in_every_form("facebook/opt-125m", ioi_oracle.sites):
        with pytest.raises(TruepatchError, match="are for facebook/opt-125m, not gpt2"):
            truepatch.score(given, "ioi", measure=False)


@pytest.mark.parametrize(
    "beside",
    [
        lambda name: {"model_name_or_path": name},
        lambda name: {"modelName": name},
        lambda name: {"args": {"model_path": name}},
        lambda name: {"meta": {"config": {"_name_or_path": name}}},
        lambda name: {"model": name, "probe": {"model": "LogisticRegression"}},
        lambda name: {"model": f"/cache/models--{name.replace('/', '--')}/snapshots/{hub_commit(name)}"},
    ],
)
def test_the_nearest_name_counts_under_any_usual_key(beside):
    assert truepatch.score({"circuit": ["m0"]} | beside("openai-community/gpt2"), "ioi", measure=False)
    with pytest.raises(TruepatchError, match="are for pythia-160m"):
        truepatch.score({"circuit": ["m0"]} | beside("EleutherAI/pythia-160m"), "ioi", measure=False)


def hub_commit(name):
    return dict(PINNED.values())[name]


def test_another_revision_is_another_model():
    def score(revision):
        return truepatch.score(
            {"circuit": ["m0"], "model": "gpt2", "revision": revision}, "ioi", measure=False
        )

    assert [score(revision)["status"] for revision in (COMMIT, COMMIT[:8], "main")] == ["ok"] * 3
    for revision in ("step1000", "0" * 40):
        with pytest.raises(
            TruepatchError, match=f"for gpt2 at {revision}, and the oracle is of gpt2 at 607a"
        ):
            score(revision)


def test_pythias_graph_of_nodes_is_not_taken_for_gpt2s():
    with pytest.raises(TruepatchError, match="not a graph of gpt2"):
        truepatch.score({"cfg": CFG | {"parallel_attn_mlp": True}, "nodes": NODES}, "ioi", measure=False)


def test_a_local_model_is_known_by_its_weights_and_its_folder(study):
    record = truepatch.score(["m0"], **study, measure=False)
    exported = truepatch.export(record, model="tiny")["path"]
    by_path = {"circuit": ["m0"], "model": str(Path("tiny").resolve())}
    assert truepatch.score(by_path, **study, measure=False)["status"] == "ok"
    for folder in ("renamed", "later/tiny"):
        shutil.copytree("tiny", folder)
    network = tiny.hf_model("gpt2")
    next(network.parameters()).data *= 1.01
    network.save_pretrained("later/tiny")
    for folder in ("renamed", "later/tiny"):
        truepatch.oracle("pairs.jsonl", model=folder)
    for given in (record, exported):
        assert truepatch.score(given, "pairs.jsonl", model="renamed", measure=False)["status"] == "ok"
    for given in (record, exported, by_path):
        with pytest.raises(TruepatchError, match="these scores are for"):
            truepatch.score(given, "pairs.jsonl", model="later/tiny", measure=False)


def test_a_loaded_model_is_known_by_the_name_that_it_was_loaded_from():
    network = tiny.hf_model("gpt2")
    network.config.name_or_path = "gpt2"
    ref = ModelRef("gpt2-0123abcd", "gpt2-0123abcd", "0123abcd" * 8, (network, None))
    names = ("gpt2-small", "gpt2-0123abcd", "distilgpt2")
    assert [StatedModel(name).is_named(ref) for name in names] == [True, True, False]
