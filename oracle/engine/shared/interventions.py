"""The interventions that both paths run: gates, the ablations that a gate can move toward, and edits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from jaxtyping import Bool, Float, Int
from torch import Tensor

from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.tasks.pair import TokenizedPair


class Batch(Protocol):
    """Some pairs whose two unpatched runs are done and cached. Each path has its own."""

    base: Prediction
    other: Prediction

    def run(self, gates: Float[Tensor, "intervention pair site"], /) -> Prediction:
        """The base run under `gates`, whose pair axis may have size 1."""


@dataclass(frozen=True)
class Ablation:
    """Slot 0 is BOS, slot 1 a prompt's last token, slot 2 the one before, and so on."""

    values: Sequence[Float[Tensor, "slot ..."]]
    """For each of a model's `node_shapes`."""
    where: Callable[[TokenizedPair], Sequence[int]] | None = None
    """The positions of a pair's clean prompt that it applies to; by default all."""
    embedding: Float[Tensor, "slot d_model"] | None = None
    """Only edges need it."""

    def covers(
        self, pairs: Sequence[TokenizedPair], positions: Int[Tensor, "position pair"]
    ) -> Bool[Tensor, "position pair"]:
        spans = [self.where(pair) if self.where else range(len(pair.clean_ids)) for pair in pairs]
        by_pair = positions.expand(-1, len(pairs)).T.tolist()
        found = [[at in span for at in own] for own, span in zip(by_pair, spans, strict=True)]
        return positions.new_tensor(found).T.bool()

    def at(self, positions: Int[Tensor, "..."], last: Int[Tensor, "..."]) -> list[Tensor]:
        """Return the values for tokens at `positions` of prompts that end at `last`; any embedding's last."""
        slot = slots(positions, last)
        return [by_slot[slot] for by_slot in (*self.values, self.embedding) if by_slot is not None]


def slots(positions: Int[Tensor, "..."], last: Int[Tensor, "..."]) -> Int[Tensor, "..."]:
    return (last - positions + 1) * (positions > 0)


Tap = Callable[[Float[Tensor, "prompt position unit ..."]], Tensor]
"""From a value to the one that the run goes on with. A pattern's last axis is its keys."""

Cells = Bool[Tensor, "intervention pair layer region"]
"""Which sites each intervention edits in each prompt."""

Edit = Callable[
    [int, Int[Tensor, "cell"], Int[Tensor, "cell"], Float[Tensor, "cell d_model"]],
    Float[Tensor, "cell d_model"],
]
"""(a site's index, the interventions and pairs that edit it, its live values) → what to add to them."""


@dataclass(frozen=True)
class Trace:
    """One prompt's unpatched run: each block's output, and whatever else its path needs to resume it."""

    stream: Float[Tensor, "position layer d_model"]
    by_token: Float[Tensor, "position layer width"]
    by_prompt: Tensor


class EditableRun(Protocol):
    """Some traced prompts. Each has a token for each region, or −1 for none."""

    prediction: Prediction

    def edited(self, cells: Cells, edit: Edit) -> Prediction:
        """The run again under each intervention. Some cell is set, and only cells that have a token."""
