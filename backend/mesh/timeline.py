"""One stretch of straight-line code as it is being laid out: who runs what, and when.

Operations come in an order that is right for running one at a time, and each may take any earlier cycle that
is free. So this keeps, besides the slots, when each register and each piece of memory was last written and
read.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from attrs import define, evolve, frozen

from asm import program
from backend.mesh.homes import Reg
from backend.mesh.occupancy import Cycles, Occupancy, earliest, onward, span
from backend.mesh.target import MeshTarget, cycles_of
from backend.mir import Operation, Temp
from isa.model import Label, LabelKind, Value

ANY = "any"  # with an array, stands for all accesses to it; the array alone stands for those of fixed code


@define(eq=False)
class PlacedInstr:
    """An operation with its PE, its cycle and its operands settled."""

    operation: Operation
    pe: int
    time: int
    values: dict[str, Value]
    sources: tuple[int, ...] = ()  # the PEs whose output registers it reads
    stage: int | None = None
    note: str = ""
    label: str = ""  # for an instruction that names one

    @property
    def finish(self) -> int:
        return self.time + cycles_of(self.operation.instruction)

    def assembled(self, hardware: MeshTarget) -> program.Operation:
        operation, instruction = self.operation, self.operation.instruction
        labels = {o.name: Label(self.label) for o in instruction.operands if isinstance(o.kind, LabelKind)}
        values = program.bind(instruction, {**labels, **operation.immediates, **self.values})
        line = operation.span.line if operation.span else None
        return program.Operation(
            instruction,
            values,
            hardware.position(self.pe),
            self.stage,
            line,
            self.note,
            hint=operation.hint,
            origin=operation.origin,
        )


@frozen
class OutputWindow:
    """A result in a PE's output register, from a cycle on and until the PE's next operation."""

    pe: int
    opens: int


class Timeline:
    def __init__(self, hardware: MeshTarget) -> None:
        self.hardware = hardware
        self.issues: list[PlacedInstr] = []
        self.end = 0  # when everything so far has finished
        self.slots = Occupancy(hardware, [0] * hardware.fabric.size, {})
        self.windows: dict[Temp, list[OutputWindow]] = {}
        self._issued: list[Cycles] = [0] * hardware.fabric.size
        self._read: dict[Hashable, int] = {}
        self._written: dict[Hashable, int] = {}

    def add(self, issue: PlacedInstr, result: Temp | None = None) -> None:
        self.issues.append(issue)
        self.end = max(self.end, issue.finish)
        self.slots.book(issue.operation.instruction, issue.pe, issue.time)
        self._issued[issue.pe] |= span(issue.time, issue.time + 1)
        if result:
            self.windows.setdefault(result, []).append(OutputWindow(issue.pe, issue.finish))

    def readable(self, window: OutputWindow) -> Cycles:
        later = self._issued[window.pe] & onward(window.opens)
        return span(window.opens, earliest(later) + 1) if later else onward(window.opens)

    def touch(self, what: Hashable, writes: bool, time: int) -> None:
        """Note the cycle of a read, or the last of a write: of a home, an array or an `Access`."""
        times = self._written if writes else self._read
        times[what] = max(times.get(what, time), time)

    def after(self, what: Hashable, writes: bool) -> int:
        """The first cycle in which a read or a write is ordered after those noted for `what`."""
        takes_turns = self.hardware.machine.memory.eager_stores and not isinstance(what, Reg)
        read = self._read.get(what, -1) + takes_turns if writes else 0
        return max(0, read, self._written.get(what, -1) + 1)

    def slide_in(self, issues: Sequence[PlacedInstr], length: int, wait: bool = True) -> int:
        """Add code whose own timing is fixed, as early as it fits, and give the cycle in which it ends.

        It follows all else on each of its PEs. With `wait`, its cycle `length` is no sooner than `end`.
        """
        accesses = [(issue, issue.operation.access) for issue in issues if issue.operation.access]
        shift = max(
            [
                self.end - length if wait else -length,
                *(self.slots.taken[issue.pe].bit_length() - issue.time for issue in issues),
                *(self.after((access.array, ANY), access.store) - issue.time for issue, access in accesses),
            ]
        )
        while not self._has_ports(issues, shift):
            shift += 1
        self.fix(issues, shift)
        return shift + length

    def fix(self, issues: Sequence[PlacedInstr], shift: int = 0) -> None:
        """Add code whose own timing is fixed. What comes later follows it on each PE and in each array."""
        for issue in (evolve(issue, time=issue.time + shift) for issue in issues):
            self.add(issue)
            self.slots.hold(issue.pe, 0, issue.time)
            for source in issue.sources:
                self.slots.hold(source, 0, issue.time)
            if access := issue.operation.access:
                self.touch(access.array, access.store, issue.time)
                self.touch((access.array, ANY), access.store, issue.time)

    def _has_ports(self, issues: Sequence[PlacedInstr], shift: int) -> bool:
        slots = self.slots.copy()
        for issue in issues:
            if slots.ports_left(issue.operation.instruction, issue.pe, issue.time + shift) == 0:
                return False
            slots.book(issue.operation.instruction, issue.pe, issue.time + shift)
        return True
