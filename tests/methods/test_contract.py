"""What every built-in method must do."""

import dataclasses
import functools
import math
from pathlib import Path

import golden
import numpy as np
import pytest
import tiny

import truepatch
from truepatch.methods.harness.discovery import built_in_methods, built_ins, find_method
from truepatch.oracle.engine.fast import layers
from truepatch.oracle.engine.shared.cost import FlopCounter
from truepatch.oracle.engine.tracks import track_sites
from truepatch.records.store import COMMITTED, read_record
from truepatch.records.tracks import TRACKS

FILES = {file.method.name: file for file in built_in_methods()}
CASES = [(name, *case) for name, file in FILES.items() for case in golden.cases(file)]
FIRSTS = [(name, track, family) for name, track, family in CASES if family == golden.families(track)[0]]
"""Each method on each track, on one family."""
MARKED = [pytest.param(*case, marks=() if case in FIRSTS else pytest.mark.slow) for case in CASES]
NEVER_RUN_THE_MODEL = {"random", "layer-prior", "whole-state"}
SKIPPED = {
    "published-ioi-circuit": "it is about gpt2",
    "viper": "it needs a policy",
    **{
        (name, "qwen2-hooks"): "it needs a model that the fast path serves"
        for name in ("atp-star", "atp-star-published", "gim")
    },
}


@functools.cache
def outcome_of(name, track, family):
    return golden.run(FILES[name], track, family, counter=golden.NoCounter)


class UntilCharged(FlopCounter):
    def __torch_dispatch__(self, *arguments, **options):
        if self.flops:
            raise truepatch.Skip("it has been charged")
        return super().__torch_dispatch__(*arguments, **options)


@pytest.mark.parametrize(("name", "track", "family"), MARKED)
def test_gives_a_finite_claim_and_is_charged_for_it(name, track, family):
    outcome = outcome_of(name, track, family)
    if reason := SKIPPED.get(name) or SKIPPED.get((name, family)):
        assert (outcome.status, outcome.reason[: len(reason)]) == ("skipped", reason)
        return
    assert outcome.status == "ok", outcome.reason
    sites = track_sites(tiny.model(family), TRACKS[track], golden.splits_of(name, track, family).explain)
    for claim in outcome.claims:
        values = claim.circuit if claim.scores is None else claim.scores
        assert len(values) == len(sites)
        assert all(map(math.isfinite, values))
    is_free = name in NEVER_RUN_THE_MODEL
    counted = golden.run(FILES[name], track, family, counter=UntilCharged)
    assert counted.cost["flops"] == 0 if is_free else counted.reason == "it has been charged"
    assert (outcome.cost["forward_passes_per_pair"] == 0) == (is_free or name == "connectomics")


@pytest.mark.parametrize(("name", "track", "family"), MARKED)
def test_makes_the_claim_of_its_version(name, track, family):
    stored = golden.read(FILES[name])
    assert stored["version"] == FILES[name].method.version, "Run `make golden`."
    changed = golden.differences(
        golden.output_of(outcome_of(name, track, family)), stored["claims"][f"{track}/{family}"]
    )
    assert not changed, "Its output has changed. If that is meant, raise its version and run `make golden`."


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "track", "family"), FIRSTS)
def test_repeats_its_claim_and_its_cost_exactly(name, track, family):
    first, second = (golden.run(FILES[name], track, family) for _ in range(2))
    np.testing.assert_equal([vars(claim) for claim in first.claims], [vars(claim) for claim in second.claims])
    assert (first.cost or {}).get("flops") == (second.cost or {}).get("flops")


def test_the_published_circuit_is_that_of_its_committed_record(ioi_oracle):
    """It runs on no tiny model, so its committed record is its golden claim."""
    file = FILES["published-ioi-circuit"]
    model = tiny.wrap(
        tiny.hf_model("gpt2", num_hidden_layers=12, num_attention_heads=12, hidden_size=12), "gpt2"
    )
    subject = truepatch.Subject(model, ioi_oracle.splits.explain[:1], (), np.random.default_rng(0))
    stored = [
        record
        for path in COMMITTED.glob("gpt2/ioi/nodes/published-*.json")
        if (record := read_record(path))["method"]["source_sha256"] == file.source_sha256
    ]
    assert len(stored) == 2
    for record in stored:
        claim = file.method(subject, **record["method"]["parameters"])
        assert [site.name for site in claim.circuit] == record["claims"][0]["circuit"]


def test_a_change_in_the_engine_alone_is_noticed(monkeypatch):
    file, rotated = FILES["attribution-patching"], layers._rotated
    expected = golden.read(file)["claims"]["nodes/llama"]
    assert not golden.differences(golden.output_of(golden.run(file, "nodes", "llama")), expected)
    monkeypatch.setattr(layers, "_rotated", lambda x, cos, sin: rotated(x, cos, 1.02 * sin))
    assert golden.differences(golden.output_of(golden.run(file, "nodes", "llama")), expected) == ["scores_0"]


def test_make_golden_changes_a_claim_only_with_its_version(monkeypatch, tmp_path):
    monkeypatch.setattr(golden, "FOLDER", tmp_path)
    file = FILES["layer-prior"]
    golden.update(file)
    first = golden.read(file)
    edited = dataclasses.replace(file.method, function=FILES["whole-state"].method.function)
    golden.update(dataclasses.replace(file, method=edited))
    assert golden.read(file) == first
    golden.update(dataclasses.replace(file, method=dataclasses.replace(edited, version=first["version"] + 1)))
    assert golden.read(file)["claims"] != first["claims"]


def test_every_golden_file_is_a_methods():
    assert {path.stem for path in golden.FOLDER.iterdir()} == FILES.keys()


@pytest.mark.parametrize("declared", built_ins(), ids=lambda declared: declared.name)
def test_is_a_described_script_that_can_be_listed_without_running_it(declared):
    file = FILES[declared.name]
    assert file.summary == declared.docstring.partition("\n")[0] != ""
    assert declared.text.endswith('if __name__ == "__main__":\n    run_as_script(__file__)\n')
    for key in ("version", "family", "tracks", "defaults"):
        assert getattr(declared, key) == getattr(file.method, key)
    assert declared.identity == file.source_sha256


def test_a_built_in_file_is_known_by_its_version_and_an_edited_copy_by_its_text(monkeypatch, tmp_path):
    original = FILES["whole-state"]
    text, version = original.path.read_text(), original.method.version

    def identity(new_text):
        Path("whole_state.py").write_text(new_text)
        return find_method("./whole_state.py").source_sha256

    assert identity(text) == original.source_sha256
    assert identity(text.replace("@method(", '@method(suites=("nodes",),')) != original.source_sha256
    assert len({original.source_sha256, identity(text + "# one\n"), identity(text + "# two\n")}) == 3
    monkeypatch.setattr("truepatch.methods.harness.discovery._FOLDER", tmp_path.resolve())
    assert identity(text + "# one\n") == original.source_sha256
    assert identity(text.replace("@method(", f"@method(version={version + 1}, ")) != original.source_sha256
