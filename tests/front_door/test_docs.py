"""The manual's code runs, and its figures are the records'."""

import re
from pathlib import Path
from statistics import fmean

import pytest
import result_tables

import truepatch
from truepatch.methods.parts.hypothesis_file import as_hypothesis, read_document
from truepatch.oracle.core.sites import node_sites
from truepatch.repro.suites.suite_file import read_suite
from truepatch.tasks.catalog import Catalog


def python_blocks(path):
    return re.findall(r"```python\n(.*?)```", path.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/own-method.md"])
def test_the_example_method_runs(checkout, study, cli, page):
    Path("mine.py").write_text(python_blocks(checkout / page)[0])
    finished = cli("run", "./mine.py", "--json", **study)
    assert (finished.code, finished.json["status"]) == (0, "ok")
    assert finished.json["scores"]["faithfulness"]["value"] > 0.5


def test_the_readmes_method_is_short(checkout):
    assert len(python_blocks(checkout / "README.md")[0].splitlines()) < 15


@pytest.mark.parametrize(
    ("page", "table"), [(page, table) for page, own in result_tables.PAGES.items() for table in own]
)
def test_the_tables_are_the_records(checkout, page, table):
    lines = result_tables.PAGES[page][table]()
    assert lines
    assert "\n".join(lines) in (checkout / page).read_text()


def test_the_example_hypothesis_is_one(checkout):
    (text,) = re.findall(r"```json\n(.*?)```", (checkout / "docs/circuits.md").read_text(), flags=re.DOTALL)
    Path("h.json").write_text(text)
    hypothesis = as_hypothesis(read_document(Path("h.json")), node_sites(12, 12), Path("h.json"))
    assert hypothesis.nodes["name mover"].inputs == {"q": ("S-inhibition",)}


def test_the_example_pairs_and_suite_are_read(checkout):
    for page, name in (("own-pairs", "pairs.csv"), ("suites", "suite.toml")):
        text = (checkout / f"docs/{page}.md").read_text()
        Path(name).write_text(re.findall(rf"```{Path(name).suffix[1:]}\n(.*?)```", text, flags=re.DOTALL)[0])
    assert [pair.answer for pair in Catalog().find("pairs.csv")[0].pairs] == ["8", "8"]
    assert [entry.track for entry in read_suite(Path("suite.toml")).methods] == ["nodes", "nodes", "residual"]


def test_the_example_experiment_runs(checkout, study):
    exec(python_blocks(checkout / "docs/patching.md")[0].replace("pythia-70m", "tiny"))
    assert Path("effects.png").exists()


def test_links_lead_somewhere(checkout):
    for page in [checkout / "README.md", *checkout.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), flags=re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings], (
                    page.name
                )


def test_the_example_direction_method_runs(checkout, gym, cli):
    Path("mine.py").write_text(python_blocks(checkout / "docs/residual.md")[0])
    assert cli("run", "./mine.py", "--json", **gym).json["arrays"]["shapes"]["directions"] == [12, 2, 32]


def test_the_residual_pages_tables_are_the_records(checkout):
    page, rows = (checkout / "docs/residual.md").read_text(), truepatch.leaderboard(track="residual")
    on_causalgym = [row for row in rows if row["model"] == "pythia-70m" and row["log_odds"]]
    for name in {row["method"] for row in on_causalgym}:
        own = [row for row in on_causalgym if row["method"] == name]
        axes = ("log_odds", "selectivity", "accuracy", "faithfulness", "sufficiency", "minimality")
        log_odds, *others = (f"{fmean(row[axis]['value'] for row in own):z.2f}" for axis in axes)
        assert f"| `{name}` | {log_odds} / " in page
        assert (
            f"| `{name}` | {' | '.join(others)} | {sum(len(row['beyond_full_swap']) for row in own)} |"
            in page
        )
    for row in (row for row in rows if row["model"] == "gpt2" and row["faithfulness"]):
        cell = " / ".join(
            f"{row[axis]['value']:z.2f}" for axis in ("faithfulness", "sufficiency", "minimality")
        )
        assert re.search(rf"`{row['method']}` \|.* {cell}", page)
