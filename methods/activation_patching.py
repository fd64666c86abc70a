"""Activation patching: each site patched alone, exactly.

    score(site) = effect(gate 1 at that site, 0 elsewhere)

This is what the oracle stores, measured afresh, so it is the positive control: F must be 1.
"""

import torch

from truepatch import Claim, Subject, method, run_as_script


@method(
    family="intervention",
    citation="Vig et al. 2020, arXiv 2004.12265; Meng et al. 2022, arXiv 2202.05262",
    tracks=("nodes", "residual", "positions"),
    fidelity="published",
)
def activation_patching(subject: Subject) -> Claim:
    return Claim(scores=subject.effect(torch.eye(len(subject.sites))))


if __name__ == "__main__":
    run_as_script(__file__)
