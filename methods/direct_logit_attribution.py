"""Direct logit attribution: what each site writes straight to the logit difference.

    score(site) = mean over clean prompts of output(site, last token) · readout

The readout is U[answer] − U[distractor] taken back through the final norm, with its scale frozen at
the run's own. A soft cap on the logits is frozen likewise, at each token's ratio of capped to uncapped. The
scores, the embedding's term and the biases' terms sum to the clean logit difference.
"""

import torch

from truepatch import Activations, Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.oracle.engine.shared.architecture import Architecture, normed
from truepatch.oracle.engine.shared.precision import float32_arithmetic


@method(
    family="decomposition",
    citation="Elhage et al. 2021, A Mathematical Framework for Transformer Circuits",
    fidelity="published",
)
def direct_logit_attribution(subject: Subject) -> Claim:
    model, runs = model_of(subject), []
    model.require("sum", "readout")
    for run in subject.activations("clean"):
        with float32_arithmetic(model.dtype):
            runs.append((*_terms(model.architecture, run), run.metric))
    sites, rest, metric = (torch.tensor(column, dtype=torch.float64) for column in zip(*runs, strict=True))
    return Claim(
        scores=sites.mean(0),
        diagnostics={"embedding_and_biases": rest.mean().item(), "logit_difference": metric.mean().item()},
    )


def _terms(architecture: Architecture, run: Activations) -> tuple[list[float], float]:
    """Each site's term, and that of everything which is not a site."""
    pair, final = run.pair, run.stream[-1, -1]
    norm, unembedding = architecture.final_norm, architecture.unembedding
    tokens = [*pair.answer_ids, *pair.distractor_ids]
    rows, all_biases = unembedding.linear.weight[tokens], unembedding.linear.bias
    bias = 0 if all_biases is None else all_biases[tokens]
    products = rows @ normed(norm, final) + bias
    signs = [sign / len(ids) for sign, ids in ((1, pair.answer_ids), (-1, pair.distractor_ids)) for _ in ids]
    ratios = (unembedding.finished(products) / products).nan_to_num(unembedding.scale)
    weights = final.new_tensor(signs) * ratios
    outputs = run.outputs[:, -1]
    terms = (outputs if norm is None else norm.shares(outputs, final)) @ (weights @ rows)
    # What the sites have not written is the embedding and the blocks' biases.
    rest = final - outputs.sum(0)
    if norm is not None:
        rest = norm.shares(rest, final) + (0 if norm.bias is None else norm.bias)
    return terms.tolist(), (weights @ (rows @ rest + bias)).item()


if __name__ == "__main__":
    run_as_script(__file__)
