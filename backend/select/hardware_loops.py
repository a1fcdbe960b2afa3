"""Decides which loops run on the machine's hardware loops, and finds the instructions that arm them.

Selection makes this decision because the branch that leaves a loop depends on it.
"""

from __future__ import annotations

from backend.select.instr_info import InstrInfo
from isa.meaning import Ref, SetCount
from isa.model import Instruction, Operand, OperandKind, RegisterKind, SourceKind
from lang.middle import ir


class HardwareLoops:
    """The hardware loops of one machine. Only a level that can be given any count is used."""

    def __init__(self, instr_info: InstrInfo) -> None:
        self._instr_info = instr_info
        self._machine = instr_info.machine
        self.setters: dict[int, list[tuple[Instruction, Operand]]] = {}  # by level, with the count operand
        for instruction in self._machine.instructions:
            match instruction.effects:
                case (SetCount(level=level, count=Ref(name=name), guard=None),):
                    self.setters.setdefault(level, []).append((instruction, instruction.operand(name)))
        self._levels = [level for level in range(self._machine.loops.depth) if self.count_class(level)]

    def level(self, loop: ir.Loop) -> int | None:
        """Return the level that runs a loop, or None if a branch closes it. Inner loops are served first."""
        inside = self._levels_wanted(loop.body)
        return self._levels[inside] if self._wants_level(loop) and inside < len(self._levels) else None

    def count_class(self, level: int) -> str | None:
        """Return a register class from which a level can be armed, and which can be given any count."""
        for _, operand in self.setters.get(level, []):
            register_class = self.class_read_by(operand.kind)
            if register_class and self._instr_info.can_fill(register_class):
                return register_class
        return None

    def class_read_by(self, kind: OperandKind) -> str | None:
        """Return the register class of a count operand, unless it is only an immediate."""
        if isinstance(kind, SourceKind):
            return self._instr_info.data_class
        return kind.file if isinstance(kind, RegisterKind) else None

    def _levels_wanted(self, body: ir.Body) -> int:
        wanted = (self._wants_level(loop) + self._levels_wanted(loop.body) for loop in ir.child_loops(body))
        return max(wanted, default=0)

    def _wants_level(self, loop: ir.Loop) -> bool:
        if loop.count is None:
            return False
        # A mapping has its branch in the kernel's last bundle, which not every hardware loop allows.
        if loop.keep_going is not None and self._machine.grid and not self._machine.loops.branch_at_end:
            return any(isinstance(node, ir.Compound) for node in loop.body)
        return True
