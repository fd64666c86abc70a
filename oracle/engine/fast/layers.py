"""A block's arithmetic, on a window of trailing positions that attends to a cached past.

Tensors are laid out [position, intervention, pair, …]. With position first, both attention products
are strided views for the batched matrix multiply, so queries, keys and values are not copied, and
neither is the past that all interventions on a pair share.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from truepatch.oracle.engine.fast.weights import BlockWeights, Weights
from truepatch.oracle.engine.shared.architecture import Norm, Vectors, normed, soft_capped

Stream = Float[Tensor, "position intervention pair d_model"]
HeadValues = Float[Tensor, "position intervention pair head d_head"]
Rotation = tuple[Float[Tensor, "... 1 width"], Float[Tensor, "... 1 width"]] | None
"""cos and sin for the leading dimensions of each head."""


@dataclass(frozen=True)
class KeysValues:
    """One layer's keys and values. `origin` has been subtracted from the keys.

    That shifts all of a query's scores alike, so softmax is unchanged; but it removes the constant
    that takes Pythia's scores to 1e5, where float32 cannot resolve their differences.
    """

    keys: Float[Tensor, "position pair group d_head"]
    values: Float[Tensor, "position pair group d_head"]
    origin: Float[Tensor, "pair group d_head"]

    def first(self, length: int) -> "KeysValues":
        return KeysValues(self.keys[:length], self.values[:length], self.origin)

    def of_groups(self, groups: slice | np.ndarray) -> "KeysValues":
        return KeysValues(self.keys[:, :, groups], self.values[:, :, groups], self.origin[:, groups])

    def of_pairs(self, pairs: Int[Tensor, "pair"]) -> "KeysValues":
        return KeysValues(
            self.keys.index_select(1, pairs), self.values.index_select(1, pairs), self.origin[pairs]
        )


class Window:
    """Where the positions being computed lie in their prompts, and which keys each may see."""

    def __init__(
        self, weights: Weights, positions: Int[Tensor, "position pair"], past: Int[Tensor, "past pair"]
    ) -> None:
        """A negative position is padding. It sees itself, so that it stays finite, and nothing sees it."""
        self.positions, keys = positions.clamp(min=0), torch.cat([past, positions]).T
        itself = torch.eye(keys.shape[1], dtype=torch.bool, device=keys.device)[len(past) :, None]
        behind = positions[..., None] - keys
        is_earlier = (keys >= 0) & (behind > 0)
        self._hidden = {
            reach: ~(itself | (is_earlier if reach is None else is_earlier & (behind < reach)))
            for reach in {block.sliding_window for block in weights.blocks}
        }
        self._rotations = {
            rotary: rotary(weights.like, self.positions)
            for rotary in {block.rotary for block in weights.blocks}
            if rotary
        }

    def of_pairs(self, pairs: Int[Tensor, "pair"]) -> "Window":
        picked = copy(self)
        picked.positions = self.positions[:, pairs]
        picked._hidden = {reach: hidden[:, pairs] for reach, hidden in self._hidden.items()}
        picked._rotations = {
            key: (cos[:, pairs], sin[:, pairs]) for key, (cos, sin) in self._rotations.items()
        }
        return picked

    def hidden(self, block: BlockWeights, queries: int) -> Bool[Tensor, "position 1 pair 1 1 key"]:
        return self._hidden[block.sliding_window][-queries:, None, :, None, None]

    def rotation(self, block: BlockWeights, length: int) -> Rotation:
        """For the window's last positions."""
        return self._rotation(block, lambda part: part[-length:, None, :, None])

    def rotation_at(
        self, block: BlockWeights, position: Int[Tensor, "row"], pair: Int[Tensor, "row"]
    ) -> Rotation:
        return self._rotation(block, lambda part: part[position, pair, None])

    def _rotation(self, block: BlockWeights, pick: Callable[[Tensor], Tensor]) -> Rotation:
        if block.rotary is None:
            return None
        cos, sin = self._rotations[block.rotary]
        return pick(cos), pick(sin)


def embed(weights: Weights, tokens: Int[Tensor, "position pair"], window: Window) -> Stream:
    stream = weights.embedding(tokens)
    if weights.position_embedding is not None:
        stream = stream + weights.position_embedding[window.positions]
    return stream[:, None]


def by_head(
    weights: Weights, projected: Tensor, norm: Norm | None = None
) -> Float[Tensor, "... head d_head"]:
    """Split a projection, after its `norm` if that spans heads: no later step then mixes the heads."""
    if norm is not None and norm.spans_heads(weights.shape.d_head):
        projected = norm(projected)
    return torch.unflatten(projected, -1, (-1, weights.shape.d_head))


def turned(x: Float[Tensor, "... head d_head"], norm: Norm | None, rotation: Rotation) -> Tensor:
    """Queries or keys from `by_head`, under a norm of each head and their rotary embedding."""
    if norm is not None and not norm.spans_heads(x.shape[-1]):
        x = norm(x)
    return x if rotation is None else _rotated(x, *rotation)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    width = cos.shape[-1]
    swapped = torch.cat([-x[..., width // 2 : width], x[..., : width // 2]], dim=-1)
    rotated = torch.addcmul(x[..., :width] * cos, swapped, sin)
    return rotated if width == x.shape[-1] else torch.cat([rotated, x[..., width:]], dim=-1)


Projections = tuple[HeadValues, HeadValues, HeadValues]
"""Queries at a window's last positions, and keys and values at all; not yet `turned`."""


def project(weights: Weights, block: BlockWeights, stream: Stream, queries: int) -> Projections:
    x = normed(block.attention_norm, stream)
    return (
        by_head(weights, block.query(x[-queries:]), block.query_norm),
        by_head(weights, block.key(x), block.key_norm),
        by_head(weights, block.value(x)),
    )


def attend(
    block: BlockWeights,
    projections: Projections,
    window: Window,
    past: KeysValues | None,
    edit: Callable[[Tensor], Tensor] | None = None,
) -> tuple[HeadValues, KeysValues]:
    """Each head's z, and the first intervention's keys and values. `edit` may replace the pattern."""
    query, keys, values = projections
    query = turned(query, block.query_norm, window.rotation(block, len(query)))
    keys = turned(keys, block.key_norm, window.rotation(block, len(keys)))
    if past is None:
        origin = keys[-1, 0] * (block.score_cap is None)  # a cap is not blind to a shift
        past = KeysValues(keys[:0, 0], values[:0, 0], origin)
    keys = keys - past.origin
    return mix(block, query, keys, values, window, past, edit), KeysValues(
        keys[:, 0], values[:, 0], past.origin
    )


def mix(
    block: BlockWeights,
    query: HeadValues,
    keys: HeadValues,
    values: HeadValues,
    window: Window,
    past: KeysValues,
    edit: Callable[[Tensor], Tensor] | None = None,
) -> HeadValues:
    """z at the window's last positions, which `query` covers. `keys` have had the origin subtracted."""
    hidden = window.hidden(block, len(query))
    query = query.unflatten(3, (keys.shape[3], -1))  # r query heads share each group g's keys
    scores = torch.cat(
        [
            torch.einsum("sipgrd,tpgd->sipgrt", query, past.keys),
            torch.einsum("sipgrd,tipgd->sipgrt", query, keys),
        ],
        dim=-1,
    )
    scores = soft_capped(scores.mul_(block.score_scale), block.score_cap)
    pattern = scores.masked_fill_(hidden, -torch.inf).softmax(-1)
    pattern = edit(pattern) if edit else pattern
    on_past, on_window = pattern.split([len(past.keys), len(keys)], dim=-1)
    z = torch.einsum("sipgrt,tpgd->sipgrd", on_past, past.values).contiguous()
    z += torch.einsum("sipgrt,tipgd->sipgrd", on_window, values)
    return z.flatten(3, 4)


def written(block: BlockWeights, z: Float[Tensor, "... head d_head"]) -> Vectors:
    """What attention adds to the stream."""
    return block.attention_outlet(block.output(z.flatten(-2)))


def mlp(block: BlockWeights, stream: Vectors) -> Vectors:
    """The site's value, which has yet to pass the block's `mlp_outlet`."""
    return block.mlp_out(neurons(block, stream))


def neurons(block: BlockWeights, stream: Vectors) -> Float[Tensor, "... d_mlp"]:
    x = normed(block.mlp_norm, stream)
    if block.mlp_gate is None:
        return block.mlp_in(x, block.activation)
    return block.mlp_gate(x, block.activation) * block.mlp_in(x)
