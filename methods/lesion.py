"""Lesions: destroy one site at a time, and see how much of the behaviour goes.

    score(site) = (clean metric − clean metric with the site ablated at every position) / gap

`ablation` is `zero`, or `mean`: the site's mean over all prompts at that distance from the last token.
Unlike a patch, a lesion also removes what the site does for every prompt alike.
"""

import torch

from truepatch import Claim, Subject, method, run_as_script
from truepatch.base.progress import progress_bar
from truepatch.methods.harness.subject import model_of
from truepatch.oracle.engine.lesions import LesionPatcher


@method(
    family="neuroscience",
    citation="Jonas and Kording 2017, doi 10.1371/journal.pcbi.1005268",
    fidelity="adapted",
)
def lesion(subject: Subject, ablation: str = "zero") -> Claim:
    if ablation not in ("zero", "mean"):
        raise ValueError("ablation must be zero or mean")
    patcher = LesionPatcher(model_of(subject), subject.pairs, "zero" if ablation == "zero" else "mean")
    with progress_bar("Lesioning", len(subject.sites) * len(subject.pairs)) as bar:
        measured = patcher.measure(torch.eye(len(subject.sites)), advance=bar.update).as_patches()
    lost = measured.clean.mean() - measured.patched.mean(1)
    return Claim(scores=lost / (measured.clean - measured.corrupt).mean())


if __name__ == "__main__":
    run_as_script(__file__)
