"""Edits on the fast path, which recomputes only what an edit can reach.

That is the tokens from the edit on, in the layers above it. These are packed as rows, so that
interventions at every layer and region share each matrix product and none is spent on padding.
Attention alone lays them out again, among the unpatched run's keys and values.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from truepatch.oracle.engine.fast.layers import KeysValues, Window, by_head, mix, mlp, turned, written
from truepatch.oracle.engine.fast.runs import predict, run_whole
from truepatch.oracle.engine.fast.weights import Weights
from truepatch.oracle.engine.shared.architecture import normed
from truepatch.oracle.engine.shared.cost import PassCounter
from truepatch.oracle.engine.shared.interventions import Cells, Edit, Trace
from truepatch.oracle.engine.shared.prediction import Prediction

Rows = Float[Tensor, "row d_model"]
Places = Int[Tensor, "3 row"]
"""Each row's position in the window, intervention and pair."""


def trace_fast(weights: Weights, prompts: Sequence[Sequence[int]], passes: PassCounter) -> list[Trace]:
    """`by_token` is the keys, the values and the MLP's output; `by_prompt` is the keys' origin."""
    layers, _ = run_whole(weights, prompts)
    passes.forward += len(prompts)
    stream = torch.stack([layer.after_block[:, 0] for layer in layers], dim=2)
    parts = [
        (layer.keys_values.keys.flatten(2), layer.keys_values.values.flatten(2), layer.mlp[:, 0])
        for layer in layers
    ]
    by_token = torch.stack([torch.cat(layer_parts, dim=-1) for layer_parts in parts], dim=2)
    origins = torch.stack([layer.keys_values.origin for layer in layers], dim=1)
    return [
        Trace(stream[-len(ids) :, row].clone(), by_token[-len(ids) :, row].clone(), origins[row].clone())
        for row, ids in enumerate(prompts)
    ]


class FastResidual:
    """Prompts are padded on the left, so that all end together."""

    def __init__(
        self,
        weights: Weights,
        traces: Sequence[Trace],
        tokens: Int[Tensor, "pair region"],
        passes: PassCounter,
    ) -> None:
        self._weights, self._passes = weights, passes
        self._stream = pad_sequence([trace.stream for trace in traces], padding_side="left")
        by_token = pad_sequence([trace.by_token for trace in traces], padding_side="left")
        origins = torch.stack([trace.by_prompt for trace in traces])
        width = origins[0, 0].numel()
        keys, values = by_token[..., : 2 * width].unflatten(-1, (2, -1, weights.shape.d_head)).unbind(3)
        self._mlp = by_token[..., 2 * width :]
        self._keys_values = [
            KeysValues(*layer_parts)
            for layer_parts in zip(keys.unbind(2), values.unbind(2), origins.unbind(1), strict=True)
        ]
        padding = tokens.new_tensor([len(self._stream) - len(trace.stream) for trace in traces])
        self._positions = torch.arange(len(self._stream), device=tokens.device)[:, None] - padding
        self._tokens = tokens + padding[:, None]
        self._final = self._stream[-1, :, -1]
        self.prediction = predict(weights, self._final, passes, 0)

    def edited(self, cells: Cells, edit: Edit) -> Prediction:
        n_layers, n_regions = cells.shape[2:]
        entry, order = cells.any(dim=(1, 3)).int().argmax(dim=1).sort(stable=True)
        cells, length = cells[order], len(self._positions)
        first_token = torch.where(cells.any(dim=2), self._tokens, length).amin(dim=-1)
        start = int(first_token.min())
        window = Window(self._weights, self._positions[start:], self._positions[:start])

        # Rows are in the order of their interventions, so each layer appends those that enter there.
        reached = torch.arange(start, length, device=cells.device)[:, None] >= first_token[:, None]
        row_of = reached.flatten().cumsum(0).view_as(reached) - 1
        places = reached.nonzero().T[[1, 0, 2]]
        joined = torch.bincount(entry[places[1]], minlength=n_layers).cumsum(0).tolist()

        stream, is_changed = self._final[:0], torch.zeros_like(places[0], dtype=torch.bool)
        for layer, is_edited in enumerate(cells.any(dim=(0, 1)).tolist()):
            if running := len(stream):
                stream = self._block(layer, stream, places[:, :running], is_changed[:running], window, start)
                is_changed[:running] = True
            position, _, pair = places[:, running : joined[layer]]
            stream = torch.cat([stream, self._stream[start + position, pair, layer]])
            for region in (region for region in range(n_regions) if is_edited[region]):
                intervention, pair = cells[:, :, layer, region].nonzero().T
                rows = row_of[intervention, self._tokens[pair, region] - start, pair]
                change = edit(layer * n_regions + region, order[intervention], pair, stream[rows])
                stream, is_changed[rows] = stream.index_add(0, rows, change), True

        is_last = places[0] == length - start - 1
        _, intervention, pair = places[:, is_last]
        final = self._final.expand(len(cells), -1, -1).index_put((order[intervention], pair), stream[is_last])
        return predict(self._weights, final, self._passes, len(pair))

    def _block(
        self,
        layer: int,
        stream: Rows,
        places: Places,
        is_changed: Bool[Tensor, "row"],
        window: Window,
        start: int,
    ) -> Rows:
        """A row whose input has not changed keeps its key and value, and if parallel its MLP output.

        The last block leaves all rows but the last token's as they were: nothing reads them.
        """
        weights, block, cached = self._weights, self._weights.blocks[layer], self._keys_values[layer]
        length, count = len(window.positions), int(places[1, -1]) + 1
        x = normed(block.attention_norm, stream)

        changed = is_changed.nonzero()[:, 0]
        position, intervention, pair = places[:, changed]
        source = x.index_select(0, changed)
        new_keys = turned(
            by_head(weights, block.key(source), block.key_norm),
            block.key_norm,
            window.rotation_at(block, position, pair),
        )
        keys, values = (
            unpatched[start:, None].repeat(1, count, 1, 1, 1).index_put_((position, intervention, pair), new)
            for unpatched, new in (
                (cached.keys, new_keys - cached.origin[pair]),
                (cached.values, by_head(weights, block.value(source))),
            )
        )

        queries = 1 if block is weights.blocks[-1] else length
        rows = (places[0] >= length - queries).nonzero()[:, 0]
        position, intervention, pair = places[:, rows]
        at = (position - (length - queries), intervention, pair)
        block_input, x = (stream, x) if queries == length else (stream[rows], x[rows])
        new_query = turned(
            by_head(weights, block.query(x), block.query_norm),
            block.query_norm,
            window.rotation_at(block, position, pair),
        )
        query = new_query.new_zeros(queries, *keys.shape[1:3], *new_query.shape[1:]).index_put_(at, new_query)
        z = mix(block, query, keys, values, window, cached.first(start))[at]
        output = written(block, z) + block_input

        if weights.shape.parallel:
            changed = is_changed[rows].nonzero()[:, 0]
            new = mlp(block, block_input.index_select(0, changed))
            output = output + block.mlp_outlet(
                self._mlp[start + position, pair, layer].index_copy_(0, changed, new)
            )
        else:
            output = output + block.mlp_outlet(mlp(block, output))
        return output if queries == length else stream.index_copy(0, rows, output)
