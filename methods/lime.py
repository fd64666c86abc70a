"""LIME: a linear model of the masked outputs, weighted toward the masks that hide least.

    scores = argmin Σ π(mask) × (f(mask) − b − scores · mask)² + ‖scores‖²,    π = exp(−D² / 2 width²)

D is the cosine distance from the mask that keeps everything, and each site is kept with probability ½, as
the authors' code has it for superpixels. One model is fitted to all pairs, each with its own intercept b.

The fit is made `repeats` times, on about `samples` fresh masks each, and averaged. `stability_spearman`
and `stability_top_10` are the mean agreement of two such fits: of their ranks, and of their ten best sites.
"""

import math
from itertools import combinations

import numpy as np
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.masking import masked_runs
from truepatch.methods.parts.requirements import require_positive
from truepatch.oracle.core.effects import Flags, Floats

_TOP = 10


@method(
    family="perturbation", citation="Ribeiro, Singh and Guestrin 2016, arXiv 1602.04938", fidelity="adapted"
)
def lime(subject: Subject, samples: int = 2048, repeats: int = 3, width: float = 0.25) -> Claim:
    require_positive(samples=samples, width=width)
    if repeats < 2:
        raise ValueError("repeats must be at least 2")
    shape = (repeats * max(2, math.ceil(samples / len(subject.pairs))), len(subject.sites))
    kept, outputs = masked_runs(subject, lambda: subject.rng.random(shape) < 0.5)
    fits = [_fit(kept[:, first::repeats], outputs[:, first::repeats], width) for first in range(repeats)]
    two_fits = list(combinations(np.abs(fits), 2))
    shared = [np.isin(a.argsort()[-_TOP:], b.argsort()[-_TOP:]).mean() for a, b in two_fits]
    return Claim(
        scores=np.mean(fits, axis=0),
        diagnostics={
            "stability_spearman": float(np.mean([spearmanr(a, b).statistic for a, b in two_fits])),
            "stability_top_10": float(np.mean(shared)),
        },
    )


def _fit(kept: Flags, outputs: Floats, width: float) -> Floats:
    distances = 1 - np.sqrt(kept.mean(-1))
    weights = np.exp(-0.5 * (distances / width) ** 2)
    rows = np.dstack([kept, outputs])
    # Centring each pair's rows is the same as giving it an intercept.
    rows -= (weights[..., None] * rows).sum(1, keepdims=True) / weights.sum(1)[:, None, None]
    rows = np.vstack(list(rows))
    ridge = Ridge(alpha=1, fit_intercept=False).fit(rows[:, :-1], rows[:, -1], sample_weight=weights.ravel())
    return np.asarray(ridge.coef_)


if __name__ == "__main__":
    run_as_script(__file__)
