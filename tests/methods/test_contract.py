"""What every built-in method must do."""

import math

import numpy as np
import pytest
import tiny

from truepatch.methods._discovery import built_in_methods
from truepatch.methods._execution import execute

pytestmark = pytest.mark.parametrize("file", built_in_methods(), ids=lambda file: file.method.name)

NEVER_RUN_THE_MODEL = {"random", "layer-prior", "whole-state"}


@pytest.mark.parametrize("family", ["gpt2", "neox", "llama", "qwen2"])
def test_gives_a_finite_repeatable_claim_and_is_charged_for_it(tiny_model, file, family):
    model = tiny_model(family)
    pairs = tiny.pairs_with_a_gap(model, 4)
    first, second = (execute(file, file.method.defaults, model, pairs, (), seed=3) for _ in range(2))
    assert first.status == "ok", first.reason
    np.testing.assert_equal([vars(claim) for claim in first.claims], [vars(claim) for claim in second.claims])
    for claim in first.claims:
        values = claim.circuit if claim.scores is None else claim.scores
        assert len(values) == len(model.sites)
        assert all(map(math.isfinite, values))
    is_free = file.method.name in NEVER_RUN_THE_MODEL
    assert (first.cost["flops"] == 0) == (first.cost["forward_passes_per_pair"] == 0) == is_free
    assert first.cost["flops"] == second.cost["flops"]


def test_is_a_described_script(file):
    assert file.summary
    assert file.path.read_text().endswith('if __name__ == "__main__":\n    run_as_script(__file__)\n')
