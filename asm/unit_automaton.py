"""Which units are held in the cycles to come, as an automaton built on demand (Proebsting and Fraser, 1994).

Since instructions may have alternative reservations, a state is the set of occupancies still possible.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from asm.program import Operation
from isa.model import PE, Machine
from lang.diagnostics import Diagnostic, Note

_Occupancy = tuple[tuple[int, str, PE], ...]  # sorted: a cycle from now, a unit, its PE
State = frozenset[_Occupancy]
IDLE: State = frozenset({()})


def issued(machine: Machine, state: State, operations: Sequence[Operation]) -> State:
    """The state one cycle on. Raises if there is no way to give every operation its units."""
    for operation in operations:
        pe = operation.pe or (0, 0)
        tried = {
            tuple(sorted((*held, *((use.cycle, use.unit, pe) for use in reservation))))
            for held in state
            for reservation in operation.instruction.required
        }
        state = frozenset(held for held in tried if not _overbooked(machine, held))
        if not state:
            cycle, unit, _ = _overbooked(machine, min(tried))[0]
            when = f" {cycle} cycle{'s' * (cycle > 1)} after this issues" if cycle else ""
            rule = Note(f"{machine.name} has {machine.units[unit]}", machine.rules[f"units.{unit}"])
            raise Diagnostic(f"no `{unit}` is free{when}", operation.span, notes=[rule])
    return advanced(state, 1)


def advanced(state: State, cycles: int) -> State:
    return frozenset(tuple((c - cycles, unit, pe) for c, unit, pe in held if c >= cycles) for held in state)


def _overbooked(machine: Machine, held: _Occupancy) -> list[tuple[int, str, PE]]:
    return [use for use, count in Counter(held).items() if count > machine.units[use[1]]]
