"""NMF dictionary: a site's non-negative parts as its features, each patched alone.

    [x⁺, x⁻] ≈ W·[H⁺, H⁻] with W, H ≥ 0, where x = value − mean, on both runs of `train`

The residual stream has both signs, so x is split into its positive and negative parts, and a feature's
decoder row is H⁺ − H⁻. `parts/dictionaries.py` says how features become scores and directions.
"""

import warnings

import numpy as np
import torch
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.dictionaries import patch_features, training_values
from truepatch.oracle.engine.shared.dictionary import Dictionary, Values


@method(
    family="dictionary", citation="Lee and Seung 1999, Nature 401", tracks=("residual",), fidelity="adapted"
)
def nmf_dictionary(subject: Subject, features: int = 32, candidates: int = 3) -> Claim:
    with warnings.catch_warnings():
        # The reconstruction error is recorded, and says more than a warning at each site.
        warnings.simplefilter("ignore", ConvergenceWarning)
        dictionaries = {index: _fit(values, features) for index, values in training_values(subject).items()}
        return patch_features(subject, dictionaries, candidates)


def _fit(values: Values, features: int) -> Dictionary:
    mean = values.mean(0)

    def parts(x: Values) -> np.ndarray:
        return torch.cat([x - mean, mean - x], dim=1).relu().numpy()

    fitted = NMF(min(features, *values.shape)).fit(parts(values))
    decoder = torch.sub(*torch.tensor(fitted.components_).chunk(2, dim=1))
    return Dictionary(lambda x: torch.tensor(fitted.transform(parts(x))), decoder, mean)


if __name__ == "__main__":
    run_as_script(__file__)
