"""One run: the cores step until all have halted, and a fault is traced back to its operation."""

from __future__ import annotations

import traceback
from collections.abc import Callable

from attrs import frozen

from asm.def_use import cell_name, reads, writes
from asm.simulator.core import NOTHING, Core, TooLong
from asm.simulator.memory import BankImage, MachineFault
from asm.simulator.sequencer import ELAPSED, FROZEN, HALTED
from asm.simulator.shared_memory import SharedMemory
from asm.simulator.translate import duration
from lang.diagnostics import Diagnostic

FILE = "<bundles>"  # what tracebacks call the translated source
_LIMIT_HINT = "--max-cycles sets the limit"


@frozen
class TraceStep:
    """One bundle of a trace, with the registers that it changed. None is undefined."""

    cycle: int
    core: int
    bundle: int
    changes: dict[str, int | None]


Tracer = Callable[[TraceStep], None]


class Execution:
    def __init__(self, cores: list[Core], limit: int, trace: Tracer | None) -> None:
        self.program = cores[0].program
        self.durations = [duration(bundle) for bundle in self.program.bundles]
        self.cores, self.limit, self.trace = cores, limit, trace
        self.running = cores[0]

    def to_the_end(self, bank: BankImage) -> int:
        """Returns the cycles taken."""
        try:
            for core in self.cores:
                core.scope["limit"] = self.limit
                core.next = core.scope["begin"]()
            if len(self.cores) > 1 or self.trace:
                return self._together(SharedMemory(bank, self.program.machine.memory.interleave))
            return self._alone(self.cores[0])
        except (MachineFault, TypeError) as fault:
            raise self._located(fault) from None

    def _alone(self, core: Core) -> int:
        bundles, counts, number, step = core.bundles, core.counts, core.next, 0
        try:
            for step in range(self.limit):
                counts[number] += 1
                number = bundles[number](step)
                if number < 0:
                    break
        finally:
            core.steps, core.next = step, number
        core.steps += 1
        if number != HALTED or self._cycles(core) > self.limit:
            raise self._too_long(core)
        return self._cycles(core)

    def _cycles(self, core: Core) -> int:
        busy = sum(count * cycles for count, cycles in zip(core.counts, self.durations, strict=True))
        return int(busy + core.state[ELAPSED] + core.state[FROZEN])

    def _together(self, memory: SharedMemory) -> int:
        due = [0] * len(self.cores)  # the cycle in which each issues next
        for core in self.cores:
            core.scope["touch"] = memory.touch
        while active := self._unblocked() or self._released(memory, due):
            memory.now = now = min(due[core.index] for core in active)
            if now >= self.limit:
                raise self._too_long(active[0])
            for core in active:
                if due[core.index] == now:
                    self.running, memory.core, memory.wait = core, core.index, 0
                    due[core.index] += self._step(core, now) + memory.wait
        return max(due)

    def _unblocked(self) -> list[Core]:
        return [core for core in self.cores if core.next != HALTED and not core.at_barrier]

    def _released(self, memory: SharedMemory, due: list[int]) -> list[Core]:
        """Lets the cores through their barrier, now that none can run."""
        waiting = [core for core in self.cores if core.at_barrier]
        if 0 < len(waiting) < len(self.cores):
            span = self.program.bundles[max(0, waiting[0].next - 1)].span
            raise Diagnostic(f"core {waiting[0].index} waits at a barrier for a core that has halted", span)
        memory.barrier()
        for core in waiting:
            core.at_barrier, due[core.index] = False, max(due)
        return [core for core in waiting if core.next != HALTED]

    def _step(self, core: Core, now: int) -> int:
        state, number = core.state, core.next
        before, stalled = state.copy() if self.trace else state, state[ELAPSED] + state[FROZEN]
        core.counts[number] += 1
        core.next = core.bundles[number](core.steps)
        core.steps += 1
        if self.trace:
            machine, bundle = self.program.machine, self.program.bundles[number]
            written = {
                cell for op in bundle.operations for o, cell in writes(machine, op) if not o.conditional
            }
            changes = {
                cell_name(machine, cell): None if state[slot] is NOTHING else state[slot]
                for cell, slot in core.translation.slots.items()
                if state[slot] is not before[slot] or (cell in written and not core.translation.lands_late)
            }
            self.trace(TraceStep(now, core.index, number, changes))
        return int(self.durations[number] + state[ELAPSED] + state[FROZEN] - stalled)

    def _too_long(self, core: Core) -> Diagnostic:
        message = f"the kernel is still running after the limit of {self.limit:,} cycles"
        return Diagnostic(message, self.program.bundles[core.next].span, _LIMIT_HINT)

    def _located(self, fault: Exception) -> Exception:
        frames = [frame for frame in traceback.extract_tb(fault.__traceback__) if frame.filename == FILE]
        if not frames:
            return fault
        core, machine = self.running, self.program.machine
        number, operation = core.translation.origins[(frames[-1].lineno or 1) - 1]
        message, hint = str(fault), _LIMIT_HINT if isinstance(fault, TooLong) else None
        if isinstance(fault, TypeError):
            cells = [cell for _, cell in reads(machine, operation)] if operation else []
            names = [
                f"`{cell_name(machine, c)}`"
                for c in cells
                if core.state[core.translation.slots.get(c, 0)] is NOTHING
            ]
            message = f"this reads {' and '.join(dict.fromkeys(names)) or 'a loop count'}, which is undefined"
            if not self.program.arguments:
                hint = "registers start undefined; `.kernel` declares the inputs, and `.argument` places them"
        where = f"core {core.index}, " * (len(self.cores) > 1) + f"bundle {number}"
        span = operation.span if operation else self.program.bundles[number].span
        return Diagnostic(f"{message} ({where}, after {core.steps} have run)", span, hint)
