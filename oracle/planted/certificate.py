"""Certifying a key: measuring with the exact engine, on fresh pairs, that its nodes and no others matter."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import torch

from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.planted.formula import Formula
from truepatch.oracle.planted.key import Certificate
from truepatch.tasks.builtin.planted import FRESH, list_pairs
from truepatch.tasks.pair import Run

MOST_OUTSIDE, LEAST_INSIDE, MOST_OFF_FORMULA = 0.05, 0.1, 0.1

_RANDOM_SETS, _CLIMBS = 256, 2


class _Outputs:
    """The mean output when a set of nodes is patched into one run. It is 0 on corrupt, and 1 on clean."""

    def __init__(self, model: Model, base: Run) -> None:
        self._patcher = Patcher(model, model.tokenizer.tokenize_all(list_pairs(FRESH)), base)
        self.base, self.known = base, dict[tuple[bool, ...], float]()

    def __call__(self, sets: Flags) -> Floats:
        keys = [*map(tuple, sets.tolist())]
        if new := [key for key in dict.fromkeys(keys) if key not in self.known]:
            found = self._patcher.measure(torch.tensor(new)).as_patches()
            outputs = (found.patched - found.corrupt).mean(1) / (found.clean - found.corrupt).mean()
            self.known |= zip(new, outputs.tolist(), strict=True)
        return np.array([self.known[key] for key in keys])


def certify(model: Model, formula: Formula) -> Certificate:
    is_inside = np.isin(formula.nodes, [name for names in formula.sites.values() for name in names])
    rng, runs = np.random.default_rng(0), [_Outputs(model, "clean"), _Outputs(model, "corrupt")]
    outside = max(_most_moved(outputs, is_inside, rng) for outputs in runs)
    inside = min(_moves_of_members(runs[0], formula))
    return {
        "outside": round(outside, 4),
        "inside": round(inside, 4),
        "off_formula": round(max(_off_formula(outputs, formula) for outputs in runs), 4),
        "sets": sum(len(outputs.known) for outputs in runs),
        "pairs": len(list_pairs(FRESH)),
    }


def find_flaw(certificate: Certificate) -> str | None:
    """Return why the key does not hold, if it does not."""
    if not (moved := certificate["outside"]) <= MOST_OUTSIDE:
        return f"nodes outside the key move the output by {moved:.3f} of the gap, over {MOST_OUTSIDE}"
    if not (moved := certificate["inside"]) >= LEAST_INSIDE:
        return f"a node of the key moves the output by only {moved:.3f} of the gap, under {LEAST_INSIDE}"
    if not (off := certificate["off_formula"]) <= MOST_OFF_FORMULA:
        return f"the output is {off:.3f} of the gap from its formula, over {MOST_OFF_FORMULA}"
    return None


def _most_moved(outputs: _Outputs, is_inside: Flags, rng: np.random.Generator) -> float:
    """Search for the set whose nodes outside the key move the output most, beside its nodes inside.

    From the worst random sets in each direction, it adds or removes one node at a time while that is worse.
    """

    def moved(sets: Flags) -> Floats:
        return outputs(sets) - outputs(sets & is_inside)

    shares = np.where(is_inside, rng.random((_RANDOM_SETS, 1)), rng.random((_RANDOM_SETS, 1)))
    starts, flips, most = rng.random(shares.shape) < shares, np.eye(len(is_inside), dtype=bool), 0.0
    for sign in (1, -1):
        for members in starts[np.argsort(-sign * moved(starts))[:_CLIMBS]]:
            while (moves := sign * moved(near := np.vstack([members, members ^ flips]))).argmax():
                members = near[moves.argmax()]
            most = max(most, float(moves[0]))
    return most


def _moves_of_members(outputs: _Outputs, formula: Formula) -> Iterator[float]:
    """Yield the most that each node of the key moves the output, beside any others of its mechanism."""
    for names in formula.sites.values():
        choices = product((False, True), repeat=len(names))
        sets = np.array([np.isin(formula.nodes, np.compress(chosen, names)) for chosen in choices])
        table = outputs(sets).reshape((2,) * len(names))
        yield from (float(np.abs(np.diff(table, axis=axis)).max()) for axis in range(len(names)))


def _off_formula(outputs: _Outputs, formula: Formula) -> float:
    gates = dict(zip(formula.nodes, np.array([*outputs.known], dtype=float).T, strict=True))
    return float(np.abs(formula.output(outputs.base == "clean", gates) - [*outputs.known.values()]).max())
