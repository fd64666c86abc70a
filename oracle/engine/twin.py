"""A model's twin: it computes the same function, with its heads and neurons elsewhere in their layers."""

import copy
import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from truepatch.base.errors import UnsupportedModelError
from truepatch.oracle.engine.model import Model

_PARTS = {
    "gpt2": ("h", "attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"),
    "gpt_neox": (
        "layers",
        "attention.query_key_value",
        "attention.dense",
        "mlp.dense_h_to_4h",
        "mlp.dense_4h_to_h",
    ),
}
"""The blocks, and each one's maps into and out of its heads and its neurons."""
_MOVED = re.compile(r"\b(?:a(\d+)\.h|m(\d+)\.n)(\d+)")


class Twin:
    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        if (kind := model.network.config.model_type) not in _PARTS:
            raise UnsupportedModelError(f"{model.ref.name}: only GPT-2's and Pythia's families have twins.")
        network, (blocks, *parts) = copy.deepcopy(model.network), _PARTS[kind]
        self._heads, self._neurons = list[np.ndarray](), list[np.ndarray]()
        is_conv = kind == "gpt2"  # its weights are transposed, and it has all queries before any key
        for block in network.base_model.get_submodule(blocks):
            to_heads, from_heads, to_neurons, from_neurons = map(block.get_submodule, parts)
            self._heads.append(heads := _shuffle_all(model.shape.n_heads, rng))
            self._neurons.append(neurons := _shuffle_all(len(to_neurons.bias), rng))
            for order, into, out_of, runs in (
                (heads, to_heads, from_heads, 3 if is_conv else 1),
                (neurons, to_neurons, from_neurons, 1),
            ):
                _reorder(into.weight.T if is_conv else into.weight, order, runs)
                _reorder(into.bias, order, runs)
                _reorder(out_of.weight if is_conv else out_of.weight.T, order, 1)
        self.model = Model(
            network, model.tokenizer.backend, model.ref, model.commit, is_rounded=model.is_rounded
        )

    def places_of(self, sites: Sequence[str]) -> np.ndarray:
        """Return where each of the original's sites is among the twin's, which have the same names."""

        def original(found: re.Match[str]) -> str:
            order = self._heads[int(found[1])] if found[1] else self._neurons[int(found[2])]
            return f"{found[0].removesuffix(found[3])}{order[int(found[3])]}"

        places = {_MOVED.sub(original, name): place for place, name in enumerate(sites)}
        return np.array([places[name] for name in sites])


def _shuffle_all(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a random order in which nothing keeps its place."""
    cycle, order = rng.permutation(count), np.empty(count, dtype=int)
    order[cycle] = np.roll(cycle, 1)
    return order


@torch.no_grad()
def _reorder(rows: Tensor, order: np.ndarray, runs: int) -> None:
    """Reorder the units of a tensor whose rows are `runs` stretches, with an equal part for each unit."""
    by_unit = torch.unflatten(rows, 0, (runs, len(order), -1))
    by_unit.copy_(by_unit[:, order])
