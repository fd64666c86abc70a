"""What a method is given: a model and pairs, but never the oracle or the held-out pairs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from truepatch.base.progress import progress_bar
from truepatch.methods.harness.definition import Skip
from truepatch.oracle.core.effects import checked_gap
from truepatch.oracle.engine.activations import Activations, read_activations
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import BatchedPatcher, Measurement, SitePatcher
from truepatch.oracle.engine.residual_patcher import Readout, Vectors
from truepatch.oracle.engine.shared.prediction import log_likelihood, logit_difference
from truepatch.oracle.engine.traces import Traces
from truepatch.oracle.engine.tracks import patcher_class, track_sites
from truepatch.records.tracks import Track, find_track
from truepatch.records.tracks.edges import Edge
from truepatch.records.tracks.track import Site
from truepatch.tasks.pair import Run, TokenizedPair, other_run

_KEPT_BATCHES = 16


class Subject:
    """The model and pairs under study. The harness makes one; all work done through it is counted.

    Gates and results are CPU tensors whatever the device. A gate of 0 leaves a site alone, and 1
    replaces it with its value in the other run.

    Attributes:
        sites: The track's sites, in the order of gates and scores. Each has a `name`, `layer`, `head` and
            `region`, and on the neuron track a `neuron`.
        pairs: The `explain` pairs. Each has `clean` and `corrupt`, their `clean_ids` and `corrupt_ids`,
            `answer_id` and `distractor_id` (or lists, as `answer_ids` and `distractor_ids`), `alignment`,
            `token_regions` and `labels`.
        rng: A numpy generator, seeded with the run's seed.

    Example:
        every_site_alone = subject.effect(torch.eye(len(subject.sites)))
    """

    def __init__(
        self,
        model: Model,
        pairs: Sequence[TokenizedPair],
        train: Sequence[TokenizedPair],
        rng: np.random.Generator,
        track: str = "nodes",
    ) -> None:
        self._track = find_track(track)
        self.sites: tuple[Site, ...] = track_sites(model, self._track, pairs)
        self.pairs = tuple(pairs)
        self.rng = rng
        self._model, self._train = model, train
        self._patchers: dict[Run, SitePatcher] = {}
        self._traces = Traces(model)
        self._values: dict[object, Vectors] = {}

    @property
    def bridge(self) -> Any:
        """The TransformerLens bridge, with its weights frozen."""
        return self._model.handed_out_bridge()

    @cached_property
    def edges(self) -> tuple[Edge, ...]:
        """`sites`, on the edge track. Each has its `sender`, `receiver`, receiving `node` and `port`."""
        if not (edges := tuple(site for site in self.sites if isinstance(site, Edge))):
            raise ValueError('only the edge track has edges. Use @method(tracks=("edges",))')
        return edges

    @cached_property
    def train(self) -> "Subject":
        """The same model on other pairs, to fit things on. Skips the method if the task has none."""
        if not self._train:
            raise Skip("the task has no train split")
        return self._on(self._train, (), self.rng)

    @cached_property
    def gap(self) -> float:
        """The mean clean metric less the mean corrupt one, by which every effect is divided."""
        unpatched = self._patcher("corrupt").measure(torch.empty(0, len(self.sites)))
        return (unpatched.clean.double() - unpatched.corrupt).mean().item()

    def subset(self, indices: Iterable[int]) -> "Subject":
        """The same model on some of the pairs, such as a minibatch.

        Args:
            indices: Positions in `pairs`.
        """
        return self._on([self.pairs[index] for index in indices], self._train, self.rng)

    def gates(self, value: float = 0.0) -> Float[Tensor, "site"]:
        """One gate for each site.

        Args:
            value: The gate that all of them get.
        """
        return torch.full((len(self.sites),), float(value))

    def metric(
        self, gates: Float[Tensor, "*batch site"], base: Run = "corrupt"
    ) -> Float[Tensor, "*batch pair"]:
        """logit(answer) − logit(distractor) of the `base` prompts under `gates`. Differentiable once.

        Args:
            gates: [..., site]. Leading axes are separate interventions.
            base: The run that is patched: "corrupt" is denoising, and "clean" is noising.
        """
        return self._measure(gates, base)[0]

    def effect(self, gates: Float[Tensor, "*batch site"], base: Run = "corrupt") -> Float[Tensor, "*batch"]:
        """How far `gates` move the mean metric from the `base` run (0) to the other (1).

        Args:
            gates: [..., site]. Leading axes are separate interventions.
            base: The run that is patched: "corrupt" is denoising, and "clean" is noising.
        """
        return _as_effects(*self._measure(gates, base), base)

    def effects_alone(
        self, indices: Iterable[int] | None = None, base: Run = "corrupt"
    ) -> Float[Tensor, "index"]:
        """The effect of each of these sites (by default all) alone. On edges it is far cheaper than gates.

        Args:
            indices: Positions in `sites`.
            base: The run that is patched: "corrupt" is denoising, and "clean" is noising.
        """
        every = range(len(self.sites))
        chosen = every if indices is None else [every[index] for index in indices]
        with self._progress(len(chosen)) as advance:
            measured = self._patcher(base).measure_alone(chosen, np.zeros((0, len(every)), bool), advance)
        return _as_effects(measured.patched, measured, base)

    def divergence(
        self, gates: Float[Tensor, "*batch site"], base: Run = "corrupt"
    ) -> Float[Tensor, "*batch pair"]:
        """KL(`base` run ‖ gated run) of the next token, on nodes and edges. Differentiable once.

        Args:
            gates: [..., site]. Leading axes are separate interventions.
            base: The run that is patched: "corrupt" is denoising, and "clean" is noising.
        """
        return self._measure(gates, base, divergence=True)[0]

    def gradient(
        self, at: Float[Tensor, "*batch site"], base: Run = "corrupt"
    ) -> Float[Tensor, "*batch site"]:
        """∂effect/∂gates.

        Args:
            at: [..., site]. The gates at which it is taken.
            base: The run that is patched: "corrupt" is denoising, and "clean" is noising.
        """
        with torch.enable_grad():
            gates = _as_floats(at).detach().requires_grad_()
            return torch.autograd.grad(self.effect(gates, base).sum(), gates)[0]

    def attribution(
        self, at: Float[Tensor, "*batch site"], base: Run = "corrupt"
    ) -> Float[Tensor, "*batch site"]:
        """For each edge, its sender's unpatched difference · ∂effect/∂(its receiver's input) under `at`.

        `gradient` has the sender's distance from its live value instead. They are equal at 0.

        Args:
            at: [..., site]. The gates at which it is taken.
            base: The run that is patched: "corrupt" is denoising, and "clean" is noising.
        """
        flat = self._flat(at)
        with self._progress(len(flat)) as advance:
            measured = self._patcher(base).attribution(flat, advance)
        assert measured.gradient is not None
        return (measured.gradient.mean(1) / _ends(measured, base)[1]).reshape(_as_floats(at).shape)

    def activations(self, run: Run = "clean", *, gradients: bool = False) -> Iterator[Activations]:
        """The unpatched `run` of each pair in turn.

        Args:
            run: "clean" or "corrupt".
            gradients: Also take the metric's gradient at each site.
        """
        return read_activations(self._model, self.pairs, _checked_run(run), gradients)

    def values(self, run: Run = "clean") -> Vectors:
        """Each residual site's vector in the unpatched `run`, as [pair, site, d_model]; zero where idle.

        Args:
            run: "clean" or "corrupt".
        """
        key = (_checked_run(run), *((pair.clean_ids, pair.corrupt_ids) for pair in self.pairs))
        if key not in self._values:
            self._values[key] = self._patcher("corrupt").values(run)
        return self._values[key].clone()

    def log_odds(self, shifts: Vectors) -> Float[Tensor, "site pair"]:
        """The change in the corrupt metric, [site, pair], when each site alone has its shift added.

        Shifts have the shape of `values`. Differentiable once.


        Args:
            shifts: [pair, site, d_model]. What to add to each site of the corrupt run.
        """
        shifted, unpatched = self._shifted(shifts, logit_difference)
        return shifted - unpatched

    def log_likelihood(self, shifts: Vectors) -> Float[Tensor, "site pair"]:
        """log p(answer) under the same interventions. Differentiable once.

        Args:
            shifts: [pair, site, d_model]. What to add to each site of the corrupt run.
        """
        return self._shifted(shifts, log_likelihood)[0]

    def _on(
        self, pairs: Sequence[TokenizedPair], train: Sequence[TokenizedPair], rng: np.random.Generator
    ) -> "Subject":
        """Return the same sites on other pairs. A prompt that either has run is not run again."""
        other = Subject(self._model, pairs, train, rng)
        other._track, other.sites = self._track, self.sites
        other._traces, other._values = self._traces, self._values
        return other

    def _shifted(self, shifts: Vectors, readout: Readout) -> tuple[Tensor, Tensor]:
        patcher, shifts = self._patcher("corrupt"), _as_floats(shifts)
        if shifts.shape != (shape := (len(self.pairs), len(self.sites), self._model.shape.d_model)):
            raise ValueError(f"shifts have shape {tuple(shifts.shape)}; it must be {shape}")
        result = patcher.shift(shifts, readout, gradient=shifts.requires_grad and torch.is_grad_enabled())
        if result.gradient is None:
            return result.shifted, result.unpatched
        # Zero, but with the measured gradient, so that no batch's graph has to be kept.
        return result.shifted + ((shifts - shifts.detach()) * result.gradient).sum(-1).T, result.unpatched

    def _patcher(self, base: Run) -> SitePatcher:
        if _checked_run(base) not in self._patchers:
            self._patchers[base] = patcher_class(self._track)(
                self._model,
                self.pairs,
                base=base,
                sites=self.sites,
                kept_batches=_KEPT_BATCHES,
                traces=self._traces,
            )
        return self._patchers[base]

    def _measure(self, gates: Tensor, base: Run, divergence: bool = False) -> tuple[Tensor, Measurement]:
        flat = self._flat(gates := _as_floats(gates))
        patcher, gradient = self._patcher(base), flat.requires_grad and torch.is_grad_enabled()
        with self._progress(len(flat)) as advance:
            measured = patcher.measure(flat, gradient=gradient, advance=advance, divergence=divergence)
        result = measured.patched
        if measured.gradient is not None:
            result = _WithGradient.apply(flat, measured)  # type: ignore[no-untyped-call]
        return result.reshape(*gates.shape[:-1], len(self.pairs)), measured

    def _flat(self, gates: Tensor) -> Float[Tensor, "intervention site"]:
        gates = _as_floats(gates)
        if gates.shape[-1:] != (len(self.sites),):
            raise ValueError(
                f"gates have shape {tuple(gates.shape)}; the last axis must be {len(self.sites)}"
            )
        return gates.reshape(-1, len(self.sites))

    @contextmanager
    def _progress(self, interventions: int) -> Iterator[Callable[[int], object]]:
        with progress_bar("Patching", interventions * len(self.pairs)) as bar:
            bar.leave = False
            yield bar.update


def model_of(subject: Subject) -> Model:
    """Return the engine's model, for built-in methods that need more of it than is public."""
    return subject._model


def track_of(subject: Subject) -> Track:
    return subject._track


def patcher_of(subject: Subject, base: Run) -> BatchedPatcher[Any]:
    """Return the subject's own patcher of the `base` run, on nodes and edges."""
    patcher = subject._patcher(base)
    assert isinstance(patcher, BatchedPatcher)
    return patcher


class _WithGradient(torch.autograd.Function):
    """Joins a finished measurement to the caller's graph, so that no batch's graph has to be kept."""

    @staticmethod
    def forward(ctx: Any, gates: Tensor, measured: Measurement) -> Tensor:
        ctx.gradient = measured.gradient
        return measured.patched.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Float[Tensor, "intervention pair"]) -> tuple[Tensor, None]:
        return (upstream[..., None] * ctx.gradient).sum(1), None


def _ends(measured: Measurement, base: Run) -> tuple[float, float]:
    """The `base` run's mean metric, and the way from there to the other run's."""
    checked_gap(measured.clean.mean().item(), measured.corrupt.mean().item())
    start, end = (getattr(measured, run).mean().item() for run in (base, other_run(base)))
    return start, end - start


def _as_effects(
    metric: Float[Tensor, "*batch pair"], measured: Measurement, base: Run
) -> Float[Tensor, "*batch"]:
    start, gap = _ends(measured, base)
    return ((metric.double().mean(-1) - start) / gap).to(metric.dtype)


def _as_floats(values: Any) -> Tensor:
    tensor = torch.as_tensor(values).cpu()
    return tensor if tensor.is_floating_point() else tensor.float()


def _checked_run(run: Run) -> Run:
    if run not in ("clean", "corrupt"):
        raise ValueError(f'a run is "clean" or "corrupt", not {run!r}')
    return run
