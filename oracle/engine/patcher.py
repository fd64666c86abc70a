"""metric(pairs, gates, base) within a memory budget: the batching of nodes and edges; the nodes' patcher."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar, cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.core.effects import Flags, Floats, Patches
from truepatch.oracle.engine.bridge import Property
from truepatch.oracle.engine.budget import Budget, within_memory
from truepatch.oracle.engine.fast.nodes import FastNodes
from truepatch.oracle.engine.fast.singles import Singles
from truepatch.oracle.engine.hooks.runs import HookedNodes
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.shared.interventions import Batch
from truepatch.oracle.engine.shared.metrics import Metric, as_metric
from truepatch.oracle.engine.shared.prediction import Prediction, logit_difference
from truepatch.oracle.engine.traces import Traces
from truepatch.records.tracks.track import Site
from truepatch.tasks.pair import Run, TokenizedPair

B = TypeVar("B", bound=Batch)

_SINGLES_AT_ONCE = 2048
_NOT_RESIDUAL = 'only residual sites have values and shifts. Use @method(tracks=("residual",))'


@dataclass(frozen=True)
class Measurement:
    """Metrics on the CPU, for each pair in the order given."""

    clean: Float[Tensor, "pair"]
    corrupt: Float[Tensor, "pair"]
    patched: Float[Tensor, "intervention pair"]
    gradient: Float[Tensor, "intervention pair site"] | None
    """∂patched/∂gate, if it was asked for."""

    def as_patches(self) -> Patches:
        return Patches(*(values.double().numpy() for values in (self.clean, self.corrupt, self.patched)))


@dataclass(frozen=True)
class Estimates:
    """The base run's metric [pair]; and [site, pair], each patch's linear change in it, and its risk."""

    base: Floats
    changes: Floats
    risks: Floats


@dataclass(frozen=True)
class Shifted:
    """A readout on the CPU."""

    unpatched: Float[Tensor, "*number pair"]
    shifted: Float[Tensor, "*number site pair"]
    gradient: Float[Tensor, "pair site d_model"] | None
    """∂shifted[site, pair]/∂shift[pair, site], if it was asked for."""


class SitePatcher(ABC):
    """Runs interventions on one kind of site, on fixed pairs. The kind's `Track` names its subclass."""

    _budgets_in_a_batch = 1

    def __init__(
        self,
        model: Model,
        pairs: Sequence[TokenizedPair],
        base: Run = "corrupt",
        *,
        sites: Sequence[Site] = (),
        budget_bytes: int | None = None,
        kept_batches: int = 0,
        traces: Traces | None = None,
        metric: str | Metric = "logit-difference",
    ) -> None:
        """Patch the `base` run: corrupt is denoising, and clean is noising.

        `sites` are needed where the model alone does not say them. Unpatched runs are kept between calls:
        as `kept_batches` batches of about a budget each, or prompt by prompt in `traces`.
        """
        self._model, self._pairs, self._base, self._sites = model, pairs, base, sites
        self._budget, self._metric = Budget(model, budget_bytes, self._budgets_in_a_batch), as_metric(metric)
        self._kept_batches, self._traces = kept_batches, traces or Traces(model)
        self._kept: dict[int, Any] = {}
        self._dtype = torch.promote_types(model.dtype, torch.float32)  # of results

    @classmethod
    def list_sites(cls, model: Model, explain: Sequence[TokenizedPair]) -> tuple[Site, ...]:
        """Return the sites in the order of the gates, or refuse the model. By default they are its nodes."""
        return model.sites

    @classmethod
    def describe_sites(cls, model: Model) -> str | None:
        """Say what the sites mean, on a model where they could mean something else."""
        return None

    @classmethod
    def limit(cls, pair: TokenizedPair, matches: Sequence[tuple[int, int]]) -> TokenizedPair:
        """Return a pair that is patched only at these matches of its alignment."""
        return replace(pair, alignment=(*pair.alignment[: pair.shared], *matches))

    @abstractmethod
    def measure(
        self,
        gates: Float[Tensor, "intervention site"],
        *,
        gradient: bool = False,
        advance: Callable[[int], object] = lambda _: None,
        divergence: bool = False,
    ) -> Measurement:
        """Run each row of gates. `advance` is told how many patched runs have just finished.

        With `divergence`, `patched` is KL(base run ‖ patched run) in place of the metric.
        """

    def measure_alone(
        self, indices: Sequence[int], sets: Flags, advance: Callable[[int], object]
    ) -> Measurement:
        """Patch each of the sites at `indices` alone, and then each row of `sets` [set, site] together."""
        # In parts, since a row of gates for each of GPT-2's neurons would take 5 GB.
        *earlier, last = np.array_split(np.array(indices, dtype=int), 1 + len(indices) // _SINGLES_AT_ONCE)

        def measure(part: np.ndarray, joint: Flags) -> Measurement:
            singles = np.arange(sets.shape[1]) == part[:, None]
            return self.measure(torch.from_numpy(np.vstack([singles, joint])), advance=advance)

        parts = [*(measure(part, sets[:0]) for part in earlier), measure(last, sets)]
        return replace(parts[-1], patched=torch.vstack([part.patched for part in parts]))

    def attribution(self, gates: Tensor, advance: Callable[[int], object]) -> Measurement:
        raise ValueError('only the edge track has edges. Use @method(tracks=("edges",))')

    def values(self, run: Run) -> Tensor:
        raise ValueError(_NOT_RESIDUAL)

    def shift(self, shifts: Tensor, readout: Any, *, gradient: bool = False) -> Shifted:
        raise ValueError(_NOT_RESIDUAL)


class BatchedPatcher(SitePatcher, Generic[B]):
    """Runs gates on batches of pairs. A subclass gives the `Batch` that applies them."""

    _rests_on: Property = "nodes"
    _kept: dict[int, B]

    def measure(
        self,
        gates: Float[Tensor, "intervention site"],
        *,
        gradient: bool = False,
        advance: Callable[[int], object] = lambda _: None,
        divergence: bool = False,
    ) -> Measurement:
        def read(batch: B, pairs: Sequence[TokenizedPair], chunk_gates: Tensor) -> tuple[Tensor, Tensor]:
            chunk_gates = chunk_gates.expand(-1, len(pairs), -1).requires_grad_() if gradient else chunk_gates
            prediction = batch.run(chunk_gates)
            if divergence:
                return batch.base.divergence(prediction), chunk_gates
            return self._read(prediction, batch, pairs), chunk_gates

        return self.measure_with(gates, read, gradient, advance)

    def unpatched(self) -> Measurement:
        return self.measure(torch.empty(0, 1))

    def _read(self, prediction: Prediction, batch: B, pairs: Sequence[TokenizedPair]) -> Tensor:
        return self._metric(prediction, batch.base if self._base == "clean" else batch.other, pairs)

    def measure_with(
        self,
        gates: Float[Tensor, "intervention *pair site"],
        read: Callable[[B, Sequence[TokenizedPair], Tensor], tuple[Tensor, Tensor]],
        gradient: bool,
        advance: Callable[[int], object] = lambda _: None,
    ) -> Measurement:
        """`read` runs a chunk of the gates. It gives the result, and what to differentiate that by."""
        self._model.require(self._rests_on if len(gates) else "logits")
        return within_memory(
            self._model, lambda: self._in_batches(gates, read, gradient, advance), self._kept.clear
        )

    def _in_batches(
        self,
        gates: Float[Tensor, "intervention *pair site"],
        read: Callable[[B, Sequence[TokenizedPair], Tensor], tuple[Tensor, Tensor]],
        gradient: bool,
        advance: Callable[[int], object],
    ) -> Measurement:
        gates = gates.detach().to(self._model.dtype).to(self._model.device)
        shape = (len(gates), len(self._pairs))
        base, other = torch.empty(2, len(self._pairs), dtype=self._dtype)
        patched = torch.empty(shape, dtype=self._dtype)
        gradients = torch.empty(*shape, gates.shape[-1], dtype=self._dtype) if gradient else None
        # Neighbours in this order start at about the same layer, so they fill a batch from its start.
        order = gates.flatten(1).ne(0).int().argmax(dim=1).argsort(stable=True).cpu()

        for number, (members, window) in enumerate(self._batches()):
            pairs = self._of(members)
            batch = self._prepare(number, pairs)
            base[members], other[members] = (
                self._read(run, batch, pairs).cpu() for run in (batch.base, batch.other)
            )
            for chunk in self._chunks(batch, gates, order, window * len(members), gradient):
                cells = (chunk[:, None], torch.tensor(members))
                with torch.set_grad_enabled(gradient):
                    of_chunk = gates[chunk, None] if gates.ndim == 2 else gates[chunk][:, members]
                    result, variable = read(batch, pairs, of_chunk)
                    if gradients is not None:
                        gradients[cells] = torch.autograd.grad(result.sum(), variable)[0].to(gradients)
                patched[cells] = result.detach().cpu()
                advance(result.numel())
            del batch  # before the next one is built
        clean, corrupt = (base, other) if self._base == "clean" else (other, base)
        return Measurement(clean, corrupt, patched, gradients)

    def _of(self, members: Sequence[int]) -> list[TokenizedPair]:
        return [self._pairs[index] for index in members]

    @torch.no_grad()
    def estimated(self) -> Estimates:
        """Estimate the logit difference with each site alone patched. On the fast path only."""

        def screen() -> Estimates:
            order, base, found = [], [], []
            for members, size, singles in self._singles():
                read = partial(logit_difference, pairs=self._of(members))
                order += members
                base.append(read(singles.base).cpu())
                found.append(singles.screen(read, size).cpu())
            as_given = np.argsort(order)
            changes, risks = torch.cat(found, dim=-1)[..., as_given].double().numpy()
            return Estimates(torch.cat(base)[as_given].double().numpy(), changes, risks)

        return within_memory(self._model, screen, self._kept.clear)

    @torch.no_grad()
    def cells(self, wanted: Flags) -> Floats:
        """Return [site, pair]: the logit difference with that site alone patched, where it is `wanted`."""
        values = np.zeros(wanted.shape)

        def fill() -> None:
            for members, size, singles in self._singles():
                sites, columns = np.nonzero(wanted[:, members])
                pairs, start = np.array(members)[columns], 0
                for found in singles.run_alone(wanted[:, members], size):
                    own = slice(start, start := start + len(found.features))
                    read = found.by_pair().contrast(self._of(pairs[own].tolist()))
                    values[sites[own], pairs[own]] = read.cpu().numpy()

        within_memory(self._model, fill, self._kept.clear)
        return values

    def _singles(self) -> Iterator[tuple[list[int], int, Singles]]:
        """Yield some pairs' indices, how many single patches of them fill a batch, and their runs."""
        for number, (members, window) in enumerate(self._batches()):
            batch = self._prepare(number, self._of(members))
            yield members, self._budget.interventions(window), cast(Singles, batch)

    def _chunks(
        self, batch: B, gates: Tensor, order: Tensor, tokens: int, gradient: bool
    ) -> Sequence[Tensor]:
        return self._budget.split_interventions(order, tokens, gradient)

    def _split_pairs(self, members: Tensor, longest: int, window: int) -> Sequence[Tensor]:
        return self._budget.split_pairs(members, longest)

    def _reused_tokens(self, pair: TokenizedPair) -> int:
        return 0 if self._model.weights is None else pair.shared

    def _batches(self) -> Iterator[tuple[list[int], int]]:
        """Pairs that recompute equally many tokens, so that none is spent on padding; and that number."""
        by_window = defaultdict(list)
        for index, pair in enumerate(self._pairs):
            by_window[len(pair.ids(self._base)) - self._reused_tokens(pair)].append(index)
        for window, members in by_window.items():
            longest = max(len(self._pairs[i].ids(run)) for i in members for run in ("clean", "corrupt"))
            for part in self._split_pairs(torch.tensor(members), longest, window):
                yield part.tolist(), window

    @torch.no_grad()
    def _prepare(self, number: int, pairs: Sequence[TokenizedPair]) -> B:
        if number in self._kept:
            return self._kept[number]
        batch = self._new_batch(pairs)
        if number * self._budgets_in_a_batch < self._kept_batches:
            self._kept[number] = batch
        return batch

    @abstractmethod
    def _new_batch(self, pairs: Sequence[TokenizedPair]) -> B: ...


class Patcher(BatchedPatcher[Batch]):
    """The node track's."""

    @classmethod
    def describe_sites(cls, model: Model) -> str | None:
        has_experts = getattr(model.network.config.get_text_config(), "enable_moe_block", False)
        return "an MLP includes the experts beside it" if has_experts else None

    def _new_batch(self, pairs: Sequence[TokenizedPair]) -> Batch:
        model = self._model
        if model.weights is None:
            return HookedNodes(model.bridge, pairs, self._base)
        return FastNodes(model.weights, pairs, self._base, model.passes)
