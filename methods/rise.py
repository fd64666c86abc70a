"""RISE: the mean output over the random masks that keep a site.

    score(site) = E[(f(mask) − E f) × mask(site)] / keep = E[f | the site is kept] − E f

Each of a pair's `masks` keeps each site with probability `keep`. Sites have no neighbours, so masks are
not upsampled from a coarse grid. The paper does not subtract E f, which is the same for all sites; it is
subtracted here because scores are ranked by magnitude.
"""

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.masking import masked_runs


@method(family="perturbation", citation="Petsiuk, Das and Saenko 2018, arXiv 1806.07421", fidelity="adapted")
def rise(subject: Subject, masks: int = 500, keep: float = 0.5) -> Claim:
    if masks < 2 or not 0 < keep < 1:
        raise ValueError("masks must be at least 2, and keep between 0 and 1")
    kept, outputs = masked_runs(subject, lambda: subject.rng.random((masks, len(subject.sites))) < keep)
    centred = outputs - outputs.mean(1, keepdims=True)
    return Claim(scores=(centred[..., None] * kept).mean((0, 1)) / keep)


if __name__ == "__main__":
    run_as_script(__file__)
