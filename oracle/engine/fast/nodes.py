"""The fast path for nodes, which repeats no work.

An intervention joins the batch after its first gate, as the cached stream plus gate × the cached
difference. The last block runs at the last position only, and an MLP that is wholly replaced is not run.
"""

from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from truepatch.oracle.core.effects import Flags
from truepatch.oracle.engine.fast.layers import Stream, mlp, written
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.fast.singles import Entering, Read, Screened, resume, slopes_of
from truepatch.oracle.engine.shared.prediction import Prediction


class FastNodes(PairedRuns):
    def run(self, flat: Float[Tensor, "intervention pair site"]) -> Prediction:
        return self.run_by_token(flat[:, :, None])

    def run_by_token(self, flat: Float[Tensor, "intervention pair position site"]) -> Prediction:
        """The positions are the window's, or one that stands for all."""
        weights, gates = self.weights, torch.unflatten(flat.permute(2, 0, 1, 3), -1, (len(self.layers), -1))
        entry, order = _entry_stages(gates, weights.shape.parallel).sort(stable=True)
        # At stage s the first joined[s] interventions are in the batch.
        joined = torch.bincount(entry, minlength=2 * len(self.layers)).cumsum(0).tolist()
        head_gates, mlp_gates = gates[:, order, ..., :-1], gates[:, order, ..., -1:]
        stream = self.layers[0].after_block[:, :0]

        for index, (block, cache) in enumerate(zip(weights.blocks, self.layers, strict=True)):
            running, after_heads, after_mlp = stream.shape[1], joined[2 * index], joined[2 * index + 1]
            length = self.positions_read(index)
            heads, mlps = head_gates[-length:, :, :, index], mlp_gates[-length:, :, :, index]
            block_input = stream[-length:]
            if running:
                z = self._gated(
                    self.z_of(index, stream, length), cache.other_z, heads[:, :running, ..., None]
                )
                stream = written(block, z).add_(block_input)
            stream = stream[-length:]
            if after_heads > running:
                change = self._head_change(index, heads[:, running:after_heads], length)
                stream = torch.cat([stream, cache.after_attention[-length:] + change], dim=1)
            if after_heads:
                mlp_input = block_input if weights.shape.parallel else stream
                stream = block.mlp_outlet(self._gated_mlp(index, mlp_input, mlps[:, :after_heads])).add_(
                    stream
                )
            if after_mlp > after_heads:
                change = self.mlp_change(index, mlps[:, after_heads:after_mlp] * cache.mlp_change[-length:])
                if weights.shape.parallel:
                    change = change + self._head_change(index, heads[:, after_heads:after_mlp], length)
                stream = torch.cat([stream, cache.after_block[-length:] + change], dim=1)
        return self.predict(stream[-1, order.argsort()])

    def screen(self, read: Read, batch_size: int) -> Screened:
        slopes = enumerate(slopes_of(self, read))
        return torch.cat([slope.of(self.lone_changes(stage)) for stage, slope in slopes], dim=1)

    def run_alone(self, wanted: Flags, batch_size: int) -> Iterator[Prediction]:
        def entering() -> Iterator[Entering]:
            for layer, of_layer in enumerate(np.split(wanted, len(self.layers))):
                for stage, cells in enumerate((of_layer[:-1], of_layer[-1:]), 2 * layer):
                    if cells.any():
                        sites, pairs = torch.from_numpy(np.argwhere(cells).T).to(self.embedded.device)
                        yield Entering(stage, self.lone_changes(stage)[:, sites, pairs, None], pairs)

        return resume(self, entering(), batch_size)

    def _gated(self, live: Tensor, other: Tensor, gate: Tensor) -> Tensor:
        if not gate.requires_grad and not gate.any():
            return live
        has_partner = self.has_partner if live.ndim == 4 else self.has_partner[..., None]
        return torch.lerp(live, other[-len(live) :], gate * has_partner[-len(live) :])

    def _head_change(
        self, layer: int, gates: Float[Tensor, "position intervention pair head"], length: int
    ) -> Stream:
        """Return Σ gate × Δz·W_O. Each head is projected once, however many interventions use it."""
        by_head = torch.einsum(
            "sphd,hdm->sphm", self.layers[layer].z_change[-length:, 0], self.weights.w_o(layer)
        )
        shift = torch.einsum("siph,sphm->sipm", gates.expand(-1, -1, by_head.shape[1], -1), by_head)
        return self.attention_change(layer, shift)

    def _gated_mlp(
        self, layer: int, stream: Stream, gates: Float[Tensor, "position intervention pair 1"]
    ) -> Stream:
        block, other = self.weights.blocks[layer], self.layers[layer].other_mlp
        is_live = gates.ne(1).any(dim=(0, 2, 3))
        if gates.requires_grad or not self.all_have_partners or is_live.all():
            return self._gated(mlp(block, stream), other, gates)
        output = other[-len(stream) :].repeat(1, len(is_live), 1, 1)
        output[:, is_live] = self._gated(mlp(block, stream[:, is_live]), other, gates[:, is_live])
        return output


def _entry_stages(
    gates: Float[Tensor, "position intervention pair layer node"], parallel: bool
) -> Int[Tensor, "intervention"]:
    """Return the stage of each intervention's first gate: 2l for layer l's heads, 2l + 1 for its MLP.

    In a parallel block the MLP cannot see the heads, so both enter at the later stage. A gradient
    needs every gate, and an intervention with no gate enters last.
    """
    if gates.requires_grad:
        return torch.full((gates.shape[1],), int(parallel), device=gates.device)
    heads, mlps = gates[..., :-1].ne(0).any(dim=(0, 2, 4)), gates[..., -1].ne(0).any(dim=(0, 2))
    stages = (torch.zeros_like(heads), heads | mlps) if parallel else (heads, mlps)
    gated = torch.stack(stages, dim=-1).flatten(1)
    gated[:, -1] = True
    return gated.int().argmax(dim=1)
