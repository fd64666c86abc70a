"""The page, in Chromium."""

import shutil
from pathlib import Path

import pytest
import tiny
from playwright.sync_api import expect, sync_playwright

import truepatch

pytestmark = pytest.mark.slow

HOSTILE = "</script><img src=x onerror=alert(1)> {{DATA}} & \"'"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a file. An error, a dialog or a request for anything else fails the test."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda own: own.is_navigation_request() or faults.append(own.url))

    def go(path, fragment=""):
        page.goto(Path(path).resolve().as_uri() + fragment)
        return page

    yield go
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    truepatch.score(range(156), "ioi", name=HOSTILE, out=folder)
    truepatch.paper(task="ioi", out=folder)
    return folder / "index.html"


def column(page, heading):
    index = page.locator("thead th").all_inner_texts().index(heading)
    return page.locator(f"tbody td:nth-child({index + 1})").all_inner_texts()


def test_columns_sort_from_the_keyboard_with_na_last(visit, index):
    page = visit(index)
    page.get_by_role("button", name="site F", exact=True).focus()
    for key, falls in (("Enter", True), ("Space", False)):
        page.keyboard.press(key)
        cells = column(page, "site F")
        values = [float(cell.split()[0]) for cell in cells if cell != "n/a"]
        assert values == sorted(values, reverse=falls)
        assert cells[-1] == "n/a"


def test_the_filters_keep_the_rows_of_the_api(visit, index):
    page = visit(index)
    page.get_by_label("Family").select_option("control")
    assert column(page, "method") == [
        f"{row['label']} [control]" for row in truepatch.leaderboard(task="ioi", family="control")
    ]
    page.get_by_label("Method", exact=True).fill(" RAND")
    assert column(page, "method") == ["random [control]"]


def test_a_hostile_name_is_text_and_its_row_is_highlighted(visit, index):
    page = visit(index)
    expect(page.locator("tr.own a")).to_have_text(f"{HOSTILE} †‡")
    page.locator("tr.own a").click()
    expect(page.locator("h1")).to_have_text(HOSTILE)
    assert page.locator("img").count() == 0


def test_a_methods_page_has_its_citation_source_scores_and_map(visit, index, checkout):
    page = visit(index, "#methods")
    page.get_by_role("link", name="attribution-patching", exact=True).press("Enter")
    expect(page.locator("dl")).to_contain_text("Syed")
    source = (checkout / "methods/attribution_patching.py").read_text()
    assert page.locator("details pre").text_content() == source
    assert column(page, "site F")[0].startswith("0.79")
    assert page.get_by_role("grid").count() == 2


def test_the_explorer_gives_claimed_and_exact_effects_by_pointer_and_by_key(visit, index, ioi_oracle):
    exact = dict(zip(ioi_oracle.sites, ioi_oracle.explain.effects(), strict=True))
    page = visit(index, "#explorer")
    labels = page.get_by_label("Claim", exact=True).locator("option").all_text_contents()
    page.get_by_label("Claim", exact=True).select_option(label=next(own for own in labels if HOSTILE in own))

    def shows(site):
        expect(page.get_by_role("status")).to_contain_text(f"{site}: claimed {ioi_oracle.sites.index(site)} ")
        expect(page.get_by_role("status")).to_contain_text(f"exact {exact[site]:.3g} ")

    page.locator('[data-site="a9.h9"]').first.hover()
    shows("a9.h9")
    page.mouse.move(0, 0)
    page.get_by_label("Claim", exact=True).focus()
    for key in ("Tab", "ArrowUp", "ArrowLeft", "ArrowDown", *["ArrowRight"] * 20):
        page.keyboard.press(key)
    shows("m0")


def test_every_figure_loads(visit, index):
    widths = (
        visit(index, "#figures")
        .locator("img")
        .evaluate_all("images => Promise.all(images.map(own => own.decode().then(() => own.naturalWidth)))")
    )
    assert len(widths) == len([*index.parent.glob("figures/*.png")]) > 5


@pytest.mark.parametrize("options", [{}, {"by": "position"}, {"track": "edges"}, {"track": "residual"}])
def test_patch_writes_the_same_view(visit, study, cli, options):
    effects = cli("patch", "--json", html="view.html", **study, **options).json["effects"]
    site = max(effects, key=lambda key: abs(effects[key]))
    page = visit("view.html")
    page.locator(f'[data-site="{site}"]').hover()
    assert page.get_by_role("status").inner_text() == f"{site}: exact {effects[site]:.3g} (rank 1)"


def test_analyze_writes_the_same_view_and_replaces_nothing_unasked(visit, study, cli, tiny_model):
    pairs = tiny.pairs_with_a_gap(tiny_model("gpt2"), 12)
    runs = (
        {"prompt": own.clean, "corrupt": own.corrupt, "correct": own.answer, "incorrect": own.distractor}
        | {"model": "tiny", "html": "view.html"}
        for own in pairs
    )
    flags = next(
        own
        for own in runs
        if (run := cli("analyze", "--json", "--force", **own)).code == 0 and run.json["heads"]
    )
    assert "--force" in cli("analyze", **flags).err
    head = truepatch.analyze(**flags, force=True)["heads"][0]
    page = visit("view.html")
    page.locator(f'[data-site="{head["name"]}"]').first.hover()
    for text in (f"claimed {head['estimate']:.3g} ", f"exact {head['exact']:.3g} ", "in the circuit"):
        expect(page.get_by_role("status")).to_contain_text(text)
