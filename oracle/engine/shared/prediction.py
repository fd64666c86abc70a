"""The model's output at the last token, and the numbers that are read from it."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from truepatch.oracle.engine.shared.architecture import soft_capped
from truepatch.oracle.engine.shared.precision import at_least_float32
from truepatch.tasks.pair import TokenizedPair

_VOCABULARY_TILE, _RUNS_AT_ONCE = 2048, 128


class Prediction:
    """Nothing is unembedded until it is asked for, and then in float32 at least."""

    def __init__(
        self,
        features: Float[Tensor, "*intervention pair width"],
        unembedding: Float[Tensor, "vocab width"] | None,
        cap: float | None = None,
    ) -> None:
        """With no `unembedding` the features are the logits. `cap` is their soft cap."""
        self.features, self._unembedding, self._cap = at_least_float32(features), unembedding, cap

    def by_pair(self) -> "Prediction":
        """[intervention, 1] as [pair], for interventions that are each of another pair."""
        return Prediction(self.features[:, 0], self._unembedding, self._cap)

    def replaced(self, cells: Bool[Tensor, "intervention pair"], runs: "Prediction | None") -> "Prediction":
        """This [pair] under each intervention, but for the `cells` that are set, which take `runs` [cell]."""
        features = self.features.repeat(len(cells), 1, 1)
        if runs:
            features[cells] = runs.features
        return Prediction(features, self._unembedding, self._cap)

    def each_run(self) -> Iterator[Float[Tensor, "vocab"]]:
        """The logits of one run after another, of which only a few are held at once."""
        for features in self.features.flatten(0, -2).split(_RUNS_AT_ONCE):
            yield from Prediction(features, self._unembedding, self._cap).logits()

    def logits(self) -> Float[Tensor, "*intervention pair vocab"]:
        if self._unembedding is None:
            return self.features
        return soft_capped(self.features @ self._unembedding.to(self.features).T, self._cap)

    def logits_of(self, tokens: Sequence[Sequence[int]]) -> Float[Tensor, "*intervention pair token"]:
        """Of equally many tokens for each pair."""
        chosen = torch.tensor(tokens, device=self.features.device)
        if self._unembedding is None:
            return self.features.gather(-1, chosen.expand(*self.features.shape[:-1], -1))
        return soft_capped((self.features[..., None, :] * self._rows(chosen)).sum(-1), self._cap)

    def log_probability(self, tokens: Sequence[int]) -> Float[Tensor, "*intervention pair"]:
        """Of one token for each pair."""
        logit = self.logits_of([[token] for token in tokens])[..., 0]
        if self._unembedding is None:
            return logit - self.features.logsumexp(-1)
        return logit - self._log_partition().view_as(logit)

    def contrast(self, pairs: Sequence[TokenizedPair]) -> Float[Tensor, "*intervention pair"]:
        """The answers' mean logit less the distractors'."""
        tokens, answers, distractors = _listed(pairs, self.features)
        if self._unembedding is None or self._cap is not None:
            return (self.logits_of(tokens) * (answers - distractors)).sum(-1)
        # Subtracting the rows first keeps the precision that two logits near 1e3 would lose.
        rows = self._rows(torch.tensor(tokens, device=self.features.device))
        return (self.features * (rows * (answers - distractors)[..., None]).sum(1)).sum(-1)

    def divergence(self, other: "Prediction") -> Float[Tensor, "*intervention pair"]:
        """KL(self ‖ other) = log E[exp δ] − E[δ], where δ is the change in the logits.

        Taking δ from the change in the features keeps its precision too.
        """
        log_p, change = self._log_p, other.features - self.features
        if self._unembedding is None:
            return (log_p + change).logsumexp(-1) - (change * log_p.exp()).sum(-1)
        # In tiles, so that the logits stay in the cache.
        partial_sums, mean = [], torch.zeros_like(change[..., 0])
        for rows, log_p_tile in zip(self._tiles(), log_p.split(_VOCABULARY_TILE, -1), strict=True):
            if self._cap is None:
                partial_sums.append((change @ rows.T).add_(log_p_tile).logsumexp(-1))
            else:
                new, old = (soft_capped(run.features @ rows.T, self._cap) for run in (other, self))
                partial_sums.append((new - old + log_p_tile).logsumexp(-1))
                mean = mean + ((new - old) * log_p_tile.exp()).sum(-1)
        mean = mean if self._cap else (change * self._mean_row).sum(-1)
        return torch.stack(partial_sums).logsumexp(0) - mean

    @cached_property
    def _log_p(self) -> Float[Tensor, "pair vocab"]:
        if self._unembedding is None:
            return self.features.log_softmax(-1)
        logits = torch.cat([self.features @ rows.T for rows in self._tiles()], dim=-1)
        return soft_capped(logits, self._cap).log_softmax(-1)

    @cached_property
    def _mean_row(self) -> Float[Tensor, "pair width"]:
        """The unembedding's, under p."""
        tiles = zip(self._log_p.exp().split(_VOCABULARY_TILE, -1), self._tiles(), strict=True)
        return torch.stack([p @ rows for p, rows in tiles]).sum(0)

    def _rows(self, tokens: Tensor) -> Tensor:
        assert self._unembedding is not None
        return self._unembedding[tokens].to(self.features)

    def _tiles(self) -> Iterator[Float[Tensor, "token width"]]:
        assert self._unembedding is not None
        return (rows.to(self.features) for rows in self._unembedding.split(_VOCABULARY_TILE))

    def _log_partition(self) -> Float[Tensor, "row"]:
        """logsumexp of the logits, whose gradient is the unembedding's mean under the softmax.

        Both are summed over tiles of the vocabulary. The unembedding is then read once and the logits stay in
        the cache, which halves the time of a DAS step.
        """
        features = self.features.flatten(0, -2)
        fixed = features.detach()
        peak, total = fixed.new_full((len(fixed),), -torch.inf), fixed.new_zeros(len(fixed))
        weighted = torch.zeros_like(fixed)
        for tile in self._tiles():
            logits = soft_capped(tile @ fixed.T, self._cap)
            slopes = None if self._cap is None else 1 - (logits / self._cap).square()
            higher = torch.maximum(peak, logits.amax(0))
            rescale, weights, peak = (peak - higher).exp_(), logits.sub_(higher).exp_(), higher
            total = total * rescale + weights.sum(0)
            if features.requires_grad:
                weights = weights if slopes is None else weights * slopes
                weighted = torch.addmm(weighted * rescale[:, None], weights.T, tile)
        return peak + total.log() + ((features - fixed) * weighted).sum(-1) / total


def _listed(pairs: Sequence[TokenizedPair], like: Tensor) -> tuple[list[list[int]], Tensor, Tensor]:
    """Each pair's answers and distractors, padded; and [pair, token] weights for the mean of either list."""
    width = max(len(pair.answer_ids) + len(pair.distractor_ids) for pair in pairs)
    tokens, answers, distractors = [], [], []
    for pair in pairs:
        first, second = len(pair.answer_ids), len(pair.distractor_ids)
        padding = [0] * (width - first - second)
        tokens.append([*pair.answer_ids, *pair.distractor_ids, *padding])
        answers.append([1 / first] * first + [0] * second + padding)
        distractors.append([0] * first + [1 / second] * second + padding)
    return tokens, like.new_tensor(answers), like.new_tensor(distractors)


def logit_difference(prediction: Prediction, pairs: Sequence[TokenizedPair]) -> Tensor:
    return prediction.contrast(pairs)


def log_likelihood(prediction: Prediction, pairs: Sequence[TokenizedPair]) -> Tensor:
    """Of any of a pair's answers."""
    first = prediction.log_probability([pair.answer_id for pair in pairs])
    if not any(pair.more_answer_ids for pair in pairs):
        return first
    tokens, answers, _ = _listed(pairs, first)
    return first - prediction.logits_of(tokens).masked_fill(answers == 0, -torch.inf).log_softmax(-1)[..., 0]
