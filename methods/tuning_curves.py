"""Tuning curves: how much of a site's activity the stimulus explains.

    score(site) = η² = variance of the curve / variance of the activity

Activity is the norm of the site's output, averaged over a clean prompt. The stimulus is the prompt's class.
A task without classes is binned by its logit difference, as the paper bins by the pixel that is output.
The circuit has the strongly tuned sites: those that pass an F-test at `level`, with Bonferroni's correction.
"""

from itertools import compress

import numpy as np
from scipy.stats import beta

from truepatch import Claim, Skip, Subject, method, run_as_script
from truepatch.methods.parts.activity import JONAS_AND_KORDING, rates, variance_between


@method(family="neuroscience", citation=JONAS_AND_KORDING, checks=("no_effect",), fidelity="adapted")
def tuning_curves(subject: Subject, bins: int = 3, level: float = 0.05) -> Claim:
    if bins < 2 or not 0 < level < 1:
        raise ValueError("bins must be at least 2, and level between 0 and 1")
    runs = [(rates(run)[1:, 1:-1].mean(0), run.metric) for run in subject.activations("clean")]
    activity, metric = map(np.array, zip(*runs, strict=True))
    labels = [pair.labels[0] for pair in subject.pairs if pair.labels]
    binned = np.digitize(metric, np.quantile(metric, np.arange(1, bins) / bins))
    stimulus = np.array(labels) if len(labels) == len(metric) else binned
    if not 1 < (kinds := len(set(stimulus))) < len(metric):
        raise Skip("the stimulus must vary, and repeat")
    tuning = variance_between(activity, stimulus)
    # With no tuning, η² has this distribution, so the test is the analysis of variance.
    is_tuned = beta.sf(tuning, (kinds - 1) / 2, (len(metric) - kinds) / 2) < level / len(tuning)
    return Claim(scores=tuning, circuit=list(compress(subject.sites, is_tuned)))


if __name__ == "__main__":
    run_as_script(__file__)
