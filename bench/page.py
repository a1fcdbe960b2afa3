"""The size of a kernel's page, and how soon Chromium shows it and answers: `page.py [FILE TARGET]...`."""

from __future__ import annotations

import shutil
import sys
import tempfile
import time
from pathlib import Path

from common import SAMPLES, run_kc, table
from playwright.sync_api import Browser, sync_playwright

CASES = [(SAMPLES / "frames/kws.k", target) for target in ("mesh4x4", "sc140")]
MOST_MARKS = 60  # instructions that are pointed at, and as many lines, spread over the whole page

# Each figure runs from an event until the frame after it has been drawn.
SLOWEST_ANSWERS = """async (most) => {
  const every = (selector) => [...document.querySelectorAll(selector)];
  const spread = (items) => items.filter((_, k) => k % Math.ceil(items.length / most) === 0);
  const timed = async (element, type) => {
    const start = performance.now();
    element.dispatchEvent(new PointerEvent(type, { bubbles: true }));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
  };
  const [pointing, choosing] = [[], []];
  for (const item of [...spread(every("#assembly span")), ...spread(every("#source [data-line]"))]) {
    pointing.push(await timed(item, "pointermove"));
  }
  for (const loop of every("nav [data-show]")) {
    choosing.push(await timed(loop, "click"));
    for (const tab of every("section:not([hidden]) [data-tab]")) choosing.push(await timed(tab, "click"));
  }
  return [Math.max(...pointing), Math.max(...choosing)];
}"""


def measure(browser: Browser, source: Path, target: str) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        run_kc("compile", source, "--target", target, "--json", "--html", page)
        tab = browser.new_page(viewport={"width": 1366, "height": 768})
        start = time.perf_counter()
        tab.goto(page.as_uri())
        tab.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        opening = 1000 * (time.perf_counter() - start)
        times = [opening, *tab.evaluate(SLOWEST_ANSWERS, MOST_MARKS)]
        return [source.name, target, page.stat().st_size / 1e6, *map(round, times)]


if __name__ == "__main__":
    cases = list(zip(map(Path, sys.argv[1::2]), sys.argv[2::2], strict=True)) or CASES
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        header = ["kernel", "target", "MB", "ms to open", "slowest mark, ms", "slowest change of view, ms"]
        table(header, (measure(chromium, *case) for case in cases))
