"""Direct logit attribution: what each site writes straight to the logit difference.

    score(site) = mean over clean prompts of output(site, last token) · readout

The readout is U[answer] − U[distractor] taken back through the final norm, with its scale frozen at
the run's own. The scores, the embedding's term and the biases' terms sum to the clean logit difference.
"""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch import Activations, Claim, Skip, Subject, method, run_as_script


@method(
    family="decomposition",
    citation="Elhage et al. 2021, A Mathematical Framework for Transformer Circuits",
    version=1,
    suites=("emulator-test", "nodes-everywhere"),
)
def direct_logit_attribution(subject: Subject) -> Claim:
    runs = [(*_terms(subject.bridge, run), run.metric) for run in subject.activations("clean")]
    sites, rest, metric = (torch.tensor(column, dtype=torch.float64) for column in zip(*runs, strict=True))
    if (sites.sum(-1) + rest - metric).abs().mean() > 0.01 * metric.abs().mean():
        raise Skip("in this architecture the logits are not a sum of the sites' outputs")
    return Claim(
        scores=sites.mean(0),
        diagnostics={"embedding_and_biases": rest.mean().item(), "logit_difference": metric.mean().item()},
    )


def _terms(bridge: Any, run: Activations) -> tuple[list[float], float]:
    """Each site's term, and that of everything which is not a site."""
    direction = run.pair.contrast(bridge.W_U.T)
    readout = _through_norm(bridge, direction, run.stream[-1, -1])
    written = run.stream[0, -1] + sum(b.attn.o.bias for b in bridge.blocks if b.attn.o.bias is not None)
    rest = written @ readout + run.pair.contrast(bridge.b_U)
    if (norm_bias := getattr(bridge.ln_final, "bias", None)) is not None:
        rest += norm_bias @ direction
    return (run.outputs[:, -1] @ readout).tolist(), rest.item()


def _through_norm(
    bridge: Any, direction: Float[Tensor, "d_model"], final: Float[Tensor, "d_model"]
) -> Float[Tensor, "d_model"]:
    readout: Tensor = direction * bridge.ln_final.weight
    if bridge.cfg.normalization_type == "LN":
        readout, final = readout - readout.mean(), final - final.mean()
    return readout / torch.sqrt(final.square().mean() + bridge.cfg.eps)


if __name__ == "__main__":
    run_as_script(__file__)
