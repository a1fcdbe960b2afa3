"""Spill slots, the registers that allocation may use, and the code that moves a value between the two.

Where a machine needs a spare register to reach a slot, one is set aside from the start, so a spill can never
itself run out of registers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cache

from attrs import evolve, field, frozen

from asm.program import Origin
from backend.mir import Access, Operation, Temp
from backend.select import InstrBuilder
from backend.vliw.lir import AllocatedInstr, Instr, Location, Move, Renames, ties
from isa.model import Machine, Register
from lang.diagnostics import Diagnostic, Span
from lang.middle import ir
from lang.signature import Element, Role

WORD = 4
FAR = 2048  # an address that only a frame of hundreds of slots reaches


@frozen
class FrameArea:
    """Where the slots lie: upwards from `start`, which counts from the register in `base` if there is one."""

    start: int = 0
    base: Mapping[Temp, Register] = field(factory=dict)


class Frame:
    def __init__(
        self, machine: Machine, builder: InstrBuilder, area: FrameArea, keep: Collection[Register] = ()
    ) -> None:
        self.machine, self.builder, self.area = machine, builder, area
        self.top = area.start
        self._moves: dict[Hashable, tuple[list[Operation], Temp, Temp]] = {}
        self._base = next(iter(area.base), None)
        kept = {*keep, *area.base.values(), machine.convention.stack}
        preserved = machine.convention.preserved
        self.usable: dict[str, list[int]] = {}
        self._spare: dict[str, list[int]] = {}
        needs = self._spare_needs()
        for name, file in machine.registers.items():
            free = [n for n in range(file.count) if n not in file.reserved and Register(name, n) not in kept]
            scratch = [n for n in free if Register(name, n) not in preserved]
            saved = [n for n in free if Register(name, n) in preserved]
            # A spare is overwritten without being saved, so it is never one that the caller keeps.
            cut = max(0, len(scratch) - needs[name])
            self.usable[name], self._spare[name] = scratch[:cut] + saved, scratch[cut:]

    def scratch_copy(self) -> Frame:
        """A frame to experiment with."""
        frame = copy(self)
        frame.top = self.area.start
        return frame

    def new_slot(self) -> int:
        self.top += WORD
        return self.top - WORD

    def load(self, slot: int, into: str) -> tuple[list[Operation], Temp]:
        operations, temp = self.builder.load_word(self._base, slot, into)
        return self._noted(operations, slot, Origin.RELOAD, "reload"), temp

    def store(self, temp: Temp, slot: int) -> list[Operation]:
        return self._noted(self.builder.store_word(temp, self._base, slot), slot, Origin.SPILL, "spill")

    def move(self, temp: Temp, source: Location, target: Location) -> Move:
        """At least one of the two places is a register."""
        slots = [place if isinstance(place, int) else None for place in (source, target)]
        key = (temp.register_class, *slots)
        if key not in self._moves:
            self._moves[key] = self._selected(Temp(temp.register_class), *slots)
        operations, before, after = self._moves[key]
        ends = (before, source), (after, target)
        known = {name: place for name, place in ends if isinstance(place, Register)}
        return Move(source, target, tuple(self._bound(operations, known)))

    def jump(self, label: str, renames: Renames = ()) -> tuple[AllocatedInstr, ...]:
        """Without a plain jump, this takes a spare register or the first condition bit."""
        operations = self.builder.jump()
        made = (temp for operation in operations for temp in operation.defines)
        bits = {
            t: Register(t.register_class, 0)
            for t in made
            if self.machine.registers[t.register_class].bits == 1
        }
        *others, last = self._bound(operations, bits)
        return *others, AllocatedInstr(Instr(last.operation, label), last.registers, renames, always=True)

    def adjust_base(self, distance: int) -> Move:
        """Opens or closes a frame on the stack."""
        ((base, register),) = self.area.base.items()
        operations, moved = self.builder.compute("add", base, distance, into=register.file)
        return Move(register, register, tuple(self._bound(operations, {moved: register})))

    def _selected(
        self, value: Temp, source: int | None, target: int | None
    ) -> tuple[list[Operation], Temp, Temp]:
        file = value.register_class
        if target is not None:
            return self.store(value, target), value, value
        operations, result = self.builder.move(value, file) if source is None else self.load(source, file)
        return operations, value, result

    def _noted(
        self, operations: Sequence[Operation], slot: int, origin: Origin, note: str
    ) -> list[Operation]:
        array = _slot_array(slot, self.machine.span)
        return [
            evolve(op, access=Access(array, op.instruction.stores), origin=origin, note=note)
            if op.instruction.loads or op.instruction.stores
            else op
            for op in operations
        ]

    def _bound(
        self, operations: Sequence[Operation], known: dict[Temp, Register]
    ) -> Iterator[AllocatedInstr]:
        known = {**known, **self.area.base}
        spare = {name: list(indices) for name, indices in self._spare.items()}
        for operation in reversed(operations):
            for temp in operation.defines:
                if temp not in known:
                    if not spare[temp.register_class]:
                        name, file = self.machine.name, temp.register_class
                        message = f"`{name}` has too few `{file}` registers to move a value or reach its slot"
                        raise Diagnostic(message, self.machine.rules.get(f"registers.{file}"))
                    known[temp] = Register(temp.register_class, spare[temp.register_class].pop())
            known.update((old, known[new]) for old, new in ties(operation) if old not in known)
        for operation in operations:
            operands = {**operation.reads, **operation.writes}
            yield AllocatedInstr(
                Instr(operation), {name: known[temps[0]] for name, temps in operands.items()}
            )

    def _spare_needs(self) -> Counter[str]:
        files = self.machine.registers
        try:
            jump = self.builder.jump()
        except Diagnostic:
            jump = []  # many kernels never need one
        needs = Counter(
            t.register_class for op in jump for t in op.defines if files[t.register_class].bits > 1
        )
        far = min(self.top + FAR, self.machine.memory.banks[0].size // WORD * WORD - WORD)
        for name in (name for name, file in files.items() if file.bits > 1):
            value = Temp(name)
            sequences = []
            # A class that cannot be moved, or cannot be stored, fails only if it ever has to be.
            with suppress(Diagnostic):
                sequences.append(self.builder.move(value, name))
            with suppress(Diagnostic):
                sequences += [self.load(far, name), (self.store(value, far), value)]
            for operations, result in sequences:
                reused = {result, *(old for operation in operations for old, _ in ties(operation))}
                needs |= Counter(t.register_class for op in operations for t in op.defines if t not in reused)
        return needs


@cache
def _slot_array(slot: int, span: Span) -> ir.Array:
    """Each slot is an array of its own, so that only accesses of the same slot are kept in order."""
    return ir.Array("spill", Element.I32, 1, Role.LOCAL, span)
