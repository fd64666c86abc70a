"""Swapping a claim's directions on the model: CausalGym's intervention, and its control task.

    value ← corrupt + P·(clean − corrupt), where P projects on the site's directions

The log odds-ratio of Arora, Jurafsky and Potts 2024 (arXiv 2402.12560) is

    [log p(y_base) − log p(y_source)] + [log p*(y_source) − log p*(y_base)]

The source is the clean prompt and the base the corrupt one, so it is the change in the logit difference.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from truepatch.base.errors import TruepatchError
from truepatch.oracle.claims.directions import Directions, PairwiseSwap, Swaps, orthonormal
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.residual_patcher import ResidualPatcher, Vectors
from truepatch.oracle.engine.shared.prediction import Prediction, logit_difference
from truepatch.oracle.engine.tracks import track_sites
from truepatch.records.tracks import RESIDUAL
from truepatch.tasks.alignment import last_difference
from truepatch.tasks.pair import Run, TokenizedPair
from truepatch.tasks.splits import Splits

CONTROL_WORDS = (" dog", " give")


class ControlTask:
    """The same prompts, with the first class's answer made " dog" and the second's " give"."""

    def __init__(self, model: Model, pairs: Sequence[TokenizedPair]) -> None:
        """Raises a TruepatchError whose message is why there is no control."""
        classes = sorted({label for pair in pairs for label in pair.labels or ()})
        if len(classes) != len(CONTROL_WORDS) or any(pair.labels is None for pair in pairs):
            raise TruepatchError("the control task needs two classes")
        tokens = [token for word in CONTROL_WORDS if (token := model.tokenizer.token_of(word)) is not None]
        if len(set(tokens)) < len(CONTROL_WORDS):
            raise TruepatchError('the tokenizer has no single tokens for " dog" and " give"')
        self._words = dict(zip(classes, CONTROL_WORDS, strict=True))
        self._tokens = dict(zip(classes, tokens, strict=True))

    def relabel(self, pairs: Sequence[TokenizedPair]) -> list[TokenizedPair]:
        return [
            replace(
                pair,
                answer=self._words[pair.labels[0]],
                distractor=self._words[pair.labels[1]],
                answer_id=self._tokens[pair.labels[0]],
                distractor_id=self._tokens[pair.labels[1]],
                more_answer_ids=(),
                more_distractor_ids=(),
            )
            for pair in pairs
            if pair.labels
        ]


@dataclass(frozen=True)
class Control:
    task: ControlTask
    directions: Directions


def swap_shifts(
    directions: Directions, pairs: Sequence[TokenizedPair], values: Callable[[Run], Vectors]
) -> Vectors:
    """What the swap adds to each site of the corrupt run."""
    corrupt = values("corrupt")
    if isinstance(directions, PairwiseSwap):
        clean_tokens, corrupt_tokens = zip(*map(last_difference, pairs), strict=True)
        return torch.as_tensor(directions.shifts(list(clean_tokens), list(corrupt_tokens), corrupt))
    change = values("clean") - corrupt
    if isinstance(directions, str):
        return change
    basis = torch.from_numpy(orthonormal(directions)).to(change.dtype)
    return torch.einsum("psr,srd->psd", torch.einsum("psd,srd->psr", change, basis), basis)


def run_swaps(model: Model, splits: Splits, directions: Directions, control: Control | str) -> Swaps:
    """On `heldout`. `control` may be the reason that there is none."""
    pairs = splits.heldout
    patcher = ResidualPatcher(model, pairs, track_sites(model, RESIDUAL, splits.explain))

    def both_tasks(prediction: Prediction, batch: Sequence[TokenizedPair]) -> torch.Tensor:
        tasks = [batch] if isinstance(control, str) else [batch, control.task.relabel(batch)]
        return torch.stack([logit_difference(prediction, relabelled) for relabelled in tasks])

    def log_odds(of: Directions) -> np.ndarray:
        result = patcher.shift(swap_shifts(of, pairs, patcher.values), both_tasks)
        return (result.shifted - result.unpatched[:, None]).float().numpy()

    real = log_odds(directions)
    if isinstance(control, str):
        return Swaps(real[0], None, control)
    # Most methods never read the answers, so they find the same directions and one run serves both.
    is_same = np.array_equal(np.asarray(directions), np.asarray(control.directions))
    return Swaps(real[0], (real if is_same else log_odds(control.directions))[1], None)
