"""Guided backpropagation: the vanilla gradient, with only positive signals sent back through active neurons.

    at an MLP's activation:  gradient ← max(gradient, 0) × [input > 0]

The paper's ReLU is here the model's own activation, and attention and norms keep their gradients.

The check is the cascading randomisation of Adebayo et al. 2018 (arXiv 1810.03292): the weight matrices of
the last k blocks are redrawn, and `similarity_with_k_random` is the Spearman correlation of the scores
with the trained model's. A map that stays near 1 does not describe what the model has learned.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from scipy.stats import spearmanr
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.backward_rules import activations
from truepatch.methods.parts.saliency import brightness, mean_over_pairs


@method(family="saliency", citation="Springenberg et al. 2015, arXiv 1412.6806", fidelity="adapted")
def guided_backprop(subject: Subject) -> Claim:
    blocks = list(subject.bridge.blocks)
    rules = [(step.inputs[0], _guide) for step in activations(model_of(subject).architecture)]

    def saliency() -> Tensor:
        return mean_over_pairs(subject, lambda prompts: brightness(prompts.trace(rules=rules).gradients))

    scores, diagnostics = saliency(), {}
    for count in sorted({1, (len(blocks) + 1) // 2, len(blocks)}):
        with _randomised(blocks[-count:]):
            diagnostics[f"similarity_with_{count}_random"] = spearmanr(scores, saliency()).statistic
    return Claim(scores=scores, diagnostics=diagnostics)


def _guide(before: Tensor, hook: Any) -> None:
    is_active = before > 0
    before.register_hook(lambda gradient: gradient.clamp(min=0) * is_active)


@contextmanager
def _randomised(blocks: Iterable[torch.nn.Module]) -> Iterator[None]:
    """Each matrix is normal noise of its own size, for a while. The trained values are never written to."""
    trained = [
        (parameter, parameter.data)
        for block in blocks
        for parameter in block.parameters()
        if parameter.ndim > 1
    ]
    try:
        for matrix, values in trained:
            matrix.data = torch.randn(values.shape).to(values) * values.std()
        yield
    finally:
        for matrix, values in trained:
            matrix.data = values


if __name__ == "__main__":
    run_as_script(__file__)
