"""Attribution patching with a second-order correction, from one Hessian-vector product for each site.

    score(site) = (δ · ∇metric + ½ δᵀ H δ) / gap,    δ = the site's clean value − its corrupt one

With `segments` = K, the paper's multi-step form, the way is cut into K parts and each gets its own expansion.
They are taken from the corrupt run on, as `attribution-patching` is. `unreliable` counts the corrected sites
whose second term is larger than the first.

Adapted to fit the time limit: each product costs several exact patches, so the correction is averaged over
only `pairs` of the pairs. Every node gets one, but only the `edges` with the largest first-order scores do.
The paper corrects every edge, on every pair.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.base.progress import progress_bar
from truepatch.methods.harness.subject import patcher_of
from truepatch.methods.parts.requirements import require_positive
from truepatch.methods.parts.training import on_fewer_pairs
from truepatch.methods.parts.wiring import on_edges
from truepatch.oracle.engine.shared.interventions import Batch
from truepatch.tasks.pair import TokenizedPair


@method(
    family="gradient",
    citation="Zhang and Wang 2026, arXiv 2606.09899",
    tracks=("nodes", "edges"),
    fidelity="adapted",
)
def hvp_attribution(subject: Subject, segments: int = 1, edges: int = 64, pairs: int = 8) -> Claim:
    require_positive(segments=segments, edges=edges, pairs=pairs)
    scores = subject.gradient(at=subject.gates(0.0))
    chosen = scores.abs().topk(min(edges, len(scores)) if on_edges(subject) else len(scores)).indices
    some = on_fewer_pairs(subject, pairs)
    first, second = _derivatives(some, F.one_hot(chosen, len(scores)).float(), segments) / subject.gap
    correction = (first + second / (2 * segments)).mean(0) - first[0]
    unreliable = int((second[0].abs() / 2 > first[0].abs()).sum())
    return Claim(scores=scores.index_add(0, chosen, correction), diagnostics={"unreliable": unreliable})


def _derivatives(subject: Subject, directions: Tensor, segments: int) -> Tensor:
    """[order, segment, direction]: the mean metric's first two, in how far each direction's gate is open."""
    found = []
    with progress_bar("Hessian-vector products", segments * len(directions) * len(subject.pairs)) as bar:
        for segment in range(segments):

            def read(
                batch: Batch, pairs: Sequence[TokenizedPair], gates: Tensor, start: float = segment / segments
            ) -> tuple[Tensor, Tensor]:
                way = gates.new_full((len(gates), len(pairs), 1), start, requires_grad=True)
                metric = batch.run(way * gates).contrast(pairs)
                return torch.autograd.grad(metric.sum(), way, create_graph=True)[0][..., 0].to(metric), way

            measured = patcher_of(subject, "corrupt").measure_with(directions, read, True, bar.update)
            assert measured.gradient is not None
            found.append(torch.stack([measured.patched.mean(1), measured.gradient[..., 0].mean(1)]))
    return torch.stack(found, dim=1)


if __name__ == "__main__":
    run_as_script(__file__)
