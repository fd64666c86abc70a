"""Conditional co-ablation (CoAx): a backup is a site whose effect grows once the primary ones are gone.

    energy(u | S) = variance of (logits with S and u ablated − logits with S ablated), under the clean model
    compensation(u) = energy(u | S) − energy(u | ∅)

The variance is over the clean prompt's `tokens` likeliest next tokens, as in the authors' code. The seed S is
the `primaries` heads with the largest energy alone.

Adapted: the paper ranks only the backups of a given seed, and ablates heads at every position. A ranking of
all sites needs the primaries too, so the score is energy(u | ∅) + max(0, compensation(u)). An ablated site
takes its corrupt value, MLPs are scored too, and the last token of at most `pairs` prompts is read.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.base.progress import progress_bar
from truepatch.methods.harness.subject import patcher_of
from truepatch.methods.parts.requirements import require_positive
from truepatch.methods.parts.training import on_fewer_pairs
from truepatch.tasks.pair import TokenizedPair


@method(family="intervention", citation="Gong et al. 2026, arXiv 2607.01940", fidelity="adapted")
def conditional_co_ablation(
    subject: Subject, primaries: int = 3, tokens: int = 192, pairs: int = 32
) -> Claim:
    require_positive(primaries=primaries, tokens=tokens, pairs=pairs)
    some = on_fewer_pairs(subject, pairs)
    alone = _energies(some, subject.gates(0.0), tokens)
    heads = [
        index for index in alone.argsort(descending=True).tolist() if subject.sites[index].head is not None
    ]
    seed = subject.gates(0.0).index_fill(0, torch.tensor(heads[:primaries]), 1)
    compensation = (_energies(some, seed, tokens) - alone).masked_fill(seed > 0, torch.nan)
    return Claim(
        scores=alone + compensation.nan_to_num().clamp(min=0),
        diagnostics={"seed": " ".join(subject.sites[index].name for index in heads[:primaries])},
        site_diagnostics={"compensation": compensation},
    )


def _energies(subject: Subject, seed: Tensor, tokens: int) -> Tensor:
    """[site]. `seed` has a gate of 1 on each site that is ablated throughout."""

    @lru_cache(maxsize=1)
    def reference(batch: Any) -> tuple[list[list[int]], Tensor, Tensor]:
        """The likeliest tokens, their probabilities, and their logits with the seed ablated."""
        logits = batch.base.logits()
        top = logits.topk(min(tokens, logits.shape[-1]))
        ablated = batch.run(seed.to(logits.device)[None, None])
        return top.indices.tolist(), top.values.softmax(-1), ablated.logits_of(top.indices.tolist())

    def read(batch: Any, _: Sequence[TokenizedPair], gates: Tensor) -> tuple[Tensor, Tensor]:
        likeliest, p, before = reference(batch)
        change = batch.run(gates).logits_of(likeliest) - before
        return (p * (change - (p * change).sum(-1, keepdim=True)).square()).sum(-1), gates

    gates = torch.eye(len(seed)).maximum(seed)
    with progress_bar("Co-ablating", len(gates) * len(subject.pairs)) as bar:
        return patcher_of(subject, "clean").measure_with(gates, read, False, bar.update).patched.mean(1)


if __name__ == "__main__":
    run_as_script(__file__)
