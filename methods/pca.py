"""PCA: the direction in which a site varies most. It uses no labels.

direction(site) = the first principal component of its values on `train`
"""

from sklearn.decomposition import PCA

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.classes import unsupervised


@method(
    family="direction",
    citation="Arora, Jurafsky and Potts 2024, arXiv 2402.12560",
    tracks=("residual",),
    fidelity="published",
)
def pca(subject: Subject) -> Claim:
    return Claim(
        directions=unsupervised(subject, lambda x: PCA(1, svd_solver="arpack").fit(x).components_[0])
    )


if __name__ == "__main__":
    run_as_script(__file__)
