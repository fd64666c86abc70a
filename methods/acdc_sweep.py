"""ACDC over a sweep of thresholds, as its authors run it. The one with the best recovery on `train` is kept.

Each threshold gets the whole walk of `acdc`, on KL, and the cost is that of the whole sweep.

Adapted to fit the time limit: the paper sweeps far more thresholds, on about 100 prompts. Here the walks
have at most `pairs` pairs, and no further threshold is begun once `tests` sites have been tested in all.
"""

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.acdc_walk import pruned
from truepatch.methods.parts.requirements import positive_numbers, require_positive
from truepatch.methods.parts.training import best_of_sweep, on_fewer_pairs


@method(
    family="search",
    citation="Conmy et al. 2023, arXiv 2304.14997",
    tracks=("edges", "nodes"),
    fidelity="adapted",
)
def acdc_sweep(
    subject: Subject, thresholds: str = "0.03,0.01,0.003,0.001", pairs: int = 32, tests: int = 6000
) -> Claim:
    require_positive(pairs=pairs, tests=tests)
    some = on_fewer_pairs(subject, pairs)
    claims, tested = {}, 0.0
    for threshold in positive_numbers("thresholds", thresholds):
        if tested < tests:
            claims[threshold] = pruned(some, threshold, "kl")
            tested += float(claims[threshold].diagnostics["tested"])
    return best_of_sweep(subject, "threshold", claims)


if __name__ == "__main__":
    run_as_script(__file__)
