"""The hooks path for gated edges, through TransformerLens's separate inputs for each receiver."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.base.errors import TruepatchError
from truepatch.oracle.core.graph import Graph
from truepatch.oracle.engine.hooks.runs import Hook, HookedRuns, head_hook, mlp_hook, node_hooks, recording
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.tasks.pair import Run, TokenizedPair

INPUT_HOOK, LOGITS_HOOK = "blocks.0.hook_in", "ln_final.hook_in"

_SUM_TOLERANCE = 1e-3

BySender = Float[Tensor, "... position sender d_model"]


def receiver_hook(layer: int, port: str) -> str:
    """The input before its norm: [prompt, position, head or group, d_model], with no head axis for an MLP."""
    return f"blocks.{layer}.hook_mlp_in" if port == "mlp" else f"blocks.{layer}.attn.hook_{port}_input"


@contextmanager
def separate_inputs(bridge: Any) -> Iterator[None]:
    """Without these flags the receivers' hooks never fire. With them every pass is slower."""
    try:
        try:
            bridge.set_use_split_qkv_input(True)
            bridge.set_use_hook_mlp_in(True)
        except NotImplementedError as error:
            raise TruepatchError(
                "TransformerLens cannot give this model's receivers separate inputs, so it has no edges. "
                "Use --track nodes."
            ) from error
        yield
    finally:
        bridge.set_use_split_qkv_input(False)
        bridge.set_use_hook_mlp_in(False)


def written(bridge: Any, name: str, value: Tensor) -> BySender:
    """What the senders at the hook `name` add to the stream."""
    layer = int(name.split(".")[1])
    if name == head_hook(layer):
        return torch.einsum("...hd,hdm->...hm", value, bridge.blocks[layer].attn.W_O)
    return value[..., None, :]


class HookedEdges(HookedRuns):
    def __init__(self, bridge: Any, pairs: Sequence[TokenizedPair], base: Run, graph: Graph) -> None:
        self.graph, names = graph, [INPUT_HOOK, *node_hooks(graph.n_layers)]
        super().__init__(bridge, pairs, base, [*names, LOGITS_HOOK])
        unpatched: dict[str, Tensor] = {}
        self._predict(1, recording([*names, LOGITS_HOOK], unpatched))
        self._differences = torch.cat(
            [self._toward_other(name, unpatched[name][None]) for name in names], dim=-2
        )
        total = self._toward_other(INPUT_HOOK, unpatched[LOGITS_HOOK][None], LOGITS_HOOK)[..., 0, :]
        if (self._differences.sum(-2) - total).norm() > _SUM_TOLERANCE * unpatched[LOGITS_HOOK].norm():
            raise TruepatchError(
                "This model's stream is not the sum of its heads and MLPs (it may normalise or scale their "
                "outputs), so it has no edges. Use --track nodes."
            )

    def run(self, gates: Float[Tensor, "intervention pair edge"], probes: Tensor | None = None) -> Prediction:
        """As `FastEdges.run`."""
        with separate_inputs(self._bridge):
            return self._predict(len(gates), self._hooks(gates, probes))

    def _toward_other(self, name: str, live: Tensor, other: str | None = None) -> BySender:
        return (
            written(self._bridge, name, self._other[other or name] - live)
            * self._has_partner[..., None, None]
        )

    def _hooks(self, gates: Tensor, probes: Tensor | None) -> Iterator[Hook]:
        graph, sent = self.graph, list[Tensor]()

        def sending(name: str) -> Hook:
            return name, lambda live, hook: sent.append(
                self._toward_other(name, live.unflatten(0, (len(gates), -1)))
            )

        def receiving(number: int, rows: slice) -> Callable[..., Tensor]:
            stage = graph.stages[number]

            def weighted(weights: Tensor, by_sender: BySender) -> Tensor:
                weighting = torch.unflatten(weights[..., stage.span], -1, stage.shape)[:, :, None, rows]
                return (weighting @ by_sender[..., : stage.n_senders, :]).flatten(0, 1)

            def apply(live: Tensor, hook: Any) -> Tensor:
                shift = weighted(gates, torch.cat(sent, dim=-2))
                if probes is not None:
                    shift = shift + weighted(probes, self._differences)
                return live + shift.view_as(live)

            return apply

        yield sending(INPUT_HOOK)
        ends = (0, graph.n_heads, graph.n_heads + graph.n_groups, None)
        for layer in range(graph.n_layers):
            for port, start, end in zip("qkv", ends, ends[1:], strict=False):
                yield receiver_hook(layer, port), receiving(2 * layer, slice(start, end))
            yield sending(head_hook(layer))
            yield receiver_hook(layer, "mlp"), receiving(2 * layer + 1, slice(None))
            yield sending(mlp_hook(layer))
        yield LOGITS_HOOK, receiving(2 * graph.n_layers, slice(None))
