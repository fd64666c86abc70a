"""Edge Pruning: hard-concrete masks trained on KL, while a Lagrangian drives them to a target sparsity.

    min over masks, max over λ of  KL(model ‖ masked model) + λ₁ (s − t) + λ₂ (s − t)²

s is the sparsity of the sampled masks, and t rises to its target over five sixths of the steps. As in the
authors' script, an edge's mask is multiplied by one of its sender's, which has no penalty, and the optimiser
is AdamW with a warm-up and linear decay. On `nodes` each node has one mask. The score is log α, and the
circuit has as many of the best sites as are open on average. Each of the `exponents` x is a target of nˣ of
the n sites, and the one with the best recovery on `train` is kept. The cost is that of the whole sweep.

Adapted to fit the time limit: each target gets 200 steps of 8 pairs, where the paper has 3,000 of 32. To get
there in time, log α starts at 3 and not 10, and t follows their code's logarithmic schedule. So short a run
cannot settle under the paper's settings, so three more differ, each chosen on `train` pairs: s − t is divided
by 1 − t, or a small target is missed threefold; the multipliers' rate is set by the task's KL, or the whole
circuit closes; and the masks' rate is 0.2 and not 0.8, at which they saturate in the first steps.
"""

import torch

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.hard_concrete import MOSTLY_OPEN, sample
from truepatch.methods.parts.requirements import positive_numbers, require_positive
from truepatch.methods.parts.training import Minibatches, as_scores, best_of_sweep, penalty_for
from truepatch.methods.parts.wiring import graph_of, on_edges, senders

_WARM_UP, _RAMP = 200 / 3000, 2500 / 3000
"""Shares of the steps."""
_CLIMB = 12
"""How many times over the multipliers could reach the value that they will need."""


@method(
    family="search",
    citation="Bhaskar et al. 2024, arXiv 2406.16778",
    tracks=("edges", "nodes"),
    fidelity="adapted",
    version=2,
)
def edge_pruning(
    subject: Subject,
    exponents: str = "0.45,0.6,0.75",
    steps: int = 200,
    batch_size: int = 8,
    learning_rate: float = 0.2,
) -> Claim:
    require_positive(steps=steps, batch_size=batch_size, learning_rate=learning_rate)
    batches, n_sites = Minibatches(subject, batch_size), len(subject.sites)
    n_senders = 1 + len(model_of(subject).sites)
    sender_of = torch.from_numpy(senders(graph_of(subject))) if on_edges(subject) else None

    def trained(exponent: float) -> Claim:
        size = n_sites**exponent
        rate = _CLIMB * size * penalty_for(subject, batches, exponent) / steps
        log_alpha, of_senders = (torch.full((n,), MOSTLY_OPEN) for n in (n_sites, n_senders))
        multipliers = torch.zeros(2, requires_grad=True)
        masks = [log_alpha.requires_grad_(), of_senders.requires_grad_()]
        optimiser = torch.optim.AdamW(masks, learning_rate)
        optimiser.add_param_group({"params": [multipliers], "maximize": True, "lr": rate})
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / (_WARM_UP * steps), (1 - step / steps) / (1 - _WARM_UP))
        )
        for step, batch in enumerate(batches.draw(steps)):
            mask = sample(log_alpha.expand(len(batch.pairs), -1))
            excess = 1 - mask.mean() / (size / n_sites) ** min(1, step / (_RAMP * steps))
            if sender_of is not None:
                mask = mask * sample(of_senders.expand(len(mask), -1))[:, sender_of]
            constraint = multipliers[0] * excess + multipliers[1] * excess**2
            optimiser.zero_grad()
            (batch.masked(mask, divergence=True).mean() + constraint).backward()
            optimiser.step()
            schedule.step()
        reached = sample(log_alpha.detach().expand(64, -1)).sum(1).mean().item()
        best = log_alpha.topk(round(reached)).indices.tolist()
        return Claim(as_scores(log_alpha), [subject.sites[index] for index in best], {"target_size": size})

    sweep = positive_numbers("exponents", exponents)
    return best_of_sweep(subject, "exponent", {x: trained(x) for x in sweep})


if __name__ == "__main__":
    run_as_script(__file__)
