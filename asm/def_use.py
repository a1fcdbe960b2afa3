"""The cells of a core's state, and which of them an operation reads and writes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from asm.program import Operation
from isa.model import OWN, PE, Machine, Operand, Output, Register, RegisterKind, ResultKind, Value


class Cell(NamedTuple):
    """A register, or a PE's output register. One that a column shares belongs to the column's top PE."""

    register: Register | None
    pe: PE | None = None


def cell_of(machine: Machine, pe: PE | None, value: Register | Output, lane: int = 0) -> Cell:
    if isinstance(value, Output):
        assert machine.grid and pe
        return Cell(None, machine.grid.visible(pe)[value])
    shared = pe and machine.registers[value.file].per_column
    return Cell(Register(value.file, value.index + lane), (0, pe[1]) if pe and shared else pe)


def cells_of(machine: Machine, pe: PE | None, operand: Operand, value: Value) -> list[Cell]:
    if not isinstance(value, Register | Output):
        return []
    lanes = operand.kind.lanes if isinstance(operand.kind, RegisterKind) else 1
    cells = [cell_of(machine, pe, value, lane) for lane in range(lanes)]
    return [Cell(None, pe), *cells] if isinstance(operand.kind, ResultKind) and value != OWN else cells


def reads(machine: Machine, operation: Operation) -> Iterator[tuple[Operand, Cell]]:
    for operand, value in zip(operation.instruction.operands, operation.values, strict=True):
        if operand.read:
            yield from ((operand, cell) for cell in cells_of(machine, operation.pe, operand, value))


def writes(machine: Machine, operation: Operation) -> Iterator[tuple[Operand, Cell]]:
    for operand, value in zip(operation.instruction.operands, operation.values, strict=True):
        if operand.written:
            yield from ((operand, cell) for cell in cells_of(machine, operation.pe, operand, value))


def is_shared(machine: Machine, cell: Cell) -> bool:
    return cell.register is not None and machine.registers[cell.register.file].per_column


def cell_name(machine: Machine, cell: Cell) -> str:
    name = machine.spell(cell.register) if cell.register else machine.grid.own if machine.grid else ""
    return f"({cell.pe[0]},{cell.pe[1]}).{name}" if cell.pe else name
