"""The manual's code runs, and its figures are the records'."""

import re
from pathlib import Path

import pytest

import truepatch


def python_blocks(path):
    return re.findall(r"```python\n(.*?)```", path.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/methods.md"])
def test_the_example_method_runs(checkout, study, cli, page):
    Path("mine.py").write_text(python_blocks(checkout / page)[0])
    finished = cli("run", "./mine.py", "--json", **study)
    assert (finished.code, finished.json["status"]) == (0, "ok")
    assert finished.json["scores"]["faithfulness"]["value"] > 0.5


def test_the_readmes_method_is_short(checkout):
    assert len(python_blocks(checkout / "README.md")[0].splitlines()) < 15


def test_the_readmes_table_is_the_records(checkout):
    readme, scores = (checkout / "README.md").read_text(), {}
    for task in ("ioi", "ioi-abc", "capital"):
        for row in truepatch.leaderboard(task=task, model="gpt2"):
            axes = (row[axis] for axis in ("faithfulness", "sufficiency", "minimality"))
            cell = " / ".join(f"{score['value']:z.2f}" if score else "n/a" for score in axes)
            scores.setdefault(row["method"], []).append(cell)
    for name, cells in scores.items():
        assert f"| `{name}` | {' | '.join(cells)} |" in readme


def test_links_lead_somewhere(checkout):
    for page in [checkout / "README.md", *checkout.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
