"""Finds the addressing modes that step a pointer round a buffer, and what each wants in its operands.

Machines say this in many ways: by a base and a length, by a first and a last address, with a comparison or
with a remainder. So a mode is known by what it does, not by its spelling. Each way to fill its operands is
tried on the pointers near both ends of the buffer, with the buffer at several addresses.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from attrs import evolve

from backend.select.instr_info import InstrInfo
from backend.select.patterns import AccessKind, MemoryPattern
from isa.meaning import Apply, Expr, Literal, Ref, refs
from isa.meaning_algebra import is_integer, value_of

_MAX_OPERANDS = 3  # beside the pointer: two for the buffer, and a step
_SAMPLE_LENGTHS = (1, 2, 3, 7, 64, 1000)  # in elements, of a buffer whose length is known only at run time


class OperandRole(NamedTuple):
    """What an operand holds: the sum of `constant`, and of the buffer's start and length or not."""

    start: int
    length: int
    constant: int

    def value(self, start: int, length: int) -> int:
        return self.start * start + self.length * length + self.constant


class ModuloMode(NamedTuple):
    pattern: MemoryPattern
    pointer: str
    roles: Mapping[str, OperandRole]


def steps_linearly(pattern: MemoryPattern) -> bool:
    """Return whether an access only adds an operand or a constant to its pointer, if it changes that."""
    match pattern.increment and pattern.increment.value:
        case None | Apply("add" | "sub", (Ref() | Literal(), Ref() | Literal() | Apply("neg"))):
            return True
    return False


@lru_cache(maxsize=8)
def has_modulo_modes(instr_info: InstrInfo) -> bool:
    """Return whether any access steps its pointer in another way than by adding to it."""
    if instr_info.machine.grid:
        return False
    return not all(steps_linearly(each) for patterns in instr_info.accesses.values() for each in patterns)


@lru_cache(maxsize=256)
def modulo_mode(
    instr_info: InstrInfo, kind: AccessKind, step: int, unit: int, length: int | None
) -> ModuloMode | None:
    """Return the best mode that steps by `step` bytes round `length`, if that is known, in any place.

    The pointer's distance from the start, the step and the length are all multiples of `unit`.
    """
    modes = []
    for pattern in instr_info.accesses.get(evolve(kind, post_increment=True), ()):
        if not steps_linearly(pattern) and (mode := as_modulo_mode(pattern, step, unit, length, instr_info)):
            modes.append(mode)

    def rank(mode: ModuloMode) -> tuple[float, int]:
        slots = mode.pattern.desc.slots.values()
        return mode.pattern.desc.cost, sum(slot.register_class is not None for slot in slots)

    return min(modes, key=rank, default=None)


def as_modulo_mode(
    pattern: MemoryPattern, step: int, unit: int, length: int | None, instr_info: InstrInfo
) -> ModuloMode | None:
    """Return how to fill a pattern's operands so that it steps in this way, if it can."""
    increment = pattern.increment
    if increment is None or pattern.address != increment.target or not is_integer(increment.value):
        return None
    memory = instr_info.machine.memory
    limit = sum(bank.size for bank in memory.banks)
    pointer = increment.target.name
    for roles in _fitting_roles(increment.value, pointer, step, unit, length, limit):
        if all(_fits(role, name, pattern, length) for name, role in roles.items()):
            return ModuloMode(pattern, pointer, roles)
    return None


def _fits(role: OperandRole, name: str, pattern: MemoryPattern, length: int | None) -> bool:
    slot = pattern.desc.slots[name]
    if slot.register_class is not None:
        return True
    is_constant = not role.start and (length is not None or not role.length)
    return is_constant and slot.immediate is not None and slot.immediate.holds(role.value(0, length or 0))


@lru_cache(maxsize=1024)
def _fitting_roles(
    update: Expr, pointer: str, step: int, unit: int, length: int | None, limit: int
) -> list[dict[str, OperandRole]]:
    """Return each way to fill the operands under which an expression is the wanted step."""
    names = list(dict.fromkeys(ref.name for ref in refs(update) if ref.name != pointer))
    if len(names) > _MAX_OPERANDS:
        return []
    choices = [OperandRole(1, 0, 0), OperandRole(0, 1, 0), OperandRole(1, 1, 0), OperandRole(0, 1, -1)]
    choices += [OperandRole(1, 1, -1), OperandRole(1, 1, -unit)]  # the last byte, or the last element
    choices += [OperandRole(0, 0, constant) for constant in (step, -step, step // unit, -step // unit)]
    cases = list(_cases(step, unit, length, limit))
    found = []
    for chosen in product(dict.fromkeys(choices), repeat=len(names)):
        roles = dict(zip(names, chosen, strict=True))
        for start, size, offset in cases:
            operands = {name: role.value(start, size) for name, role in roles.items()}
            if value_of(update, operands | {pointer: start + offset}) != start + (offset + step) % size:
                break
        else:
            found.append(roles)
    return found


def _cases(step: int, unit: int, length: int | None, limit: int) -> Iterator[tuple[int, int, int]]:
    """Yield buffers, as a start and a length, each with the offsets at which a mode may go wrong."""
    lengths = [length] if length else [unit * count for count in (*_SAMPLE_LENGTHS, limit // unit // 2)]
    for size in reversed(lengths):
        near_wrap = [end + change for end in (0, abs(step), -abs(step)) for change in (-unit, 0, unit)]
        offsets = dict.fromkeys(offset % size for offset in (*near_wrap, size // unit // 2 * unit))
        for start in (unit * 1001, unit, 0, max(0, limit - size) // unit * unit):
            yield from ((start, size, offset) for offset in offsets)
