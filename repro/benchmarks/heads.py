"""The speed benchmark: every head patched alone, by truepatch and by TransformerLens.

The two take turns on each batch of pairs, so that a machine's changing load falls on both.
"""

import json
import logging
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from truepatch.base import provenance
from truepatch.base.errors import TruepatchError
from truepatch.base.user_files import PathOrName
from truepatch.oracle.core.models import resolve_model
from truepatch.oracle.engine.loading import load_model
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Measurement, Patcher
from truepatch.repro.benchmarks.timing import matrix_product_peak, peak_memory_gb, timed
from truepatch.tasks.builtin import ioi
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.pair import TokenizedPair

log = logging.getLogger(__name__)

_PAIRS = 32
_PEER_BATCH = 8


def benchmark(task: PathOrName | None, model_name: str, quick: bool) -> dict[str, Any]:
    model = load_model(resolve_model(model_name))
    pairs = equal_length_pairs(model, task)
    batches = list(peer_batches(pairs))
    with FlopCounterMode(display=False) as our_flops:  # this also warms both up
        _sweep(model, batches[0])
    with FlopCounterMode(display=False) as pass_flops:
        model.bridge(torch.tensor([pair.corrupt_ids for pair in batches[0]]))

    ours, theirs, differences, peaks = [], [], [], []
    for number, batch in enumerate(batches, 1):
        log.info("Batch %d of %d", number, len(batches))
        # Ours is short, so it runs before and after the peer's to meet the same load on average.
        before, measured = timed(_sweep, model, batch)
        seconds, expected = timed(_peer_sweep, model, batch)
        ours.append((before + timed(_sweep, model, batch)[0]) / 2)
        theirs.append(seconds)
        gap = (measured.clean - measured.corrupt).mean()
        differences.append(((measured.patched.mean(1) - expected) / gap).abs().max().item())
        peaks.append(matrix_product_peak())

    heads = sum(site.head is not None for site in model.sites)
    our_gflop = our_flops.get_total_flops() / len(batches[0]) / 1e9
    return {
        "model": model.ref.name,
        "heads": heads,
        "pairs": len(pairs),
        "hardware": model.hardware,
        "versions": provenance.versions(),
        "truepatch": {"seconds_per_pair": sum(ours) / len(pairs), "gflop_per_pair": our_gflop},
        "transformer_lens": {
            "seconds_per_pair": sum(theirs) / len(pairs),
            "gflop_per_pair": (heads + 1) * pass_flops.get_total_flops() / len(batches[0]) / 1e9,
        },
        "speedup": sum(theirs) / sum(ours),
        "speedups": [peer / ours_seconds for peer, ours_seconds in zip(theirs, ours, strict=True)],
        "largest_difference": max(differences),
        "peak_gflops": max(peaks),
        "share_of_peak": our_gflop * len(pairs) / sum(ours) / max(peaks),
        "alone": None if quick else _in_own_process(task, model_name, copies=1),
        "ten_times_the_pairs": None if quick else _in_own_process(task, model_name, copies=10),
    }


def equal_length_pairs(model: Model, task: PathOrName | None) -> list[TokenizedPair]:
    given = ioi.sample(model.tokenizer, _PAIRS) if task is None else Catalog().find(task)[0].pairs
    pairs = model.tokenizer.tokenize_all(given)
    if not pairs or any(len(pair.clean_ids) != len(pair.corrupt_ids) for pair in pairs):
        raise TruepatchError(
            f"{task}: TransformerLens needs clean and corrupt prompts of equal length. Give a file of such "
            "pairs, or leave out --task."
        )
    return pairs


def peer_batches(pairs: Sequence[TokenizedPair]) -> Iterator[Sequence[TokenizedPair]]:
    by_length = defaultdict(list)
    for pair in pairs:
        by_length[len(pair.clean_ids)].append(pair)
    for group in by_length.values():
        for start in range(0, len(group), _PEER_BATCH):
            yield group[start : start + _PEER_BATCH]


def _sweep(model: Model, pairs: Sequence[TokenizedPair]) -> Measurement:
    gates = torch.eye(len(model.sites))[[site.head is not None for site in model.sites]]
    return Patcher(model, pairs).measure(gates)


@torch.no_grad()
def _peer_sweep(model: Model, pairs: Sequence[TokenizedPair]) -> Float[Tensor, "head"]:
    from transformer_lens.patching import get_act_patch_attn_head_out_all_pos

    rows, answers, distractors = (
        range(len(pairs)),
        [p.answer_id for p in pairs],
        [p.distractor_id for p in pairs],
    )

    def metric(logits: Tensor) -> Tensor:
        return (logits[rows, -1, answers] - logits[rows, -1, distractors]).mean()

    clean, corrupt = (torch.tensor([pair.ids(run) for pair in pairs]) for run in ("clean", "corrupt"))
    _, cache = model.bridge.run_with_cache(clean, names_filter=lambda name: name.endswith("hook_z"))
    patched: Tensor = get_act_patch_attn_head_out_all_pos(model.bridge, corrupt, cache, metric)
    return patched.flatten()


def _in_own_process(task: PathOrName | None, model_name: str, copies: int) -> Any:
    """Peak memory belongs to a process, so each measurement gets a fresh one."""
    log.info("Measuring memory at %d× the pairs", copies)
    arguments = json.dumps([task and str(task), model_name, copies])
    return json.loads(subprocess.check_output([sys.executable, "-m", __name__, arguments]))


def _alone(task: str | None, model_name: str, copies: int) -> dict[str, float]:
    model = load_model(resolve_model(model_name))
    pairs = equal_length_pairs(model, task) * copies
    return {"seconds_per_pair": timed(_sweep, model, pairs)[0] / len(pairs), "peak_gb": peak_memory_gb()}


if __name__ == "__main__":
    print(json.dumps(_alone(*json.loads(sys.argv[1]))))
