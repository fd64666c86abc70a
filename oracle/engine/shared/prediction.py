"""The model's output at the last token, and the numbers that are read from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.tasks.pair import TokenizedPair

_VOCABULARY_TILE = 2048


@dataclass(frozen=True)
class Prediction:
    """Nothing is unembedded until it is asked for."""

    features: Float[Tensor, "*intervention pair width"]
    unembedding: Float[Tensor, "vocab width"] | None
    """None if the features are the logits."""

    def logits(self) -> Float[Tensor, "*intervention pair vocab"]:
        return self.features if self.unembedding is None else self.features @ self.unembedding.T

    def log_probability(self, tokens: Sequence[int]) -> Float[Tensor, "*intervention pair"]:
        """Of one token for each pair."""
        if self.unembedding is None:
            return self.features.log_softmax(-1)[..., torch.arange(len(tokens)), list(tokens)]
        logit = (self.features * self.unembedding[list(tokens)]).sum(-1)
        return logit - _log_partition(self.features.flatten(0, -2), self.unembedding).view_as(logit)

    def difference(self, first: Sequence[int], second: Sequence[int]) -> Float[Tensor, "*intervention pair"]:
        """logit(first) − logit(second), with one token of each for each pair."""
        if self.unembedding is None:
            pairs = torch.arange(len(first))
            return self.features[..., pairs, list(first)] - self.features[..., pairs, list(second)]
        # Subtracting the rows first keeps the precision that two logits near 1e3 would lose.
        return (self.features * (self.unembedding[list(first)] - self.unembedding[list(second)])).sum(-1)

    def divergence(self, other: "Prediction") -> Float[Tensor, "*intervention pair"]:
        """KL(self ‖ other) = log E[exp δ] − E[δ], where δ is the change in the logits.

        Taking δ from the change in the features keeps its precision too.
        """
        log_p, mean_row = self._distribution
        change = other.features - self.features
        if self.unembedding is None:
            return (log_p + change).logsumexp(-1) - (change * mean_row).sum(-1)
        # In tiles, so that the logits stay in the cache.
        tiles = zip(self.unembedding.split(_VOCABULARY_TILE), log_p.split(_VOCABULARY_TILE, -1), strict=True)
        partial_sums = torch.stack(
            [(change @ rows.T).add_(log_p_tile).logsumexp(-1) for rows, log_p_tile in tiles]
        )
        return partial_sums.logsumexp(0) - (change * mean_row).sum(-1)

    @cached_property
    def _distribution(self) -> tuple[Float[Tensor, "pair vocab"], Float[Tensor, "pair width"]]:
        """log p, and the unembedding's mean row under p."""
        log_p = self.logits().log_softmax(-1)
        return log_p, log_p.exp() if self.unembedding is None else log_p.exp() @ self.unembedding


def logit_difference(prediction: Prediction, pairs: Sequence[TokenizedPair]) -> Tensor:
    if not any(pair.more_answer_ids or pair.more_distractor_ids for pair in pairs):
        return prediction.difference([p.answer_id for p in pairs], [p.distractor_id for p in pairs])
    if prediction.unembedding is None:
        by_pair = prediction.features.movedim((-2, -1), (0, 1))
        return torch.stack(
            [pair.contrast(logits) for pair, logits in zip(pairs, by_pair, strict=True)], dim=-1
        )
    return (prediction.features * torch.stack([pair.contrast(prediction.unembedding) for pair in pairs])).sum(
        -1
    )


def log_likelihood(prediction: Prediction, pairs: Sequence[TokenizedPair]) -> Tensor:
    """Of any of a pair's answers."""
    first = prediction.log_probability([pair.answer_id for pair in pairs])
    if not any(pair.more_answer_ids for pair in pairs):
        return first
    shares = []
    for pair, features in zip(pairs, prediction.features.unbind(-2), strict=True):
        table = prediction.unembedding
        logits = features[..., pair.answer_ids] if table is None else features @ table[pair.answer_ids].T
        shares.append(logits.log_softmax(-1)[..., 0])
    return first - torch.stack(shares, dim=-1)


def _log_partition(features: Float[Tensor, "row width"], unembedding: Tensor) -> Float[Tensor, "row"]:
    """logsumexp of the logits, whose gradient is the unembedding's mean under the softmax.

    Both are summed over tiles of the vocabulary. The unembedding is then read once and the logits stay in
    the cache, which halves the time of a DAS step.
    """
    fixed = features.detach()
    peak, total = fixed.new_full((len(fixed),), -torch.inf), fixed.new_zeros(len(fixed))
    weighted = torch.zeros_like(fixed)
    for tile in unembedding.split(_VOCABULARY_TILE):
        logits = tile @ fixed.T
        higher = torch.maximum(peak, logits.amax(0))
        rescale, weights, peak = (peak - higher).exp_(), logits.sub_(higher).exp_(), higher
        total = total * rescale + weights.sum(0)
        if features.requires_grad:
            weighted = torch.addmm(weighted * rescale[:, None], weights.T, tile)
    return peak + total.log() + ((features - fixed) * weighted).sum(-1) / total


Metric = Callable[[Prediction, Prediction, Sequence[TokenizedPair]], Tensor]

METRICS: dict[str, Metric] = {
    "logit-difference": lambda patched, _, pairs: logit_difference(patched, pairs),
    "probability": lambda patched, _, pairs: log_likelihood(patched, pairs).exp(),
    "kl": lambda patched, clean, _: clean.divergence(patched),
}
