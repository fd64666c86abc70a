"""EAP-IG over inputs: EAP with its gradient averaged as the input embedding moves from corrupt to clean.

    score(u → v) = (u_clean − u_corrupt) · mean over k = 1…m of ∂effect/∂(v's input),
    with the embedding at corrupt + k/m × (clean − corrupt)

Moving the embedding is the same as gating every edge out of `input`. The k are the paper's; its reference
code has k = 0…m − 1.
"""

import torch

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.requirements import require_positive


@method(
    family="gradient",
    citation="Hanna, Pezzelle and Belinkov 2024, arXiv 2403.17806",
    tracks=("edges",),
    fidelity="published",
)
def eap_ig_inputs(subject: Subject, steps: int = 5) -> Claim:
    require_positive(steps=steps)
    from_input = torch.tensor([edge.sender == "input" for edge in subject.edges])
    alphas = torch.arange(1, steps + 1) / steps
    return Claim(scores=subject.attribution(at=alphas[:, None] * from_input).mean(0))


if __name__ == "__main__":
    run_as_script(__file__)
