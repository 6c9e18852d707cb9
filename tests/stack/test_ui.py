"""The real MLflow UI and the report, in headless Chromium. Set PBTUNE_SCREENSHOTS to a folder to see them."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import pbtune
from pbtune.tracking.address import embedded_uri
from tests.stack.services import BIN, is_alive, kill_tree, reserved_port, wait_for
from tests.support import blobs, run, tiny

HOSTILE = "<img src=x onerror=alert(1)> $a_{"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    place = tmp_path_factory.mktemp("runs")
    wide = tiny(name="second", prior__epochs=6, prior__split=[0.3, 0.6], prior__variance=[1e-4, 1e-2])
    wide["posterior"] |= {"objective": ["seeger", "renyi"], "lr": 2e-3, "epochs": 3}
    for study, data in ((tiny(name=HOSTILE, prior__lr=[0.002, 0.02]), blobs(seed=1)), (wide, blobs())):
        run(study, place, data).sync()
    return place


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        opened = browser.new_page(viewport={"width": 1600, "height": 1000})
        opened.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        expect.set_options(timeout=90_000)
        yield opened
        browser.close()


def screenshot(page, name):
    if folder := os.environ.get("PBTUNE_SCREENSHOTS"):
        page.wait_for_timeout(1500)
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def test_the_ui_sorts_trials_shows_curves_and_compares_studies(workspace, page):
    from mlflow import MlflowClient

    client = MlflowClient(embedded_uri(workspace))
    experiments = [client.get_experiment_by_name(name).experiment_id for name in ("second", HOSTILE)]
    own, other = (client.search_runs([each], order_by=["metrics.score"]) for each in experiments)
    ui = subprocess.Popen(
        [BIN / "pbtune", "ui", "--workspace", workspace, "--port", str(reserved_port()), "--no-browser"],
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        address = ui.stdout.readline().split()[-1]
        processes = psutil.Process(ui.pid).children(recursive=True)
        assert {c.laddr.ip for each in processes for c in each.net_connections() if c.status == "LISTEN"} == {
            "127.0.0.1"
        }

        page.goto(address)
        names = page.get_by_role("link", name=re.compile(r"second trial \d"))
        expect(names).to_have_count(8)
        screenshot(page, "runs")
        expect(page.get_by_role("columnheader", name="score").first).to_be_visible()
        shown = sorted(names.all(), key=lambda link: link.bounding_box()["y"])
        assert [link.inner_text() for link in shown] == [each.info.run_name for each in own[:8]]

        shown[0].click()
        expect(page.get_by_text("not a certificate")).to_be_visible()
        page.get_by_role("tab", name="Model metrics").click()
        page.get_by_placeholder("Search metric charts").fill("prior/risk")
        expect(page.locator(".js-plotly-plot .scatterlayer .js-line").first).to_be_attached()
        screenshot(page, "curves")

        runs = ",".join(f'"{each[0].info.run_id}"' for each in (own, other))
        page.goto(f"{address.partition('#')[0]}#/compare-runs?runs=[{runs}]&experiments={json.dumps(experiments)}")
        expect(page.get_by_text("Comparing 2 Runs from 2 Experiments")).to_be_visible()
        expect(page.get_by_text(other[0].info.run_name).first).to_be_attached()
        expect(page.get_by_text("bound/holdout", exact=True).first).to_be_attached()
        screenshot(page, "comparison")

        ui.send_signal(signal.SIGINT)
        assert ui.wait(120) == 130
        wait_for(lambda: not any(map(is_alive, processes)), "the server to end")
    finally:
        kill_tree(ui)


def test_the_report_works_offline_and_names_stay_text(workspace, page, tmp_path):
    requests, dialogs = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("dialog", dialogs.append)
    report = pbtune.write_report([workspace / "second", workspace / HOSTILE], tmp_path / "report.html")
    page.goto(report.as_uri())
    screenshot(page, "report")
    expect(page.get_by_role("heading", name=HOSTILE)).to_be_visible()
    expect(page.get_by_text("Their data differ")).to_be_visible()
    assert ([url for url in requests if not url.startswith("data:")], dialogs) == ([report.as_uri()], [])
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    titles = set(page.evaluate("[...document.images].map(image => image.alt)"))
    assert len(titles) == 8, titles
