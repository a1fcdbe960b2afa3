"""The Python source of a program, as it is written, and the names that it may use.

R           the core's state: the slots below, then one for each `Cell` and each time of readiness
U           the undefined value, on which every operation raises
S0, M0_i16  bank 0's byte states and its contents by element; X0_2 masks bad addresses of 2 bytes
"""

from __future__ import annotations

from asm.def_use import Cell, reads, writes
from asm.flow import ControlFlow
from asm.program import Operation, Program
from asm.simulator.sequencer import COUNTS, Sequencer
from isa.model import HazardPolicy, Operand


class Translation:
    """`origins` gives the bundle and the operation behind each line of `lines`."""

    def __init__(self, program: Program, flow: ControlFlow) -> None:
        machine = program.machine
        self.program = program
        self.slots: dict[Cell, int] = {}
        self.ready: dict[Cell, int] = {}  # for the cells whose reads may come too soon
        self.size = COUNTS + machine.loops.depth
        operations = [operation for bundle in program.bundles for operation in bundle.operations]
        slow = [cell for op in operations for operand, cell in writes(machine, op) if operand.latency > 1]
        slow += [cell for op in operations for operand, cell in reads(machine, op) if operand.lead > 0]
        self.lands_late = bool(slow) and machine.pipeline is HazardPolicy.EXPOSED
        if not self.lands_late:
            self.ready = {cell: self._new_slot() for cell in dict.fromkeys(slow)}
        on_bypass = (cell for op in operations for operand, cell in reads(machine, op) if operand.bypass)
        self.bypassed = {cell: self._new_slot() for cell in dict.fromkeys(on_bypass) if cell in self.ready}
        reservations = (r for operation in operations for r in operation.instruction.reservations)
        self.holds_units = any(use.cycle for reservation in reservations for use in reservation)
        self.sequencer = Sequencer(program, flow)
        self.lines: list[str] = []
        self.origins: list[tuple[int, Operation | None]] = []
        self.accesses: set[tuple[int, int]] = set()  # each bank with each alignment that is used

    def add(self, line: str, bundle: int, operation: Operation | None) -> None:
        self.lines.append(line)
        self.origins.append((bundle, operation))

    def slot(self, cell: Cell) -> int:
        if cell not in self.slots:
            self.slots[cell] = self._new_slot()
        return self.slots[cell]

    def readable(self, operand: Operand, cell: Cell) -> str:
        """The first cycle in which an operand may read one of the cells in `ready`."""
        slot = self.bypassed[cell] if operand.bypass else self.ready[cell]
        offset = operand.lead - operand.advance  # no operand has both
        return f"R[{slot}] + {offset}" if offset else f"R[{slot}]"

    def _new_slot(self) -> int:
        self.size += 1
        return self.size - 1
