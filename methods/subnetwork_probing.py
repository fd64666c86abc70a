"""Subnetwork probing as Conmy et al. run it: a hard-concrete mask trained on KL, over a sweep of penalties.

    minimise  KL(model ‖ masked model)  +  λ × Σ P(mask ≠ 0)

A masked site takes its corrupt value. The score is the mask's log α, and the circuit has the sites whose mask
is above ½ without noise. Each of the `exponents` x gives a λ at which about nˣ of the n sites are worth
keeping, and the one with the best recovery on `train` is kept. The cost is that of the whole sweep.

Adapted to fit the time limit: each λ gets 200 steps of 8 pairs, where they train for thousands of epochs, and
the learning rate is larger to match. `learned-mask` is the same mask on the logit difference, with no sweep.
"""

from itertools import compress

import torch

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.hard_concrete import MOSTLY_OPEN, p_open, sample
from truepatch.methods.parts.requirements import positive_numbers, require_positive
from truepatch.methods.parts.training import Minibatches, as_scores, best_of_sweep, penalty_for


@method(
    family="search",
    citation="Cao, Sanh and Rush 2021, arXiv 2104.03514; Conmy et al. 2023, arXiv 2304.14997",
    tracks=("nodes", "edges"),
    fidelity="adapted",
)
def subnetwork_probing(
    subject: Subject,
    exponents: str = "0.4,0.65,0.9",
    steps: int = 200,
    batch_size: int = 8,
    learning_rate: float = 0.3,
) -> Claim:
    require_positive(steps=steps, batch_size=batch_size, learning_rate=learning_rate)
    batches = Minibatches(subject, batch_size)

    def trained(penalty: float) -> Claim:
        log_alpha = subject.gates(MOSTLY_OPEN).requires_grad_()
        optimiser = torch.optim.Adam([log_alpha], lr=learning_rate)
        for batch in batches.draw(steps):
            divergence = batch.masked(sample(log_alpha.expand(len(batch.pairs), -1)), divergence=True)
            optimiser.zero_grad()
            (divergence.mean() + penalty * p_open(log_alpha).sum()).backward()
            optimiser.step()
        return Claim(as_scores(log_alpha), [*compress(subject.sites, log_alpha > 0)], {"penalty": penalty})

    sweep = positive_numbers("exponents", exponents)
    return best_of_sweep(subject, "exponent", {x: trained(penalty_for(subject, batches, x)) for x in sweep})


if __name__ == "__main__":
    run_as_script(__file__)
