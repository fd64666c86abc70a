"""Ranks, means over tasks, the plausibility proxy and the figures' choices, against plain definitions."""

import copy
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from truepatch.compare.figures.details import share_held
from truepatch.compare.index import RecordIndex
from truepatch.compare.means import entries_of, mean_entries
from truepatch.compare.ranking import shared_ranks
from truepatch.compare.studies import Study, contrast, pareto_front, plausibility
from truepatch.compare.uncertainty import Mean

SCORES = st.lists(st.integers(-20, 20), min_size=2, max_size=25).filter(any).map(np.array)


def ranks(values, replicates):
    return shared_ranks([*map(Mean, values, replicates)])


def test_ranks_follow_the_paired_difference_and_not_the_overlap_of_intervals():
    common, first, second = np.random.default_rng(0).normal(size=(3, 200))
    assert ranks([0.9, 0.88], [0.1 * common + 0.001 * own for own in (first, second)]) == [1, 2]
    assert ranks([0.9, 0.88], [0.1 * first, 0.1 * second]) == [1, 1]
    assert ranks([0.9, 0.9, 0.1], [common, common, common]) == [1, 1, 3]


def test_ties_do_not_chain():
    noise = np.random.default_rng(0).normal(scale=0.01, size=(4, 200))
    assert ranks([0.9, 0.88, 0.86, 0.84], list(noise)) == [1, 1, 3, 3]


@pytest.fixture
def records():
    names = ("attribution-patching", "acdc", "layer-prior")
    return [
        copy.deepcopy(record)
        for entry in RecordIndex().entries(["ioi", "capital"])
        for record in entry.records
        if record["track"] == "nodes" and record["method"]["name"] in names
    ]


def means(records):
    entries = entries_of([record for record in records if record["model"]["name"] == "gpt2"])
    return {mean.row["method"]: mean.row for mean in mean_entries(entries, 2)}


def f_of(record):
    return record["scores"]["faithfulness"]["value"]


def test_each_task_counts_once_however_many_seeds_it_has(records):
    first, second = (record for record in records if record["method"]["name"] == "acdc")
    again = copy.deepcopy(first) | {"seed": 1}
    again["scores"]["faithfulness"]["value"] = 0.0
    mean = means([*records, again])["acdc"]["faithfulness"]["value"]
    assert mean == pytest.approx((f_of(first) / 2 + f_of(second)) / 2)


@pytest.mark.parametrize("fault", ["missing", "skipped", "other source"])
def test_a_method_that_lacks_a_task_has_no_mean_and_no_rank(records, fault):
    record = next(record for record in records if record["method"]["name"] == "acdc")
    if fault == "missing":
        records.remove(record)
    elif fault == "skipped":
        record.update(status="skipped", reason="it cannot", scores=None, claims=[])
    else:
        record["method"]["source_sha256"] = "0" * 64
    rows = means(records)
    assert (rows["acdc"]["faithfulness"], rows["acdc"]["rank"]) == (None, None)
    assert "only 1 of the 2 tasks" in rows["acdc"]["reason"]
    assert rows["attribution-patching"]["rank"] == 1


@given(SCORES)
def test_plausibility_is_its_definition(scores):
    sizes = sorted(np.abs(scores).tolist(), reverse=True)
    gini = sum(abs(a - b) for a in sizes for b in sizes) / (2 * len(sizes) * sum(sizes))
    top = [size for size in sizes[: -(-len(sizes) // 10)] if size]
    stability = np.mean([a > 2 * b for a in top for b in sizes[len(top) :]])
    assert plausibility(scores[None]) == pytest.approx((gini + stability) / 2)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=12, unique=True))
def test_the_pareto_front_is_what_nothing_dominates(points):
    rows = [
        {"cost": {"flops_per_pair": cost}, "faithfulness": {"value": f}, "origin": "committed"}
        for cost, f in points
    ]
    front = [p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)]
    assert [points[index] for index in pareto_front(rows)] == sorted(front)


@given(st.lists(st.tuples(st.integers(-2, 2), st.integers(1, 9)), min_size=1, max_size=5))
def test_the_curve_is_the_mean_over_the_orders_of_tied_sites(sites):
    scores, exact = np.array(sites, float).T
    orders = [[*own] for own in itertools.permutations(range(len(sites)))]
    curves = [exact[own].cumsum() for own in orders if (np.diff(np.abs(scores[own])) <= 0).all()]
    np.testing.assert_allclose(share_held(scores, exact), np.mean(curves, axis=0) / exact.sum())


def test_the_headline_follows_its_rule():
    entries = [e for e in RecordIndex().entries(["ioi"], "gpt2") if e.row["track"] == "nodes"]
    study = Study(entries, "")
    convincing, faithful = contrast(study)
    assert convincing.row["faithfulness"]["value"] < 0.5 < 0.9 <= faithful.row["faithfulness"]["value"]
    for claim in (claim for claim in study.claims if claim.row["family"] not in ("control", "reference")):
        f, flops = claim.row["faithfulness"]["value"], claim.row["cost"]["flops_per_pair"]
        assert f >= 0.5 or plausibility(claim.draws) <= plausibility(convincing.draws)
        assert f < 0.9 or flops >= faithful.row["cost"]["flops_per_pair"]
