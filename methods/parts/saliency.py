"""What saliency methods share: the sites' activations on one input, and the metric's gradient in them.

The input is a prompt's token embeddings. A head's activation is its z, and an MLP's is its output.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch import Skip, Subject
from truepatch.methods.harness.subject import model_of
from truepatch.oracle.engine.hooks.runs import (
    Hook,
    hooked_logits,
    hooked_metric,
    neuron_hook,
    node_hooks,
    recording,
)
from truepatch.oracle.engine.shared.precision import at_least_float32
from truepatch.tasks.pair import Run, TokenizedPair

Embedded = Float[Tensor, "pair position d_model"]
Nodes = Sequence[Float[Tensor, "pair position site width"]]
"""Each layer's heads, and then its MLP."""
EMBEDDING = "embed.hook_out"

_TOKENS_PER_BATCH = 256


@dataclass(frozen=True)
class SiteGradients:
    metric: Float[Tensor, "pair"]
    values: Nodes
    gradients: Nodes
    """Zero on the padding, which is on the right."""
    embedded: Embedded
    embedded_gradient: Embedded


@dataclass(frozen=True)
class Prompts:
    """A batch of them."""

    bridge: Any
    pairs: Sequence[TokenizedPair]
    run: Run = "clean"

    @property
    def ids(self) -> list[tuple[int, ...]]:
        return [pair.ids(self.run) for pair in self.pairs]

    def embed(self, prompts: Sequence[Sequence[int]]) -> Embedded:
        """Padded with BOS to this batch's length."""
        length = max(map(len, self.ids))
        padded = [[*ids, *[self.ids[0][0]] * (length - len(ids))] for ids in prompts]
        embedded: Tensor = self.bridge.embed(torch.tensor(padded, device=self.bridge.cfg.device))
        return embedded

    @torch.no_grad()
    def record(self, names: Sequence[str], embedded: Embedded | None = None) -> dict[str, Tensor]:
        seen: dict[str, Tensor] = {}
        given: Hook = (EMBEDDING, lambda value, hook: embedded)
        if present := [name for name in names if name in self.bridge.hook_dict]:
            hooked_logits(self.bridge, self.ids, [given, *recording(present, seen)])
        if missing := [name for name in names if name not in seen]:
            raise Skip(f"it needs {missing[0]}, which TransformerLens does not give on this model")
        return seen

    @torch.enable_grad()
    def trace(
        self, embedded: Embedded | None = None, rules: Sequence[Hook] = (), names: Sequence[str] = ()
    ) -> SiteGradients:
        """By default on the prompts themselves, and at the nodes. `rules` may change the backward pass."""
        leaf = (self.embed(self.ids) if embedded is None else embedded).detach().requires_grad_()
        names, seen = names or node_hooks(self.bridge), dict[str, Tensor]()
        # hook_z is given a reshaped view, which is part of the graph only if the hook returns it.
        keeping = [(name, lambda value, hook, name=name: seen.setdefault(name, value)) for name in names]
        hooks = [(EMBEDDING, lambda value, hook: leaf), *rules, *keeping]
        try:
            metric = hooked_metric(self.bridge, self.pairs, self.run, hooks)
        except ValueError as error:  # on OPT with its norms last, it gives a norm's output back flattened
            raise Skip(f"TransformerLens cannot run this model with a step replaced: {error}") from error
        values = [seen[name] for name in names]
        first, *gradients = torch.autograd.grad(metric.sum(), [leaf, *values])
        return SiteGradients(metric.detach(), as_nodes(values), as_nodes(gradients), leaf.detach(), first)


def batches(subject: Subject, run: Run = "clean") -> Iterator[Prompts]:
    """Shortest first, so that there is little padding."""
    pairs = sorted(subject.pairs, key=lambda pair: len(pair.ids(run)))
    size = max(1, _TOKENS_PER_BATCH // len(pairs[-1].ids(run)))
    for start in range(0, len(pairs), size):
        yield Prompts(model_of(subject).hooked("nodes"), pairs[start : start + size], run)


def mean_over_pairs(
    subject: Subject, explain: Callable[[Prompts], Float[Tensor, "pair ..."]], run: Run = "clean"
) -> Tensor:
    return torch.cat([at_least_float32(explain(prompts)).cpu() for prompts in batches(subject, run)]).mean(0)


def as_nodes(tensors: Sequence[Tensor]) -> Nodes:
    return [values.detach() if values.ndim == 4 else values.detach()[:, :, None] for values in tensors]


def dot(first: Nodes, second: Nodes) -> Float[Tensor, "pair site"]:
    """Over each site's positions and channels."""
    return torch.cat([(a * b).sum((1, 3)) for a, b in zip(first, second, strict=True)], dim=1)


def aligned_changes(pairs: Sequence[TokenizedPair], clean: Nodes, corrupt: Nodes) -> Nodes:
    """clean − corrupt at the corrupt prompt's positions, and 0 where a token has no partner."""
    changes = [torch.zeros_like(values) for values in corrupt]
    for change, of_clean, of_corrupt in zip(changes, clean, corrupt, strict=True):
        for row, pair in enumerate(pairs):
            source, target = map(list, zip(*pair.alignment, strict=True))
            change[row, target] = of_clean[row, source] - of_corrupt[row, target]
    return changes


def neuron_hooks(bridge: Any) -> list[str]:
    """To `as_nodes`, a layer's neurons are the channels of one site."""
    return [*map(neuron_hook, range(bridge.cfg.n_layers))]


def difference(first: Nodes, second: Nodes) -> Nodes:
    return [a - b for a, b in zip(first, second, strict=True)]


def brightness(gradients: Nodes) -> Float[Tensor, "pair site"]:
    """Σ over positions of the largest |gradient| among a site's channels, as for a pixel's colours."""
    return torch.cat([gradient.abs().amax(3).sum(1) for gradient in gradients], dim=1)


def trapezoid(
    start: SiteGradients, end: SiteGradients
) -> tuple[Float[Tensor, "pair site"], Float[Tensor, "pair"]]:
    """One step of the integral of conductance: for each site, and for the whole input.

        conductance(site) = ∫ ∂metric/∂a · da,  along the straight path of the input from a baseline

    It is the part of the input's integrated gradients that flows through the site (Dhamdhere, Sundararajan
    and Yan 2019, arXiv 1805.12233).
    """
    step = difference(end.values, start.values)
    whole = (start.embedded_gradient + end.embedded_gradient) * (end.embedded - start.embedded)
    return (dot(start.gradients, step) + dot(end.gradients, step)) / 2, whole.sum((1, 2)) / 2
