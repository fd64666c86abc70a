"""Attribution patching: a first-order estimate of every patch at once.

    score(site) = (a_clean − a_corrupt) · ∂effect/∂a, taken on the corrupt run

which is the effect's gradient in the gates at 0.
"""

from truepatch import Claim, Subject, method, run_as_script


@method(
    family="gradient",
    citation="Nanda 2023, Attribution Patching; Syed et al. 2023, arXiv 2310.10348",
    tracks=("nodes", "residual", "neurons", "positions"),
    fidelity="published",
)
def attribution_patching(subject: Subject) -> Claim:
    return Claim(scores=subject.gradient(at=subject.gates(0.0)))


if __name__ == "__main__":
    run_as_script(__file__)
