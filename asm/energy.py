"""Prices a bundle by its machine's energy figures."""

from __future__ import annotations

from asm.def_use import reads, writes
from asm.program import Bundle
from isa.meaning import Load, Store
from isa.model import Machine


def static_energy(machine: Machine, bundle: Bundle) -> float:
    """Return a bundle's energy without its guarded accesses, which are counted as they happen."""
    prices, total = machine.energy, 0.0
    for operation in bundle.operations:
        total += operation.instruction.energy
        for _, cell in reads(machine, operation):
            if cell.register:
                total += prices.register_read
            elif cell.pe != operation.pe:
                total += prices.hop
        total += sum(prices.register_write for _, cell in writes(machine, operation) if cell.register)
        for effect in operation.instruction.effects:
            if isinstance(effect, Load | Store) and effect.guard is None:
                total += prices.load if isinstance(effect, Load) else prices.store
    return total


def guarded_energy(machine: Machine, bundle: Bundle) -> float:
    """Return the energy of a bundle's guarded accesses, if all of them happen."""
    guarded = (effect for effect in bundle.effects if isinstance(effect, Load | Store) and effect.guard)
    return sum(
        machine.energy.load if isinstance(effect, Load) else machine.energy.store for effect in guarded
    )
