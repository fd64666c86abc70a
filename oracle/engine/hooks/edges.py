"""The hooks path for gated edges, through TransformerLens's separate inputs for each receiver."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.base.errors import UnsupportedModelError
from truepatch.oracle.engine.hooks.runs import (
    INPUT_HOOK,
    LOGITS_HOOK,
    Hook,
    HookedRuns,
    has_spanning_norm,
    head_hook,
    mlp_hook,
    node_hooks,
    recording,
)
from truepatch.oracle.engine.shared.architecture import Architecture, Outlet, normed
from truepatch.oracle.engine.shared.interventions import Ablation
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.records.tracks.edges import Graph
from truepatch.tasks.pair import Run, TokenizedPair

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
            raise UnsupportedModelError(
                "TransformerLens cannot give its receivers separate inputs, so it has no edges"
            ) from error
        yield
    finally:
        bridge.set_use_split_qkv_input(False)
        bridge.set_use_hook_mlp_in(False)


def own_norms(bridge: Any, architecture: Architecture) -> Iterator[Hook]:
    """Yield hooks that keep a norm which spans heads from mixing their separate inputs.

    Each head takes its part of the normed projection of its own input. They go after the receivers' hooks.
    """
    inputs: dict[str, Tensor] = {}

    def from_own_input(layer: int, port: str) -> Callable[..., Tensor]:
        parts = bridge.blocks[layer].attn.submodules
        projection, norm = parts[port].original_component, parts[f"{port}_norm"].original_component

        def apply(mixed: Tensor, hook: Any) -> Tensor:
            x = normed(architecture.blocks[layer].attention_norm, inputs.pop(receiver_hook(layer, port)))
            every: Tensor = norm(projection(x)).unflatten(-1, (x.shape[2], -1))
            return every.diagonal(dim1=2, dim2=3).mT.reshape_as(mixed)

        return apply

    for layer, block in enumerate(bridge.blocks):
        for port in (port for port in "qk" if has_spanning_norm(block.attn, port)):
            yield from recording([receiver_hook(layer, port)], inputs)
            yield f"blocks.{layer}.attn.{port}_norm.hook_out", from_own_input(layer, port)


@dataclass(frozen=True)
class _Sent:
    """The embedding, a layer's heads or an MLP, in one run."""

    toward_other: BySender
    output: Float[Tensor, "... position 1 d_model"] | None
    """Their sum, if a norm follows it."""
    outlet: Outlet


class HookedEdges(HookedRuns):
    def __init__(
        self,
        bridge: Any,
        architecture: Architecture,
        pairs: Sequence[TokenizedPair],
        base: Run,
        graph: Graph,
        ablation: Ablation | None = None,
    ) -> None:
        self.graph, self._architecture, names = graph, architecture, [INPUT_HOOK, *node_hooks(bridge)]
        super().__init__(bridge, pairs, base, [*names[1:], INPUT_HOOK], ablation)
        unpatched: dict[str, Tensor] = {}
        self._predict(1, recording(names, unpatched))
        self._differences = torch.cat(
            [self._sent(name, unpatched[name][None]).toward_other for name in names], -2
        )

    def run(self, gates: Float[Tensor, "intervention pair edge"], probes: Tensor | None = None) -> Prediction:
        """As `FastEdges.run`."""
        return self.run_by_token(gates[:, :, None], None if probes is None else probes[:, :, None])

    def run_by_token(
        self, gates: Float[Tensor, "intervention pair position edge"], probes: Tensor | None = None
    ) -> Prediction:
        with separate_inputs(self._bridge):
            return self._predict(len(gates), self._hooks(gates, probes))

    def _sent(self, name: str, live: Tensor) -> _Sent:
        layer, change = int(name.split(".")[1]), self._other[name] - live
        block, has_partner = self._architecture.blocks[layer], self._has_partner[..., None, None]
        if name != head_hook(layer):
            outlet = Outlet() if name == INPUT_HOOK else block.mlp_outlet
            return _Sent(change[..., None, :] * has_partner, live[..., None, :], outlet)
        by_head = torch.einsum("...hd,hdm->...hm", change, self._architecture.w_o(layer))
        output = block.output(live.flatten(-2))[..., None, :] if block.attention_outlet.norm else None
        return _Sent(by_head * has_partner, output, block.attention_outlet)

    def _hooks(self, gates: Tensor, probes: Tensor | None) -> Iterator[Hook]:
        graph, sent = self.graph, list[_Sent]()

        def sending(name: str) -> Hook:
            return name, lambda live, hook: sent.append(self._sent(name, live.unflatten(0, (len(gates), -1))))

        def receiving(number: int, rows: slice) -> Callable[..., Tensor]:
            stage = graph.stages[number]

            def weighted(weights: Tensor, by_sender: BySender, start: int) -> Tensor:
                weighting = torch.unflatten(weights[..., stage.span], -1, stage.shape)[..., rows, :]
                return weighting[..., start : start + by_sender.shape[-2]] @ by_sender

            def apply(live: Tensor, hook: Any) -> Tensor:
                start, parts = 0, sent[: number + 1 - number % 2 * graph.parallel]
                if self._architecture.has_plain_outlets:
                    parts = [_Sent(torch.cat([part.toward_other for part in parts], dim=-2), None, Outlet())]
                for part in parts:
                    shift, stop = (
                        weighted(gates, part.toward_other, start),
                        start + part.toward_other.shape[-2],
                    )
                    if probes is not None:
                        shift = shift + weighted(probes, self._differences[..., start:stop, :], start)
                    change = part.outlet.change(shift if part.output is None else part.output, shift)
                    live, start = live + change.reshape(live.shape), stop
                return live

            return apply

        yield sending(INPUT_HOOK)
        ends = (0, graph.n_heads, graph.n_heads + graph.n_groups, None)
        for layer in range(graph.n_layers):
            for port, start, end in zip("qkv", ends, ends[1:], strict=False):
                yield receiver_hook(layer, port), receiving(2 * layer, slice(start, end))
            yield sending(head_hook(layer))
            yield receiver_hook(layer, "mlp"), receiving(2 * layer + 1, slice(None))
            yield sending(mlp_hook(self._bridge, layer))
        yield LOGITS_HOOK, receiving(2 * graph.n_layers, slice(None))
        yield from own_norms(self._bridge, self._architecture)
