"""Simulated cycles of whole calls, short and long, as geometric means over the `dsp` samples.

Usage: python bench/calls.py [TARGET ...]

Set-up is included, and one build with no hint about `n` serves both sizes. Every run is checked against the
reference interpreter.
"""

from __future__ import annotations

import statistics
import sys
from collections.abc import Iterator

from common import SAMPLES, table
from cycles import LEVELS, cycles

from backend.strategies import compile_kernel
from isa.load import load_machine
from lang.check import check
from lang.files import read_source

SIZES = (16, 1000)


def rows(target: str) -> Iterator[list[str]]:
    machine = load_machine(target)
    kernels = [check(read_source(path)) for path in sorted(SAMPLES.glob("dsp/*.k"))]
    means: dict[int, list[float]] = {n: [] for n in SIZES}
    for options in LEVELS:
        builds = [(kernel, compile_kernel(kernel, machine, options)) for kernel in kernels]
        for n in SIZES:
            means[n].append(statistics.geometric_mean(cycles(kernel, built, n) for kernel, built in builds))
    for n in SIZES:
        yield [f"`{target}`", f"{n:,}", *(f"{mean:,.0f}" for mean in means[n])]


def main() -> None:
    found: list[list[str]] = []
    for target in sys.argv[1:] or ("mesh4x4", "sc140"):
        found += rows(target)
    table(("Target", "n", "Unpipelined", "Pipelined as written", "By default"), found)


if __name__ == "__main__":
    main()
