"""What the benchmarks time. Run as a script, it reports the memory of one sweep of heads."""

import json
import logging
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from truepatch.base.errors import TruepatchError, quote
from truepatch.methods.harness.discovery import find_method
from truepatch.methods.harness.subject import Subject
from truepatch.oracle.core.effects import Floats
from truepatch.oracle.core.models import ModelRef, resolve_model
from truepatch.oracle.engine.edge_patcher import EdgePatcher
from truepatch.oracle.engine.loading import load_model
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.measure.build import draw_splits
from truepatch.oracle.measure.circuits import CircuitRunner, tops
from truepatch.oracle.measure.runner import ExperimentRunner
from truepatch.records.tracks import EDGES, NODES, RESIDUAL, Track
from truepatch.repro.benchmarks import peers
from truepatch.repro.benchmarks.timing import Work, compare, compare_on_two_cores
from truepatch.tasks.alignment import last_tokens
from truepatch.tasks.builtin import ioi
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.experiment import Experiment
from truepatch.tasks.pair import TokenizedPair

log = logging.getLogger(__name__)

_PAIRS, _BATCH = 32, 8
_HOOK_LOOP = "a TransformerLens hook loop"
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


@dataclass(frozen=True)
class Setting:
    task: str | None
    model_name: str
    device: str
    quick: bool

    @cached_property
    def model(self) -> Model:
        return load_model(resolve_model(self.model_name), self.device)

    @cached_property
    def pairs(self) -> list[TokenizedPair]:
        tokenizer = self.model.tokenizer
        given = ioi.sample(tokenizer, _PAIRS) if self.task is None else Catalog().find(self.task)[0].pairs
        pairs = tokenizer.tokenize_all(given)
        if not pairs or any(len(pair.clean_ids) != len(pair.corrupt_ids) for pair in pairs):
            raise TruepatchError(
                f"{self.task}: TransformerLens needs clean and corrupt prompts of equal length. Give a file "
                "of such pairs, or leave out --task."
            )
        return pairs[:_PAIRS]

    def draw_batch(self, size: int) -> list[TokenizedPair]:
        """Return up to that many pairs of the commonest length, since the peers do not pad."""
        [(length, _)] = Counter(len(pair.clean_ids) for pair in self.pairs).most_common(1)
        return [pair for pair in self.pairs if len(pair.clean_ids) == length][:size]


def _in_gaps(
    compute: Callable[[], Tensor], model: Model, pairs: Sequence[TokenizedPair]
) -> Callable[[], Floats]:
    """Return a function that gives the metrics as shares of the pairs' mean gap, as effects are."""
    unpatched = Patcher(model, pairs).unpatched()
    gap = float((unpatched.clean - unpatched.corrupt).mean())
    return lambda: compute().cpu().double().numpy() / gap


def _sweep_heads(model: Model, pairs: Sequence[TokenizedPair]) -> Tensor:
    gates = torch.eye(len(model.sites))[[site.head is not None for site in model.sites]]
    return Patcher(model, pairs).measure(gates).patched.mean(1)


def _every_head(model: Model, pairs: Sequence[TokenizedPair], peer_step: int, **notes: Any) -> Work:
    heads, sample = [site for site in model.sites if site.head is not None], np.s_[::peer_step]
    ours = _in_gaps(partial(_sweep_heads, model, pairs), model, pairs)
    peer = _in_gaps(partial(peers.patch_heads, model, pairs, heads[sample]), model, pairs)
    model.hooked()
    what = f"{len(heads)} heads, each alone, on {len(pairs)} pairs"
    return Work(what, model, ours, "TransformerLens", peer, sample, notes=notes)


def heads(setting: Setting) -> Work:
    if setting.quick:
        return _every_head(setting.model, setting.draw_batch(_BATCH // 2), peer_step=11)
    memory = {str(count): _measure_memory(setting, count) for count in (16, 64)}
    return _every_head(setting.model, setting.draw_batch(_BATCH), peer_step=1, peak_gb_by_pairs=memory)


def qwen(setting: Setting) -> Work:
    """Time does not depend on the weights, so they are random. The setting's model gives the tokenizer."""
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("qwen2", **_QWEN)
    network = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    ref = ModelRef("a random model of Qwen2.5-0.5B's shape", "qwen2", "random")
    model = Model(network.to(setting.device), setting.model.tokenizer.backend, ref, "random")
    return _every_head(model, setting.draw_batch(1 if setting.quick else 4), peer_step=11)


def edges(setting: Setting) -> Work:
    model, pairs = setting.model, setting.draw_batch(4)
    chosen = (
        np.random.default_rng(0).permutation(model.graph.n_edges)[: 32 if setting.quick else 256].tolist()
    )
    ours = _in_gaps(lambda: EdgePatcher(model, pairs).alone(chosen).patched.mean(1), model, pairs)
    sample = np.s_[:: 4 if setting.quick else 1]
    named = [model.graph.edges[index] for index in chosen[sample]]
    peer = _in_gaps(partial(peers.patch_edges, model, pairs, named), model, pairs)
    model.hooked("edges")
    what = f"{len(chosen)} random edges, each alone, on {len(pairs)} pairs"
    return Work(what, model, ours, _HOOK_LOOP, peer, sample)


def screening(setting: Setting, track: Track, tolerance: float) -> Work:
    model, pairs = setting.model, setting.pairs[: 2 if setting.quick else _BATCH]
    if model.weights is None:
        raise TruepatchError(f"{model.ref.name} is not on the fast path, so nothing is screened. Try gpt2.")
    runner, notes = ExperimentRunner(model, pairs, track, Experiment()), dict[str, Any]()
    members, sites, no_sets = (
        range(len(pairs)),
        range(len(runner.sites)),
        np.zeros((0, len(runner.sites)), bool),
    )

    def screen() -> Floats:
        patches, found = runner.screen(members, sites, no_sets, None, tolerance, lambda _: None)
        notes.update(found)
        return patches.effects()

    def run_exactly() -> Floats:
        return runner.measure(members, sites, no_sets, None, lambda _: None).effects()

    what = f"{len(sites):,} {track.name} within {tolerance:g}, on {len(pairs)} pairs"
    return Work(what, model, screen, "our exact sweep", run_exactly, tolerance=10 * tolerance, notes=notes)


def circuits(setting: Setting, track: Track) -> Work:
    """The top sites at twelve sizes: alone, with all the sites that help, and with all the others."""
    model, pairs = setting.model, setting.pairs[: 2 if setting.quick else _PAIRS]
    few = CircuitRunner(model, track, pairs[:_BATCH])
    effects = few.slopes(np.full((1, few.n_sites), 0.5))[1][0].mean(0)
    top, helps = tops(np.argsort(-np.abs(effects))), effects > 0
    members, gap = np.vstack([top, top | helps, top | ~helps]), np.abs(few.gaps).mean()
    rows, columns = sample = np.s_[:: 11 if setting.quick else 5, :_BATCH]
    hooked = CircuitRunner(peers.on_hooks(model), track, pairs[columns])
    _ = hooked.gaps  # its checks and its unpatched runs are not timed
    return Work(
        f"a ranking's {len(members)} circuits of {track.name}, on {len(pairs)} pairs",
        model,
        lambda: CircuitRunner(model, track, pairs).shortfalls(members) / gap,
        _HOOK_LOOP,
        lambda: hooked.shortfalls(members[rows]) / gap,
        sample,
    )


def mask(setting: Setting, track: Track) -> Work:
    """The gradient of the KL divergence, with every site partly open. Both keep their unpatched runs."""
    pairs = setting.draw_batch(_BATCH)
    runners = [CircuitRunner(model, track, pairs) for model in (setting.model, peers.on_hooks(setting.model))]
    shares = torch.rand(len(pairs), runners[0].n_sites, generator=torch.Generator().manual_seed(0))

    def step(runner: CircuitRunner) -> Floats:
        leaf = ((1 + shares) / 2).requires_grad_()
        [gradient] = torch.autograd.grad(runner.masked(leaf, divergence=True).sum(), leaf)
        return (gradient / gradient.abs().max()).numpy()

    for runner in runners:
        step(runner)
    what = f"a step of training a mask of {track.name}, on {len(pairs)} pairs"
    return Work(what, setting.model, partial(step, runners[0]), _HOOK_LOOP, partial(step, runners[1]))


def das(setting: Setting) -> Work:
    """Both start from the same weights and see the same batches, so they find the same directions."""
    model, method = setting.model, find_method("das").method
    splits = draw_splits(model, Catalog().find(task := setting.task or "agr_sv_num_pp")[0])
    if not splits.train:
        raise TruepatchError(
            f"{task}: has no train split for DAS. Give a built-in task, or leave out --task."
        )
    steps = 10 if setting.quick else int(method.defaults["steps"])
    options = (steps, int(method.defaults["batch"]), float(method.defaults["learning_rate"]))

    def start() -> Subject:
        torch.manual_seed(0)
        return Subject(model, splits.explain, splits.train, np.random.default_rng(0), RESIDUAL.name)

    # The loop is spared the sites that cannot matter: idle ones, and the last block's before the last token.
    sites, is_live = start().sites, start().train.values("clean").any(dim=(0, 2))
    ends = {
        region
        for pair in splits.train
        for region, at in last_tokens(pair, "corrupt").items()
        if at == len(pair.corrupt_ids) - 1
    }
    trained = [
        index
        for index, site in enumerate(sites)
        if is_live[index] and (site.layer < sites[-1].layer or site.region in ends)
    ]
    sample = np.s_[:: 4 if setting.quick else 1]
    model.hooked()
    return Work(
        f"DAS at {len(trained)} sites, for {steps} steps",
        model,
        lambda: method(start(), steps=steps).directions[trained, 0].detach().abs().numpy(),  # of either sign
        _HOOK_LOOP,
        lambda: peers.train_das(start(), trained[sample], *options).abs().numpy(),
        sample,
        tolerance=0.02,
    )


@dataclass(frozen=True)
class Benchmark:
    prepare: Callable[[Setting], Work]
    model: str = "gpt2"
    compare: Callable[[Work], dict[str, Any]] = compare
    is_quick: bool = True


BENCHMARKS = {
    "heads": Benchmark(heads),
    "node-circuits": Benchmark(partial(circuits, track=NODES)),
    "edge-circuits": Benchmark(partial(circuits, track=EDGES)),
    "node-mask": Benchmark(partial(mask, track=NODES)),
    "edge-mask": Benchmark(partial(mask, track=EDGES)),
    "edges": Benchmark(edges),
    "node-screening": Benchmark(partial(screening, track=NODES, tolerance=1e-3), is_quick=False),
    "screening": Benchmark(partial(screening, track=EDGES, tolerance=3e-4), is_quick=False),
    "qwen": Benchmark(qwen, is_quick=False),
    "node-cores": Benchmark(partial(circuits, track=NODES), "pythia-70m", compare_on_two_cores),
    "edge-cores": Benchmark(partial(circuits, track=EDGES), "pythia-70m", compare_on_two_cores),
    "das": Benchmark(das, "pythia-70m"),
}


def run_benchmarks(
    names: Sequence[str], task: str | None, model: str | None, device: str, quick: bool
) -> dict[str, Any]:
    """Return each one's result by its name. With no names, run all that `quick` allows."""
    if unknown := [name for name in names if name not in BENCHMARKS]:
        raise TruepatchError(
            f"There is no benchmark {quote(unknown[0])}. Choose from: {', '.join(BENCHMARKS)}."
        )
    results = {}
    for name in names or [name for name, benchmark in BENCHMARKS.items() if benchmark.is_quick or not quick]:
        log.info("Timing %s", name)
        benchmark = BENCHMARKS[name]
        results[name] = benchmark.compare(
            benchmark.prepare(Setting(task, model or benchmark.model, device, quick))
        )
    return results


def _measure_memory(setting: Setting, pairs: int) -> float:
    """Peak memory belongs to a process, so each sweep gets a fresh one."""
    log.info("Measuring memory on %d pairs", pairs)
    command = [sys.executable, "-m", __name__, json.dumps(asdict(setting)), str(pairs)]
    return float(subprocess.check_output(command))


def read_peak_gb() -> float:
    """Return this process's peak resident memory, libraries and weights included."""
    if sys.platform == "linux":
        # getrusage would start from the peak of the parent process.
        peak = int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0]) * 1024
    elif sys.platform == "win32":
        import psutil

        peak = psutil.Process().memory_info().peak_wset
    else:
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e9


if __name__ == "__main__":
    alone, count = Setting(**json.loads(sys.argv[1])), int(sys.argv[2])
    _sweep_heads(alone.model, (alone.pairs * count)[:count])
    print(read_peak_gb())
