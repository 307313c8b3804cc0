import os
import shutil

import pytest

from prm_jax.data.writing import write_solutions
from prm_jax.records import Solution
from prm_jax.report.results import Findings, Outcome, Published, Result, Table
from prm_jax.report.stored import Provenance, Report
from prm_jax.report.writing import write_report

MARKUP = "</style></title><script>window.ran=1</script><img src=x.png onerror='window.ran=1'>"
STEPS = (
    r"Half is $\frac{1}{2}$, and pens cost $5 and $6.",
    MARKUP,
    r"$\text{<script>}$ $\href{x.html}{y}$",
)
NAMES = (os.environ.get("PRM_JAX_BROWSER", "chromium"), "chromium-browser", "google-chrome")
BROWSER = next(filter(None, map(shutil.which, NAMES)), None)

pytestmark = pytest.mark.skipif(
    not BROWSER, reason="no Chromium; install it or set PRM_JAX_BROWSER"
)


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """The page, the addresses that it asked for, and its console's messages."""
    playwright = pytest.importorskip("playwright.sync_api")
    folder = tmp_path_factory.mktemp("report")
    scored = {}
    for arm, scores in {"process": (1.0, 0.6, 0.0), "outcome": (0.9, 0.9, 0.9)}.items():
        scored[arm] = folder / f"{arm}.jsonl"
        fields = {"final_answer": MARKUP, "correct": False, "step_scores": scores}
        write_solutions(scored[arm], [Solution(MARKUP, STEPS, MARKUP, (1, 0, 0), **fields)])
    results = [Result(MARKUP, "all", 1, MARKUP, 0.5, 0.4, 0.6)]
    published = Published(MARKUP, results, MARKUP, MARKUP)
    table = Table(MARKUP, MARKUP, results, plotted=(MARKUP,), note=MARKUP, published=published)
    outcome = Outcome({"key": MARKUP}, Findings([table], [f"`{MARKUP}` {MARKUP}"], scored=scored))
    provenance = Provenance([(MARKUP, MARKUP)], [(MARKUP, MARKUP)], [MARKUP], [MARKUP])
    write_report(folder, "test", Report(MARKUP, MARKUP, [outcome], provenance))
    requests, messages = [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=BROWSER)
        page = browser.new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto((folder / "report.html").as_uri())
        yield page, requests, messages
        browser.close()


def test_nothing_is_fetched_and_text_stays_text(opened):
    page, requests, messages = opened
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert messages == []  # The security policy reports here whatever it had to block.
    assert page.evaluate("window.ran") is None
    assert page.locator("script, [onerror], [href]:not(nav a)").count() == 0
    assert page.locator("img").evaluate("image => image.naturalWidth") == 900
    assert page.title() == page.locator(".step").nth(1).inner_text() == MARKUP


def test_mathematics_is_typeset_and_money_is_not(opened):
    step = opened[0].locator(".step").first
    top, bottom = (number.bounding_box() for number in step.locator("mfrac mn").all())
    assert top["y"] + top["height"] <= bottom["y"]
    assert step.inner_text().endswith("pens cost $5 and $6.")


def test_lower_scores_are_darker_and_given_as_numbers(opened):
    rows = opened[0].locator(".card").first.locator("tbody tr").all()
    colours = [row.evaluate("row => getComputedStyle(row).backgroundColor") for row in rows]
    sums = [sum(map(int, colour[4:-1].split(","))) for colour in colours]
    assert sums[0] > sums[1] > sums[2]
    assert [row.locator(".score").first.inner_text() for row in rows] == ["1.000", "0.600", "0.000"]


def test_tabs_work_by_mouse_and_keyboard(opened):
    page = opened[0]
    headings = page.locator(".panel h3:visible")
    assert headings.all_inner_texts() == ["Convincing wrong answers", "Missed errors"]
    page.get_by_text("Disagreements").click()
    assert headings.all_inner_texts() == ["outcome high, process low"]
    page.keyboard.press("ArrowLeft")
    assert headings.count() == 2


def test_a_narrow_screen_needs_no_sideways_scrolling(opened):
    page = opened[0]
    page.set_viewport_size({"width": 420, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 420
