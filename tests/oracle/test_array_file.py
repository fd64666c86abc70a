import json
from pathlib import Path

import numpy as np
import pytest

import truepatch
from truepatch import TruepatchError
from truepatch.records.store import COMMITTED
from truepatch.repro.committed.rescore import rescore


@pytest.fixture
def effects(ioi_oracle):
    return ioi_oracle.explain.effects()


def test_arrays_give_the_record_that_a_list_does(effects, ioi_oracle):
    np.save("a.npy", effects)
    np.savez("b.npz", anything=effects)
    np.savez_compressed("c.npz", scores=effects[::-1], sites=ioi_oracle.sites[::-1], other=[1])
    expected = truepatch.score(effects.tolist(), "ioi", measure=False)["claims"]
    assert [
        truepatch.score(name, "ioi", measure=False)["claims"] for name in ("a.npy", "b.npz", "c.npz")
    ] == [expected] * 3


def test_layers_by_heads_is_scored_on_heads_alone_and_marked(effects, ioi_oracle, cli):
    np.save("heads.npy", effects.reshape(12, 13)[:, :12])
    record = truepatch.score("heads.npy", "ioi", measure=False)
    assert record["scores"]["faithfulness_heads"]["value"] == pytest.approx(1)
    assert record["scores"]["faithfulness"] is record["scores"]["sufficiency"] is None
    assert "heads (heads only)" in cli("leaderboard", task="ioi").out
    (path,) = Path("results").rglob("heads-*.json")
    rescore(path, ioi_oracle)
    assert truepatch.score(path, "ioi", name="again", measure=False)["scores"] == record["scores"]


def test_a_record_is_scored_against_another_oracle():
    (path,) = COMMITTED.glob("gpt2/ioi/nodes/attribution-patching-*.json")
    stored = json.loads(path.read_text())
    assert (
        truepatch.score(path, "ioi", measure=False)["scores"]["faithfulness"]["value"]
        == stored["scores"]["faithfulness"]["value"]
    )
    assert (
        truepatch.score(path, "ioi-abc", measure=False)["claims"][0]["scores"]
        == stored["claims"][0]["scores"]
    )
    with pytest.raises(TruepatchError, match="these scores are for gpt2"):
        truepatch.score(path, "agr_sv_num_pp", model="pythia-160m")


def huge_header(path):
    with path.open("wb") as stream:
        np.lib.format.write_array_header_1_0(
            stream, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        )


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("x.npy", lambda path: np.save(path, np.array([{}])), "pickled objects"),
        ("x.npy", lambda path: np.save(path, np.ones(156, complex)), "not real numbers"),
        ("x.npy", lambda path: np.save(path, np.ones((12, 11))), r"shape \(12, 11\)"),
        ("x.npy", lambda path: path.write_text("a0.h0,1"), "not numpy's format"),
        ("x.npy", huge_header, "past the limit"),
        ("x.npz", lambda path: np.savez(path, a=[1], b=[2]), "has the arrays a, b"),
        ("x.npz", lambda path: np.savez(path, scores=[1, 2], sites=["m0"]), "do not match"),
    ],
)
def test_a_bad_array_gets_its_cause(name, write, message):
    write(Path(name))
    with pytest.raises(TruepatchError, match=message):
        truepatch.score(name, "ioi", measure=False)
