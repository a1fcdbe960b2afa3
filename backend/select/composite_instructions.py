"""Takes apart the instructions that do several independent things, and matches the parts.

A `mac` that also loads twice and steps both pointers has three parts: the sum, and each load with its step.
A part matches an operation that has the same effects, whatever instruction that was selected as.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import permutations

from attrs import evolve, field, frozen

from backend.mir import Operation, Temp
from backend.select.instr_info import InstrInfo
from backend.select.patterns import InstrDesc
from isa.meaning import Apply, Assign, Effect, Expr, Literal, Load, Ref, Store, refs
from isa.meaning_algebra import low_word
from lang.middle.opcodes import OPCODES

Part = tuple[Effect, ...]


@frozen(eq=False)
class Composite:
    """An instruction, as its parts. Those that only compute come first."""

    desc: InstrDesc
    parts: tuple[Part, ...]


@frozen
class Filling:
    """The operands of a composite instruction that its parts have filled so far."""

    reads: dict[str, Temp] = field(factory=dict)
    writes: dict[str, Temp] = field(factory=dict)
    immediates: dict[str, int] = field(factory=dict)


@lru_cache(maxsize=8)
def composites(instr_info: InstrInfo) -> list[Composite]:
    """Return the machine's composite instructions, those with the most parts first."""
    found = []
    for desc in () if instr_info.machine.grid else instr_info.descs.values():
        parts = split_into_parts(desc, instr_info)
        if len(parts) > 1 and sum(isinstance(part[0], Store) for part in parts) <= 1:
            found.append(Composite(desc, parts))
    return sorted(found, key=lambda composite: (-len(composite.parts), composite.desc.cost))


def split_into_parts(desc: InstrDesc, instr_info: InstrInfo) -> tuple[Part, ...]:
    """Return an instruction's parts, or none unless it does plain work on single registers."""
    instruction = desc.instruction
    is_plain = all(isinstance(e, Assign | Load | Store) and not e.guard for e in instruction.effects)
    if not is_plain or desc in instr_info.packed or any(each.lanes > 1 for each in instruction.operands):
        return ()
    assigns = [effect for effect in instruction.effects if isinstance(effect, Assign)]
    accesses: list[Part] = []
    for access in instruction.effects:
        if isinstance(access, Load | Store):
            steps = [assign for assign in assigns if assign.target in refs(access.address)]
            assigns = [assign for assign in assigns if assign not in steps]
            accesses.append((access, *steps))
    return (*((assign,) for assign in assigns), *accesses)


def match_part(
    part: Part, desc: InstrDesc, operation: Operation, memory: int, so_far: Filling
) -> Filling | None:
    """Return the filling with which a part does what an operation does. Its array lies in `memory`."""
    effects = operation.instruction.effects
    if len(effects) != len(part) or any(effect.guard for effect in effects):
        return None
    if any(len(temps) > 1 for temps in (*operation.reads.values(), *operation.writes.values())):
        return None
    matcher = _PartMatcher(desc, operation, memory, part)
    for order in permutations(effects):
        found = [so_far]
        for own, other in zip(part, order, strict=True):
            found = [longer for filling in found for longer in matcher.effect(own, other, filling)]
        if found:
            return found[0]
    return None


class _PartMatcher:
    """Each method takes something of the composite, and then the same of the operation."""

    def __init__(self, desc: InstrDesc, operation: Operation, memory: int, part: Part) -> None:
        self._desc, self._operation, self._memory = desc, operation, memory
        # A pointer that steps may be in another class, since the caller can move it for the whole loop.
        self._pointers = {effect.target.name for effect in part[1:] if isinstance(effect, Assign)}

    def effect(self, own: Effect, other: Effect, so_far: Filling) -> Iterator[Filling]:
        if isinstance(own, Assign) and isinstance(other, Assign):
            value: Expr | None = own.value
            theirs: Expr | None = other.value
            if not self._operation.writes[other.target.name][0].wide:
                value, theirs = low_word(own.value) or value, low_word(other.value) or theirs
            elif not (own.target.wide and other.target.wide):
                return
            assert value and theirs
            for filling in self._value(value, theirs, so_far):
                yield from self._target(own.target, other.target, filling)
        elif isinstance(own, Load) and isinstance(other, Load) and self._is_same_access(own, other):
            for filling in self._value(own.address, other.address, so_far):
                yield from self._target(own.target, other.target, filling)
        elif isinstance(own, Store) and isinstance(other, Store) and self._is_same_access(own, other):
            for filling in self._value(own.address, other.address, so_far):
                yield from self._value(own.value, other.value, filling)

    def _is_same_access(self, own: Load | Store, other: Load | Store) -> bool:
        is_aligned = self._desc.instruction.alignment <= own.size
        is_alike = own.element == other.element and own.count == other.count == 1
        return is_aligned and is_alike and own.memory in (None, self._memory)

    def _target(self, own: Ref, other: Ref, so_far: Filling) -> Iterator[Filling]:
        (temp,) = self._operation.writes[other.name]
        if temp.register_class == self._desc.writes[own.name] or own.name in self._pointers:
            yield evolve(so_far, writes={**so_far.writes, own.name: temp})

    def _value(self, own: Expr, other: Expr, so_far: Filling) -> Iterator[Filling]:
        if isinstance(other, Ref) and other.name in self._operation.immediates:
            other = Literal(self._operation.immediates[other.name])
        if isinstance(own, Ref):
            yield from self._operand(own, other, so_far)
        elif isinstance(own, Apply) and isinstance(other, Apply) and own.opcode == other.opcode:
            orders = [other.args, other.args[::-1]] if OPCODES[own.opcode].commutative else [other.args]
            for args in orders:
                found = [so_far]
                for mine, theirs in zip(own.args, args, strict=True):
                    found = [longer for filling in found for longer in self._value(mine, theirs, filling)]
                yield from found
        elif isinstance(own, Literal) and own == other:
            yield so_far
        if isinstance(other, Apply) and other.opcode == "add" and self._is_zero(other.args[1]):
            yield from self._value(own, other.args[0], so_far)

    def _is_zero(self, expr: Expr) -> bool:
        return isinstance(expr, Ref) and self._operation.immediates.get(expr.name) == 0

    def _operand(self, own: Ref, other: Expr, so_far: Filling) -> Iterator[Filling]:
        slot = self._desc.slots[own.name]
        if isinstance(other, Literal) and isinstance(other.value, int):
            number = other.value
            fits = slot.immediate and slot.immediate.holds(number)
            if fits and so_far.immediates.get(own.name, number) == number:
                yield evolve(so_far, immediates={**so_far.immediates, own.name: number})
        elif isinstance(other, Ref) and own.wide == other.wide:
            (temp,) = self._operation.reads[other.name]
            fits = temp.register_class == slot.register_class or own.name in self._pointers
            if fits and so_far.reads.get(own.name, temp) is temp:
                yield evolve(so_far, reads={**so_far.reads, own.name: temp})
