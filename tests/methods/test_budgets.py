"""The methods that choose what to run next, on random weights."""

import brute_force
import numpy as np
import pytest
import tiny
import torch
from numpy.testing import assert_allclose
from tiers import first_only

from truepatch import Subject
from truepatch.methods.harness.discovery import find_method
from truepatch.methods.harness.execution import execute_and_swap
from truepatch.records.tracks import NODES
from truepatch.tasks.splits import Splits


@pytest.mark.slow
@pytest.mark.parametrize("family", first_only("gpt2", "neox", "qwen2-hooks"))
def test_budgeted_patching_keeps_to_its_budget_and_ends_at_exact_patching(tiny_model, family):
    model = tiny_model(family)
    splits = Splits(tiny.pairs_with_a_gap(model, 32), ())

    def run(name, **parameters):
        return execute_and_swap(find_method(name), parameters, lambda: model, splits, 0, NODES)

    exact = run("activation-patching")
    small, large, ample = (run("budgeted-patching", budget=budget) for budget in (0.2, 0.5, 9))
    for outcome, budget in ((small, 0.2), (large, 0.5)):
        assert 0.5 * budget < outcome.cost["flops"] / exact.cost["flops"] <= budget
    assert_allclose(ample.claims[0].scores, exact.claims[0].scores, atol=1e-4)


def test_a_counterfactual_flips_the_answer_and_needs_every_member(tiny_model):
    wrapped, model, sizes = tiny_model("neox"), tiny.hf_model("neox").double(), []
    for pair in tiny.pairs_with_a_gap(wrapped, 16):
        if brute_force.metric(model, pair, torch.zeros(15), "clean") > 0:
            claim = find_method("minimal-counterfactual").method(
                Subject(wrapped, [pair], (), np.random.default_rng(0))
            )
            if claim.diagnostics["validity"]:
                fewer = claim.scores - torch.eye(15)[claim.scores > 0]
                assert brute_force.metric(model, pair, claim.scores, "clean") < 0
                assert brute_force.metrics(model, [pair], fewer, "clean").min() >= 0
                sizes.append(claim.diagnostics["size"])
    assert max(sizes) > 1
