"""Takes the README's picture of a real page, with Chromium: `python docs/screenshot.py`."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import kc

DOCS = Path(__file__).parent

if __name__ == "__main__":
    kernel = kc.compile(DOCS.parent / "samples/dsp/fir.k", "mesh4x4")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1366, "height": 768})
        tab.set_content(kernel.html)
        tab.click("nav [data-show='0']")
        tab.locator(".cycle > :visible", has_text="mac").nth(4).click()
        tab.screenshot(path=DOCS / "page.png")
