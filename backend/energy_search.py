"""Finds which of several programs for one kernel uses the least energy, by simulating them.

The first program is the fastest. Another replaces it only if it uses no more on a small case, on a large one,
and for the work that the large one adds. The data is made up from a fixed seed.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import suppress

from asm.program import Program
from asm.simulator import Simulator
from lang.diagnostics import Diagnostic
from lang.random_inputs import seeded_case
from lang.signature import Element, Values
from lang.sizes import shape_of, sizing_scalars

SIZES = (32, 256)  # for every parameter on which an array's size depends
MOST_ELEMENTS = 50_000
MOST_CYCLES = 200_000


def least_energy(programs: Sequence[Program]) -> int | None:
    """Return the position of the program to keep, or None if no case can be made up to measure them on."""
    simulators = [Simulator(program) for program in programs]
    cases = list(_cases(simulators[0]))
    if not cases:
        return None
    energies = [_energies(simulator, cases) for simulator in simulators]
    never_worse = [n for n, own in enumerate(energies) if all(map(operator.le, own, energies[0]))]
    return min(never_worse, key=lambda n: sum(energies[n]))


def _cases(simulator: Simulator) -> Iterator[Values]:
    signature = simulator.program.signature
    sizing = [p.name for p in sizing_scalars(signature) if p.element is Element.I32]
    for size in SIZES if sizing else SIZES[:1]:
        with suppress(Diagnostic):
            shapes = (shape_of(parameter, dict.fromkeys(sizing, size)) for parameter in signature.parameters)
            if sum(map(math.prod, shapes)) <= MOST_ELEMENTS:
                case = seeded_case(signature, {}, 0, lambda x: simulator.run(x, max_cycles=MOST_CYCLES), size)
                yield case.inputs


def _energies(simulator: Simulator, cases: Sequence[Values]) -> list[float]:
    """Return the energy for each case, and then for what the last adds to the first."""
    try:
        used = [simulator.run(case, max_cycles=16 * MOST_CYCLES).energy_pj for case in cases]
    except Diagnostic:  # such as copies of an array that do not fit their banks
        return [math.inf] * (len(cases) + 1)
    return [*used, round(used[-1] - used[0], 3)]
