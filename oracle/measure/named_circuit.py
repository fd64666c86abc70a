"""A circuit as a paper states it: nodes and edges, each at a place or everywhere; and running its parts."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from truepatch.base.errors import TruepatchError, shorten
from truepatch.oracle.claims.claim import known_names
from truepatch.oracle.claims.handed_in import first_of_group, rename_edge
from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.core.fine_sites import PORTS, parse_fine
from truepatch.oracle.engine.lesions import Lesion, LesionCircuits, ablation_of
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import BatchedPatcher
from truepatch.oracle.engine.placed_patcher import Place, PlacedEdges, PlacedNodes
from truepatch.oracle.engine.shared.interventions import Ablation
from truepatch.oracle.engine.tracks import circuit_patcher_for, track_sites
from truepatch.oracle.measure.runner import (
    answer_steps,
    metric_of,
    require_finite,
    require_place,
    sum_steps,
    with_answers,
    with_donors,
)
from truepatch.records.tracks import EDGES, NODES, Track, track_naming
from truepatch.records.tracks.placed import join_place, split_place
from truepatch.tasks.experiment import Experiment
from truepatch.tasks.pair import TokenizedPair

Gates = NDArray[np.int8]
"""[site, place], where the first place is everywhere. 1 ablates, and −1 spares a place from that."""

_PLACED: dict[Track, type[PlacedNodes]] = {NODES: PlacedNodes, EDGES: PlacedEdges}
_NUMBERED = re.compile(r"\b(a\d+\.h|m\d+\.n)(\d+)")
_KEPT_BATCHES, _PATH_POINTS = 12, 4


@dataclass(frozen=True)
class Member:
    site: str
    place: Place = None

    @property
    def name(self) -> str:
        return join_place(self.site, self.place)


class Wiring:
    """The sites that some names are among, and the gates that keep or remove those members.

    Among edges, a node stands for all the edges that leave it. It reads the embedding too, as the logits then
    do, so a list of nodes means the same either way.
    """

    def __init__(
        self, model: Model, names: Sequence[str], pairs: Sequence[TokenizedPair], track: Track | None = None
    ) -> None:
        stems, places = zip(*map(split_place, names), strict=True)
        self.model, self.track = model, track or track_naming(stems)
        self.track.require("circuits")
        self.sites = track_sites(model, self.track, pairs)
        self.index = {site.name: number for number, site in enumerate(self.sites)}
        self._nodes = [site.name for site in model.sites] if "heads" in self.track.uses else []
        for stem in stems:
            if (fine := parse_fine(stem, False)) and fine.kind in PORTS:
                raise TruepatchError(
                    f"{shorten(stem)}: a circuit has no place for a part of a head. Give the head, or the "
                    "edges into that part, as in a8.h6->a9.h9<q>."
                )
        spelled = known_names(stems, [*dict.fromkeys([*self._nodes, *self.index])])
        self.members = [*dict.fromkeys(map(Member, spelled, places))]
        self.places: list[Place] = [*dict.fromkeys([None, *places])]
        if len(self.places) > 1 and self.track not in _PLACED:
            raise TruepatchError(f"A circuit of {self.track.name} takes no places. Leave out each @.")
        for place in filter(None, self.places):
            require_place(pairs, "clean", place)

    def keep(self, members: Iterable[Member], let_in: Flags | None = None) -> Gates:
        """Return the gates that ablate all but these members, and the sites that are `let_in` everywhere."""
        members = [*members]
        gates = -self.remove(members)
        gates[:, 0] += 1
        nodes = {member.site for member in members} - self.index.keys()
        gates[self._from_input(nodes) if nodes else [], 0] = 0
        if let_in is not None:
            gates[let_in, 0] = 0
        return gates

    def remove(self, members: Iterable[Member]) -> Gates:
        gates = np.zeros((len(self.sites), len(self.places)), dtype=np.int8)
        for member in members:
            gates[self.sites_of(member), self.places.index(member.place)] = 1
        return gates

    def sites_of(self, member: Member) -> Any:
        return [self.index[member.site]] if member.site in self.index else self._senders == member.site

    def shuffled(self, rng: np.random.Generator) -> list[Member]:
        """Return a random circuit of the same shape: each layer's heads and neurons are renumbered."""
        orders = {prefix: rng.permutation(count) for prefix, count in self._counts.items()}

        def moved(site: str) -> str:
            name = _NUMBERED.sub(lambda found: f"{found[1]}{orders[found[1]][int(found[2])]}", site)
            is_known = name in self.index or name in self._nodes
            return name if is_known else rename_edge(name, self.model.graph, first_of_group)

        return [*dict.fromkeys(Member(moved(member.site), member.place) for member in self.members)]

    @cached_property
    def _counts(self) -> dict[str, int]:
        found = (_NUMBERED.fullmatch(name) for name in self._nodes or self.index)
        return {one[1]: int(one[2]) + 1 for one in found if one}

    @cached_property
    def _senders(self) -> NDArray[np.str_]:
        return np.array([self.track.node_of(name) for name in self.index])

    def _from_input(self, nodes: Iterable[str]) -> NDArray[np.intp]:
        graph, is_kept = self.model.graph, np.isin(self.model.graph.senders, [*nodes])
        firsts = (
            stage.start + stage.n_senders * np.flatnonzero(graph.inputs_of(is_kept, number))
            for number, stage in enumerate(graph.stages)
        )
        return np.concatenate([*firsts])


class WiredRunner:
    """Runs a wiring's gates on fixed pairs' clean prompts, under an experiment's ablation and metric."""

    def __init__(
        self,
        wiring: Wiring,
        pairs: Sequence[TokenizedPair],
        experiment: Experiment,
        function: Callable[..., Any] | None = None,
        ablation: Ablation | None = None,
    ) -> None:
        """`ablation` is what `find_ablation` gives."""
        self.wiring, self.pairs = wiring, pairs
        self.advance: Callable[[int], object] = lambda _: None
        self._known: dict[bytes, Floats] = {}
        patched = with_donors(pairs, experiment.seed) if experiment.ablation == "resample" else pairs
        steps = [step for pair in patched for step in answer_steps(pair, True)]
        model, track, metric = wiring.model, wiring.track, metric_of(experiment, function)
        self._patcher: BatchedPatcher[Any]
        if wiring.places == [None] and ablation is None:
            self._patcher = circuit_patcher_for(model, track, steps, wiring.sites, _KEPT_BATCHES, metric)
        elif wiring.places == [None] and ablation and model.weights and "lesions" in track.uses:
            self._patcher = LesionCircuits(model, steps, ablation, metric, _KEPT_BATCHES)
        else:
            options: dict[str, Any] = {"ablation": ablation, "metric": metric, "kept_batches": _KEPT_BATCHES}
            self._patcher = _PLACED[track](model, steps, "clean", places=wiring.places, **options)

    def __call__(self, rows: Sequence[Gates]) -> Floats:
        """Return the metric as [row, pair]. No gates are run twice."""
        keys = [row.tobytes() for row in rows]
        new = sorted(
            {key: row for key, row in zip(keys, rows, strict=True) if key not in self._known}.items()
        )
        if new:
            gates = torch.from_numpy(np.stack([row.ravel() for _, row in new]))
            patches = sum_steps(self._patcher.measure(gates, advance=self.advance).as_patches(), self.pairs)
            require_finite(patches.patched)
            self._known |= zip((key for key, _ in new), patches.patched, strict=True)
        return np.array([self._known[key] for key in keys]).reshape(len(rows), len(self.pairs))

    def slopes(self, rows: Sequence[Any]) -> Floats:
        """Return [row, site, place]: the mean metric's slope in each gate. Gates may be fractions here."""
        gates = torch.from_numpy(np.stack(rows).astype(np.float32))
        gradient = self._patcher.measure(gates.flatten(1), gradient=True, advance=self.advance).gradient
        assert gradient is not None
        return (gradient.sum(1).double() / len(self.pairs)).view_as(gates).numpy()

    def attribute(self) -> Floats:
        """Return [site, place]: each one's share of the way to the empty circuit, by integrated gradients."""
        empty = self.wiring.keep([])
        shares = self.slopes(
            [point * empty for point in (np.arange(_PATH_POINTS) + 0.5) / _PATH_POINTS]
        ).mean(0)
        full, nothing = self([0 * empty, empty]).mean(1)
        return np.asarray(shares / (nothing - full or 1))


def find_ablation(wiring: Wiring, pairs: Sequence[TokenizedPair], experiment: Experiment) -> Ablation | None:
    """Return the zeros, or the means over both prompts of these pairs, if the experiment asks for them."""
    if experiment.ablation not in ("zero", "mean"):
        return None
    if wiring.track not in _PLACED:
        wiring.track.require("lesions")
    lesion: Lesion = "zero" if experiment.ablation == "zero" else "mean"
    return ablation_of(wiring.model, with_answers(pairs), lesion, "lesions" not in wiring.track.uses)
