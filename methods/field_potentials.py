"""Field potentials: each layer's activity pooled, as an electrode would see it.

    potential(layer, token) = Σ over its sites of the norm of their output
    score(site) = mean over aligned tokens of |clean − corrupt potential of its layer| / that potential's s.d.

That is the evoked response, and all sites of a layer share it. `variance_from_position` is the share of the
potentials' variance that a token's position alone explains, averaged over layers: the model's clock.
"""

import numpy as np

from truepatch import Activations, Claim, Subject, method, run_as_script
from truepatch.methods.parts.activity import JONAS_AND_KORDING, rates, variance_between
from truepatch.oracle.core.effects import Floats


@method(family="neuroscience", citation=JONAS_AND_KORDING, fidelity="adapted")
def field_potentials(subject: Subject) -> Claim:
    layers = [site.layer for site in subject.sites]

    def pooled(run: Activations) -> Floats:
        by_layer = np.split(rates(run)[:, 1:-1], np.flatnonzero(np.diff(layers)) + 1, axis=1)
        return np.column_stack([site_rates.sum(1) for site_rates in by_layer])

    prompts, responses = [], []
    for clean, corrupt in zip(subject.activations("clean"), subject.activations("corrupt"), strict=True):
        first, second = pooled(clean), pooled(corrupt)
        prompts += [first[1:], second[1:]]  # BOS is the same in every prompt, and far larger than the rest
        responses.append(np.abs(first[clean.matched] - second[corrupt.matched])[1:])
    potentials, positions = np.vstack(prompts), np.concatenate([np.arange(len(prompt)) for prompt in prompts])
    evoked = np.vstack(responses).mean(0) / np.maximum(potentials.std(0), 1e-12)
    return Claim(
        scores=evoked[layers],
        diagnostics={"variance_from_position": variance_between(potentials, positions).mean()},
    )


if __name__ == "__main__":
    run_as_script(__file__)
