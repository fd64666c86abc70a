"""Edge attribution patching (EAP): a first-order estimate of every edge's patch at once.

    score(sender → receiver) = (sender_clean − sender_corrupt) · ∂effect/∂(the receiver's input)

Adapted: the gradient is taken on the corrupt run, where the oracle's patches start. Its authors take it on
the clean run: that is the row `eap`, and `base=clean` here.
"""

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.requirements import as_run


@method(
    family="gradient",
    citation="Syed, Rager and Conmy 2023, arXiv 2310.10348",
    tracks=("edges",),
    fidelity="adapted",
)
def edge_attribution_patching(subject: Subject, base: str = "corrupt") -> Claim:
    return Claim(scores=subject.attribution(at=subject.gates(0.0), base=as_run(base)))


if __name__ == "__main__":
    run_as_script(__file__)
