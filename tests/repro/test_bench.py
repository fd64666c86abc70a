from pathlib import Path

import pytest
import tiny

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
