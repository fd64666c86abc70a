"""The full-vector swap: each site's whole value, which CausalGym calls the vanilla intervention.

This is what the oracle stores, measured afresh, so it is the positive control: F must be 1.
"""

from truepatch import Claim, Subject, method, run_as_script


@method(
    family="intervention",
    citation="Geiger et al. 2021, arXiv 2106.02997",
    tracks=("residual",),
    fidelity="published",
)
def full_swap(subject: Subject) -> Claim:
    return Claim(directions="full")


if __name__ == "__main__":
    run_as_script(__file__)
