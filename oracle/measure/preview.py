"""What a model makes of a task's pairs, and what its oracle would cost, before any long run."""

import logging
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.measure.build import Build, Plan, plan_oracle
from truepatch.records.tracks import Track
from truepatch.tasks.pair import TokenizedPair
from truepatch.tasks.task import Task

log = logging.getLogger(__name__)

_TIMED_SETS = 8
_LONG_SECONDS = 120
_SURELY_SHORT = 1e12
"""Passes × parameters, under which the work is not even timed."""
_WAYS_AROUND = (
    " --no-oracle gives the claim and its circuit F without one, and --tolerance 1e-4 builds a screened one "
    "sooner."
)


def preview(model: Model, task: Task, track: Track, pairs: Sequence[TokenizedPair]) -> Json:
    unpatched = Patcher(model, pairs).unpatched().as_patches()
    clean, corrupt = unpatched.clean, unpatched.corrupt
    return {
        "pairs": [
            _describe_pair(model, *row) for row in zip(pairs, clean.tolist(), corrupt.tolist(), strict=True)
        ],
        "accuracy": float(np.mean(clean > 0)),
        "clean": float(clean.mean()),
        "corrupt": float(corrupt.mean()),
        "gap": float(np.mean(clean - corrupt)),
        "oracle": _forecast_oracle(model, task, track),
    }


def _describe_pair(model: Model, pair: TokenizedPair, clean: float, corrupt: float) -> dict[str, Any]:
    return {
        "origin": pair.origin,
        "clean_tokens": list(pair.clean_tokens),
        "corrupt_tokens": list(pair.corrupt_tokens),
        "alignment": list(map(list, pair.alignment)),
        "answer_tokens": [*map(model.tokenizer.text_of, pair.answer_ids)],
        "distractor_tokens": [*map(model.tokenizer.text_of, pair.distractor_ids)],
        "clean": clean,
        "corrupt": corrupt,
    }


def _forecast_oracle(model: Model, task: Task, track: Track) -> dict[str, Any]:
    """Return its size and about how long it will take; or the `problem` that would stop it."""
    notices = logging.getLogger("truepatch.tasks.tokenizer")
    notices.disabled = True  # they have just been given
    try:
        plan = plan_oracle(model, task, track)
    except TruepatchError as error:
        return {"problem": str(error), "pairs": None, "sites": None, "seconds": None}
    finally:
        notices.disabled = False
    size = {"pairs": plan.manifest["task"]["pairs"], "sites": len(plan.manifest["sites"])}
    return {"problem": None, **size, "seconds": round(_estimate_seconds(model, plan), 1)}


def announce_long_build(model: Model, build: Build) -> None:
    """Warn of a long wait, which a user who asked for a method may not expect."""
    plan = build.plan
    left = sum(map(plan.passes, build.left))
    if plan.tolerance or left * model.network.num_parameters() < _SURELY_SHORT:
        return
    if (
        seconds := _estimate_seconds(model, plan) * left / sum(map(plan.passes, plan.shards))
    ) > _LONG_SECONDS:
        log.warning(
            "There is no oracle yet, and building it will take about %.0f minutes here. Ctrl-C keeps what is "
            "done.%s",
            seconds / 60,
            _WAYS_AROUND if plan.track.has_circuits else "",
        )


def _estimate_seconds(model: Model, plan: Plan) -> float:
    """Time a sample of the work on a middling shard, and scale that by the tokens to be computed."""
    shards = [shard for shard in plan.shards if shard.split == "heldout"]
    shard, runner = shards[(len(shards) - 1) // 2], plan.runner(model, "heldout")
    n_sites = len(runner.sites)
    count = min(n_sites, plan.track.timed_sites)
    sample, sets = np.linspace(0, n_sites - 1, count).round().astype(int).tolist(), plan.bank[:_TIMED_SETS]

    def timed(indices: Sequence[int], joint: Any) -> float:
        started = time.perf_counter()
        runner.measure(shard.members, indices, joint, plan.experiment.at, lambda _: None)
        return time.perf_counter() - started

    def tokens(pairs: Sequence[TokenizedPair]) -> int:
        return sum(len(pair.corrupt_ids) - (0 if model.weights is None else pair.shared) for pair in pairs)

    fixed = timed([], sets[:0])
    alone = fixed + max(0, timed(sample, sets[:0]) - fixed) * n_sites / count
    bank = max(0, timed([], sets) - fixed) * len(plan.bank) / max(1, len(sets))
    explain, heldout = tokens(plan.splits.explain), tokens(plan.splits.heldout)
    return (alone * (explain + heldout) + bank * heldout) / tokens([runner.pairs[i] for i in shard.members])
