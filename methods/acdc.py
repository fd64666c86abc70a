"""ACDC: from the output back, corrupt each site for good unless that costs at least the threshold.

    for each site in reverse topological order:
        score(site) = loss(circuit without it) − loss(circuit);  remove it if score < threshold

The circuit runs on the clean prompts with everything removed set to its corrupt value. The loss is
KL(model ‖ circuit) or, with `metric=logit-diff`, minus the logit difference. As in the authors' code, the
edges into a node that no longer sends anything are removed untested; they score 0. On `nodes` the same
walk is over heads and MLPs, which is an adaptation. `acdc-sweep` chooses the threshold.
"""

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.acdc_walk import pruned


@method(
    family="search",
    citation="Conmy et al. 2023, arXiv 2304.14997",
    tracks=("edges", "nodes"),
    fidelity={"edges": "published", "nodes": "adapted"},
)
def acdc(subject: Subject, threshold: float = 0.01, metric: str = "kl") -> Claim:
    return pruned(subject, threshold, metric)


if __name__ == "__main__":
    run_as_script(__file__)
