"""`--objective energy`: compiles a kernel in several ways, and keeps the thriftiest in the simulator.

The fastest program is among the candidates, and another replaces it only if it uses no more on a small case,
on a large one, and for the work that the large one adds. The data is made up from a fixed seed.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from attrs import evolve

from asm.program import Program
from asm.simulator import Simulator
from backend.options import Options
from lang.diagnostics import Diagnostic
from lang.seeded import seeded_case
from lang.signature import Element, Values
from lang.sizes import shape_of

SEEDS = {"low": 1, "normal": 3, "high": 12}
SIZES = (32, 256)  # for every parameter on which an array's size depends
MOST_ELEMENTS = 50_000
MOST_CYCLES = 200_000


def candidates(options: Options) -> Iterator[Options]:
    """The fastest first, then the one that is thriftiest by the compiler's own estimates, then others."""
    yield evolve(options, objective="time")
    for seed in range(options.seed, options.seed + SEEDS[options.effort]):
        yield evolve(options, seed=seed)
    if options.unroll is None:
        yield evolve(options, unroll=1)


def thriftiest(programs: Sequence[Program]) -> int:
    """Which of the `candidates` to keep. Where nothing can be measured, the estimates decide."""
    simulators = [Simulator(program) for program in programs]
    cases = list(_cases(simulators[0]))
    if not cases:
        return min(1, len(programs) - 1)
    energies = [_energies(simulator, cases) for simulator in simulators]
    fit = [n for n, own in enumerate(energies) if all(a <= b for a, b in zip(own, energies[0], strict=True))]
    return min(fit, key=lambda n: sum(energies[n]))


def _cases(simulator: Simulator) -> Iterator[Values]:
    signature = simulator.program.signature
    scalars = [p.name for p in signature.parameters if not p.sizes and p.element is Element.I32]
    sizes = " ".join(size for parameter in signature.parameters for size in parameter.sizes)
    sizing = [name for name in scalars if name in re.findall(r"\w+", sizes)]
    for size in SIZES if sizing else SIZES[:1]:
        with suppress(Diagnostic):
            shapes = (shape_of(parameter, dict.fromkeys(sizing, size)) for parameter in signature.parameters)
            if sum(map(math.prod, shapes)) <= MOST_ELEMENTS:
                settings = dict.fromkeys(sizing, str(size))
                case = seeded_case(signature, settings, 0, lambda x: simulator.run(x, max_cycles=MOST_CYCLES))
                yield case.inputs


def _energies(simulator: Simulator, cases: Sequence[Values]) -> list[float]:
    """For each case, and then for what the last adds to the first."""
    try:
        used = [simulator.run(case, max_cycles=16 * MOST_CYCLES).energy_pj for case in cases]
    except Diagnostic:  # such as copies of an array that do not fit their banks
        return [math.inf] * (len(cases) + 1)
    return [*used, round(used[-1] - used[0], 3)]
