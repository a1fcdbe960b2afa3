"""Finds a cycle in which a PE can run an operation, and routes for the operands that it does not hold."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum

from attrs import frozen

from backend.mesh.homes import Reg
from backend.mesh.occupancy import Cycles, earliest, onward
from backend.mesh.route_search import Reach, Route
from backend.mesh.router import BlockRouter
from backend.mesh.target import is_direct
from backend.mir import Operation, Temp
from isa.model import RegisterKind

TRIES = 6  # cycles in which each operand could arrive alone, but all may not together


class Through(Enum):
    """How an operand may be read."""

    ANY = "any"
    OUTPUT = "an output register"
    REGISTER = "a private register"


Need = tuple[Temp, Through]


@frozen
class Gathering:
    time: int
    sources: Mapping[Need, Reg | Route]


def need_of(operation: Operation, name: str) -> Need:
    kind = operation.instruction.operand(name).kind
    through = (
        Through.REGISTER
        if isinstance(kind, RegisterKind)
        else Through.OUTPUT
        if is_direct(kind)
        else Through.ANY
    )
    return operation.reads[name][0], through


class Gatherer:
    """For one operation and some PEs, as things stand."""

    def __init__(self, router: BlockRouter, operation: Operation, pes: Sequence[int]) -> None:
        self.router = router
        self.operation = operation
        self.pes = pes
        self.needs = list(dict.fromkeys(need_of(operation, name) for name in operation.reads))
        self._reaches: dict[Temp, Reach] = {}

    def estimate(self, pe: int, first: int) -> tuple[int, int] | None:
        """The cycle and the routing operations that it takes, if the operands' routes do not cross."""
        cycles = self._cycles(pe, first)
        if not cycles:
            return None
        time = earliest(cycles)
        return time, sum(self._reach(need[0]).cost(pe, time) for need in self.routed(pe))

    def gather(self, pe: int, first: int) -> Gathering | None:
        """None if the operands cannot all arrive at once."""
        return next(filter(None, (self._at(pe, time) for time in self._times(pe, first))), None)

    def routed(self, pe: int) -> list[Need]:
        return [need for need in self.needs if not self._register(need, pe)]

    def _register(self, need: Need, pe: int) -> Reg | None:
        return None if need[1] is Through.OUTPUT else self.router.homes.register_of(need[0], pe)

    def _reach(self, temp: Temp) -> Reach:
        if temp not in self._reaches:
            self._reaches[temp] = self.router.reach(temp, self.pes)
        return self._reaches[temp]

    def _cycles(self, pe: int, first: int) -> Cycles:
        timeline = self.router.timeline
        cycles = timeline.slots.open_to(self.operation.instruction, pe) & onward(first)
        for need in self.needs:
            register = self._register(need, pe)
            cycles &= (
                onward(timeline.after(register, False)) if register else self._reach(need[0]).readable(pe)
            )
        return cycles

    def _times(self, pe: int, first: int) -> Iterator[int]:
        """The first few, and then one after all that is in the way has finished."""
        cycles = self._cycles(pe, first)
        for _ in range(TRIES):
            if cycles:
                yield earliest(cycles)
                cycles &= cycles - 1
        if cycles := cycles & onward(self.router.timeline.end + 2):
            yield earliest(cycles)

    def _at(self, pe: int, time: int) -> Gathering | None:
        sources: dict[Need, Reg | Route] = {n: r for n in self.needs if (r := self._register(n, pe))}
        slots = self.router.timeline.slots.copy()
        slots.book(self.operation.instruction, pe, time)
        routed = sorted(self.routed(pe), key=lambda need: self._reach(need[0]).cost(pe, time))
        for need in routed:
            route = self._reach(need[0]).route(pe, time)
            if not route.fits(slots, self.router.timeline.slots, time):
                reach = self.router.reach(need[0], [pe], slots)
                if not reach.readable(pe) >> time & 1:
                    return None
                route = reach.route(pe, time)
            route.book(slots, time)
            sources[need] = route
        return Gathering(time, sources)
