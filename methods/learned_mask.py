"""A learned mask (subnetwork probing): train which sites stay clean while the rest are corrupted.

    minimise  mean((metric under the mask − clean metric)²) / gap²  +  sparsity × mean P(mask ≠ 0)

Each site's mask is a hard-concrete variable (Louizos et al. 2018), sampled at every step. As in Conmy et
al. 2023, masks lie on nodes or edges and not on weights, and move a site toward its corrupt value and not
toward zero. The score is P(mask ≠ 0), and the circuit has the sites whose mask is above ½ without noise.

Adapted: their loss is KL, and they sweep the penalty and train far longer, as `subnetwork-probing` does.
The default penalty here is too weak, so this row understates their method.
"""

from itertools import compress

import torch

from truepatch import Claim, Subject, method, run_as_script
from truepatch.base.progress import with_progress
from truepatch.methods.parts.hard_concrete import MOSTLY_OPEN, p_open, sample
from truepatch.methods.parts.requirements import require_positive
from truepatch.methods.parts.training import split_by_length


@method(
    family="search",
    citation="Cao, Sanh and Rush 2021, arXiv 2104.03514; Conmy et al. 2023, arXiv 2304.14997",
    tracks=("nodes", "edges", "positions"),
    fidelity="adapted",
)
def learned_mask(
    subject: Subject, steps: int = 96, sparsity: float = 0.2, learning_rate: float = 0.3, batch_size: int = 8
) -> Claim:
    require_positive(steps=steps, learning_rate=learning_rate, batch_size=batch_size)
    parts = split_by_length(subject, batch_size)
    targets = [part.metric(part.gates(0.0), base="clean") for part in parts]
    log_alpha = subject.gates(MOSTLY_OPEN).requires_grad_()
    optimiser = torch.optim.Adam([log_alpha], lr=learning_rate)
    for step in with_progress(range(steps), "Learning a mask", "steps"):
        batch, target = parts[step % len(parts)], targets[step % len(parts)]
        error = (batch.metric(1 - sample(log_alpha), base="clean") - target) / subject.gap
        optimiser.zero_grad()
        (error.square().mean() + sparsity * p_open(log_alpha).mean()).backward()
        optimiser.step()
    kept = log_alpha.detach() > 0
    return Claim(
        scores=p_open(log_alpha),
        circuit=[*compress(subject.sites, kept)],
        diagnostics={"lost_on_explain": subject.effect(~kept, base="clean").item()},
    )


if __name__ == "__main__":
    run_as_script(__file__)
