"""PCA dictionary: a site's principal components as its features, each patched alone.

    value ≈ mean + Σ activation(f)·component(f), fitted on both runs of `train`

`parts/dictionaries.py` says how features become scores and directions.
"""

import torch
from sklearn.decomposition import PCA

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.dictionaries import patch_features, training_values
from truepatch.oracle.engine.shared.dictionary import Dictionary, Values


@method(
    family="dictionary",
    citation="Cunningham et al. 2023, arXiv 2309.08600",
    tracks=("residual",),
    fidelity="adapted",
)
def pca_dictionary(subject: Subject, features: int = 32, candidates: int = 3) -> Claim:
    dictionaries = {index: _fit(values, features) for index, values in training_values(subject).items()}
    return patch_features(subject, dictionaries, candidates)


def _fit(values: Values, features: int) -> Dictionary:
    fitted = PCA(min(features, *values.shape)).fit(values.numpy())
    components, mean = torch.tensor(fitted.components_), torch.tensor(fitted.mean_)
    return Dictionary(lambda x: (x - mean) @ components.T, components, mean)


if __name__ == "__main__":
    run_as_script(__file__)
