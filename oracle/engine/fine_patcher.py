"""Patching sites that are finer than a track's, on either path. Each is a whole run from its layer on.

A feature's patch adds (its other activation − its live one) × its decoder row to the stream. So the other
features and the reconstruction error stay as they are (Marks et al. 2024, arXiv 2403.19647).
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor

from truepatch.base.errors import TruepatchError, UnsupportedModelError, quote, shorten
from truepatch.oracle.core.fine_sites import FineSite, Point
from truepatch.oracle.engine.fast import taps as fast
from truepatch.oracle.engine.hooks import taps as hooks
from truepatch.oracle.engine.lesions import Prompts, average_by_slot, split_prompts
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import BatchedPatcher
from truepatch.oracle.engine.shared.dictionary import Dictionary
from truepatch.oracle.engine.shared.interventions import Batch, Tap, slots
from truepatch.oracle.engine.shared.metrics import Metric
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.records.tracks.nodes import Mixer
from truepatch.records.tracks.track import Site
from truepatch.tasks.alignment import find_positions
from truepatch.tasks.pair import Run, TokenizedPair, other_run

BySlot = Mapping[Point, Float[Tensor, "slot unit ..."]]
"""An ablation's values, in the slots of `Ablation`."""

_TOKENS_AT_ONCE = 1024


class FineSites:
    """Some sites of one model. Each is one *unit* of its point: a head, a neuron, a feature or the whole."""

    def __init__(
        self, model: Model, sites: Sequence[FineSite], dictionaries: Mapping[int, Dictionary]
    ) -> None:
        """`dictionaries` are by the layer whose output they read."""
        self.model, self.sites, self.dictionaries = model, sites, dictionaries
        self.members: dict[Point, list[int]] = defaultdict(list)
        self._n_heads = Counter(site.layer for site in model.sites if site.head is not None)
        for index, site in enumerate(sites):
            self._require(site)
            self.members[site.point].append(index)
        self._group_sizes = {
            point: self._group_size(sites[first]) for point, (first, *_) in self.members.items()
        }
        self.units = torch.tensor([*map(self._unit, sites)])
        self.features: dict[int, Int[Tensor, "unit"]] = {}
        """Of each layer's many features, only those of the sites are units."""
        for (layer, kind), members in self.members.items():
            if kind == "feature":
                self.features[layer], self.units[members] = self.units[members].unique(return_inverse=True)

    def record(self, prompts: Prompts, more: Iterable[Point] = ()) -> tuple[Prediction, dict[Point, Tensor]]:
        """Return an unpatched run, and its values at the sites' points and at `more`."""
        prediction, seen = _record(self.model, prompts, [*map(_tapped, self.members), *more])
        return prediction, seen | {
            (layer, "feature"): self.encode(layer, seen[layer, "block"]) for layer in self.features
        }

    def encode(self, layer: int, stream: Tensor) -> Float[Tensor, "prompt position unit"]:
        return self.dictionaries[layer].features(stream)[..., self.features[layer]].to(stream.device)

    def ablation(self, pairs: Sequence[TokenizedPair], is_mean: bool) -> BySlot:
        """Return the sites' zeros, or their means over both prompts of all pairs."""
        prompts = [ids for pair in pairs for ids in (pair.clean_ids, pair.corrupt_ids)]
        if is_mean and (len({*map(len, prompts)}) > 1 or any(pair.answered for pair in pairs)):
            self.require_movable()

        def read(batch: Prompts) -> Iterator[list[Tensor]]:
            values = self.record(batch)[1]
            return (
                [values[point][row, : len(ids)] for point in self.members] for row, ids in enumerate(batch)
            )

        # For zeros, the longest prompt alone gives the shapes.
        means = average_by_slot(self.model, prompts if is_mean else [max(prompts, key=len)], read)
        return {
            point: mean if is_mean else mean.zero_() for point, mean in zip(self.members, means, strict=True)
        }

    def require_movable(self) -> None:
        """Refuse the sites whose values cannot be put at another position."""
        for point, (first, *_) in self.members.items():
            if self.model.weights is None and hooks.is_rotated(self.model.bridge, point):
                raise UnsupportedModelError(
                    f"{shorten(self.sites[first].name)}: in latent attention a key holds its position, so it "
                    "cannot be moved to another. Use prompts of one length, or patch <q>, <v> or the head."
                )

    def _unit(self, site: FineSite) -> int:
        group, offset = divmod(site.head or 0, self._group_sizes[site.point])
        if offset:
            first = Site(site.layer, (site.head or 0) - offset).name
            raise TruepatchError(
                f"{shorten(site.name)}: several heads share it, and it is named after the first. Give "
                f"{first}<{site.kind}>."
            )
        return site.feature or site.neuron or group

    def _require(self, site: FineSite) -> None:
        shape, name, mixer = self.model.shape, shorten(site.name), Mixer(site.layer)
        limits = {"layer": shape.n_layers, "head": self._n_heads[site.layer], "neuron": shape.d_mlp}
        if site.kind == "feature":
            if site.layer not in self.dictionaries:
                known = ", ".join(f"r{layer}" for layer in sorted(self.dictionaries))
                raise TruepatchError(f"{name}: --sae has no autoencoder of that layer. Choose from: {known}.")
            limits["feature"] = len(self.dictionaries[site.layer].decoder)
        if site.head is not None and not limits["head"] and site.layer < shape.n_layers:
            raise TruepatchError(f"{name}: that block has a mixer in place of heads. Give {mixer.name}.")
        for what, limit in limits.items():
            if (number := getattr(site, what)) is not None and number >= limit:
                raise TruepatchError(f"{name}: there is no {what} {number}. Choose from 0 to {limit - 1}.")
        if site.kind == "mixer" and mixer not in self.model.sites:
            raise TruepatchError(
                f"{name}: that block has no mixer. Give its heads, such as a{site.layer}.h0."
            )

    def _group_size(self, site: FineSite) -> int:
        """Count the heads that share the site. On the hooks path, refuse one that cannot be patched."""
        model, units = self.model, self.model.shape.n_groups
        if model.weights is None:
            bridge = model.hooked("nodes")
            try:
                units = hooks.count_units(bridge, _tapped(site.point))
                if site.kind == "neuron" and units != model.shape.d_mlp:
                    raise UnsupportedModelError("TransformerLens cannot patch it")
            except UnsupportedModelError as cause:
                raise UnsupportedModelError(
                    f"{quote(site.name)} of {shorten(model.ref.name)}: {cause}. Patch whole heads and MLPs."
                ) from None
        return self._n_heads[site.layer] // units if site.kind in ("k", "v") else 1


class FinePatcher(BatchedPatcher[Batch]):
    def __init__(
        self,
        fine: FineSites,
        pairs: Sequence[TokenizedPair],
        place: str | None,
        base: Run,
        metric: str | Metric,
        ablation: BySlot | None = None,
    ) -> None:
        """`place` is that of the sites that have none of their own."""
        super().__init__(fine.model, pairs, base, metric=metric)
        self._new = partial(_FineRuns, fine, place, base, ablation)

    def _reused_tokens(self, pair: TokenizedPair) -> int:
        return 0

    def _new_batch(self, pairs: Sequence[TokenizedPair]) -> Batch:
        return self._new(pairs)


class _FineRuns:
    """The runs of some pairs whose base prompts have one length."""

    def __init__(
        self,
        fine: FineSites,
        place: str | None,
        base: Run,
        ablation: BySlot | None,
        pairs: Sequence[TokenizedPair],
    ) -> None:
        self._fine, self._prompts = fine, [pair.ids(base) for pair in pairs]
        inputs = {(site.layer - 1, "block") for site in fine.sites if site.layer}
        self.base, self._values = fine.record(self._prompts, inputs)
        self.other, values = fine.record([pair.ids(other_run(base)) for pair in pairs])

        length = len(self._prompts[0])
        partners = [{at: at for at in range(length)} if ablation else pair.partners(base) for pair in pairs]
        if any(at != partner for of_pair in partners for at, partner in of_pair.items()):
            fine.require_movable()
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
                positions = [at for at in find_positions(pair, base, place) if at in partners[row]]
                found[row, positions[-1:] if last_only else positions] = 1
            return found

        keys = [(site.region or place, site.kind == "block") for site in fine.sites]
        masks = {key: mask(*key) for key in set(keys)}
        self._masks = torch.stack([masks[key] for key in keys], -1).to(fine.model.device, fine.model.dtype)
        can_act = self._masks.ne(0)
        for layer in fine.features:  # most are silent in both runs, and a run of those alone is skipped
            members, point = fine.members[layer, "feature"], (layer, "feature")
            can_act[..., members] &= self._other[point].ne(self._values[point])[..., fine.units[members]]
        self._can_act = can_act.any(1)

    def run(self, flat: Float[Tensor, "intervention pair site"]) -> Prediction:
        cells = (flat.ne(0) & self._can_act).any(-1)
        if not cells.any():
            return self.base.replaced(cells, None)
        gates, pairs = flat.expand(-1, len(self._prompts), -1)[cells], cells.nonzero()[:, 1]
        edits = defaultdict[Point, list[Tap]](list)
        for point, members in sorted(self._fine.members.items(), key=lambda item: item[0][1] == "block"):
            if used := torch.tensor(members)[gates[:, members].any(0).cpu()].tolist():
                by_member = gates[:, None, used] * self._masks[..., used][pairs]
                edits[_tapped(point)].append(partial(self._apply_gates, point, pairs, used, by_member))

        def tap(point: Point, value: Tensor) -> Tensor:
            for edit in edits[point]:
                value = edit(value)
            return value

        first = min(layer for layer, _ in edits)
        resume = (first, self._values[first - 1, "block"][pairs]) if first else None
        prompts = [self._prompts[index] for index in pairs.tolist()]
        taps = {point: partial(tap, point) for point in edits}
        return self.base.replaced(cells, _run(self._fine.model, prompts, taps, resume))

    def _apply_gates(
        self,
        point: Point,
        pairs: Int[Tensor, "run"],
        members: list[int],
        gates: Float[Tensor, "run position member"],
        live: Tensor,
    ) -> Tensor:
        (layer, kind), other = point, self._other[point][pairs]
        n_units = 1 if kind in ("mixer", "mlp", "block") else other.shape[2]
        by_unit = gates.new_zeros(*gates.shape[:2], n_units)
        gate = by_unit.index_add_(2, self._fine.units[members].to(gates.device), gates).clamp(max=1)
        if kind != "feature":
            return torch.lerp(live, other.to(live), gate.reshape(*gate.shape, *[1] * (live.ndim - 3)))
        dictionary, used = self._fine.dictionaries[layer], gate.any(dim=(0, 1)).cpu()
        changes = (gate * (other - self._fine.encode(layer, live))).cpu()[..., used].to(dictionary.decoder)
        shift = changes @ dictionary.decoder[self._fine.features[layer][used]]
        return live + dictionary.scale(live) * shift.to(live)


@torch.no_grad()
def active_features(
    model: Model, pairs: Sequence[TokenizedPair], readings: Mapping[int, Sequence[Dictionary]]
) -> tuple[dict[int, Dictionary], list[FineSite]]:
    """Return each layer's reading that reconstructs best, and its features that fire in any prompt.

    A prompt's first token is left out. Its stream is far larger, and autoencoders are seldom trained on it.
    """
    streams = defaultdict[int, list[Tensor]](list)
    for batch in split_prompts(model, [ids for pair in pairs for ids in (pair.clean_ids, pair.corrupt_ids)]):
        _, seen = _record(model, batch, [(layer, "block") for layer in readings])
        for (layer, _), values in seen.items():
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


def _record(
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
