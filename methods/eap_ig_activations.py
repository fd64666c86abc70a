"""EAP-IG over activations: EAP with its gradient averaged as the sender's own output moves to clean.

    score(u → v) = (u_clean − u_corrupt) · mean over k = 1…m of ∂effect/∂(v's input),
    with u at corrupt + k/m × (clean − corrupt)

A layer's heads move together, as in MIB, so there are m passes for the input, for each layer's attention
and for each MLP. The rest of the run is corrupt, as in the oracle.
"""

import torch

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.requirements import require_positive


@method(
    family="gradient",
    citation="Hanna, Pezzelle and Belinkov 2024, arXiv 2403.17806; Marks et al. 2024, arXiv 2403.19647",
    tracks=("edges",),
    fidelity="adapted",
)
def eap_ig_activations(subject: Subject, steps: int = 5) -> Claim:
    require_positive(steps=steps)
    sublayers = [edge.sender.partition(".")[0] for edge in subject.edges]  # "a3.h7" is in "a3"
    alphas, scores = torch.arange(1, steps + 1) / steps, subject.gates(0.0)
    for sublayer in dict.fromkeys(sublayers):
        sent = torch.tensor([name == sublayer for name in sublayers])
        scores += subject.attribution(at=alphas[:, None] * sent).mean(0) * sent
    return Claim(scores=scores)


if __name__ == "__main__":
    run_as_script(__file__)
