"""The first half of a bundle's function: it evaluates each operation, and notes what is to be written."""

from __future__ import annotations

from typing import NamedTuple

from asm.def_use import Cell, cell_of, cells_of, is_shared
from asm.host import READ_ONLY, WRITABLE
from asm.program import Bundle, Operation
from asm.simulator.sequencer import COUNTS, ENERGY, LAST_COUNT
from asm.simulator.source import Translation
from isa.meaning import (
    Apply,
    Assign,
    Barrier,
    Branch,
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
    VectorOp,
    inputs,
    refs,
)
from isa.model import HazardPolicy, Operand, Output, Register, ResultKind
from lang.middle.opcodes import OPCODES, float_bits, wrap
from lang.signature import Element
from lang.types import I32

_UNSIGNED = {Element.I8: ("u8", " & 0xFF"), Element.I16: ("u16", " & 0xFFFF"), Element.I32: ("i32", "")}


class PendingWrite(NamedTuple):
    cell: Cell
    value: str
    latency: int
    guard: str
    operation: Operation
    bypass: bool = False


class PendingAccess(NamedTuple):
    address: str
    effect: Load | Store
    guard: str
    operation: Operation


class OperationWriter:
    def __init__(self, whole: Translation, number: int, bundle: Bundle) -> None:
        self.whole, self.number, self.bundle = whole, number, bundle
        self.program, self.machine = whole.program, whole.program.machine
        self.temps = 0
        self.indent = 0
        self.origin: Operation | None = None
        self.writes: list[PendingWrite] = []
        self.accesses: list[PendingAccess] = []
        self.commits: list[tuple[str, str, Operation]] = []  # a guard and a statement
        self.exits: list[tuple[str, Effect, Operation]] = []

    def emit(self, line: str, guard: str = "") -> None:
        text = f"if {guard}: {line}" if guard else line
        self.whole.add(" " * self.indent + text, self.number, self.origin)

    def temp(self, value: str) -> str:
        self.temps += 1
        self.emit(f"v{self.temps} = {value}")
        return f"v{self.temps}"

    def evaluate(self, operation: Operation) -> None:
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
            self.writes.append(PendingWrite(Cell(None, operation.pe), "U", 1, "", operation))
        for write in [write for write in self.writes[start:] if is_shared(self.machine, write.cell)]:
            self.writes.remove(write)  # the next PE down sees it at once
            self.emit(f"R[{self.whole.slot(write.cell)}] = {write.value}", write.guard)

    def _check_ready(self, operation: Operation, *exprs: Expr) -> None:
        if self.machine.pipeline is not HazardPolicy.STRICT or not self.whole.ready:
            return
        for ref in dict.fromkeys(refs(*exprs)):
            operand, value = operation.instruction.operand(ref.name), operation[ref.name]
            if isinstance(value, Register | Output) and not operand.forwarded:
                cell = cell_of(self.machine, operation.pe, value, ref.lane)
                if cell in self.whole.ready:
                    early = self.whole.readable(operand, cell)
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
            case VectorOp():
                self._vector_op(operation, effect, guard)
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

    def _vector_op(self, operation: Operation, effect: VectorOp, guard: str) -> None:
        named = dict.fromkeys(refs(*inputs(effect)))
        values = "".join(f"{self._strict(operation, ref)}, " for ref in named)
        position = next(n for n, other in enumerate(self.bundle.operations) if other is operation)
        started = self.temp(f"vectors.start(step, {self.number}, {position}, ({values}))")
        self.commits.append((guard, f"vectors.finish(step, {started})", operation))

    def _assign(self, operation: Operation, target: Ref, value: str, guard: str) -> None:
        operand, held = operation.instruction.operand(target.name), operation[target.name]
        cells = cells_of(self.machine, operation.pe, operand, held)
        if isinstance(held, Register) and self.machine.registers[held.file].bits == 1:
            value = self.temp(f"1 if {value} else 0")
        for cell in cells if isinstance(operand.kind, ResultKind) else [cells[target.lane]]:
            self.writes.append(PendingWrite(cell, value, operand.latency, guard, operation, operand.bypass))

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
            self.emit(f"vectors.before_access(step, {address}, {size}, {stores})", "vectors.claims")
        if self.program.cores > 1:
            self.emit(f"touch({address}, {size}, {stores})")
        if guard:
            self.emit(f"R[{ENERGY}] += {self.machine.energy.store if stores else self.machine.energy.load}")
        self.whole.accesses.add((bank, alignment))
        self.accesses.append(PendingAccess(address, effect, guard, operation))
        return bank, address

    def _store(self, operation: Operation, effect: Store, guard: str) -> None:
        value = self._strict(operation, effect.value)
        bank, address = self._address(operation, effect, guard)
        view, mask = _UNSIGNED[effect.element]
        statement = f"M{bank}_{view}[{_index(address, effect.element)}] = {value}{mask}"
        if self.machine.memory.eager_stores:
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
                    return self.temp(opcode.python(I32).format(*(f"+{arg}" for arg in args)))
                bits = self.temp(opcode.python(I32).format(*args))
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


def _index(address: str, element: Element) -> str:
    return f"{address} >> {element.size // 2}" if element.size > 1 else address
