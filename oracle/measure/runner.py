"""Some pairs under an experiment's options: which run is patched, with what, where, and what is read."""

import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch

from truepatch.base.errors import TruepatchError, name_some, quote, shorten
from truepatch.oracle.core.effects import MIN_GAP, Flags, Floats, Patches, checked_gap
from truepatch.oracle.core.fine_sites import FineSite
from truepatch.oracle.engine.fine_patcher import BySlot, FinePatcher, FineSites
from truepatch.oracle.engine.lesions import Lesion, LesionPatcher, ablation_of
from truepatch.oracle.engine.loading import unrounded
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Measurement, Patcher, SitePatcher
from truepatch.oracle.engine.shared.interventions import Ablation
from truepatch.oracle.engine.shared.metrics import Metric, of_function
from truepatch.oracle.engine.shared.precision import float32_arithmetic
from truepatch.oracle.engine.tracks import patcher_class, track_sites
from truepatch.oracle.measure.screening import screened
from truepatch.records.tracks import Track
from truepatch.records.tracks.track import Site
from truepatch.records.types import FULL_PRECISION, Precision, Screen
from truepatch.tasks.alignment import REST, align, find_positions, regions_of
from truepatch.tasks.experiment import WHOLE_ANSWER, Experiment
from truepatch.tasks.pair import Region, Run, TokenizedPair

log = logging.getLogger(__name__)

_DONOR_DRAWS = 1000
_KEPT_BATCHES = 16
_SAMPLED_PAIRS, _SAMPLED_SITES = 4, 16


class ExperimentRunner:
    """Patches some pairs. A *place* is a region or a position of the base prompt, or None for all."""

    def __init__(
        self,
        model: Model,
        pairs: Sequence[TokenizedPair],
        track: Track,
        experiment: Experiment,
        like: TokenizedPair | None = None,
        *,
        fine: FineSites | None = None,
        function: Callable[..., Any] | None = None,
    ) -> None:
        """Residual sites are in the order in which `like`, or else the first pair, has its regions.

        `fine` sites take the place of the track's, and a user's `function` of the logits that of the metric.
        """
        self._fine, self._function, self._base = fine, function, experiment.base
        self._metric = metric_of(experiment, function)
        self.pairs, self._model, self._track, self._experiment = pairs, model, track, experiment
        self._is_lesion = experiment.ablation in ("zero", "mean")
        if self._is_lesion and not fine:
            track.require("lesions")
        self._patched = with_donors(pairs, experiment.seed) if experiment.ablation == "resample" else pairs
        self.places = self._list_places()
        self.sites: Sequence[Site]
        if fine:
            self._require_fine(fine.sites)
            self.sites = fine.sites
        else:
            first, place = like or pairs[0], self.places[0]
            self.sites = track_sites(model, track, [first if place is None else self._limit(first, place)])
        self.names = [site.name for site in self.sites]

    @cached_property
    def unpatched(self) -> Patches:
        steps = [step for pair in self.pairs for step in answer_steps(pair, True)]
        return sum_steps(
            Patcher(self._model, steps, metric=self._metric).unpatched().as_patches(), self.pairs
        )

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
        """Patch the sites `indices` alone, and then each of `sets` together, on the pairs `members`."""
        return self._as_patches(self._patcher(members, place).measure_alone(indices, sets, advance), members)

    def can_screen(self, of_every_site: bool = True) -> bool:
        """Return whether a tolerance can save any work. If not, log why."""
        reasons = {
            "the model is not on the fast path": self._model.weights is None,
            "the metric is not the logit difference": self._experiment.metric != "logit-difference",
            "the sites are named": not of_every_site or self._fine is not None,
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
        step: float = 0,
    ) -> tuple[Patches, Screen]:
        """Measure as `measure` does, but each site's mean effect only to within `tolerance`.

        That holds after rounding to `step` too. `sets` are exact.
        """
        patcher = cast(Patcher, self._patcher(members, place, _KEPT_BATCHES))  # or one that screens likewise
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

        effects, screen = screened(changes, risks, exact, tolerance, step)
        advance(left)
        patched = np.vstack([estimates.base + effects * gap, joint.patched])
        require_finite(patched)
        return replace(joint, patched=patched), screen

    def estimate_rounding(self, largest_first: Sequence[int]) -> Precision | None:
        """Return what half precision does to effects, on a sample that is also run in float32.

        Half of the sample is the first of the sites `largest_first`, and half is spread over the rest.
        """
        if self._model.precision == FULL_PRECISION:
            return None
        experiment, half = self._experiment, _SAMPLED_SITES // 2
        rest = largest_first[half:]
        sites = [*largest_first[:half], *rest[:: max(1, len(rest) // half)]][:_SAMPLED_SITES]
        members = np.unique(np.linspace(0, len(self.pairs) - 1, _SAMPLED_PAIRS).round().astype(int)).tolist()

        def measure_on(model: Model) -> Patches:
            fine = self._fine and FineSites(model, self._fine.sites, self._fine.dictionaries)
            runner = ExperimentRunner(
                model, self.pairs, self._track, experiment, fine=fine, function=self._function
            )
            no_sets = np.zeros((0, len(self.sites)), dtype=bool)
            return runner.measure(members, sites, no_sets, experiment.at, lambda _: None).under(experiment)

        rounded, reference = measure_on(self._model), unrounded(self._model)
        with float32_arithmetic(reference.dtype):
            exact = measure_on(reference)
        # A few pairs' own gap can be near zero, so each side's error is taken over that of all the pairs.
        whole = self.unpatched.under(experiment)
        gap = (whole.clean - whole.corrupt).mean()
        gap_error = ((rounded.clean - rounded.corrupt) - (exact.clean - exact.corrupt)).mean()
        first, second = ((own.patched - own.corrupt).mean(1) for own in (rounded, exact))
        error = float(np.abs(first / gap - second / (gap - gap_error)).max())
        return {"dtype": self._model.precision, "error": error, "sites": len(sites), "pairs": len(members)}

    def _patcher(self, members: Sequence[int], place: str | None, kept_batches: int = 0) -> SitePatcher:
        pairs = [self._patched[index] for index in members]
        if is_limited := place is not None and not self._is_lesion and not self._fine:
            pairs = [self._limit(pair, place) for pair in pairs]
        pairs = [step for pair in pairs for step in answer_steps(pair, not is_limited)]
        model, base, metric = self._model, self._base, self._metric
        if self._fine:
            return FinePatcher(self._fine, pairs, place, base, metric, self._fine_ablation)
        if self._is_lesion:
            ablation = replace(self._ablation, where=lambda pair: find_positions(pair, base, place))
            return LesionPatcher(model, pairs, ablation, metric, kept_batches)
        return patcher_class(self._track)(
            model, pairs, base=base, sites=self.sites, kept_batches=kept_batches, metric=metric
        )

    def _as_patches(self, measured: Measurement, members: Sequence[int]) -> Patches:
        patches = sum_steps(measured.as_patches(), [self.pairs[index] for index in members])
        require_finite(patches.patched)
        if self._experiment.ablation == "resample":  # its other run was the donor's
            return replace(patches, corrupt=self.unpatched.corrupt[list(members)])
        return patches

    @cached_property
    def _ablation(self) -> Ablation:
        return ablation_of(self._model, with_answers(self.pairs), cast(Lesion, self._experiment.ablation))

    @cached_property
    def _fine_ablation(self) -> BySlot | None:
        if not self._fine or not self._is_lesion:
            return None
        return self._fine.ablation(with_answers(self.pairs), self._experiment.ablation == "mean")

    def _require_fine(self, sites: Sequence[FineSite]) -> None:
        for site in sites:
            if site.region is None and site.kind == "block" and self.places == [None]:
                raise TruepatchError(f"{site.name}: is patched at one token. Give it a place, as in r4@-1.")
            if site.region is not None and self.places != [None]:
                raise TruepatchError(f"{shorten(site.name)}: has a place already. Leave out --at and --by.")
            if site.region is not None:
                require_place(self._patched, self._base, site.region)
        if not any(site.kind == "pattern" for site in sites):
            return
        if self._is_lesion:
            raise TruepatchError("A pattern is taken from another prompt. Use --ablation resample, or none.")
        for pair in self._patched:
            if not len(pair.clean_ids) == len(pair.corrupt_ids) == len(pair.alignment):
                raise TruepatchError(
                    f"{pair.origin or quote(pair.clean)}: a pattern can be patched only if every token has a "
                    "partner. Use prompts of one length, or patch <q> and <k>."
                )

    def _list_places(self) -> list[str | None]:
        at, by = self._experiment.at, self._experiment.by
        if by == "region":
            return [region.name for region in regions_of(self.pairs[0])]
        if by == "position":
            lengths = {len(pair.ids(self._base)) for pair in self.pairs}
            first = 0 if len(lengths) == 1 else -max(lengths)  # unequal prompts are counted from the end
            return [str(first + step) for step in range(max(lengths))]
        if at is not None:
            require_place(self._patched, self._base, at)
        return [at]

    def tokens(self) -> dict[str, str]:
        """Return the text at each place, from the first base prompt that has any there."""
        found = {}
        for place in filter(None, self.places):
            for pair in reversed(self.pairs):
                tokens = getattr(pair, f"{self._base}_tokens")
                if positions := find_positions(pair, self._base, place):
                    found[place] = "".join(tokens[at] for at in positions)
        return found

    def _limit(self, pair: TokenizedPair, place: str | None) -> TokenizedPair:
        """Keep the patch to one place. Only tokens with a partner are patched, so the others lose theirs."""
        positions, side = find_positions(pair, self._base, place), self._base == "corrupt"
        kept = [match for match in pair.alignment[pair.shared :] if match[side] in positions]
        return patcher_class(self._track).limit(pair, kept)


def metric_of(experiment: Experiment, function: Callable[..., Any] | None) -> str | Metric:
    """Return what is read from each of a pair's `answer_steps`."""
    named = "log-probability" if experiment.metric == WHOLE_ANSWER else experiment.metric
    return of_function(function) if function else named


def require_place(pairs: Sequence[TokenizedPair], run: Run, place: str) -> None:
    if not any(find_positions(pair, run, place) for pair in pairs):
        longest = max(len(pair.ids(run)) for pair in pairs)
        regions = [*(region.name for region in regions_of(pairs[0])), REST]
        raise TruepatchError(
            f"No prompt has a token at {quote(place)}. Give a position from 0 to {longest - 1}, one "
            f"counted from the end such as -1, or a region: {name_some(regions)}."
        )


def answer_steps(pair: TokenizedPair, patches_answer: bool) -> list[TokenizedPair]:
    """Return a pair for each token of the answer that is read, with those before it after both prompts."""
    answer, steps = (pair.answer_id, *pair.later_answer_ids), [pair]
    for count, token in enumerate(answer[1:], 1):
        added = [(len(pair.clean_ids) + index, len(pair.corrupt_ids) + index) for index in range(count)]
        steps.append(
            replace(
                pair,
                clean_ids=pair.clean_ids + answer[:count],
                corrupt_ids=pair.corrupt_ids + answer[:count],
                answer_id=token,
                answered=count,
                token_regions=regions_of(pair),
                alignment=(*pair.alignment, *added * patches_answer),
            )
        )
    return steps


def with_answers(pairs: Sequence[TokenizedPair]) -> list[TokenizedPair]:
    """Return the pairs at their longest, with all but the answer's last token after both prompts."""
    return [answer_steps(pair, True)[-1] for pair in pairs]


def sum_steps(steps: Patches, pairs: Sequence[TokenizedPair]) -> Patches:
    """Add up each pair's steps: log p(answer) = Σ log p(token | the prompt, and the tokens before it)."""
    starts = np.cumsum([0, *(1 + len(pair.later_answer_ids) for pair in pairs[:-1])])
    return Patches(*(np.add.reduceat(values, starts, axis=-1) for values in vars(steps).values()))


def require_finite(metrics: Floats) -> None:
    if not np.isfinite(metrics).all():
        raise TruepatchError("A patched run overflowed. If --dtype is float16, use bfloat16 or float32.")


def with_donors(pairs: Sequence[TokenizedPair], seed: int) -> list[TokenizedPair]:
    """Return each pair with another's corrupt prompt, drawn from those that are neither of its own."""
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
        # Left to itself, `changed` would be all that differs from the donor.
        own = zip(regions_of(pair), regions_of(donor), strict=False)
        regions = regions or tuple(Region(region.name, region.clean, other.corrupt) for region, other in own)
        found.append(replace(pair, corrupt_ids=donor.corrupt_ids, token_regions=regions, alignment=alignment))
    return found
