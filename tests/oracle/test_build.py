import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import brute_force
import numpy as np
import pytest
import tiny
import torch

import truepatch
from truepatch import TruepatchError
from truepatch.oracle.store import load_oracle

# Builds the study's oracle, and sends itself a signal when the second checkpoint is about to be written.
INTERRUPTED = """
import os, signal, sys
from truepatch.cli import main
from truepatch.oracle.measure import build

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore it
write, written = build.write_atomically, []
def write_then_die(path, content):
    if written:
        os.kill(os.getpid(), int(sys.argv[1]))
    written.append(write(path, content))
build.write_atomically = write_then_die
main(["oracle", "--task", "pairs.jsonl", "--model", "tiny", "--out", "again"])
"""


def oracle_folder(out="results"):
    (folder,) = Path(out).glob("oracles/*/*/nodes")
    return folder


def test_stored_values_match_brute_force(study):
    oracle, reference = load_oracle(oracle_folder()), tiny.hf_model("gpt2").double()
    for patches, pairs, gates in (
        (oracle.explain, oracle.splits.explain, torch.eye(15)),
        (oracle.heldout, oracle.splits.heldout, torch.eye(15)),
        (oracle.joint, oracle.splits.heldout, torch.from_numpy(oracle.bank[:8])),
    ):
        expected = brute_force.effects(reference, pairs, gates)
        np.testing.assert_allclose(patches.effects()[: len(gates)], expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_an_interrupted_build_resumes(study, stop):
    died = subprocess.run([sys.executable, "-c", INTERRUPTED, str(int(stop))], capture_output=True, text=True)
    assert died.returncode in (130, -signal.SIGKILL)
    assert "Traceback" not in died.stderr
    with pytest.raises(TruepatchError, match="no nodes oracle"):
        truepatch.pairs(**study, out="again")

    (checkpoint,) = Path("again").rglob("*.npy")
    saved = checkpoint.read_bytes()
    shutil.copytree("again", "marked")
    np.save(next(Path("marked").rglob("*.npy")), np.load(checkpoint) + np.float32(1))
    checkpoint.write_bytes(saved)
    for out in ("again", "marked"):
        truepatch.oracle(**study, out=out)
    whole, resumed, marked = (load_oracle(oracle_folder(out)) for out in ("results", "again", "marked"))
    np.testing.assert_allclose(resumed.explain.patched, whole.explain.patched, atol=1e-6)
    assert (
        np.isclose(marked.explain.clean, whole.explain.clean + 1, atol=1e-5).sum() == 8
    )  # it was not redone
    assert not list(Path("again").rglob("*.partial"))


@pytest.mark.parametrize("name", ["manifest.json", "pairs.json.gz", "values.npz"])
def test_an_edited_oracle_is_refused_until_rebuilt(study, cli, name):
    path = oracle_folder() / name
    content = path.read_bytes()
    path.write_bytes(
        content.replace(b'"dropped": 0', b'"dropped": 1') if name == "manifest.json" else content + b"0"
    )
    for finished in (cli("pairs", **study), cli("validate", "results")):
        assert finished.code == 1
        assert f"{name}: edited or damaged" in finished.err
    assert cli("oracle", "--force", **study).code == cli("validate", "results").code == 0


def test_rebuilding_at_another_commit_gives_the_same_oracle(study, monkeypatch):
    truepatch.oracle(**study, force=True)
    before = load_oracle(oracle_folder())
    monkeypatch.setattr("truepatch.base.provenance.commit", lambda: "another")
    assert truepatch.oracle(**study, force=True)["commit"] == "another"
    assert load_oracle(oracle_folder()).sha256 == before.sha256


def test_a_newer_format_is_refused_by_name(study):
    path = oracle_folder() / "manifest.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99}))
    with pytest.raises(TruepatchError, match="format_version 99"):
        truepatch.pairs(**study)


def test_an_edited_file_of_pairs_does_not_find_the_old_oracle(study):
    tiny.write_pairs(Path("pairs.jsonl"), tiny.random_pairs(24, seed=1))
    with pytest.raises(TruepatchError, match="no nodes oracle"):
        truepatch.pairs(**study)


def test_a_gap_of_zero_is_refused_with_its_size(study):
    (pair,) = tiny.random_pairs(1)
    opposite = type(pair)(
        clean=pair.clean, corrupt=pair.corrupt, answer=pair.distractor, distractor=pair.answer
    )
    tiny.write_pairs(Path("pairs.jsonl"), [pair, opposite])
    with pytest.raises(TruepatchError, match=r"is -?0\.0000, too small to divide by"):
        truepatch.patch(**study)


def test_patch_matches_brute_force(study, cli, tiny_model):
    pairs = tiny_model("gpt2").tokenizer.tokenize_all(tiny.random_pairs(24))
    gates = torch.eye(15)[[4, 7]]
    expected = brute_force.effects(tiny.hf_model("gpt2").double(), pairs, torch.vstack([gates, gates.sum(0)]))
    result = cli("patch", "--json", sites="m0, L1H2", **study).json
    assert (result["pairs"], list(result["effects"])) == (24, ["m0", "a1.h2"])
    assert [*result["effects"].values(), result["joint"]] == pytest.approx(expected.tolist(), abs=1e-4)
    assert f"joint  {expected[2]:+.4f}" in cli("patch", sites="m0,a1.h2", **study).out
    assert "a9.h9: not among the model's 15 sites" in cli("patch", sites="a9.h9", **study).err
