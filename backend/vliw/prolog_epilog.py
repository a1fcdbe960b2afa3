"""Lays a modulo schedule out as prolog, kernel and epilog (Rau, Schlansker and Tirumalai 1992).

The shortest run that passes through the kernel is written out in SSA form, with a new temporary for each
iteration's value. Only the kernel keeps its schedule and registers. The prolog and the epilog are ordinary
straight-line code, which is later allocated and packed together with whatever surrounds the loop.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import groupby

from attrs import evolve

from backend.mir import Temp
from backend.vliw.condition_flags import is_flag
from backend.vliw.lir import (
    AllocatedInstr,
    Instr,
    LabelDef,
    Precoloured,
    Region,
    ScheduledInstr,
    SteadyState,
    fresh,
    map_temps,
    min_distances,
)
from backend.vliw.pipeliner import PipelinedLoop
from isa.model import Machine, Register


class ModuloScheduleExpander:
    def __init__(
        self, loop: PipelinedLoop, name: str, inits: Mapping[Temp, Temp], extra: int, machine: Machine
    ) -> None:
        """`inits` replaces first values unknown in scheduling. The prolog gets `extra` iterations."""
        self._loop, self._body, self._name = loop, loop.candidate.body, name
        self._inits, self._machine = inits, machine
        self._order = min_distances(self._body.memory)
        self._instances: dict[tuple[Temp, int], Temp] = {}
        self._iterations = loop.schedule.stages - 1 + extra + loop.colouring.copies

    def final(self, variable: Temp) -> Temp:
        """A carried variable's value after the last iteration."""
        return self._value(self._iterations, variable)

    def expand(self, level: int | None, jump: tuple[AllocatedInstr, ...]) -> Region:
        """`jump` goes to the epilog."""
        schedule = self._loop.schedule
        end = self._iterations * schedule.ii
        start = end - self._loop.colouring.copies * schedule.ii
        instrs = sorted(
            (
                self.instantiate(node, n)
                for n in range(self._iterations)
                for node in range(len(schedule.times))
            ),
            key=lambda scheduled: scheduled.time,
        )
        steady = [
            evolve(scheduled, time=scheduled.time - start)
            for scheduled in instrs
            if start <= scheduled.time < end
            and (scheduled.time >= end - schedule.ii or not scheduled.operation.instruction.branches)
        ]
        early = any(i.operation.instruction.branches and i.time < end - start - 1 for i in steady)
        break_jump = jump if early else ()
        fixed = self._fixed(SteadyState(self._name, tuple(steady), end - start, level, break_jump), instrs)
        results = (self.final(carried.value) for carried in self._body.carried if carried.result)
        return (
            LabelDef(f"{self._name}_prolog", target=False),
            *self._straight(
                [scheduled for scheduled in instrs if scheduled.time < start], fixed.inputs.values()
            ),
            fixed,
            *self._straight([scheduled for scheduled in instrs if scheduled.time >= end], results),
        )

    def _value(self, iteration: int, name: Temp) -> Temp:
        while variable := self._body.variables.get(name):
            if iteration == 0:
                return self._inits.get(variable.init, variable.init)
            name, iteration = variable.next, iteration - 1
        if name not in self._body.writer:
            return self._body.duplicates.get(name, name)
        return self._instances.setdefault((name, iteration), fresh(name))

    def instantiate(self, node: int, iteration: int) -> ScheduledInstr:
        operation, schedule = self._body.operations[node], self._loop.schedule
        registers = {}
        for operand, temps in {**operation.reads, **operation.writes}.items():
            temp, distance = self._body.source(temps[0])
            registers[operand] = self._loop.colouring.of(temp, iteration - distance)
        instance = map_temps(evolve(operation, apart=()), partial(self._value, iteration))
        time = schedule.times[node]
        instr = Instr(instance, self._target(node), self._order, iteration, time // schedule.ii)
        reservation = operation.instruction.reservations[schedule.choices[node]]
        return ScheduledInstr(AllocatedInstr(instr, registers), time + iteration * schedule.ii, reservation)

    def _target(self, node: int) -> str | None:
        if node == self._body.exit:
            last_row = (self._loop.schedule.times[node] + 1) % self._loop.schedule.ii == 0
            return f"{self._name}_epilog" if last_row else f"{self._name}_break"
        return f"{self._name}_kernel" if self._body.operations[node].instruction.branches else None

    def _fixed(self, kernel: SteadyState, instrs: list[ScheduledInstr]) -> Precoloured:
        inputs: dict[Register, Temp] = {}
        outputs = {
            register: temp for scheduled in kernel.instrs for register, temp, _ in scheduled.allocated.writes
        }
        made = {temp for scheduled in kernel.instrs for temp in scheduled.operation.defines}
        for scheduled in kernel.instrs:
            inputs.update(
                (register, temp) for register, temp, _ in scheduled.allocated.reads if temp not in made
            )
        hints = {temp: register for scheduled in instrs for register, temp, _ in scheduled.allocated.writes}
        return Precoloured(inputs, outputs, tuple(outputs), kernel, hints)

    def _straight(self, instrs: list[ScheduledInstr], wanted: Iterable[Temp]) -> list[Instr]:
        """The steps that matter, in an order in which they can keep the kernel's registers."""
        needed, kept = set(wanted), []
        for scheduled in reversed(instrs):
            operation = scheduled.operation
            # Even an unused load stays, since the order of two stores may rest on it.
            idle = operation.is_pure and not operation.access and needed.isdisjoint(operation.defines)
            if not idle and not operation.instruction.branches:
                needed.update(operation.uses)
                kept.append(scheduled)
        rows = groupby(reversed(kept), key=lambda scheduled: scheduled.time)
        return [
            instr for _, row in rows for instr in self._sequenced([scheduled.allocated for scheduled in row])
        ]

    def _sequenced(self, row: list[AllocatedInstr]) -> Iterable[Instr]:
        """One cycle's operations, each before any that overwrites what it reads, as far as can be."""
        while row:
            free = [
                allocated
                for at, allocated in enumerate(row)
                if not any(_needs(allocated, one) for one in row[:at])
            ]
            chosen = min(free, key=lambda allocated: self._harm(allocated, row))
            row.remove(chosen)
            yield chosen.instr

    def _harm(self, allocated: AllocatedInstr, row: list[AllocatedInstr]) -> int:
        """What overwriting the others' operands would cost: a copy, or more for a flag, which has none."""
        written = {register for register, _, _ in allocated.writes}
        lost = (
            temp
            for other in row
            if other is not allocated
            for register, temp, _ in other.reads
            if register in written and temp not in allocated.operation.defines
        )
        return max((1 + is_flag(temp, self._machine) for temp in lost), default=0)


def _needs(later: AllocatedInstr, earlier: AllocatedInstr) -> bool:
    one, other = earlier.operation.access, later.operation.access
    conflict = one and other and one.may_conflict(other) and not one.store
    return bool(conflict) or any(temp in later.operation.uses for temp in earlier.operation.defines)
