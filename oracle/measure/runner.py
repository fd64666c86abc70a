"""Some pairs under an experiment's options: which run is patched, with what, where, and what is read."""

import logging
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch

from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.oracle.core.effects import MIN_GAP, Flags, Floats, Patches, checked_gap
from truepatch.oracle.core.sites import residual_sites
from truepatch.oracle.engine.lesions import LesionPatcher, ablation_of
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Measurement, Patcher
from truepatch.oracle.engine.residual_patcher import ResidualPatcher
from truepatch.oracle.engine.shared.interventions import Ablation
from truepatch.oracle.engine.tracks import AnyPatcher, measure_alone, patcher_for, track_sites
from truepatch.oracle.measure.screening import screened
from truepatch.records.tracks import Track
from truepatch.records.types import Screen
from truepatch.tasks.alignment import align, regions_of
from truepatch.tasks.experiment import Experiment
from truepatch.tasks.pair import Region, TokenizedPair

log = logging.getLogger(__name__)

_POSITION = re.compile(r"[-+]?[0-9]{1,9}")
_DONOR_DRAWS = 1000
_KEPT_BATCHES = 16


class ExperimentRunner:
    """A *place* is a region's name or a position of the base prompt, or None for everywhere."""

    def __init__(
        self,
        model: Model,
        pairs: Sequence[TokenizedPair],
        track: Track,
        experiment: Experiment,
        like: TokenizedPair | None = None,
    ) -> None:
        """Residual sites are in the order in which `like`, or else the first pair, has its regions."""
        self.pairs, self._model, self._track, self._experiment = pairs, model, track, experiment
        self._is_lesion = experiment.ablation in ("zero", "mean")
        if self._is_lesion and not track.takes_lesions:
            raise TruepatchError(f"{experiment.ablation} ablation is of heads and MLPs. Use --track nodes.")
        self._patched = _with_donors(pairs, experiment.seed) if experiment.ablation == "resample" else pairs
        self.places = self._places()
        self._by_layer = track.has_regions and self.places != [None]
        if self._by_layer:  # the place takes the regions' part
            self.sites = residual_sites(model.shape.n_layers, ["place"])
        else:
            self.sites = track_sites(model, track, [like or pairs[0]])
        self.names = [f"r{site.layer}" if self._by_layer else site.name for site in self.sites]

    @cached_property
    def unpatched(self) -> Patches:
        return Patcher(self._model, self.pairs, metric=self._experiment.metric).unpatched().as_patches()

    def require_gap(self) -> float:
        clean, corrupt = self.unpatched.clean, self.unpatched.corrupt
        if self._experiment.normalise == "dataset":
            return checked_gap(float(clean.mean()), float(corrupt.mean()))
        for pair, gap in zip(self.pairs, clean - corrupt, strict=True):
            if not abs(gap) >= MIN_GAP:
                raise TruepatchError(
                    f"{pair.origin or quote(pair.clean)}: its gap is {gap:.4f}, too small to divide by. "
                    "Remove the pair, or use --normalise dataset."
                )
        return float((clean - corrupt).mean())

    def measure(
        self,
        members: Sequence[int],
        indices: Sequence[int],
        sets: Flags,
        place: str | None,
        advance: Callable[[int], object],
    ) -> Patches:
        """Raw metrics of the pairs `members`: the sites `indices` alone, and then each of `sets` together."""
        return self._as_patches(measure_alone(self._patcher(members, place), indices, sets, advance), members)

    def can_screen(self, of_every_site: bool = True) -> bool:
        """If not, it says why everything is run exactly."""
        reasons = {
            "the model is not on the fast path": self._model.weights is None,
            "the metric is not the logit difference": self._experiment.metric != "logit-difference",
            "the sites are named": not of_every_site,
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            log.warning("Every patch is run exactly, whatever the tolerance, because %s.", reason)
        return reason is None

    def screen(
        self,
        members: Sequence[int],
        indices: Sequence[int],
        sets: Flags,
        place: str | None,
        tolerance: float,
        advance: Callable[[int], object],
    ) -> tuple[Patches, Screen]:
        """As `measure`, each site within `tolerance` in its mean effect. `sets` are exact."""
        patcher = self._patcher(members, place, _KEPT_BATCHES)
        assert not isinstance(patcher, ResidualPatcher)
        estimates = patcher.estimated()
        joint = self._as_patches(patcher.measure(torch.from_numpy(sets), advance=advance), members)
        gap: Floats | float = joint.clean - joint.corrupt
        if self._experiment.normalise == "dataset":
            whole = joint if len(members) == len(self.pairs) else self.unpatched
            gap = checked_gap(float(whole.clean.mean()), float(whole.corrupt.mean()))
        changes, risks = estimates.changes[list(indices)] / gap, estimates.risks[list(indices)] / gap
        left = changes.size

        def exact(wanted: Flags) -> Floats:
            nonlocal left
            cells = np.zeros(estimates.changes.shape, dtype=bool)
            cells[list(indices)] = wanted
            values = (patcher.cells(cells)[list(indices)] - estimates.base) / gap
            advance(done := left // 2)  # how many rounds there will be is not known
            left -= done
            return values

        effects, screen = screened(changes, risks, exact, tolerance)
        advance(left)
        return replace(
            joint, patched=_finite(np.vstack([estimates.base + effects * gap, joint.patched]))
        ), screen

    def _patcher(self, members: Sequence[int], place: str | None, kept_batches: int = 0) -> AnyPatcher:
        pairs, options = [self._patched[index] for index in members], self._experiment
        if self._is_lesion:
            ablation = replace(self._ablation, where=partial(self._positions, place))
            return LesionPatcher(self._model, pairs, ablation, options.metric, kept_batches)
        if place is not None:
            pairs = [self._limited(pair, place) for pair in pairs]
        return patcher_for(
            self._model, self._track, pairs, self.sites, options.base, kept_batches, metric=options.metric
        )

    def _as_patches(self, measured: Measurement, members: Sequence[int]) -> Patches:
        patches = measured.as_patches()
        _finite(patches.patched)
        if self._experiment.ablation == "resample":  # its other run was the donor's
            return replace(patches, corrupt=self.unpatched.corrupt[list(members)])
        return patches

    @cached_property
    def _ablation(self) -> Ablation:
        return ablation_of(self._model, self.pairs, "zero" if self._experiment.ablation == "zero" else "mean")

    def _places(self) -> list[str | None]:
        """Prompts of unequal length have their positions counted from the end."""
        at, by = self._experiment.at, self._experiment.by
        lengths = {len(pair.ids(self._experiment.base)) for pair in self.pairs}
        regions: list[str] = [region.name for region in regions_of(self.pairs[0])]
        if by == "region":
            return [*regions]
        if by == "position":
            longest = max(lengths)
            return [
                str(position) for position in (range(longest) if len(lengths) == 1 else range(-longest, 0))
            ]
        if at is not None and not any(self._positions(at, pair) for pair in self._patched):
            raise TruepatchError(
                f"No prompt has a token at {quote(at)}. Give a position from 0 to {max(lengths) - 1}, one "
                f"counted from the end such as -1, or a region: {name_some(regions)}."
            )
        return [at]

    def _positions(self, place: str | None, pair: TokenizedPair) -> range:
        base = self._experiment.base
        every = range(len(pair.ids(base)))
        if place is None:
            return every
        if _POSITION.fullmatch(place):
            return every[int(place) :][:1] if int(place) >= -len(every) else range(0)
        return next(
            (range(*getattr(region, base)) for region in regions_of(pair) if region.name == place), range(0)
        )

    def _limited(self, pair: TokenizedPair, place: str) -> TokenizedPair:
        """Only tokens with a partner are patched, so those elsewhere lose theirs."""
        positions, side, shared = (
            self._positions(place, pair),
            self._experiment.base == "corrupt",
            pair.shared,
        )
        kept = [match for match in pair.alignment[shared:] if match[side] in positions]
        if not self._by_layer:
            return replace(pair, alignment=(*pair.alignment[:shared], *kept))
        spans = [(position, position + 1) for position in kept[-1]] if kept else [(0, 0), (0, 0)]
        return replace(pair, token_regions=(Region("place", *spans),))


def _finite(metrics: Floats) -> Floats:
    if not np.isfinite(metrics).all():
        raise TruepatchError("A patched run overflowed. If --dtype is float16, use bfloat16 or float32.")
    return metrics


def _with_donors(pairs: Sequence[TokenizedPair], seed: int) -> list[TokenizedPair]:
    """Each pair with another's corrupt prompt, drawn from those that are neither of its own."""
    rng, found = random.Random(seed), []
    for pair in pairs:
        draws = (rng.choice(pairs) for _ in range(_DONOR_DRAWS))
        donor = next(
            (drawn for drawn in draws if drawn.corrupt_ids not in (pair.clean_ids, pair.corrupt_ids)), None
        )
        if donor is None:
            raise TruepatchError(
                "A resample ablation draws from other pairs' corrupt prompts. Add some pairs."
            )
        regions = tuple(
            Region(region.name, region.clean, other.corrupt)
            for region, other in zip(pair.token_regions, donor.token_regions, strict=False)
        )
        alignment = align(pair.clean_ids, donor.corrupt_ids, regions)
        found.append(replace(pair, corrupt_ids=donor.corrupt_ids, token_regions=regions, alignment=alignment))
    return found
