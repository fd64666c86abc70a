"""Unpatched runs, kept prompt by prompt. A prompt is run once, however many pairs and batches have it."""

from collections.abc import Sequence

import torch

from truepatch.oracle.engine.budget import Budget
from truepatch.oracle.engine.fast.residual import trace_fast
from truepatch.oracle.engine.hooks.runs import trace_hooked
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.shared.interventions import Trace

Prompt = tuple[int, ...]

_KEPT_BUDGETS = 8


class Traces:
    """Once its room is used up, it forgets the prompts that were needed longest ago."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.forget()

    def forget(self) -> None:
        self._room = _KEPT_BUDGETS * Budget(self._model).size_bytes
        self._kept: dict[Prompt, Trace] = {}

    @torch.no_grad()
    def of(self, prompts: Sequence[Prompt]) -> list[Trace]:
        """Those that are not kept are run as one batch."""
        model, wanted = self._model, dict.fromkeys(prompts)
        found = {prompt: self._kept.pop(prompt) for prompt in wanted if prompt in self._kept}
        if missing := [prompt for prompt in wanted if prompt not in found]:
            fresh = (
                trace_hooked(model.bridge, missing)
                if model.weights is None
                else trace_fast(model.weights, missing, model.passes)
            )
            found |= zip(missing, fresh, strict=True)
            self._room -= sum(map(_size, fresh))
        self._kept |= found
        while self._room < 0 and self._kept:
            self._room += _size(self._kept.pop(next(iter(self._kept))))
        return [found[prompt] for prompt in prompts]


def _size(trace: Trace) -> int:
    return trace.stream.nbytes + trace.by_token.nbytes + trace.by_prompt.nbytes
