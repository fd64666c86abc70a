"""Running circuits on the model."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.base.progress import progress_bar
from truepatch.oracle.core.effects import MIN_GAP, Flags, Floats, Patches
from truepatch.oracle.engine.circuit_patcher import measure_masks, untouched_tokens
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.tracks import circuit_patcher_for, patcher_class, track_sites
from truepatch.oracle.scoring.circuit_scores import ClaimedCircuits, Helpers, circuit_sizes
from truepatch.oracle.scoring.estimates import groups_of
from truepatch.oracle.scoring.site_scores import top_sets
from truepatch.records.measurement import Measurement
from truepatch.records.tracks import Track
from truepatch.records.types import CircuitErrors
from truepatch.tasks.pair import TokenizedPair

_KEPT_BATCHES = 12
_PATH_POINTS = 4


class CircuitRunner:
    """Runs circuits on fixed pairs. A circuit's *shortfall* on a pair is m(all, p) − m(C, p)."""

    def __init__(
        self,
        model: Model,
        track: Track,
        pairs: Sequence[TokenizedPair],
        explain: Sequence[TokenizedPair] = (),
    ) -> None:
        """Sites that depend on the task, as regions do, are those of `explain` if it is given."""
        self._model, self.track, self.pairs = model, track, pairs
        self.sites = track_sites(model, track, explain or pairs)
        self.n_sites = len(self.sites)
        self._patcher = circuit_patcher_for(model, track, pairs, self.sites, _KEPT_BATCHES)
        self._known: dict[bytes, Floats] = {}
        """The shortfalls of each circuit that has been run, by its packed bits."""

    @cached_property
    def gaps(self) -> Floats:
        """The empty circuit's shortfall on each pair."""
        return np.asarray(self.shortfalls(np.zeros((1, self.n_sites), dtype=bool))[0])

    def shortfalls(self, circuits: Flags, advance: Callable[[int], object] = lambda _: None) -> Floats:
        """Return [circuit, pair], running no circuit twice. `advance` is told how many passes are done."""
        keys = [row.tobytes() for row in np.packbits(circuits, axis=1)]
        # In this order neighbours share their first layers, which are then run once.
        new = sorted({key: index for index, key in enumerate(keys) if key not in self._known}.items())
        advance((len(keys) - len(new)) * len(self.pairs))
        if new:
            gates = torch.from_numpy(~circuits[[index for _, index in new]])
            measured = self._patcher.measure(gates, advance=advance).as_patches()
            self._known |= zip((key for key, _ in new), measured.clean - measured.patched, strict=True)
        return np.array([self._known[key] for key in keys]).reshape(len(keys), len(self.pairs))

    def restore(self, sets: Flags, advance: Callable[[int], object]) -> Patches:
        """Patch each set into the corrupt run, where a circuit has the rest patched into the clean one."""
        patcher = patcher_class(self.track)(self._model, self.pairs, sites=self.sites)
        return patcher.measure(torch.from_numpy(sets), advance=advance).as_patches()

    def recovery(self, circuits: Flags) -> Floats:
        return np.asarray(1 - np.abs(self.shortfalls(circuits)).sum(1) / np.abs(self.gaps).sum())

    def measure(
        self, claimed: ClaimedCircuits, helpers: Helpers, earlier: CircuitErrors | None = None
    ) -> Measurement:
        """Return each circuit's error on each pair, still to be scored; or why they would mean nothing.

        What an `earlier` measurement of the claim has is not run again.
        """
        circuits = claimed.list_circuits(helpers, earlier)
        with progress_bar("Running its circuits", len(circuits) * len(self.pairs)) as bar:
            errors = np.abs(self.shortfalls(circuits, bar.update))
        if not np.isfinite(errors).all():
            return Measurement(reason="the model's output is not finite on one of its circuits")
        if errors[0].mean() < MIN_GAP:
            return Measurement(reason="corrupting every site hardly changes the output")
        return Measurement(errors=claimed.pack_errors(errors, groups_of(self.pairs), helpers, earlier))

    def slopes(self, circuits: Flags | Floats) -> tuple[Floats, Floats]:
        """Return the shortfalls, and [circuit, pair, site]: how fast the metric rises as a site is let in.

        Here a site may be partly in.
        """
        measured = self._patcher.measure(torch.from_numpy(1 - circuits.astype(np.float32)), gradient=True)
        assert measured.gradient is not None
        return (measured.clean - measured.patched).double().numpy(), -measured.gradient.numpy()

    def masked(self, mask: Float[Tensor, "*pair site"], divergence: bool = False) -> Float[Tensor, "pair"]:
        """Return each pair's shortfall, or KL(model ‖ masked), when each site is in by that share.

        It is differentiable in the shares above 0. The cost is that of the nodes that those need.
        """
        mask = mask.expand(len(self.pairs), -1)
        measured = measure_masks(self._patcher, 1 - mask, divergence)
        assert measured.gradient is not None
        value = measured.patched[0] - ((mask - mask.detach()) * measured.gradient[0]).sum(-1)
        return value if divergence else measured.clean - value


def estimate_helpers(model: Model, track: Track, explain: Sequence[TokenizedPair]) -> Helpers:
    """Return the sites that help according to integrated gradients, for a task that has no oracle."""
    sites = track_sites(model, track, explain)
    patcher, total = patcher_class(track)(model, explain, sites=sites), torch.zeros(len(sites))
    with progress_bar("Finding which sites help", _PATH_POINTS * len(explain)) as bar:
        for point in (np.arange(_PATH_POINTS) + 0.5) / _PATH_POINTS:
            measured = patcher.measure(torch.full((1, len(sites)), point), gradient=True, advance=bar.update)
            assert measured.gradient is not None
            total += measured.gradient[0].sum(0) * (measured.clean - measured.corrupt).sum().sign()
    return Helpers(total.numpy() > 0, "integrated-gradients")


def tops(order: np.ndarray) -> Flags:
    """Return a ranking's circuit at each of the sizes that are scored, as [size, site]."""
    return top_sets(order, circuit_sizes(len(order)))


def in_batches(pairs: Sequence[TokenizedPair], size: int) -> list[list[int]]:
    """Divide the pairs' indices into batches of about `size`, which recompute about equally many tokens."""
    order = np.argsort([len(pair.clean_ids) - untouched_tokens(pair) for pair in pairs], kind="stable")
    return [part.tolist() for part in np.array_split(order, -(-len(pairs) // size))]
