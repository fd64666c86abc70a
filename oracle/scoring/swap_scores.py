"""CausalGym's scores of swapping a claim's directions on the held-out pairs."""

from itertools import compress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from truepatch.oracle.claims.directions import Swaps
from truepatch.oracle.core.effects import Floats
from truepatch.oracle.scoring.estimates import heldout_resamples
from truepatch.oracle.store import Oracle
from truepatch.records.scores import (
    ACCURACY,
    ACCURACY_GAIN,
    LOG_ODDS,
    SELECTIVITY,
    SWAP_F,
    SWAP_SCORES,
    Score,
)
from truepatch.records.types import Estimate, SwapEstimates, SwapScores

_EXCESS = 0.01
"""Of the gap. A direction that beats the full swap by less is not flagged."""


def score_swaps(swaps: Swaps, oracle: Oracle) -> SwapScores:
    """A record's `swaps`, on the same resamples as its S.

    An overall score is the mean over layers of the best region's. Interchange accuracy is how often the swap
    leaves the answer above the distractor. Selectivity is the log odds-ratio less the control task's, site by
    site. The accuracy's gain is what it adds to that of no swap. Swap F is over all sites and pairs:

        1 − Σ |the direction's log odds-ratio − the whole vector's| / Σ |the whole vector's|
    """
    sites, heldout, weights = oracle.sites, oracle.heldout, heldout_resamples(oracle)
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
