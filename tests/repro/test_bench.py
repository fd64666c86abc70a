import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import tiny
import torch

from truepatch import repro
from truepatch.base.errors import TruepatchError
from truepatch.oracle.engine import peak
from truepatch.repro.benchmarks import timing, works
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.pair import Pair


@pytest.fixture(autouse=True)
def known_peak(monkeypatch):
    monkeypatch.setattr(timing, "measure_peak", lambda device: 50.0 * torch.get_num_threads())


@pytest.fixture
def even(study):
    pairs = [
        Pair(clean=f"ban {word} dip", corrupt="ban gal dip", answer=" fox", distractor=" gum")
        for word in tiny.WORDS[:3]
    ]
    tiny.write_pairs(Path("pairs.jsonl"), pairs)
    return study


@pytest.mark.slow
def test_every_head_is_timed_with_its_memory(even, cli):
    result = cli("repro", "bench", "--json", **even).json
    assert result["largest_difference"] < 1e-4
    assert (result["work"], result["peer"]["share_run"]) == ("12 heads, each alone, on 3 pairs", 1)
    assert result["peak_gb_by_pairs"].keys() == {"16", "64"}


def test_both_sides_of_each_benchmark_compute_the_same_numbers(even, cli, monkeypatch):
    threads = [1]
    small = {"num_hidden_layers": 2, "hidden_size": 56, "intermediate_size": 32, "vocab_size": 64}
    monkeypatch.setattr(works, "_QWEN", works._QWEN | small)
    monkeypatch.setattr(torch, "set_num_threads", threads.append)  # two would wait for a busy core
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads[-1])
    names = sorted(works.BENCHMARKS.keys() - {"das", "node-cores", "edge-circuits"})  # others run their code
    result = cli("repro", "bench", "--json", "--quick", only=",".join(names), **even).json
    for name in names:
        own = result if name == "heads" else result[name]
        assert own["largest_difference"] < (10 * own["tolerance"] if "screening" in name else 1e-4)
        assert own["share_of_peak"] == pytest.approx(own["gflop"] / own["seconds"] / own["peak_gflops"])
    assert result["qwen"]["work"].startswith("28 heads")
    assert result["screening"]["work"].startswith("262 edges")
    assert (result["edge-cores"]["gain_of_peak"], torch.get_num_threads()) == (2, 1)


def test_the_manual_names_every_benchmark(cli):
    assert all(name in repro.bench.__doc__ for name in works.BENCHMARKS)
    assert "Choose from: heads, node-circuits" in cli("repro", "bench", only="tails").err


def test_a_peer_is_charged_for_what_it_skips_and_must_agree(tiny_model, monkeypatch):
    monkeypatch.setattr(timing, "measure_time", lambda function, device: (2.0, function()))
    ours, sample = np.arange(8.0), np.s_[::4]
    work = timing.Work("counting", tiny_model("gpt2"), lambda: ours, "a loop", lambda: ours[sample], sample)
    assert timing.compare(work)["speedup"] == 4
    for wrong in (ours[sample] + 0.01, ours[sample] * np.nan):
        with pytest.raises(TruepatchError, match="truepatch and a loop differ"):
            timing.compare(replace(work, peer=wrong.copy))


def test_the_peak_is_that_of_the_fastest_route(monkeypatch):
    monkeypatch.undo()
    seconds = iter([3.0, 0.5, *[2.0] * 10])
    monkeypatch.setattr(peak, "measure_time", lambda function, device: (next(seconds), None))
    flops = 2 * 1024 * torch.get_num_threads() * 768 * 3072
    assert peak.measure_peak(torch.device("cpu")) == pytest.approx(flops / 0.5 / 1e9)


def test_pairs_that_the_peer_cannot_patch_are_refused(study, cli):
    assert "equal length" in cli("repro", "bench", "--quick", **study).err


def test_das_is_timed_beside_a_loop_that_finds_the_same_directions(gym, cli, monkeypatch):
    monkeypatch.setattr(works, "Catalog", lambda: Catalog(gym["templates"]))
    printed = cli("repro", "bench", "--quick", only="das", task=gym["task"], model=gym["model"]).out
    assert "tiny: DAS at 7 sites, for 10 steps" in printed
    assert float(printed.split()[-1]) < 1e-3


def test_peak_memory_is_read_on_windows_too(monkeypatch):
    assert works.read_peak_gb() >= 0.99 * psutil.Process().memory_info().rss / 1e9
    monkeypatch.setattr(works, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setitem(sys.modules, "resource", None)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(peak_wset=3e9))
    assert works.read_peak_gb() == 3
