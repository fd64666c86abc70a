"""Sparse non-negative decomposition, for the Jacobian lens's method and its benchmark."""

from typing import Any

import torch
from jaxtyping import Float
from scipy.optimize import nnls
from torch import Tensor


def pursuit(values: Float[Tensor, "pair d_model"], atoms: Float[Tensor, "vocab d_model"], k: int) -> Any:
    """The k atoms that non-negative pursuit picks for each value, [pair, k].

    TransformerLens reads the whole dictionary k times for each value; this reads it k times for all.
    """
    norms, residuals = atoms.norm(dim=1), values.clone()
    chosen = torch.empty(len(values), 0, dtype=torch.long)
    for _ in range(k):
        correlations = (residuals @ atoms.T / norms).scatter(1, chosen, -torch.inf)
        chosen = torch.cat([chosen, correlations.argmax(1, keepdim=True)], dim=1)
        for row, basis in enumerate(atoms[chosen].double()):
            coordinates, _ = nnls(basis.T.numpy(), values[row].double().numpy())
            residuals[row] = values[row] - torch.from_numpy(coordinates) @ basis
    return chosen.tolist()
