"""The methods' own axioms, on a tiny model of each family. What cannot be done is skipped, never an error."""

import golden
import numpy as np
import pytest
import tiny
from tiers import first_only

from truepatch import TruepatchError
from truepatch.methods.harness.discovery import built_in_methods
from truepatch.oracle.engine.activations import read_activations
from truepatch.oracle.engine.patcher import Patcher

FILES = {file.method.name: file for file in built_in_methods()}
FAMILIES = (*tiny.FAST_FAMILIES, *tiny.NEWER_FAMILIES, *tiny.HOOKED_FAMILIES)
WHOLE = [family for family in FAMILIES if family != "opt-post-norm"]
"""Their streams are sums of their sites' outputs."""


def outcome_of(name, family, track=None):
    return golden.run(FILES[name], track or FILES[name].method.tracks[0], family, counter=golden.NoCounter)


@pytest.mark.parametrize("family", [family for family in WHOLE if family not in ("mixtral", "bloom", "gptj")])
def test_deeplifts_contributions_are_complete(family):
    outcome = outcome_of("deeplift", family)
    assert outcome.status == "ok", outcome.reason
    assert outcome.diagnostics["completeness_error"] < 1e-4


@pytest.mark.parametrize("family", [*WHOLE, "deepseek-v3", "qwen3.5", "lfm2"])
def test_direct_attributions_sum_to_the_logit_difference(family):
    outcome = outcome_of("direct-logit-attribution", family)
    pairs = golden.splits_of("direct-logit-attribution", "nodes", family).explain
    total = outcome.claims[0].scores.sum() + outcome.diagnostics["embedding_and_biases"]
    assert total == pytest.approx(
        Patcher(tiny.model(family), pairs).unpatched().clean.mean().item(), abs=1e-4
    )


@pytest.mark.parametrize("family", WHOLE)
def test_the_logit_lens_of_the_last_site_is_one(family):
    assert outcome_of("logit-lens", family).claims[0].scores[-1] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gemma3", "olmo2", "granite", "mixtral"])
def test_without_biases_the_outputs_add_up_to_the_stream(family):
    model = tiny.model(family)
    run = next(read_activations(model, model.tokenizer.tokenize_all(tiny.random_pairs(1)), "clean", False))
    np.testing.assert_allclose(run.stream[0] + run.outputs.sum(0), run.stream[-1], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "family", "reason"),
    [
        ("deeplift", "mixtral", "MLP"),
        ("relevance-patching", "mixtral", "MLP"),
        ("logit-lens", "opt-post-norm", "its logits are not its last block's output"),
        ("direct-logit-attribution", "opt-post-norm", "do not add up"),
        ("relevance-patching", "opt-post-norm", "with a step replaced"),
        ("deeplift", "gptj", "hook_attn_scores"),
        ("occlusion", "lfm2", "no mixer"),
        ("relevance-patching", "lfm2", "mixer"),
        ("relevance-patching", "gemma4", "norms"),
        ("relevance-patching", "bitnet", "norms"),
        ("connectomics", "deepseek-v3", "experts"),
    ],
)
def test_a_skip_gives_the_true_reason(name, family, reason):
    outcome = outcome_of(name, family)
    assert outcome.status == "skipped"
    assert reason in outcome.reason


def test_edges_are_refused_where_the_stream_is_not_a_sum():
    with pytest.raises(TruepatchError, match="do not add up"):
        outcome_of("edge-attribution-patching", "opt-post-norm")


@pytest.mark.slow
@pytest.mark.parametrize("family", first_only("lfm2", "gemma2", "olmo2", "mixtral", "opt-post-norm"))
def test_no_method_fails(family):
    names = [name for name, file in FILES.items() if family in WHOLE or file.method.tracks[0] != "edges"]
    if family == "lfm2":  # the golden hypothesis names heads where it has mixers
        names.remove("causal-scrubbing")
    outcomes = {name: outcome_of(name, family) for name in names}
    assert {name: outcome.reason for name, outcome in outcomes.items() if outcome.status == "error"} == {}
