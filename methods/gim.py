"""GIM (gradient interaction modifications): attribution patching under a changed backward pass.

    score(site) = (a_corrupt − a_clean) · g(a) / −gap,  taken on the clean run

g is the gradient under the authors' three rules. Each norm's scale is held constant. A softmax passes the
gradient back as it would at `temperature` times its own, which sees past a saturated pattern. And a product
gives each factor half: so values get ½, queries and keys ¼, and each input of a gated MLP ½.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.backward_rules import rerouted
from truepatch.methods.parts.requirements import require_fast_path, require_positive
from truepatch.methods.parts.wiring import on_edges
from truepatch.oracle.engine.fast.weights import BlockWeights, Weights
from truepatch.oracle.engine.shared.architecture import Norm


@method(
    family="gradient",
    citation="Edin et al. 2025, arXiv 2505.17630",
    tracks=("nodes", "edges"),
    fidelity="published",
)
def gim(subject: Subject, temperature: float = 2.0) -> Claim:
    require_positive(temperature=temperature)
    model = copy(model_of(subject))
    model.weights = _with_rules(require_fast_path(subject))
    ruled = Subject(model, subject.pairs, (), subject.rng, "edges" if on_edges(subject) else "nodes")
    estimate = ruled.attribution if on_edges(subject) else ruled.gradient
    with _TemperedSoftmax(temperature):
        return Claim(scores=estimate(at=ruled.gates(0.0), base="clean"))


def _with_rules(weights: Weights) -> Weights:
    def frozen(norm: Norm | None, share: float = 1.0) -> Norm | None:
        """It passes back that share of the gradient, and stands in for a missing norm if it must."""

        def apply(x: Tensor) -> Tensor:
            if norm is not None:
                x = norm.shares(x, x.detach()) + (0 if norm.bias is None else norm.bias)
            return x.detach().lerp(x, share)

        if norm is None:
            return None if share == 1 else Norm("", apply, weights.like, None, centres=False, eps=0)
        return replace(norm, module=apply)

    def ruled(block: BlockWeights) -> BlockWeights:
        return replace(
            block,
            attention_norm=frozen(block.attention_norm, 0.5),  # the softmax halves the scores' share again
            query_norm=frozen(block.query_norm),
            key_norm=frozen(block.key_norm),
            attention_outlet=replace(block.attention_outlet, norm=frozen(block.attention_outlet.norm)),
            mlp_norm=frozen(block.mlp_norm, 0.5 if block.is_gated else 1),
            mlp_outlet=replace(block.mlp_outlet, norm=frozen(block.mlp_outlet.norm)),
        )

    return replace(weights, blocks=tuple(map(ruled, weights.blocks)), final_norm=frozen(weights.final_norm))


class _TemperedSoftmax(TorchFunctionMode):
    def __init__(self, temperature: float) -> None:
        super().__init__()
        self._temperature = temperature

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        return rerouted(self._rule, result.detach(), args[0]) if func is Tensor.softmax else result

    def _rule(self, gradient: Tensor, scores: Tensor) -> Sequence[Tensor]:
        pattern = (scores / self._temperature).softmax(-1)
        return [pattern * (gradient - (gradient * pattern).sum(-1, keepdim=True)) / 2]


if __name__ == "__main__":
    run_as_script(__file__)
