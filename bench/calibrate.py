"""Compares the cycles that the tuner's cost model estimates for a call with those that the simulator counts.

    python bench/calibrate.py [--target T]... [KERNEL.k]...

The estimate is the one by which the tuner ranks candidates, before any loop is scheduled, and it is given the
call's real scalar arguments. The heuristics are fitted to the `dsp`, `nest` and `frames` samples; `codec` and
`ml` are held out, to show whether a change to them carries over. A ratio is the estimate over the simulator's
count, and the spread is the ratios' geometric standard deviation. The tuner only compares estimates, so the
spread matters more than the mean. The output is Markdown.
"""

from __future__ import annotations

import argparse
import math
import statistics
from collections import defaultdict
from pathlib import Path

from attrs import evolve
from common import SAMPLES, table

from asm.simulator import Simulator
from backend.driver import make_backend
from backend.options import Options, quiet
from backend.strategies import compile_kernel
from backend.tune.plans import AS_WRITTEN
from backend.tune.scoring import Scorer
from isa.load import load_machine
from isa.model import Machine
from lang.check import check
from lang.files import read_source
from lang.interpreter import interpret
from lang.middle.analysis.trip_counts import typical_sizes
from lang.random_inputs import seeded_case

FITTED = ("dsp", "nest", "frames")
HELD_OUT = ("codec", "ml")


def measure(path: Path, machine: Machine) -> tuple[float, int]:
    """Return the estimated and the simulated cycles of one call on seeded inputs."""
    kernel = check(read_source(path))
    compilation = compile_kernel(kernel, machine, Options())
    inputs = seeded_case(kernel.signature, {}, 0, lambda inputs: interpret(kernel, inputs)).inputs
    simulated = Simulator(compilation.generated.program).run(inputs).cycles

    tuned = compilation.optimised
    arguments = {name: value for name, value in inputs.items() if isinstance(value, int)}
    sizes = evolve(typical_sizes(tuned), parameters=arguments)
    scorer = Scorer(make_backend(machine, compilation.options, quiet), compilation.options, sizes)
    return scorer.likely_cost(scorer.make_candidate(AS_WRITTEN, tuned)).cycles, simulated


def report(paths: list[Path], target: str) -> None:
    """Print each kernel's ratio on one target, and a summary of the fitted and the held-out kernels."""
    machine = load_machine(target)
    rows = []
    groups: defaultdict[str, list[float]] = defaultdict(list)
    for path in paths:
        estimated, simulated = measure(path, machine)
        rows.append((path.stem, round(estimated), simulated, estimated / simulated))
        groups["fitted" if path.parent.name in FITTED else "held out"].append(estimated / simulated)
    summary = []
    for name, ratios in groups.items():
        spread = math.exp(statistics.pstdev(map(math.log, ratios)))
        summary.append((name, len(ratios), statistics.geometric_mean(ratios), spread))

    print(f"### `{target}`\n")
    table(("kernel", "estimated", "simulated", "ratio"), rows)
    print()
    table(("kernels", "number", "geometric mean", "spread"), summary)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kernels", nargs="*", type=Path, help="by default, the fitted and held-out samples")
    parser.add_argument("--target", action="append", help="by default, mesh4x4 and sc140")
    arguments = parser.parse_args()
    paths = arguments.kernels
    if not paths:
        for folder in FITTED + HELD_OUT:
            paths += sorted(SAMPLES.glob(f"{folder}/*.k"))
    for target in arguments.target or ("mesh4x4", "sc140"):
        report(paths, target)


if __name__ == "__main__":
    main()
