import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support import missing
from tests.tuner.report.stored import HOSTILE, hostile_run, stored_run
from tuner.report import write_report

pytestmark = pytest.mark.slow

LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 740}
QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        missing("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET_FLAGS)


def opened(browser, run, viewport):
    """Return the page, with each request that it made and each complaint of the browser's."""
    # The page's own policy would hide a request that it should never make.
    page = browser.new_page(viewport=viewport, bypass_csp=True, offline=True)
    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(write_report(run).as_uri())
    return page, events


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_a_hostile_run_stays_text_offline_and_within_the_screen(
    browser, tmp_path, library, viewport
):
    page, events = opened(browser, hostile_run(tmp_path, library), viewport)
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert events == [page.url]
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
    spills = "cells => cells.filter(c => c.scrollWidth > c.clientWidth).map(c => c.innerText)"
    assert page.locator("td").evaluate_all(spills) == []
    assert page.locator("script, img, u, [onerror]").count() == 0
    hosts = page.locator("#hosts").inner_text()
    assert [name for name in HOSTILE if name not in hosts] == []
    assert HOSTILE[2] in page.locator(".trees svg").text_content()


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_first_screen_holds_the_verdict_the_first_plot_and_the_line_to_deploy(
    browser, tmp_path, library, viewport
):
    page, _ = opened(browser, stored_run(tmp_path, library), viewport)
    for part in ("h1", "#verdict", ".plot svg", "#deploy"):
        box = page.locator(part).first.bounding_box()
        assert 0 < box["y"] < box["y"] + box["height"] <= viewport["height"], part
