"""The state of the mesh at the end of the code so far, and the moving of values in it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from backend.mesh.frame import BankFrame
from backend.mesh.homes import Home, Homes, Reg, SpillSlot
from backend.mesh.occupancy import Occupancy, onward
from backend.mesh.route_search import Hop, Maker, Reach, Route
from backend.mesh.target import MeshTarget, result_of
from backend.mesh.timeline import OutputWindow, PlacedInstr, Timeline
from backend.mir import Operation, Temp
from isa.model import OWN, Value


class BlockRouter:
    def __init__(self, hardware: MeshTarget, layout: BankFrame, thrifty: bool) -> None:
        self.hardware = hardware
        self.layout = layout
        self.thrifty = thrifty  # never load what a register holds: copies may take longer, but less energy
        self.homes = Homes({})
        self.timeline = Timeline(hardware)
        self.recipes = {temp: hardware.load(address) for temp, address in layout.inputs.items()}
        self._unread: dict[Reg, PlacedInstr] = {}

    def restart(self) -> Timeline:
        """Begin a new stretch of code, and give the old one."""
        done, self.timeline = self.timeline, Timeline(self.hardware)
        self.keep_writes()
        return done

    def keep_writes(self) -> None:
        """Code that the router will not see may read any register written so far."""
        self._unread.clear()

    def read(self, source: Reg | OutputWindow, pe: int, time: int) -> Value:
        """The operand by which a PE reads a source."""
        if isinstance(source, OutputWindow):
            self.timeline.slots.hold(source.pe, source.opens, time)
            return self.hardware.output(pe, source.pe)
        self._unread.pop(source, None)
        self.timeline.touch(source, False, time)
        return self.hardware.register(source.index)

    def issue(self, issue: PlacedInstr, result: Temp | None, register: Reg | None) -> None:
        """Add an operation, whose result also goes to `register` if there is one."""
        if name := result_of(issue.operation.instruction):
            issue.values[name] = self.hardware.register(register.index) if register else OWN
        if register and result:
            self.vacate(register)
            self.fill(register, result, issue)
            self._unread[register] = issue
        self.timeline.add(issue, result)

    def fill(self, home: Home, temp: Temp, writer: PlacedInstr) -> None:
        self.homes.put(home, temp)
        self.timeline.touch(home, True, writer.finish - 1)

    def vacate(self, home: Home) -> None:
        """Forget what a home holds. A register that nothing read need not have been written."""
        if isinstance(home, Reg) and (writer := self._unread.pop(home, None)):
            writer.values[result_of(writer.operation.instruction) or ""] = OWN
        self.homes.vacate(home)

    def reach(self, temp: Temp, goals: Sequence[int], slots: Occupancy | None = None) -> Reach:
        """`slots` may have more taken than the timeline's own."""
        timeline, slots = self.timeline, slots or self.timeline.slots
        windows = []
        for window in timeline.windows.get(temp, ()):
            planned = slots.taken[window.pe] & ~timeline.slots.taken[window.pe] & onward(window.opens)
            windows.append((window, timeline.readable(window) & (planned ^ planned - 1)))
        return Reach(slots, windows, list(self._sources(temp, goals, slots)), goals)

    def follow(self, temp: Temp, route: Route, register: Reg | None = None) -> None:
        """Issue a route's operations. The last also writes `register`, if there is one."""
        for hop in route.hops:
            self.issue(self._issue_of(temp, hop), temp, register if hop is route.hops[-1] else None)

    def _sources(self, temp: Temp, goals: Sequence[int], slots: Occupancy) -> Iterator[Maker]:
        hardware = self.hardware
        origins: list[Home | Operation] = [*self.homes.of(temp), *filter(None, [self.recipes.get(temp)])]
        if self.thrifty and any(isinstance(origin, Reg) for origin in origins):
            origins = [origin for origin in origins if not _loads(origin)]
        for origin in origins:
            if isinstance(origin, Reg):
                instruction, pes = hardware.copier, [origin.pe]
            else:
                operation = (
                    hardware.load(self.layout.address(origin)) if isinstance(origin, SpillSlot) else origin
                )
                instruction, left = operation.instruction, hardware.towards(tuple(goals))
                able = hardware.pes(instruction, (origin.bank,) if isinstance(origin, SpillSlot) else None)
                nearest = min(left[pe] for pe in able)
                pes = [pe for pe in able if left[pe] <= nearest + 2]
            ready = onward(self.timeline.after(origin, writes=False))
            yield from (Maker(origin, instruction, pe, ready & slots.open_to(instruction, pe)) for pe in pes)

    def _issue_of(self, temp: Temp, hop: Hop) -> PlacedInstr:
        origin, _, pe, time = hop
        if isinstance(origin, SpillSlot):
            self.timeline.touch(origin, False, time)
            load = self.hardware.load(self.layout.address(origin))
            return PlacedInstr(load, pe, time, {}, note=f"reload {temp.name}".rstrip())
        if isinstance(origin, Operation):
            bank = self.hardware.fabric.bank_of[pe]
            if temp in self.layout.inputs and bank is not None:
                self.layout.fetch(temp, bank)
            return PlacedInstr(origin, pe, time, {}, note=temp.name)
        copy = self.hardware.copy(temp)
        values = dict.fromkeys(copy.reads, self.read(origin, pe, time))
        return PlacedInstr(
            copy, pe, time, values, (origin.pe,) if isinstance(origin, OutputWindow) else (), note=temp.name
        )


def _loads(origin: Home | Operation) -> bool:
    return origin.instruction.loads if isinstance(origin, Operation) else isinstance(origin, SpillSlot)
