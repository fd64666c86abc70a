"""Scoring claims against an oracle: every site score and swap score, with its bootstrap interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.claims.directions import Swaps
from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.scoring import site_scores
from truepatch.oracle.scoring.agreement import agreement
from truepatch.oracle.store import Oracle
from truepatch.records.scores import (
    ACCURACY,
    ACCURACY_GAIN,
    FAITHFULNESS,
    FAITHFULNESS_HEADS,
    LOG_ODDS,
    MINIMALITY,
    SELECTIVITY,
    SITE_SCORES,
    SUFFICIENCY,
    SWAP_F,
    SWAP_SCORES,
    Score,
)
from truepatch.records.types import RESAMPLES, Estimate, SiteEstimates, SiteScores, SwapEstimates, SwapScores
from truepatch.tasks.pair import Pair

_EXCESS = 0.01
"""Of the gap. A direction that beats the full swap by less is not flagged."""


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
    """Return the site scores. Several claims are draws of one random method, and are averaged."""
    on_explain, on_heldout = resamples(oracle.splits.explain, 0), resamples(oracle.splits.heldout, 1)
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


def score_swaps(swaps: Swaps, oracle: Oracle) -> SwapScores:
    """Return CausalGym's scores of swapping a claim's directions, on the same resamples as its S.

    An overall score is the mean over layers of the best region's. Interchange accuracy is how often the swap
    leaves the answer above the distractor. Selectivity is the log odds-ratio less the control task's, site by
    site. The accuracy's gain is what it adds to that of no swap. Swap F is over all sites and pairs:

        1 − Σ |the direction's log odds-ratio − the whole vector's| / Σ |the whole vector's|
    """
    sites, heldout, weights = oracle.sites, oracle.heldout, resamples(oracle.splits.heldout, 1)
    swapped, n_layers = swaps.patches(heldout), len({site.partition(".")[0] for site in sites})
    by_pair: dict[Score, NDArray[Any]] = {
        LOG_ODDS: swaps.log_odds.astype(np.float64),
        ACCURACY: swapped.patched > 0,
        ACCURACY_GAIN: (swapped.patched > 0).astype(float) - (heldout.corrupt > 0),
    }
    if swaps.control_log_odds is not None:
        by_pair[SELECTIVITY] = by_pair[LOG_ODDS] - swaps.control_log_odds

    estimates: dict[str, Estimate | None] = {score.name: None for score in SWAP_SCORES}
    by_site, replicates = {}, dict[str, list[float]]()

    def add(score: Score, overall: Floats) -> None:
        replicates[score.name] = overall[1:].round(4).tolist()
        estimates[score.name] = score.estimate(round(float(overall[0]), 9), replicates[score.name])

    for score, values in by_pair.items():
        means = weights @ values.T / weights.sum(axis=1, keepdims=True)
        add(score, means.reshape(len(means), n_layers, -1).max(axis=2).mean(axis=1))
        if score != ACCURACY_GAIN:
            by_site[score.name] = means[0].round(6).tolist()
    whole = heldout.patched - heldout.corrupt
    missed, attainable = (weights @ np.abs(values).sum(0) for values in (by_pair[LOG_ODDS] - whole, whole))
    add(SWAP_F, 1 - missed / np.maximum(attainable, 1e-30))
    effects = swapped.effects()
    return {
        **cast(SwapEstimates, estimates),
        "reasons": {SELECTIVITY.name: swaps.why_no_control} if swaps.why_no_control else {},
        "sites": by_site | {"effect": effects.round(6).tolist()},
        "beyond_full_swap": list(compress(sites, np.abs(effects) > np.abs(heldout.effects()) + _EXCESS)),
        "replicates": replicates,
    }


def noise_ceiling(oracle: Oracle) -> Estimate | None:
    """Return the F of the exact effects on `heldout`: what a method that is right can expect."""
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
    """Return how often each pair is drawn, as [1 + RESAMPLES, pair]. A group is drawn whole."""
    return resample_groups(groups_of(pairs), seed)


def groups_of(pairs: Sequence[Pair]) -> list[int]:
    """Return each pair's group, numbered from 0."""
    return list(np.unique([pair.group for pair in pairs], return_inverse=True)[1].tolist())


def resample_groups(groups: Sequence[int], seed: int) -> Floats:
    return _counts(max(groups) + 1, seed)[:, groups]


def draw_weights(n_draws: int) -> Floats:
    """Return [1 + RESAMPLES, draw]. Resampling a claim's draws too puts their spread into the interval."""
    return _counts(n_draws, seed=2) / n_draws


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
