"""Headless Chromium, which a file's tests share."""

import shutil

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
both_ways = pytest.mark.parametrize("offline", [False, True], ids=["served", "offline"])


@pytest.fixture(scope="module")  # Playwright keeps an event loop running until it is stopped
def browser():
    from playwright.sync_api import expect, sync_playwright  # most tests do not need it

    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=15_000)
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
