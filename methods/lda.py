"""Linear discriminant analysis: the difference in means, whitened by the variation within a class.

    direction(site) = Σ⁺·(μ₁ − μ₀) on `train`, where Σ is the pooled covariance

There is no shrinkage, as in CausalGym, so directions in which the site hardly varies get the most weight.
"""

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.classes import Classes, Examples, supervised


@method(
    family="direction",
    citation="Arora, Jurafsky and Potts 2024, arXiv 2402.12560",
    tracks=("residual",),
    fidelity="published",
)
def lda(subject: Subject) -> Claim:
    return Claim(directions=supervised(subject, _discriminant))


def _discriminant(examples: Examples, classes: Classes) -> Examples:
    # If each class is one repeated vector, Σ is zero, and the solver would whiten rounding errors.
    spread = max(examples[classes].std(0).max(), examples[~classes].std(0).max())
    if spread < 1e-4 * examples.std(0).max():
        return np.zeros(examples.shape[1])
    weights: Examples = LinearDiscriminantAnalysis().fit(examples, classes).coef_[0]
    return weights


if __name__ == "__main__":
    run_as_script(__file__)
