"""Activation magnitude: how much each site's output differs between the two prompts.

    score(site) = mean over pairs of ‖output_clean − output_corrupt‖₂, over all aligned positions

It never looks at the logits, so it shows how far "this changed" gets without "and it mattered".
"""

import torch

from truepatch import Claim, Subject, method, run_as_script


@method(family="activation", fidelity="original", version=1, suites=("emulator-test", "nodes-everywhere"))
def activation_magnitude(subject: Subject) -> Claim:
    norms = [
        (clean.outputs[:, clean.matched] - corrupt.outputs[:, corrupt.matched]).flatten(1).norm(dim=1)
        for clean, corrupt in zip(subject.activations("clean"), subject.activations("corrupt"), strict=True)
    ]
    return Claim(scores=torch.stack(norms).mean(0))


if __name__ == "__main__":
    run_as_script(__file__)
