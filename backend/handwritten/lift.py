"""Turns the body of a hand-written loop into the SSA form that the pipeliner takes.

Every write makes a new temporary, whose home is the register that the author chose. True dependences are then
plain to see, and the anti and output dependences come back from temporaries that share a home.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from asm import def_use, program
from backend import mir
from backend.handwritten.liveness import operand_registers, registers_read, registers_written
from backend.handwritten.memory_dependences import memory_order
from backend.mir import Carried, Temp
from isa.meaning import Assign, Load, Store
from isa.model import Label, Machine, Register
from lang.diagnostics import Diagnostic, Span
from lang.middle import ir


@frozen
class LiftedLoop:
    """A loop in SSA form, with the register that its author gave each temporary."""

    loop: mir.Loop
    homes: dict[Temp, Register]


def lift(
    source: program.Program,
    body: Sequence[program.Bundle],
    count: Register | int,
    live: set[Register],
    span: Span,
) -> LiftedLoop:
    """Return a loop's body in SSA form. `count` holds its trip count, and `live` is what is read after it."""
    sequence = [operation for bundle in body for operation in _sequentialise(source.machine, bundle)]
    accesses, memory = memory_order(sequence, source)
    names = _SsaNames(source.machine)
    operations = []
    for node, operation in enumerate(sequence):
        held = {o: operand_registers(source.machine, operation, o) for o in operation.instruction.operands}
        # A result is named before its pointer, and a guarded write reads the value that it may leave.
        operands = sorted((o for o in held if held[o]), key=lambda operand: operand.read)
        used = {o.name: tuple(map(names.read, held[o])) for o in operands if o.read or o.conditional}
        made = {o.name: tuple(map(names.write, held[o])) for o in operands if o.written}
        constants = _immediates(operation, source)
        operations.append(
            mir.Operation(operation.instruction, used, made, constants, operation.span, accesses.get(node))
        )
    carried = []
    for register, last in names.latest.items():
        if register in names.entry or register in live:
            value = names.entry.get(register) or names.new(register)
            init = names.new(register)
            carried.append(Carried(value, init, last, names.new(register) if register in live else None))
    block = mir.Block(tuple(operations), memory)
    trips = count if isinstance(count, int) else names.entry.get(count)
    if isinstance(count, Register) and count in names.latest:
        trips = next((c.init for c in carried if names.homes[c.init] == count), None)
    if trips is None:
        assert isinstance(count, Register)
        trips = names.new(count)
    return LiftedLoop(mir.Loop(trips, tuple(carried), (block,), ir.LoopInfo(span)), names.homes)


class _SsaNames:
    """Numbers the values in each register through one iteration."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.homes: dict[Temp, Register] = {}
        self.entry: dict[Register, Temp] = {}  # what is read before the iteration has written it
        self.latest: dict[Register, Temp] = {}

    def new(self, register: Register) -> Temp:
        is_wide = self.machine.registers[register.file].is_accumulator
        temp = Temp(register.file, self.machine.spell(register), is_wide)
        self.homes[temp] = register
        return temp

    def read(self, register: Register) -> Temp:
        if register not in self.latest and register not in self.entry:
            self.entry[register] = self.new(register)
        return self.latest.get(register) or self.entry[register]

    def write(self, register: Register) -> Temp:
        self.latest[register] = self.new(register)
        return self.latest[register]


def _sequentialise(machine: Machine, bundle: program.Bundle) -> list[program.Operation]:
    """Return an order that does what a bundle does at once: each read comes before its overwrite."""
    waiting = list(bundle.operations)
    order = []
    for operation in waiting:
        instruction = operation.instruction
        if not all(isinstance(effect, Assign | Load | Store) for effect in instruction.effects):
            message = f"a loop that holds `{instruction.mnemonic}` cannot be pipelined"
            raise Diagnostic(message, operation.span, "the body may only compute, load and store")
    while waiting:
        for position, operation in enumerate(waiting):
            others = (other for other in waiting if other is not operation)
            if not any(_must_follow(machine, operation, other) for other in others):
                order.append(waiting.pop(position))
                break
        else:
            hint = "write them one to a line, with a spare register"
            raise Diagnostic("these instructions work only if issued together", waiting[0].span, hint)
    return order


def _must_follow(machine: Machine, operation: program.Operation, other: program.Operation) -> bool:
    """Return whether an operation overwrites what another of its bundle reads, or is forwarded its result."""
    read_before = registers_read(machine, [other]) - _forwarded(machine, other)
    if registers_written(machine, [operation]) & read_before:
        return True
    if _forwarded(machine, operation) & registers_written(machine, [other]):
        return True
    return operation.instruction.stores and other.instruction.loads


def _forwarded(machine: Machine, operation: program.Operation) -> set[Register]:
    """Return the registers that an operation reads as its own bundle leaves them."""
    reads = def_use.reads(machine, operation)
    return {cell.register for operand, cell in reads if operand.forwarded and cell.register}


def _immediates(operation: program.Operation, source: program.Program) -> dict[str, int]:
    """Return an operation's constant operands, with arrays' labels as their addresses."""
    addresses = {array.name: array.address or 0 for array in source.arrays}
    return {
        operand.name: addresses[value.name] if isinstance(value, Label) else value
        for operand, value in zip(operation.instruction.operands, operation.values, strict=True)
        if isinstance(value, int | Label)
    }
