"""Uniform gradient sampling (UGS): each site is kept with a chance θ, trained by gradients at partial masks.

    minimise  KL(model ‖ masked model) + λ Σ θ,    mask = clamp(½ + (θ − u) / θ(1 − θ), 0, 1),  u ~ U(0, 1)

So a mask is uniform between 0 and 1 with chance θ(1 − θ), and there its gradient is an unbiased estimate of
what the site is worth. A site's gradient is the mean over the draws in which that happens. On edges a second
penalty favours circuits with few heads. A masked site takes its corrupt value, as in the paper's
counterfactual setting and in MIB. The score is θ's logit, and the circuit has the sites with θ > ½. Each of
the `exponents` x gives a λ at which about nˣ of the n sites are worth keeping, and the one with the best
mean recovery on `train` is kept. The cost is that of the whole sweep.

Adapted to fit the time limit: each λ gets 200 steps of 8 draws, where the authors' code has 3,000 of 60, and
the learning rate is 15 times theirs to match.
"""

from itertools import compress

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.requirements import positive_numbers, require_positive
from truepatch.methods.parts.training import Minibatches, as_scores, best_of_sweep, penalty_for
from truepatch.methods.parts.wiring import graph_of, on_edges

# The authors' settings.
_START, _LARGEST_GRADIENT, _BETAS, _MOST_FOR_A_HEAD = 1.0, 5.0, (0.9, 0.995), 2e-4


@method(
    family="search",
    citation="Li and Janson 2024, arXiv 2409.09951",
    tracks=("edges", "nodes", "positions"),
    fidelity="adapted",
)
def ugs(
    subject: Subject,
    exponents: str = "0.4,0.65,0.9",
    steps: int = 200,
    batch_size: int = 8,
    learning_rate: float = 0.3,
) -> Claim:
    require_positive(steps=steps, batch_size=batch_size, learning_rate=learning_rate)
    batches, ends = Minibatches(subject, batch_size), _ends(subject)

    def trained(penalty: float) -> Claim:
        logits = subject.gates(_START).requires_grad_()
        optimiser = torch.optim.Adam([logits], learning_rate, _BETAS)
        for batch in batches.draw(steps):
            theta = logits.sigmoid()
            loss = batch.masked(draw_masks(theta, len(batch.pairs)), divergence=True).mean()
            loss = loss + penalty * theta.sum()
            if ends is not None:
                loss = loss + min(penalty / 2, _MOST_FOR_A_HEAD) * _on_heads(subject, ends, theta)
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(logits, _LARGEST_GRADIENT)
            optimiser.step()
        return Claim(as_scores(logits), [*compress(subject.sites, logits > 0)], {"penalty": penalty})

    sweep = positive_numbers("exponents", exponents)
    return best_of_sweep(subject, "exponent", {x: trained(penalty_for(subject, batches, x)) for x in sweep})


def draw_masks(theta: Float[Tensor, "site"], draws: int) -> Float[Tensor, "draw site"]:
    """Under a mean over the draws, ∂/∂θ is the mean of ∂/∂mask over those in which the mask is partial."""
    fixed = theta.detach()
    masks = (0.5 + (fixed - torch.rand(draws, len(theta))) / (fixed * (1 - fixed) + 1e-12)).clamp(0, 1)
    is_partial = (masks > 0) & (masks < 1)
    return masks + (theta - fixed) * is_partial * draws / is_partial.sum(0).clamp(min=1)


def _ends(subject: Subject) -> Tensor | None:
    """[2, edge]: the head that sends each edge and the one that receives it, from 1 on; 0 is no head."""
    if not on_edges(subject):
        return None
    heads = [name for name in graph_of(subject).senders if name.startswith("a")]
    number = {name: index for index, name in enumerate(heads, 1)}
    return torch.tensor([[number.get(edge.sender, 0), number.get(edge.node, 0)] for edge in subject.edges]).T


def _on_heads(subject: Subject, ends: Tensor, theta: Tensor) -> Tensor:
    """It grows with each head's expected number of edges, and levels off."""
    n_heads = graph_of(subject).n_layers * graph_of(subject).n_heads
    degrees = torch.zeros(1 + n_heads).index_add(0, ends.flatten(), theta.repeat(2))[1:]
    return torch.tanh(2 * degrees / n_heads).sum() * n_heads / 2


if __name__ == "__main__":
    run_as_script(__file__)
