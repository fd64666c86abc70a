"""Budgeted patching: gradients for every site, and exact patches where they are most likely to be wrong.

    score(site) = (mean gradient estimate + mean of (exact − estimate) where it was patched) / gap

`budget` is a share of the FLOPs that exact patching would take. The first pair is patched at every site,
which gives an estimate of that price and catches sites that have no gradient. About a third of what is left
buys gradients, on as many pairs as it can. On each of those the rest buys the patches with the largest

    (r.m.s. of exact − estimate  +  r.m.s. of the estimate / 10) / ((patches so far + 1) × √cost)

which is Neyman's allocation, taken greedily. The first pair is paid for even if it is over the budget. The
rule and its two constants were chosen on the `train` pairs of `ioi`.
"""

from dataclasses import dataclass, field

import numpy as np
import torch

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.requirements import require_positive
from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.engine.shared.cost import FlopCounter

_ON_GRADIENTS = 0.35
_DOUBT = 0.1
_CAUTION = 0.9
"""Of the budget, because the price is an estimate."""


@dataclass
class _Evidence:
    """Each list has an entry for each pair so far. `errors` is 0 where a site was not patched."""

    gaps: list[float] = field(default_factory=list)
    estimates: list[Floats] = field(default_factory=list)
    errors: list[Floats] = field(default_factory=list)
    patched: list[Flags] = field(default_factory=list)

    def differentiate(self, pair: Subject) -> float:
        """Returns the pair's corrupt metric."""
        gates = pair.gates(0.0).requires_grad_()
        corrupt = pair.metric(gates)[0]
        self.estimates.append(torch.autograd.grad(corrupt, gates)[0].double().numpy())
        self.gaps.append(pair.gap)
        return corrupt.item()

    def patch(self, pair: Subject, corrupt: float, chosen: Flags) -> None:
        exact = self.estimates[-1].copy()
        exact[chosen] = pair.metric(torch.from_numpy(np.diag(chosen)[chosen]))[:, 0].numpy() - corrupt
        self.errors.append(exact - self.estimates[-1])
        self.patched.append(chosen)

    def urgency(self) -> Floats:
        counts = np.sum(self.patched, axis=0)
        error, size = np.sqrt([np.square(self.errors).sum(0) / counts, np.square(self.estimates).mean(0)])
        return np.asarray((error + _DOUBT * size) / (counts + 1))

    def effects(self) -> Floats:
        corrections = np.sum(self.errors, axis=0) / np.sum(self.patched, axis=0)
        return np.asarray((np.mean(self.estimates, axis=0) + corrections) / (np.mean(self.gaps) or 1))


@method(family="hybrid", fidelity="original")
def budgeted_patching(subject: Subject, budget: float = 0.2) -> Claim:
    require_positive(budget=budget)
    # Work is about proportional to the tokens from the first difference on, and to the layers above a site.
    tokens = np.array([len(pair.corrupt_ids) - pair.shared for pair in subject.pairs])
    n_layers = model_of(subject).shape.n_layers
    depths = np.array([n_layers - s.layer - (0.95 if s.head is None else 0.3) for s in subject.sites])
    order = subject.rng.permutation(len(tokens)).tolist()
    first = order.pop(int(np.abs(tokens[order] - np.median(tokens)).argmin()))
    evidence = _Evidence()

    with FlopCounter() as spent:
        pair = subject.subset([first])
        pair.metric(torch.empty(0, len(depths)))  # the two unpatched runs, which exact patching needs too
        unpatched_price = spent.flops / tokens[first]
        corrupt = evidence.differentiate(pair)
        gradient_price = spent.flops / tokens[first]
        evidence.patch(pair, corrupt, np.ones(len(depths), dtype=bool))
        prices = (spent.flops / tokens[first] - gradient_price) * depths / depths.sum()
        exact_price = (unpatched_price + prices.sum()) * tokens.sum()
        allowed = _CAUTION * budget * exact_price
        # In a shallow model that share would leave more for patches than there are sites.
        room = (allowed - spent.flops) * max(_ON_GRADIENTS, gradient_price / (gradient_price + prices.sum()))
        order = order[: (np.cumsum(tokens[order]) * gradient_price <= room).sum()]

        for done, index in enumerate(order):
            allowance = (allowed - spent.flops) / tokens[order[done:]].sum() - gradient_price
            pair = subject.subset([index])
            corrupt = evidence.differentiate(pair)
            ranked = np.argsort(-evidence.urgency() / np.sqrt(prices), kind="stable")
            evidence.patch(pair, corrupt, (np.cumsum(prices[ranked]) <= allowance)[ranked.argsort()])
    return Claim(
        scores=evidence.effects(),
        diagnostics={
            "spent": spent.flops / exact_price,
            "pairs": len(order) + 1,
            "patches": int(np.count_nonzero(evidence.patched)),
        },
    )


if __name__ == "__main__":
    run_as_script(__file__)
