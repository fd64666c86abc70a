"""SmoothGrad: the vanilla gradient, averaged over noisy copies of the clean prompt.

    score(site) = brightness of  E ∂metric/∂a (x + ε),    ε ~ N(0, (noise × (max x − min x))²)

x is the prompt's token embeddings. BOS is not part of the input, so it gets no noise.
"""

import torch
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.requirements import require_positive
from truepatch.methods.parts.saliency import Prompts, brightness, mean_over_pairs


@method(family="saliency", citation="Smilkov et al. 2017, arXiv 1706.03825", fidelity="adapted")
def smoothgrad(subject: Subject, samples: int = 16, noise: float = 0.1) -> Claim:
    require_positive(samples=samples, noise=noise)

    def explain(prompts: Prompts) -> Tensor:
        embedded = prompts.embed(prompts.ids)
        spread = noise * (embedded.amax((1, 2), keepdim=True) - embedded.amin((1, 2), keepdim=True))

        def noisy_gradients() -> list[Tensor]:
            draws = torch.randn(embedded.shape)  # on the CPU, so that a seed means the same on any device
            draws[:, 0] = 0
            return list(prompts.trace(embedded + spread * draws.to(embedded)).gradients)

        sums = noisy_gradients()
        for _ in range(samples - 1):
            sums = list(map(torch.add, sums, noisy_gradients()))
        return brightness(sums) / samples

    return Claim(scores=mean_over_pairs(subject, explain))


if __name__ == "__main__":
    run_as_script(__file__)
