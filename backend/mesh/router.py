"""Moves values across the mesh in straight-line code: starts route searches, and emits the routes chosen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attrs import frozen

from backend.mesh.homes import Home, Reg, SpillSlot
from backend.mesh.occupancy import Occupancy, cycles_from, up_to_earliest
from backend.mesh.route_search import MAX_DETOUR, Hop, Producer, Route, RouteSearch
from backend.mesh.state import MeshState
from backend.mesh.timeline import OutputWindow, PlacedInstr
from backend.mir import Operation, Temp


@frozen
class BlockRouter:
    """Routes values from wherever the state says that they can be had."""

    state: MeshState
    saves_energy: bool  # never load what a register holds: copies may take longer, but use less energy

    def search(self, temp: Temp, goals: Sequence[int], trial: Occupancy | None = None) -> RouteSearch:
        """Search a value's routes to some PEs. A `trial` table has bookings beyond the timeline's own."""
        timeline = self.state.timeline
        occupancy = trial or timeline.occupancy
        windows = []
        for window in timeline.windows.get(temp, ()):
            # A trial booking on the PE closes the window, as a placed operation would.
            booked = occupancy.taken[window.pe] & ~timeline.occupancy.taken[window.pe]
            still_open = up_to_earliest(booked & cycles_from(window.opens))
            windows.append((window, timeline.readable_cycles(window) & still_open))
        return RouteSearch(occupancy, windows, list(self._producers(temp, goals, occupancy)), goals)

    def emit(self, temp: Temp, route: Route, register: Reg | None = None) -> None:
        """Place a route's operations. The last also writes `register`, if there is one."""
        for hop in route.hops:
            self.state.place(self._lower_hop(temp, hop), temp, register if hop is route.hops[-1] else None)

    def _origins(self, temp: Temp) -> list[Home | Operation]:
        """Return a value's homes, and any operation that rematerialises it."""
        origins: list[Home | Operation] = list(self.state.homes.of(temp))
        if remat := self.state.remats.get(temp):
            origins.append(remat)
        if self.saves_energy and self.state.homes.registers_of(temp):
            return [origin for origin in origins if not _needs_load(origin)]
        return origins

    def _producers(self, temp: Temp, goals: Sequence[int], occupancy: Occupancy) -> Iterator[Producer]:
        """Yield the operations with which a route could start."""
        target, timeline = self.state.target, self.state.timeline
        for origin in self._origins(temp):
            if isinstance(origin, Reg):
                instruction, pes = target.copy_instruction, [origin.pe]
            elif isinstance(origin, SpillSlot):
                instruction = target.load(self.state.frame.address(origin)).instruction
                pes = self._nearest(target.pes(instruction, (origin.bank,)), goals)
            else:
                instruction = origin.instruction
                pes = self._nearest(target.pes(instruction), goals)
            ready = cycles_from(0 if isinstance(origin, Operation) else timeline.earliest_read(origin))
            for pe in pes:
                yield Producer(origin, instruction, pe, ready & occupancy.issue_cycles(instruction, pe))

    def _nearest(self, pes: Sequence[int], goals: Sequence[int]) -> list[int]:
        """Return those of some PEs that are little further from the goals than the nearest is."""
        distance = self.state.target.hops_to(*goals)
        limit = min(distance[pe] for pe in pes) + MAX_DETOUR
        return [pe for pe in pes if distance[pe] <= limit]

    def _lower_hop(self, temp: Temp, hop: Hop) -> PlacedInstr:
        """Record what a hop reads, and return its reload, rematerialisation or copy."""
        state, target = self.state, self.state.target
        origin, _, pe, time = hop
        if isinstance(origin, SpillSlot):
            state.timeline.record_read(origin, time)
            load = target.load(state.frame.address(origin))
            return PlacedInstr(load, pe, time, {}, note=f"reload {temp.name}".rstrip())
        if isinstance(origin, Operation):
            bank = target.fabric.bank_of[pe]
            if temp in state.frame.inputs and bank is not None:
                state.frame.record_fetch(temp, bank)
            return PlacedInstr(origin, pe, time, {}, note=temp.name)
        copy = target.copy(temp)
        operands = dict.fromkeys(copy.reads, state.read(origin, pe, time))
        sources = (origin.pe,) if isinstance(origin, OutputWindow) else ()
        return PlacedInstr(copy, pe, time, operands, sources, note=temp.name)


def _needs_load(origin: Home | Operation) -> bool:
    return origin.instruction.loads if isinstance(origin, Operation) else isinstance(origin, SpillSlot)
