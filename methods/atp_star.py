"""AtP*: attribution patching with the query-key fix and GradDrop.

    score(site) = mean over pairs of  Σₗ |estimate with no gradient through block l| / (L − 1)

GradDrop keeps a site's direct and indirect effects from cancelling. The query-key fix recomputes a softmax
where the gradient would linearise it, since a saturated one has no gradient.

Adapted: this fix is our own, and `atp-star-published` has the paper's. It is applied where a site's change Δ
enters each later layer's queries and keys: that part of the estimate becomes  (z(x + Δ) − z(x)) · ∂metric/∂z,
with the values fixed. The gradient is taken on the corrupt run.
"""

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.requirements import require_fast_path
from truepatch.methods.parts.saturation import corrected_estimates


@method(family="gradient", citation="Kramár et al. 2024, arXiv 2403.00745", fidelity="adapted")
def atp_star(subject: Subject, qk_fix: bool = True, grad_drop: bool = True) -> Claim:
    require_fast_path(subject)
    estimates = corrected_estimates(model_of(subject), subject.pairs, qk_fix, grad_drop)
    return Claim(scores=estimates.abs().sum(0).mean(0) / max(1, len(estimates) - 1))


if __name__ == "__main__":
    run_as_script(__file__)
