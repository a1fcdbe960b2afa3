"""Issues one operation on a given PE: gathers its operands, and finds its result a register.

Registers are given out on the fly. When a PE has none left, the value whose next use is furthest off (Belady
1966) moves to a free register nearby, or else to a bank. Every live value always has a home or a recipe.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container

from backend.mesh.homes import Home, Reg, SpillSlot
from backend.mesh.occupancy import onward
from backend.mesh.operand_routing import Gatherer, Gathering, Need, Through, need_of
from backend.mesh.route_search import Route
from backend.mesh.router import BlockRouter
from backend.mesh.target import result_of
from backend.mesh.timeline import PlacedInstr
from backend.mir import Operation, Temp
from isa.model import Value
from lang.diagnostics import Diagnostic

NEVER = 1 << 30


class MeshRegisterAllocator:
    def __init__(self, router: BlockRouter) -> None:
        self.router = router
        self.hardware = router.hardware
        self.wanted: dict[Temp, list[Reg]] = {}  # where values will have to be, so best be put
        self.avoided: set[Reg] = set()  # registers that a mapped loop will need
        self.reserved: Container[Home] = ()  # homes that may not be given out
        self.next_use: Callable[[Temp], int] = lambda _: NEVER

    def run(
        self, gatherer: Gatherer, pe: int, dying: Collection[Temp], needed: Container[Temp], first: int
    ) -> PlacedInstr:
        """Issue an operation from cycle `first` on. It reads `dying` last, and keeps `needed` results."""
        router, operation = self.router, gatherer.operation
        name = result_of(operation.instruction)
        result = operation.writes[name][0] if name else None
        kept = result if result in needed else None
        tied = [temps[0] for name, temps in operation.reads.items() if name in operation.writes]
        issued = len(router.timeline.issues)
        for temp in tied:
            self._land(temp, pe, tied)
            if temp not in dying and temp not in router.recipes:
                self._keep_elsewhere(temp, pe)
        if kept:
            self._make_room(pe, spare=dying, kept=tied)

        def first_cycle() -> int:
            stepped = (router.homes.register_of(temp, pe) for temp in tied)
            vacant = self.takeable(pe, dying, tied) if kept else []
            soonest = min((router.timeline.after(register, True) for register in vacant), default=0)
            return max([first, soonest, *(router.timeline.after(register, True) for register in stepped)])

        current = gatherer if issued == len(router.timeline.issues) else None
        gathering = self._gather(operation, pe, first_cycle, current)
        register = self._pick(pe, kept, dying, tied, gathering.time) if kept else None
        issue = self._fetch(operation, pe, gathering, register)
        for temp in dying:
            self.release(temp)
        for name in operation.reads.keys() & operation.writes.keys():
            stepped = gathering.sources[need_of(operation, name)]
            assert isinstance(stepped, Reg)
            router.fill(stepped, operation.writes[name][0], issue)
        router.issue(issue, result, register)
        return issue

    def finish(self, operation: Operation, pe: int) -> PlacedInstr:
        """Issue a branch or a halt, in the last cycle of the code so far."""
        before, timeline = dict(self.router.homes.held), self.router.timeline
        issue = self._fetch(operation, pe, self._gather(operation, pe, lambda: timeline.end - 1))
        if any(self.router.homes.held.get(home) is not temp for home, temp in before.items()):
            raise self._too_few()
        self.router.issue(issue, None, None)
        return issue

    def release(self, temp: Temp) -> None:
        for home in self.router.homes.of(temp):
            self.router.vacate(home)

    def move(self, temp: Temp, home: Home) -> None:
        """Copy a value into a home, whatever that holds."""
        router, timeline = self.router, self.router.timeline
        if isinstance(home, Reg):
            route = router.reach(temp, [home.pe]).into(home.pe, onward(timeline.after(home, True)))
            if route is None:
                raise self._cut_off()
            router.follow(temp, route, home)
            return
        store = self.hardware.store(temp, router.layout.address(home))
        pes = self.hardware.pes(store.instruction, (home.bank,))
        gatherer, first = Gatherer(router, store, pes), timeline.after(home, True)
        pe = min(pes, key=lambda pe: gatherer.estimate(pe, first) or (NEVER, 0))
        issue = self._fetch(store, pe, self._gather(store, pe, lambda: first, gatherer))
        issue.note = f"spill {temp.name}".rstrip()
        router.issue(issue, None, None)
        router.fill(home, temp, issue)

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

    def free_cell(self, near: int) -> SpillSlot:
        hops = self.hardware.hops(near)
        ports = [(hops[pe], bank) for pe, bank in enumerate(self.hardware.fabric.bank_of) if bank is not None]
        return self.router.homes.free_cell(min(ports)[1], self.reserved)

    def free_registers(self, pe: int) -> list[Reg]:
        held = self.router.homes.held
        return [register for register in self._registers(pe) if register not in held]

    def _registers(self, pe: int) -> list[Reg]:
        return [register for register in self.hardware.registers[pe] if register not in self.reserved]

    def _gather(
        self, operation: Operation, pe: int, first: Callable[[], int], gatherer: Gatherer | None = None
    ) -> Gathering:
        """Operands that cannot all arrive at once go into the PE's own registers, one by one."""
        while True:
            gatherer = gatherer or Gatherer(self.router, operation, [pe])
            routed = gatherer.routed(pe)
            movable = [temp for temp, through in routed if through is Through.REGISTER]
            if not movable and (gathering := gatherer.gather(pe, first())):
                return gathering
            movable += (temp for temp, through in routed if through is Through.ANY)
            if movable:
                self._land(movable[0], pe, operation.uses)
            elif len(gatherer.pes) == 1:
                raise self._cut_off()
            gatherer = None

    def _fetch(
        self, operation: Operation, pe: int, gathering: Gathering, taken: Reg | None = None
    ) -> PlacedInstr:
        """Issue the routes. An operand that is read again later stays in a register where its route ends."""
        router, time = self.router, gathering.time
        read: dict[Need, Value] = {}
        outputs = []
        for need, source in gathering.sources.items():
            if isinstance(source, Route):
                spare = []
                if source.hops and self.next_use(need[0]) < NEVER:
                    last = source.hops[-1]
                    spare = [r for r in self.free_registers(last.pe) if r != taken and r not in self.avoided]
                    spare = [r for r in spare if router.timeline.after(r, True) <= last.time]
                router.follow(need[0], source, spare[0] if spare else None)
                outputs.append(source.window.pe)
            read[need] = router.read(source.window if isinstance(source, Route) else source, pe, time)
        values = {name: read[need_of(operation, name)] for name in operation.reads}
        return PlacedInstr(operation, pe, time, values, tuple(outputs), note=note_of(operation))

    def _land(self, temp: Temp, pe: int, kept: Collection[Temp]) -> None:
        """Have a value in one of the PE's own registers, without pushing out any of `kept`."""
        if self.router.homes.register_of(temp, pe) is None:
            self._make_room(pe, spare=(), kept=kept)
            self.move(temp, self._pick(pe, temp, (), kept, NEVER))

    def _keep_elsewhere(self, temp: Temp, pe: int) -> None:
        if all(isinstance(home, Reg) and home.pe == pe for home in self.router.homes.of(temp)):
            others = [other for other in range(self.hardware.fabric.size) if other != pe]
            self.move(temp, self.free_home(pe, others))

    def _make_room(self, pe: int, spare: Container[Temp], kept: Collection[Temp]) -> None:
        if not self.takeable(pe, spare, kept):
            held = self.router.homes.held
            victims = [
                held[register] for register in self._registers(pe) if not self._is_kept(register, kept)
            ]
            if not victims:
                raise self._too_few()
            self.duplicate(max(victims, key=self.next_use), pe)

    def takeable(self, pe: int, spare: Container[Temp], kept: Collection[Temp]) -> list[Reg]:
        """The registers that are free, hold one of `spare`, or hold what can be had without them."""
        held = self.router.homes.held
        return [
            register
            for register in self._registers(pe)
            if register not in held
            or (not self._is_kept(register, kept) and (held[register] in spare or self._is_spare(register)))
        ]

    def _pick(self, pe: int, temp: Temp, spare: Container[Temp], kept: Collection[Temp], time: int) -> Reg:
        """A register to write in cycle `time`."""
        held, timeline, wanted = self.router.homes.held, self.router.timeline, self.wanted.get(temp, ())

        def rank(register: Reg) -> tuple[int, bool, bool, int]:
            loss = (
                NEVER + 1 - self.next_use(held[register])
                if register in held and held[register] not in spare
                else 0
            )
            return loss, register not in wanted, register in self.avoided, timeline.after(register, True)

        registers = [r for r in self.takeable(pe, spare, kept) if timeline.after(r, True) <= time]
        if not registers:
            raise self._too_few()
        return min(registers, key=rank)

    def _is_kept(self, register: Reg, kept: Collection[Temp]) -> bool:
        temp = self.router.homes.held[register]
        return temp in kept and self.router.homes.register_of(temp, register.pe) == register

    def _is_spare(self, register: Reg) -> bool:
        """Whether its value can be had without it."""
        temp = self.router.homes.held[register]
        return temp in self.router.recipes or len(self.router.homes.of(temp)) > 1

    def _too_few(self) -> Diagnostic:
        machine = self.hardware.machine
        message = f"the PEs of {machine.name} have too few private registers to hold an operation's operands"
        return Diagnostic(message, machine.span)

    def _cut_off(self) -> Diagnostic:
        machine = self.hardware.machine
        return Diagnostic(
            f"the links of {machine.name} cannot carry a value to a PE that needs it", machine.span
        )


def note_of(operation: Operation) -> str:
    """What an operation computes, in source names."""
    return operation.note or operation.subject
