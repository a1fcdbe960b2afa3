"""Runs a program cycle by cycle, from its text and its ISA file alone.

It stops at the first broken rule: an undefined or unfinished value that is used, an overbooked unit, an
access that is misaligned or outside every array, two branches taken at once, or a data race. A program is
validated and translated once, and may then be run on any number of inputs.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping
from typing import Any

from attrs import frozen

from asm import host
from asm.cluster import SharedMemory
from asm.core import NOTHING, Core, Transitions
from asm.memory import READ_ONLY, BankImage, Fault
from asm.program import Bundle, ColumnRegister, Location, Program, Word
from asm.sequencer import ELAPSED, ENERGY, FROZEN, HALTED
from asm.state import Cell, cell_name, reads, writes
from asm.translate import Translation, duration
from asm.validate import validate
from isa.meaning import Load, Store
from isa.model import Machine, Pipeline, Register
from lang.diagnostics import Diagnostic
from lang.middle.opcodes import Number, bits_float
from lang.signature import Element, Role

MAX_CYCLES = 50_000_000
_FILE = "<bundles>"
_CALLER = 0x5A5A0000  # what the registers that must be preserved start as


@frozen
class Outcome:
    outputs: dict[str, Any]  # flat lists, and "return"
    cycles: int
    energy_pj: float
    operations: int  # issued, on all cores


@frozen
class Step:
    """One bundle of a trace, with the registers that it changed. None is undefined."""

    cycle: int
    core: int
    bundle: int
    changes: dict[str, int | None]


Tracer = Callable[[Step], None]


class Simulator:
    def __init__(self, program: Program) -> None:
        self.program, self.machine = program, program.machine
        self.translation = Translation(program, validate(program))
        self.code = compile("\n".join(self.translation.lines), _FILE, "exec")
        self.transitions: Transitions = {}
        self.durations = [duration(bundle) for bundle in program.bundles]
        self.energies = [_energy(self.machine, bundle) for bundle in program.bundles]
        convention = self.machine.convention
        locations = (*(argument.location for argument in program.arguments), program.result, convention.stack)
        for location in (*locations, *convention.preserved):
            if isinstance(location, Register | ColumnRegister):
                self._slot(location)

    def run(
        self, inputs: Mapping[str, Any], max_cycles: int = MAX_CYCLES, trace: Tracer | None = None
    ) -> Outcome:
        """`inputs` holds every parameter, arrays as flat lists, already checked against the signature."""
        program, layout = self.program, host.layout_of(self.program, inputs)
        host.check_fit(program, layout.regions, {})
        banks = [
            BankImage([r for r in layout.regions if n in r.banks])
            for n in range(len(self.machine.memory.banks))
        ]
        cores = [Core(n, self.translation, self.code, banks, self.transitions) for n in range(program.cores)]
        kept = self._fill(layout, inputs, banks, cores)
        run = _Run(self, cores, max_cycles, trace)
        cycles = run.to_the_end(banks[0]) + self.machine.start_cycles
        for register, value in kept.items():
            if any(
                core.state[self._slot(register)] is NOTHING or core.state[self._slot(register)] != value
                for core in cores
            ):
                raise Diagnostic(f"the kernel must leave `{self.machine.spell(register)}` as it found it")
        counts = [sum(column) for column in zip(*(core.counts for core in cores), strict=True)]
        energy = sum(count * energy for count, energy in zip(counts, self.energies, strict=True))
        energy += sum(core.state[ENERGY] + cycles * self.machine.energy.cycle for core in cores)
        operations = sum(
            n * len(bundle.operations) for n, bundle in zip(counts, program.bundles, strict=True)
        )
        return Outcome(self._outputs(layout, banks, cores[0]), cycles, round(energy, 3), operations)

    def _slot(self, location: Register | ColumnRegister) -> int:
        if isinstance(location, Register):
            return self.translation.slot(Cell(location))
        return self.translation.slot(Cell(location.register, (0, location.column)))

    def _fill(
        self, layout: host.Layout, inputs: Mapping[str, Any], banks: list[BankImage], cores: list[Core]
    ) -> dict[Register, int]:
        """Returns the registers that the kernel must preserve, with their values."""
        program, convention = self.program, self.machine.convention
        for array in program.arrays:
            data = array.data if array.role in (Role.TABLE, Role.LOCAL) else inputs[array.name]
            for bank in array.banks:
                banks[bank].fill(
                    layout.arrays[array.name].start, host.stored_as(program, array.element), data
                )
        kept = {register: _CALLER + n for n, register in enumerate(convention.preserved)}
        if convention.stack and layout.stack:
            kept[convention.stack] = layout.address_of(Word(0, on_stack=True))
        values: list[tuple[Location, int]] = [*kept.items()]
        values += [(a.location, host.argument_value(a.value, layout, inputs)) for a in program.arguments]
        for location, value in values:
            if isinstance(location, Word):
                for bank in location.banks:
                    banks[bank].fill(layout.address_of(location), Element.I32, [value])
            else:
                for core in cores:
                    core.state[self._slot(location)] = value
        return kept

    def _outputs(self, layout: host.Layout, banks: list[BankImage], core: Core) -> dict[str, Any]:
        program, outputs = self.program, dict[str, Any]()
        homes = {array.name: banks[array.banks[0]] for array in program.arrays}
        for parameter in program.signature.parameters:
            if parameter.role in (Role.OUT, Role.INOUT):
                region, element = layout.arrays[parameter.name], host.stored_as(program, parameter.element)
                outputs[parameter.name] = homes[parameter.name].read(
                    region.start, element, region.size // element.size
                )
        if program.result is not None:
            bits = self._result(program.result, banks, core)
            if bits is NOTHING:
                raise Diagnostic("the kernel halts before its result is in place", program.bundles[-1].span)
            outputs["return"] = bits_float(int(bits)) if program.signature.returns is Element.F32 else bits
        return outputs

    def _result(self, location: Location, banks: list[BankImage], core: Core) -> Number | Any:
        if isinstance(location, Word):
            bank = banks[location.banks[0]]
            defined = min(bank.states[location.address : location.address + 4]) >= READ_ONLY
            return bank.read(location.address, Element.I32, 1)[0] if defined else NOTHING
        slot = self._slot(location)
        ready = self.translation.ready.get(Cell(location)) if isinstance(location, Register) else None
        late = (
            ready
            and self.machine.pipeline is Pipeline.STRICT
            and core.state[ready] > core.steps + core.state[ELAPSED]
        )
        return NOTHING if late or any(slot in due for due in core.under_way.values()) else core.state[slot]


class _Run:
    def __init__(self, simulator: Simulator, cores: list[Core], limit: int, trace: Tracer | None) -> None:
        self.simulator, self.program = simulator, simulator.program
        self.cores, self.limit, self.trace = cores, limit, trace
        self.running = cores[0]

    def to_the_end(self, bank: BankImage) -> int:
        """Returns the cycles taken."""
        try:
            for core in self.cores:
                core.next = core.scope["begin"]()
            if len(self.cores) > 1 or self.trace:
                return self._together(SharedMemory(bank, self.program.machine.memory.interleave))
            return self._alone(self.cores[0])
        except (Fault, TypeError) as fault:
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
        busy = sum(
            count * cycles for count, cycles in zip(core.counts, self.simulator.durations, strict=True)
        )
        return int(busy + core.state[ELAPSED] + core.state[FROZEN])

    def _together(self, memory: SharedMemory) -> int:
        due = [0] * len(self.cores)  # the cycle in which each issues next
        for core in self.cores:
            core.scope["touch"] = memory.touch
        while active := [
            core for core in self.cores if core.next != HALTED and not core.at_barrier
        ] or self._released(memory, due):
            memory.now = now = min(due[core.index] for core in active)
            if now >= self.limit:
                raise self._too_long(active[0])
            for core in active:
                if due[core.index] == now:
                    self.running, memory.core, memory.wait = core, core.index, 0
                    due[core.index] += self._step(core, now) + memory.wait
        return max(due)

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
            self.trace(Step(now, core.index, number, changes))
        return int(self.simulator.durations[number] + state[ELAPSED] + state[FROZEN] - stalled)

    def _too_long(self, core: Core) -> Diagnostic:
        message = f"the kernel is still running after the limit of {self.limit:,} cycles"
        return Diagnostic(message, self.program.bundles[core.next].span, "--max-cycles sets the limit")

    def _located(self, fault: Exception) -> Exception:
        frames = [frame for frame in traceback.extract_tb(fault.__traceback__) if frame.filename == _FILE]
        if not frames:
            return fault
        core, machine = self.running, self.program.machine
        number, operation = core.translation.origins[(frames[-1].lineno or 1) - 1]
        message = str(fault)
        if isinstance(fault, TypeError):
            cells = [cell for _, cell in reads(machine, operation)] if operation else []
            names = [
                f"`{cell_name(machine, c)}`"
                for c in cells
                if core.state[core.translation.slots.get(c, 0)] is NOTHING
            ]
            message = f"this reads {' and '.join(dict.fromkeys(names)) or 'a loop count'}, which is undefined"
        where = f"core {core.index}, " * (len(self.cores) > 1) + f"bundle {number}"
        span = operation.span if operation else self.program.bundles[number].span
        return Diagnostic(f"{message} ({where}, after {core.steps} have run)", span)


def _energy(machine: Machine, bundle: Bundle) -> float:
    """All but the guarded accesses, which are counted as they happen."""
    prices, total = machine.energy, 0.0
    for operation in bundle.operations:
        total += operation.instruction.energy
        for _, cell in reads(machine, operation):
            total += prices.register_read if cell.register else prices.hop * (cell.pe != operation.pe)
        total += sum(prices.register_write for _, cell in writes(machine, operation) if cell.register)
        for effect in operation.instruction.effects:
            if isinstance(effect, Load | Store) and effect.guard is None:
                total += prices.load if isinstance(effect, Load) else prices.store
    return total
