"""Each bundle as a Python function, so that nothing is decoded while the program runs.

A function takes the number of bundles that its core has run, and returns the number of the next. It reads
everything, checks it, and only then writes. Checks that cannot fail in this program are left out. The source
is made of numbers, fixed text and the opcodes' meanings: no name or text from a user's file enters it.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

from asm.def_use import reads, writes
from asm.flow import ControlFlow
from asm.program import Bundle, Operation, Program
from asm.simulator.operations import OperationWriter, PendingAccess
from asm.simulator.sequencer import ELAPSED, HALTED
from asm.simulator.source import Translation
from isa.meaning import (
    Branch,
    SkipLoop,
    Store,
)
from isa.model import HazardPolicy
from lang.diagnostics import Diagnostic


def translate(program: Program, flow: ControlFlow) -> Translation:
    whole = Translation(program, flow)
    for number, bundle in enumerate(program.bundles):
        _BundleWriter(whole, number, bundle).write()
    for number, line in whole.sequencer.helpers():
        whole.add(line, number, None)
    return whole


class _BundleWriter(OperationWriter):
    def write(self) -> None:
        self.emit(f"def b{self.number}(t):")
        self.indent = 1
        if self.machine.scratchpads:
            self.emit("step = t")
        self._issue()
        for operation in self._in_order():
            self.origin = operation
            self.evaluate(operation)
        self._conflicts()
        self._commit()
        self._leave()

    def _issue(self) -> None:
        whole = self.whole
        if whole.ready or whole.lands_late:
            self.emit(f"t += R[{ELAPSED}]")
        if self.machine.pipeline is HazardPolicy.INTERLOCKED:
            used = (pair for operation in self.bundle.operations for pair in reads(self.machine, operation))
            times = [whole.readable(o, c) for o, c in used if c in whole.ready and not o.forwarded]
            if times or whole.holds_units:
                self.emit(f"t += stall({self.number}, max({', '.join([*times, 't', 't'])}) - t)")
        elif whole.holds_units:
            self.emit(f"issue({self.number})")

    def _in_order(self) -> Iterator[Operation]:
        """From the top row down, with each forwarded value made before it is used."""
        waiting = sorted(self.bundle.operations, key=lambda operation: operation.pe or ())
        while waiting:
            operation = next((op for op in waiting if not self._waits(op, waiting)), None)
            if operation is None:
                raise Diagnostic("these operations forward to each other in a circle", waiting[0].span)
            waiting = [other for other in waiting if other is not operation]
            yield operation

    def _waits(self, operation: Operation, others: list[Operation]) -> bool:
        wanted = any(operand.forwarded for operand in operation.instruction.operands) and [
            cell for operand, cell in reads(self.machine, operation) if operand.forwarded
        ]
        return bool(wanted and any(cell in wanted for op in others for _, cell in writes(self.machine, op)))

    def _conflicts(self) -> None:
        for a, b in combinations(self.accesses, 2):
            if self._may_clash(a, b):
                self.origin = b.operation
                overlap = f"-{a.effect.element.size} < {a.address} - {b.address} < {b.effect.element.size}"
                self.emit(f"clash({b.address})", _all(a.guard, b.guard, overlap))
        for first, second in combinations([write for write in self.writes if write.guard], 2):
            if first.cell == second.cell:
                self.origin = second.operation
                self.emit(f"written_twice({self.whole.slot(first.cell)})", _all(first.guard, second.guard))
        for (one, _, _), (other, _, operation) in combinations(self.exits, 2):
            self.origin = operation
            self.emit("taken_twice()", _all(one, other))

    def _may_clash(self, a: PendingAccess, b: PendingAccess) -> bool:
        memory, first, second = self.machine.memory, a.operation.pe, b.operation.pe
        stores = isinstance(a.effect, Store) + isinstance(b.effect, Store)
        if a.operation is b.operation or memory.bank_of(first) != memory.bank_of(second):
            return False
        if first and second:
            if memory.column_order and first[1] == second[1]:
                return False
            if memory.eager_stores:
                return stores > 0
        return stores == 2

    def _commit(self) -> None:
        whole, landed = self.whole, []
        always_waits = self.machine.interlocks_when_off and self.machine.pipeline is HazardPolicy.INTERLOCKED
        for cell, value, latency, guard, operation, bypass in self.writes:
            self.origin = operation
            slot = whole.slot(cell)
            if whole.lands_late and latency > 1:
                self.emit(f"send(t + {latency}, {slot}, {value})", guard)
                continue
            waited_for = "" if always_waits else guard
            if cell in whole.ready:
                ready = f"R[{whole.ready[cell]}]"
                if self.machine.pipeline is HazardPolicy.STRICT:
                    self.emit(f"overtakes({slot})", _all(guard, f"{ready} >= t + {latency}"))
                self.emit(f"{ready} = t + {latency}", waited_for)
            if cell in whole.bypassed:
                self.emit(f"R[{whole.bypassed[cell]}] = t + {1 if bypass else latency}", waited_for)
            self.emit(f"R[{slot}] = {value}", guard)
            landed.append(f"{guard} and {slot}, " if guard else f"{slot}, ")
        for guard, statement, operation in self.commits:
            self.origin = operation
            self.emit(statement, guard)
        self.origin = None
        if whole.lands_late:
            self.emit(f"land(t + 1, ({''.join(landed)}))", "P")
        if self.machine.memory.bus_stalls and self.accesses:
            turns = " + ".join(access.guard or "1" for access in self.accesses)
            self.emit(f"wait_for_bus({turns}, {duration(self.bundle)})")

    def _leave(self) -> None:
        sequencer = self.whole.sequencer
        for guard, effect, operation in self.exits:
            self.origin = operation
            if isinstance(effect, Branch | SkipLoop):
                self.emit(sequencer.branch(self.number, operation, effect), guard)
            else:
                self.emit(
                    "vectors.before_halt(step); " * bool(self.machine.scratchpads) + f"return {HALTED}", guard
                )
        self.origin = None
        for line in sequencer.onward(self.number):
            self.emit(line)


def duration(bundle: Bundle) -> int:
    return max((operation.instruction.duration for operation in bundle.operations), default=1)


def _all(*conditions: str) -> str:
    return " and ".join(filter(None, conditions))
