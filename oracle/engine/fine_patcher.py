"""Patching sites that are finer than a track's, on either path. Each is a whole run from its layer on.

A feature's patch adds (its other activation − its live one) × its decoder row to the stream. So the other
features and the reconstruction error stay as they are (Marks et al. 2024, arXiv 2403.19647).
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor

from truepatch.base.errors import TruepatchError, UnsupportedModelError, quote, shorten
from truepatch.oracle.core.fine_sites import FineSite, Point
from truepatch.oracle.core.sites import Site
from truepatch.oracle.engine.budget import Budget
from truepatch.oracle.engine.fast import taps as fast
from truepatch.oracle.engine.hooks import taps as hooks
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import BatchedPatcher
from truepatch.oracle.engine.shared.dictionary import Dictionary
from truepatch.oracle.engine.shared.interventions import Batch, Tap, slots
from truepatch.oracle.engine.shared.metrics import Metric
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.tasks.pair import Run, TokenizedPair, other_run

Where = Callable[[str | None, TokenizedPair], range]
"""A place's positions in a pair's base prompt."""
BySlot = Mapping[Point, Float[Tensor, "slot unit ..."]]
"""An ablation's values, in the slots of `Ablation`."""
Prompts = Sequence[Sequence[int]]

_TOKENS_AT_ONCE = 1024


class FineSites:
    """Some sites of one model. Each is one *unit* of its point: a head, a neuron, a feature or the whole."""

    def __init__(
        self, model: Model, sites: Sequence[FineSite], dictionaries: Mapping[int, Dictionary]
    ) -> None:
        """`dictionaries` are by the layer whose output they read."""
        self.model, self.sites, self.dictionaries = model, sites, dictionaries
        self.members: dict[Point, list[int]] = defaultdict(list)
        for index, site in enumerate(sites):
            self._require(site)
            self.members[site.point].append(index)
        for site in {site.kind: site for site in sites if model.weights is None}.values():
            self._require_hook(site)
        self.units = torch.tensor([*map(self._unit, sites)])
        self.features: dict[int, Int[Tensor, "unit"]] = {}
        """Of each layer's many features, only those of the sites are units."""
        for (layer, kind), members in self.members.items():
            if kind == "feature":
                self.features[layer], self.units[members] = self.units[members].unique(return_inverse=True)

    def recorded(
        self, prompts: Prompts, more: Iterable[Point] = ()
    ) -> tuple[Prediction, dict[Point, Tensor]]:
        """An unpatched run, and its values at the sites' points and at `more`."""
        prediction, seen = _recorded(self.model, prompts, [*map(_tapped, self.members), *more])
        return prediction, seen | {
            (layer, "feature"): self.encoded(layer, seen[layer, "block"]) for layer in self.features
        }

    def encoded(self, layer: int, stream: Tensor) -> Float[Tensor, "prompt position unit"]:
        return self.dictionaries[layer].features(stream)[..., self.features[layer]].to(stream.device)

    @torch.no_grad()
    def ablation(self, pairs: Sequence[TokenizedPair], is_mean: bool) -> BySlot:
        """Zeros, or the mean over both prompts of all pairs, aligned at their last token."""
        prompts = [ids for pair in pairs for ids in (pair.clean_ids, pair.corrupt_ids)]
        counts, sums = torch.zeros(max(map(len, prompts)), device=self.model.device), dict[Point, Tensor]()
        for batch in _in_batches(self.model, prompts if is_mean else prompts[:1]):
            values = self.recorded(batch)[1]
            for row, ids in enumerate(batch):
                where = slots(torch.arange(len(ids)), torch.tensor(len(ids) - 1))
                counts[where] += 1
                for point in self.members:
                    empty = counts.new_zeros(len(counts), *values[point].shape[2:])
                    sums.setdefault(point, empty)[where] += values[point][row, : len(ids)] * is_mean
        return {
            point: (total.movedim(0, -1) / counts.clamp(min=1)).movedim(-1, 0)
            for point, total in sums.items()
        }

    def _unit(self, site: FineSite) -> int:
        heads_in_group = (
            self.model.shape.n_heads // self.model.shape.n_groups if site.kind in ("k", "v") else 1
        )
        return site.feature or site.neuron or (site.head or 0) // heads_in_group

    def _require(self, site: FineSite) -> None:
        shape, name = self.model.shape, shorten(site.name)
        limits = {"layer": shape.n_layers, "head": shape.n_heads, "neuron": shape.d_mlp}
        if site.kind == "feature":
            if site.layer not in self.dictionaries:
                known = ", ".join(f"r{layer}" for layer in sorted(self.dictionaries))
                raise TruepatchError(f"{name}: --sae has no autoencoder of that layer. Choose from: {known}.")
            limits["feature"] = len(self.dictionaries[site.layer].decoder)
        for what, limit in limits.items():
            if (number := getattr(site, what)) is not None and number >= limit:
                raise TruepatchError(f"{name}: there is no {what} {number}. Choose from 0 to {limit - 1}.")
        if site.kind in ("k", "v") and (offset := (site.head or 0) % (shape.n_heads // shape.n_groups)):
            first = Site(site.layer, (site.head or 0) - offset).name
            raise TruepatchError(
                f"{name}: several heads share it, and it is named after the first. Give {first}<{site.kind}>."
            )

    def _require_hook(self, site: FineSite) -> None:
        """For some families TransformerLens shows a value, and drops what a hook makes of it."""
        bridge, shape, point = self.model.hooked("nodes"), self.model.shape, _tapped(site.point)
        widths = {"k": shape.n_groups, "v": shape.n_groups, "neuron": shape.d_mlp}
        width = widths.get(site.kind, shape.d_model if point[1] in ("mlp", "block") else shape.n_heads)

        def spoiled(value: Tensor) -> Tensor:
            return value * torch.nan if value.shape[1:3] == (3, width) else value

        is_there = hooks.hook_name(bridge, point) in bridge.hook_dict
        if not is_there or hooks.run_tapped(bridge, [(0, 1, 2)], {point: spoiled}).features.isfinite().any():
            raise UnsupportedModelError(
                f"{shorten(self.model.ref.name)}: TransformerLens cannot patch its {quote(site.name)}. Patch "
                "whole heads and MLPs."
            )


class FinePatcher(BatchedPatcher[Batch]):
    def __init__(
        self,
        fine: FineSites,
        pairs: Sequence[TokenizedPair],
        where: Where,
        base: Run,
        metric: str | Metric,
        ablation: BySlot | None = None,
    ) -> None:
        super().__init__(fine.model, pairs, base, metric=metric)
        self._new = partial(_FineRuns, fine, where, base, ablation)

    def _reused_tokens(self, pair: TokenizedPair) -> int:
        return 0

    def _new_batch(self, pairs: Sequence[TokenizedPair]) -> Batch:
        return self._new(pairs)


class _FineRuns:
    """Of pairs whose base prompts have one length."""

    def __init__(
        self,
        fine: FineSites,
        where: Where,
        base: Run,
        ablation: BySlot | None,
        pairs: Sequence[TokenizedPair],
    ) -> None:
        self._fine, self._prompts = fine, [pair.ids(base) for pair in pairs]
        inputs = {(site.layer - 1, "block") for site in fine.sites if site.layer}
        self.base, self._values = fine.recorded(self._prompts, inputs)
        self.other, values = fine.recorded([pair.ids(other_run(base)) for pair in pairs])

        length = len(self._prompts[0])
        partners = [{at: at for at in range(length)} if ablation else pair.partners(base) for pair in pairs]
        if ablation:
            by_position = slots(torch.arange(length), torch.tensor(length - 1)).expand(len(pairs), -1)
            self._other = {point: ablation[point][by_position] for point in fine.members}
        else:
            columns = torch.tensor([[of_pair.get(at, 0) for at in range(length)] for of_pair in partners])
            rows = torch.arange(len(pairs))[:, None]
            self._other = {point: values[point][rows, columns] for point in fine.members}

        def mask(place: str | None, last_only: bool) -> Float[Tensor, "pair position"]:
            found = torch.zeros(len(pairs), length)
            for row, pair in enumerate(pairs):
                positions = [at for at in where(place, pair) if at in partners[row]]
                found[row, positions[-1:] if last_only else positions] = 1
            return found

        keys = [(site.region, site.kind == "block") for site in fine.sites]
        masks = {key: mask(*key) for key in set(keys)}
        self._masks = torch.stack([masks[key] for key in keys], -1).to(fine.model.device, fine.model.dtype)
        self._can_act = self._masks.ne(0)
        for layer in fine.features:  # most are silent in both runs, and a run of those alone is skipped
            members, point = fine.members[layer, "feature"], (layer, "feature")
            self._can_act[..., members] &= self._other[point].ne(self._values[point])[
                ..., fine.units[members]
            ]
        self._can_act = self._can_act.any(1)

    def run(self, flat: Float[Tensor, "intervention pair site"]) -> Prediction:
        cells = (flat.ne(0) & self._can_act).any(-1)
        if not cells.any():
            return self.base.replaced(cells, None)
        gates, pairs = flat.expand(-1, len(self._prompts), -1)[cells], cells.nonzero()[:, 1]
        edits = defaultdict[Point, list[Tap]](list)
        for point, members in sorted(self._fine.members.items(), key=lambda item: item[0][1] == "block"):
            if used := torch.tensor(members)[gates[:, members].any(0).cpu()].tolist():
                by_member = gates[:, None, used] * self._masks[..., used][pairs]
                edits[_tapped(point)].append(partial(self._gated, point, pairs, used, by_member))

        def tap(point: Point, value: Tensor) -> Tensor:
            for edit in edits[point]:
                value = edit(value)
            return value

        first = min(layer for layer, _ in edits)
        resume = (first, self._values[first - 1, "block"][pairs]) if first else None
        prompts, taps = (
            [self._prompts[index] for index in pairs.tolist()],
            {p: partial(tap, p) for p in edits},
        )
        return self.base.replaced(cells, _run(self._fine.model, prompts, taps, resume))

    def _gated(
        self,
        point: Point,
        pairs: Int[Tensor, "run"],
        members: list[int],
        gates: Float[Tensor, "run position member"],
        live: Tensor,
    ) -> Tensor:
        (layer, kind), other = point, self._other[point][pairs]
        by_unit = gates.new_zeros(*gates.shape[:2], 1 if kind in ("mlp", "block") else other.shape[2])
        gate = by_unit.index_add_(2, self._fine.units[members].to(gates.device), gates).clamp(max=1)
        if kind != "feature":
            return torch.lerp(live, other.to(live), gate.reshape(*gate.shape, *[1] * (live.ndim - 3)))
        dictionary, used = self._fine.dictionaries[layer], gate.any(dim=(0, 1)).cpu()
        changes = (gate * (other - self._fine.encoded(layer, live))).cpu()[..., used].to(dictionary.decoder)
        shift = changes @ dictionary.decoder[self._fine.features[layer][used]]
        return live + dictionary.scale(live) * shift.to(live)


@torch.no_grad()
def active_features(
    model: Model, pairs: Sequence[TokenizedPair], readings: Mapping[int, Sequence[Dictionary]]
) -> tuple[dict[int, Dictionary], list[FineSite]]:
    """Of each layer's `readings`, the one that reconstructs best; and its features that fire in any prompt.

    A prompt's first token is left out. Its stream is far larger, and autoencoders are seldom trained on it.
    """
    streams = defaultdict[int, list[Tensor]](list)
    for batch in _in_batches(model, [ids for pair in pairs for ids in (pair.clean_ids, pair.corrupt_ids)]):
        for (layer, _), values in _recorded(model, batch, [(layer, "block") for layer in readings])[
            1
        ].items():
            streams[layer] += [row[1 : len(ids)].cpu() for row, ids in zip(values, batch, strict=True)]
    dictionaries, sites = {}, []
    for layer in sorted(readings):
        tokens = torch.cat(streams[layer])
        sample = tokens[:: 1 + len(tokens) // _TOKENS_AT_ONCE]
        best = dictionaries[layer] = min(readings[layer], key=lambda reading: reading.unexplained(sample))
        fires = torch.stack([best.features(part).any(0) for part in tokens.split(_TOKENS_AT_ONCE)]).any(0)
        sites += [FineSite(layer, kind="feature", feature=index) for index in fires.nonzero()[:, 0].tolist()]
    return dictionaries, sites


def _tapped(point: Point) -> Point:
    return (point[0], "block") if point[1] == "feature" else point


def _in_batches(model: Model, prompts: Prompts) -> Iterator[Prompts]:
    for batch in Budget(model).split_pairs(torch.arange(len(prompts)), max(map(len, prompts))):
        yield [prompts[index] for index in batch.tolist()]


def _recorded(
    model: Model, prompts: Prompts, points: Iterable[Point]
) -> tuple[Prediction, dict[Point, Tensor]]:
    seen: dict[Point, Tensor] = {}
    return _run(model, prompts, {point: partial(seen.setdefault, point) for point in points}), seen


def _run(
    model: Model, prompts: Prompts, taps: Mapping[Point, Tap], resume: tuple[int, Tensor] | None = None
) -> Prediction:
    if model.weights is None:
        return hooks.run_tapped(model.bridge, prompts, taps)
    return fast.run_tapped(model.weights, model.passes, prompts, taps, resume)
