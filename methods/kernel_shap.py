"""KernelSHAP: Shapley values, by regression on coalitions drawn from the Shapley kernel.

    scores = argmin E (v(S) − v(∅) − Σ_{i ∈ S} scoreᵢ)²    subject to    Σ scores = v(all) − v(∅)

v(S) is the clean run's metric with the sites outside S masked. A size s is drawn with probability
∝ 1 / s(n − s), and each coalition comes with its complement (Covert and Lee 2021). The `samples` are shared
out among the pairs, since the Shapley values of a mean are the mean of theirs.

Efficiency holds by construction, so `efficiency_error` is that of the fit without the constraint.
`disagreement_at_k` is the distance between two independent fits on k passes a pair, relative to the scores.
"""

import math

import numpy as np

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.masking import masked_runs
from truepatch.methods.parts.requirements import require_positive
from truepatch.oracle.core.effects import Flags, Floats

_PARTS = 8


@method(family="perturbation", citation="Lundberg and Lee 2017, arXiv 1705.07874", fidelity="adapted")
def kernel_shap(subject: Subject, samples: int = 6144) -> Claim:
    require_positive(samples=samples)
    each = 2 * _PARTS * math.ceil(samples / (2 * _PARTS * len(subject.pairs)))
    kept, outputs = masked_runs(subject, lambda: _coalitions(subject.rng, each, len(subject.sites)))
    values = outputs - outputs[:, :1]
    total = values[:, 1].mean()

    def rows(start: int, stop: int) -> tuple[Floats, Floats]:
        window = slice(2 + start, 2 + stop)
        return np.vstack(list(kept[:, window])).astype(np.float64), values[:, window].ravel()

    scores = _constrained_fit(*rows(0, each), total)
    diagnostics = {"efficiency_error": np.linalg.lstsq(*rows(0, each))[0].sum() - total}
    for count in (each // _PARTS, each // 4, each // 2):
        first, second = (_constrained_fit(*rows(start, start + count), total) for start in (0, count))
        diagnostics[f"disagreement_at_{count}"] = np.linalg.norm(first - second) / np.linalg.norm(scores)
    return Claim(scores=scores, diagnostics=diagnostics)


def _coalitions(rng: np.random.Generator, count: int, n_sites: int) -> Flags:
    """The empty and the full one, then `count` more in complementary twos."""
    sizes = np.arange(1, n_sites)
    mass = 1 / (sizes * (n_sites - sizes))
    drawn = np.concatenate([[0], rng.choice(sizes, count // 2, p=mass / mass.sum())])
    members = rng.permuted(np.arange(n_sites) < drawn[:, None], axis=1)
    return np.stack([members, ~members], axis=1).reshape(-1, n_sites)


def _constrained_fit(members: Floats, values: Floats, total: float) -> Floats:
    """An equal share of `total` for each site, plus corrections that add up to 0."""
    share = members.mean(1)
    corrections = np.linalg.lstsq(members - share[:, None], values - total * share)[0]
    return np.asarray(corrections - corrections.mean() + total / members.shape[1])


if __name__ == "__main__":
    run_as_script(__file__)
