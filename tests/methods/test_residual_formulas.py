"""Each method on the residual track against its formula, worked out another way."""

from dataclasses import replace

import brute_force
import numpy as np
import pytest
import tiny
import torch
from scipy.optimize import minimize
from torch.testing import assert_close

from truepatch import Skip, Subject
from truepatch.methods.harness.discovery import find_method
from truepatch.methods.parts.dictionaries import patch_features
from truepatch.methods.parts.jacobian_lens import obtain_lens
from truepatch.oracle.engine.shared.dictionary import Dictionary
from truepatch.repro.maintenance.causalgym_indexing import read_at_base_index
from truepatch.tasks.alignment import last_tokens

SITE = 6  # r1.middle
IDLE = 0  # r0.opening, which comes before the prompts differ


@pytest.fixture(scope="module")
def exact():
    return tiny.hf_model("neox").double().requires_grad_(False)


@pytest.fixture(scope="module")
def _shared(tiny_model):
    model = tiny_model("neox")
    return Subject(model, tiny.labelled_pairs(model, 8), tiny.labelled_pairs(model, 120, 1), None, "residual")


@pytest.fixture
def subject(_shared):
    """Its own generator, and the runs of the tests before it."""
    torch.manual_seed(0)
    np.random.seed(0)  # noqa: NPY002
    return _shared._on(_shared.pairs, _shared._train, np.random.default_rng(0))


def claim_of(name, subject, **parameters):
    return find_method(name).method(subject, **parameters)


def value(exact, pair, run, site):
    return brute_force.streams(exact, pair.ids(run))[site.layer, last_tokens(pair, run)[site.region]]


def effect_of(exact, subject, site, shift):
    """`shift` is a function of the pair."""

    def metric(pair, run, scale):
        at = last_tokens(pair, run)[site.region]
        logits = brute_force.shifted_logits(exact, pair.ids(run), site.layer, at, scale * shift(pair))
        return float(logits[pair.answer_id] - logits[pair.distractor_id])

    clean, corrupt, shifted = (
        np.mean([metric(pair, run, scale) for pair in subject.pairs])
        for run, scale in (("clean", 0), ("corrupt", 0), ("corrupt", 1))
    )
    return (shifted - corrupt) / (clean - corrupt)


def examples(subject):
    """The corrupt `train` prompts' values at SITE, and whether each is in class two."""
    train = subject.train
    return train.values("corrupt")[:, SITE].double().numpy(), np.array(
        [p.labels[1] == "two" for p in train.pairs]
    )


def assert_parallel(first, second, tolerance=1e-4):
    assert abs(first @ second) / np.linalg.norm(first) / np.linalg.norm(second) == pytest.approx(
        1, abs=tolerance
    )


def test_difference_in_means(subject, exact):
    signed = sum(
        value(exact, pair, "corrupt", subject.sites[SITE]) * (1 if pair.labels[1] == "two" else -1)
        for pair in subject.train.pairs
    )
    directions = claim_of("difference-in-means", subject).directions
    assert_parallel(directions[SITE], signed.numpy())
    assert not directions[IDLE].any()


def test_pca_is_the_top_eigenvector(subject):
    x, _ = examples(subject)
    assert_parallel(claim_of("pca", subject).directions[SITE], np.linalg.eigh(np.cov(x.T))[1][:, -1])


def test_lda_solves_the_pooled_covariance(subject):
    x, is_two = examples(subject)
    pooled = np.cov(x[is_two].T) + np.cov(x[~is_two].T)
    expected = np.linalg.solve(pooled, x[is_two].mean(0) - x[~is_two].mean(0))
    assert_parallel(claim_of("lda", subject).directions[SITE], expected)


def test_k_means_finds_planted_clusters_that_are_not_the_classes(subject, monkeypatch):
    planted = torch.randn(32)
    clusters = torch.randint(2, (120, 1, 1))
    monkeypatch.setattr(
        subject.train, "values", lambda _: clusters * planted + 0.01 * torch.randn(120, 12, 32)
    )
    assert_parallel(claim_of("k-means", subject).directions[SITE], planted.numpy())


def test_the_probe_minimises_the_penalised_logistic_loss(subject):
    x, is_two = examples(subject)
    sign = np.where(is_two, 1, -1)
    fit = minimize(
        lambda w: np.logaddexp(0, -sign * (x @ w[1:] + w[0])).sum() + 5 * w[1:] @ w[1:], np.zeros(33)
    ).x
    claim = claim_of("linear-probe", subject, penalty=10.0)
    assert_parallel(claim.directions[SITE], fit[1:], 1e-3)
    guesses = subject.values("corrupt")[:, SITE].numpy() @ fit[1:] + fit[0] > 0
    right = np.mean(guesses == [pair.labels[1] == "two" for pair in subject.pairs])
    assert claim.site_diagnostics["probe_accuracy"][SITE] == right
    assert np.isnan(claim.site_diagnostics["probe_accuracy"][IDLE])
    assert claim.scores[IDLE] == 0


@pytest.mark.parametrize(("encodes", "selective"), [("class", True), ("prompt", False)])
def test_the_control_task_exposes_a_probe_that_only_memorises(tiny_model, monkeypatch, encodes, selective):
    model = tiny_model("neox")
    pairs = tiny.labelled_pairs(model, 30)
    subject = Subject(model, pairs, pairs, np.random.default_rng(0), "residual")
    keys = [pair.labels[1] if encodes == "class" else pair.corrupt for pair in pairs]
    planted = torch.eye(32)[[sorted(set(keys)).index(key) for key in keys], None].expand(-1, 12, -1)
    monkeypatch.setattr(Subject, "values", lambda *_: planted)
    claim = claim_of("linear-probe", subject, penalty=0.01)
    assert claim.site_diagnostics["probe_accuracy"][-1] == 1
    assert claim.scores[-1] > 0.2 if selective else claim.scores[-1] == 0


@pytest.mark.parametrize("name", ["linear-probe", "difference-in-means", "lda"])
def test_methods_that_need_classes_skip_without_them(tiny_model, name):
    model = tiny_model("neox")
    pairs = tiny.pairs_with_a_gap(model, 4)
    with pytest.raises(Skip, match="no class labels"):
        claim_of(name, Subject(model, pairs, pairs, np.random.default_rng(0), "residual"))


def test_das_beats_where_it_started_and_its_rows_are_orthonormal(subject):
    def likelihood(**parameters):
        torch.manual_seed(0)
        rows = claim_of("das", subject, rank=2, **parameters).directions.detach()
        torch.testing.assert_close(rows[SITE] @ rows[SITE].T, torch.eye(2))
        change = subject.values("clean") - subject.values("corrupt")
        return subject.log_likelihood(torch.einsum("psd,srd,sre->pse", change, rows, rows)).mean()

    assert likelihood(steps=30, learning_rate=0.05) > likelihood(steps=1, learning_rate=0.0) + 0.01


def test_logit_lens_reads_through_the_models_own_head(subject, exact):
    def read(pair, run, site):
        return exact.get_output_embeddings()(exact.gpt_neox.final_layer_norm(value(exact, pair, run, site)))

    changes = [
        read(pair, "clean", subject.sites[SITE]) - read(pair, "corrupt", subject.sites[SITE])
        for pair in subject.pairs
    ]
    change = np.mean(
        [own[p.answer_id] - own[p.distractor_id] for own, p in zip(changes, subject.pairs, strict=True)]
    )
    final, lens = (
        torch.distributions.Categorical(
            logits=torch.stack([read(pair, "clean", site) for pair in subject.pairs])
        )
        for site in (subject.sites[SITE + 4], subject.sites[SITE])
    )
    claim = claim_of("logit-lens", subject)
    assert claim.scores[SITE] == pytest.approx(change / subject.gap, abs=1e-3)
    assert (claim.scores[IDLE], claim.scores[-1]) == (0, pytest.approx(1, abs=1e-3))
    kl = torch.distributions.kl_divergence(final, lens).mean().item()
    assert claim.site_diagnostics["readout_kl"][SITE] == pytest.approx(kl, abs=1e-4)


def test_the_tuned_lens_follows_the_last_layer_more_closely_on_unseen_pairs(subject):
    tuned, plain = (
        claim_of(name, subject).diagnostics["readout_kl"] for name in ("tuned-lens", "logit-lens")
    )
    assert tuned < plain / 2


def test_steering_adds_the_class_means_difference(subject, exact):
    x, is_two = examples(subject)  # the clean prompts are the same ones
    vector = torch.from_numpy(x[is_two].mean(0) - x[~is_two].mean(0))
    expected = effect_of(
        exact, subject, subject.sites[SITE], lambda p: 2 * vector * (1 if p.labels[0] == "two" else -1)
    )
    claim = claim_of("steering", subject, coefficients="2")
    real, control = (claim.site_diagnostics[f"{name}_at_2"][SITE] for name in ("effect", "random_effect"))
    assert real == pytest.approx(expected, abs=1e-3)
    assert claim.scores[SITE] == real - control != real


def test_a_feature_is_patched_exactly_and_the_best_is_kept(subject, exact):
    decoder, encoder, site = torch.randn(3, 32) / 6, torch.randn(32, 3), subject.sites[SITE]

    def patch(feature):
        def shift(pair):
            clean, corrupt = (
                (value(exact, pair, run, site).float() @ encoder).relu() for run in ("clean", "corrupt")
            )
            return (clean - corrupt)[feature] * decoder[feature]

        return effect_of(exact, subject, site, shift)

    effects = [patch(feature) for feature in range(3)]
    claim = patch_features(
        subject, {SITE: Dictionary(lambda x: (x @ encoder).relu(), decoder, torch.zeros(32))}, 3
    )
    assert claim.scores[SITE] == pytest.approx(max(effects, key=abs), abs=1e-3)
    assert claim.directions[SITE].equal(decoder[np.abs(effects).argmax()])
    assert claim.scores.count_nonzero() == 1


def test_the_match_with_the_variable_is_a_correlation_on_explain(subject):
    x, is_two = examples(subject)
    axis = torch.from_numpy(x[is_two].mean(0) - x[~is_two].mean(0)).float()
    dictionary = Dictionary(
        lambda x: torch.stack([0 * x[:, 0], x @ axis], 1), torch.eye(32)[:2], torch.zeros(32)
    )
    feature = subject.values("corrupt")[:, SITE] @ axis
    expected = np.corrcoef(feature, [pair.labels[1] == "two" for pair in subject.pairs])[0, 1]
    claim = patch_features(subject, {SITE: dictionary}, 1)
    assert claim.site_diagnostics["variable_match"][SITE] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "parameters", "most"),
    [("pca-dictionary", {}, 1e-6), ("nmf-dictionary", {}, 0.2), ("sparse-autoencoder", {"steps": 200}, 0.3)],
)
def test_dictionaries_reconstruct_unseen_values_better_than_one_feature_does(subject, name, parameters, most):
    single = parameters | {"features": 1} | ({"k": 1} if parameters else {})
    many, one = (
        claim_of(name, subject, **own).diagnostics["reconstruction_error"] for own in (parameters, single)
    )
    assert many < most < one


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_coordinate_swap_is_transformer_lenss_on_the_whole_dictionary(subject):
    lens, _ = obtain_lens(subject.bridge, "")
    expected = np.zeros((2, len(subject.pairs)))
    for layer, column in np.ndindex(expected.shape):
        pair = subject.pairs[column]
        source, target = (pair.ids(run)[-3] for run in ("corrupt", "clean"))
        tokens = torch.tensor([pair.corrupt_ids])
        hooks = lens.coordinate_patch_hooks(subject.bridge, source, target, [layer], positions=[-1], k=20)
        try:
            change = (subject.bridge.run_with_hooks(tokens, fwd_hooks=hooks) - subject.bridge(tokens))[0, -1]
            expected[layer, column] = change[pair.answer_id] - change[pair.distractor_id]
        except ValueError:
            subject.bridge.reset_hooks()  # the source is not active
    assert 0 < np.count_nonzero(expected) < expected.size
    claim = claim_of("coordinate-swap", subject, k=20)
    np.testing.assert_allclose(claim.scores[[3, 7]], expected.mean(1) / subject.gap, atol=1e-3)
    assert claim.diagnostics["active_share"] == np.mean(expected != 0)


def test_causalgyms_indexing_reads_the_source_at_the_bases_token(tiny_model):
    model, network = tiny_model("gpt2"), tiny.hf_model("gpt2").double()
    pairs = tiny.labelled_pairs(model, 40)
    longer, equal = (next(p for p in pairs if len(p.clean_ids) - len(p.corrupt_ids) == by) for by in (1, 0))
    assert read_at_base_index(equal) == replace(equal, labels=None)
    subject = Subject(model, [read_at_base_index(longer)], (), np.random.default_rng(0), "residual")
    site = [site.name for site in subject.sites].index("r1.middle")
    expected = brute_force.streams(network, longer.clean_ids)[
        1, 3
    ]  # BOS, opening, subject, middle in the base
    assert_close(subject.values("clean")[0, site], expected.float(), atol=1e-4, rtol=0)
