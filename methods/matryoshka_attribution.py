"""Matryoshka attribution: one score for each site, trained so that the top k work for a random k.

    mask = σ((score − τ) / T), with τ such that Σ mask = k        maximise the masked model's logit difference

A masked site takes its corrupt value, scores start at 0, and the gradient passes through τ. The defaults are
the authors' recipe for MIB: Adam at 0.05, T = ½, k uniform, and one pair for each of 500 steps on nodes and
5,000 on edges. Their code also has `sizes=log`, a log-uniform k, and `loss=cmd`, the share of the pair's gap
that is missed either way, which are closer to the area alone.

Adapted in `loss=cmd`, on pairs whose gap is under one logit. Both divide by a gap of at least 1, but the
authors then aim at one whole logit beyond the corrupt run, and this still aims at the clean run.
`loss=worst` is not the authors'. It is the worst of three such shares, as `nested-circuits` has it, and shows
what that objective alone is worth.
On edges it is also adapted to fit the time limit: the same 5,000 draws are taken four to a step, at twice
the rate. Neurons and positions take the recipe for nodes. `steps=0` takes these numbers.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.requirements import require_positive
from truepatch.methods.parts.training import Minibatches, as_scores
from truepatch.methods.parts.wiring import on_edges
from truepatch.methods.parts.worst_case import CASES, Cases, weigh_cases

_TEMPERATURE, _BISECTIONS = 0.5, 30
_LEAST_GAP = 1.0
_ON_NODES, _ON_EDGES = (500, 1), (1250, 4)
"""Steps, and pairs in each."""


@method(
    family="search",
    citation="Arora et al. 2026, arXiv 2609.25518",
    tracks=("nodes", "edges", "neurons", "positions"),
    fidelity={"nodes": "published"}
    | dict.fromkeys(("edges", "neurons", "positions", "loss=cmd", "loss=worst"), "adapted"),
)
def matryoshka_attribution(
    subject: Subject,
    sizes: str = "uniform",
    loss: str = "logit-diff",
    steps: int = 0,
    learning_rate: float = 0.05,
) -> Claim:
    if sizes not in ("uniform", "log") or loss not in ("logit-diff", "cmd", "worst"):
        raise ValueError("sizes must be uniform or log, and loss logit-diff, cmd or worst")
    usual_steps, batch_size = _ON_EDGES if on_edges(subject) else _ON_NODES
    require_positive(steps=steps or usual_steps, learning_rate=learning_rate)
    scores, n_sites = subject.gates(0.0).requires_grad_(), len(subject.sites)
    optimiser = torch.optim.Adam([scores], lr=learning_rate * batch_size**0.5)
    cases, copies = (Cases(subject), CASES) if loss == "worst" else (None, 1)
    for batch in Minibatches(subject, batch_size, copies=copies).draw(steps or usual_steps):
        places = torch.rand(len(batch.pairs) // copies, 1)
        k = n_sites**places if sizes == "log" else 1 + (n_sites - 1) * places
        mask = sigmoid_top_k(scores, k)
        losses = batch.masked(cases.masks(mask) if cases else mask)
        if loss != "logit-diff":
            losses = losses.abs() / torch.from_numpy(batch.gaps).abs().clamp(min=_LEAST_GAP)
        if cases:
            by_case = losses.unflatten(0, (CASES, -1))
            losses = (weigh_cases(by_case) * by_case).sum(0)
        optimiser.zero_grad()
        losses.mean().backward()
        optimiser.step()
    return Claim(scores=as_scores(scores))


def sigmoid_top_k(scores: Float[Tensor, "site"], k: Float[Tensor, "draw 1"]) -> Float[Tensor, "draw site"]:
    fixed = scores.detach() / _TEMPERATURE
    low, high = fixed.min().expand_as(k) - 10, fixed.max().expand_as(k) + 10
    for _ in range(_BISECTIONS):
        tau = (low + high) / 2
        is_low = (fixed - tau).sigmoid().sum(1, keepdim=True) > k
        low, high = tau.where(is_low, low), high.where(is_low, tau)
    weights = (fixed - tau).sigmoid() * (tau - fixed).sigmoid()
    change = scores / _TEMPERATURE - fixed  # 0, with a gradient
    # To keep the sum at k, τ moves by the mean of the scores' changes under these weights.
    tau = tau + (weights * change).sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1e-8)
    return (fixed + change - tau).sigmoid()


if __name__ == "__main__":
    run_as_script(__file__)
