"""The page, driven in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import kc

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --dump-dom"""
VISITOR = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const point = (element) => element.dispatchEvent(new MouseEvent("mouseover", { bubbles: true }));
const drawn = () => all(".cycle").findIndex((layer) => getComputedStyle(layer).display !== "none");
const seen = { cycles: [drawn()] };
point(all(".lifetimes tr")[0]);
const parts = [".mesh", ".reservations", ".lifetimes", ".wide > svg", "#assembly"];
seen.lit = parts.map((p) => all(p + " .lit").length > 0);
seen.source = all("#source .near").map((line) => line.textContent);
point(all("#source [data-line='9']")[0]);
seen.near = all("#assembly .near").map((operation) => operation.textContent);
for (const step of [1, -1, -1]) {
  all(`[data-step='${step}']`)[0].click();
  seen.cycles.push(drawn());
}
document.title = JSON.stringify(seen);
</script></body>"""


@pytest.fixture(scope="module")
def biquad():
    return kc.compile(Path(__file__).parents[2] / "samples/dsp/biquad.k", "mesh4x4", unroll=1)


def test_the_page_loads_nothing_else(biquad):
    assert not re.search(r"\b(src|href)=|url\(|@import", biquad.html)


@pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
def test_hovering_links_the_views_and_the_mesh_steps(biquad, tmp_path):
    (page := tmp_path / "page.html").write_text(biquad.html.replace("</body>", VISITOR), encoding="utf-8")
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    words = [BROWSER, *FLAGS.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(words, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))
    assert seen["lit"] == [True] * 5
    assert len(seen["source"]) == 1
    assert seen["near"]
    assert all(" st.i16 " in operation for operation in seen["near"])
    assert seen["cycles"] == [0, 1, 0, biquad.report["loops"][0]["ii"] - 1]
