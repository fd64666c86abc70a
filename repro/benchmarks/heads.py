"""The speed benchmark: every head patched alone, by truepatch and by TransformerLens.

The two take turns on each batch of pairs, so that a machine's changing load falls on both.
"""

import json
import logging
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from truepatch.base import provenance
from truepatch.base.user_files import PathOrName
from truepatch.oracle.core.models import ModelRef, resolve_model
from truepatch.oracle.engine.loading import load_model
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Measurement, Patcher
from truepatch.records.tracks import NODES
from truepatch.repro.benchmarks.pairs import equal_length_pairs, peer_batches
from truepatch.repro.benchmarks.screening import largest_difference, screened_sweep
from truepatch.repro.benchmarks.timing import matrix_product_peak, peak_memory_gb, timed
from truepatch.tasks.pair import TokenizedPair

log = logging.getLogger(__name__)

_TOLERANCE = 1e-3
_QWEN = {
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
}
"""Qwen2.5-0.5B's shape."""


def benchmark(task: PathOrName | None, model_name: str, quick: bool) -> dict[str, Any]:
    model = load_model(resolve_model(model_name))
    return _beside_peer(
        model, list(peer_batches(equal_length_pairs(model, task))), model.weights is not None
    ) | {
        "alone": None if quick else _in_own_process(task, model_name, copies=1),
        "ten_times_the_pairs": None if quick else _in_own_process(task, model_name, copies=10),
    }


def of_qwen_shape(task: PathOrName | None, tokenizer_of: str, quick: bool) -> dict[str, Any]:
    """On four pairs, since the peer takes minutes. Time does not depend on the weights, which are random."""
    import transformers

    tokenizer = load_model(resolve_model(tokenizer_of)).tokenizer.backend
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model("qwen2", **_QWEN), attn_implementation="eager"
        )
    name = "a random model of Qwen2.5-0.5B's shape"
    model = Model(network, tokenizer, ModelRef(name, "qwen2", "random"), "random")
    batch = next(peer_batches(equal_length_pairs(model, task)))
    return _beside_peer(model, [batch[: 1 if quick else 4]], screens=False)


def _beside_peer(model: Model, batches: Sequence[Sequence[TokenizedPair]], screens: bool) -> dict[str, Any]:
    pairs = [pair for batch in batches for pair in batch]
    heads = [index for index, site in enumerate(model.sites) if site.head is not None]
    with FlopCounterMode(display=False) as our_flops:  # this also warms both up
        _sweep(model, batches[0])
    with FlopCounterMode(display=False) as pass_flops:
        model.bridge(torch.tensor([pair.corrupt_ids for pair in batches[0]]))

    ours, theirs, differences, peaks, sums, screened = [], [], [], [], [], []
    for number, batch in enumerate(batches, 1):
        log.info("Batch %d of %d", number, len(batches))
        # Ours is short, so it runs before and after the peer's to meet the same load on average.
        before, measured = timed(_sweep, model, batch)
        seconds, expected = timed(_peer_sweep, model, batch)
        ours.append((before + timed(_sweep, model, batch)[0]) / 2)
        theirs.append(seconds)
        differences.append(largest_difference(measured.as_patches(), expected.numpy()))
        sums.append(expected.numpy() * len(batch))
        if screens:  # the tolerance is of the mean over all pairs, so each turn takes them all
            screened.append(timed(screened_sweep, model, pairs, NODES, heads, _TOLERANCE))
        peaks.append(matrix_product_peak())

    of_screening = None
    if screened:
        seconds, (patches, screen) = sum(own for own, _ in screened) / len(screened), screened[0][1]
        of_screening = {
            "seconds_per_pair": seconds / len(pairs),
            "speedup": sum(theirs) / seconds,
            "largest_difference": largest_difference(patches, sum(sums) / len(pairs)),
            **screen,
        }
    our_gflop = our_flops.get_total_flops() / len(batches[0]) / 1e9
    return {
        "model": model.ref.name,
        "heads": len(heads),
        "pairs": len(pairs),
        "hardware": model.hardware,
        "versions": provenance.versions(),
        "truepatch": {"seconds_per_pair": sum(ours) / len(pairs), "gflop_per_pair": our_gflop},
        "transformer_lens": {
            "seconds_per_pair": sum(theirs) / len(pairs),
            "gflop_per_pair": (len(heads) + 1) * pass_flops.get_total_flops() / len(batches[0]) / 1e9,
        },
        "speedup": sum(theirs) / sum(ours),
        "speedups": [peer / ours_seconds for peer, ours_seconds in zip(theirs, ours, strict=True)],
        "largest_difference": max(differences),
        "peak_gflops": max(peaks),
        "share_of_peak": our_gflop * len(pairs) / sum(ours) / max(peaks),
        "screened": of_screening,
    }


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
