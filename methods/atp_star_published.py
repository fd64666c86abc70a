"""AtP* by its paper's equations: on the clean run, with GradDrop, and the query-key fix where it belongs.

    c(node) = mean over pairs of  Σₗ |estimate with no gradient through block l| / (L − 1)

The paper's nodes are MLPs and each head's query, key, value and output. An estimate is (corrupt − clean
value) · the metric's gradient, except for a query or a key: there the attention pattern is computed again
with that node corrupted, and the pattern's change meets the pattern's gradient. A site here is an MLP or a
head's output, so those give the scores. The other three nodes are site diagnostics.
"""

import torch

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.requirements import require_fast_path
from truepatch.methods.parts.saturation import estimates_by_node


@method(family="gradient", citation="Kramár et al. 2024, arXiv 2403.00745", fidelity="published")
def atp_star_published(subject: Subject) -> Claim:
    require_fast_path(subject)
    estimates = estimates_by_node(model_of(subject), subject.pairs)
    output, *inputs = (estimates.abs().sum(0).mean(0) / max(1, len(estimates) - 1)).T
    is_mlp = torch.tensor([site.head is None for site in subject.sites])
    of_heads = (values.masked_fill(is_mlp, torch.nan) for values in inputs)
    return Claim(scores=output, site_diagnostics=dict(zip(("query", "key", "value"), of_heads, strict=True)))


if __name__ == "__main__":
    run_as_script(__file__)
