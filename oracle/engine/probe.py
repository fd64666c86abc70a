"""One prompt with the Hugging Face model's own logits, against which both paths are checked."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.base.errors import TruepatchError, shorten
from truepatch.oracle.engine.shared.precision import float32_arithmetic

# Of the logits' standard deviation. float32 rounding reaches 1e-3 of it on pythia-14m.
_TOLERANCE = 1e-2
_TEXT = "When Mary and John went to the store, John gave a drink to"
_VARIED = range(5, 40, 7)
"""Ids that follow it, in case a small vocabulary has none of its words."""


class Probe:
    def __init__(self, network: Any, tokenizer: Any, name: str) -> None:
        config, self.dtype, self.device = network.config.get_text_config(), network.dtype, network.device
        ids = [*tokenizer.encode(_TEXT, add_special_tokens=False)[:14], *_VARIED]
        context = getattr(config, "max_position_embeddings", None) or len(ids)
        self.ids = [token % len(network.get_input_embeddings().weight) for token in ids[-context:]]
        tokens = torch.tensor([self.ids, [*self.ids[:-1], self.ids[-2]]], device=self.device)
        with torch.no_grad(), float32_arithmetic(self.dtype):
            logits = network(tokens, use_cache=False, logits_to_keep=2).logits[:, -2:]
        if not logits.isfinite().all():
            raise TruepatchError(
                f"{shorten(name)}: its logits are not finite. Check the checkpoint's weights."
            )
        if not are_close(logits[0, 0], logits[1, 0]):
            raise TruepatchError(
                f"{shorten(name)}: its tokens see later ones. Choose a causal language model."
            )
        self.logits = logits[0, 1].clone()

    @torch.no_grad()
    def agrees(self, last_logits: Callable[[list[int]], Float[Tensor, "vocab"]]) -> bool:
        with float32_arithmetic(self.dtype):
            return are_close(last_logits(self.ids), self.logits)


def are_close(found: Tensor, expected: Tensor, tolerance: float = _TOLERANCE) -> bool:
    """Return whether logits agree to within this share of their standard deviation."""
    most = tolerance * expected.std().nan_to_num().item()
    found, expected = found.float(), expected.float()
    return found.shape == expected.shape and found.allclose(expected, rtol=0, atol=most, equal_nan=True)
