"""Files of every released format, kept as they were written. Add to them; never edit them."""

import json
import shutil
from pathlib import Path

import pytest

import truepatch

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize("folder", sorted(RELEASED.iterdir()), ids=lambda folder: folder.name)
def test_still_opens_ranks_and_scores(folder):
    shutil.copytree(folder, "results")
    assert [report["valid"] for report in truepatch.validate("results")] == [True, True]
    (path,) = Path("results/records").rglob("*.json")
    stored = json.loads(path.read_text())
    assert stored["oracle"]["sha256"] in [row["oracle"] for row in truepatch.leaderboard(task="capital")]
    again = truepatch.score(stored["claims"][0]["scores"], "capital")
    assert again["oracle"]["sha256"] == stored["oracle"]["sha256"]
    assert again["oracle"]["effects"] == pytest.approx(stored["oracle"]["effects"], abs=1e-8)
