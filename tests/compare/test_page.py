"""The page, in Chromium; and its main path in Firefox too."""

import io
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import tiny
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import truepatch
from truepatch.api.leaderboard import paper_of
from truepatch.api.selection import find_board
from truepatch.oracle import store
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.records.store import COMMITTED, read_record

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
        page.goto("about:blank")
        page.goto(Path(path).resolve().as_uri() + fragment)
        page.wait_for_selector("h1")
        return page

    yield go
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def index(tmp_path_factory, ioi_oracle):
    folder = tmp_path_factory.mktemp("page")
    truepatch.score(range(156), "ioi", name=HOSTILE, out=folder, measure=False)
    truepatch.score(np.arange(144.0).reshape(12, 12), "ioi", name="heads", out=folder, measure=False)
    truepatch.score(ioi_oracle.explain.effects() / 2, "ioi", name="half", out=folder, measure=False)
    truepatch.paper(task="ioi", out=folder)
    return folder / "index.html"


def page_of(folder, **filters):
    (folder / "index.html").write_text(paper_of(find_board([folder], **filters)).html())
    return folder / "index.html"


@pytest.fixture(scope="module")
def edges(tmp_path_factory):
    method = ["eap", "eap-ig-inputs", "acdc"]
    return page_of(tmp_path_factory.mktemp("edges"), task="ioi", track="edges", method=method)


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def column(scope, heading):
    scope = scope.locator("table.board").last
    index = scope.locator("thead button").all_text_contents().index(heading)
    return scope.locator(f"tbody td:nth-child({index + 1})").all_inner_texts()


def saved(page, title):
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Save {title}", exact=True).click()
    return Path(download.value.path()).read_bytes()


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    method = "acdc,ugs,causal-scrubbing,node-probe"
    return page_of(tmp_path_factory.mktemp("benchmark"), benchmark="nodes-1", method=method)


def test_it_opens_on_the_benchmark_and_a_row_there_opens_its_claim(visit, benchmark):
    page = visit(benchmark)
    rows = truepatch.leaderboard(benchmark="nodes-1", method="acdc,ugs,node-probe")
    assert [cell.split()[0] for cell in column(page, "score")] == [
        f"{row['score']['value']:.3f}" for row in rows
    ]
    expect(page.locator("th", has_text="GFLOP")).to_be_in_viewport(ratio=1)
    expect(page.get_by_label("Track")).to_contain_text("heads and MLPs")
    page.get_by_role("link", name="acdc [adapted]").click()
    expect(page.locator("h1")).to_have_text("Circuit explorer")
    expect(page.get_by_role("alert")).to_contain_text("a mean of 8 tasks. This is gpt2 / ioi / nodes")


@pytest.mark.parametrize("names", [("ugs", "acdc"), ("ugs", "node-probe")])
def test_two_rows_get_the_verdict_of_versus(visit, benchmark, names):
    (tested,) = truepatch.versus(*names)
    page = visit(benchmark)
    for name in reversed(names):
        page.locator("tr", has_text=f"{name} [").get_by_role("checkbox").check()
    page.get_by_role("link", name="Compare the two").click()
    expect(page.locator("h1")).to_have_text("Circuit explorer")
    (on_ioi,) = (one for one in tested["tasks"] if one["task"] == "ioi")
    texts = page.locator(".answer").all_inner_texts()
    for text, test in zip(texts, [tested["mean"], on_ioi], strict=True):
        lead, high = test["difference"]["value"], test["difference"]["ci"][1]
        better, worse = names if lead > 0 else names[::-1]
        how = "is ahead of" if test["p"] < 0.05 else "is not shown to differ from"
        assert f"{better} {how} {worse}" in text
        assert f"{abs(lead):.3f} ±{high - lead:.3f}" in text


def test_the_main_path_in_firefox(benchmark, tmp_path):
    from marionette_driver import By, Keys, Wait
    from marionette_driver.marionette import Marionette

    program = shutil.which("firefox-esr") or shutil.which("firefox")
    firefox = Marionette(bin=program, headless=True, port=0, gecko_log=str(tmp_path / "log"), workspace=".")

    def find(selector):
        return Wait(firefox, timeout=30).until(lambda _: firefox.find_elements(By.CSS_SELECTOR, selector))

    try:
        firefox.start_session()
        firefox.navigate(benchmark.as_uri())
        rows = truepatch.leaderboard(benchmark="nodes-1", method="acdc,ugs,node-probe")
        scores = [cell.text.split()[0] for cell in find("tbody td:nth-child(3)")]
        assert scores == [f"{row['score']['value']:.3f}" for row in rows]
        find("input[type=search]")[0].send_keys("a")
        find("input[type=search]")[0].send_keys("c")
        find("td.name a")[0].click()
        find('[data-site="a0.h0"]')[0].send_keys(Keys.ARROW_UP)
        assert find(".readout")[0].text.startswith("a1.h0: claimed")
        firefox.go_back()
        assert find("input[type=search]")[0].get_property("value") == "ac"
    finally:
        firefox.cleanup()


def test_columns_sort_from_the_keyboard_with_na_last(visit, index):
    page = visit(index, "#leaderboard?rows=all")
    page.get_by_role("button", name="site F", exact=True).focus()
    for key, falls in (("Enter", True), ("Space", False)):
        page.keyboard.press(key)
        cells = column(page, "site F")
        values = [float(cell.split()[0]) for cell in cells if cell != "n/a"]
        assert values == sorted(values, reverse=falls)
        assert cells[-1] == "n/a"


def test_the_filters_keep_the_rows_of_the_api(visit, index):
    page = visit(index, "#leaderboard?rows=all")
    page.get_by_label("Family").select_option("control")
    assert sorted(column(page, "method")) == sorted(
        f"{row['label']} [control]" for row in truepatch.leaderboard(task="ioi", family="control")
    )
    page.get_by_label("Method", exact=True).press_sequentially(" RAND")
    assert column(page, "method") == ["random [control]"]


def test_a_hostile_name_is_text_and_its_row_is_highlighted(visit, index):
    page = visit(index)
    own = page.locator("tr.own a", has_text="</script>")
    expect(own).to_have_text(f"{HOSTILE} †‡")
    own.click()
    expect(page.locator("h1")).to_have_text("Circuit explorer")
    page.reload()
    own.click()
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
    section(page, "Claimed").get_by_role("button").focus()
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
    result = cli("patch", "--json", html="view.html", **study, **options).json
    effects = result["effects"]
    site = max(effects, key=lambda key: abs(effects[key]))
    page = visit("view.html")
    page.locator(f'[data-site="{site}"]').hover()
    low, high = result["intervals"][site]
    assert (
        page.get_by_role("status").inner_text()
        == f"{site}: exact {effects[site]:.3g} (rank 1), from {low:.3g} to {high:.3g}"
    )
    assert ("effects are drawn" in page.inner_text("main")) == (
        page.locator("[data-site]").count() < len(effects)
    )


def test_patch_puts_layers_in_order_and_gives_the_joint_effect(visit, study):
    result = truepatch.patch(**study, sites="a2.h3,m0,a1.h1,a0.h2", html="view.html")
    page = visit("view.html")
    assert page.locator('.map th[scope="row"]').all_inner_texts() == ["2", "1", "0"]
    assert page.locator('.map th[scope="col"]').all_inner_texts() == ["1", "2", "3", "MLP"]
    expect(page.locator("main")).to_contain_text(f"All together: {result['joint']:.3g} (")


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


def test_edges_are_listed_and_drawn_with_their_signed_effects(visit, edges):
    oracle = store.load_oracle(store.COMMITTED / "gpt2/ioi/edges")
    (path,) = COMMITTED.glob("gpt2/ioi/edges/eap-??????????.json")
    values, exact = read_recorded(read_record(path)), oracle.explain.effects()
    top = np.argsort(-np.abs(values.claims[0].scores), kind="stable")[:40]
    missed = [index for index in np.argsort(-np.abs(exact)) if index not in top][:10]
    page = visit(edges, "#explorer?claim=eap")
    listed = section(page, "Its top edges")
    assert column(listed, "edge") == [oracle.sites[index] for index in top]
    assert [*map(float, column(listed, "exact"))] == pytest.approx(exact[top], rel=0.01, abs=1e-7)
    assert [*map(float, column(listed, "claimed"))] == pytest.approx(values.claims[0].scores[top], rel=0.01)
    assert exact[top].min() < 0
    assert column(section(page, "The largest that it missed"), "edge") == [oracle.sites[i] for i in missed]
    drawn = page.locator("path").evaluate_all("paths => paths.map(own => own.dataset.point)")
    assert set(drawn) == {oracle.sites[index] for index in [*top, *missed]}
    assert page.locator("[data-curve]").evaluate_all("own => own.map(g => g.dataset.curve)") == ["eap"]
    assert page.locator("[data-curve] polyline[stroke-dasharray]").get_attribute("points").count(",") == 12


def test_a_claim_with_scores_and_a_circuit_missed_what_is_outside_that_circuit(visit, edges):
    oracle = store.load_oracle(store.COMMITTED / "gpt2/ioi/edges")
    (path,) = COMMITTED.glob("gpt2/ioi/edges/acdc-??????????.json")
    record = read_record(path)
    circuit = read_recorded(record).claims[0].circuit
    missed = [index for index in np.argsort(-np.abs(oracle.explain.effects())) if not circuit[index]][:10]
    page = visit(edges, "#explorer")
    page.get_by_label("Claim", exact=True).select_option(label="acdc")
    listed = section(page, "The largest that it missed")
    assert column(listed, "edge") == [oracle.sites[index] for index in missed]
    assert column(listed, "in the circuit") == ["no"] * 10
    dashed = page.locator("path[stroke-dasharray]").evaluate_all("all => all.map(own => own.dataset.point)")
    assert len(dashed) >= 10
    assert not any(circuit[oracle.sites.index(edge)] for edge in dashed)
    facts, recovery = section(page, "Scores"), record["scores"]["circuit"]["set"]["sufficiency"]["value"]
    assert column(facts, "named sites") == [str(circuit.sum())]
    assert column(facts, "their recovery")[0].startswith(f"{recovery:.2f} ")


def test_a_circuit_without_scores_is_drawn(visit, index):
    page = visit(index, "#explorer?claim=published-ioi-circuit+mlps%3DFalse")
    assert section(page, "Claimed").locator("td.named").count() == 26
    assert page.locator("[data-curve] circle").count() == 1


def test_an_underestimate_lies_below_the_diagonal_on_axes_that_tell_the_truth(visit, index, ioi_oracle):
    page = visit(index, "#explorer?claim=half+(own)")
    chart = section(page, "Claimed against exact")
    across, up = (
        dict(
            chart.locator(f"text.{kind}").evaluate_all(
                f"all => all.map(t => [t.textContent, +t.getAttribute('{at}')])"
            )
        )
        for kind, at in (("across", "x"), ("up", "y"))
    )
    point = chart.locator('[data-point="m0"]')
    x, y = (float(point.get_attribute(key)) for key in ("cx", "cy"))

    def read(place, ticks):
        return 0.01 * np.sinh(np.arcsinh(10) * (place - ticks["0"]) / (ticks["0.1"] - ticks["0"]))

    exact = ioi_oracle.explain.effects()[ioi_oracle.sites.index("m0")]
    assert [read(x, across), read(y, up)] == pytest.approx([exact, exact / 2], rel=0.01)
    assert column(section(page, "Its largest errors"), "site")[0] == "m0"


def test_a_claim_about_heads_says_nothing_of_the_mlps(visit, index):
    page = visit(index, "#explorer?claim=heads+(own)")
    page.locator('[data-site="m0"]').first.hover()
    expect(page.get_by_role("status")).to_contain_text("m0: no claim;")
    assert page.locator("circle[data-point]").count() == 144


def test_the_address_holds_the_view_and_survives_another_row(visit, edges, tmp_path):
    page = visit(edges)
    page.get_by_label("Model and task").select_option("tasks/gpt2-ioi-edges")
    page.get_by_label("Family").select_option("gradient")
    page.get_by_role("button", name="GFLOP", exact=True).click()
    page.get_by_label("All columns").check()
    for name in ("eap-ig-inputs steps=5", "eap"):
        page.get_by_label(f"Compare {name}", exact=True).check()
    before = page.inner_text("main")
    page.reload()
    page.wait_for_selector("h1")
    assert page.inner_text("main") == before
    page.get_by_role("link", name="Compare the two").click()
    names = ["eap-ig-inputs", "eap"]
    expect(section(page, "Scores").locator("td.name")).to_have_text(names)
    assert column(section(page, "Near the top of only one of the two"), "edge")

    fragment = "#" + page.url.partition("#")[2]
    truepatch.score(truepatch.Claim(circuit=["m0->logits"]), "ioi", name="aaa", out=tmp_path, measure=False)
    more = page_of(tmp_path, task="ioi", track="edges", method=["aaa", *names])
    assert column(section(visit(more, fragment), "Scores"), "method") == names
    expect(visit(more, "#explorer?claim=gone").get_by_role("alert")).to_contain_text("gone")


def test_a_row_opens_its_own_claim(visit, index):
    page = visit(index)
    page.locator("tr", has_text="budgeted-patching (budget=0.1)").locator("td.number").last.click()
    expect(section(page, "Scores").locator("td.name")).to_have_text("budgeted-patching (budget=0.1)")


def test_the_first_view_says_which_is_best_at_what_cost(visit, index):
    page = visit(index)
    expect(page.locator(".answer")).to_contain_text("At any cost: ")
    expect(page.locator("th", has_text="circuit F")).to_contain_text("recover")
    for seen in (page.locator("tbody tr").nth(2), page.locator("th", has_text="GFLOP")):
        expect(seen).to_be_in_viewport(ratio=1)


def test_names_and_headings_stay_in_view_on_a_phone_in_the_dark(visit, index):
    page = visit(index)
    page.set_viewport_size({"width": 375, "height": 667})
    page.emulate_media(color_scheme="dark")
    page.locator(".scrolls").evaluate("own => { own.scrollIntoView(); own.scrollTo(9999, 9999); }")
    for seen in (page.locator("td.name").last, page.locator("th.name"), page.locator("th").last):
        expect(seen).to_be_in_viewport(ratio=0.9)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 27)")


def test_every_table_and_figure_has_a_title_and_can_be_saved(visit, index):
    for fragment in ("#methods", "#figures", "#method?name=acdc", "#explorer", "#leaderboard"):
        page = visit(index, fragment)
        assert (
            page.locator("table, svg, img").count() == page.locator("section:has(h2):has(.save)").count() > 0
        )
    frame = pd.read_csv(io.BytesIO(saved(page, "gpt2 / ioi / nodes")))
    assert frame["method"].tolist() == column(page, "method")
    assert frame["site F ±"].dtype == float
    assert ElementTree.fromstring(saved(visit(index, "#explorer"), "Recovery")).tag.endswith("svg")
    files = io.BytesIO(saved(visit(index, "#figures"), "At a glance")), index.parent / "figures/headline.png"
    picture, original = (np.asarray(Image.open(file).convert("RGB"), float) for file in files)
    assert np.abs(picture - original).mean() < 1


def test_causalgyms_tables_have_titles_of_their_own_and_take_filters(visit, tmp_path):
    page = visit(page_of(tmp_path, task="causalgym", model="pythia-70m", track=None))
    cells = page.locator("tbody td:nth-child(-n+6)").all_inner_texts()  # methods with every task come first
    assert len(cells) > 6 * 29
    assert "n/a" not in cells
    titles = page.get_by_label("Model and task").locator("option").all_text_contents()
    assert len(set(titles)) == len(titles)
    page.get_by_label("Model and task").select_option(
        label=next(own for own in titles if "selectivity" in own)
    )
    page.get_by_label("Method", exact=True).fill("das")
    assert page.locator("thead button").all_text_contents() == ["task", "das"]
    page.get_by_role("link", name="Figures").click()
    expect(section(page, "Directions on CausalGym's tasks").locator("img")).to_be_visible()


def test_back_returns_to_the_same_place(visit, index):
    page = visit(index)
    page.locator(".scrolls").evaluate("own => { scrollTo(0, 200); own.scrollTo(0, 500); }")
    row = page.locator("td.name a").nth(22)
    row.scroll_into_view_if_needed()
    before = row.bounding_box()
    row.click()
    expect(page.locator("h1")).to_have_text("Circuit explorer")
    page.go_back()
    expect(page.locator("h1")).to_have_text("Leaderboard")
    assert row.bounding_box() == before


def test_equal_values_have_equal_colours(visit, index, ioi_oracle):
    page = visit(index, "#explorer?claim=half+(own)")
    claimed, exact = (
        int(re.search(r"(\d+)%", cell.get_attribute("style"))[1])
        for cell in page.locator('[data-site="m0"]').all()
    )
    assert (claimed, exact) == (round(100 * 0.5**0.5), 100)
    expect(section(page, "Scores")).to_contain_text("‡ Handed in")


def test_a_claim_about_heads_has_a_number_in_sight(visit, index):
    page = visit(index)
    cells = dict(zip(column(page, "method"), column(page, "heads F"), strict=True))
    assert next(cell for name, cell in cells.items() if name.startswith("heads")) != "n/a"


@pytest.mark.parametrize(
    ("search", "name"),
    [
        ("Attribution patching", "attribution-patching"),
        ("effort=1", "nested-circuits"),
        ("syed", "attribution-p"),
    ],
)
def test_a_search_takes_words_settings_and_authors(visit, index, search, name):
    page = visit(index)
    page.evaluate(
        "() => { const write = history.replaceState.bind(history); window.writes = 0;"
        + "history.replaceState = (...given) => (writes++, write(...given)); }"
    )
    page.get_by_label("Method", exact=True).press_sequentially(search)
    found = column(page, "method")
    assert any(cell.startswith(name) for cell in found)
    assert len(found) < 8
    page.wait_for_url(f"**search={search[:4]}*")
    assert page.evaluate("writes") < len(search) - 1


def test_another_tracks_methods_are_pointed_to_and_no_claim_is_swapped_in_silence(visit, tmp_path):
    path = page_of(tmp_path, task="ioi", track="all", family="direction,lens,search")
    page = visit(path, "#leaderboard?table=tasks/gpt2-ioi-nodes&search=DAS")
    page.locator(".elsewhere").get_by_role("link", name="residual").click()
    expect(page.locator("td.name").first).to_contain_text("das")
    ranks = column(visit(path, "#leaderboard?table=tasks/gpt2-ioi-residual&rows=all"), "rank")
    assert {rank.startswith("(") for rank in ranks} == {True, False}

    page = visit(path, "#explorer?claim=acdc")
    assert (column(section(page, "Scores"), "method"), page.get_by_role("alert").count()) == (["acdc"], 0)
    page.get_by_label("Task").select_option("tasks/gpt2-ioi-residual")
    expect(page.get_by_role("alert")).to_contain_text("This task has no claim of “acdc”")
    page.get_by_label("Task").select_option("tasks/gpt2-ioi-edges")
    assert column(section(page, "Scores"), "method") == ["acdc"]


def test_a_saved_tables_numbers_have_no_marks(visit, tmp_path):
    page = visit(
        page_of(tmp_path, task="capital", family="search"), "#leaderboard?table=tasks/gpt2-capital-nodes"
    )
    assert any("*" in cell for cell in column(page, "circuit M"))
    frame = pd.read_csv(io.BytesIO(saved(page, "gpt2 / capital / nodes")))
    assert [*frame.select_dtypes(exclude="number")] == ["method", "circuit M mark"]


def test_the_figures_have_an_index(visit, index):
    page = visit(index, "#figures")
    last = page.get_by_role("navigation", name="Figures").get_by_role("link").last
    last.click()
    expect(section(page, last.inner_text()).locator("img")).to_be_in_viewport()


@pytest.mark.parametrize("title", ["Edges of eap", "Claimed against exact"])
def test_edges_and_points_are_read_by_key_from_the_largest_down(visit, edges, title):
    page = visit(edges, "#explorer?claim=eap")
    section(page, title).get_by_role("button").focus()
    for key, rank in (("Tab", 1), ("ArrowRight", 2)):
        page.keyboard.press(key)
        expect(page.get_by_role("status")).to_contain_text(f"(rank {rank})")


def test_no_sticky_heading_hides_what_has_the_focus(visit, index):
    page = visit(index)
    page.locator("td.name a").last.focus()
    is_on_top = """() => { const { x, y, height } = document.activeElement.getClientRects()[0];
        return document.elementFromPoint(x + 2, y + height / 2) === document.activeElement; }"""
    for _ in range(60):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(is_on_top)


def test_on_a_phone_no_table_is_cut_off(visit, benchmark, edges):
    for path, fragment in ((benchmark, ""), (edges, "#explorer?claim=acdc")):
        page = visit(path, fragment)
        page.set_viewport_size({"width": 375, "height": 667})
        expect(page.locator("th", has_text="GFLOP")).to_be_visible()
        assert not page.locator(".scrolls").evaluate_all(
            "all => all.some(one => one.scrollWidth > one.clientWidth)"
        )
