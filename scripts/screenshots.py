"""Makes the README's pictures in docs/images, from five small studies. Run `python -m scripts.screenshots`."""

import io
import signal
import subprocess
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page

import pbtune
from tests.report.five_studies import five_studies
from tests.stack.browsing import chromium
from tests.stack.services import BIN

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def save(page: Page, name: str) -> None:
    """Save what is on the screen with a palette, which makes the file a third of the size."""
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(IMAGES / f"{name}.png", optimize=True)


def make_workspace(home: Path) -> tuple[Path, pbtune.Study]:
    studies = five_studies(home, rows=3000)
    best = min(studies.values(), key=lambda each: each.estimate)
    final = pbtune.unseal(best.path, in_process=True, mlflow=False)
    for study in (*studies.values(), final):
        study.sync()
    return home / "runs", final


def save_mlflow(page: Page, workspace: Path) -> None:
    command = [BIN / "pbtune", "ui", "--workspace", workspace, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.set_viewport_size({"width": 1600, "height": 640})
            page.goto(server.stdout.readline().split()[-1])
            page.get_by_text("Estimate only").first.wait_for()
            page.locator("button[data-component-id='mlflow.assistant.chat_panel.close']").first.click()
            page.mouse.move(0, 0)
            page.wait_for_timeout(2000)  # until the table has taken the room
            save(page, "mlflow")
        finally:
            server.send_signal(signal.SIGINT)


def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as home:
        workspace, final = make_workspace(Path(home))
        with chromium() as browser:
            page = browser.new_page()
            for name, shown, height in (("comparison", workspace, 900), ("report", final, 620)):
                page.set_viewport_size({"width": 1200, "height": height})
                page.goto(pbtune.write_report(shown, Path(home, f"{name}.html")).as_uri())
                save(page, name)
            save_mlflow(page, workspace)


if __name__ == "__main__":
    main()
