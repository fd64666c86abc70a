import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import tiny

from truepatch.repro.benchmarks import heads, timing
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.pair import Pair


@pytest.mark.slow
def test_both_sides_of_the_benchmark_compute_the_same_effects(study, cli):
    pairs = [
        Pair(clean=f"ban {word} dip", corrupt="ban gal dip", answer=" fox", distractor=" gum")
        for word in tiny.WORDS[:10]
    ]
    tiny.write_pairs(Path("pairs.jsonl"), pairs)
    finished = cli("repro", "bench", "--json", **study)
    assert finished.json["largest_difference"] < 1e-4
    assert (finished.json["heads"], finished.json["pairs"], len(finished.json["speedups"])) == (12, 10, 2)
    assert finished.json["ten_times_the_pairs"].keys() == {"seconds_per_pair", "peak_gb"}


@pytest.mark.slow
def test_both_sides_of_the_edge_benchmark_compute_the_same_effects(study, cli):
    pair = Pair(clean="ban cet dip", corrupt="ban gal dip", answer=" fox", distractor=" gum")
    tiny.write_pairs(Path("pairs.jsonl"), [pair])
    result = cli("repro", "bench", "--json", only="edges", **study).json["edges"]
    assert result["edges"] == 256
    assert result["largest_difference"] < 1e-4


def test_pairs_that_the_peer_cannot_patch_are_refused(study, cli):
    assert "equal length" in cli("repro", "bench", **study).err


def test_das_is_timed_beside_a_loop_that_finds_the_same_directions(gym, cli, monkeypatch):
    monkeypatch.setattr("truepatch.repro.benchmarks.das.Catalog", lambda: Catalog(gym["templates"]))
    printed = cli("repro", "bench", "--quick", only="das", task=gym["task"], model=gym["model"]).out
    assert "DAS at 7 sites of tiny on agr_gender, 10 steps" in printed
    assert printed.endswith("directions: 1.0000\n")


def test_screened_edges_are_timed_beside_the_exact_sweep(study, cli):
    pair = Pair(clean="ban cet dip", corrupt="ban gal dip", answer=" fox", distractor=" gum")
    tiny.write_pairs(Path("pairs.jsonl"), [pair])
    result = cli("repro", "bench", "--json", only="screening", **study).json["screening"]
    assert result["edges"] == 262
    assert result["largest_difference"] < 10 * result["tolerance"]


def test_both_sides_agree_on_a_model_of_qwens_kind(study, cli, monkeypatch):
    small = {"num_hidden_layers": 2, "hidden_size": 56, "intermediate_size": 32, "vocab_size": 64}
    monkeypatch.setattr(heads, "_QWEN", heads._QWEN | small)
    pair = Pair(clean="ban cet dip", corrupt="ban gal dip", answer=" fox", distractor=" gum")
    tiny.write_pairs(Path("pairs.jsonl"), [pair])
    result = cli("repro", "bench", "--json", only="qwen", **study).json["qwen"]
    assert result["heads"] == 28
    assert result["largest_difference"] < 1e-3


def test_peak_memory_is_read_on_windows_too(monkeypatch):
    assert timing.peak_memory_gb() >= 0.99 * psutil.Process().memory_info().rss / 1e9
    monkeypatch.setattr(timing, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setitem(sys.modules, "resource", None)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(peak_wset=3e9))
    assert timing.peak_memory_gb() == 3
