"""Pairwise correlations: a site matters if its activity moves with that of the others.

score(site) = mean over the other sites of |Pearson's r|, across all tokens of all prompts
"""

import numpy as np

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.activity import JONAS_AND_KORDING, recording


@method(family="neuroscience", citation=JONAS_AND_KORDING, fidelity="adapted")
def pairwise_correlations(subject: Subject) -> Claim:
    activity = recording(subject).of_sites
    correlations = np.abs(activity.T @ activity) / len(activity)
    np.fill_diagonal(correlations, 0)
    scores = correlations.sum(1) / (len(correlations) - 1)
    return Claim(scores=scores, diagnostics={"mean_correlation": scores.mean()})


if __name__ == "__main__":
    run_as_script(__file__)
