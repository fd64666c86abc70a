"""The circuits that an emulator is fitted on: the tops of noisy rankings. None is a method's."""

from collections.abc import Sequence

import numpy as np

from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.core.graph import Graph

NESTED = 4
"""How many sizes are taken of each ranking. Nested circuits share some of their work."""
_NEAR_TRAINED = 0.4


class RandomCircuits:
    def __init__(self, graph: Graph, on_edges: bool, guides: Sequence[Floats], trained: np.ndarray) -> None:
        """The rankings are near to `guides`, which estimate each site's signed effect, or to `trained`.

        That is [ranking, place], of sites' indices. Their sites work together, as no estimate's do.
        """
        self._trained = trained
        self._guides = np.array([guide / max(np.abs(guide).sum(), 1e-30) for guide in guides])
        self._floor = np.quantile(np.abs(self._guides).mean(0), 0.2) + 1e-12
        per_layer = graph.n_heads + 1
        if on_edges:
            senders = np.concatenate([np.tile(np.arange(s.n_senders), s.n_receivers) for s in graph.stages])
            sizes = [stage.n_senders for stage in graph.stages for _ in range(stage.n_receivers)]
            stages = np.repeat(
                np.arange(len(graph.stages)), [s.n_senders * s.n_receivers for s in graph.stages]
            )
            self._kinds = [
                senders,
                np.repeat(np.arange(len(sizes)), sizes),
                stages,
                (senders - 1) // per_layer + 1,
            ]
            self._traits = [
                senders % per_layer == 0,
                stages % 2 == 1,
                senders / senders.max(),
                stages / stages.max(),
            ]
        else:
            sites = np.arange(graph.n_layers * per_layer)
            self._kinds = [sites // per_layer]
            self._traits = [sites % per_layer == graph.n_heads, sites / len(sites)]

    def draw(self, count: int, rng: np.random.Generator) -> Flags:
        """[circuit, site]."""
        return np.vstack([nested_tops(self._keys(rng), rng) for _ in range(count // NESTED)])

    def _keys(self, rng: np.random.Generator) -> Floats:
        """Methods err by chance, and also alike on a whole layer, node or kind of site."""
        if rng.random() < _NEAR_TRAINED:
            return _jittered(rng.choice(self._trained), rng.choice([0.1, 0.3, 0.6, 1]), rng)
        weights = rng.dirichlet(np.full(len(self._guides), 0.4))
        keys = np.log(weights @ np.abs(self._guides) + self._floor)
        scale = 1 if rng.random() < 0.7 else rng.choice([0, 0.3, 0.6])
        keys = scale * keys + rng.gumbel(size=len(keys)) * rng.choice([0.2, 0.4, 0.7, 1, 1.5, 2.5])
        if rng.random() < 0.15:  # a signed ranking leaves out what works against the answer
            keys[weights @ self._guides < 0] -= 10
        for kind in self._kinds:
            keys += (rng.random() < 0.3) * rng.normal(0, 1.2, kind.max() + 1)[kind]
        for trait in self._traits:
            keys += (rng.random() < 0.35) * rng.normal(0.5, 4) * trait
        return np.asarray(keys)


def nested_tops(keys: Floats, rng: np.random.Generator) -> Flags:
    """[NESTED, site], at sizes spread over those that are scored."""
    exponents = 0.2 + 0.79 * (np.arange(NESTED) + rng.random(NESTED)) / NESTED
    members: Flags = np.argsort(np.argsort(-keys)) < np.round(len(keys) ** exponents)[:, None]
    return members


def near(order: np.ndarray, count: int, rng: np.random.Generator) -> Flags:
    """[circuit, site]: tops of the ranking `order`, and of rankings that differ a little from it."""
    noises = rng.choice([0, 0.1, 0.2, 0.4], count // NESTED)
    return np.vstack([nested_tops(_jittered(order, noise, rng), rng) for noise in noises])


def _jittered(order: np.ndarray, noise: float, rng: np.random.Generator) -> Floats:
    """Keys [site]. The noise is in the logarithm of a site's place."""
    return np.asarray(noise * rng.gumbel(size=len(order)) - np.log1p(np.argsort(order)))
