"""The real MLflow UI and the comparison page in headless Chromium, on five studies of one table.

They are in the workspace's own store under `pbtune ui`, and on a tracking server with PostgreSQL.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from types import SimpleNamespace

import mlflow
import psutil
import pytest
from playwright.sync_api import expect

import pbtune
from benchmarks import probed_study
from pbtune.config.document import overridden
from pbtune.study.results import store_figures
from pbtune.tracking.address import embedded_uri
from pbtune.tracking.mirror import Mirror
from pbtune.tracking.saved_view import view_route
from tests.report.five_studies import five_studies
from tests.stack.browsing import SCREEN, chromium, screenshot
from tests.stack.services import BIN, MlflowServer, is_alive, kill_tree, postgresql, reserved_port, wait_for
from tests.support import Study, write_study

HOSTILE = "<img src=x onerror=alert(1)> $a_{"
LONG = "churn-in-the-northern-region-with-a-long-name"  # the first study, which has 104 trials and the certificate
FIVE = (LONG, "widths", "no-branch", "linear", "longer")
TRIALS = re.compile(r"^(★ )?trial \d+ of ")


def copy(workspace, uri):
    for name in FIVE:
        list(Mirror(Study(workspace / name).store, uri).update())


@pytest.fixture(scope="module")
def browser():
    with chromium() as context:
        yield context


@pytest.fixture(scope="module")
def tracking(browser, tmp_path_factory):
    """A tracking server, which starts in the background while the studies run."""
    with postgresql() as database, ThreadPoolExecutor(1) as background:
        server = MlflowServer(database, tmp_path_factory.mktemp("artifacts"))
        started = background.submit(server.start)
        try:
            yield SimpleNamespace(uri=server.uri, background=background, started=started)
        finally:
            background.shutdown()
            server.stop()


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, tracking, empty_database):
    """It has moved since its studies were copied to its own store. The tracking server gets them in the background."""
    home = tmp_path_factory.mktemp("before")
    store_figures(five_studies(home, LONG)[LONG].store)
    shutil.copy(empty_database, home / "runs")
    copy(home / "runs", None)
    moved = (home / "runs").rename(home / "runs after")
    tracking.started.result()
    tracking.copied = tracking.background.submit(copy, moved, tracking.uri)
    return moved


@pytest.fixture(scope="module")
def ui(workspace, tracking):
    """`pbtune ui`, beside a sixth study, of other data, which is held still after its first trial."""
    home = workspace.parent / "live"
    file = write_study(probed_study.write_inputs(home), overridden(probed_study.STUDY, {"name": HOSTILE}))
    (probe := probed_study.Probe(home / "probe")).hold(workspace / HOSTILE, "trials/00000/posterior.safetensors")
    driver = subprocess.Popen(
        [BIN / "pbtune", "run", file, "--workspace", workspace, "--in-process"], env=os.environ | probe.environment
    )
    server, client = None, mlflow.MlflowClient(embedded_uri(workspace))
    try:
        command = [BIN / "pbtune", "ui", "--workspace", workspace, "--port", str(reserved_port()), "--no-browser"]
        server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        first, _, *studies = takewhile(lambda line: "Ctrl-C" not in line, map(str.strip, server.stdout))
        processes = psutil.Process(server.pid).children(recursive=True)
        listening = {c.laddr.ip for each in processes for c in each.net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        addresses, table = dict(line.rsplit(": ", 1) for line in studies), first.removeprefix("MLflow is at ")
        assert set(addresses) - {HOSTILE} == set(FIVE)
        root = table.partition("#")[0]
        wait_for(probe.held, "the second trial", process=driver)
        wait_for(lambda: "mlflow.sharedViewState.pbtune" in tags_of(client, HOSTILE), "its experiment", process=driver)
        addresses[HOSTILE] = root + view_route(client.get_experiment_by_name(HOSTILE).experiment_id)
        yield SimpleNamespace(root=root, table=table, addresses=addresses, client=client, probe=probe, driver=driver)
        client.set_experiment_tag(client.get_experiment_by_name(LONG).experiment_id, "owner", "Ada")
        server.send_signal(signal.SIGINT)
        assert server.wait(120) == 130
        assert "Ada" in (workspace / LONG / "mlflow-notes.json").read_text()
        wait_for(lambda: not any(map(is_alive, processes)), "the server to end")
    finally:
        for process in filter(None, (driver, server)):
            kill_tree(process)


@pytest.fixture(params=["own", "postgresql"])
def either(request, workspace, tracking):
    """The addresses and a client of each of the two stores."""
    if request.param == "own":
        return request.getfixturevalue("ui")
    tracking.copied.result()
    client, root = mlflow.MlflowClient(tracking.uri), f"{tracking.uri}/"
    addresses = {each.name: root + view_route(each.experiment_id) for each in client.search_experiments()}
    [table] = [address for name, address in addresses.items() if name.startswith("All studies")]
    return SimpleNamespace(root=root, table=table, addresses=addresses, client=client)


@pytest.fixture
def page(browser):
    yield browser.new_page()
    for each in browser.pages:
        each.close()


def followed(page, link):
    """The page that a description's link leads to. MLflow would open it in a new tab, and load itself again there."""
    page.goto(page.url.partition("#")[0] + link.get_attribute("href"))
    return page


def from_the_top(locators):
    return [each.inner_text() for each in sorted(locators.all(), key=lambda each: each.bounding_box()["y"])]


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
    certified_first = sorted(trials, key=lambda each: "pbtune.certified" not in each.data.tags)
    assert from_the_top(names) == [each.info.run_name for each in certified_first]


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


def test_the_comparison_page_opens_with_the_ranking_and_what_differs(workspace, page, tmp_path):
    studies = sorted((Study(workspace / name) for name in FIVE), key=lambda each: (each.estimate, each.path.name))
    page.goto(pbtune.write_report([*studies[::-1], workspace / "mlartifacts"], tmp_path / "compared.html").as_uri())
    screenshot(page, "comparison")
    rows = {row.get_by_role("link").first.inner_text(): row.inner_text() for row in page.locator("tr.study").all()}
    assert list(rows) == [each.path.name for each in studies]
    assert "does not read 'branch'" in rows["no-branch"] and "Estimate only" in rows["no-branch"]
    assert "Certified on the open rows" in rows[LONG] and "prior." not in rows["no-branch"]
    for image in page.locator("#comparison img").all():
        expect(image).to_be_in_viewport(ratio=0.5)
    assert page.locator("#comparison img").count() == 2
    assert page.evaluate("document.body.scrollHeight") < 2 * SCREEN["height"]
    page.get_by_role("link", name=LONG).click()
    expect(page.locator(".assumptions li").last).to_be_in_viewport()
    expect(
        page.get_by_text(re.compile(r"^prior\.lr explains (9\d|100)% of the variance of 104 trials"))
    ).to_be_visible()
    screenshot(page, "comparison-opened")


def test_mlflow_lists_each_result_and_has_a_row_for_each_study(either, workspace, page, request):
    studies, store = {name: Study(workspace / name) for name in FIVE}, request.node.callspec.id
    page.goto(f"{either.root}#/experiments")
    listed = page.get_by_role("row").filter(has=page.get_by_role("link", name=LONG))
    description = listed.get_by_role("cell").filter(has_text="Certified")
    expect(description).to_be_visible()
    screenshot(page, f"experiments-{store}")
    assert re.match(r"Error ≤ 0\.\d+", shown := legible(description)) and not set(shown) & set("[*`")

    page.goto(either.table)
    [table] = [each for each in either.client.search_experiments() if "pbtune.workspace" in each.tags]
    rows = {each.info.run_name: each for each in either.client.search_runs([table.experiment_id])}
    for name, study in studies.items():
        expect(estimate := cell(page, rows[name], "metrics.`estimate`")).to_be_in_viewport()
        assert float(legible(estimate)) == pytest.approx(study.estimate, 1e-3)
        assert {"trial/bound", "trial/risk", "trial/kl"} <= set(rows[name].data.metrics)
        assert ("certified_bound" in rows[name].data.metrics) == (name == LONG)
    screenshot(page, f"studies-{store}")
    bound = studies[LONG].certificate["bound"]
    assert float(legible(cell(page, rows[LONG], "metrics.`certified_bound`"))) == pytest.approx(bound, 1e-3)
    estimates = [studies[name].estimate for name in from_the_top(page.locator("[row-id] a")) if name in FIVE]
    assert (len(estimates), estimates) == (5, sorted(estimates))
    page.set_viewport_size({"width": 3000, "height": 800})
    expect(cell(page, rows["no-branch"], "tags.`pbtune.standing`")).to_have_text("Estimate only")
    expect(cell(page, rows["no-branch"], "params.`data.ignore`")).to_contain_text("branch")
    expect(page.locator('[col-id="params.`prior.variance`"]')).to_have_count(0)

    runs = json.dumps([rows[name].info.run_id for name in (LONG, "no-branch")])
    page.goto(f"{either.root}#/compare-runs?runs={runs}&experiments={json.dumps([table.experiment_id])}")
    expect(page.get_by_text("certified_bound", exact=True).first).to_be_attached()


def test_of_over_100_trials_the_certified_one_is_on_top_and_linked_with_the_certificate(
    either, workspace, page, request
):
    *trials, certificate = runs_of(either.client, LONG)
    stated = Study(workspace / LONG).certificate
    marked = {int(each.data.tags["pbtune.trial"]): each for each in trials if "pbtune.certified" in each.data.tags}
    assert (len(trials), set(marked)) == (104, {stated[kind]["trial"] for kind in ("drawn", "holdout")})
    page.goto(either.addresses[LONG])
    for run in (certificate, *marked.values()):
        expect(page.get_by_role("link", name=run.info.run_name)).to_be_in_viewport()
    screenshot(page, f"many-{request.node.callspec.id}")
    best = stated[stated["best"]]["trial"]
    page.get_by_role("link", name=f"★ trial {best} of").click()
    followed(page, page.get_by_role("link", name="Its certificate"))
    assert certificate.info.run_id in page.url
    followed(page, page.get_by_role("link", name=f"Trial {best}, which gave '{stated['best']}'"))
    expect(page.get_by_text("This trial gave a certified network")).to_be_visible()
    assert marked[best].info.run_id in page.url


def test_a_link_atop_an_older_experiment_leads_to_its_sorted_trials_and_their_curves(ui, page):
    *trials, _ = runs_of(ui.client, "widths")
    page.goto(ui.root)
    page.get_by_role("link", name="widths").first.click()
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Trials, best first").click()
    expect_sorted_trials(page := opened.value, trials)
    screenshot(page, "trials")
    for each in trials:
        assert legible(cell(page, each, "params.`prior.model_args.width`")) in ("8", "16")
        rate = float(each.data.params["posterior.lr"])
        assert float(legible(cell(page, each, "params.`posterior.lr`"))) == pytest.approx(rate, rel=0.01)

    page.goto(f"{ui.addresses['widths']}&compareRunsMode=CHART")
    expect(page.locator(".js-plotly-plot .scatterlayer .js-line").first).to_be_attached()
    screenshot(page, "curves")

    best = [runs_of(ui.client, name)[0].info for name in (LONG, HOSTILE)]
    runs, experiments = (json.dumps([getattr(each, key) for each in best]) for key in ("run_id", "experiment_id"))
    page.goto(f"{ui.root}#/compare-runs?runs={runs}&experiments={experiments}")
    expect(page.get_by_text("Comparing 2 Runs from 2 Experiments")).to_be_visible()
    expect(page.get_by_text("bound/holdout", exact=True).first).to_be_attached()


def test_the_latest_certificate_has_its_zip_and_a_version_from_the_button_shows_its_bound(ui, page, tmp_path):
    certificate = runs_of(ui.client, LONG)[-1]
    [address] = re.findall(r"\[Latest certificate\]\((.*?)\)", tags_of(ui.client, LONG)["mlflow.note.content"])
    page.goto(ui.root + address)
    expect(page.get_by_role("link", name=f"certificate of {LONG}")).to_be_visible()
    expect(page.get_by_role("link", name=re.compile(r"^trial "))).to_have_count(0)
    page.get_by_role("link", name=f"certificate of {LONG}").click()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("certificate.zip", exact=True).click()
    with page.expect_download() as download:
        page.locator('button[data-component-id*="artifactview"]').click()
    download.value.save_as(saved := tmp_path / download.value.suggested_filename)
    assert pbtune.verify(saved).record.bound == certificate.data.metrics["certificate/bound"]
    with zipfile.ZipFile(saved) as archive:
        assert LONG in archive.read("report.html").decode()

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
