"""The register files at one point of a plan, and the moves that make room in them.

When a register must be given up, it is the one whose value is needed farthest ahead (Belady 1966). Among free
ones, a value gets the register that it has asked for, or else the one that has been idle longest, which
leaves the list scheduler the fewest false dependences. Constants are made again rather than stored.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from attrs import define, field

from backend.mir import Temp
from backend.vliw.frame import Frame
from backend.vliw.lir import AllocatedInstr, Instr, Line, Location, Rename, lanes
from backend.vliw.liveness import Liveness
from isa.model import Register
from lang.diagnostics import Diagnostic

Row = list[Register]  # a register, or an aligned pair or quad


@define
class RegisterState:
    held: dict[Register, Temp] = field(factory=dict)
    saved: dict[Temp, int] = field(factory=dict)  # the slot that has a copy

    def copy(self) -> RegisterState:
        return RegisterState(dict(self.held), dict(self.saved))

    def renamed(self, names: Mapping[Temp, Temp | None]) -> RegisterState:
        """With each key of `names` under its new name, or forgotten if it has none."""
        held = {register: new for register, temp in self.held.items() if (new := names.get(temp, temp))}
        return RegisterState(
            held, {new: slot for temp, slot in self.saved.items() if (new := names.get(temp, temp))}
        )


class LocalAllocator:
    def __init__(self, frame: Frame, liveness: Liveness, state: RegisterState) -> None:
        self.frame, self.liveness, self.state = frame, liveness, state
        self.lines: list[Line] = []
        self.now = 0  # values last read before this position are dead
        self.wished_slots: dict[Temp, tuple[int, Temp]] = {}  # a slot that a value may share, and its owner
        self._all_rows: dict[tuple[str, int], list[Row]] = {}
        self._touched: dict[Register, int] = {}
        self._wanted: Collection[Temp] = ()  # alive whatever `now` says

    def places(self, temp: Temp) -> list[Register]:
        return [register for register, holder in self.state.held.items() if holder is temp]

    def run(self, instr: Instr, frozen: Collection[Register] = ()) -> None:
        """Gives the step its registers, leaving the `frozen` ones as they are."""
        operation, self.now = instr.operation, self.liveness.at[instr]
        if operation.is_pure and not operation.access:
            dead = all(self.liveness.last(temp) < self.now for temp in operation.defines)
            if dead or operation.defines[0] in self.liveness.constants:
                return
        if operation.copy and self._coalesced(operation.uses[0], operation.defines[0], frozen):
            return
        # Beside a kernel, a value takes the kernel's register even from another, which must go soon anyway.
        insist = instr.stage is not None
        chosen: dict[str, Register] = {}
        locked, overwritten = set(frozen), set(frozen)
        for name, temps in sorted(operation.reads.items(), key=lambda item: -len(item[1])):
            chosen[name] = self._gather(temps, operation.writes.get(name, ()), locked, overwritten, insist)
        self.now += 1
        for name, temps in sorted(operation.writes.items(), key=lambda item: -len(item[1])):
            if name not in chosen:
                chosen[name] = self.choose(temps, overwritten, insist)
                overwritten.update(lanes(chosen[name], len(temps)))
        allocated, locked = AllocatedInstr(instr, chosen), locked | overwritten
        writes = {register: temp for register, temp, _ in allocated.writes}
        for register in writes:
            self._vacate(register, locked)
        self.state.held.update(writes)
        self._touched.update(dict.fromkeys(locked, self.now))
        self.lines.append(allocated)

    def arrange(self, wanted: Sequence[tuple[Location, Temp]], clobbers: Collection[Register] = ()) -> None:
        """Puts each value in its place, all at once, and takes those that live on out of harm's way."""
        registers = {place: temp for place, temp in wanted if isinstance(place, Register)}
        self._wanted = {temp for _, temp in wanted}
        for place, temp in wanted:
            if isinstance(place, int) and self.state.saved.get(temp) != place:
                self._store(temp, place)
        locked, held = {*registers, *clobbers}, self.state.held
        while pending := {r: temp for r, temp in registers.items() if held.get(r) is not temp}:
            self._wanted = set(pending.values())
            register = min(pending, key=lambda r: held.get(r) in self._wanted and self._is_last_copy(r))
            self._vacate(register, locked)
            self._fetch(pending[register], register)
        self._wanted = ()
        for register in clobbers:
            self._vacate(register, locked)
        self._touched.update(dict.fromkeys(locked, self.now))

    def choose(self, temps: Sequence[Temp], taken: Collection[Register], insist: bool = False) -> Register:
        """The lowest of the best registers in a row for new values."""
        wish = self._wish(temps[0])
        rows = [row for row in self._rows(temps) if not any(register in taken for register in row)]
        if insist and wish and any(row[0] == wish for row in rows):
            return wish
        return self._cheapest(rows, temps, wish)[0]

    def _is_free(self, register: Register) -> bool:
        temp = self.state.held.get(register)
        return temp is None or not (self.liveness.last(temp) >= self.now or temp in self._wanted)

    def _is_last_copy(self, register: Register) -> bool:
        held = self.state.held
        return not self._is_free(register) and list(held.values()).count(held[register]) == 1

    def _rows(self, temps: Sequence[Temp]) -> list[Row]:
        key = name, width = temps[0].register_class, len(temps)
        if key not in self._all_rows:
            usable = self.frame.usable[name]
            starts = (n for n in usable if not n % width and all(n + lane in usable for lane in range(width)))
            self._all_rows[key] = [lanes(Register(name, start), width) for start in starts]
        return self._all_rows[key]

    def _wish(self, temp: Temp) -> Register | None:
        heir = self.liveness.heir(temp)
        if heir not in self.liveness.hints and (group := self.liveness.groups.get(heir)):
            self.liveness.seat(group, self._cheapest(self._rows(group), group, None)[0])
        return self.liveness.hints.get(heir)

    def _cheapest(self, rows: list[Row], temps: Sequence[Temp], wish: Register | None) -> Row:
        if not rows:
            machine, name = self.frame.machine, temps[0].register_class
            message = f"`{machine.name}` has too few `{name}` registers for the operands of one instruction"
            raise Diagnostic(message, machine.rules.get(f"registers.{name}", machine.span))
        wished = next((row for row in rows if row[0] == wish), None)
        if wished and not any(map(self._is_last_copy, wished)):
            return wished
        free = [row for row in rows if all(map(self._is_free, row))]
        ends = [self.liveness.last(temp) for temp in temps]

        def price(row: Row) -> tuple[float, int, int]:
            claimed = (
                self.liveness.free_until(r, self.now - 1) < end for r, end in zip(row, ends, strict=True)
            )
            evictions = 0 if free else sum(map(self._eviction, row))
            return evictions, sum(claimed), max([self._touched.get(register, 0) for register in row])

        return min(free or rows, key=price)

    def _eviction(self, register: Register) -> float:
        """About a move, and more for a value that is needed soon or has to be stored first."""
        if not self._is_last_copy(register):
            return 0
        temp = self.state.held[register]
        clean = temp in self.state.saved or temp in self.liveness.constants
        return 1 + (0.5 if clean else 1) / (1 + self.liveness.next_use(temp, self.now) - self.now)

    def _coalesced(self, source: Temp, copy: Temp, frozen: Collection[Register]) -> bool:
        places, wish = self.places(source), self._wish(copy)
        if not places or places[0] in frozen or self.liveness.last(source) > self.now:
            return False
        if wish and wish != places[0] and self._is_free(wish):
            return False
        self.state.held[places[0]] = copy
        self.lines.append(Rename(((copy, source),)))
        return True

    def _gather(
        self,
        temps: Sequence[Temp],
        results: Sequence[Temp],
        locked: set[Register],
        overwritten: set[Register],
        insist: bool = False,
    ) -> Register:
        """Brings an operand into registers, which the instruction overwrites if there are `results`."""
        held = self.state.held
        if len(temps) == 1 and not results and (places := self.places(temps[0])):
            locked.add(places[0])
            return places[0]
        wish = self._wish((results or temps)[0])

        def moves(row: Row) -> float:
            count = 0.0 if not results or wish in (None, row[0]) else len(row) * (3 if insist else 1)
            for register, temp in zip(row, temps, strict=True):
                if held.get(register) is not temp:
                    count += 1 + self._is_last_copy(register)
                elif results and self.liveness.last(temp) > self.now and self._is_last_copy(register):
                    count += 1.1
            return count

        rows = [
            row
            for row in self._rows(temps)
            if all(r not in locked or held.get(r) is temp for r, temp in zip(row, temps, strict=True))
            and not (results and overwritten.intersection(row))
        ]
        costs = list(map(moves, rows))
        least = min(costs, default=0)
        row = self._cheapest(
            [r for r, cost in zip(rows, costs, strict=True) if cost == least], results or temps, wish
        )
        locked.update(row)
        overwritten.update(row if results else ())
        for register, temp in zip(row, temps, strict=True):
            if held.get(register) is not temp:
                self._vacate(register, locked)
                self._fetch(temp, register)
        return row[0]

    def _vacate(self, register: Register, locked: Collection[Register]) -> None:
        temp = self.state.held.get(register)
        if (
            temp
            and self._is_last_copy(register)
            and temp not in self.state.saved
            and temp not in self.liveness.constants
        ):
            # A register that will be claimed before the value is next read would only put off the spill.
            needed = 0 if temp in self._wanted else self.liveness.next_use(temp, self.now)
            spare = (row for row in self._rows([temp]) if row[0] not in locked and self._is_free(row[0]))
            wish = self._wish(temp)
            if rows := [
                r for r in spare if r[0] == wish or self.liveness.free_until(r[0], self.now) >= needed
            ]:
                self._fetch(temp, self._cheapest(rows, [temp], wish)[0])
            else:
                self._spill(temp, register)
        self.state.held.pop(register, None)

    def _spill(self, temp: Temp, register: Register) -> None:
        slot, owner = self.wished_slots.get(temp, (None, temp))
        if slot is None or self.liveness.last(owner) >= self.now:
            slot = self.frame.new_slot()
        self.lines.append(self.frame.move(temp, register, slot))
        self.state.saved[temp] = slot

    def _fetch(self, temp: Temp, register: Register) -> None:
        if instr := self.liveness.constants.get(temp):
            self.lines.append(AllocatedInstr(instr, dict.fromkeys(instr.operation.writes, register)))
        else:
            places = self.places(temp)
            source = places[0] if places else self.state.saved[temp]
            self.lines.append(self.frame.move(temp, source, register))
        self.state.held[register] = temp
        self._touched[register] = self.now

    def _loaded(self, temp: Temp) -> Register:
        return self._gather([temp], (), set(), set())

    def _store(self, temp: Temp, slot: int) -> None:
        for other in [other for other, at in self.state.saved.items() if at == slot]:
            if self.liveness.last(other) >= self.now or other in self._wanted:
                self._loaded(other)
            del self.state.saved[other]
        self.lines.append(self.frame.move(temp, self._loaded(temp), slot))
        self.state.saved.setdefault(temp, slot)
