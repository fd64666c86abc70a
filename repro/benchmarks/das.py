"""The speed benchmark for DAS: all of a task's sites in one batch, beside a loop over sites and steps.

The loop makes one hooked TransformerLens pass for each site and step. It is spared what it can be: the clean
values are cached, only the last position is unembedded, and sites that cannot matter are not trained.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.base import provenance
from truepatch.base.errors import TruepatchError
from truepatch.base.user_files import PathOrName
from truepatch.methods.harness.discovery import find_method
from truepatch.methods.harness.subject import Subject
from truepatch.oracle.core.models import resolve_model
from truepatch.oracle.engine.hooks.runs import block_hook, hooked_logits
from truepatch.oracle.engine.loading import load_model
from truepatch.oracle.engine.model import Model
from truepatch.oracle.measure.build import draw_splits
from truepatch.records.tracks import RESIDUAL
from truepatch.records.tracks.track import Site
from truepatch.repro.benchmarks.timing import timed
from truepatch.tasks.alignment import last_tokens
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.splits import Splits, shuffled_epochs

log = logging.getLogger(__name__)

_QUICK_STEPS = 10

das = find_method("das").method


def benchmark(task: PathOrName, model_name: str, quick: bool) -> dict[str, Any]:
    one, model = Catalog().find(task)[0], load_model(resolve_model(model_name))
    splits = draw_splits(model, one)
    if not splits.train:
        raise TruepatchError(
            f"{task}: has no train split for DAS. Give a built-in task, or leave out --task."
        )
    steps = _QUICK_STEPS if quick else int(das.defaults["steps"])
    return {"model": model.ref.name, "task": one.name, **compare(model, splits, steps)}


def compare(model: Model, splits: Splits, steps: int) -> dict[str, Any]:
    """Both start from the same weights and see the same batches, so they should find the same directions."""

    def subject() -> Subject:
        torch.manual_seed(0)
        return Subject(model, splits.explain, splits.train, np.random.default_rng(0), RESIDUAL.name)

    with torch.random.fork_rng(devices=[]):
        # Ours is short, so it runs before and after the loop to meet the same load on average.
        before, claim = timed(lambda: das(subject(), steps=steps))
        seconds, expected = timed(_loop, subject(), steps)
        ours = (before + timed(lambda: das(subject(), steps=steps))[0]) / 2
    cosines = [
        abs(float(claim.directions[index, 0].detach() @ direction)) for index, direction in expected.items()
    ]
    return {
        "sites": len(expected),
        "steps": steps,
        "hardware": model.hardware,
        "versions": provenance.versions(),
        "truepatch": {"seconds": ours},
        "loop": {"seconds": seconds},
        "speedup": seconds / ours,
        "smallest_cosine": min(cosines),
    }


def _loop(subject: Subject, steps: int) -> dict[int, Float[Tensor, "d_model"]]:
    train, batch = subject.train, int(das.defaults["batch"])
    clean = train.values("clean")
    starts = torch.linalg.qr(torch.randn(*clean.shape[1:], 1)).Q[..., 0]
    batches = shuffled_epochs(len(train.pairs), steps * batch, subject.rng).reshape(steps, batch).tolist()
    tokens = [last_tokens(pair, "corrupt") for pair in train.pairs]
    ends = {
        region
        for pair, ends in zip(train.pairs, tokens, strict=True)
        for region, at in ends.items()
        if at == len(pair.corrupt_ids) - 1
    }
    directions = {}
    for index, site in enumerate(subject.sites):
        if clean[:, index].any() and (site.layer < subject.sites[-1].layer or site.region in ends):
            log.info("The loop is at %s", site.name)
            positions = [positions.get(str(site.region)) for positions in tokens]
            directions[index] = _train_site(train, site, positions, clean[:, index], starts[index], batches)
    return directions


def _train_site(
    train: Subject,
    site: Site,
    positions: Sequence[int | None],
    clean: Float[Tensor, "pair d_model"],
    start: Float[Tensor, "d_model"],
    batches: list[list[int]],
) -> Float[Tensor, "d_model"]:
    from transformers import get_linear_schedule_with_warmup

    weights = start.clone().requires_grad_()
    optimiser = torch.optim.Adam([weights], lr=float(das.defaults["learning_rate"]))
    schedule = get_linear_schedule_with_warmup(optimiser, len(batches) / 10, len(batches))

    def loss(members: list[int]) -> Tensor:
        rows = [row for row, member in enumerate(members) if positions[member] is not None]
        at = (torch.tensor(rows).long(), torch.tensor([positions[members[row]] for row in rows]).long())

        def swap(stream: Tensor, hook: Any) -> Tensor:
            unit = weights / weights.norm()
            return stream.index_put(
                at, ((clean[members][rows] - stream[at]) @ unit)[:, None] * unit, accumulate=True
            )

        pairs = [train.pairs[member] for member in members]
        logits = hooked_logits(
            train.bridge, [pair.corrupt_ids for pair in pairs], [(block_hook(site.layer), swap)]
        )
        return torch.nn.functional.cross_entropy(logits, torch.tensor([pair.answer_id for pair in pairs]))

    for members in batches:
        optimiser.zero_grad()
        loss(members).backward()
        optimiser.step()
        schedule.step()
    return torch.nn.functional.normalize(weights.detach(), dim=0)
