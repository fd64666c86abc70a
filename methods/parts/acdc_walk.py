"""ACDC's walk from the output back, at one threshold."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch import Claim, Subject
from truepatch.base.progress import with_progress
from truepatch.methods.parts.wiring import on_edges, receivers

_LOOKAHEAD = 32


def pruned(subject: Subject, threshold: float, metric: str) -> Claim:
    if metric not in ("kl", "logit-diff"):
        raise ValueError("metric must be kl or logit-diff")
    walk = _Walk(subject, threshold, metric)
    if on_edges(subject):
        sending = {"logits"}
        for receiver in with_progress(receivers(subject)[::-1], "ACDC", "receivers"):
            if sending & receiver.nodes:
                kept = walk.test(receiver.edges[::-1], _LOOKAHEAD)
                sending |= {subject.edges[index].sender for index in kept}
            else:
                walk.remove(receiver.edges)
    else:
        for index in with_progress(range(len(subject.sites))[::-1], "ACDC", "sites"):
            walk.test([index], 1)
    return Claim(
        scores=walk.scores,
        circuit=[site for site, gate in zip(subject.sites, walk.gates, strict=True) if not gate],
        diagnostics={"tested": walk.tested, "loss": walk.loss()},
    )


class _Walk:
    def __init__(self, subject: Subject, threshold: float, metric: str) -> None:
        self._subject, self._threshold, self._metric = subject, threshold, metric
        self.gates, self.scores, self.tested = subject.gates(0.0), subject.gates(0.0), 0
        self._loss: float | None = None

    def loss(self) -> float:
        if self._loss is None:
            self._loss = self._losses(self.gates[None])[0]
        return self._loss

    def remove(self, indices: Sequence[int]) -> None:
        self.gates[indices] = 1
        self._loss = None  # a token without a partner is never patched, so it can still carry a change

    def test(self, indices: Sequence[int], lookahead: int) -> list[int]:
        """Decide on each in turn, and return those kept.

        Most go, so a batch supposes that the next few all do, and is cut short at the first that stays.
        The decisions are those of testing one at a time.
        """
        kept, done, size = [], 0, min(4, lookahead)
        while batch := indices[done : done + size]:
            trials = self.gates.repeat(len(batch), 1)
            trials[:, batch] = torch.ones(len(batch), len(batch)).tril()
            size = min(2 * size, lookahead)
            for index, loss in zip(batch, self._losses(trials), strict=True):
                self.scores[index] = change = loss - self.loss()
                done += 1
                if change >= self._threshold:
                    kept.append(index)
                    size = min(2, lookahead)
                    break
                self.gates[index], self._loss = 1, loss
        self.tested += done
        return kept

    def _losses(self, gates: Float[Tensor, "trial site"]) -> list[float]:
        if self._metric == "kl":
            return self._subject.divergence(gates, base="clean").double().mean(-1).tolist()
        return (-self._subject.metric(gates, base="clean")).double().mean(-1).tolist()
