"""Logit lens: a site's value read through the final norm and the unembedding.

    score(site) = mean of (read logit difference on clean − the same on corrupt) / the model's own gap

The lens was made for looking at one prompt. Taking the difference within a pair turns it into a claim.
"""

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.lenses import lens_claim


@method(
    family="lens",
    citation="nostalgebraist 2020, Interpreting GPT: the logit lens",
    tracks=("residual",),
    fidelity="adapted",
)
def logit_lens(subject: Subject) -> Claim:
    return lens_claim(subject, lambda layers: layers)


if __name__ == "__main__":
    run_as_script(__file__)
