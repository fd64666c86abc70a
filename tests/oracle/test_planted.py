"""The planted models: their formula, their training, their certificates, and a claim's fit to a key."""

import json
import shutil
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score
from transformers import AutoModelForCausalLM, AutoTokenizer

import truepatch
from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.core.models import PLANTED, resolve_model
from truepatch.oracle.engine.loading import load_model
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.planted.certificate import certify, find_flaw
from truepatch.oracle.planted.formula import Formula
from truepatch.oracle.planted.key import compare_with_key, find_key
from truepatch.oracle.planted.network import GAP, Network
from truepatch.pipeline import planting
from truepatch.records.planted import MECHANISMS, MODELS, SIZES
from truepatch.records.tracks.nodes import parse_node
from truepatch.tasks.builtin.planted import FRESH, list_pairs
from truepatch.tasks.splits import SPLITS

FIRST = "planted-1"


def formula_of(name):
    seed, size = MODELS[name]
    return Formula.draw(seed, SIZES[size], 8)


def inside(sites):
    return [name for names in sites.values() for name in names]


@pytest.mark.parametrize("layers", SIZES.values())
def test_every_seed_gives_distinct_nodes_in_an_order_that_can_be_computed(layers):
    for seed in range(200):
        formula = Formula.draw(seed, layers, 8)
        used = [*inside(formula.sites), *formula.decoys, *formula.faint, formula.nodes[-1]]
        assert len(set(used)) == len(used) == 22
        for names in formula.sites.values():
            stages = [(node.layer, node.head is None) for node in map(parse_node, names)]
            assert stages == sorted(set(stages))
        assert min(formula.strengths.values()) > 0.13
        for x, gate in product((0, 1), repeat=2):
            output = formula.output(x, dict.fromkeys(formula.nodes, np.array(float(gate))))
            assert output == pytest.approx(abs(x - gate), abs=1e-3)


def test_no_two_splits_share_a_prompt():
    prompts = [text for split in (*SPLITS, FRESH) for p in list_pairs(split) for text in (p.clean, p.corrupt)]
    assert len(set(prompts)) == len(prompts) == 384


@pytest.mark.parametrize("base", ["clean", "corrupt"])
def test_the_run_that_is_trained_is_the_engines_on_the_saved_model(base):
    torch.manual_seed(0)
    (network := Network(3, 8)).save(Path("net"))
    model = load_model(resolve_model("net"))
    pairs, gates = model.tokenizer.tokenize_all(list_pairs("explain")[:2]), torch.rand(5, 27)
    own, other = (
        torch.tensor([p.ids(run) for p in pairs]) for run in sorted(("clean", "corrupt"), key=base.__ne__)
    )
    output, _ = network(own, gates[:, None].expand(-1, 2, -1), network(other)[1])
    expected = Patcher(model, pairs, base).measure(gates).patched
    torch.testing.assert_close(GAP * output.detach() * torch.tensor([1, -1]), expected, atol=1e-4, rtol=0)


class Hooked:
    """A committed model in float64, patched by plain hooks."""

    def __init__(self, name):
        self.model = AutoModelForCausalLM.from_pretrained(PLANTED[name], dtype=torch.float64)
        tokenizer, pairs = AutoTokenizer.from_pretrained(PLANTED[name]), list_pairs(FRESH)[:16]
        self.ids = {
            run: torch.tensor([tokenizer.encode(f"<s> {getattr(pair, run)}") for pair in pairs])
            for run in ("clean", "corrupt")
        }
        self.saved, self.patched = {}, None
        for layer, block in enumerate(self.model.transformer.h):
            heads = [f"a{layer}.h{head}" for head in range(8)]
            block.attn.c_proj.register_forward_pre_hook(lambda _, x, names=heads: self.hook(names, x[0]))
            block.mlp.register_forward_hook(lambda _, x, y, names=(f"m{layer}",): self.hook(names, y))

    def hook(self, names, value):
        parts = dict(zip(names, value.chunk(len(names), -1), strict=True))
        if self.patched is None:
            self.saved |= parts
        return torch.cat(
            [(self.saved if name in (self.patched or ()) else parts)[name] for name in names], -1
        )

    @torch.no_grad()
    def __call__(self, base, patched):
        for run, self.patched in (("corrupt" if base == "clean" else "clean", None), (base, patched)):
            logits = self.model(self.ids[run]).logits[:, -1]
        return float(((logits[:, 1] - logits[:, 2]) * torch.tensor([1, -1]).repeat(8)).mean() / GAP)


@pytest.mark.parametrize("name", MODELS)
def test_a_committed_model_does_under_plain_hooks_what_its_key_says(name):
    key, run, rng = find_key(PLANTED[name]), Hooked(name), np.random.default_rng(0)
    assert (key["seed"], key["size"], find_flaw(key["certificate"])) == (*MODELS[name], None)
    assert key["sites"] == formula_of(name).sites
    sites, strengths = key["sites"], key["strengths"]
    changes = {
        ("clean", "direct", (0,)): -1,
        ("clean", "chain", (0,)): -1,
        ("corrupt", "chain", (0, 1)): 0,
        ("clean", "backup", (0,)): 0,
        ("clean", "backup", (1,)): 0,
        ("clean", "backup", (0, 1)): -1,
        ("clean", "negative", (0,)): 1,
        ("corrupt", "saturated", (0,)): 1,
        ("corrupt", "cancelling", (0,)): 0,
        ("corrupt", "cancelling", (1,)): -1,
    }
    for (base, mechanism, members), change in changes.items():
        expected = (base == "clean") + change * strengths[mechanism]
        assert run(base, [sites[mechanism][index] for index in members]) == pytest.approx(expected, abs=0.1)
    for base in ("clean", "corrupt") * 4:
        chosen = {node for node in formula_of(name).nodes if rng.random() < 0.5}
        assert abs(run(base, chosen) - run(base, chosen & set(inside(sites)))) < 0.06


def test_the_committed_models_and_their_oracles_are_small():
    assert sum(path.stat().st_size for folder in PLANTED.values() for path in folder.rglob("*.*")) < 5e6


def test_a_wrong_key_is_not_certified(monkeypatch):
    monkeypatch.setattr("truepatch.oracle.planted.certificate._CLIMBS", 1)
    monkeypatch.setattr("truepatch.oracle.planted.certificate._RANDOM_SETS", 32)
    monkeypatch.setattr("truepatch.oracle.planted.certificate.list_pairs", lambda _: list_pairs(FRESH)[:4])
    formula = formula_of(FIRST)
    # The backup shows only once its first head is patched, so no single patch would catch this.
    wrong = {**formula.sites, "backup": [formula.sites["backup"][0], formula.decoys[0]]}
    found = certify(load_model(resolve_model(FIRST)), replace(formula, sites=wrong))
    assert found["outside"] > 0.9 * formula.strengths["backup"]
    assert found["inside"] < 0.05
    assert "outside the key" in find_flaw(found)
    assert "under 0.1" in find_flaw(found | {"outside": 0})
    assert "from its formula" in find_flaw(found | {"outside": 0, "inside": 1})


@pytest.mark.slow
def test_a_committed_certificate_is_what_the_search_finds():
    found = certify(load_model(resolve_model(FIRST)), formula_of(FIRST))
    assert found == pytest.approx(find_key(PLANTED[FIRST])["certificate"], rel=0.1)


def test_a_fit_is_sklearns_average_precision_and_a_tie_finds_nothing():
    key, nodes, rng = find_key(PLANTED[FIRST]), formula_of(FIRST).nodes, np.random.default_rng(0)
    truth = np.isin(nodes, inside(key["sites"]))

    def fit(scores=None, circuit=None):
        found = compare_with_key([CheckedClaim(scores, circuit)], nodes, key)
        return found.pop("key_average_precision"), {name[4:] for name, share in found.items() if share}

    for scores in rng.integers(-4, 5, (30, len(nodes))) * 1.0:
        assert fit(scores)[0] == pytest.approx(average_precision_score(truth, abs(scores)), abs=1e-4)
    every = {*MECHANISMS, "decoys"}
    assert fit(-1.0 * truth) == fit(circuit=truth) == (1, every)
    assert fit(np.ones(len(nodes)))[1] == set()
    assert fit(circuit=np.ones(len(nodes), bool))[1] == {*MECHANISMS}
    without_backup = truth * 2.0 - 2 * np.isin(nodes, key["sites"]["backup"][1])
    assert fit(without_backup)[1] == every - {"backup"}
    assert fit(without_backup + np.isin(nodes, key["decoys"][0]))[1] == every - {"backup", "decoys"}


@pytest.fixture
def untrained(monkeypatch):
    monkeypatch.setattr(planting, "ROUNDS", ((2, 1e-3), (3, 1e-3)))
    certificates = []
    monkeypatch.setattr(planting, "certify", lambda *_: certificates.pop(0))
    good = find_key(PLANTED[FIRST])["certificate"]
    return certificates, good, good | {"outside": 0.2}


def test_a_model_that_fails_is_trained_on_and_then_refused_with_nothing_left(untrained, cli):
    certificates, good, bad = untrained
    certificates += [bad, bad, bad, good]
    refused = cli("plant", "known")
    assert (refused.code, "Try another --seed" in refused.err, [*Path().iterdir()]) == (1, True, [])
    before = torch.get_rng_state()
    key = cli("plant", "known", "--json", seed=1).json
    assert (key["steps"], key["sites"]) == (5, formula_of(FIRST).sites)
    assert torch.equal(before, torch.get_rng_state())
    assert key == json.loads(Path("known/key.json").read_text()) | {"path": "known"}
    assert [report["valid"] for report in truepatch.validate("known")] == [True]


@pytest.mark.parametrize("path", ["mine/notes.txt", "mine"])
def test_nothing_of_the_users_is_replaced(cli, path):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("my work")
    finished = cli("plant", "mine")
    assert (finished.code, "not an empty folder" in finished.err, Path(path).read_text()) == (
        1,
        True,
        "my work",
    )


def test_a_copy_is_an_ordinary_model_whose_key_holds_only_of_its_weights_and_pairs():
    def fit(task="planted", model="copy", **options):
        record = truepatch.run("attribution-patching", task, model=model, no_oracle=True, **options)
        return record["diagnostics"].get("key_average_precision")

    shutil.copytree(PLANTED[FIRST], "copy", ignore=shutil.ignore_patterns("planted"))
    assert fit() == fit("copy/pairs.jsonl") == fit(model=FIRST) > 0.5
    rows = Path("copy/pairs.jsonl").read_text().splitlines()
    Path("other.jsonl").write_text("\n".join(rows[2:]))
    assert fit("other.jsonl") is None
    shutil.copy(PLANTED["planted-2"] / "model.safetensors", "copy")
    assert fit() is None
    Path("copy/key.json").write_text("my password")
    assert fit() is None


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_new_seed_is_planted_and_certified():
    assert find_flaw(truepatch.plant("known", seed=11)["certificate"]) is None
