"""Circuit scores must see what single patches cannot, and must not be gamed."""

from pathlib import Path

import planted
import pytest
import tiny

import truepatch

OVERSHOOTING = """
import torch
from truepatch import Claim, method

@method
def overshooting(subject):
    logits = subject.gates(0.0).requires_grad_()
    optimiser = torch.optim.SGD([logits], lr=1.0)
    with torch.enable_grad():
        for _ in range(10):
            optimiser.zero_grad()
            (-subject.metric(1 - logits.sigmoid(), base="clean").mean()).backward()
            optimiser.step()
    return Claim(scores=logits.detach().sigmoid())
"""


def study_of(motif):
    planted.motif_model(motif).save_pretrained("planted")
    tiny.word_tokenizer().save_pretrained("planted")
    tiny.write_pairs(Path("pairs.jsonl"), planted.pairs(32, both_ways=False))
    return {"task": "pairs.jsonl", "model": "planted"}


def score_the_truth(motif, study):
    sites = truepatch.oracle(**study)["sites"]
    circuit = planted.MOTIFS[motif]
    scores = {site: len(circuit) - circuit.index(site) if site in circuit else 0 for site in sites}
    return truepatch.score(truepatch.Claim(scores, circuit), **study, name="truth", measure=True)["scores"]


@pytest.mark.parametrize("motif", ["and", "or", "backup"])
def test_the_true_circuit_beats_the_single_site_ranking(motif):
    study = study_of(motif)
    truth, single = score_the_truth(motif, study), truepatch.run("activation-patching", **study)["scores"]
    assert truth["circuit"]["set"]["sufficiency"]["value"] == pytest.approx(0.94, abs=0.01)
    assert truth["circuit"]["faithfulness"]["value"] > single["circuit"]["faithfulness"]["value"] + 0.1
    assert truth["faithfulness"]["value"] < single["faithfulness"]["value"]
    assert [row["method"] for row in truepatch.leaderboard(**study) if row["circuit"]["rank"] == 1] == [
        "truth"
    ]


def test_a_ranking_trained_to_overshoot_has_a_cpr_above_the_models_and_does_not_lead():
    study = study_of("negative")
    Path("mine.py").write_text(OVERSHOOTING)
    for method in ("mine.py", "activation-patching"):
        truepatch.verify(truepatch.run(method, **study), model="planted")
    honest, overshooting = truepatch.leaderboard(**study, sort="circuit F")
    assert (overshooting["method"], overshooting["circuit"]["rank"]) == ("overshooting", 2)
    assert overshooting["verified"]["cpr"]["value"] > 1.5
    assert (
        overshooting["circuit"]["faithfulness"]["value"]
        < 0.2
        < 0.9
        < honest["circuit"]["faithfulness"]["value"]
    )


def test_a_claim_with_every_sign_turned_is_flagged(cli, ioi_oracle):
    effects = ioi_oracle.explain.effects()
    for name, scores in (("right", effects), ("turned", -effects), ("unsigned", abs(effects))):
        truepatch.score(scores, "ioi", name=name)
    rows = [row for row in truepatch.leaderboard(task="ioi") if row["origin"] == "handed-in"]
    assert {row["method"]: row["wrong_signs"] for row in rows} == {
        "right": False,
        "turned": True,
        "unsigned": False,
    }
    assert "turned: most of its signs are wrong" in " ".join(cli("leaderboard", task="ioi").out.split())
