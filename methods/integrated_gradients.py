"""Integrated gradients: the gradient averaged on the way from no site patched to all.

    score(site) = ∫₀¹ ∂effect/∂gate(site) dα, with every gate at α

The paper's input features are here the gates, and its baseline is the corrupt run. The integral is
taken by Gauss-Legendre quadrature. By completeness the scores add up to effect(1) − effect(0), and
`completeness_error` says by how much they miss it. On the residual track every layer can carry the
whole effect, and completeness makes them share it.
"""

import torch
from scipy.special import roots_sh_legendre

from truepatch import Claim, Subject, method, run_as_script


@method(
    family="gradient",
    citation="Sundararajan, Taly and Yan 2017, arXiv 1703.01365",
    tracks=("nodes", "residual", "neurons", "positions"),
    fidelity="adapted",
)
def integrated_gradients(subject: Subject, steps: int = 16) -> Claim:
    if steps < 1:
        raise ValueError("steps must be at least 1")
    alphas, weights = map(torch.from_numpy, roots_sh_legendre(steps))
    scores = weights @ subject.gradient(at=alphas[:, None] * subject.gates(1.0))
    total = subject.effect(subject.gates(1.0))
    return Claim(scores=scores, diagnostics={"completeness_error": float(scores.sum() - total)})


if __name__ == "__main__":
    run_as_script(__file__)
