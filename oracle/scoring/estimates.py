"""Scoring claims against an oracle: every site score, with its bootstrap interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.claims.directions import Swaps
from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.scoring import site_scores
from truepatch.oracle.scoring.agreement import agreement
from truepatch.oracle.store import Oracle
from truepatch.records.scores import (
    FAITHFULNESS,
    FAITHFULNESS_HEADS,
    MINIMALITY,
    SITE_SCORES,
    SUFFICIENCY,
    Score,
)
from truepatch.records.types import RESAMPLES, Estimate, SiteEstimates, SiteScores
from truepatch.tasks.pair import Pair


@dataclass(frozen=True)
class _Truth:
    """The oracle's effects. Row 0 has all pairs, and each later row is a resample."""

    explain: Floats
    heldout: Floats
    swapped: Floats
    """On `heldout`, of swapping only the claim's directions; `heldout` itself if it has none."""
    joint: Floats
    bank: Flags
    is_head: Flags
    """Heads, or the edges that leave one."""

    @cached_property
    def shares(self) -> site_scores.Shares:
        return site_scores.Shares(self.explain)

    @cached_property
    def head_shares(self) -> site_scores.Shares | None:
        return site_scores.Shares(self.explain[:, self.is_head]) if self.is_head.any() else None


def score_claims(claims: Sequence[CheckedClaim], oracle: Oracle, swaps: Swaps | None = None) -> SiteScores:
    """Several claims are draws of one random method, and are averaged."""
    on_explain, on_heldout = resamples(oracle.splits.explain, 0), heldout_resamples(oracle)
    truth = _Truth(
        explain=oracle.explain.effects(on_explain),
        heldout=oracle.heldout.effects(on_heldout),
        swapped=(swaps.patches(oracle.heldout) if swaps else oracle.heldout).effects(on_heldout),
        joint=oracle.joint.effects(on_heldout),
        bank=oracle.bank.astype(np.float64),
        is_head=np.char.startswith(oracle.sites, "a"),
    )
    named = [sites_named_by(claim, truth.explain[0]) for claim in claims]
    draws = [_values(claim.scores, members, truth) for claim, members in zip(claims, named, strict=True)]
    of_draws = draw_weights(len(claims))

    estimates: dict[str, Estimate | None] = {}
    reasons, replicates = {}, {}
    for score in SITE_SCORES:
        values = (np.array([draw[score] for draw in draws]).T * of_draws).sum(axis=1)
        if reason := _why_not(score, values[0], claims, oracle):
            estimates[score.name], reasons[score.name] = None, reason
        else:
            # A resample on which a score does not exist gets the worst value, which widens the interval.
            replicates[score.name] = np.nan_to_num(values[1:], nan=score.bounds[0]).round(4).tolist()
            estimates[score.name] = score.estimate(round(float(values[0]), 9), replicates[score.name])
    return {
        **cast(SiteEstimates, estimates),
        "reasons": reasons,
        "named": float(np.mean([members.sum() for members in named])),
        "agreement": _mean_agreement(claims, named, truth),
        "replicates": replicates,
    }


def noise_ceiling(oracle: Oracle) -> Estimate | None:
    """The F of the exact effects on `heldout`: what a method that is right about the task can expect."""
    on_explain = oracle.explain.effects(resamples(oracle.splits.explain, 0))
    value, *replicates = site_scores.faithfulness(oracle.heldout.effects(), on_explain).tolist()
    if math.isnan(value):
        return None
    return FAITHFULNESS.estimate(round(value, 9), np.nan_to_num(replicates, nan=-1).tolist())


def sites_named_by(claim: CheckedClaim, effects: Floats) -> Flags:
    if claim.circuit is not None:
        return claim.circuit
    assert claim.scores is not None
    return site_scores.named_sites(claim.scores, effects)


def resamples(pairs: Sequence[Pair], seed: int) -> Floats:
    """[1 + RESAMPLES, pair]: how often each pair is drawn. A group is drawn whole."""
    return resample_groups(groups_of(pairs), seed)


def groups_of(pairs: Sequence[Pair]) -> list[int]:
    """Each pair's group, numbered from 0."""
    return list(np.unique([pair.group for pair in pairs], return_inverse=True)[1].tolist())


def resample_groups(groups: Sequence[int], seed: int) -> Floats:
    return _counts(max(groups) + 1, seed)[:, groups]


def draw_weights(n_draws: int) -> Floats:
    """[1 + RESAMPLES, draw]. Resampling a claim's draws too puts their spread into the interval."""
    return _counts(n_draws, seed=2) / n_draws


def heldout_resamples(oracle: Oracle) -> Floats:
    return resamples(oracle.splits.heldout, 1)


def _counts(n_items: int, seed: int) -> Floats:
    # RandomState, because numpy guarantees its stream across versions.
    drawn = np.random.RandomState(seed).multinomial(n_items, np.full(n_items, 1 / n_items), RESAMPLES)
    return np.vstack([np.ones(n_items), drawn])


def _values(scores: Floats | None, named: Flags, truth: _Truth) -> dict[Score, Floats]:
    missing = np.full(len(truth.explain), math.nan)
    return {
        FAITHFULNESS: missing if scores is None else site_scores.faithfulness(scores, truth.shares),
        FAITHFULNESS_HEADS: missing
        if scores is None or truth.head_shares is None
        else site_scores.faithfulness(scores[truth.is_head], truth.head_shares),
        SUFFICIENCY: site_scores.sufficiency(named, truth.heldout, truth.bank, truth.joint)
        if len(truth.bank)
        else site_scores.residual_sufficiency(named, truth.heldout, truth.swapped),
        MINIMALITY: site_scores.minimality(named, truth.shares),
    }


def _why_not(score: Score, value: float, claims: Sequence[CheckedClaim], oracle: Oracle) -> str | None:
    additivity = oracle.manifest["additivity"]
    if score != FAITHFULNESS_HEADS and any(claim.heads_only for claim in claims):
        return "the claim scores heads alone"
    if score == FAITHFULNESS_HEADS and score not in oracle.track.scores:
        return "the track has no heads"
    if score == SUFFICIENCY and additivity is not None and additivity < site_scores.MIN_ADDITIVITY:
        return f"the task is not additive: all sites together reach a skill of {additivity:.2f}"
    if not math.isnan(value):
        return None
    if score == MINIMALITY:
        return "the claim names no site"
    if score == SUFFICIENCY:
        return "no site has an effect on the held-out pairs"
    if any(claim.scores is None for claim in claims):
        return "the claim has no scores to rank"
    return "the sites' true effects are all equal"


def _mean_agreement(claims: Sequence[CheckedClaim], named: Sequence[Flags], truth: _Truth) -> dict[str, Any]:
    draws = [
        agreement(claim.scores, members, truth.explain[0], truth.bank, truth.joint[0])
        for claim, members in zip(claims, named, strict=True)
        if claim.scores is not None and not claim.heads_only
    ]
    means = {key: float(np.mean([draw[key] for draw in draws])) for key in (draws[0] if draws else ())}
    return {key: None if math.isnan(mean) else round(mean, 9) for key, mean in means.items()}
