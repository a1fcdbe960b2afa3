"""Collects the Python source that a program is translated into. That source may use these names:

R           the core's state: the sequencer's slots, then one for each `Cell` and each ready time
U           the undefined value, on which every operation raises
P           the results in flight on an exposed pipeline
D           the branches in flight: by the step of its last delay slot, what gives each one's target
S0, M0_i16  bank 0's byte states and its contents by element; X0_2 masks bad addresses of 2 bytes
B0          bank 0 itself, which checks and makes the accesses of whole vectors
L           the function of each packed instruction
"""

from __future__ import annotations

from asm.def_use import Cell, reads, writes
from asm.flow import ControlFlow
from asm.program import Operation, Program
from asm.simulator.sequencer import COUNTS, Sequencer
from isa.lanes import LaneFunction
from isa.model import HazardPolicy, Operand


class Translation:
    """The lines of source, with the bundle and operation behind each, and the layout of a core's state."""

    def __init__(self, program: Program, flow: ControlFlow) -> None:
        machine = program.machine
        self.program = program
        self.slots: dict[Cell, int] = {}
        self.ready: dict[Cell, int] = {}  # for the cells whose reads may come too soon
        self.size = COUNTS + machine.loops.depth
        operations = [operation for bundle in program.bundles for operation in bundle.operations]
        written = [pair for operation in operations for pair in writes(machine, operation)]
        read = [pair for operation in operations for pair in reads(machine, operation)]
        slow_cells = [cell for operand, cell in written if operand.latency > 1]
        slow_cells += [cell for operand, cell in read if operand.lead > 0]
        # An exposed pipeline holds a slow result back. Any other writes it at once, with a ready time.
        self.delays_writes = bool(slow_cells) and machine.pipeline is HazardPolicy.EXPOSED
        if not self.delays_writes:
            self.ready = {cell: self._new_slot() for cell in dict.fromkeys(slow_cells)}
        bypassed_cells = (cell for operand, cell in read if operand.bypass)
        self.bypassed = {
            cell: self._new_slot() for cell in dict.fromkeys(bypassed_cells) if cell in self.ready
        }
        reservations = (r for operation in operations for r in operation.instruction.reservations)
        self.holds_units = any(use.cycle for reservation in reservations for use in reservation)
        self.sequencer = Sequencer(program, flow)
        self.lines: list[str] = []
        self.origins: list[tuple[int, Operation | None]] = []
        self.accesses: set[tuple[int, int]] = set()  # each bank with each alignment that is used
        self.lane_functions: list[LaneFunction] = []

    def add(self, line: str, bundle: int, operation: Operation | None) -> None:
        self.lines.append(line)
        self.origins.append((bundle, operation))

    def slot(self, cell: Cell) -> int:
        """Return a cell's index in a core's state, giving it one on first use."""
        if cell not in self.slots:
            self.slots[cell] = self._new_slot()
        return self.slots[cell]

    def readable(self, operand: Operand, cell: Cell) -> str:
        """Return an expression for the first cycle in which an operand may read a cell of `ready`."""
        slot = self.bypassed[cell] if operand.bypass else self.ready[cell]
        offset = operand.lead - operand.advance  # no operand has both
        return f"R[{slot}] + {offset}" if offset else f"R[{slot}]"

    def _new_slot(self) -> int:
        self.size += 1
        return self.size - 1
