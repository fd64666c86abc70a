"""Minimal counterfactual: for each prompt, the fewest sites whose corrupt values change the model's answer.

    score(site) = the share of pairs whose counterfactual contains it

The edits stay on the distribution: as in the paper, they are copied from a real input of the other class.
The search is its greedy one, which adds the site that lowers the metric most until it is below 0. After the
first step only the `shortlist` sites that were best when last tried are tried again. Members that turn out
not to be needed are then dropped, so none of those left can go.

Pairs that the model gets wrong are left out. `validity` is the share of the others that flip within
`most` sites, and `size` is the mean number of sites that this takes.
"""

import math

import torch
from jaxtyping import Bool
from torch import Tensor

from truepatch import Claim, Skip, Subject, method, run_as_script
from truepatch.base.progress import with_progress
from truepatch.methods.parts.requirements import require_positive


@method(family="perturbation", citation="Goyal et al. 2019, arXiv 1904.07451", fidelity="adapted")
def minimal_counterfactual(subject: Subject, shortlist: int = 8, most: int = 16) -> Claim:
    require_positive(shortlist=shortlist, most=most)
    right = (subject.metric(subject.gates(0.0), base="clean") > 0).nonzero()[:, 0].tolist()
    if not right:
        raise Skip("the model prefers the distractor on every clean prompt")
    pairs = (subject.subset([index]) for index in with_progress(right, "Searching", "pairs"))
    found = [edits for pair in pairs if (edits := _search(pair, shortlist, most)) is not None]
    counts = sum(found, subject.gates(0.0))
    size = counts.sum().item() / len(found) if found else math.nan
    return Claim(scores=counts / len(right), diagnostics={"validity": len(found) / len(right), "size": size})


def _search(pair: Subject, shortlist: int, most: int) -> Bool[Tensor, "site"] | None:
    def metric(edits: Tensor) -> Tensor:
        return pair.metric(edits, base="clean")[..., 0]

    each = torch.eye(len(pair.sites), dtype=torch.bool)
    edits, tried = torch.zeros_like(each[0]), torch.arange(len(each))
    current = metric(edits)
    falls = current.new_zeros(len(each))
    while current >= 0:
        if edits.sum() == min(most, len(each)):
            return None
        after = metric(edits | each[tried])
        falls[tried] = current - after
        current, edits = after.min(), edits | each[tried[after.argmin()]]
        tried = (~edits).nonzero()[:, 0]
        tried = tried[falls[tried].argsort(descending=True)[:shortlist]]

    while edits.sum() > 1:
        fewer = edits & ~each[edits]
        if (after := metric(fewer)).min() >= 0:
            break
        edits = fewer[after.argmin()]
    return edits


if __name__ == "__main__":
    run_as_script(__file__)
