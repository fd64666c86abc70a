"""A dictionary of features of the stream, such as a sparse autoencoder. It lies on the CPU, in float32."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

Values = Float[Tensor, "*prompt d_model"]
Features = Float[Tensor, "*prompt feature"]


@dataclass(frozen=True)
class Dictionary:
    encode: Callable[[Values], Features]
    decoder: Float[Tensor, "feature d_model"]
    offset: Float[Tensor, "d_model"]
    prepare: Callable[[Values], Values] = lambda values: values
    """What the dictionary takes its input to be, and reconstructs."""
    scale: Callable[[Values], Float[Tensor, "*prompt 1"]] = lambda values: torch.ones_like(values[..., :1])
    """From the reconstruction's units to the stream's, if `prepare` normalises."""

    def features(self, values: Values) -> Features:
        return self.encode(self.prepare(values.to(self.decoder)))

    def unexplained(self, values: Values) -> float:
        """The share of the variance that the reconstruction misses."""
        target = self.prepare(values.to(self.decoder))
        error = self.encode(target) @ self.decoder + self.offset - target
        return (error.square().sum() / (target - target.mean(0)).square().sum()).item()
