"""The report in headless Chromium: on a phone, on a laptop and on A4. Set PBTUNE_SCREENSHOTS to a folder to see it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import pbtune
from pbtune.certificate.observations import Observations
from tests.report.studies import MARKUP, make_studies
from tests.stack.browsing import chromium

PRINTED_WIDTH = 680  # pixels between the margins of A4

# Whatever reaches beyond the page, or holds more than it has room for.
CUT = """[...document.body.querySelectorAll('*')].filter(each => {
    const box = each.getBoundingClientRect(), page = document.documentElement.clientWidth
    return box.left < 0 || box.right > page + 0.5 || (each.clientWidth && each.scrollWidth > each.clientWidth + 1)
}).map(each => each.outerHTML.slice(0, 100))"""
BROKEN_COUNTS = """[...document.querySelectorAll('.confusion td')].filter(each => {
    const text = document.createRange()
    text.selectNodeContents(each)
    return text.getClientRects().length > 1
}).length"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A comparison, which has each study's whole report after it. One study has counts of five digits."""
    home = tmp_path_factory.mktemp("reports")
    studies = make_studies(home)
    store, name = studies.many.store, f"rounds/001/observed-{studies.many.certificate['best']}.json"
    observed = store.read(Observations, name)
    widened = [(true, decided, 1000 * rows) for true, decided, rows in observed.confusion]
    store.write(name, observed.model_copy(update={"confusion": widened}))
    return pbtune.write_report(list(vars(studies).values()), home / "report.html").as_uri()


@pytest.fixture(scope="module")
def opened(report):
    """The page with each study's report unfolded, and all that it has asked for or shown in a dialog."""
    with chromium() as browser:
        page, requests, dialogs = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("dialog", dialogs.append)
        page.goto(report)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        yield page, requests, dialogs


@pytest.mark.parametrize(("media", "width"), [("screen", 390), ("screen", 1280), ("print", PRINTED_WIDTH)])
def test_nothing_overflows_or_is_cut(opened, media, width):
    page = opened[0]
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    if folder := os.environ.get("PBTUNE_SCREENSHOTS"):
        for position, section in enumerate(page.locator("section").all()):
            section.screenshot(path=Path(folder) / f"report-{position}-{width}.png")
    assert (page.evaluate(CUT), page.evaluate(BROKEN_COUNTS)) == ([], 0)
    # A figure's text is 12 pixels high at its natural size.
    assert page.evaluate("[...document.images].every(each => each.width > 0.75 * each.naturalWidth)")
    if width == 1280:
        heights = [each.bounding_box()["height"] for each in page.locator(".first-screen").all()]
        assert (len(heights), max(heights) < 720) == (9, True)  # the heading takes the rest of 800


def test_every_word_is_printed_on_a4(opened, tmp_path):
    if not shutil.which("pdftotext"):
        pytest.skip("Poppler is not installed")
    (page := opened[0]).emulate_media(media="print")
    page.pdf(path=tmp_path / "report.pdf", prefer_css_page_size=True)
    assert b"(A4)" in subprocess.check_output(["pdfinfo", tmp_path / "report.pdf"])
    printed = "".join(subprocess.check_output(["pdftotext", "-raw", tmp_path / "report.pdf", "-"], text=True).split())
    assert [word for word in set(re.findall(r"[\w.]+", page.inner_text("body"))) if word not in printed] == []


def test_it_works_offline_and_names_stay_text(report, opened):
    page, requests, dialogs = opened
    assert page.get_by_role("heading", name=MARKUP).is_visible()
    assert ([url for url in requests if not url.startswith("data:")], dialogs) == ([report], [])
    assert page.evaluate("[...document.images].every(each => each.naturalWidth > 0)")
