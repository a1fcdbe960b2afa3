"""Time and energy of one simulated call, with the host's transfers beside them."""

from __future__ import annotations

import math
from collections import Counter

from attrs import frozen

from asm.program import Program
from lang.signature import Role, Values
from lang.types import Number


@frozen
class Measurement:
    """The cost of one call, and the scalar arguments with which it was made."""

    scalars: dict[str, Number]
    cycles: int
    energy_pj: float
    transfer_cycles: int | None  # of the busiest bank; None where the host and the kernel share one memory
    cycles_per_call: int  # in a stream of calls, whose transfers overlap the computing


def measurement(program: Program, inputs: Values, cycles: int, energy_pj: float) -> Measurement:
    """Return a simulated call's figures, together with the time of its transfers."""
    scalars = {name: value for name, value in inputs.items() if not isinstance(value, list)}
    transfer = _transfer_cycles(program, inputs) if program.machine.grid else None
    return Measurement(scalars, cycles, round(energy_pj, 1), transfer, max(cycles, transfer or 0))


def _transfer_cycles(program: Program, inputs: Values) -> int:
    """Return the cycles that the host spends on the busiest bank.

    Inputs go in to every bank that holds them, and outputs come back. Tables stay from call to call.
    """
    memory = program.machine.memory
    moved: Counter[int] = Counter()
    for array in program.arrays:
        if array.role not in (Role.TABLE, Role.LOCAL):
            size = array.count_elements(program.signature, inputs) * memory.stride(array.element)
            for bank in array.banks:
                moved[bank] += size * (2 if array.role is Role.INOUT else 1)
    return math.ceil(max(moved.values(), default=0) / memory.host_bytes_per_cycle)
