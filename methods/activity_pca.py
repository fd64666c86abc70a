"""PCA of site activity: a site matters if it takes part in the population's main patterns.

    score(site) = Σ over the first `components` of eigenvalue × loading²

That is the share of the site's variance that they hold, since each site's activity is standardised.
"""

from sklearn.decomposition import PCA

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.activity import recording
from truepatch.methods.parts.requirements import require_positive


@method(family="neuroscience", citation="Cunningham and Yu 2014, doi 10.1038/nn.3776", fidelity="adapted")
def activity_pca(subject: Subject, components: int = 6) -> Claim:
    require_positive(components=components)
    activity = recording(subject).of_sites
    pca = PCA(min(components, *activity.shape), svd_solver="full").fit(activity)
    return Claim(
        scores=pca.singular_values_**2 @ pca.components_**2 / len(activity),
        diagnostics={"variance_explained": pca.explained_variance_ratio_.sum()},
    )


if __name__ == "__main__":
    run_as_script(__file__)
