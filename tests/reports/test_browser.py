"""The pages in Chromium, opened from files as a user opens them."""

import functools
import itertools
import shutil

import numpy as np
import pytest

from subsa_jax.data.embeddings.vectors import as_vectors
from subsa_jax.reports import markup
from subsa_jax.reports.audit_page import AuditedRow, audit_page
from subsa_jax.reports.pool_map import Region, map_pool
from subsa_jax.reports.predictions_page import predictions_page
from subsa_jax.reports.selection_page import selection_page
from subsa_jax.selection.core.pool import Pool

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")

A4_PIXELS = 688  # The width between the margins.
MARKUP = """</script></title>"'><img src=x.png><b>&amp;<!--"""
TEXTS = [f"{MARKUP} {row}" for row in range(30)]
TEXTS[1:4] = "أين طلبي؟", "half an emoji \ud83d", "w" * 1_000_000
VECTORS = np.eye(8)[np.arange(30) // 10] + np.random.default_rng(0).random((30, 8)) / 9


@functools.cache
def selection():
    pool = Pool(as_vectors(VECTORS))
    pool_map = map_pool(pool, np.array([10, 1, 2]), np.array([3]), seed=0)
    return selection_page(
        pool_map,
        dict(enumerate(TEXTS)),
        source=MARKUP,
        method="cover",
        command=[MARKUP],
    )


def audit():
    verdicts = zip(
        TEXTS,
        [MARKUP, "x" * 999] * 15,
        ["misleading", "hard", "easy"] * 10,
        strict=True,
    )
    return audit_page(
        [AuditedRow(*verdict, 0.5, "שלום\ud83d", [2, 3]) for verdict in verdicts],
        VECTORS,
        num_to_check=4,
        left_out={"held out": 3},
        small_classes=[MARKUP, "שלום\ud83d"],
        source=MARKUP,
        output="x" * 999,
        command=["hardpt", MARKUP, "x" * 999],
    )


def predictions():
    return predictions_page(
        classes=[MARKUP, "x" * 999, "שלום\ud83d"],
        pairs={(0, 0): 5, (1, 2): 2, (MARKUP, 1): 1, (2, -1): 1},
        scoring_note=MARKUP,
        predictions=np.array([0, 1, 2, -1]),
        confidences=np.array([0.42, 0.91, 0.92, 0]),
        source=MARKUP,
    )


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-quic"]
        yield driver.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def tab(browser):
    with browser.new_context(has_touch=True, offline=True) as context:
        yield context.new_page()


def visit(tab, folder, page):
    path = folder / "report.html"
    path.write_text(page, encoding="utf-8")
    tab.goto(path.as_uri())
    return path.as_uri()


@pytest.mark.parametrize("make_page", [selection, audit, predictions])
def test_text_stays_text_and_nothing_is_loaded(tab, tmp_path, make_page):
    requests, errors = [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: errors.append(message.text))
    tab.on("pageerror", lambda error: errors.append(error))
    address = visit(tab, tmp_path, make_page())
    for chart in tab.locator("figure svg").all():
        chart.hover()
        chart.press("ArrowRight")
    assert tab.locator("img, b").count() == 0
    assert tab.title().endswith(MARKUP)
    assert MARKUP in tab.locator("section:has(.text, bdi)").first.inner_text()
    for width in (1200, 360):
        tab.set_viewport_size({"width": width, "height": 700})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
    tab.emulate_media(media="print")
    tab.set_viewport_size({"width": A4_PIXELS, "height": 700})
    assert tab.evaluate("document.documentElement.scrollWidth") <= A4_PIXELS
    assert (requests, errors) == ([address], [])


def test_a_text_shows_by_mouse_keyboard_and_touch(tab, tmp_path):
    visit(tab, tmp_path, selection())
    tip = tab.locator(".tip").first
    tab.locator("[data-note^='Pick 1 ']").hover(force=True)
    assert tip.locator("*").all_inner_texts() == ["Pick 1 · Row 10", TEXTS[10]]
    tab.locator("h1").hover()
    assert tip.inner_text() == ""
    tab.get_by_label("Search").fill("PICK ")
    tab.keyboard.press("Enter")
    assert tip.locator("p:dir(rtl)").inner_text() == TEXTS[1]
    tab.keyboard.press("Enter")
    assert tip.locator("p").inner_text() == "half an emoji \ufffd"
    assert tab.locator("output").inner_text() == "3 of 4"
    tab.locator("circle.earlier").tap(force=True)
    assert tip.locator("*").all_inner_texts() == [
        "Earlier pick · Row 3",
        "w" * 279 + "…",
    ]


def crowded_map():
    """Returns a page whose dots form a tight grid, with five gaps at one spot."""
    pool_map = map_pool(Pool(as_vectors(VECTORS)), np.array([14]), np.array([]), seed=0)
    rows = np.arange(30)
    pool_map = pool_map._replace(
        rows=rows,
        points=0.5 + np.stack([rows % 6, rows // 6], axis=1) / 200,
        regions=[Region(0.1, [row], 14) for row in range(5)],
    )
    return selection_page(pool_map, {}, source="v.npy", method="cover")


def test_arrows_go_to_neighbours_and_zoom_parts_crowded_dots(tab, tmp_path):
    visit(tab, tmp_path, crowded_map())
    svg, caption = tab.locator(".map svg"), tab.locator(".map .tip small")
    svg.press("ArrowLeft")
    for key, row in [
        ("Right", 15),
        ("Down", 21),
        ("Left", 20),
        ("Left", 19),
        ("Up", 13),
    ]:
        svg.press(f"Arrow{key}")
        assert caption.inner_text() == f"Row {row}"
    dot, beside = (tab.locator(f"[data-note='Row {row}']") for row in (19, 20))
    before = dot.bounding_box()
    assert beside.bounding_box()["x"] < before["x"] + before["width"]
    for _ in range(3):
        svg.press("+")
    svg.scroll_into_view_if_needed()
    zoomed = dot.bounding_box()
    assert zoomed["width"] == pytest.approx(before["width"], abs=0.5)
    assert beside.bounding_box()["x"] > zoomed["x"] + 2 * zoomed["width"]
    tab.mouse.move(zoomed["x"], zoomed["y"])
    tab.mouse.down()
    tab.mouse.move(zoomed["x"] + 50, zoomed["y"])
    tab.mouse.up()
    assert dot.bounding_box()["x"] == pytest.approx(zoomed["x"] + 50, abs=3)
    assert caption.inner_text() == "Row 19"
    tab.get_by_label("Zoom out").click(click_count=3)
    assert svg.get_attribute("viewBox") == "0 0 640 420"

    tab.set_viewport_size({"width": 360, "height": 700})
    boxes = [letter.bounding_box() for letter in tab.locator(".letter text").all()]
    assert len(boxes) == 5
    for a, b in itertools.combinations(boxes, 2):
        assert max(abs(a["x"] - b["x"]), abs(a["y"] - b["y"])) > 12


def test_a_wide_table_has_a_cue_on_a_phone_and_fits_on_paper(tab, tmp_path):
    names = [f"a long name of class {index}" for index in range(22)]
    rows = [markup.table_row(markup.name_tag(n), *["100"] * 22) for n in names]
    table = markup.table("matrix", ["", *map(markup.name_tag, names)], rows)
    tab.set_viewport_size({"width": 360, "height": 700})
    visit(tab, tmp_path, markup.page("Table", "t.csv", markup.section("A", "B", table)))
    tab.locator("[data-cue='Scroll sideways for more']").wait_for(timeout=5000)
    tab.emulate_media(media="print")
    tab.set_viewport_size({"width": A4_PIXELS, "height": 700})
    assert tab.locator(".scroll").evaluate("e => e.scrollWidth <= e.clientWidth")


def test_the_policy_stops_markup_that_was_not_escaped(tab, tmp_path):
    (tmp_path / "x.svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'
    )
    added = "<main><img src=x.svg><script>document.title = 'ran'</script>"
    visit(tab, tmp_path, predictions().replace("<main>", added))
    assert tab.evaluate("document.images[0].naturalWidth") == 0
    assert tab.title() != "ran"
