"""Builds the operations that count a loop: on a hardware loop if a level is free, or else with a branch.

Every instruction is found by its meaning. The operations come back in order, unscheduled and without labels.
Where one of them takes a label it is the last, and the caller fills the label in.
"""

from __future__ import annotations

from typing import Literal

from attrs import evolve

from backend import mir
from backend.mir import Carried, Operation, Temp
from backend.select import InstrBuilder
from isa.meaning import Branch, Halt, Ref, SetCount, SkipLoop
from isa.model import ImmediateKind, Instruction, Machine, Operand, OperandKind, RegisterKind, SourceKind
from lang.diagnostics import Diagnostic


class LoopControl:
    """Chooses and builds the loop control of one machine.

    A counted loop repeats while `counter <repeat_test> 0`. A VLIW uses `gt`, which ends the loop however far
    the counter has run down. A mesh uses `ne`: its prolog leaves early by the opposite branch, and `eq` takes
    the same operands.

    Innermost loops get `innermost_level`, which is above 0 only where a hand-written loop already used that.
    """

    def __init__(
        self,
        machine: Machine,
        builder: InstrBuilder,
        repeat_test: Literal["gt", "ne"] = "gt",
        innermost_level: int = 0,
    ) -> None:
        self._machine = machine
        self._builder = builder
        self._repeat_test = repeat_test
        self._innermost_level = innermost_level
        self._setters: dict[int, list[tuple[Instruction, Operand]]] = {}  # by level, with the count operand
        self._skip: Instruction | None = None
        self._halt: Instruction | None = None
        for instruction in machine.instructions:
            match instruction.effects:
                case (SetCount(level=level, count=Ref(name=name), guard=None),):
                    self._setters.setdefault(level, []).append((instruction, instruction.operand(name)))
                # A skip reads the armed count, and only the VLIW's packetizer orders the two.
                case (SkipLoop(guard=None),) if not machine.grid:
                    self._skip = self._skip or instruction
                case (Halt(guard=None),):
                    self._halt = self._halt or instruction

    def level(self, loop: mir.Loop) -> int | None:
        """Return the hardware level that runs a loop, or None if it needs a counter and a branch.

        Inner loops run most often, so they get the levels first.
        """
        level = self._innermost_level + loop.height
        if level >= self._machine.loops.depth:
            return None
        # The mesh's mapper relies on `loops.depth`, so there `arm` reports a level that cannot be armed.
        if self._machine.grid or self._count_class(level):
            return level
        return None

    def arm(self, level: int, count: Temp | int) -> list[Operation]:
        """Return operations that set a hardware loop's count. The last may take the loop's first label."""
        for instruction, operand in self._setters.get(level, []):
            if isinstance(count, int) and _takes_constant(operand.kind, count):
                return [Operation(instruction, {}, {}, {operand.name: count})]
            if isinstance(count, Temp) and self._class_read_by(operand.kind) == count.register_class:
                return [Operation(instruction, {operand.name: (count,)}, {}, {})]
        register_class = self._count_class(level)
        if register_class is None:
            raise Diagnostic(
                f"`{self._machine.name}` has no instruction that does `set_count({level}, ...)`",
                self._machine.rules.get("loops.depth", self._machine.span),
                f"add one, or set `loops.depth = {level}` so that branches close these loops",
            )
        operations, moved = self._builder.move(count, register_class)
        return [*operations, *self.arm(level, moved)]

    def skip(self, level: int | None, count: Temp | int) -> list[Operation]:
        """Return operations that branch past an armed loop which has no iterations, if any are needed."""
        if isinstance(count, int) and count > 0:
            return []
        if level is not None and self._machine.loops.skips_empty:
            return []
        if level is not None and self._skip:
            return [Operation(self._skip, {}, {}, {})]
        return self._builder.branch("le", count, 0)

    def counter(self, init: Temp) -> tuple[Carried, list[Operation]]:
        """Return a variable that counts down from `init`, and the operations that decrement it."""
        value = Temp(init.register_class, "count")
        decrement, remaining = self._builder.compute("add", value, -1, into=init.register_class)
        return Carried(value, init, remaining, None), decrement

    def back_branch(self, remaining: Temp) -> list[Operation]:
        """Return operations that end in the branch which is taken while iterations remain."""
        return self._builder.branch(self._repeat_test, remaining, 0)

    def exit_branch(self, loop: mir.Loop) -> Operation | None:
        """Return the branch that takes a loop's `break`, in the form that suits how the loop is counted.

        A `break` instruction ends a hardware loop, so a loop with a counter needs its plain twin. If the
        machine has none the loop runs its course, which `mir.Loop` guarantees to be harmless.
        """
        if loop.exit is None or self.level(loop) is not None:
            return loop.exit
        leave = loop.exit.instruction
        plain = tuple(evolve(e, leaves_loop=False) if isinstance(e, Branch) else e for e in leave.effects)
        if plain == leave.effects:
            return loop.exit
        for twin in self._machine.instructions:
            if twin.effects == plain and set(twin.operands) == set(leave.operands):
                return evolve(loop.exit, instruction=twin)
        return None

    def halt(self) -> Operation | None:
        """Return the operation that ends a kernel, if the machine has one."""
        return Operation(self._halt, {}, {}, {}) if self._halt else None

    def _count_class(self, level: int) -> str | None:
        """Return a register class from which a level can be armed, and which can be given any count."""
        for _, operand in self._setters.get(level, []):
            register_class = self._class_read_by(operand.kind)
            if register_class and self._builder.instr_info.can_fill(register_class):
                return register_class
        return None

    def _class_read_by(self, kind: OperandKind) -> str | None:
        if isinstance(kind, SourceKind):
            return self._builder.data_class
        return kind.file if isinstance(kind, RegisterKind) else None


def _takes_constant(kind: OperandKind, value: int) -> bool:
    immediate = kind.immediate if isinstance(kind, SourceKind) else kind
    return isinstance(immediate, ImmediateKind) and immediate.holds(value)
