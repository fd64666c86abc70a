"""Intervals and tests over seeds and tasks, against simulation and against scipy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import truepatch
from truepatch.compare.uncertainty import Mean, Run, holm

WEIGHTS = np.random.default_rng(1).multinomial(32, np.full(32, 1 / 32), size=(3, 200)) / 32
"""Each task's resamples of its pairs, which all runs share."""


def run(task, seed, value, replicates):
    return Run(task, seed, {"value": value, "ci": [value, value]}, replicates)


def simulated(rng, seeds, tasks, by_seed, by_pair, shared=0.0):
    """Runs whose true mean is 0. `shared` is the part of a seed's luck that it has on every task."""
    luck = np.sqrt(shared) * rng.normal(size=seeds) + np.sqrt(1 - shared) * rng.normal(size=(tasks, seeds))
    pairs = by_pair * np.sqrt(32) * rng.normal(size=(tasks, 32))
    scores = pairs[:, None] + by_seed * luck[..., None]
    return [
        run(str(task), seed, scores[task, seed].mean(), WEIGHTS[task] @ scores[task, seed])
        for task in range(tasks)
        for seed in range(seeds)
    ]


@pytest.mark.parametrize(
    ("seeds", "tasks", "by_seed", "by_pair", "shared"),
    [
        (3, 1, 1, 0.05, 0),
        (3, 1, 1, 1, 0),
        (3, 1, 0.1, 1, 0),
        (10, 1, 1, 0.3, 0),
        (3, 3, 1, 0.1, 1),
        (3, 3, 1, 0.1, 0),
    ],
)
def test_intervals_cover_the_truth(seeds, tasks, by_seed, by_pair, shared):
    rng = np.random.default_rng(0)
    means = [Mean.of(simulated(rng, seeds, tasks, by_seed, by_pair, shared)) for _ in range(600)]
    assert 0.91 < np.mean([abs(mean.value) <= mean.margin for mean in means]) < 0.98


def test_without_the_seeds_they_would_not():
    rng = np.random.default_rng(0)
    means = [Mean.of(simulated(rng, 3, 1, 1, 0.05)) for _ in range(100)]
    assert np.mean([abs(mean.value) <= Mean(mean.value, mean.replicates).margin for mean in means]) < 0.3


def test_with_no_noise_from_pairs_it_is_welchs_test():
    first, second = [0.068, -0.087, 0.074], [0.3, 0.1, 0.25, 0.4]
    ours, theirs = (
        Mean.of(run("task", seed, value, np.full(200, value)) for seed, value in enumerate(values))
        for values in (first, second)
    )
    expected = stats.ttest_ind(first, second, equal_var=False)
    assert (ours - theirs).p_value == pytest.approx(expected.pvalue)
    assert (ours - theirs).estimate()["ci"] == pytest.approx([*expected.confidence_interval()])
    assert ours.estimate()["ci"] == pytest.approx([*stats.ttest_1samp(first, 0).confidence_interval()])


def test_with_no_noise_from_pairs_a_lead_across_tasks_is_the_paired_t_test():
    leads = [0.09, 0.11, -0.01, -0.02, -0.01, -0.015, -0.02, 0]
    fixed = Mean(np.mean(leads), np.mean(leads) + 1e-6 * np.random.default_rng(0).normal(size=200))
    expected = stats.ttest_1samp(leads, 0)
    assert fixed.p_value < 0.001 < 0.05 < fixed.across_tasks(leads).p_value == pytest.approx(expected.pvalue)
    assert fixed.across_tasks(leads).estimate()["ci"] == pytest.approx([*expected.confidence_interval()])


@pytest.mark.parametrize(("tasks", "by_pair"), [(8, 0.1), (8, 0.5), (3, 0.1)])
def test_a_lead_across_tasks_covers_the_mean_of_all_the_tasks_that_they_were_drawn_from(tasks, by_pair):
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        pairs = rng.normal(size=(tasks, 1)) + by_pair * np.sqrt(32) * rng.normal(size=(tasks, 32))
        runs = [run(str(n), 0, own.mean(), WEIGHTS[n % 3] @ own) for n, own in enumerate(pairs)]
        lead = Mean.of(runs).across_tasks(pairs.mean(1).tolist())
        covered.append(abs(lead.value) <= lead.margin)
    assert 0.91 < np.mean(covered) < 0.98


def test_what_two_methods_share_on_each_pair_cancels():
    common, own = np.random.default_rng(0).normal(size=(2, 200))
    difference = Mean(0.52, common + 0.001 * own) - Mean(0.5, common)
    assert difference.p_value < 1e-6
    assert (Mean(0.5, common) - Mean(0.5, common)).p_value == 1


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6), st.floats(0.001, 0.5))
def test_holm_rejects_what_its_steps_do(p_values, level):
    rejected = []
    for place, p in enumerate(sorted(p_values)):
        if p * (len(p_values) - place) >= level:
            break
        rejected.append(p)
    assert sorted(p for p, own in zip(p_values, holm(p_values), strict=True) if own < level) == rejected


def test_handed_in_seeds_of_noise_are_one_row_whose_interval_holds_zero():
    scores = np.random.default_rng(0).normal(size=(3, 156))
    records = [
        truepatch.score(own, "ioi", name="noise", seed=seed, measure=False) for seed, own in enumerate(scores)
    ]
    values = [record["scores"]["faithfulness"]["value"] for record in records]
    (row,) = truepatch.leaderboard(task="ioi", method="noise")
    low, high = row["faithfulness"]["ci"]
    assert (row["seeds"], row["faithfulness"]["value"]) == ([0, 1, 2], pytest.approx(np.mean(values)))
    assert low < 0 < high
    assert [low, high] == pytest.approx([*stats.ttest_1samp(values, 0).confidence_interval()], abs=0.01)
