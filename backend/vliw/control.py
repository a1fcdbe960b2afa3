"""Counts a loop's iterations: in hardware where a level is left, and otherwise by a counter and a branch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from attrs import evolve

from backend import mir
from backend.mir import Carried, Operation, Temp
from backend.select import InstrBuilder
from backend.vliw.lir import Instr, substituted
from isa.meaning import Branch, Halt, Ref, SetCount, SkipLoop
from isa.model import ImmediateKind, Instruction, Machine, RegisterKind
from lang.diagnostics import Diagnostic


def steps(operations: Iterable[Operation], label: str | None = None) -> tuple[Instr, ...]:
    return tuple(Instr(op, label if op.instruction.branches else None) for op in operations)


def counting_steps(loop: mir.Loop, plain: Sequence[Instr]) -> tuple[Instr, ...]:
    """Return the steps, marked as `code.counting` marks operations."""
    marked = mir.counting(loop, [step.operation for step in plain])
    return tuple(evolve(step, operation=op) for step, op in zip(plain, marked, strict=True))


def defining(temp: Temp, computed: tuple[list[Operation], Temp]) -> tuple[Instr, ...]:
    """Steps from the toolbox, made to give their result a name that is already in use."""
    operations, result = computed
    return steps(substituted(operation, {result: temp}) for operation in operations)


class Control:
    def __init__(self, machine: Machine, builder: InstrBuilder, innermost_level: int = 0) -> None:
        self._machine, self._builder, self._innermost_level = machine, builder, innermost_level
        self._arming: dict[int, list[tuple[Instruction, str]]] = {}  # by level, with the count's operand
        self._skip: Instruction | None = None
        self._halt: Instruction | None = None
        for instruction in machine.instructions:
            match instruction.effects:
                case (SetCount(level=level, count=Ref(name=name), guard=None),):
                    kind = instruction.operand(name).kind
                    if not isinstance(kind, RegisterKind) or builder.instr_info.can_fill(kind.file):
                        self._arming.setdefault(level, []).append((instruction, name))
                case (SkipLoop(guard=None),):
                    self._skip = self._skip or instruction
                case (Halt(guard=None),):
                    self._halt = self._halt or instruction

    def level(self, loop: mir.Loop) -> int | None:
        """Inner loops run most, so they have first call on the hardware."""
        level = self._innermost_level + loop.height
        forms = self._arming.get(level, []) if level < self._machine.loops.depth else []
        kinds = (instruction.operand(name).kind for instruction, name in forms)
        return level if any(isinstance(kind, RegisterKind) for kind in kinds) else None

    def with_usable_exit(self, loop: mir.Loop) -> mir.Loop:
        """A `break` instruction ends a hardware loop. Any other takes a plain branch, or runs its course."""
        effect = loop.exit.instruction.effects[0] if loop.exit else None
        if not (loop.exit and isinstance(effect, Branch) and effect.leaves_loop and self.level(loop) is None):
            return loop
        plain, operands = (evolve(effect, leaves_loop=False),), set(loop.exit.instruction.operands)
        twins = (i for i in self._machine.instructions if i.effects == plain and set(i.operands) == operands)
        branch = next((evolve(loop.exit, instruction=twin) for twin in twins), None)
        *earlier, last = loop.body
        assert isinstance(last, mir.Block)
        operations = (*last.operations[:-1], *([branch] if branch else []))
        return evolve(loop, body=(*earlier, evolve(last, operations=operations)), exit=branch)

    def arm(self, level: int, count: Temp | int, head: str) -> tuple[Instr, ...]:
        forms = [
            (instruction, name, instruction.operand(name).kind) for instruction, name in self._arming[level]
        ]
        for instruction, name, kind in forms:
            if isinstance(count, int) and isinstance(kind, ImmediateKind) and kind.holds(count):
                return (Instr(Operation(instruction, {}, {}, {name: count}), head),)
            if isinstance(count, Temp) and kind == RegisterKind(count.register_class):
                return (Instr(Operation(instruction, {name: (count,)}, {}, {}), head),)
        file = next(kind.file for _, _, kind in forms if isinstance(kind, RegisterKind))
        operations, moved = self._builder.move(count, file)
        return (*steps(operations), *self.arm(level, moved, head))

    def skip(self, level: int | None, count: Temp | int, label: str) -> tuple[Instr, ...]:
        """Steps that go to `label` unless there is an iteration to run."""
        if (isinstance(count, int) and count > 0) or (level is not None and self._machine.loops.skips_empty):
            return ()
        if level is not None and self._skip:
            return steps([Operation(self._skip, {}, {}, {})], label)
        return steps(self._builder.branch("le", count, 0), label)

    def counter(self, init: Temp) -> tuple[Carried, list[Operation], list[Operation]]:
        """A variable that counts down from `init`, its step, and the branch taken until it is zero."""
        value = Temp(init.register_class, "count")
        step, less = self._builder.compute("add", value, -1, into=init.register_class)
        return Carried(value, init, less, None), step, self._builder.branch("gt", less, 0)

    def halt(self) -> Instr:
        if not self._halt:
            message = f"`{self._machine.name}` has no instruction that ends a kernel"
            raise Diagnostic(message, self._machine.span, "add one that does `halt()`")
        return Instr(Operation(self._halt, {}, {}, {}))
