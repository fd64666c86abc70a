"""Runs with nothing patched, keeping what each layer computed for interventions to resume from."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from truepatch.oracle.engine.fast.layers import (
    HeadValues,
    KeysValues,
    Stream,
    Window,
    attend,
    embed,
    neurons,
    project,
)
from truepatch.oracle.engine.fast.weights import Weights
from truepatch.oracle.engine.shared.architecture import normed
from truepatch.oracle.engine.shared.cost import PassCounter
from truepatch.oracle.engine.shared.interventions import Ablation
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.tasks.pair import Run, TokenizedPair, other_run


@dataclass(frozen=True)
class Layer:
    keys_values: KeysValues
    z: HeadValues
    attention: Stream
    mlp: Stream
    after_attention: Stream
    after_block: Stream
    neurons: Float[Tensor, "position intervention pair neuron"] | None


def run_unpatched(
    weights: Weights,
    stream: Stream,
    window: Window,
    past: list[KeysValues] | None,
    keeps_neurons: bool = False,
) -> list[Layer]:
    """Run every block on the embedded tokens."""
    layers = []
    for index, block in enumerate(weights.blocks):
        projections = project(weights, block, stream, len(stream))
        z, keys_values = attend(block, projections, window, past[index] if past else None)
        attention = block.output(z.flatten(-2))
        after_attention = stream + block.attention_outlet(attention)
        hidden = neurons(block, stream if weights.shape.parallel else after_attention)
        output = block.mlp_out(hidden)
        stream = after_attention + block.mlp_outlet(output)
        layers.append(
            Layer(
                keys_values, z, attention, output, after_attention, stream, hidden if keeps_neurons else None
            )
        )
    return layers


def run_whole(
    weights: Weights, prompts: Sequence[Sequence[int]], keeps_neurons: bool = False
) -> tuple[list[Layer], Int[Tensor, "position pair"]]:
    """Run the prompts from their first token on. Return each layer's values, and the positions."""
    tokens, positions = left_padded(prompts, [0] * len(prompts), weights.like.device)
    window = Window(weights, positions, positions[:0])
    return run_unpatched(weights, embed(weights, tokens, window), window, None, keeps_neurons), positions


def embed_whole(weights: Weights, prompts: Sequence[Sequence[int]]) -> Stream:
    tokens, positions = left_padded(prompts, [0] * len(prompts), weights.like.device)
    return embed(weights, tokens, Window(weights, positions, positions[:0]))


def last_logits(weights: Weights, ids: Sequence[int]) -> Float[Tensor, "vocab"]:
    """All logits after one prompt, for comparison with the model's own."""
    layers, _ = run_whole(weights, [ids])
    return weights.read_out(layers[-1].after_block[-1, 0, 0])


def predict(
    weights: Weights, last: Float[Tensor, "*intervention pair d_model"], passes: PassCounter, prompts: int
) -> Prediction:
    """Return the prediction from the final stream at the last token, and count its passes."""
    features = passes.count(normed(weights.final_norm, last), prompts)
    return Prediction(features, weights.unembedding.linear.weight, weights.unembedding.cap)


def left_padded(
    prompts: Sequence[Sequence[int]], starts: Sequence[int], device: torch.device
) -> tuple[Int[Tensor, "position pair"], Int[Tensor, "position pair"]]:
    """Tokens and positions of each prompt from its start on. Padding has position −1."""
    length = max(len(prompt) - start for prompt, start in zip(prompts, starts, strict=True))
    tokens, positions = [], []
    for prompt, start in zip(prompts, starts, strict=True):
        padding = length - (len(prompt) - start)
        tokens.append([prompt[0]] * padding + list(prompt[start:]))
        positions.append([-1] * padding + list(range(start, len(prompt))))
    return torch.tensor(tokens, device=device).T.contiguous(), torch.tensor(
        positions, device=device
    ).T.contiguous()


@dataclass(frozen=True)
class LayerCache:
    """One layer of the base run, in the window. The other run's values are aligned to it."""

    past: KeysValues
    z: HeadValues
    attention: Stream
    """All heads' output, before its outlet."""
    mlp: Stream
    other_z: HeadValues
    other_mlp: Stream
    z_change: HeadValues
    mlp_change: Stream
    after_attention: Stream
    after_block: Stream


class PairedRuns:
    """Tokens before a pair's first difference are computed once; the rest are the window.

    Prompts are padded on the left, so that all end together. An ablation takes the other run's place as
    what a gate moves a site toward, and the window is then the whole prompt.
    """

    keeps_neurons = False

    def __init__(
        self,
        weights: Weights,
        pairs: Sequence[TokenizedPair],
        base: Run,
        passes: PassCounter,
        ablation: Ablation | None = None,
        length: int | None = None,
    ) -> None:
        """`length` shortens the window, which must still hold every differing token that has a partner."""
        self.weights, self._passes = weights, passes
        device = weights.like.device
        base_layers, positions = run_whole(weights, [pair.ids(base) for pair in pairs], self.keeps_neurons)

        shared = [pair.shared for pair in pairs]
        tokens, other_positions = left_padded([pair.ids(other_run(base)) for pair in pairs], shared, device)
        in_prefix = (positions >= 0) & (positions < torch.tensor(shared, device=device))
        other_window = Window(weights, other_positions, positions.where(in_prefix, -1))
        prefix = [layer.keys_values for layer in base_layers]
        other_embedded = embed(weights, tokens, other_window)
        other_layers = run_unpatched(weights, other_embedded, other_window, prefix, self.keeps_neurons)

        self.base = self.predict(base_layers[-1].after_block[-1, 0])
        self.other = self.predict(other_layers[-1].after_block[-1, 0])

        if length is None:
            length = len(positions) if ablation else max(len(pair.ids(base)) - pair.shared for pair in pairs)
        self.window = Window(weights, positions[-length:], positions[:-length])
        self._partners = _partner_rows(pairs, base, length, len(tokens)).to(device)
        is_patched = ablation.covers(pairs, positions) if ablation else self._partners >= 0
        self.has_partner = is_patched.to(weights.like.dtype)[:, None, :, None]
        self.all_have_partners = bool(self.has_partner.all())
        self.layers = []
        ablated = ablation.at(self.window.positions[:, None], positions[-1]) if ablation else None
        for index, (layer, other) in enumerate(zip(base_layers, other_layers, strict=True)):
            if ablated:
                z, mlp = ablated[2 * index : 2 * index + 2]
            else:
                z, mlp = self._aligned(other.z), self._aligned(other.mlp)
            self.layers.append(self._cache(layer, z, mlp))
        self.neurons = [
            (layer.neurons[-length:].clone(), self._aligned(other.neurons))
            for layer, other in zip(base_layers, other_layers, strict=True)
            if layer.neurons is not None and other.neurons is not None
        ]
        """If they are kept: each layer's in the base run, and in the other."""

        base_tokens, _ = left_padded([pair.ids(base) for pair in pairs], [0] * len(pairs), device)
        self.embedded = embed(weights, base_tokens[-length:], self.window)
        toward = (
            ablated[-1]
            if ablation and ablated and ablation.embedding is not None
            else self._aligned(other_embedded)
        )
        self.embedding_change = (toward - self.embedded) * self.has_partner

    def block_input(self, layer: int) -> Stream:
        return self.layers[layer - 1].after_block if layer else self.embedded

    def mlp_input(self, layer: int) -> Stream:
        return self.block_input(layer) if self.weights.shape.parallel else self.layers[layer].after_attention

    def predict(self, last: Float[Tensor, "*intervention pair d_model"]) -> Prediction:
        return predict(self.weights, last, self._passes, last[..., 0].numel())

    def positions_read(self, layer: int) -> int:
        """Return how many positions of a block's output are read: of the last block's, only the last."""
        return 1 if layer == len(self.layers) - 1 else len(self.embedded)

    def z_of(self, layer: int, stream: Stream, queries: int) -> HeadValues:
        """Return z at the last `queries` positions, if the block's input were `stream`."""
        block = self.weights.blocks[layer]
        return attend(
            block, project(self.weights, block, stream, queries), self.window, self.layers[layer].past
        )[0]

    def attention_change(self, layer: int, shift: Stream) -> Stream:
        """Return the stream's change at its last positions, when `shift` is added to the heads' output."""
        outlet = self.weights.blocks[layer].attention_outlet
        return outlet.change(self.layers[layer].attention[-len(shift) :], shift)

    def mlp_change(self, layer: int, shift: Stream) -> Stream:
        """Return the stream's change at its last positions, when `shift` is added to the MLP's output."""
        return self.weights.blocks[layer].mlp_outlet.change(self.layers[layer].mlp[-len(shift) :], shift)

    def lone_changes(self, stage: int) -> Float[Tensor, "position site pair d_model"]:
        """Return the stream's change when each head (stage 2l) or the MLP (2l + 1) is patched alone."""
        layer, is_mlp = divmod(stage, 2)
        if is_mlp:
            return self.mlp_change(layer, self.layers[layer].mlp_change)
        by_head = torch.einsum("sphd,hdm->shpm", self.layers[layer].z_change[:, 0], self.weights.w_o(layer))
        return self.attention_change(layer, by_head)

    def _aligned(self, other: Tensor) -> Tensor:
        columns = torch.arange(self._partners.shape[1], device=other.device)
        return other[:, 0][self._partners, columns][:, None]

    def _cache(self, base: Layer, other_z: HeadValues, other_mlp: Stream) -> LayerCache:
        length = len(self._partners)
        z, mlp = base.z[-length:].clone(), base.mlp[-length:].clone()
        return LayerCache(
            past=base.keys_values.first(len(base.z) - length),
            z=z,
            attention=base.attention[-length:].clone(),
            mlp=mlp,
            other_z=other_z,
            other_mlp=other_mlp,
            z_change=(other_z - z) * self.has_partner[..., None],
            mlp_change=(other_mlp - mlp) * self.has_partner,
            after_attention=base.after_attention[-length:].clone(),
            after_block=base.after_block[-length:].clone(),
        )


def _partner_rows(
    pairs: Sequence[TokenizedPair], base: Run, length: int, other_length: int
) -> Int[Tensor, "position pair"]:
    """For each row of the base run's window, its partner's row in the other run's, or −1."""
    rows = torch.full((length, len(pairs)), -1)
    for column, pair in enumerate(pairs):
        shift, other_shift = length - len(pair.ids(base)), other_length - len(pair.ids(other_run(base)))
        shared = pair.shared
        for position, partner in pair.partners(base).items():
            if position >= shared:
                rows[position + shift, column] = partner + other_shift
    return rows
