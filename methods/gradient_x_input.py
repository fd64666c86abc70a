"""Gradient × input, where the input is a site's activation on the clean prompt.

    score(site) = mean over pairs of  a · ∂metric/∂a

It is the first-order estimate of a zero lesion.
"""

from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.saliency import Prompts, dot, mean_over_pairs


@method(family="saliency", citation="Shrikumar et al. 2016, arXiv 1605.01713", fidelity="adapted")
def gradient_x_input(subject: Subject) -> Claim:
    def explain(prompts: Prompts) -> Tensor:
        trace = prompts.trace()
        return dot(trace.values, trace.gradients)

    return Claim(scores=mean_over_pairs(subject, explain))


if __name__ == "__main__":
    run_as_script(__file__)
