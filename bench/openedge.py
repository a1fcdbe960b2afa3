"""Instructions, and simulated cycles for each iteration, of the `openedge` and `dsp` kernels on openedge."""

from __future__ import annotations

from pathlib import Path

from common import SAMPLES, table

from backend.options import Options
from isa.load import load_machine
from kc.build import build, seeded_inputs
from lang.check import check
from lang.diagnostics import Diagnostic
from lang.files import read_source

SHORT, LONG = 24, 120


def row(path: Path) -> list[object]:
    kernel = check(read_source(path))
    try:
        built = build(kernel, load_machine("openedge"), Options())
    except Diagnostic as refusal:
        return [path.stem, refusal.message, ""]
    short, long = (built.run_checked(seeded_inputs(kernel, {"n": str(n)}, 0)).cycles for n in (SHORT, LONG))
    return [path.stem, len(built.program.bundles), (long - short) / (LONG - SHORT)]


if __name__ == "__main__":
    paths = [path for group in ("openedge", "dsp") for path in sorted(SAMPLES.glob(f"{group}/*.k"))]
    table(("kernel", "instructions", "cycles an iteration"), map(row, paths))
