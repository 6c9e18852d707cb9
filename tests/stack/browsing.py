"""Headless Chromium, which reaches nothing but loopback. Set PBTUNE_SCREENSHOTS to a folder to see its pages."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

SCREEN = {"width": 1280, "height": 800}
_OPTIONS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # Playwright's own routes would switch the cache off
]


@contextmanager
def chromium():
    """A browser's context. Its pages share one cache, since MLflow's scripts take seconds to load."""
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        expect.set_options(timeout=120_000)
        context = playwright.chromium.launch(executable_path=program, args=_OPTIONS).new_context(viewport=SCREEN)
        context.set_default_timeout(120_000)
        # With loopback alone a browser is offline, and an older MLflow then waits with its list of experiments.
        context.add_init_script("Object.defineProperty(navigator, 'onLine', {value: true})")
        yield context


def screenshot(page, name):
    if folder := os.environ.get("PBTUNE_SCREENSHOTS"):
        page.wait_for_timeout(1000)
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)
