"""Training a network to follow a formula, whichever of its nodes are patched, and in either direction."""

from collections.abc import Iterable, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from truepatch.base.progress import with_progress
from truepatch.oracle.planted.formula import Formula
from truepatch.oracle.planted.network import WORDS, Network
from truepatch.oracle.planted.soap import Soap
from truepatch.tasks.builtin.planted import ADVERBS, BLANKS, CUES, VERBS

_PAIRS, _CONTEXTS, _NUDGES = 4, 10, 4
_IDLE_WEIGHT, _NUDGE_WEIGHT, _SIZE_WEIGHT = 15.0, 60.0, 0.03
_NUDGE = 0.25
_IDLE_SIZES, _DECOY_SIZE, _LARGEST_SIZE = (0.3, 1.5), 3.0, 2.5
"""Of the difference between a node's outputs in the two runs."""


class Trainer:
    """It draws from torch's global generator."""

    def __init__(self, formula: Formula) -> None:
        self.network = Network(formula.layers, formula.heads)
        self._formula, self._optimiser = formula, Soap(self.network.parameters())
        self._is_idle = ~self._among(name for names in formula.sites.values() for name in names)
        self._is_decoy = self._among(formula.decoys)
        self._is_nudged = self._among([*formula.faint, formula.sites["saturated"][0]])
        least = torch.empty(len(formula.nodes)).uniform_(*_IDLE_SIZES) * self._is_idle
        self._least = least.masked_fill(self._among(formula.nodes[-1:]), 0)
        most = torch.where(self._is_decoy, 1.2 * _DECOY_SIZE, _LARGEST_SIZE)
        self._most = most.masked_fill(self._among(formula.sites["backup"][1:]), 0)

    def train(self, steps: int, rate: float) -> None:
        for step in with_progress(range(steps), "Training", "steps"):
            self._loss().log().backward()  # so that the steps do not shrink with the error
            self._optimiser.step(rate * min(1, (step + 1) / 40, (steps - step) / (0.6 * steps)))

    def _loss(self) -> Tensor:
        ids = _draw_prompts()
        x, sign = (torch.arange(2 * _PAIRS) < _PAIRS).float(), torch.tensor([1, -1]).repeat(_PAIRS)
        unpatched, values = self.network(ids)
        gates = self._draw_gates()
        patched, _ = self.network(ids, gates, [value.roll(_PAIRS, 1) for value in values])
        wanted = self._formula.output(x, dict(zip(self._formula.nodes, gates.unbind(-1), strict=True)))
        one, opposite, nudged = (sign * patched - wanted).split([_CONTEXTS, _CONTEXTS, _NUDGES])
        plain = sign * unpatched - x
        clean, corrupt = self.network.written(values).split(_PAIRS)
        loss: Tensor = (
            torch.cat([one, opposite, plain]).square().mean()
            + _IDLE_WEIGHT * (one - opposite).square().mean()
            + _NUDGE_WEIGHT * (nudged - plain).square().mean()
            + _SIZE_WEIGHT * self._misfit_of_sizes((clean - corrupt) * sign[:_PAIRS, None, None])
        )
        return loss

    def _draw_gates(self) -> Float[Tensor, "run prompt node"]:
        """Return random gates; the same with each idle node's flipped; and few, which set slopes."""

        def uniform(runs: int, nodes: int = len(self._is_idle)) -> Tensor:
            return torch.rand(runs, 2 * _PAIRS, nodes)

        shares = torch.where(self._is_idle, uniform(_CONTEXTS, 1), uniform(_CONTEXTS, 1))
        is_partial = (uniform(_CONTEXTS) < uniform(_CONTEXTS, 1) ** 3) & ~self._is_idle
        gates = torch.where(is_partial, uniform(_CONTEXTS), uniform(_CONTEXTS) < shares)
        amounts = torch.where(self._is_nudged, (1.2 * uniform(_NUDGES)).pow(3).clamp(max=1), self._is_idle)
        amounts = torch.where(self._is_idle, amounts, _NUDGE * uniform(_NUDGES) * self._is_nudged)
        nudges = amounts * (uniform(_NUDGES) < torch.where(self._is_nudged, 0.25, 0.03))
        return torch.cat([gates, torch.where(self._is_idle, 1 - gates, gates), nudges])

    def _misfit_of_sizes(self, changes: Float[Tensor, "pair node d_model"]) -> Tensor:
        """Idle nodes respond to the cue, and decoys most, with the answer's sign. The backup does not."""
        sizes, carried = changes.norm(dim=-1).mean(0), changes.mean(0).norm(dim=-1)
        misfits = (1 - carried[self._is_decoy] / _DECOY_SIZE, self._least - sizes, sizes - self._most)
        return torch.stack([misfit.relu().square().mean() for misfit in misfits]).sum()

    def _among(self, names: Iterable[str]) -> Tensor:
        chosen = set(names)
        return torch.tensor([name in chosen for name in self._formula.nodes])


def _draw_prompts() -> Int[Tensor, "prompt position"]:
    """Return the clean prompts of some pairs, with the two answers in turn, and then their corrupt ones."""

    def draw(words: Sequence[str], count: int = _PAIRS) -> Tensor:
        return WORDS.index(words[0]) + torch.randint(len(words), (count,))

    cues = torch.stack([draw(words, _PAIRS // 2) for words in CUES.values()], 1).flatten()
    columns = [draw(WORDS[:1]).repeat(2), torch.cat([cues, draw(BLANKS)])]
    return torch.stack([*columns, draw(ADVERBS).repeat(2), draw(VERBS).repeat(2)], 1)
