"""What the methods that search for a circuit share: pairs, minibatches, and the rule of a sweep."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from torch import Tensor

from truepatch import Claim, Skip, Subject
from truepatch.base.progress import with_progress
from truepatch.methods.harness.subject import model_of, track_of
from truepatch.oracle.measure.circuits import CircuitRunner, in_batches, tops
from truepatch.tasks.pair import TokenizedPair
from truepatch.tasks.splits import subsample

_TRAINING_PAIRS, _CHOOSING_PAIRS = 64, 16


def runner_of(subject: Subject, pairs: Sequence[TokenizedPair]) -> CircuitRunner:
    return CircuitRunner(model_of(subject), track_of(subject), pairs, subject.pairs)


def on_fewer_pairs(subject: Subject, count: int) -> Subject:
    """Return the subject on about `count` of its pairs, from every template."""
    return subject.subset(map(subject.pairs.index, subsample(subject.pairs, count)))


def split_by_length(subject: Subject, size: int) -> list[Subject]:
    """Split the pairs into subsets of about `size`, so that pairs of one length run as one batch."""
    order = np.argsort([len(pair.clean_ids) - pair.shared for pair in subject.pairs], kind="stable")
    return [subject.subset(part) for part in np.array_split(order, -(-len(order) // size))]


def train_pairs(subject: Subject) -> Sequence[TokenizedPair]:
    """Return the pairs of `train`, or none if the task has no such split."""
    with suppress(Skip):
        return subject.train.pairs
    return ()


def choosing_pairs(subject: Subject) -> Sequence[TokenizedPair]:
    """Return some of `train`, on which no mask is trained. A task that has none chooses on `explain`."""
    return subsample(train_pairs(subject) or subject.pairs, _CHOOSING_PAIRS)


def training_pairs(subject: Subject, count: int = _TRAINING_PAIRS) -> Sequence[TokenizedPair]:
    """Return about `count` of `explain`. Where it has fewer, as on edges, `train` makes up the number."""
    if len(subject.pairs) >= count:
        return subsample(subject.pairs, count)
    choosing = set(map(id, choosing_pairs(subject)))
    others = [pair for pair in train_pairs(subject) if id(pair) not in choosing]
    return (*subject.pairs, *subsample(others, count - len(subject.pairs)))


class Minibatches:
    """The training pairs in batches. Each keeps its unpatched runs, so those are paid for once."""

    def __init__(self, subject: Subject, size: int, pairs: int = _TRAINING_PAIRS, copies: int = 1) -> None:
        """A batch holds its pairs `copies` times over, so that one pass can run each under several masks."""
        chosen, self._rng = training_pairs(subject, pairs), subject.rng
        self.all = [
            runner_of(subject, [chosen[i] for i in batch * copies]) for batch in in_batches(chosen, size)
        ]

    def draw(self, steps: int) -> Iterator[CircuitRunner]:
        """Yield a batch for each step: epoch after epoch, each in a new order."""
        order = self._rng.random((-(-steps // len(self.all)), len(self.all))).argsort(axis=1)
        return with_progress([self.all[index] for index in order.ravel()[:steps]], "Training a mask", "steps")


def as_scores(logits: Float[Tensor, "site"]) -> Float[Tensor, "site"]:
    """Shift the logits so that none is below 0, since scores are ranked by magnitude."""
    return logits.detach() - logits.detach().min()


def best_of_sweep(subject: Subject, name: str, claims: Mapping[float, Claim]) -> Claim:
    """Return the claim whose ranking has the best area alone on the choosing pairs, as every sweep must.

    `claims` are by their value of the parameter `name`. Each one's F is added to the diagnostics.
    """
    runner = runner_of(subject, choosing_pairs(subject))
    shuffle = np.random.default_rng(0).permutation(len(subject.sites))  # so that site order breaks no tie

    def faithfulness(claim: Claim) -> float:
        order = shuffle[np.argsort(-claim.scores.abs().numpy()[shuffle], kind="stable")]
        return float(runner.recovery(tops(order)).clip(0).mean())

    found = {value: faithfulness(claim) for value, claim in claims.items()}
    best = max(found, key=found.__getitem__)
    tried = {f"train_f_at_{value:g}": f for value, f in found.items()}
    return replace(claims[best], diagnostics={**claims[best].diagnostics, name: best, **tried})


def penalty_for(subject: Subject, batches: Minibatches, exponent: float) -> float:
    """Return a price in KL for one site, at which about n^exponent of the n are worth keeping.

    It supposes that the kth best site removes 1 / 3k of the empty circuit's KL.
    """
    empty = np.mean([batch.masked(subject.gates(0.0), divergence=True).mean() for batch in batches.all[::2]])
    return float(empty / (3 * len(subject.sites) ** exponent))
