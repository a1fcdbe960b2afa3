"""Packs allocated lines into bundles, by list scheduling each stretch between labels and branches.

Unless the machine interlocks, a stretch lasts until all its results have landed, so the next may start from
a clean slate whichever way it is reached. A kernel does not wait: its epilog is scheduled around whatever it
left under way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from attrs import evolve, frozen

from asm.program import Bundle
from backend.schedule.graph import DependenceGraph, Edge, Node
from backend.schedule.list_scheduler import list_schedule
from backend.vliw.ddg import output_delay
from backend.vliw.lir import (
    AllocatedInstr,
    Instr,
    LabelDef,
    Line,
    LoopEnd,
    LoopStart,
    Move,
    Precoloured,
    ScheduledInstr,
    SteadyState,
)
from isa.meaning import Barrier, Branch, Halt, SetCount, SkipLoop
from isa.model import HazardPolicy, Machine, Operand, Register, RegisterKind, UnitUse, delay


@frozen
class PackedBlock:
    """Straight-line code with its issues in program order. Times count from bundle `start`."""

    start: int
    length: int
    instrs: tuple[ScheduledInstr, ...]
    earlier: tuple[ScheduledInstr, ...]  # what a kernel left under way, at negative times


@frozen
class PackedCode:
    bundles: tuple[Bundle, ...]
    labels: dict[str, int]
    blocks: tuple[PackedBlock, ...]


def packetize(lines: Sequence[Line], machine: Machine) -> PackedCode:
    packer = _Packer(machine)
    for line in lines:
        packer.add(line)
    packer.flush()
    for fixed in lines:
        if isinstance(fixed, Precoloured) and fixed.kernel and fixed.kernel.break_jump:
            packer.finish_pass(fixed.kernel)
    return PackedCode(tuple(packer.bundles), packer.positions, tuple(packer.blocks))


def is_terminator(allocated: AllocatedInstr) -> bool:
    return any(
        isinstance(e, Branch | SkipLoop | Halt | Barrier) for e in allocated.operation.instruction.effects
    )


def must_stay_ordered(first: Instr, second: Instr) -> bool:
    """Whether two accesses must stay in order."""
    one, other = first.operation.access, second.operation.access
    if not one or not other or not one.may_conflict(other):
        return False
    if first.order is None or first.order is not second.order or one is other:
        return True  # no edge joins a store to itself, since a kernel cannot reorder it; a packed prolog can
    apart = second.iteration - first.iteration
    return first.order.get((one, other), apart + 1) <= apart


def _is_identity_copy(allocated: AllocatedInstr) -> bool:
    """Return whether allocation gave a copy the same register at both ends."""
    sources = [register for register, _, _ in allocated.reads]
    targets = [register for register, _, _ in allocated.writes]
    return allocated.operation.copy and sources == targets


def _memory_delay(first: Instr, second: Instr) -> int:
    """Only a known dependence waits out a vector instruction. For any other, the hardware will if need be."""
    access = first.operation.access
    if access and access.lasts:
        return access.lasts if first.order is second.order else 1
    return int(first.operation.instruction.stores)


class _Packer:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.bundles: list[Bundle] = []
        self.positions: dict[str, int] = {}
        self.blocks: list[PackedBlock] = []
        self._pending: list[AllocatedInstr] = []
        self._earlier: list[ScheduledInstr] = []
        self._labels: list[str] = []  # for the next bundle
        self._loose: list[tuple[str, int]] = []  # labels that only say where a part starts among the pending
        self._starts: list[int] = []
        self._leads: dict[str, int] = defaultdict(int)
        for operand in (operand for instruction in machine.instructions for operand in instruction.operands):
            if operand.lead > 0 and isinstance(operand.kind, RegisterKind):
                self._leads[operand.kind.file] = max(self._leads[operand.kind.file], operand.lead)

    def add(self, line: Line) -> None:
        match line:
            case AllocatedInstr() if _is_identity_copy(line):
                pass
            case AllocatedInstr():
                self._pending.append(line)
                if is_terminator(line):
                    self.flush()
            case Move():
                self._pending += line.code
            case LabelDef(target=False):
                self._loose.append((line.name, len(self._pending)))
            case LabelDef():
                self.flush()
                self._label(line.name)
            case LoopStart():
                self._starts.append(line.level)
            case LoopEnd():
                self.flush()
                self._end_loop(line.level)
            case Precoloured(kernel=SteadyState() as kernel):
                self._kernel(kernel)

    def flush(self) -> None:
        instrs = self._scheduled() if self._pending else []
        length = max(
            [0, *(scheduled.time + self._wait(scheduled) for scheduled in (*self._earlier, *instrs))]
        )
        start = len(self.bundles)
        self.blocks.append(PackedBlock(start, length, tuple(instrs), tuple(self._earlier)))
        self._rows(instrs, length)
        for name, first in self._loose:
            at = start + min((scheduled.time for scheduled in instrs[first:]), default=length)
            if at < len(self.bundles):
                self.bundles[at] = evolve(self.bundles[at], labels=(*self.bundles[at].labels, name))
            else:
                self._labels.append(name)
            self.positions[name] = at
        self._pending, self._earlier, self._loose = [], [], []

    def finish_pass(self, kernel: SteadyState) -> None:
        """Where a `break` goes that leaves in mid-kernel: the rest of that pass, and then the epilog."""
        after = 1 + min(scheduled.time for scheduled in kernel.instrs if is_terminator(scheduled.allocated))
        rest = [
            scheduled
            for scheduled in kernel.instrs
            if scheduled.time >= after and not is_terminator(scheduled.allocated)
        ]
        self._label(f"{kernel.name}_break")
        self._rows(
            [evolve(scheduled, time=scheduled.time - after) for scheduled in rest], kernel.length - after
        )
        self._earlier, self._pending = self._under_way(kernel), list(kernel.break_jump)
        self.flush()

    def _kernel(self, kernel: SteadyState) -> None:
        self.add(LabelDef(f"{kernel.name}_kernel"))
        self._starts += [] if kernel.level is None else [kernel.level]
        self._rows(kernel.instrs, kernel.length)
        if kernel.level is not None:
            self._end_loop(kernel.level)
        self._label(f"{kernel.name}_epilog")
        self._earlier = self._under_way(kernel)

    def _under_way(self, kernel: SteadyState) -> list[ScheduledInstr]:
        longest = max((max(self._wait(i), self._busy(i)) for i in kernel.instrs), default=0)
        passes = range(longest // kernel.length + 1, 0, -1)
        instrs = (evolve(i, time=i.time - back * kernel.length) for back in passes for i in kernel.instrs)
        return [scheduled for scheduled in instrs if scheduled.time + longest > 0]

    def _label(self, name: str) -> None:
        self._labels.append(name)
        self.positions[name] = len(self.bundles)

    def _rows(self, instrs: Sequence[ScheduledInstr], length: int) -> None:
        rows: list[list[ScheduledInstr]] = [[] for _ in range(length)]
        for scheduled in instrs:
            rows[scheduled.time].append(scheduled)
        for row in rows:
            operations = tuple(scheduled.allocated.assemble() for scheduled in row)
            self.bundles.append(Bundle(operations, tuple(self._labels), tuple(self._starts)))
            self._labels, self._starts = [], []

    def _end_loop(self, level: int) -> None:
        branches = not self._starts and any(op.instruction.branches for op in self.bundles[-1].operations)
        if self._labels or self._starts or (branches and not self.machine.loops.branch_at_end):
            self._rows([], 1)
        self.bundles[-1] = evolve(self.bundles[-1], ends=(*self.bundles[-1].ends, level))

    def _busy(self, scheduled: ScheduledInstr) -> int:
        """The cycles from its issue until any reader may follow."""
        instruction = scheduled.operation.instruction
        ready = [
            operand.latency + self._leads[register.file]
            for register, _, operand in scheduled.allocated.writes
        ]
        arms = any(isinstance(effect, SetCount) for effect in instruction.effects)
        return max([1, *ready, instruction.latency * arms])

    def _wait(self, scheduled: ScheduledInstr) -> int:
        """The cycles from its issue until the next stretch may start."""
        held = max((use.cycle + 1 for use in scheduled.reservation), default=1)
        return held if self.machine.pipeline is HazardPolicy.INTERLOCKED else max(held, self._busy(scheduled))

    def _scheduled(self) -> list[ScheduledInstr]:
        """The graph's last node stands for all that is under way at the start."""
        pending, ghost = self._pending, len(self._pending)
        uses = (
            (use.unit, scheduled.time + use.cycle)
            for scheduled in self._earlier
            for use in scheduled.reservation
        )
        nodes = [Node("", allocated.operation.instruction.reservations) for allocated in pending]
        nodes.append(Node("", (tuple(UnitUse(unit, cycle) for unit, cycle in uses if cycle >= 0),)))
        edges = [Edge(ghost, node, 0) for node in range(ghost)]
        edges += [*self._register_edges(), *self._memory_edges()]
        if is_terminator(pending[-1]):
            edges += self._closing_edges()
        schedule = list_schedule(DependenceGraph(self.machine.units, tuple(nodes), tuple(edges)))
        return [
            ScheduledInstr(allocated, time, allocated.operation.instruction.reservations[choice])
            for allocated, time, choice in zip(pending, schedule.times, schedule.choices, strict=False)
        ]

    def _register_edges(self) -> Iterator[Edge]:
        ghost = len(self._pending)
        writer: dict[Register, tuple[int, int, Operand]] = {
            register: (ghost, scheduled.time, operand)
            for scheduled in self._earlier
            for register, _, operand in scheduled.allocated.writes
        }
        readers: dict[Register, list[int]] = defaultdict(list)
        for node, allocated in enumerate(self._pending):
            for register, _, operand in allocated.reads:
                if register in writer:
                    source, time, written = writer[register]
                    yield Edge(source, node, time + delay(written, operand))
                readers[register].append(node)
            for register, _, operand in allocated.writes:
                yield from (Edge(reader, node, 0) for reader in readers.pop(register, ()) if reader != node)
                if register in writer:
                    source, time, written = writer[register]
                    yield Edge(source, node, time + output_delay(written, operand, self.machine))
                writer[register] = node, 0, operand

    def _memory_edges(self) -> Iterator[Edge]:
        before: dict[object, list[int]] = defaultdict(list)
        for node, allocated in enumerate(self._pending):
            if access := allocated.operation.access:
                for source in dict.fromkeys(n for array in access.arrays for n in before[array]):
                    if must_stay_ordered(self._pending[source].instr, allocated.instr):
                        yield Edge(source, node, _memory_delay(self._pending[source].instr, allocated.instr))
                for array in access.arrays:
                    before[array].append(node)
            elif any(register == self.machine.convention.stack for register, _, _ in allocated.writes):
                # An interrupt may overwrite the frame as soon as it is closed.
                yield from (Edge(source, node, 0) for sources in before.values() for source in sources)

    def _closing_edges(self) -> Iterator[Edge]:
        """A branch goes in the last bundle, and a test of the loop count after the count is set."""
        *others, last = self._pending
        skips = any(isinstance(effect, SkipLoop) for effect in last.operation.instruction.effects)
        for node, allocated in enumerate(others):
            instruction = allocated.operation.instruction
            wait = max(self._wait(ScheduledInstr(allocated, 0, uses)) for uses in instruction.reservations)
            arms = skips and any(isinstance(effect, SetCount) for effect in instruction.effects)
            yield Edge(node, len(others), wait - 1 + arms)
        for scheduled in self._earlier:
            yield Edge(len(self._pending), len(others), scheduled.time + self._wait(scheduled) - 1)
