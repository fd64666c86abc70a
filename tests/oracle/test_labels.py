"""However scores are labelled and ordered, each reaches its own site, or they are refused."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truepatch
from truepatch import Claim, TruepatchError
from truepatch.oracle.claims.claim import check_claim, check_site_diagnostics, implied_track
from truepatch.oracle.claims.directions import check_directions
from truepatch.oracle.claims.scores_file import as_claim, read_claim
from truepatch.records.tracks import NODES

# As many layers as heads, so that a transposed grid has the right shape.
PLACES = [(layer, head) for layer in range(3) for head in (0, 1, 2, None)]
SITES = [f"m{layer}" if head is None else f"a{layer}.h{head}" for layer, head in PLACES]
SCORES = np.random.default_rng(0).normal(size=12)
GRID = SCORES.reshape(3, 4)[:, :3]
TABLE = pd.DataFrame(PLACES, columns=["layer", "head"]).assign(site=SITES, score=SCORES)
HEADS = pd.DataFrame(GRID).rename_axis(index="layer", columns="head")


def shuffled(given, seed, axis=0):
    return given.sample(frac=1, random_state=seed, axis=axis)


def each_way_in(scores):
    """From a method, and to `score` alone, in a Claim and in a dict."""
    claims = [
        Claim(scores),
        *(as_claim(given, None) for given in (scores, Claim(scores), {"scores": scores})),
    ]
    return [check_claim(claim, SITES, NODES) for claim in claims]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "form",
    [
        lambda table: table,
        lambda table: table.set_index("site")["score"],
        lambda table: table.set_index("site")[["score"]],
        lambda table: table.set_index("site")[["score"]].T,
        lambda table: table.set_index("site"),
        lambda table: table[["site", "score"]].set_axis(["component", "importance"], axis=1),
        lambda table: table.drop(columns="site"),
        lambda table: table.set_index(["head", "layer"])["score"],
        lambda table: table.pivot(index="head", columns="layer", values="score"),
        lambda table: table.to_dict("records"),
        lambda table: table["score"].sort_index(),
        lambda table: [*zip(table["site"], table["score"], strict=True)],
    ],
)
def test_labelled_scores_reach_their_sites(form, seed):
    scores = form(shuffled(TABLE, seed))
    for checked in each_way_in(scores):
        assert (checked.scores.tolist(), checked.heads_only) == (SCORES.tolist(), False)
    diagnostics = check_site_diagnostics(Claim(site_diagnostics={"check": scores}), SITES)
    assert diagnostics["check"] == pytest.approx(SCORES, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "form",
    [
        lambda grid: grid,
        lambda grid: grid.astype(object),
        lambda grid: grid.T,
        lambda grid: grid.T.rename_axis(index="Head_idx", columns=None),
        lambda grid: grid.T.rename_axis(index=None, columns="Layers"),
        lambda grid: grid.rename_axis(index=None, columns=None),
        lambda grid: grid.rename_axis(index=None, columns=None).add_prefix("H").T,
        lambda grid: grid.rename(index=lambda n: f"Layer {n + 1}", columns=lambda n: n + 1).T,
        lambda grid: grid.stack(),
        lambda grid: grid.T.stack(),
        lambda grid: grid.stack().rename("score").reset_index(),
    ],
)
def test_a_labelled_grid_is_read_by_its_axes(form, seed):
    for checked in each_way_in(form(shuffled(shuffled(HEADS, seed), seed + 1, axis=1))):
        assert checked.heads_only
        assert checked.scores.reshape(3, 4)[:, :3].tolist() == GRID.tolist()


@pytest.mark.parametrize("key", ["sites", "names", "Labels", "nodes", "components"])
@pytest.mark.parametrize("scores", ["scores", "effects", "score"])
def test_names_beside_the_scores_are_used_whatever_they_are_called(key, scores):
    table = shuffled(TABLE, 0)
    columns = {key: table["site"], scores: table["score"]}
    Path("s.json").write_text(json.dumps({name: own.tolist() for name, own in columns.items()}))
    np.savez("s.npz", **{name: own.tolist() for name, own in columns.items()})
    for claim in (as_claim(columns, None), read_claim(Path("s.json")), read_claim(Path("s.npz"))):
        assert check_claim(claim, SITES, NODES).scores.tolist() == SCORES.tolist()


def test_a_tables_columns_by_row_number_are_read():
    table = shuffled(TABLE, 0)[["site", "score"]]
    table.to_json("s.json", double_precision=15)
    for claim in (as_claim(table.to_dict(), None), read_claim(Path("s.json"))):
        assert check_claim(claim, SITES, NODES).scores == pytest.approx(SCORES)


@pytest.mark.parametrize(
    "beside",
    [{"top": ["m0"]}, {"notes": ["fine"] * 12}, {"stderr": SCORES}, {"index": range(12)}, {"score": 1}],
)
def test_other_fields_leave_a_list_in_the_order_of_the_sites(beside):
    claim = as_claim({"scores": SCORES} | beside, None)
    assert check_claim(claim, SITES, NODES).scores.tolist() == SCORES.tolist()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pd.Series(SCORES, [*SITES[:-1], "last mlp"]), "last mlp: not among"),
        (pd.Series(SCORES, [*SITES[:-1], "m0"]), "m0 is scored twice"),
        (pd.Series(SCORES).sort_values(), "numbers out of order"),
        (pd.Series(SCORES, np.arange(12) / 10), "not text"),
        (pd.DataFrame({"first": SCORES, "second": SCORES}, SITES), "that of the scores score"),
        (HEADS.rename_axis(columns="position"), "axis named 'position'"),
        (HEADS.rename_axis(columns="layer"), "both axes"),
        (HEADS.set_axis(["q", "k", "v"], axis=1), "'q' is no layer or head"),
        (HEADS.set_axis([0, 0, 1], axis=1), "scored twice"),
        (HEADS.set_axis([0, 1, 5], axis=1), "a0.h5.* not among"),
        ([{"site": "m0", "score": 1}, {"site": "m1"}], "row 2 lacks"),
        ({"scores": SCORES, "names": SITES[1:]}, '"names" and "scores" do not match'),
        ({"scores": SCORES, "what": [f"unit {n}" for n in range(12)]}, "unit 0.* not among"),
        ({"scores": SCORES, "names": SITES, "ranking": SITES[::-1]}, "may each name the sites"),
        ({"scores": SCORES, "layer": TABLE["layer"][::-1]}, "'layer' labels the scores"),
        ({"scores": GRID.T, "axes": ["head", "layer"]}, "'axes' labels the scores"),
        ({"scores": SCORES, "meta": {"sites": SITES[::-1]}}, "'sites' labels the scores"),
        ({"scores": SCORES, "components": ["input", *SITES]}, "'components' labels the scores"),
        ({"scores": SCORES, "indices": np.argsort(SCORES)}, "'indices' labels the scores"),
        ({"scores": GRID.ravel(), "at": [*np.ndindex(3, 3)][::-1]}, "'at' labels the scores"),
        ({"scores": GRID.T, "rows": "head", "columns": "layer"}, "'rows' labels the scores"),
        ({"scores": GRID[::-1], "y": [2, 1, 0], "x": [0, 1, 2]}, "'y' labels the scores"),
        (Claim(circuit=pd.DataFrame([[True, False]], columns=["m0", "m1"])), "circuit is a DataFrame"),
        ({site: 1 for site in SITES if site[0] == "a"}, "only the heads .* 3 × 3 array"),
        (["L1H1", "L3H3"], "counted from 0"),
        (["a0.h3", "m0"], "counted from 0"),
        (["a0.h0", "a7.h0"], "Check the spelling"),
    ],
)
def test_what_cannot_be_placed_is_refused_with_advice(given, message):
    with pytest.raises(TruepatchError, match=message):
        check_claim(as_claim(given, None), SITES, NODES)


@pytest.mark.parametrize("form", [list, set, np.array, pd.Series])
def test_heads_may_be_named_like_numbers_in_python(form):
    circuit = check_claim(as_claim(form(["2.1", "0.2"]), None), SITES, NODES).circuit
    assert np.array(SITES)[circuit].tolist() == ["a0.h2", "a2.h1"]


def test_labels_choose_the_track():
    assert implied_track(as_claim(Claim(pd.Series({"m0->logits": 1.0})), None)).name == "edges"


def test_labelled_directions_are_refused():
    with pytest.raises(TruepatchError, match="have labels"):
        check_directions(pd.DataFrame(np.eye(2), ["r1.a", "r0.a"]), 2, 2)


def test_a_pickle_is_refused_with_the_way_to_convert_it():
    Path("importances.pt").write_bytes(b"PK\x03\x04\x00")
    with pytest.raises(TruepatchError, match=r"never loaded.*numpy\.save.*to_json"):
        truepatch.score("importances.pt", "ioi", measure=False)


def test_sorted_exact_effects_have_a_site_f_of_one(ioi_oracle):
    effects = pd.Series(ioi_oracle.explain.effects(), ioi_oracle.sites).sort_values()
    record = truepatch.score(Claim(effects), "ioi", measure=False)
    assert record["scores"]["faithfulness"]["value"] == pytest.approx(1)
