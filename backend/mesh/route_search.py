"""Where and when a value could be had in straight-line code: a breadth-first search over (PE, cycle).

All cycles are searched at once, as the bits of an integer, and each level of the search adds one operation. A
route starts at an output register, a home, or a recipe that makes the value again, and passes through output
registers alone. It therefore needs no private register, and a value can always be spilled or brought back.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backend.mesh.homes import Reg, SpillSlot
from backend.mesh.occupancy import Cycles, Occupancy, earliest, span
from backend.mesh.target import cycles_of
from backend.mesh.timeline import OutputWindow
from backend.mir import Operation
from isa.model import Instruction

DETOUR = 2  # operations that a route may take beyond the fewest


class Maker(NamedTuple):
    """An operation that could put the value in a PE's output register."""

    origin: Reg | SpillSlot | Operation | None  # None: it copies an output register
    instruction: Instruction
    pe: int
    issues: Cycles


class Hop(NamedTuple):
    origin: Reg | SpillSlot | Operation | OutputWindow
    instruction: Instruction
    pe: int
    time: int


class Route(NamedTuple):
    hops: list[Hop]
    window: OutputWindow  # where it ends

    def fits(self, slots: Occupancy, before: Occupancy, read: int) -> bool:
        """Whether it is clear of all that `slots` has taken since it was found in `before`."""
        own = before.copy()
        self.book(own, read)
        pes = {self.window.pe, *(hop.pe for hop in self.hops)}
        pes.update(hop.origin.pe for hop in self.hops if isinstance(hop.origin, OutputWindow))
        return not any(own.taken[pe] & slots.taken[pe] & ~before.taken[pe] for pe in pes) and all(
            slots.ports_left(hop.instruction, hop.pe, hop.time) != 0 for hop in self.hops
        )

    def book(self, slots: Occupancy, read: int) -> None:
        """Take its slots, up to the cycle in which its end is read."""
        for hop in self.hops:
            slots.book(hop.instruction, hop.pe, hop.time)
            if isinstance(hop.origin, OutputWindow):
                slots.hold(hop.origin.pe, hop.origin.opens, hop.time)
        slots.hold(self.window.pe, self.window.opens, read)


class Reach:
    """Only routes that lead fairly straight to one of the `goals` are followed."""

    def __init__(
        self,
        slots: Occupancy,
        windows: Sequence[tuple[OutputWindow, Cycles]],
        sources: Sequence[Maker],
        goals: Sequence[int],
    ) -> None:
        self.hardware, self.slots, self.windows = slots.hardware, slots, windows
        self.levels: list[dict[int, Cycles]] = [
            {}
        ]  # when each PE's output could hold it, and not at less cost
        self.makers: list[dict[int, list[Maker]]] = [{}]
        for window, cycles in windows:
            self.levels[0][window.pe] = self.levels[0].get(window.pe, 0) | cycles
        lasting = [self.hardware.hops(source.pe) for source in sources]
        furthest = max(min((hops[goal] for hops in lasting), default=0) for goal in goals)
        self._search(sources, goals, min(furthest, self.hardware.fabric.size) + 1 + DETOUR)

    def readable(self, pe: int) -> Cycles:
        cycles = 0
        for level in self.levels:
            for near in self.hardware.visible[pe]:
                cycles |= level.get(near, 0)
        return cycles

    def cost(self, pe: int, time: int) -> int:
        """The operations that it takes for a PE to read the value in a cycle that is `readable`."""
        return self._nearest(pe, time)[0]

    def route(self, pe: int, time: int) -> Route:
        """To a PE that reads the value in a cycle that is `readable`. Each hop is as late as can be."""
        level, near = self._nearest(pe, time)
        if not level:
            return Route([], next(w for w, cycles in self.windows if w.pe == near and cycles >> time & 1))
        arrivals = (
            ((maker.issues << cycles_of(maker.instruction) & span(0, time + 1)).bit_length() - 1, maker)
            for maker in self.makers[level][near]
        )
        arrives, maker = max(arrivals, key=lambda pair: pair[0])
        return self._ending_with(maker, arrives - cycles_of(maker.instruction))

    def into(self, pe: int, allowed: Cycles) -> Route | None:
        """The best route whose last operation is on a PE, in one of the `allowed` cycles."""
        options = [
            (earliest(maker.issues & allowed), level, maker)
            for level, makers in enumerate(self.makers)
            for maker in makers.get(pe, ())
            if maker.issues & allowed
        ]
        if not options:
            return None
        time, _, maker = min(options, key=lambda option: 2 * option[0] + option[1])
        return self._ending_with(maker, time)

    def _ending_with(self, maker: Maker, time: int) -> Route:
        hops, origin = self.route(maker.pe, time) if maker.origin is None else ([], maker.origin)
        last = Hop(origin, maker.instruction, maker.pe, time)
        return Route([*hops, last], OutputWindow(maker.pe, time + cycles_of(maker.instruction)))

    def _nearest(self, pe: int, time: int) -> tuple[int, int]:
        visible = self.hardware.visible[pe]
        return next(
            (n, near)
            for n, level in enumerate(self.levels)
            for near in visible
            if level.get(near, 0) >> time & 1
        )

    def _search(self, sources: Sequence[Maker], goals: Sequence[int], depth: int) -> None:
        seen, left = dict(self.levels[0]), self.hardware.towards(tuple(goals))
        for number in range(1, depth + 1):
            makers: dict[int, list[Maker]] = {}
            level: dict[int, Cycles] = {}
            for maker in (*(sources if number == 1 else ()), *self._copies(depth - number, left)):
                pe = maker.pe
                if left[pe] <= depth - number:
                    makers.setdefault(pe, []).append(maker)
                    new = self.slots.kept(pe, maker.issues << cycles_of(maker.instruction)) & ~seen.get(pe, 0)
                    if new:
                        level[pe] = level.get(pe, 0) | new
                        seen[pe] = seen.get(pe, 0) | new
            self.levels.append(level)
            self.makers.append(makers)
            if not level:
                return

    def _copies(self, spare: int, left: Sequence[int]) -> Iterator[Maker]:
        heard: dict[int, Cycles] = {}
        for pe, cycles in self.levels[-1].items():
            for reader in (pe, *self.hardware.readers[pe]):
                if left[reader] <= spare:
                    heard[reader] = heard.get(reader, 0) | cycles
        copy = self.hardware.copier
        return (Maker(None, copy, pe, cycles & self.slots.open_to(copy, pe)) for pe, cycles in heard.items())
