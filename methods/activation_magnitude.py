"""Activation magnitude: how much each site's output differs between the two prompts.

    score(site) = mean over pairs of ‖output_clean − output_corrupt‖₂, over all aligned positions

It never looks at the logits, so it shows how far "this changed" gets without "and it mattered". A
neuron's output is its activation.
"""

import torch
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import track_of
from truepatch.methods.parts.saliency import Prompts, aligned_changes, mean_over_pairs, neuron_hooks
from truepatch.records.tracks import NEURONS


@method(family="activation", tracks=("nodes", "neurons"), fidelity="original")
def activation_magnitude(subject: Subject) -> Claim:
    if track_of(subject) is NEURONS:
        return Claim(scores=mean_over_pairs(subject, _of_neurons, "corrupt"))
    norms = [
        (clean.outputs[:, clean.matched] - corrupt.outputs[:, corrupt.matched]).flatten(1).norm(dim=1)
        for clean, corrupt in zip(subject.activations("clean"), subject.activations("corrupt"), strict=True)
    ]
    return Claim(scores=torch.stack(norms).mean(0))


def _of_neurons(prompts: Prompts) -> Tensor:
    names = neuron_hooks(prompts.bridge)
    runs = (Prompts(prompts.bridge, prompts.pairs).record(names), prompts.record(names))
    changes = aligned_changes(prompts.pairs, *([run[name] for name in names] for run in runs))
    return torch.cat([change.norm(dim=1) for change in changes], dim=1)


if __name__ == "__main__":
    run_as_script(__file__)
