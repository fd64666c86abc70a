"""Edge attribution patching as its authors define it, with the gradient taken on the clean run.

    score(sender → receiver) = (sender_corrupt − sender_clean) · ∂metric/∂(the receiver's input) / −gap

It estimates what corrupting the edge would lose. `edge-attribution-patching` estimates what restoring it
would gain, which is what the oracle measures.
"""

from truepatch import Claim, Subject, method, run_as_script


@method(
    family="gradient",
    citation="Syed, Rager and Conmy 2023, arXiv 2310.10348",
    tracks=("edges",),
    fidelity="published",
)
def eap(subject: Subject) -> Claim:
    return Claim(scores=subject.attribution(at=subject.gates(0.0), base="clean"))


if __name__ == "__main__":
    run_as_script(__file__)
