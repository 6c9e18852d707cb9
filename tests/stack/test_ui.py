"""The real MLflow UI, in headless Chromium. Set PBTUNE_SCREENSHOTS to a folder to see it."""

import json
import os
import re
import shutil
import signal
import subprocess
import zipfile
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace

import mlflow
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import pbtune
from benchmarks import probed_study
from pbtune.config.document import overridden
from pbtune.tracking.address import embedded_uri
from tests.stack.services import BIN, is_alive, kill_tree, reserved_port, wait_for
from tests.support import blobs, run, tiny, write_study

HOSTILE = "<img src=x onerror=alert(1)> $a_{"
LONG = "churn-in-the-northern-region-with-a-long-name"
SCREEN = {"width": 1280, "height": 800}
TRIALS = re.compile(r"^trial \d+ of ")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, empty_database):
    """It has moved since its one study was copied to MLflow."""
    place = tmp_path_factory.mktemp("before")
    shutil.copy(empty_database, place)
    study = tiny(name=LONG, prior__epochs=4, prior__lr=[0.002, 0.02], prior__model_args={"width": {"values": [8, 16]}})
    study["posterior"] |= {"lr": {"min": 1e-6, "max": 9e-5, "log": True}, "epochs": 3}
    run(study | {"search": {"sampler": "random", "trials": 5}}, place, blobs()).sync()
    return place.rename(place.with_name("runs after"))


@pytest.fixture(scope="module")
def ui(browser, workspace):
    """`pbtune ui`, started while a second study is held still after its first trial."""
    home = workspace.parent / "live"
    file = write_study(probed_study.write_inputs(home), overridden(probed_study.STUDY, {"name": HOSTILE}))
    (probe := probed_study.Probe(home / "probe")).hold(workspace / HOSTILE, "trials/00000/posterior.safetensors")
    driver = subprocess.Popen(
        [BIN / "pbtune", "run", file, "--workspace", workspace, "--in-process"], env=os.environ | probe.environment
    )
    server, client = None, mlflow.MlflowClient(embedded_uri(workspace))
    try:
        wait_for(probe.held, "the second trial", process=driver)
        wait_for(lambda: "mlflow.sharedViewState.pbtune" in tags_of(client, HOSTILE), "its experiment", process=driver)
        command = [BIN / "pbtune", "ui", "--workspace", workspace, "--port", str(reserved_port()), "--no-browser"]
        server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        first, _, *studies = takewhile(lambda line: "Ctrl-C" not in line, map(str.strip, server.stdout))
        processes = psutil.Process(server.pid).children(recursive=True)
        listening = {c.laddr.ip for each in processes for c in each.net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        addresses = dict(line.rsplit(": ", 1) for line in studies)
        assert first == f"MLflow is at {addresses[HOSTILE]}"
        root = addresses[LONG].partition("#")[0]
        yield SimpleNamespace(root=root, addresses=addresses, client=client, probe=probe, driver=driver)
        client.set_experiment_tag(client.get_experiment_by_name(LONG).experiment_id, "owner", "Ada")
        server.send_signal(signal.SIGINT)
        assert server.wait(120) == 130
        assert "Ada" in (workspace / LONG / "mlflow-notes.json").read_text()
        wait_for(lambda: not any(map(is_alive, processes)), "the server to end")
    finally:
        for process in filter(None, (driver, server)):
            kill_tree(process)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        expect.set_options(timeout=120_000)
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport=SCREEN) as context:
        context.set_default_timeout(120_000)
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        # With loopback alone a browser is offline, and an older MLflow then waits with its list of experiments.
        context.add_init_script("Object.defineProperty(navigator, 'onLine', {value: true})")
        yield context.new_page()


def screenshot(page, name):
    if folder := os.environ.get("PBTUNE_SCREENSHOTS"):
        page.wait_for_timeout(1500)
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def tags_of(client, name):
    return found.tags if (found := client.get_experiment_by_name(name)) else {}


def runs_of(client, name):
    """The best trial first, and the certificate last."""
    return client.search_runs([client.get_experiment_by_name(name).experiment_id], order_by=["metrics.score"])


def cell(page, run, column):
    return page.locator(f'[row-id="{run.info.run_id}"] [col-id="{column}"]')


def legible(locator):
    """The characters of an element that lie on the screen, before any ellipsis."""
    return locator.evaluate(
        """element => {
            const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range();
            const edge = Math.min(element.getBoundingClientRect().right - 20, innerWidth);
            let text = "";
            while (walker.nextNode()) for (let at = 0; at < walker.currentNode.length; at++) {
                range.setStart(walker.currentNode, at), range.setEnd(walker.currentNode, at + 1);
                if (range.getBoundingClientRect().right <= edge) text += walker.currentNode.data[at];
            }
            return text;
        }"""
    )


def expect_sorted_trials(page, trials):
    names = page.get_by_role("link", name=TRIALS)
    expect(names).to_have_count(len(trials))
    for each in trials:
        expect(cell(page, each, "metrics.`score`")).to_be_in_viewport(ratio=0.99)
        assert float(legible(cell(page, each, "metrics.`score`"))) == pytest.approx(each.data.metrics["score"], 1e-3)
        assert f"trial {each.data.tags['pbtune.trial']} of" in legible(cell(page, each, "attributes.`Run Name`"))
    shown = sorted(names.all(), key=lambda link: link.bounding_box()["y"])
    assert [link.inner_text() for link in shown] == [each.info.run_name for each in trials]


def test_a_running_study_fills_its_table_and_keeps_a_note_that_is_written_meanwhile(ui, page):
    page.goto(ui.addresses[HOSTILE])
    expect(page.get_by_role("link", name=TRIALS)).to_have_count(2)
    wait_for(lambda: [each.info.status for each in runs_of(ui.client, HOSTILE)] == ["FINISHED", "RUNNING"], "trial 0")
    screenshot(page, "running")
    page.get_by_role("link", name="trial 1 of").click()
    expect(page.get_by_text("Running", exact=True)).to_be_visible()
    page.get_by_role("button", name="Edit description").click()
    page.locator("textarea.mde-text").press("Control+End")
    page.keyboard.type(" Is the rate too high?")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("button", name="Save")).to_have_count(0)

    ui.probe.release()
    assert ui.driver.wait() == 0
    page.goto("about:blank")
    page.goto(ui.addresses[HOSTILE])
    expect(page.get_by_role("link", name=f"certificate of {HOSTILE}")).to_be_visible()
    *trials, _ = runs_of(ui.client, HOSTILE)
    expect_sorted_trials(page, trials)
    screenshot(page, "finished")
    [noted] = [each for each in trials if each.data.tags["pbtune.trial"] == "1"]
    assert noted.data.tags["mlflow.note.content"].endswith("Is the rate too high?")


def test_the_address_of_an_older_study_shows_its_trials_their_curves_and_its_zip(ui, page, tmp_path):
    *trials, certificate = runs_of(ui.client, LONG)
    page.goto(ui.addresses[LONG])
    expect_sorted_trials(page, trials)
    screenshot(page, "trials")
    for each in trials:
        assert legible(cell(page, each, "params.`prior.model_args.width`")) in ("8", "16")
        rate = float(each.data.params["posterior.lr"])
        assert float(legible(cell(page, each, "params.`posterior.lr`"))) == pytest.approx(rate, rel=0.01)

    page.goto(f"{ui.addresses[LONG]}&compareRunsMode=CHART")
    expect(page.locator(".js-plotly-plot .scatterlayer .js-line").first).to_be_attached()
    screenshot(page, "curves")

    page.goto(ui.addresses[LONG])
    page.get_by_role("link", name=f"certificate of {LONG}").click()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("certificate.zip", exact=True).click()
    with page.expect_download() as download:
        page.locator('button[data-component-id*="artifactview"]').click()
    download.value.save_as(saved := tmp_path / download.value.suggested_filename)
    assert pbtune.verify(saved).record.bound == certificate.data.metrics["certificate/bound"]
    with zipfile.ZipFile(saved) as archive:
        assert LONG in archive.read("report.html").decode()


def test_a_version_from_the_register_button_shows_its_bound(ui, page):
    certificate = runs_of(ui.client, LONG)[-1]
    page.goto(ui.addresses[LONG])
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Latest certificate", exact=True).click()
    page = opened.value
    expect(page.get_by_role("link", name=f"certificate of {LONG}")).to_be_visible()
    expect(page.get_by_role("link", name=TRIALS)).to_have_count(0)
    page.get_by_role("link", name=f"certificate of {LONG}").click()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("certificate", exact=True).click()
    ui.client.create_registered_model("chosen")
    page.get_by_role("button", name="Register model").last.click()
    page.get_by_role("dialog").get_by_role("combobox").click()
    page.get_by_text("chosen", exact=True).last.click()
    page.get_by_role("button", name="Register", exact=True).click()
    wait_for(lambda: any("pbtune.bound" in each.tags for each in ui.client.search_model_versions()), "the bound")
    page.goto(f"{ui.root}#/models/chosen/versions/1")
    page.reload()
    expect(page.get_by_text("% confidence").first).to_be_visible()
    screenshot(page, "version")
    assert ui.client.get_model_version("chosen", "1").tags["pbtune.bound"] == certificate.data.tags["pbtune.bound"]


def test_a_link_atop_the_experiment_leads_to_its_sorted_trials(ui, page):
    page.goto(ui.root)
    page.get_by_role("link", name=LONG).first.click()
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Trials, best first").click()
    page.close()
    expect_sorted_trials(page := opened.value, runs_of(ui.client, LONG)[:-1])
    screenshot(page, "linked")

    best = [runs_of(ui.client, name)[0].info for name in (LONG, HOSTILE)]
    runs, experiments = (json.dumps([getattr(each, key) for each in best]) for key in ("run_id", "experiment_id"))
    page.goto(f"{ui.root}#/compare-runs?runs={runs}&experiments={experiments}")
    expect(page.get_by_text("Comparing 2 Runs from 2 Experiments")).to_be_visible()
    expect(page.get_by_text("bound/holdout", exact=True).first).to_be_attached()
