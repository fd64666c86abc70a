"""Nested circuits: one ranking, trained on the worst case of the circuits that its top sites make.

1. The first ranking is by integrated gradients, from three passes for every other pair. A site's score is
   −log(rank). Attribution patching says which sites help.
2. Each step draws a size k, more often where recent circuits of about that size had large errors. It runs the
   top k, with the sites near the cut partly open: alone, with all the sites that help, and with the rest.
3. With e a pair's shortfall, m a site's mask and g the metric's slope in it, the site is worth

       ½ sign(e) g  +  ½ (|e + m g| − |e − (1 − m) g|)

   The second term is the error with the site out less that with it in, so it knows of overshooting. A site
   is worth nothing in a case that lets it in anyway, and the cases are weighed by a soft maximum of errors.
4. Adam moves the scores near the cut by their worth, less its mean there. Its ε is a thousandth of the gap,
   so a site whose worth is only noise keeps the place that it started with.

With only a few pairs, step 1 has few points on the path, and can miss a sharp AND gate.

`effort` scales the steps, and its root the pairs. The method and its constants were developed on GPT-2 and
the `train` pairs of `ioi` alone. It owes the random k to Matryoshka attribution (Arora et al. 2026). Neurons
take the constants of edges.
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import track_of
from truepatch.methods.parts.requirements import require_positive
from truepatch.methods.parts.training import Minibatches, as_scores
from truepatch.methods.parts.worst_case import CASES, Cases, weigh_cases
from truepatch.oracle.measure.circuits import CircuitRunner

_ON_NODES, _ON_EDGES = (140, 32), (250, 64)
"""Steps, and pairs in all."""
_PAIRS_IN_A_STEP = 2
_SPREAD = 0.35
"""A site whose effect varies between pairs leaves errors even if its mean is 0."""
_RATE, _BETAS, _EPSILON = 0.25, (0.9, 0.99), 1e-3
_PARTLY_OPEN, _TRAINED, _MOVED = 0.3, 0.35, 1.0
"""Widths around the cut, in score."""
_BARELY_OPEN = 1e-4
"""A closed site has no gradient."""
_BANDS = np.linspace(3.5, 15.5, 13) / 16
"""The edges of twelve bands of log k / log n."""
_LARGE_ERROR, _FORGETTING = 0.4, 0.3
_GOLDEN = (5**0.5 - 1) / 2


@method(family="search", tracks=("nodes", "edges", "neurons", "positions"), fidelity="original", version=2)
def nested_circuits(subject: Subject, effort: float = 1.0) -> Claim:
    require_positive(effort=effort)
    steps, pairs = _ON_EDGES if track_of(subject).is_large else _ON_NODES
    steps, n_sites = round(effort * steps), len(subject.sites)
    batches, cases = Minibatches(subject, _PAIRS_IN_A_STEP, round(pairs * effort**0.5), CASES), Cases(subject)
    gap = max(1e-9, float(np.mean([np.abs(batch.gaps).mean() for batch in batches.all])))
    scores = -_first_ranking(batches, n_sites).argsort(descending=True, stable=True).argsort().log1p()
    optimiser = torch.optim.Adam([scores], _RATE, _BETAS, _EPSILON)
    errors = np.linspace(1, 0.1, len(_BANDS) - 1)

    for step, batch in enumerate(batches.draw(steps)):
        chances = errors.clip(1e-6, _LARGE_ERROR).cumsum()
        place = np.interp(step * _GOLDEN % 1 * chances[-1], [0, *chances], _BANDS)
        k = int(np.clip(round(n_sites**place), 1, n_sites - 1))
        above = scores - scores.topk(k + 1).values[-2:].mean()
        mask = (0.5 + above / _PARTLY_OPEN).clamp(_BARELY_OPEN, 1)
        masks = cases.masks(mask.expand(len(batch.pairs) // CASES, -1))
        e, g = (values.unflatten(0, (CASES, -1)) / gap for values in _shortfalls_and_slopes(batch, masks))
        by_case = (e.sign() * g + (e + mask * g).abs() - (e - (1 - mask) * g).abs()).mean(1) / 2
        error = e.abs().mean((1, 2))
        worth = weigh_cases(error) @ (by_case * ~cases.let_in)
        near = 4 * (above / _TRAINED).sigmoid() * (-above / _TRAINED).sigmoid() * (above > -_MOVED)
        scores.grad = -near * (worth - (near * worth).sum() / near.sum())
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / steps)
        optimiser.step()
        band = np.searchsorted(_BANDS[1:-1], place)
        errors[band] += _FORGETTING * (error.max().item() - errors[band])
    return Claim(scores=as_scores(scores))


def _first_ranking(batches: Minibatches, n_sites: int) -> Float[Tensor, "site"]:
    """From half of the pairs, each copy at a point of its own on the way from no site open to all."""
    chosen, slopes = batches.all[::2], []
    sizes = [len(batch.pairs) for batch in chosen]
    points = (torch.randperm(sum(sizes)) + 0.5) / sum(sizes)
    for batch, of_batch in zip(chosen, points.split(sizes), strict=True):
        toward_clean = torch.from_numpy(np.sign(batch.gaps)).float()[:, None]
        slopes.append(toward_clean * _shortfalls_and_slopes(batch, of_batch[:, None].expand(-1, n_sites))[1])
    by_pair = torch.cat(slopes)
    return by_pair.mean(0).abs() + _SPREAD * by_pair.std(0, correction=0)


def _shortfalls_and_slopes(
    batch: CircuitRunner, masks: Float[Tensor, "pair site"]
) -> tuple[Float[Tensor, "pair 1"], Float[Tensor, "pair site"]]:
    by_pair = masks.clone().requires_grad_()
    shortfalls = batch.masked(by_pair)
    return shortfalls.detach()[:, None], -torch.autograd.grad(shortfalls.sum(), by_pair)[0]


if __name__ == "__main__":
    run_as_script(__file__)
