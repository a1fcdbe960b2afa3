"""Issues one operation on a given PE: gathers its operands, and finds its result a register.

Registers are given out on the fly. When a PE has none left, the value whose next use is furthest off (Belady
1966) moves to a free register nearby, or else to a bank. Every live value always has a home or a recipe.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Mapping

from backend.code import Operation, Temp
from backend.mesh.hardware import is_direct, result_of
from backend.mesh.homes import Cell, Home, Reg
from backend.mesh.router import Router
from backend.mesh.timeline import FOREVER, Issue, Window
from isa.model import RegisterKind
from lang.diagnostics import Diagnostic


class Allocator:
    def __init__(self, router: Router) -> None:
        self.router = router
        self.hardware = router.hardware
        self.wanted: dict[Temp, list[Reg]] = {}  # where values will have to be, so best be put
        self.avoided: set[Reg] = set()  # registers that a mapped loop will need
        self.reserved: Container[Home] = ()  # homes that may not be given out
        self.next_use: Callable[[Temp], int] = lambda _: 0

    def run(
        self,
        operation: Operation,
        pe: int,
        dying: Collection[Temp],
        needed: Container[Temp],
        earliest: int = 0,
    ) -> Issue:
        """Issue an operation. It is the last to read `dying`; of its results, only the `needed` are kept."""
        router, homes = self.router, self.router.homes
        name = result_of(operation.instruction)
        result = operation.writes[name][0] if name else None
        tied = {name: temps[0] for name, temps in operation.reads.items() if name in operation.writes}
        for temp in tied.values():
            self._land(temp, pe, tied.values())
            if temp not in dying and temp not in router.recipes:
                self._keep_elsewhere(temp, pe)
        if result in needed:
            self._make_room(pe, spare=dying, kept=tied.values())
        issue, sources = self._gather(operation, pe, earliest)
        for temp in dying:
            self.release(temp)
        for name in tied:
            stepped = sources[name]
            assert isinstance(stepped, Reg)
            homes.put(stepped, operation.writes[name][0])
        register = None
        if result and result in needed:
            register = self._pick(pe, result, kept=operation.defines)
            if register is None:
                raise self._too_few(operation)
        router.issue(issue, result, register)
        return issue

    def finish(self, operation: Operation, pe: int) -> Issue:
        """Issue a branch or a halt, in the last cycle of the code so far."""
        before = dict(self.router.homes.held)
        issue, _ = self._gather(operation, pe, 0, last=True)
        if any(self.router.homes.held.get(home) is not temp for home, temp in before.items()):
            raise self._too_few(operation)
        self.router.issue(issue, None, None)
        return issue

    def release(self, temp: Temp) -> None:
        for home in self.router.homes.of(temp):
            self.router.vacate(home)

    def move(self, temp: Temp, home: Home) -> None:
        """Copy a value into a home, whatever that holds."""
        router = self.router
        if isinstance(home, Reg):
            route = router.find(temp, (home.pe,))
            if route is None:
                raise self._cut_off()
            router.follow(temp, route, home)
            return
        store = self.hardware.store(temp, router.layout.address(home))
        pes = self.hardware.pes(store.instruction, (home.bank,))
        route = router.find(temp, pes)
        own = [pe for pe in pes if router.homes.register_of(temp, pe)]
        if route is None:
            raise self._cut_off()
        issue, _ = self._gather(store, own[0] if own else route.pe, router.timeline.after(home, store=True))
        issue.note = f"spill {temp.name}".rstrip()
        router.issue(issue, None, None)
        router.timeline.touch(home, True, issue.time)
        router.homes.put(home, temp)

    def duplicate(self, temp: Temp, near: int) -> None:
        """Give a value one more home."""
        self.move(temp, self.free_home(near))

    def free_home(self, near: int, pes: Collection[int] | None = None) -> Home:
        """The nearest free register on any of `pes`, or else a free word of the nearest bank."""
        hops = self.hardware.hops(near)
        best: tuple[int, Reg] | None = None
        for pe in sorted(range(len(hops)) if pes is None else pes, key=hops.__getitem__):
            if best and best[0] <= hops[pe]:
                break
            for register in self.free_registers(pe):
                cost = hops[pe] + 4 * (register in self.avoided)
                if best is None or cost < best[0]:
                    best = cost, register
        return best[1] if best else self.free_cell(near)

    def free_cell(self, near: int) -> Cell:
        hops = self.hardware.hops(near)
        ports = [(hops[pe], bank) for pe, bank in enumerate(self.hardware.fabric.bank_of) if bank is not None]
        return self.router.homes.free_cell(min(ports)[1], self.reserved)

    def free_registers(self, pe: int) -> list[Reg]:
        held = self.router.homes.held
        return [register for register in self._registers(pe) if register not in held]

    def _registers(self, pe: int) -> list[Reg]:
        return [register for register in self.hardware.registers[pe] if register not in self.reserved]

    def _gather(
        self, operation: Operation, pe: int, earliest: int, last: bool = False
    ) -> tuple[Issue, dict[str, Reg | Window]]:
        """Route the operands until there is a cycle in which the PE can read them all."""
        router, timeline = self.router, self.router.timeline
        while True:
            time = max(earliest, timeline.free[pe], timeline.end - 1 if last else 0)
            options = {name: self._sources(operation, name, pe, time) for name in operation.reads}
            time = max([time, *(min(map(_opens, found)) for found in options.values() if found)])
            time = timeline.first_port(operation.instruction, pe, time)
            options = {name: self._sources(operation, name, pe, time) for name in operation.reads}
            missing = [name for name, found in options.items() if not found]
            if missing:
                self._fetch(operation, missing[0], pe, options)
            elif (ready := max([0, *(min(map(_opens, found)) for found in options.values())])) > time:
                earliest = ready
            else:
                sources = {name: min(found, key=_opens) for name, found in options.items()}
                values = {name: router.read(source, pe) for name, source in sources.items()}
                outputs = tuple(source.pe for source in sources.values() if isinstance(source, Window))
                return Issue(operation, pe, time, values, outputs, note=note_of(operation)), sources

    def _sources(self, operation: Operation, name: str, pe: int, time: int) -> list[Reg | Window]:
        """Where a PE can read an operand in cycle `time` or later."""
        (temp,) = operation.reads[name]
        kind = operation.instruction.operand(name).kind
        register = self.router.homes.register_of(temp, pe)
        found: list[Reg | Window] = [register] if register and not is_direct(kind) else []
        if not isinstance(kind, RegisterKind):
            visible = self.hardware.visible[pe]
            found += (
                w for w in self.router.timeline.windows.get(temp, ()) if w.pe in visible and w.closes >= time
            )
        return found

    def _fetch(
        self, operation: Operation, name: str, pe: int, others: Mapping[str, list[Reg | Window]]
    ) -> None:
        """Bring an operand within reach, without spoiling the output registers where the others wait."""
        (temp,) = operation.reads[name]
        waiting = {
            other: window.pe
            for other, found in others.items()
            for window in found
            if isinstance(window, Window) and window.closes == FOREVER and not isinstance(found[0], Reg)
        }
        kinds = {other: operation.instruction.operand(other).kind for other in operation.reads}
        if not isinstance(kinds[name], RegisterKind):
            if route := self.router.find(temp, self.hardware.visible[pe], waiting.values()):
                spare = self.free_registers(pe) if route.pe == pe else []
                self.router.follow(temp, route, spare[0] if spare else None)
                return
            name = next((other for other in (*waiting, name) if not is_direct(kinds[other])), name)
            if not waiting or is_direct(kinds[name]):
                raise self._cut_off()
        self._land(operation.reads[name][0], pe, operation.uses)

    def _land(self, temp: Temp, pe: int, kept: Collection[Temp]) -> Reg:
        """Have a value in one of the PE's own registers, without pushing out any of `kept`."""
        register = self.router.homes.register_of(temp, pe)
        if register is None:
            self._make_room(pe, spare=(), kept=kept)
            register = self._pick(pe, temp, kept)
            if register is None:
                raise self._too_few(None)
            self.move(temp, register)
        return register

    def _keep_elsewhere(self, temp: Temp, pe: int) -> None:
        if all(isinstance(home, Reg) and home.pe == pe for home in self.router.homes.of(temp)):
            others = [other for other in range(self.hardware.fabric.size) if other != pe]
            self.move(temp, self.free_home(pe, others))

    def _make_room(self, pe: int, spare: Container[Temp], kept: Collection[Temp]) -> None:
        """See that the PE has a register which is free, holds one of `spare`, or holds a second copy."""
        held = self.router.homes.held
        if self.free_registers(pe):
            return
        taken = [register for register in self._registers(pe) if not self._is_kept(register, kept)]
        if taken and not any(held[register] in spare or self._is_spare(register) for register in taken):
            self.duplicate(max((held[register] for register in taken), key=self.next_use), pe)

    def _pick(self, pe: int, temp: Temp, kept: Collection[Temp]) -> Reg | None:
        if free := self.free_registers(pe):
            wanted = self.wanted.get(temp, ())
            return min(free, key=lambda register: (register not in wanted, register in self.avoided))
        held = self.router.homes.held
        spare = [r for r in self._registers(pe) if not self._is_kept(r, kept) and self._is_spare(r)]
        return max(spare, key=lambda register: self.next_use(held[register]), default=None)

    def _is_kept(self, register: Reg, kept: Collection[Temp]) -> bool:
        temp = self.router.homes.held[register]
        return temp in kept and self.router.homes.register_of(temp, register.pe) == register

    def _is_spare(self, register: Reg) -> bool:
        """Whether its value can be had without it."""
        temp = self.router.homes.held[register]
        return temp in self.router.recipes or len(self.router.homes.of(temp)) > 1

    def _too_few(self, operation: Operation | None) -> Diagnostic:
        machine = self.hardware.machine
        return Diagnostic(
            f"the PEs of {machine.name} have too few private registers to hold an operation's operands",
            operation.span if operation and operation.span else machine.span,
        )

    def _cut_off(self) -> Diagnostic:
        machine = self.hardware.machine
        return Diagnostic(
            f"the links of {machine.name} cannot carry a value to a PE that needs it", machine.span
        )


def note_of(operation: Operation) -> str:
    """What an operation computes, in source names."""
    return operation.note or operation.subject


def _opens(source: Reg | Window) -> int:
    return source.opens if isinstance(source, Window) else 0
