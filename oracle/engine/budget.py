"""How much goes into one batch, so that memory does not grow with the number of pairs or sites."""

import gc
import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from truepatch.base.errors import TruepatchError
from truepatch.oracle.engine.model import Model

log = logging.getLogger(__name__)

Result = TypeVar("Result")

# On a CPU this gives matrix products about a thousand rows in GPT-2, past which they get no faster.
_CPU_BYTES = 64 * 2**20
_ACCELERATOR_BYTES = 2**30
_GRADIENT_BUDGETS = 6
"""A backward pass keeps every layer's activations, so it may use this many budgets."""
_MOST_HALVINGS = 12


class Budget:
    def __init__(self, model: Model, size_bytes: int | None = None, times: int = 1) -> None:
        self._model, self._n_layers = model, model.shape.n_layers
        self._full_bytes = size_bytes or times * (
            _CPU_BYTES if model.device.type == "cpu" else _ACCELERATOR_BYTES
        )

    @property
    def size_bytes(self) -> int:
        return self._full_bytes >> self._model.halvings

    @property
    def _vectors(self) -> int:
        return self.size_bytes // (self._model.dtype.itemsize * self._model.shape.d_model)

    @property
    def _working_tokens(self) -> int:
        shape = self._model.shape
        return self._vectors * shape.d_model // (2 * shape.d_mlp + 10 * shape.d_model)

    def split_pairs(self, indices: Tensor, longest: int) -> Sequence[Tensor]:
        """Batches whose unpatched runs fit, for prompts of up to `longest` tokens."""
        return _evenly(indices, self._vectors // (6 * self._n_layers) // longest)

    def split_interventions(self, indices: Tensor, tokens_each: int, gradient: bool) -> Sequence[Tensor]:
        limit = (
            self._working_tokens * _GRADIENT_BUDGETS // self._n_layers if gradient else self._working_tokens
        )
        return _evenly(indices, limit // tokens_each)

    def split_pairs_on_edges(
        self, members: Tensor, longest: int, window: int, nodes: int, gradient: bool
    ) -> Sequence[Tensor]:
        parts = self.split_pairs(members, longest)
        return [batch for part in parts for batch in self.split_on_edges(part, window, nodes, gradient)]

    def split_on_edges(
        self, indices: Tensor, tokens_each: int, nodes: int, gradient: bool
    ) -> Sequence[Tensor]:
        """A token then keeps a vector for each of the `nodes` that are run, and for each of their inputs."""
        # Each node's change is kept, and copied once. A layer's three inputs for each head take four copies.
        # A backward pass keeps all that for every layer, where on average half of the nodes have been run.
        vectors = (2 * nodes + 12 * nodes // self._n_layers + 16) * (self._n_layers // 2 if gradient else 1)
        return _evenly(
            indices,
            min(_GRADIENT_BUDGETS * self._vectors // max(1, vectors), self._working_tokens) // tokens_each,
        )

    def interventions(self, tokens_each: int) -> int:
        return max(1, self._working_tokens // tokens_each)


def _evenly(indices: Tensor, most: int) -> Sequence[Tensor]:
    return indices.tensor_split(-(-len(indices) // max(1, most))) if len(indices) else ()


def is_out_of_memory(error: Exception) -> bool:
    """On MPS and the CPU, torch says so only in its message."""
    is_said = any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    return is_said or isinstance(error, torch.OutOfMemoryError | MemoryError)


def within_memory(
    model: Model, attempt: Callable[[], Result], release: Callable[[], object] = lambda: None
) -> Result:
    """Whenever the device runs out of memory, `release` is called and the model's budgets are halved."""
    while True:
        forward, backward = model.passes.forward, model.passes.backward
        try:
            return attempt()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        if model.halvings >= _MOST_HALVINGS:
            model.halvings = 0
            raise TruepatchError(
                "The device has too little memory for one prompt. Free some, or try --dtype bfloat16."
            )
        log.info("The device ran out of memory, so the batch is halved.")
        model.passes.forward, model.passes.backward = forward, backward
        model.halvings += 1
        release()
        gc.collect()
