"""The residual track's interventions on fixed pairs: gates as on any track, and shifts of single sites."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from truepatch.oracle.engine.budget import within_memory
from truepatch.oracle.engine.fast.residual import FastResidual
from truepatch.oracle.engine.hooks.runs import HookedResidual
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Measurement, Shifted, SitePatcher
from truepatch.oracle.engine.shared.interventions import Edit, EditableRun, Trace
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.records.tracks.residual import residual_sites
from truepatch.records.tracks.track import Site
from truepatch.tasks.alignment import last_tokens, regions_of
from truepatch.tasks.pair import Region, Run, TokenizedPair, other_run

Vectors = Float[Tensor, "pair site d_model"]

Readout = Callable[[Prediction, Sequence[TokenizedPair]], Tensor]
"""From a prediction [*intervention, pair, …] to one number for each pair, or several along leading axes."""


class ResidualPatcher(SitePatcher):
    """A site is idle in a pair whose region has nothing to patch. It is never edited there."""

    def __init__(
        self,
        model: Model,
        pairs: Sequence[TokenizedPair],
        sites: Sequence[Site],
        base: Run = "corrupt",
        **options: Any,
    ) -> None:
        super().__init__(model, pairs, base, sites=sites, **options)
        regions = [str(site.region) for site in self._sites if site.layer == 0]
        self._shape = (len(sites) // len(regions), len(regions))
        self._tokens: dict[Run, Int[Tensor, "pair region"]] = {}
        for run in (base, other_run(base)):
            found = [last_tokens(pair, run) for pair in pairs]
            self._tokens[run] = torch.tensor(
                [[by_region.get(region, -1) for region in regions] for by_region in found]
            )
        self._lengths = torch.tensor([len(pair.ids(base)) for pair in pairs])
        self._is_live = (self._tokens[base] >= 0).repeat(1, self._shape[0])
        # Nothing reads the last block's output but at the last token.
        self._matters = self._is_live.clone()
        self._matters[:, -len(regions) :] &= self._tokens[base] == self._lengths[:, None] - 1

    @classmethod
    def list_sites(cls, model: Model, explain: Sequence[TokenizedPair]) -> tuple[Site, ...]:
        """Return the sites, with the regions in the order in which the first pair has them."""
        return residual_sites(model.shape.n_layers, [region.name for region in regions_of(explain[0])])

    @classmethod
    def limit(cls, pair: TokenizedPair, matches: Sequence[tuple[int, int]]) -> TokenizedPair:
        """Return a pair whose only region, which has no name, is the last of these matches."""
        spans = [(position, position + 1) for position in matches[-1]] if matches else [(0, 0), (0, 0)]
        return replace(pair, token_regions=(Region("", *spans),))

    def values(self, run: Run) -> Vectors:
        """Each site's value in the unpatched `run`, and zero where it is idle."""
        values = torch.empty(*self._is_live.shape, self._model.shape.d_model, dtype=self._dtype)

        def fill() -> None:
            for members in self._batches():
                values[members] = self._values(members, run, self._traced(members, run)).to(values)

        within_memory(self._model, fill, self._traces.forget)
        return values * self._is_live[..., None]

    def measure(
        self,
        gates: Float[Tensor, "intervention site"],
        *,
        gradient: bool = False,
        advance: Callable[[int], object] = lambda _: None,
        divergence: bool = False,
    ) -> Measurement:
        if divergence:
            raise ValueError("the residual track has no divergence. Use metric or log_likelihood")
        gates = gates.detach().to(self._dtype)
        return within_memory(
            self._model, lambda: self._measure(gates, gradient, advance), self._traces.forget
        )

    def _measure(self, gates: Tensor, gradient: bool, advance: Callable[[int], object]) -> Measurement:
        base, other = gates.new_empty(2, len(self._pairs))
        patched = gates.new_empty(len(gates), len(self._pairs))
        gradients = gates.new_zeros(*patched.shape, gates.shape[1]) if gradient else None
        for members in self._batches():
            pairs = [self._pairs[index] for index in members]
            base_traces, donors = (
                self._traced(members, side) for side in (self._base, other_run(self._base))
            )
            run, donor = (
                self._run(members, self._base, base_traces),
                self._run(members, other_run(self._base), donors),
            )
            on_clean = (run if self._base == "clean" else donor).prediction
            base[members], other[members] = (
                self._metric(unpatched.prediction, on_clean, pairs).cpu() for unpatched in (run, donor)
            )
            targets = self._values(members, other_run(self._base), donors)
            patched[:, members] = base[members]
            wanted = (gates.ne(0) | gradient)[:, None] & self._matters[members]
            advance(int((~wanted.any(dim=(1, 2))).sum()) * len(members))
            for chunk in self._chunks(wanted, members, gradient):
                at = (chunk[:, None], torch.tensor(members))
                chunk_gates = gates[chunk, None].to(self._model.device).repeat(1, len(members), 1)
                with torch.set_grad_enabled(gradient):
                    edit = _toward(targets, chunk_gates.requires_grad_(gradient))
                    metric = self._metric(self._edited(run, wanted[chunk], edit), on_clean, pairs)
                    if gradients is not None:
                        gradients[at] = torch.autograd.grad(metric.sum(), chunk_gates)[0].cpu()
                patched[at] = metric.detach().cpu()
                advance(metric.numel())
        clean, corrupt = (base, other) if self._base == "clean" else (other, base)
        return Measurement(clean, corrupt, patched, gradients)

    def shift(self, shifts: Vectors, readout: Readout, *, gradient: bool = False) -> Shifted:
        """The base run with each site alone at its value plus its shift."""
        shifts = shifts.detach().to(self._dtype)
        return within_memory(self._model, lambda: self._shift(shifts, readout, gradient), self._traces.forget)

    def _shift(self, shifts: Vectors, readout: Readout, gradient: bool) -> Shifted:
        gradients = torch.zeros_like(shifts) if gradient else None
        alone = torch.eye(shifts.shape[1], dtype=torch.bool)[:, None]
        order, unpatched, shifted = [], [], []
        for members in self._batches():
            pairs = [self._pairs[index] for index in members]
            run = self._run(members, self._base, self._traced(members, self._base))
            batch_shifts = shifts[members].to(self._model.device).requires_grad_(gradient)
            wanted = alone & self._matters[members] & (shifts[members].ne(0).any(dim=-1) | gradient)
            reads = []
            for number, chunk in enumerate(self._chunks(wanted, members, gradient)):
                # The unpatched run rides with the first chunk, so the unembedding is not read for it alone.
                cells = wanted[chunk] if number else torch.cat([torch.zeros_like(wanted[:1]), wanted[chunk]])
                with torch.set_grad_enabled(gradient):
                    read = readout(self._edited(run, cells, _by(batch_shifts)), pairs)
                    if gradients is not None:
                        gradients[members] += torch.autograd.grad(read.sum(), batch_shifts)[0].cpu()
                reads.append(read.detach().cpu())
            rows = torch.cat(reads, dim=-2) if reads else readout(run.prediction, pairs).cpu().unsqueeze(-2)
            is_run = wanted.any(dim=(1, 2))
            order += members
            unpatched.append(rows[..., 0, :])
            shifted.append(rows[..., is_run.cumsum(0) * is_run, :])
        as_given = torch.tensor(order).argsort()
        return Shifted(
            torch.cat(unpatched, -1)[..., as_given], torch.cat(shifted, -1)[..., as_given], gradients
        )

    def _batches(self) -> Iterator[list[int]]:
        """Of pairs of similar length, so that they need little padding."""
        lengths = torch.tensor([max(len(pair.clean_ids), len(pair.corrupt_ids)) for pair in self._pairs])
        return (
            part.tolist()
            for part in self._budget.split_pairs(lengths.argsort(stable=True), int(lengths.max()))
        )

    def _chunks(
        self, wanted: Bool[Tensor, "intervention pair site"], members: list[int], gradient: bool
    ) -> Sequence[Tensor]:
        """The interventions that edit anything, in groups that fit the budget."""
        reused = 0 if self._model.weights is None else min(self._pairs[index].shared for index in members)
        tokens = (int(self._lengths[members].max()) - reused) * len(members)
        return self._budget.split_interventions(wanted.any(dim=(1, 2)).nonzero()[:, 0], tokens, gradient)

    def _edited(
        self, run: EditableRun, wanted: Bool[Tensor, "intervention pair site"], edit: Edit
    ) -> Prediction:
        return run.edited(wanted.unflatten(-1, self._shape).to(self._model.device), edit)

    def _traced(self, members: list[int], run: Run) -> list[Trace]:
        return self._traces.of([self._pairs[index].ids(run) for index in members])

    def _values(self, members: list[int], run: Run, traces: Sequence[Trace]) -> Vectors:
        by_region = [
            trace.stream[tokens] for trace, tokens in zip(traces, self._tokens[run][members], strict=True)
        ]
        return torch.stack(by_region).transpose(1, 2).flatten(1, 2)

    def _run(self, members: list[int], run: Run, traces: Sequence[Trace]) -> EditableRun:
        model, tokens = self._model, self._tokens[run][members].to(self._model.device)
        if model.weights is None:
            return HookedResidual(
                model.bridge, [self._pairs[index].ids(run) for index in members], traces, tokens
            )
        return FastResidual(model.weights, traces, tokens, model.passes)


def _toward(other: Vectors, gates: Float[Tensor, "intervention pair site"]) -> Edit:
    return lambda site, intervention, pair, live: (
        gates[intervention, pair, site, None] * (other[pair, site] - live)
    ).to(live)


def _by(shifts: Vectors) -> Edit:
    by_site = shifts.unbind(1)  # one backward step for all sites, where indexing would take one each
    return lambda site, _intervention, pair, live: by_site[site][pair].to(live)
