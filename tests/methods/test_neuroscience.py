"""The neuroscience methods and the node probe, against textbook statistics on float64 activity."""

from dataclasses import replace
from itertools import compress

import brute_force
import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import RidgeClassifierCV
from sklearn.preprocessing import StandardScaler

from truepatch import Skip, Subject
from truepatch.methods.harness.discovery import find_method
from truepatch.methods.parts.activity import Samples


def claim_of(name, subject, **parameters):
    return find_method(name).method(subject, **parameters)


@pytest.fixture(scope="module")
def model():
    return tiny.hf_model("gpt2").double()


@pytest.fixture
def labelled(tiny_model):
    def make(track="nodes"):
        wrapped = tiny_model("gpt2")
        pairs, train = tiny.labelled_pairs(wrapped, 24), tiny.labelled_pairs(wrapped, 40, seed=1)
        return Subject(wrapped, pairs, train, np.random.default_rng(0), track)

    return make


def values(model, pair, run="clean"):
    return brute_force.traced(model, pair, brute_force.embedding(model, pair.ids(run)))[1]


def norms(model, pair, run="clean"):
    """[position, site]."""
    weights = [
        w for block in model.transformer.h for w in (*block.attn.c_proj.weight.detach().chunk(4), None)
    ]
    written = [
        own if w is None else own @ w for own, w in zip(values(model, pair, run), weights, strict=True)
    ]
    return torch.stack(written).norm(dim=-1).T.numpy()


def distinct_tokens(model, subject, first=1):
    """Each distinct beginning's activity at its last token, and at the one before."""
    found = {}
    for pair in subject.pairs:  # each prompt is some pair's clean one
        own = norms(model, pair)
        found |= {pair.clean_ids[: end + 1]: own[[end, end - 1]] for end in range(first, len(own))}
    return np.stack(list(found.values()), axis=1)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_connectomics_is_the_composition_of_the_weights(tiny_model, family):
    wrapped = tiny_model(family)
    subject = Subject(wrapped, tiny.pairs_with_a_gap(wrapped, 1), (), np.random.default_rng(0), "edges")
    claim = claim_of("connectomics", subject)
    scores = dict(zip((edge.name for edge in subject.edges), claim.scores, strict=True))
    first, _, last = wrapped.bridge.blocks
    group = 2 if family == "llama" else 1
    centre = torch.eye(32) - (family == "gpt2") / 32

    def of_group(matrix):
        return torch.cat([matrix(head) for head in range(group)], dim=1)

    attention, checked = last.attn, 0
    receivers = {
        "a2.h3<q>": (last.ln1, attention.W_Q[3] @ attention.W_K[3 // group].T),
        "a2.h0<k>": (last.ln1, of_group(lambda head: attention.W_K[0] @ attention.W_Q[head].T)),
        "a2.h0<v>": (last.ln1, of_group(lambda head: attention.W_V[0] @ attention.W_O[head])),
        "m2": (
            last.ln2,
            torch.cat([last.mlp.W_in, *[getattr(last.mlp, "W_gate", None)] * (group - 1)], dim=1),
        ),
        "logits": (wrapped.bridge.ln_final, wrapped.bridge.W_U),
    }
    senders = {f"a0.h{h}": first.attn.W_V[h // group] @ first.attn.W_O[h] for h in range(4)}
    for sender, sent in (senders | {"m0": first.mlp.W_out, "input": wrapped.bridge.W_E}).items():
        for receiver, (norm, matrix) in receivers.items():
            read = centre @ norm.weight.diag() @ matrix
            expected = max(0, float((sent @ read).norm() / (sent.norm() * read.norm())) - 32**-0.5)
            assert scores[f"{sender}->{receiver}"] == pytest.approx(expected, abs=1e-5)
            checked += expected > 0
    assert checked >= 5
    by_node = claim_of("connectomics", Subject(wrapped, subject.pairs, (), subject.rng)).scores
    assert by_node[4] == pytest.approx(sum(own for name, own in scores.items() if name.startswith("m0->")))


def test_lesions_are_what_ablation_takes_from_the_gap(subject_of, model):
    subject = subject_of()
    clean, corrupt = (
        brute_force.metrics(model, subject.pairs, torch.zeros(1, 15), base).mean().item()
        for base in ("clean", "corrupt")
    )
    left = np.array(
        [[brute_force.lesioned(model, pair, site, 0) for pair in subject.pairs] for site in range(15)]
    )
    zero, mean = (claim_of("lesion", subject, ablation=own).scores for own in ("zero", "mean"))
    assert_allclose(zero, (clean - left.mean(1)) / (clean - corrupt), atol=1e-4)
    assert not np.allclose(zero, mean, atol=0.01)


def test_tuning_is_an_analysis_of_variance_by_class(labelled, tiny_model, model):
    activity = np.array([norms(model, pair)[1:].mean(0) for pair in labelled().pairs])
    is_one = activity[:, 7] > np.median(activity[:, 7])  # so that one site is tuned by construction
    pairs = [replace(pair, labels=(str(own), "")) for pair, own in zip(labelled().pairs, is_one, strict=True)]
    subject = Subject(tiny_model("gpt2"), pairs, (), np.random.default_rng(0))
    test = stats.f_oneway(activity[is_one], activity[~is_one])
    claim = claim_of("tuning-curves", subject)
    assert_allclose(claim.scores, test.statistic / (test.statistic + 22), atol=1e-4)
    assert claim.circuit == list(compress(subject.sites, test.pvalue < 0.05 / 15))
    assert subject.sites[7] in claim.circuit


def test_tuning_without_classes_is_to_the_output(tiny_model, model):
    pairs = tiny.pairs_with_a_gap(tiny_model("gpt2"), 12)
    subject = Subject(tiny_model("gpt2"), pairs, (), np.random.default_rng(0))
    order = brute_force.metrics(model, pairs, torch.zeros(1, 15), "clean")[0].argsort()
    activity = np.array([norms(model, pairs[index])[1:].mean(0) for index in order])
    ratio = stats.f_oneway(*np.split(activity, 3)).statistic
    assert_allclose(claim_of("tuning-curves", subject).scores, 2 * ratio / (2 * ratio + 9), atol=1e-4)
    with pytest.raises(Skip, match="stimulus"):
        claim_of("tuning-curves", subject.subset([0]))


def test_correlations_and_pca_come_from_the_correlation_matrix(labelled, model):
    subject = labelled()
    matrix = np.corrcoef(distinct_tokens(model, subject)[0].T)
    assert_allclose(
        claim_of("pairwise-correlations", subject).scores, (abs(matrix).sum(1) - 1) / 14, atol=1e-4
    )
    sizes, axes = np.linalg.eigh(matrix)
    claim = claim_of("activity-pca", subject, components=2)
    assert_allclose(claim.scores, axes[:, -2:] ** 2 @ sizes[-2:], atol=1e-4)
    assert claim.diagnostics["variance_explained"] == pytest.approx(sizes[-2:].sum() / 15, abs=1e-4)


def test_nmf_finds_planted_parts_and_not_their_mixture(subject_of, monkeypatch):
    parts = np.random.default_rng(0).exponential(size=(400, 2)) ** 2
    channels = parts @ np.array([[1, 1, 0, 1, 1], [0, 0, 1, 1, 0]])
    monkeypatch.setattr(
        "truepatch.methods.parts.activity.recording", lambda _: Samples(channels, channels, np.arange(400))
    )
    claim = claim_of("activity-nmf", subject_of(), components=2)
    mixed = parts.std(0).max() / parts.sum(1).std()  # PCA would give this site 1 too
    assert_allclose(claim.scores, [1, 1, mixed], atol=0.02)
    assert claim.diagnostics["variance_explained"] > 0.999


def test_a_field_potential_is_a_layers_sum(labelled, model):
    subject, tokens, responses = labelled(), [], []
    for pair in subject.pairs:
        clean, corrupt = (norms(model, pair, run).reshape(-1, 3, 5).sum(-1) for run in ("clean", "corrupt"))
        tokens += [pd.DataFrame(own).iloc[1:] for own in (clean, corrupt)]
        responses += [abs(clean[a] - corrupt[b]) for a, b in pair.alignment[1:]]
    table, claim = pd.concat(tokens), claim_of("field-potentials", subject)
    assert_allclose(claim.scores, np.repeat(np.mean(responses, 0) / table.std(ddof=0), 5), atol=1e-4)
    explained = table.groupby(level=0).transform("mean").var() / table.var()
    assert claim.diagnostics["variance_from_position"] == pytest.approx(explained.mean(), abs=1e-4)


def test_granger_compares_two_regressions(labelled, model):
    subject = labelled("edges")
    (now, before), claim = distinct_tokens(model, subject, first=2), claim_of("granger", subject)
    index = {site.name: number for number, site in enumerate(labelled().sites)}
    verdicts = set()
    for edge, score in zip(subject.edges, claim.scores, strict=True):
        if edge.sender in index and edge.node in index:
            design = np.column_stack(
                [np.ones(len(now)), before[:, index[edge.node]], now[:, index[edge.sender]]]
            )
            short, long = (
                np.linalg.lstsq(own, now[:, index[edge.node]])[1][0] for own in (design[:, :2], design)
            )
            assert score == pytest.approx(np.log(short / long), abs=1e-4)
            p_value = stats.f.sf((short / long - 1) * (len(now) - 3), 1, len(now) - 3)
            assert (edge in claim.circuit) == (p_value < 0.05 / len(subject.edges))
            verdicts.add(edge in claim.circuit)
    assert verdicts == {True, False}


def test_with_two_answers_the_node_probe_is_a_ridge_classifier(labelled, model):
    subject = labelled()

    def examples(own):
        rows = [[site[pair.shared :].mean(0).numpy() for site in values(model, pair)] for pair in own.pairs]
        return list(map(np.array, zip(*rows, strict=True))), [pair.answer for pair in own.pairs]

    (inputs, classes), (tests, truth), expected = examples(subject.train), examples(subject), []
    for own, test in zip(inputs, tests, strict=True):
        scaler = StandardScaler().fit(own)
        probe = RidgeClassifierCV(np.logspace(-1, 4, 6)).fit(scaler.transform(own), classes)
        expected.append(probe.score(scaler.transform(test), truth))
    claim = claim_of("node-probe", subject)
    assert_allclose(claim.site_diagnostics["probe_accuracy"], expected)
    assert_allclose(claim.scores, np.maximum(2 * np.array(expected) - 1, 0))
    assert max(expected) > 0.7
