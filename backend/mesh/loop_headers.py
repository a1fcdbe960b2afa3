"""Chooses where values live at the top of a loop that is not pipelined.

The registers of the pipelines inside it are kept clear, and their invariants are filled in once, outside.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence, Set

from attrs import frozen

from backend import mir
from backend.mesh.block_scheduler import BlockScheduler
from backend.mesh.homes import Home, Reg, SpillSlot
from backend.mesh.liveness import LiveSets
from backend.mesh.prolog_epilog import MappedLoop
from backend.mir import Block, Carried, Loop, Temp


@frozen
class LoopHeader:
    """What a loop asks of the homes at its top."""

    carried: tuple[Carried, ...]
    live: Set[Temp]  # throughout, and unchanged
    fixed: Mapping[Home, Temp]  # homes that must hold some of those
    spoiled: Collection[Home]  # homes that the body overwrites
    idle: Set[Temp] = frozenset()  # live, but not read in the body
    pes: Mapping[Temp, tuple[int, ...]] = {}  # where a variable is stepped in place

    @property
    def before(self) -> set[Temp]:
        return {*self.live, *(variable.init for variable in self.carried)}


class LoopHeaderPlanner:
    def __init__(
        self, scheduler: BlockScheduler, pipelines: Mapping[Loop, MappedLoop], liveness: LiveSets
    ) -> None:
        self.scheduler = scheduler
        self.allocator = scheduler.allocator
        self.router = scheduler.router
        self.pipelines = pipelines
        self.liveness = liveness

    def look_ahead(self, parts: Sequence[Block | Loop]) -> None:
        """Steer a block's results to the registers where the next loop wants them, and off its others."""
        if not parts or not isinstance(parts[0], Loop):
            return
        inside = self._within(parts[0])
        self.allocator.avoided = {register for pipeline in inside for register in pipeline.registers}
        wanted: dict[Temp, list[Reg]] = {}
        for pipeline in inside:
            inits = {variable.value: variable.init for variable in pipeline.body.carried}
            for register, temp in pipeline.resident.items():
                wanted.setdefault(inits.get(temp, temp), []).append(register)
        self.allocator.wanted.update(wanted)

    def of_loop(self, loop: Loop, through: Set[Temp]) -> LoopHeader:
        invariants = self.liveness.invariants(loop)
        inside = self._within(loop)
        users: Counter[Home] = Counter()
        resident: dict[Home, Temp] = {}
        for pipeline in inside:
            for homes in (pipeline.registers, list(pipeline.cells)):
                users.update(homes)
            resident.update(pipeline.resident.items())
            resident.update(pipeline.cells.items())
        fixed = {home: temp for home, temp in resident.items() if temp in invariants and users[home] == 1}
        stepped = {
            temps[0]: self.scheduler.pes(operation)
            for operation in mir.operations(tuple(part for part in loop.body if isinstance(part, Block)))
            for name, temps in operation.reads.items()
            if name in operation.writes
        }
        spoiled = [home for home in users if home not in fixed]
        return LoopHeader(loop.carried, through | invariants, fixed, spoiled, through - invariants, stepped)

    def enter(self, header: LoopHeader, extra: Set[Temp]) -> dict[Home, Temp]:
        """Move everything into place, with `extra` still to be had, and give the homes at the top."""
        self._set_aside(header)
        taken: dict[Home, Carried] = {}
        for variable in header.carried:
            self.allocator.reserved = {*header.fixed, *header.spoiled, *taken}
            taken[self._home_for(variable, header)] = variable
        wanted = {**header.fixed, **{home: variable.init for home, variable in taken.items()}}
        self.scheduler.arrange(wanted, {*header.spoiled, *taken}, header.live | (extra - {*wanted.values()}))
        state = dict(header.fixed)
        settled = set(state.values())
        for home, temp in self.router.homes.held.items():
            if (
                home not in wanted
                and temp in header.live
                and (temp not in settled or isinstance(home, SpillSlot))
            ):
                state[home] = temp
                settled.update([temp] if isinstance(home, Reg) else [])
        for home, variable in taken.items():
            state[home] = variable.value
            self.allocator.wanted[variable.next] = [home] if isinstance(home, Reg) else []
        return state

    def _set_aside(self, header: LoopHeader) -> None:
        """Free the registers of what the body does not read, where that costs nothing or they are scarce."""
        homes = self.router.homes
        taken = sum(isinstance(home, Reg) for home in homes.held) + len(header.spoiled)
        scarce = 2 * taken > sum(map(len, self.scheduler.hardware.registers))
        inits = {variable.init for variable in header.carried}
        for temp in homes.temps:
            registers = [home for home in homes.of(temp) if isinstance(home, Reg)]
            if temp not in header.idle or temp in inits or not registers:
                continue
            if temp not in self.router.recipes and len(registers) == len(homes.of(temp)):
                if not scarce:
                    continue
                self.allocator.move(temp, self.allocator.free_cell(registers[0].pe))
            for register in registers:
                self.router.vacate(register)

    def _home_for(self, variable: Carried, header: LoopHeader) -> Home:
        pes = header.pes.get(variable.value)
        registers = [home for home in self.router.homes.of(variable.init) if isinstance(home, Reg)]
        if variable.init not in header.live or variable.init in self.router.recipes:
            for register in registers:
                if register not in self.allocator.reserved and (pes is None or register.pe in pes):
                    return register
        near = [*self.allocator.wanted.get(variable.value, ()), *registers]
        return self.allocator.free_home(near[0].pe if near else self._roomiest(), pes)

    def _roomiest(self) -> int:
        pes = range(self.scheduler.hardware.fabric.size)
        return max(pes, key=lambda pe: len(self.allocator.free_registers(pe)))

    def _within(self, loop: Loop) -> list[MappedLoop]:
        return [self.pipelines[inner] for inner in mir.loops((loop,)) if inner in self.pipelines]
