"""Checks that the default flags never lose much to `--unroll 1` or `--no-pipeline`, given `--typical`.

    python bench/defaults.py [--target T]... [KERNEL.k]...

Each sample is compiled three ways for n = 16, 64 and 1,000, and the whole call is simulated on made-up data.
In a sample with no `n`, every size is given that value. A call is left out if the target refuses it, or if it
is too large to simulate quickly. The exit status is 1 if the default is ever more than 5% behind.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import repeat
from pathlib import Path

from attrs import evolve
from common import SAMPLES, table

from asm.simulator import Simulator
from backend.options import Options
from backend.strategies import compile_kernel
from fuzz.machines import target_names
from isa.load import load_machine
from isa.model import Machine
from lang import typed
from lang.check import check
from lang.diagnostics import Diagnostic
from lang.files import read_source
from lang.random_inputs import seeded_case, seeded_scalars
from lang.signature import Values
from lang.sizes import shape_of, sizing_scalars

SIZES = (16, 64, 1000)
ALLOWED = 1.05
MOST_ELEMENTS = 200_000
MOST_CYCLES = 3_000_000


def simulator(kernel: typed.Kernel, machine: Machine, options: Options) -> Simulator:
    return Simulator(compile_kernel(kernel, machine, options).generated.program)


def made_up_call(simulated: Simulator, settings: dict[str, str]) -> Values | None:
    """Return inputs that the program accepts, unless the call is too large."""
    signature = simulated.program.signature
    scalars = seeded_scalars(signature, settings, 0)
    if sum(math.prod(shape_of(parameter, scalars)) for parameter in signature.parameters) > MOST_ELEMENTS:
        return None
    return seeded_case(signature, settings, 0, lambda inputs: simulated.run(inputs, MOST_CYCLES)).inputs


def ratios(path: Path, target: str) -> dict[str, float]:
    """Return, for each call of one sample, the default's cycles over the better of the other two builds'."""
    kernel, machine = check(read_source(path)), load_machine(target)
    default = Options(cores=machine.cores)
    has_n = any(parameter.name == "n" for parameter in kernel.signature.parameters)
    sizes = [parameter.name for parameter in sizing_scalars(kernel.signature)]
    names = ["n"] if has_n else sizes
    found = {}
    with suppress(Diagnostic):
        plain = [evolve(default, unroll=1), evolve(default, pipeline=False)]
        rivals = [simulator(kernel, machine, options) for options in plain]
        for size in SIZES if names else SIZES[:1]:
            with suppress(Diagnostic):
                if inputs := made_up_call(rivals[0], dict.fromkeys(names, str(size))):
                    typical = tuple((name, inputs[name]) for name in dict.fromkeys((*names, *sizes)))
                    tuned = simulator(kernel, machine, evolve(default, typical=typical))
                    name = f"`{path.stem}` at {size:,}" if names else f"`{path.stem}`"
                    found[name] = tuned.run(inputs).cycles / min(each.run(inputs).cycles for each in rivals)
    return found


def rows(paths: list[Path], targets: list[str], worst: list[float]) -> Iterator[list[object]]:
    with ProcessPoolExecutor() as pool:
        for target in targets:
            found: dict[str, float] = {}
            for each in pool.map(ratios, paths, repeat(target)):
                found |= each
            behind = [f"{name} ({ratio:.2f})" for name, ratio in found.items() if ratio > ALLOWED]
            worst.append(max(found.values()))
            mean = statistics.geometric_mean(found.values())
            yield [f"`{target}`", len(found), mean, worst[-1], "; ".join(behind) or "none"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kernels", nargs="*", type=Path, help="by default, every sample")
    parser.add_argument("--target", action="append", help="by default, every built-in target")
    arguments = parser.parse_args()
    paths = arguments.kernels or sorted(SAMPLES.glob("*/*.k"))
    worst: list[float] = []
    headings = ("target", "calls", "geometric mean", "worst", "more than 5% behind")
    table(headings, rows(paths, arguments.target or list(target_names()), worst))
    sys.exit(max(worst) > ALLOWED)


if __name__ == "__main__":
    main()
