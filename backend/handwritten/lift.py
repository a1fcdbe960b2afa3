"""Turns the body of a hand-written loop into the SSA form that the pipeliner takes.

Every write makes a new temporary, whose home is the register that the author chose. True dependences are then
plain to see, and the anti and output dependences come back from temporaries that share a home.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from asm import program
from backend import mir
from backend.handwritten.liveness import reads, registers, writes
from backend.handwritten.memory_dependences import memory_order
from backend.mir import Carried, Temp
from isa.meaning import Assign, Load, Store
from isa.model import Label, Machine, Register
from lang.diagnostics import Diagnostic, Span
from lang.middle import ir


@frozen
class Lifted:
    loop: mir.Loop
    homes: dict[Temp, Register]


def lift(
    source: program.Program,
    body: Sequence[program.Bundle],
    count: Register | int,
    live: set[Register],
    span: Span,
) -> Lifted:
    """`count` holds the trip count when the loop starts, and `live` is what is read after it."""
    sequence = [operation for bundle in body for operation in _one_at_a_time(bundle)]
    accesses, memory = memory_order(sequence, source, span)
    names = _Names(source.machine)
    operations = []
    for node, operation in enumerate(sequence):
        operands = sorted(registers(operation), key=lambda pair: pair[0].read)  # a result before its pointer
        used = {o.name: tuple(map(names.read, held)) for o, held in operands if o.read or o.conditional}
        made = {o.name: tuple(map(names.write, held)) for o, held in operands if o.written}
        constants = _immediates(operation, source)
        operations.append(
            mir.Operation(operation.instruction, used, made, constants, operation.span, accesses.get(node))
        )
    carried = tuple(
        Carried(names.entry.get(r) or names.new(r), names.new(r), last, names.new(r) if r in live else None)
        for r, last in names.latest.items()
        if r in names.entry or r in live
    )
    block = mir.Block(tuple(operations), memory)
    trips = count if isinstance(count, int) else names.entry.get(count)
    if isinstance(count, Register) and count in names.latest:
        trips = next((c.init for c in carried if names.homes[c.init] == count), None)
    if trips is None:
        assert isinstance(count, Register)
        trips = names.new(count)
    return Lifted(mir.Loop(trips, carried, (block,), ir.LoopInfo(span)), names.homes)


class _Names:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.homes: dict[Temp, Register] = {}
        self.entry: dict[Register, Temp] = {}  # what is read before the iteration has written it
        self.latest: dict[Register, Temp] = {}

    def new(self, register: Register) -> Temp:
        temp = Temp(register.file, self.machine.spell(register))
        self.homes[temp] = register
        return temp

    def read(self, register: Register) -> Temp:
        if register not in self.latest and register not in self.entry:
            self.entry[register] = self.new(register)
        return self.latest.get(register) or self.entry[register]

    def write(self, register: Register) -> Temp:
        self.latest[register] = self.new(register)
        return self.latest[register]


def _one_at_a_time(bundle: program.Bundle) -> list[program.Operation]:
    """An order that does what the bundle does at once: whatever reads comes before what overwrites it."""
    waiting, order = list(bundle.operations), []
    for operation in waiting:
        instruction = operation.instruction
        if not all(isinstance(effect, Assign | Load | Store) for effect in instruction.effects):
            message = f"a loop that holds `{instruction.mnemonic}` cannot be pipelined"
            raise Diagnostic(message, operation.span, "the body may only compute, load and store")
    while waiting:
        ready = (k for k, op in enumerate(waiting) if not any(_spoils(op, o) for o in waiting if o is not op))
        if (position := next(ready, None)) is None:
            hint = "write them one to a line, with a spare register"
            raise Diagnostic("these instructions work only if issued together", waiting[0].span, hint)
        order.append(waiting.pop(position))
    return order


def _spoils(first: program.Operation, second: program.Operation) -> bool:
    forwarded = {r for operand, held in registers(second) if operand.forwarded for r in held}
    needed = {r for operand, held in registers(first) if operand.forwarded for r in held}
    overwrites = writes(first) & (reads(second) - forwarded) or needed & writes(second)
    return bool(overwrites) or (first.instruction.stores and second.instruction.loads)


def _immediates(operation: program.Operation, source: program.Program) -> dict[str, int]:
    addresses = {array.name: array.address or 0 for array in source.arrays}
    return {
        operand.name: addresses[value.name] if isinstance(value, Label) else value
        for operand, value in zip(operation.instruction.operands, operation.values, strict=True)
        if isinstance(value, int | Label)
    }
