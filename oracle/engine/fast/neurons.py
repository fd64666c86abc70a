"""The fast path for neurons.

Patching one adds its own change, times its row of W_out, to the MLP's output. So nothing before that is run
again, and a layer's linear estimates are one product.
"""

from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.core.effects import Flags
from truepatch.oracle.engine.fast.layers import neurons, written
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.fast.singles import Entering, Read, Screened, resume, slopes_of
from truepatch.oracle.engine.shared.precision import at_least_float32
from truepatch.oracle.engine.shared.prediction import Prediction


class FastNeurons(PairedRuns):
    keeps_neurons = True

    def run(self, flat: Float[Tensor, "intervention pair site"]) -> Prediction:
        weights, gates = self.weights, flat.unflatten(-1, (len(self.layers), -1))
        first = 0 if flat.requires_grad else int(gates.ne(0).any(dim=(0, 1, 3)).int().argmax())
        stream = self.layers[first].after_attention
        for layer, block in enumerate(weights.blocks[first:], first):
            length = self.positions_read(layer)
            if layer == first:
                hidden = self.neurons[layer][0]
            else:
                block_input = stream[-length:]
                stream = written(block, self.z_of(layer, stream, length)) + block_input
                hidden = neurons(block, block_input if weights.shape.parallel else stream)
            gate = gates[:, :, layer] * self.has_partner[-length:]
            hidden = torch.lerp(hidden[-length:], self.neurons[layer][1][-length:], gate)
            stream = stream[-length:] + block.mlp_outlet(block.mlp_out(hidden))
        return self.predict(stream[-1])

    def changes(self, layer: int) -> Float[Tensor, "position pair neuron"]:
        base, other = self.neurons[layer]
        return ((other - base) * self.has_partner)[:, 0]

    def screen(self, read: Read, batch_size: int) -> Screened:
        found = []
        for layer, slope in enumerate(slopes_of(self, read)[1::2]):
            block, output = self.weights.blocks[layer], at_least_float32(self.layers[layer].mlp)
            gradient, w_out = slope.gradient, at_least_float32(block.mlp_out.weight)
            squares = w_out.square().sum(0)
            if not block.mlp_outlet.is_plain:
                with torch.enable_grad():
                    added = block.mlp_outlet(leaf := self.layers[layer].mlp.detach().requires_grad_())
                    gradient = at_least_float32(torch.autograd.grad(added, leaf, gradient.to(added))[0])
                squares = (
                    squares * (added.detach().norm(dim=-1) / output.norm(dim=-1))[:, 0, :, None].square()
                )
            changes = at_least_float32(self.changes(layer))
            found.append(
                slope.joined((changes * (gradient[:, 0] @ w_out)).mT, (changes.square() * squares).mT)
            )
        return torch.cat(found, dim=1)

    def run_alone(self, wanted: Flags, batch_size: int) -> Iterator[Prediction]:
        def entering() -> Iterator[Entering]:
            for layer, cells in enumerate(np.split(wanted, len(self.layers))):
                block, changes = self.weights.blocks[layer], self.changes(layer)
                for part in torch.from_numpy(np.argwhere(cells)).to(changes.device).split(batch_size):
                    units, pairs = part.T
                    shift = changes[:, pairs, units, None] * block.mlp_out.weight.T[units]
                    change = block.mlp_outlet.change(self.layers[layer].mlp[:, 0, pairs], shift)
                    yield Entering(2 * layer + 1, change[:, :, None], pairs)

        return resume(self, entering(), batch_size)
