"""The register files at one point of a plan, and the moves that make room in them.

When a register must be given up, it is the one whose value is needed farthest ahead (Belady 1966). Among free
ones, a value gets the register that it has asked for, or else the one that has been idle longest, which
leaves the list scheduler the fewest false dependences. Constants are made again rather than stored.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from attrs import define, field

from backend.code import Temp
from backend.vliw.form import Bound, Line, Place, Rename, Step, is_pure, lanes
from backend.vliw.frame import Frame
from backend.vliw.liveness import Liveness
from isa.model import Register
from lang.diagnostics import Diagnostic


@define
class State:
    held: dict[Register, Temp] = field(factory=dict)
    saved: dict[Temp, int] = field(factory=dict)  # the slot that has a copy

    def copy(self) -> State:
        return State(dict(self.held), dict(self.saved))


class Registers:
    def __init__(self, frame: Frame, life: Liveness, state: State) -> None:
        self.frame, self.life, self.state = frame, life, state
        self.lines: list[Line] = []
        self.now = 0  # values last read before this position are dead
        self.wished_slots: dict[Temp, tuple[int, Temp]] = {}  # a slot that a value may share, and its owner
        self._files = {name: [Register(name, n) for n in usable] for name, usable in frame.usable.items()}
        self._costly = set(frame.machine.convention.preserved)
        self._touched: dict[Register, int] = {}
        self._wanted: Collection[Temp] = ()  # alive whatever `now` says

    def places(self, temp: Temp) -> list[Register]:
        return [register for register, holder in self.state.held.items() if holder is temp]

    def run(self, step: Step, frozen: Collection[Register] = ()) -> None:
        """Gives the step its registers, leaving the `frozen` ones as they are."""
        operation, self.now = step.operation, self.life.at[step]
        dead = all(self.life.last(temp) < self.now for temp in operation.defines)
        if (
            is_pure(operation)
            and not operation.access
            and (dead or operation.defines[0] in self.life.constants)
        ):
            return
        if operation.copy and self._coalesced(operation.uses[0], operation.defines[0], frozen):
            return
        chosen: dict[str, Register] = {}
        locked, overwritten = set(frozen), set(frozen)
        for name, temps in sorted(operation.reads.items(), key=lambda item: -len(item[1])):
            results = operation.writes.get(name)
            chosen[name] = self._gather(temps, results, locked, overwritten)
        self.now += 1
        for name, temps in sorted(operation.writes.items(), key=lambda item: -len(item[1])):
            if name not in chosen:
                chosen[name] = self.choose(temps, overwritten)
                overwritten.update(lanes(chosen[name], len(temps)))
        bound = Bound(step, chosen)
        for register, _, _ in bound.writes:
            self._vacate(register, locked | overwritten)
        self.state.held.update((register, temp) for register, temp, _ in bound.writes)
        self._touched.update(dict.fromkeys(locked | overwritten, self.now))
        self.lines.append(bound)

    def arrange(self, wanted: Sequence[tuple[Place, Temp]], clobbers: Collection[Register] = ()) -> None:
        """Puts each value in its place, all at once, and takes those that live on out of harm's way."""
        registers = {place: temp for place, temp in wanted if isinstance(place, Register)}
        self._wanted = {temp for _, temp in wanted}
        for place, temp in wanted:
            if isinstance(place, int) and self.state.saved.get(temp) != place:
                self._store(temp, place)
        locked = {*registers, *clobbers}
        while pending := {r: temp for r, temp in registers.items() if self.state.held.get(r) is not temp}:
            self._wanted = set(pending.values())
            register = min(
                pending, key=lambda r: self._is_last_copy(r) and self.state.held[r] in self._wanted
            )
            self._vacate(register, locked)
            self._fetch(pending[register], register)
        self._wanted = ()
        for register in clobbers:
            self._vacate(register, locked)
        self._touched.update(dict.fromkeys(locked, self.now))

    def choose(self, temps: Sequence[Temp], taken: Collection[Register]) -> Register:
        """The lowest of the best registers in a row for new values."""
        wish = self._wish(temps[0])
        if wish and len(temps) == 1 and wish not in taken and not self._is_last_copy(wish):
            return wish
        ends = [self.life.last(temp) for temp in temps]
        rows = [row for row in self._rows(temps) if not any(register in taken for register in row)]
        return min(self._some(rows, temps), key=lambda row: self._price(row, ends, wish))[0]

    def is_free(self, register: Register) -> bool:
        temp = self.state.held.get(register)
        return temp is None or not (self.life.last(temp) >= self.now or temp in self._wanted)

    def _is_last_copy(self, register: Register) -> bool:
        return not self.is_free(register) and len(self.places(self.state.held[register])) == 1

    def _rows(self, temps: Sequence[Temp]) -> list[list[Register]]:
        file, width = self._files[temps[0].register_class], len(temps)
        if width == 1:
            return [[register] for register in file]
        rows = (lanes(register, width) for register in file if not register.index % width)
        return [row for row in rows if all(register in file for register in row)]

    def _some(self, rows: list[list[Register]], temps: Sequence[Temp]) -> list[list[Register]]:
        if not rows:
            machine, name = self.frame.machine, temps[0].register_class
            message = f"`{machine.name}` has too few `{name}` registers for the operands of one instruction"
            raise Diagnostic(message, machine.rules.get(f"registers.{name}", machine.span))
        return rows

    def _wish(self, temp: Temp) -> Register | None:
        heir = self.life.heir(temp)
        if heir not in self.life.hints and (group := self.life.groups.get(heir)):
            ends = [self.life.last(member) for member in group]
            rows = self._some(self._rows(group), group)
            self.life.seat(group, min(rows, key=lambda row: self._price(row, ends, None))[0])
        wish = self.life.hints.get(heir)
        return wish if wish and wish in self._files[temp.register_class] else None

    def _price(self, row: list[Register], ends: list[int], wish: Register | None) -> tuple[float, ...]:
        return (
            sum(map(self._eviction, row)),
            row[0] != wish,
            row[0] in self._costly and row[0] not in self._touched,
            sum(self.life.free_until(r, self.now - 1) < end for r, end in zip(row, ends, strict=True)),
            max(self._touched.get(register, 0) for register in row),
        )

    def _eviction(self, register: Register) -> float:
        if self.is_free(register):
            return 0
        temp = self.state.held[register]
        if not self._is_last_copy(register):
            return 0.01
        clean = temp in self.state.saved or temp in self.life.constants
        return 1 + (0.5 if clean else 1) / (1 + self.life.next_use(temp, self.now) - self.now)

    def _coalesced(self, source: Temp, copy: Temp, frozen: Collection[Register]) -> bool:
        places, wish = self.places(source), self._wish(copy)
        if not places or places[0] in frozen or self.life.last(source) > self.now:
            return False
        if wish and wish != places[0] and self.is_free(wish):
            return False
        self.state.held[places[0]] = copy
        self.lines.append(Rename(((copy, source),)))
        return True

    def _gather(
        self,
        temps: Sequence[Temp],
        results: Sequence[Temp] | None,
        locked: set[Register],
        overwritten: set[Register],
    ) -> Register:
        """Brings an operand into registers, which the instruction overwrites if there are `results`."""
        held = self.state.held
        if len(temps) == 1 and not results and (places := self.places(temps[0])):
            locked.add(places[0])
            return places[0]
        wish = self._wish((results or temps)[0])
        ends = [self.life.last(temp) for temp in results or temps]

        def price(row: list[Register]) -> tuple[float, ...]:
            cost = 0.0
            for register, temp in zip(row, temps, strict=True):
                if held.get(register) is not temp:
                    cost += 1 + self._eviction(register)
                elif results and self.life.last(temp) > self.now and self._is_last_copy(register):
                    cost += 1.1
            return cost + (len(row) if results and wish and row[0] != wish else 0), *self._price(
                row, ends, wish
            )

        rows = [
            row
            for row in self._rows(temps)
            if all(r not in locked or held.get(r) is temp for r, temp in zip(row, temps, strict=True))
            and not (results and overwritten.intersection(row))
        ]
        row = min(self._some(rows, temps), key=price)
        locked.update(row)
        if results:
            overwritten.update(row)
        for register, temp in zip(row, temps, strict=True):
            if held.get(register) is not temp:
                self._vacate(register, locked)
                self._fetch(temp, register)
        return row[0]

    def _vacate(self, register: Register, locked: Collection[Register]) -> None:
        if self._is_last_copy(register):
            temp = self.state.held[register]
            if temp not in self.state.saved and temp not in self.life.constants:
                rows = [row for row in self._rows([temp]) if row[0] not in locked and self.is_free(row[0])]
                if rows:
                    ends, wish = [self.life.last(temp)], self._wish(temp)
                    self._fetch(temp, min(rows, key=lambda row: self._price(row, ends, wish))[0])
                else:
                    self._spill(temp, register)
        self.state.held.pop(register, None)

    def _spill(self, temp: Temp, register: Register) -> None:
        slot, owner = self.wished_slots.get(temp, (None, temp))
        if slot is None or self.life.last(owner) >= self.now:
            slot = self.frame.new_slot()
        self.lines.append(self.frame.move(temp, register, slot))
        self.state.saved[temp] = slot

    def _fetch(self, temp: Temp, register: Register) -> None:
        if step := self.life.constants.get(temp):
            self.lines.append(Bound(step, dict.fromkeys(step.operation.writes, register)))
        else:
            places = self.places(temp)
            self.lines.append(
                self.frame.move(temp, places[0] if places else self.state.saved[temp], register)
            )
        self.state.held[register] = temp
        self._touched[register] = self.now

    def _loaded(self, temp: Temp) -> Register:
        return self._gather([temp], None, set(), set())

    def _store(self, temp: Temp, slot: int) -> None:
        for other in [other for other, at in self.state.saved.items() if at == slot]:
            if self.life.last(other) >= self.now or other in self._wanted:
                self._loaded(other)
            del self.state.saved[other]
        self.lines.append(self.frame.move(temp, self._loaded(temp), slot))
        self.state.saved.setdefault(temp, slot)


def renamed(state: State, names: Mapping[Temp, Temp | None]) -> State:
    """The state with each key of `names` under its new name, or forgotten if it has none."""
    held = {register: new for register, temp in state.held.items() if (new := names.get(temp, temp))}
    return State(held, {new: slot for temp, slot in state.saved.items() if (new := names.get(temp, temp))})
