"""Edits on the hooks path: one full pass through TransformerLens for each intervention."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from truepatch.oracle.engine.hooks.runs import Hook, block_hook, hooked_logits, recording
from truepatch.oracle.engine.shared.interventions import Cells, Edit, Trace
from truepatch.oracle.engine.shared.prediction import Prediction


def trace_hooked(bridge: Any, prompts: Sequence[Sequence[int]]) -> list[Trace]:
    """`by_prompt` is the last token's logits."""
    names, seen = [block_hook(layer) for layer in range(bridge.cfg.n_layers)], dict[str, Tensor]()
    logits = hooked_logits(bridge, prompts, recording(names, seen))
    streams = (
        torch.stack([seen[name][row, : len(ids)] for name in names], 1) for row, ids in enumerate(prompts)
    )
    return [
        Trace(stream, torch.empty(0), last_logits.clone())
        for stream, last_logits in zip(streams, logits, strict=True)
    ]


class HookedResidual:
    def __init__(
        self,
        bridge: Any,
        prompts: Sequence[Sequence[int]],
        traces: Sequence[Trace],
        tokens: Int[Tensor, "pair region"],
    ) -> None:
        self._bridge, self._prompts, self._tokens = bridge, list(prompts), tokens
        self.prediction = Prediction(torch.stack([trace.by_prompt for trace in traces]), None)

    def edited(self, cells: Cells, edit: Edit) -> Prediction:
        count, n_pairs, n_layers, n_regions = cells.shape

        def editing(layer: int) -> Hook:
            def apply(stream: Tensor, hook: Any) -> Tensor:
                for region in cells[:, :, layer].any(dim=(0, 1)).nonzero()[:, 0].tolist():
                    intervention, pair = cells[:, :, layer, region].nonzero().T
                    at = (intervention * n_pairs + pair, self._tokens[pair, region])
                    change = edit(layer * n_regions + region, intervention, pair, stream[at])
                    stream = stream.index_put(at, change, accumulate=True)
                return stream

            return block_hook(layer), apply

        logits = hooked_logits(self._bridge, self._prompts * count, [*map(editing, range(n_layers))])
        return Prediction(logits.view(count, n_pairs, -1), None)
