"""NMF of site activity: a site matters if it loads strongly on one non-negative part.

    activity ≈ W H,  with W, H ≥ 0        score(site) = max over parts k of  s.d.(Wₖ) × Hₖ(site)

Each site's activity is first scaled to unit variance and a least value of 0.
"""

import warnings

import numpy as np
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.activity import JONAS_AND_KORDING, recording
from truepatch.methods.parts.requirements import require_positive


@method(family="neuroscience", citation=f"Lee and Seung 1999; {JONAS_AND_KORDING}", fidelity="adapted")
def activity_nmf(subject: Subject, components: int = 6) -> Claim:
    require_positive(components=components)
    activity = recording(subject).of_sites
    shifted = activity - activity.min(0)
    nmf = NMF(min(components, *activity.shape), init="nndsvda", max_iter=2000, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # `iterations` says so
        parts = nmf.fit_transform(shifted)
    return Claim(
        scores=(parts.std(0)[:, None] * nmf.components_).max(0),
        diagnostics={
            "variance_explained": 1 - nmf.reconstruction_err_**2 / np.square(activity).sum(),
            "iterations": nmf.n_iter_,
        },
    )


if __name__ == "__main__":
    run_as_script(__file__)
