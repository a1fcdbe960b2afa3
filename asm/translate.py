"""Each bundle as a Python function, so that nothing is decoded while the program runs.

A function takes the number of bundles that its core has run, and returns the number of the next. It reads
everything, checks it, and only then writes. Checks that cannot fail in this program are left out. The source
is made of numbers, fixed text and the opcodes' meanings: no name or text from a user's file enters it.

    R           the core's state: the slots below, then one for each `Cell` and each time of readiness
    U           the undefined value, on which every operation raises
    S0, M0_i16  bank 0's byte states and its contents by element; X0_2 masks bad addresses of 2 bytes
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from asm.flow import Flow
from asm.memory import READ_ONLY, WRITABLE
from asm.program import Bundle, Operation, Program
from asm.sequencer import COUNTS, ELAPSED, ENERGY, HALTED, LAST_COUNT, Sequencer
from asm.state import Cell, cell_of, cells_of, is_shared, reads, writes
from isa.meaning import (
    Apply,
    Assign,
    Barrier,
    Branch,
    Bulk,
    CoreIndex,
    Effect,
    Expr,
    Halt,
    Literal,
    Load,
    Ref,
    SetCount,
    SkipLoop,
    Store,
    inputs,
    refs,
)
from isa.model import Operand, Output, Pipeline, Register, ResultKind
from lang.diagnostics import Diagnostic
from lang.middle.opcodes import OPCODES, float_bits, wrap
from lang.signature import Element

_UNSIGNED = {Element.I8: ("u8", " & 0xFF"), Element.I16: ("u16", " & 0xFFFF"), Element.I32: ("i32", "")}


class _Write(NamedTuple):
    cell: Cell
    value: str
    latency: int
    guard: str
    operation: Operation


class _Access(NamedTuple):
    address: str
    effect: Load | Store
    guard: str
    operation: Operation


class Translation:
    """`origins` gives the bundle and the operation behind each line of `lines`."""

    def __init__(self, program: Program, flow: Flow) -> None:
        machine = program.machine
        self.program = program
        self.slots: dict[Cell, int] = {}
        self.ready: dict[Cell, int] = {}  # for the cells whose reads may come too soon
        self.size = COUNTS + machine.loops.depth
        operations = [operation for bundle in program.bundles for operation in bundle.operations]
        slow = [cell for op in operations for operand, cell in writes(machine, op) if operand.latency > 1]
        slow += [cell for op in operations for operand, cell in reads(machine, op) if operand.lead > 0]
        self.lands_late = bool(slow) and machine.pipeline is Pipeline.EXPOSED
        if not self.lands_late:
            self.ready = {cell: self._new_slot() for cell in dict.fromkeys(slow)}
        reservations = (r for operation in operations for r in operation.instruction.reservations)
        self.holds_units = any(use.cycle for reservation in reservations for use in reservation)
        self.sequencer = Sequencer(program, flow)
        self.lines: list[str] = []
        self.origins: list[tuple[int, Operation | None]] = []
        self.accesses: set[tuple[int, int]] = set()  # each bank with each alignment that is used
        for number, bundle in enumerate(program.bundles):
            _BundleWriter(self, number, bundle).write()
        for number, line in self.sequencer.helpers():
            self.lines.append(line)
            self.origins.append((number, None))

    def slot(self, cell: Cell) -> int:
        if cell not in self.slots:
            self.slots[cell] = self._new_slot()
        return self.slots[cell]

    def _new_slot(self) -> int:
        self.size += 1
        return self.size - 1


class _BundleWriter:
    def __init__(self, whole: Translation, number: int, bundle: Bundle) -> None:
        self.whole, self.number, self.bundle = whole, number, bundle
        self.program, self.machine = whole.program, whole.program.machine
        self.temps = 0
        self.indent = 0
        self.origin: Operation | None = None
        self.writes: list[_Write] = []
        self.accesses: list[_Access] = []
        self.commits: list[tuple[str, str, Operation]] = []  # a guard and a statement
        self.exits: list[tuple[str, Effect, Operation]] = []

    def write(self) -> None:
        self.emit(f"def b{self.number}(t):")
        self.indent = 1
        if self.machine.scratchpads:
            self.emit("step = t")
        self._issue()
        for operation in self._in_order():
            self.origin = operation
            self._operation(operation)
        self._conflicts()
        self._commit()
        self._leave()

    def emit(self, line: str, guard: str = "") -> None:
        self.whole.lines.append(" " * self.indent + (f"if {guard}: {line}" if guard else line))
        self.whole.origins.append((self.number, self.origin))

    def temp(self, value: str) -> str:
        self.temps += 1
        self.emit(f"v{self.temps} = {value}")
        return f"v{self.temps}"

    def _issue(self) -> None:
        whole = self.whole
        if whole.ready or whole.lands_late:
            self.emit(f"t += R[{ELAPSED}]")
        if self.machine.pipeline is Pipeline.INTERLOCKED:
            used = (pair for operation in self.bundle.operations for pair in reads(self.machine, operation))
            times = [
                f"R[{whole.ready[c]}] + {o.lead}" for o, c in used if c in whole.ready and not o.forwarded
            ]
            if times or whole.holds_units:
                self.emit(f"t += stall({self.number}, max({', '.join([*times, 't', 't'])}) - t)")
        elif whole.holds_units:
            self.emit(f"issue({self.number})")

    def _in_order(self) -> Iterator[Operation]:
        """From the top row down, with each forwarded value made before it is used."""
        waiting = sorted(self.bundle.operations, key=lambda operation: operation.pe or ())
        while waiting:
            operation = next((op for op in waiting if not self._waits(op, waiting)), None)
            if operation is None:
                raise Diagnostic("these operations forward to each other in a circle", waiting[0].span)
            waiting = [other for other in waiting if other is not operation]
            yield operation

    def _waits(self, operation: Operation, others: list[Operation]) -> bool:
        wanted = any(operand.forwarded for operand in operation.instruction.operands) and [
            cell for operand, cell in reads(self.machine, operation) if operand.forwarded
        ]
        return bool(wanted and any(cell in wanted for op in others for _, cell in writes(self.machine, op)))

    def _operation(self, operation: Operation) -> None:
        guards: dict[Expr | None, str] = {None: ""}
        start = len(self.writes)
        for effect in operation.instruction.effects:
            if effect.guard not in guards:
                assert effect.guard
                self._check_ready(operation, effect.guard)
                guards[effect.guard] = self.temp(f"{self._value(operation, effect.guard)} != 0")
            guard = guards[effect.guard]
            if guard and inputs(effect):
                self.emit(f"if {guard}:")
                self.indent += 1
                self.emit("pass")  # assigning a constant needs no line of its own
            self._check_ready(operation, *inputs(effect))
            self._effect(operation, effect, guard)
            self.indent = 1
        if operation.pe and not any(isinstance(o.kind, ResultKind) for o in operation.instruction.operands):
            self.writes.append(_Write(Cell(None, operation.pe), "U", 1, "", operation))
        for write in [write for write in self.writes[start:] if is_shared(self.machine, write.cell)]:
            self.writes.remove(write)  # the next PE down sees it at once
            self.emit(f"R[{self.whole.slot(write.cell)}] = {write.value}", write.guard)

    def _check_ready(self, operation: Operation, *exprs: Expr) -> None:
        if self.machine.pipeline is not Pipeline.STRICT or not self.whole.ready:
            return
        for ref in dict.fromkeys(refs(*exprs)):
            operand, value = operation.instruction.operand(ref.name), operation[ref.name]
            if isinstance(value, Register | Output) and not operand.forwarded:
                cell = cell_of(self.machine, operation.pe, value, ref.lane)
                if cell in self.whole.ready:
                    early = f"R[{self.whole.ready[cell]}]{f' + {operand.lead}' * bool(operand.lead)}"
                    self.emit(f"unfinished({self.whole.slot(cell)}, {early} - t)", f"{early} > t")

    def _effect(self, operation: Operation, effect: Effect, guard: str) -> None:
        match effect:
            case Assign():
                self._assign(operation, effect.target, self._strict(operation, effect.value), guard)
            case Load():
                bank, address = self._address(operation, effect, guard)
                value = self.temp(f"M{bank}_{effect.element.value}[{_index(address, effect.element)}]")
                if guard and effect.zero_when_off:
                    self.indent = 1
                    self.emit(f"else: {value} = 0")
                self._assign(operation, effect.target, value, "" if effect.zero_when_off else guard)
            case Store():
                self._store(operation, effect, guard)
            case Bulk():
                self._bulk(operation, effect, guard)
            case SetCount():
                count = self._strict(operation, effect.count)
                self.commits.append(
                    (guard, f"R[{COUNTS + effect.level}] = R[{LAST_COUNT}] = {count}", operation)
                )
            case SkipLoop():
                empty = f"R[{LAST_COUNT}] <= 0"
                self.exits.append((self.temp(f"{guard} and {empty}" if guard else empty), effect, operation))
            case Branch() | Halt():
                self.exits.append((guard, effect, operation))
            case Barrier():
                self.commits.append((guard, "barrier()", operation))

    def _bulk(self, operation: Operation, effect: Bulk, guard: str) -> None:
        named = dict.fromkeys(refs(*inputs(effect)))
        values = "".join(f"{self._strict(operation, ref)}, " for ref in named)
        position = next(n for n, other in enumerate(self.bundle.operations) if other is operation)
        started = self.temp(f"bulk.start(step, {self.number}, {position}, ({values}))")
        self.commits.append((guard, f"bulk.finish(step, {started})", operation))

    def _assign(self, operation: Operation, target: Ref, value: str, guard: str) -> None:
        operand, held = operation.instruction.operand(target.name), operation[target.name]
        cells = cells_of(self.machine, operation.pe, operand, held)
        if isinstance(held, Register) and self.machine.registers[held.file].bits == 1:
            value = self.temp(f"1 if {value} else 0")
        for cell in cells if isinstance(operand.kind, ResultKind) else [cells[target.lane]]:
            self.writes.append(_Write(cell, value, operand.latency, guard, operation))

    def _address(self, operation: Operation, effect: Load | Store, guard: str) -> tuple[int, str]:
        bank, size = self.machine.memory.bank_of(operation.pe) or 0, effect.element.size
        first = not any(access.operation is operation for access in self.accesses)
        alignment = max(size, operation.instruction.alignment if first else 1)
        address, stores = self._strict(operation, effect.address), isinstance(effect, Store)
        ends = [f"S{bank}[{address}]", *[f"S{bank}[{address} + {size - 1}]"] * (size > 1)]
        tests = [f"{end} != {WRITABLE}" if stores else f"{end} < {READ_ONLY}" for end in ends]
        failed = " or ".join([f"{address} & X{bank}_{alignment}", *tests])
        self.emit(
            f"{'first_store' if stores else 'bad_load'}({bank}, {address}, {size}, {alignment})", failed
        )
        if self.machine.scratchpads:
            self.emit(f"bulk.before_access(step, {address}, {size}, {stores})", "bulk.claims")
        if self.program.cores > 1:
            self.emit(f"touch({address}, {size}, {stores})")
        if guard:
            self.emit(f"R[{ENERGY}] += {self.machine.energy.store if stores else self.machine.energy.load}")
        self.whole.accesses.add((bank, alignment))
        self.accesses.append(_Access(address, effect, guard, operation))
        return bank, address

    def _store(self, operation: Operation, effect: Store, guard: str) -> None:
        value = self._strict(operation, effect.value)
        bank, address = self._address(operation, effect, guard)
        view, mask = _UNSIGNED[effect.element]
        statement = f"M{bank}_{view}[{_index(address, effect.element)}] = {value}{mask}"
        if self.machine.memory.shared_bus:  # accesses take turns
            self.emit(statement)
        else:
            self.commits.append((guard, statement, operation))

    def _strict(self, operation: Operation, expr: Expr) -> str:
        """A name or number that holds the value, which is known to be defined."""
        value = self._value(operation, expr)
        return self.temp(f"+{value}") if value.startswith("R") else value

    def _value(self, operation: Operation, expr: Expr, floating: bool = False) -> str:
        """An atom: the value's bits, or if `floating` the float that they stand for."""
        match expr:
            case Literal(float(number)):
                return self._value(operation, Literal(float_bits(number)), floating)
            case Literal(number):
                bits = f"({number})"
            case CoreIndex():
                bits = "core"
            case Ref():
                bits = self._operand(operation, operation.instruction.operand(expr.name), expr.lane)
            case Apply():
                opcode = OPCODES[expr.opcode]
                wanted = [letter == "f" or (letter == "*" and floating) for letter in opcode.takes]
                args = [self._value(operation, arg, f) for arg, f in zip(expr.args, wanted, strict=True)]
                if opcode.gives == "*":
                    return self.temp(opcode.python.format(*(f"+{arg}" for arg in args)))
                bits = self.temp(opcode.python.format(*args))
                if opcode.gives == "f":
                    return bits if floating else self.temp(f"float_bits({bits})")
        return self.temp(f"bits_float({bits})") if floating else bits

    def _operand(self, operation: Operation, operand: Operand, lane: int) -> str:
        value = self.program.resolved(operand, operation[operand.name])
        if isinstance(value, int):
            return f"({wrap(value)})"
        assert isinstance(value, Register | Output)
        cell = cell_of(self.machine, operation.pe, value, lane)
        if not operand.forwarded:
            return f"R[{self.whole.slot(cell)}]"
        choices = (f"{w.value} if {w.guard or 1} else " for w in self.writes if w.cell == cell)
        return self.temp(f"+({''.join(choices)}U)")

    def _conflicts(self) -> None:
        for a, b in combinations(self.accesses, 2):
            if self._may_clash(a, b):
                self.origin = b.operation
                overlap = f"-{a.effect.element.size} < {a.address} - {b.address} < {b.effect.element.size}"
                self.emit(f"clash({b.address})", _all(a.guard, b.guard, overlap))
        for first, second in combinations([write for write in self.writes if write.guard], 2):
            if first.cell == second.cell:
                self.origin = second.operation
                self.emit(f"written_twice({self.whole.slot(first.cell)})", _all(first.guard, second.guard))
        for (one, _, _), (other, _, operation) in combinations(self.exits, 2):
            self.origin = operation
            self.emit("taken_twice()", _all(one, other))

    def _may_clash(self, a: _Access, b: _Access) -> bool:
        memory, first, second = self.machine.memory, a.operation.pe, b.operation.pe
        stores = isinstance(a.effect, Store) + isinstance(b.effect, Store)
        if a.operation is b.operation or memory.bank_of(first) != memory.bank_of(second):
            return False
        if memory.shared_bus and first and second:  # only a column's own accesses have an order
            return stores > 0 and first[1] != second[1]
        return stores == 2

    def _commit(self) -> None:
        whole, landed = self.whole, []
        for cell, value, latency, guard, operation in self.writes:
            self.origin = operation
            slot = whole.slot(cell)
            if whole.lands_late and latency > 1:
                self.emit(f"send(t + {latency}, {slot}, {value})", guard)
                continue
            if cell in whole.ready:
                ready = f"R[{whole.ready[cell]}]"
                if self.machine.pipeline is Pipeline.STRICT:
                    self.emit(f"overtakes({slot})", _all(guard, f"{ready} >= t + {latency}"))
                self.emit(f"{ready} = t + {latency}", guard)
            self.emit(f"R[{slot}] = {value}", guard)
            landed.append(f"{guard} and {slot}, " if guard else f"{slot}, ")
        for guard, statement, operation in self.commits:
            self.origin = operation
            self.emit(statement, guard)
        self.origin = None
        if whole.lands_late:
            self.emit(f"land(t + 1, ({''.join(landed)}))", "P")
        if self.machine.memory.shared_bus and self.accesses:
            turns = " + ".join(access.guard or "1" for access in self.accesses)
            self.emit(f"wait_for_bus({turns}, {duration(self.bundle)})")

    def _leave(self) -> None:
        sequencer = self.whole.sequencer
        for guard, effect, operation in self.exits:
            self.origin = operation
            if isinstance(effect, Branch | SkipLoop):
                self.emit(sequencer.branch(self.number, operation, effect), guard)
            else:
                self.emit(
                    "bulk.before_halt(step); " * bool(self.machine.scratchpads) + f"return {HALTED}", guard
                )
        self.origin = None
        for line in sequencer.onward(self.number):
            self.emit(line)


def duration(bundle: Bundle) -> int:
    return max((operation.instruction.duration for operation in bundle.operations), default=1)


def _all(*conditions: str) -> str:
    return " and ".join(filter(None, conditions))


def _index(address: str, element: Element) -> str:
    return f"{address} >> {element.size // 2}" if element.size > 1 else address
