"""What a board does not take on a row's own word: that it is new, the best, or published."""

from pathlib import Path

import numpy as np
import pytest

import truepatch
from truepatch.records.tracks import TRACKS

WHERE = {"task": "planted", "model": "planted-1"}
BOASTS = """
from truepatch import Claim, method


@method(fidelity="published")
def boasts(subject):
    return Claim({scores})
"""


def own_row(name):
    return next(row for row in truepatch.leaderboard(**WHERE) if row["method"] == name)


@pytest.mark.parametrize("disguise", ["none", "cubed and negated", "ranks", "jitter", "tail"])
def test_a_copy_is_marked_whatever_its_scale(disguise):
    scores = np.array(truepatch.run("integrated-gradients", **WHERE, out="aside")["claims"][0]["scores"])
    rng, ranks = np.random.default_rng(0), abs(scores).argsort().argsort() + 1.0
    disguised = {
        "none": scores,
        "cubed and negated": -(scores**3),
        "ranks": ranks,
        "jitter": scores * rng.normal(1, 0.001, len(scores)),
        "tail": np.where(ranks > 20, ranks, rng.random(len(scores))),
    }
    truepatch.score(disguised[disguise], **WHERE, name="mine", measure=False)
    (copy,) = own_row("mine")["copies"]
    assert (copy["task"], copy["overlap"] >= 0.95) == ("planted", True)


def test_a_copy_says_so_in_every_table_and_another_claim_does_not(cli):
    scores = truepatch.run("attention-rollout", **WHERE, out="aside")["claims"][0]["scores"]
    truepatch.score(scores, **WHERE, name="mine")
    truepatch.score(np.random.default_rng(0).random(36), **WHERE, name="other")
    truepatch.run("attention-rollout", **WHERE)
    assert own_row("other")["copies"] == own_row("attention-rollout")["copies"] == []
    assert "mine: nearly a copy of attention-rollout on planted" in cli("leaderboard", **WHERE).out
    assert "mine †‡§: nearly a copy of attention-rollout" in cli("leaderboard", **WHERE, format="md").out


def test_a_free_winner_is_ranked_with_its_mark_but_is_called_neither_best_nor_published(cli):
    scores = truepatch.run("integrated-gradients", **WHERE, out="aside")["claims"][0]["scores"]
    Path("boasts.py").write_text(BOASTS.format(scores=scores))
    truepatch.run("boasts.py", **WHERE)
    row, text = own_row("boasts"), cli("leaderboard", **WHERE, format="md").out
    assert (row["cost"]["flops_per_pair"], row["fidelity"], bool(row["rank"])) == (0, "unconfirmed", True)
    (leaders,) = (line for line in text.splitlines() if "Best circuit F" in line)
    assert "boasts" not in leaders
    assert all("†" in line and "published" not in line for line in text.splitlines() if "boasts" in line)


@pytest.mark.parametrize("track", TRACKS)
def test_a_users_run_is_printed_on_every_track(cli, track):
    Path("mine.py").write_text(
        "from truepatch import Claim, method\n"
        f"@method(tracks=({track!r},))\n"
        "def mine(subject):\n"
        "    return Claim(scores=subject.gradient(subject.gates(0.5)))\n"
    )
    finished = cli("run", "mine.py", **WHERE)
    assert (finished.code, "local" in finished.out) == (0, True)
