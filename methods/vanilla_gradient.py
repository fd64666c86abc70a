"""Vanilla gradient: how sensitive the output is to each site, on the clean prompt.

    score(site) = mean over pairs of  Σ over positions of  max over channels of |∂metric/∂a|

A site at one position is the paper's pixel, and its channels are the colours.
"""

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.saliency import brightness, mean_over_pairs


@method(
    family="saliency", citation="Simonyan, Vedaldi and Zisserman 2014, arXiv 1312.6034", fidelity="adapted"
)
def vanilla_gradient(subject: Subject) -> Claim:
    return Claim(scores=mean_over_pairs(subject, lambda prompts: brightness(prompts.trace().gradients)))


if __name__ == "__main__":
    run_as_script(__file__)
