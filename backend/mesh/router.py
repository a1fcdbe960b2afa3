"""Moves values across the mesh in straight-line code, by Dijkstra's search for the earliest arrival.

A route starts at an output register, a home, or a recipe that makes the value again, and passes through
output registers alone. It therefore needs no private register, and a value can always be spilled or brought
back.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Container, Iterator

from attrs import frozen

from backend.code import Operation, Temp
from backend.mesh.hardware import Hardware, cycles_of, result_of
from backend.mesh.homes import Cell, Homes, Reg
from backend.mesh.layout import Layout
from backend.mesh.timeline import FOREVER, Issue, Timeline, Window
from isa.model import OWN, Value

COPY_COST = 0.4  # in cycles: a copy takes a slot that another operation may want


@frozen
class Step:
    """A value arriving in a PE's output register, from where `origin` says."""

    pe: int
    arrives: int
    copies: int
    origin: Step | Window | Reg | Cell | Operation | None  # None: it is there already


class Router:
    """The state of the mesh at the end of the code so far, and the ways to move a value in it."""

    def __init__(self, hardware: Hardware, layout: Layout) -> None:
        self.hardware = hardware
        self.layout = layout
        self.homes = Homes({})
        self.timeline = Timeline(hardware)
        self.recipes = {temp: hardware.load(address) for temp, address in layout.inputs.items()}
        self._unread: dict[Reg, Issue] = {}

    def restart(self) -> Timeline:
        """Begin a new stretch of code, and give the old one."""
        done, self.timeline = self.timeline, Timeline(self.hardware)
        self.keep_writes()
        return done

    def keep_writes(self) -> None:
        """Code that the router will not see may read any register written so far."""
        self._unread.clear()

    def read(self, source: Reg | Window, pe: int) -> Value:
        """The operand by which a PE reads a source."""
        if isinstance(source, Window):
            return self.hardware.output(pe, source.pe)
        self._unread.pop(source, None)
        return self.hardware.register(source.index)

    def issue(self, issue: Issue, result: Temp | None, register: Reg | None) -> None:
        """Add an operation, whose result also goes to `register` if there is one."""
        if name := result_of(issue.operation.instruction):
            issue.values[name] = self.hardware.register(register.index) if register else OWN
        if register and result:
            self.vacate(register)
            self.homes.put(register, result)
            self._unread[register] = issue
        self.timeline.add(issue, result)

    def vacate(self, home: Reg | Cell) -> None:
        """Forget what a home holds. A register that nothing read need not have been written."""
        if isinstance(home, Reg) and (writer := self._unread.pop(home, None)):
            writer.values[result_of(writer.operation.instruction) or ""] = OWN
        self.homes.vacate(home)

    def find(self, temp: Temp, goals: Container[int], held: Collection[int] = ()) -> Step | None:
        """The best way to get a value into a goal's output register, leaving those of `held` alone."""
        free = self.timeline.free
        starts = [step for step in self._starts(temp) if step.pe not in held or step.origin is None]
        queue = [(step.arrives + COPY_COST * step.copies, n, step) for n, step in enumerate(starts)]
        heapq.heapify(queue)
        reached: set[int] = set()
        serial = len(queue)
        while queue:
            step = heapq.heappop(queue)[2]
            if step.pe in goals:
                return step
            if step.pe in reached:
                continue
            reached.add(step.pe)
            for pe in self.hardware.readers[step.pe]:
                if pe not in reached and pe not in held:
                    onward = Step(pe, max(step.arrives, free[pe]) + 1, step.copies + 1, step)
                    serial += 1
                    heapq.heappush(queue, (onward.arrives + COPY_COST * onward.copies, serial, onward))
        return None

    def follow(self, temp: Temp, last: Step, register: Reg | None = None) -> None:
        """Issue a route's operations. The last also writes `register`, if there is one."""
        steps = [last]
        while isinstance(steps[-1].origin, Step):
            steps.append(steps[-1].origin)
        if register and last.origin is None:
            steps.insert(0, Step(last.pe, last.arrives + 1, 1, last))
        for step in reversed(steps):
            if step.origin is not None:
                self.issue(self._issue_of(temp, step), temp, register if step is steps[0] else None)

    def _starts(self, temp: Temp) -> Iterator[Step]:
        hardware, timeline = self.hardware, self.timeline
        for window in timeline.windows.get(temp, ()):
            if window.closes == FOREVER:
                yield Step(window.pe, window.opens, 0, None)
                continue
            for pe in hardware.readers[window.pe]:
                if (time := max(window.opens, timeline.free[pe])) <= window.closes:
                    yield Step(pe, time + 1, 1, window)
        for home in self.homes.of(temp):
            if isinstance(home, Reg):
                yield Step(home.pe, timeline.free[home.pe] + 1, 1, home)
            else:
                load = hardware.load(self.layout.address(home)).instruction
                for pe in hardware.pes(load, (home.bank,)):
                    time = max(timeline.free[pe], timeline.after(home, store=False))
                    yield Step(pe, time + cycles_of(load), 1, home)
        if recipe := self.recipes.get(temp):
            cycles = cycles_of(recipe.instruction)
            for pe in hardware.pes(recipe.instruction):
                yield Step(pe, timeline.free[pe] + cycles, 1, recipe)

    def _issue_of(self, temp: Temp, step: Step) -> Issue:
        timeline, origin, pe = self.timeline, step.origin, step.pe
        time = timeline.free[pe]
        if isinstance(origin, Cell):
            load = self.hardware.load(self.layout.address(origin))
            time = timeline.first_port(load.instruction, pe, max(time, timeline.after(origin, store=False)))
            timeline.touch(origin, False, time)
            return Issue(load, pe, time, {}, note=f"reload {temp.name}".rstrip())
        if isinstance(origin, Operation):
            bank = self.hardware.fabric.bank_of[pe]
            if temp in self.layout.inputs and bank is not None:
                self.layout.fetch(temp, bank)
            return Issue(origin, pe, timeline.first_port(origin.instruction, pe, time), {}, note=temp.name)
        if isinstance(origin, Step):
            origin = next(w for w in timeline.windows[temp] if w.pe == origin.pe and w.closes == FOREVER)
        assert origin is not None
        copy = self.hardware.copy(temp)
        values = dict.fromkeys(copy.reads, self.read(origin, pe))
        if isinstance(origin, Window):
            return Issue(copy, pe, max(time, origin.opens), values, (origin.pe,), note=temp.name)
        return Issue(copy, pe, time, values, note=temp.name)
