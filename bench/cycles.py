"""Simulated cycles per iteration of each `dsp` sample: unpipelined, pipelined, and fully optimised.

    python bench/cycles.py [--target T]... [KERNEL.k]...

A rate is the growth in cycles between two sizes, so set-up is left out. Every run is checked against the
reference interpreter. The bound is the MII of the optimised loop. The output is Markdown.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from common import SAMPLES, table

from asm.simulator import Simulator
from backend.driver import Compilation
from backend.options import Options
from backend.strategies import compile_kernel
from isa.load import load_machine
from lang import typed
from lang.check import check
from lang.files import read_source
from lang.interpreter import interpret
from lang.outputs import difference
from lang.random_inputs import seeded_case

SMALL, LARGE = 96, 576  # both multiples of every factor that the compiler unrolls by
LEVELS = (Options(pipeline=False), Options(unroll=1), Options())
HEADINGS = ("kernel", "`--no-pipeline`", "`--unroll 1`", "default", "bound", "bundles")


def cycles(kernel: typed.Kernel, compiled: Compilation, n: int) -> int:
    """Return the cycles of one checked call of size `n`."""
    inputs = seeded_case(kernel.signature, {"n": str(n)}, 0, lambda inputs: interpret(kernel, inputs)).inputs
    outcome = Simulator(compiled.generated.program).run(inputs)
    if wrong := difference(kernel.signature, inputs, outcome.outputs, interpret(kernel, inputs)):
        sys.exit(f"{kernel.signature.name}: {wrong}")
    return outcome.cycles


def report(paths: list[Path], target: str) -> None:
    machine = load_machine(target)
    rates: list[list[float]] = []

    def rows() -> Iterator[Sequence[object]]:
        for path in paths:
            kernel = check(read_source(path))
            levels = [compile_kernel(kernel, machine, options) for options in LEVELS]
            rates.append(
                [(cycles(kernel, c, LARGE) - cycles(kernel, c, SMALL)) / (LARGE - SMALL) for c in levels]
            )
            best = levels[-1].generated
            # Any form for short calls comes before the one for long calls.
            loop = next(loop for loop in reversed(best.loops) if not loop.loop.info.is_remainder)
            bound = loop.bounds.mii / loop.loop.info.unrolled
            yield path.stem, *rates[-1], bound, len(best.program.bundles)
        yield "geometric mean", *map(statistics.geometric_mean, zip(*rates, strict=True)), "", ""

    print(f"### `{target}`\n")
    table(HEADINGS, rows())
    print()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kernels", nargs="*", type=Path, help="kernels whose one size is called n")
    parser.add_argument("--target", action="append")
    args = parser.parse_args()
    for target in args.target or ("mesh4x4", "sc140"):
        report(args.kernels or sorted((SAMPLES / "dsp").glob("*.k")), target)
        gemm = check(read_source(SAMPLES / "nest" / "gemm.k"))
        taken = cycles(gemm, compile_kernel(gemm, load_machine(target), Options()), 32)
        print(
            f"`gemm.k` at n = 32 takes {taken:,} cycles: {32**3 / taken:.2f} multiply-accumulates a cycle.\n"
        )


if __name__ == "__main__":
    main()
