"""Expected gradients: integrated gradients with baselines drawn from the data, read at each site.

    score(site) = E over baselines x′ and α ~ U(0, 1) of  ∂metric/∂a · da/dα,  at x′ + α (x − x′)

x is the clean prompt's token embeddings, and x′ those of any of the task's prompts, cut or padded on the
left to the same length. α is stratified: each of the path's `samples` stretches gets a baseline of its own.
"""

import torch
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.requirements import require_positive
from truepatch.methods.parts.saliency import Prompts, mean_over_pairs, trapezoid


@method(family="saliency", citation="Erion et al. 2021, arXiv 1906.10670", fidelity="adapted")
def expected_gradients(subject: Subject, samples: int = 12) -> Claim:
    require_positive(samples=samples)
    background = [ids for pair in subject.pairs for ids in (pair.clean_ids, pair.corrupt_ids)]

    def draw(length: int) -> list[int]:
        bos, *tokens = background[subject.rng.integers(len(background))]
        return [bos, *([bos] * length + tokens)[1 - length :]]

    def explain(prompts: Prompts) -> Tensor:
        embedded, parts = prompts.embed(prompts.ids), []
        for step in range(samples):
            baseline = prompts.embed([draw(len(ids)) for ids in prompts.ids])
            start, end = (prompts.trace(baseline.lerp(embedded, at / samples)) for at in (step, step + 1))
            parts.append(trapezoid(start, end)[0])
        return torch.stack(parts).sum(0)

    return Claim(scores=mean_over_pairs(subject, explain))


if __name__ == "__main__":
    run_as_script(__file__)
