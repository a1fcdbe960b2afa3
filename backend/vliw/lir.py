"""The two forms that a kernel takes between selected code and assembly.

A *plan* is still SSA and still structured, but has all its loop control, and its pipelined loops are laid out
as prolog, kernel and epilog. Register allocation turns it into *lines*: a flat, sequential program over
physical registers, which keeps the temporaries' names so that the verifier can follow them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

from attrs import evolve, field, frozen

from asm import program
from backend.mir import Access, Carried, MemoryEdge, Operation, Temp
from isa.model import Label, Operand, Register, Reservation, Value

# For a pair of accesses of one block, the fewest iterations after which the second depends on the first.
Distances = Mapping[tuple[Access, Access], int]
Renames = tuple[tuple[Temp, Temp], ...]  # simultaneous; each is the new name, then the old
Location = Register | int  # a register, or the address of a word of the frame


def distances(edges: Iterable[MemoryEdge]) -> Distances:
    return {(e.source, e.sink): e.distance for e in sorted(edges, key=lambda edge: -edge.distance)}


def rewritten(operation: Operation, name: Callable[[Temp], Temp]) -> Operation:
    """The same operation on other temporaries."""
    return evolve(
        operation,
        reads={operand: tuple(map(name, temps)) for operand, temps in operation.reads.items()},
        writes={operand: tuple(map(name, temps)) for operand, temps in operation.writes.items()},
        apart=tuple(rewritten(part, name) for part in operation.apart),
    )


def substituted(operation: Operation, names: Mapping[Temp, Temp]) -> Operation:
    return rewritten(operation, lambda temp: names.get(temp, temp))


def ties(operation: Operation) -> Iterator[tuple[Temp, Temp]]:
    """Each temporary that the operation overwrites, with the one that takes its register."""
    for operand, written in operation.writes.items():
        yield from zip(operation.reads.get(operand, ()), written, strict=False)


def fresh(temp: Temp) -> Temp:
    return Temp(temp.register_class, temp.name)


def lanes(base: Register, count: int) -> list[Register]:
    return [Register(base.file, base.index + lane) for lane in range(count)]


# Plans


@frozen(eq=False)
class Instr:
    """One place where an operation runs. Steps that share `order` know which of their accesses conflict."""

    operation: Operation
    label: str | None = None  # for its label operand
    order: Distances | None = None
    iteration: int = 0
    stage: int | None = None


@frozen(eq=False)
class LabelDef:
    """A label. Operations may move across one that no branch names."""

    name: str
    target: bool = True


@frozen(eq=False)
class SequentialLoop:
    """A loop whose iterations do not overlap."""

    name: str
    carried: tuple[Carried, ...]
    guard: tuple[Instr, ...]  # skips the loop when there is nothing to do
    body: Plan
    close: tuple[Instr, ...]  # the branches at the end of an iteration
    level: int | None  # of its hardware loop

    @property
    def after(self) -> str:
        return f"{self.name}_end"


@frozen(eq=False)
class Diamond:
    """Runs `likely`, unless the last step of `test` branches to `unlikely`, which is laid out of line."""

    name: str
    after: str
    test: tuple[Instr, ...]
    likely: Plan
    unlikely: Plan
    from_likely: Renames
    from_unlikely: Renames


@frozen(eq=False)
class Precoloured:
    """Code whose registers are already chosen: a kernel, or the caller."""

    inputs: Mapping[Register, Temp] = field(factory=dict)
    outputs: Mapping[Register, Temp] = field(factory=dict)
    clobbers: tuple[Register, ...] = ()
    kernel: SteadyState | None = None
    hints: Mapping[Temp, Register] = field(factory=dict)  # for the code around it


# Lines


@frozen(eq=False)
class AllocatedInstr:
    """A step with its registers. If it is a branch, `renames` take effect when it is taken."""

    step: Instr
    registers: Mapping[str, Register]
    renames: Renames = ()
    always: bool = False  # a branch whose condition, if it has one, is made to hold

    @property
    def operation(self) -> Operation:
        return self.step.operation

    @property
    def reads(self) -> list[tuple[Register, Temp, Operand]]:
        return self._held(self.operation.reads)

    @property
    def writes(self) -> list[tuple[Register, Temp, Operand]]:
        return self._held(self.operation.writes)

    def _held(self, operands: Mapping[str, tuple[Temp, ...]]) -> list[tuple[Register, Temp, Operand]]:
        return [
            (register, temp, self.operation.instruction.operand(name))
            for name, temps in operands.items()
            for register, temp in zip(lanes(self.registers[name], len(temps)), temps, strict=True)
        ]

    def assembled(self) -> program.Operation:
        operation = self.operation
        given: dict[str, Value] = {**operation.immediates, **self.registers}
        label = Label(self.step.label or "")
        values = tuple(given.get(operand.name, label) for operand in operation.instruction.operands)
        line = operation.span.line if operation.span else None
        return program.Operation(
            operation.instruction,
            values,
            stage=self.step.stage,
            line=line,
            note=operation.note,
            hint=operation.hint,
            origin=operation.origin,
        )


@frozen(eq=False)
class Move:
    """A copy, a spill or a reload that allocation added."""

    source: Location
    target: Location
    code: tuple[AllocatedInstr, ...]


@frozen(eq=False)
class Rename:
    renames: Renames


@frozen(eq=False)
class LoopStart:
    level: int


@frozen(eq=False)
class LoopEnd:
    level: int
    head: str
    renames: Renames  # for the next iteration


@frozen
class ScheduledInstr:
    """A bound step in its cycle, with the reservation that it chose."""

    bound: AllocatedInstr
    time: int
    reservation: Reservation


@frozen(eq=False)
class SteadyState:
    """The steady state of a pipelined loop, with every copy that expansion made."""

    name: str
    issues: tuple[ScheduledInstr, ...]
    length: int
    level: int | None
    way_out: tuple[
        AllocatedInstr, ...
    ] = ()  # the jump to the epilog, for a `break` that leaves in mid-kernel


Plan = tuple[Instr | LabelDef | SequentialLoop | Diamond | Precoloured | Move | AllocatedInstr, ...]
Line = AllocatedInstr | Move | Rename | LabelDef | LoopStart | LoopEnd | Precoloured
