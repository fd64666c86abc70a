"""Fitting an emulator's miniatures to circuits that were run, and searching against them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from truepatch.oracle.core.effects import Floats
from truepatch.oracle.core.graph import Graph
from truepatch.oracle.scoring.circuit_scores import circuit_sizes
from truepatch.oracle.scoring.miniature import Backend, Miniature

_TORCH = Backend(torch.sigmoid, lambda parts, axis: torch.cat(list(parts), axis))
_SEARCHED_BATCHES = 12
_DROPPED_SHARE = 0.06


@dataclass(frozen=True)
class Runs:
    """Circuits that were run on each batch of pairs. Values are in units of the mean gap."""

    members: Tensor
    """[batch, circuit, site]."""
    shortfalls: Tensor
    """[batch, circuit, pair]."""
    slopes: Tensor | None
    """[batch, circuit, site], of the pairs' mean metric."""


@dataclass(frozen=True)
class Schedule:
    nets: int
    batches_per_step: int
    circuits_per_batch: int
    learning_rate: float
    weight_decay: float
    slope_weight: float
    tried_drops: int
    """The search tries this many single drops exactly. With more to choose from, it goes by their slopes."""
    write_scale: float = 1
    """Of what each node writes. The nodes' gains multiply, so a deep stream explodes unless it is small."""


class Fit:
    def __init__(
        self, graph: Graph, on_edges: bool, gaps: Floats, schedule: Schedule, importance: Floats
    ) -> None:
        """`gaps` are [batch, pair], with NaN for no pair. `importance` is each site's typical slope."""
        self._miniature, self._schedule = Miniature(graph, on_edges, _TORCH), schedule
        self._is_pair = torch.from_numpy(~np.isnan(gaps)).float()
        self._gaps = torch.from_numpy(np.nan_to_num(gaps)).float()
        self._n_sites, random = len(importance), torch.Generator().manual_seed(0)
        self.free = {
            name: (deviation * torch.randn(schedule.nets, *shape, generator=random)).requires_grad_()
            for name, shape, deviation in self._miniature.layout(*gaps.shape)
        }
        # Adam moves every number about equally far, so an edge's are scaled by how much it can matter.
        scales = torch.from_numpy(10 * np.sqrt(importance)).float().clamp(0.02, 4)
        self._scales = {
            f"edges{number}": scales[stage.span].view(stage.n_receivers, 1, 1, -1)
            for number, stage in enumerate(graph.stages if on_edges else ())
        } | {name: torch.tensor(schedule.write_scale) for name in self.free if name.startswith("write")}

    @property
    def parameters(self) -> dict[str, Tensor]:
        return self.free | {name: self.free[name] * scales for name, scales in self._scales.items()}

    def resume(self, free: Mapping[str, Any]) -> None:
        self.free = {name: torch.tensor(free[name]).requires_grad_() for name in self.free}

    def train(self, runs: Runs, steps: int, seed: int, advance: Callable[[], object]) -> None:
        schedule, random = self._schedule, torch.Generator().manual_seed(seed)
        optimiser = torch.optim.AdamW(self.free.values(), weight_decay=schedule.weight_decay, fused=True)
        rate = torch.optim.lr_scheduler.OneCycleLR(optimiser, schedule.learning_rate, steps, pct_start=0.15)
        n_batches, n_circuits, _ = runs.members.shape
        for _ in range(steps):
            batches = torch.randperm(n_batches, generator=random)[: schedule.batches_per_step]
            # Each net sees its own circuits, so that their errors differ.
            shape = (schedule.nets, len(batches), schedule.circuits_per_batch)
            cells = (batches[:, None], torch.randint(n_circuits, shape, generator=random))
            optimiser.zero_grad()
            with torch.enable_grad():
                self._loss(runs, batches, cells).backward(inputs=list(self.free.values()))
            torch.nn.utils.clip_grad_norm_(self.free.values(), schedule.nets**0.5, foreach=True)
            optimiser.step()
            rate.step()
            advance()

    def _loss(self, runs: Runs, batches: Tensor, cells: tuple[Tensor, Tensor]) -> Tensor:
        members = runs.members[cells].float().requires_grad_(runs.slopes is not None)
        mean, magnitude = self._predicted(members, batches)
        true, is_pair = runs.shortfalls[cells], self._is_pair[batches, None]
        errors = F.smooth_l1_loss(mean, true, beta=0.1, reduction="none")
        errors = errors + F.smooth_l1_loss(magnitude, true.abs(), beta=0.2, reduction="none")
        loss = (errors * is_pair).mean()
        if runs.slopes is not None:
            of_mean = -(mean * is_pair / is_pair.sum(-1, keepdim=True)).sum()
            (slopes,) = torch.autograd.grad(of_mean, members, create_graph=True)
            off = F.smooth_l1_loss(slopes, runs.slopes[cells].float(), beta=0.005, reduction="sum")
            loss = loss + self._schedule.slope_weight * off / cells[1].numel()
        writes = [values for name, values in self.free.items() if name.startswith("write")]
        penalty = 1e-3 * self.free["pair_readout"].square().sum() + 1e-4 * self.free["traits"].square().sum()
        if writes:  # most nodes do nothing
            penalty = penalty + 2e-4 * torch.cat(writes, dim=1).norm(dim=-1).sum()
        return self._schedule.nets * loss + penalty

    def _predicted(self, members: Tensor, batches: Tensor) -> tuple[Tensor, Tensor]:
        with_whole = torch.cat([torch.ones_like(members[:, :, :1]), members], dim=2)
        return self._miniature.shortfalls(self.parameters, with_whole, batches, self._gaps[batches])

    def greedy_order(self, seed: int) -> np.ndarray:
        """A ranking, from pruning what the miniatures would miss least, down to the smallest size."""
        rng = np.random.default_rng(seed)
        batches = torch.from_numpy(rng.permutation(len(self._gaps))[:_SEARCHED_BATCHES])
        sizes, members, dropped = circuit_sizes(self._n_sites), torch.ones(self._n_sites), list[int]()

        def errors(circuits: Tensor) -> Tensor:
            _, magnitudes = self._predicted(circuits.expand(1, len(batches), -1, -1), batches)
            return (magnitudes * self._is_pair[batches, None]).sum((0, 1, 3))

        while (size := int(members.sum())) > sizes[0]:
            count = min(math.ceil(_DROPPED_SHARE * size), size - int(sizes[sizes < size].max()))
            tried = members.nonzero()[:, 0]
            if size > self._schedule.tried_drops:
                # At the whole model the error has a kink, so the slopes are taken a little way in.
                with torch.enable_grad():
                    nearly = (0.97 * members).requires_grad_()
                    (slopes,) = torch.autograd.grad(errors(nearly[None]).sum(), nearly)
                tried = tried[slopes[tried].abs().argsort()][: max(count, self._schedule.tried_drops)]
            if len(tried) > count:
                with torch.no_grad():
                    tried = tried[errors(members * (1 - F.one_hot(tried, self._n_sites))).argsort()]
            members[tried[:count]] = 0
            dropped += tried[:count].tolist()
        return np.array([*members.nonzero()[:, 0].tolist(), *reversed(dropped)])
