"""k-means: the line between two clusters of a site's values. It uses no labels.

direction(site) = centroid 1 − centroid 2 on `train`, from the best of 10 starts
"""

import numpy as np
from sklearn.cluster import KMeans

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.classes import unsupervised


@method(
    family="direction",
    citation="Arora, Jurafsky and Potts 2024, arXiv 2402.12560",
    tracks=("residual",),
    fidelity="published",
)
def k_means(subject: Subject) -> Claim:
    return Claim(
        directions=unsupervised(subject, lambda x: np.subtract(*KMeans(2, n_init=10).fit(x).cluster_centers_))
    )


if __name__ == "__main__":
    run_as_script(__file__)
