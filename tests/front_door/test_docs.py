"""The manual's code runs, and its figures are the records'."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import truepatch
from truepatch.api.arguments import documented_arguments
from truepatch.methods.parts.hypothesis_file import as_hypothesis, read_document
from truepatch.records.tracks.nodes import node_sites
from truepatch.repro.maintenance import api_reference, manual
from truepatch.repro.suites.suite_file import read_suites
from truepatch.tasks.catalog import Catalog

PUBLIC = api_reference.public_api()
PAGE = (
    "Text.\n\n<!-- table: sums -->\n| a | b |\n|---|--:|\n| stale | 0 |\n| rows | 0 |\n\n| typed |\n|---|\n"
)


def python_blocks(path):
    return re.findall(r"```python\n(.*?)```", path.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/guides/write-a-method.md"])
def test_the_example_method_runs(checkout, study, cli, page):
    Path("mine.py").write_text(python_blocks(checkout / page)[0])
    finished = cli("run", "./mine.py", "--json", **study)
    assert (finished.code, finished.json["status"]) == (0, "ok")
    assert finished.json["scores"]["faithfulness"]["value"] > 0.5


def test_the_readmes_method_is_short(checkout):
    assert len(python_blocks(checkout / "README.md")[0].splitlines()) < 15


def test_make_manual_would_change_nothing(checkout):
    truepatch.score(range(156), "ioi", name="acdc", measure=False)  # a record in ./results must not count
    assert list(manual.outdated_pages(checkout)) == [], "Run `make manual`."


def test_make_manual_rewrites_only_the_marked_rows(monkeypatch, tmp_path):
    monkeypatch.setattr(manual, "TABLES", {"sums": lambda: [("one", "1")]})
    Path("README.md").write_text(PAGE)
    assert manual.update(tmp_path) == [tmp_path / "README.md", tmp_path / "docs/reference/api.md"]
    assert Path("README.md").read_text() == PAGE.replace("| stale | 0 |\n| rows | 0 |", "| one | 1 |")
    assert manual.update(tmp_path) == []


@pytest.mark.parametrize(
    ("page", "tables", "message"),
    [
        (PAGE, {}, "no function gives the table sums"),
        (PAGE, {"sums": list, "spare": list}, "No page has the table spare"),
        (PAGE, {"sums": list}, "has no rows"),
        (PAGE, {"sums": lambda: [("one",)]}, "do not fit the 2 columns"),
        ("<!-- table: sums -->\n\nText.\n", {"sums": lambda: [("one",)]}, "do not fit the 0 columns"),
    ],
)
def test_a_marker_and_its_table_must_match(page, tables, message):
    with pytest.raises(truepatch.TruepatchError, match=message):
        manual.with_tables({Path("page.md"): page}, tables)


def test_the_reference_has_the_whole_api(checkout):
    headings = set(
        re.findall(r"^### `(.*)`", (checkout / "docs/reference/api.md").read_text(), flags=re.MULTILINE)
    )
    assert headings >= {*truepatch.__all__, "list", "repro.suite", "Subject.gap"} - {"__version__", "repro"}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_argument_is_explained(name):
    assert inspect.getdoc(PUBLIC[name])
    explained = [key for key, text in documented_arguments(PUBLIC[name]).items() if text]
    assert explained == [
        parameter.name for parameter in api_reference.parameters_of(name, PUBLIC[name]) or []
    ]


def check_calls(example):
    for call in (node for node in ast.walk(ast.parse(example)) if isinstance(node, ast.Call)):
        if called := re.fullmatch(r"(truepatch|subject)\.([\w.]+)", ast.unparse(call.func)):
            name = called[2] if called[1] == "truepatch" else f"Subject.{called[2]}"
            if (parameters := api_reference.parameters_of(name, PUBLIC[name])) is not None:
                inspect.Signature(parameters).bind(*call.args, **{given.arg: 0 for given in call.keywords})


@pytest.mark.parametrize("name", PUBLIC)
def test_every_verb_and_class_has_an_example_that_fits_the_signatures(name):
    example = api_reference.example_of(PUBLIC[name])
    # Subject's example serves its members, and users only catch the error.
    assert example or name.startswith("Subject.") or name == "TruepatchError"
    check_calls(example)


@pytest.mark.parametrize(
    "example",
    ["truepatch.run('acdc')", "truepatch.repro.check(sed=1)", "truepatch.rum()", "subject.gates(0, 1)"],
)
def test_a_wrong_example_is_caught(example):
    with pytest.raises((TypeError, KeyError)):
        check_calls(example)


@pytest.mark.parametrize("page", ["architecture", "index"])
def test_the_files_and_targets_that_contributors_are_sent_to_exist(checkout, page):
    text = (checkout / f"docs/contributing/{page}.md").read_text()
    paths = re.findall(r"`((?:truepatch|tasks|oracle|methods|records|compare|repro|tests)/[a-z_/.]*)`", text)
    assert paths
    assert [path for path in paths if not (checkout / path).exists()] == []
    targets = re.findall(r"^([\w-]+):", (checkout / "Makefile").read_text(), flags=re.MULTILINE)
    assert set(re.findall(r"`make ([\w-]+)`", text)) <= set(targets)


def test_the_example_hypothesis_is_one(checkout):
    (text,) = re.findall(
        r"```json\n(.*?)```", (checkout / "docs/reference/methods.md").read_text(), flags=re.DOTALL
    )
    Path("h.json").write_text(text)
    hypothesis = as_hypothesis(read_document(Path("h.json")), node_sites(12, 12), Path("h.json"))
    assert hypothesis.nodes["name mover"].inputs == {"q": ("S-inhibition",)}


def test_the_example_pairs_and_suite_are_read(checkout):
    for page, name in (("own-pairs", "pairs.csv"), ("suites", "suite.toml")):
        text = (checkout / f"docs/guides/{page}.md").read_text()
        Path(name).write_text(re.findall(rf"```{Path(name).suffix[1:]}\n(.*?)```", text, flags=re.DOTALL)[0])
    assert [pair.answer for pair in Catalog().find("pairs.csv")[0].pairs] == ["8", "8"]
    jobs = read_suites(Path("suite.toml"))["suite"]
    assert [job.track.name for job in jobs] == 4 * [
        *["nodes"] * 6,
        *["residual"] * 2,
    ]


def test_the_example_experiment_runs(checkout):
    exec(python_blocks(checkout / "docs/guides/patch.md")[0])
    assert Path("effects.png").exists()


def test_the_readmes_links_lead_somewhere(checkout):
    """`make site` checks the manual's own."""
    for page in (checkout / "README.md", checkout / "CHANGELOG.md"):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), flags=re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], (
                    f"{page.name}: {anchor}"
                )


def test_the_manual_lists_every_method(checkout):
    named = re.findall("`(.*?)`", (checkout / "docs/reference/methods.md").read_text())
    assert {entry["name"] for entry in truepatch.list("methods")} <= {*named}


def test_the_example_direction_method_runs(checkout, gym, cli):
    Path("mine.py").write_text(python_blocks(checkout / "docs/guides/directions.md")[0])
    assert cli("run", "./mine.py", "--json", **gym).json["arrays"]["shapes"]["directions"] == [12, 2, 32]
