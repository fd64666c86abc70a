"""A transformer's arithmetic, on a window of trailing positions that attends to a cached past.

Tensors are laid out [position, intervention, pair, …]. With position first, both attention products
are strided views for the batched matrix multiply, so queries, keys and values are not copied, and
neither is the past that all interventions on a pair share.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from truepatch.oracle.engine.fast.weights import Block, Weights

Stream = Float[Tensor, "position intervention pair d_model"]
HeadValues = Float[Tensor, "position intervention pair head d_head"]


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


class Window:
    """Where the positions being computed lie in their prompts, and which keys each may see."""

    def __init__(
        self,
        weights: Weights,
        positions: Int[Tensor, "position pair"],
        past_visible: Bool[Tensor, "past pair"],
    ) -> None:
        """A negative position is padding. It sees itself, so that it stays finite, and nothing sees it."""
        length = len(positions)
        itself = torch.eye(length, dtype=torch.bool, device=positions.device)[:, None, :]
        earlier = (positions.T >= 0) & (positions[..., None] > positions.T)
        visible = torch.cat([past_visible.T.expand(length, -1, -1), earlier | itself], dim=-1)
        self.hidden: Bool[Tensor, "position 1 pair 1 1 key"] = ~visible[:, None, :, None, None, :]
        self.positions = positions.clamp(min=0)
        self._rotation = weights.rotary(weights.embedding, self.positions) if weights.rotary else None

    def rotate(self, x: HeadValues) -> HeadValues:
        """Rotary embedding of the leading dimensions of `x`, which covers the window's last positions."""
        if self._rotation is None:
            return x
        return _rotated(x, *(part[-len(x) :, None, :, None, :] for part in self._rotation))

    def rotate_rows(
        self, x: Float[Tensor, "row head d_head"], position: Int[Tensor, "row"], pair: Int[Tensor, "row"]
    ) -> Float[Tensor, "row head d_head"]:
        """The same for rows picked from the window."""
        if self._rotation is None:
            return x
        return _rotated(x, *(part[position, pair, None] for part in self._rotation))


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    width = cos.shape[-1]
    turned = torch.cat([-x[..., width // 2 : width], x[..., : width // 2]], dim=-1)
    return torch.cat([torch.addcmul(x[..., :width] * cos, turned, sin), x[..., width:]], dim=-1)


def embed(weights: Weights, tokens: Int[Tensor, "position pair"], window: Window) -> Stream:
    stream = weights.embedding[tokens]
    if weights.position_embedding is not None:
        stream = stream + weights.position_embedding[window.positions]
    return stream[:, None]


def project(
    weights: Weights, block: Block, stream: Stream, window: Window, queries: int
) -> tuple[HeadValues, HeadValues, HeadValues]:
    """Queries at the last `queries` positions, and keys and values at all."""
    normed = block.attention_norm(stream)
    by_head = (-1, weights.d_head)
    query = window.rotate(block.query(normed[-queries:]).unflatten(-1, by_head))
    keys = window.rotate(block.key(normed).unflatten(-1, by_head))
    return query, keys, block.value(normed).unflatten(-1, by_head)


def attend(
    weights: Weights, block: Block, stream: Stream, window: Window, past: KeysValues | None, queries: int
) -> tuple[HeadValues, KeysValues]:
    """Each head's z at the last `queries` positions, and the first intervention's keys and values."""
    query, keys, values = project(weights, block, stream, window, queries)
    if past is None:
        past = KeysValues(keys[:0, 0], values[:0, 0], origin=keys[-1, 0])
    keys = keys - past.origin
    return mix(weights, query, keys, values, window, past), KeysValues(keys[:, 0], values[:, 0], past.origin)


def mix(
    weights: Weights,
    query: HeadValues,
    keys: HeadValues,
    values: HeadValues,
    window: Window,
    past: KeysValues,
) -> HeadValues:
    """z at the window's last positions, which `query` covers. `keys` have had the origin subtracted."""
    queries = len(query)
    query = query.unflatten(3, (keys.shape[3], -1))  # r query heads share each group g's keys
    scores = torch.cat(
        [
            torch.einsum("sipgrd,tpgd->sipgrt", query, past.keys),
            torch.einsum("sipgrd,tipgd->sipgrt", query, keys),
        ],
        dim=-1,
    )
    pattern = scores.mul_(weights.d_head**-0.5).masked_fill_(window.hidden[-queries:], -torch.inf).softmax(-1)
    on_past, on_window = pattern.split([len(past.keys), len(keys)], dim=-1)
    z = torch.einsum("sipgrt,tpgd->sipgrd", on_past, past.values).contiguous()
    z += torch.einsum("sipgrt,tipgd->sipgrd", on_window, values)
    return z.flatten(3, 4)


def mlp(weights: Weights, block: Block, stream: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_model"]:
    normed = block.mlp_norm(stream)
    if block.mlp_gate is None:
        return block.mlp_out(weights.activation(block.mlp_in(normed)))
    return block.mlp_out(weights.activation(block.mlp_gate(normed)) * block.mlp_in(normed))
