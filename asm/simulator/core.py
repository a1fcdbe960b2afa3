"""One running core: its state, and the checks and stalls that its translated bundles call on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NoReturn

from asm import unit_automaton
from asm.def_use import cell_name
from asm.host import UNDEFINED, WRITABLE
from asm.simulator.memory import BankImage, MachineFault
from asm.simulator.sequencer import ELAPSED, ENERGY, FROZEN
from asm.simulator.source import Translation
from asm.simulator.vector_units import VectorUnits
from lang.diagnostics import Diagnostic
from lang.middle.opcodes import RUNTIME, bits_float, float_bits
from lang.signature import Element

Transitions = dict[tuple[int, unit_automaton.State], unit_automaton.State]


class TooLong(MachineFault):
    pass


class _Undefined:
    """Arithmetic on it raises `TypeError` already. This makes tests of it do the same."""

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError

    __eq__ = __ne__ = __bool__ = _refuse


NOTHING: Any = _Undefined()

_CALLED = (
    *("bad_load", "first_store", "clash", "unfinished", "overtakes", "written_twice", "taken_twice"),
    *("no_count", "empty_loop", "ran_off", "issue", "stall", "send", "land", "wait_for_bus", "barrier"),
    "long_loop",
)


class Core:
    def __init__(
        self,
        index: int,
        translation: Translation,
        code: CodeType,
        banks: Sequence[BankImage],
        known: Transitions,
    ) -> None:
        self.index, self.translation, self.banks, self.known = index, translation, banks, known
        self.program = translation.program
        self.state: list[Any] = [NOTHING] * translation.size
        for slot in translation.slots.values() if self.program.machine.zeroed else ():
            self.state[slot] = 0
        for slot in (*translation.ready.values(), *translation.bypassed.values()):
            self.state[slot] = -(2**20)
        self.state[ELAPSED] = self.state[FROZEN] = self.state[ENERGY] = 0
        self.under_way: dict[int, dict[int, int]] = {}  # by the cycle in which they can first be read
        self.units = unit_automaton.IDLE
        self.at_barrier = False
        self.counts = [0] * len(self.program.bundles)  # how often each has run
        self.steps = 0
        self.next = 0
        self.scope = self._scope()
        exec(code, self.scope)
        self.bundles: list[Callable[[int], int]] = [self.scope[f"b{n}"] for n in range(len(self.counts))]

    def _scope(self) -> dict[str, Any]:
        scope: dict[str, Any] = {"R": self.state, "U": NOTHING, "P": self.under_way, "core": self.index}
        scope |= RUNTIME | {"float_bits": float_bits, "bits_float": bits_float}
        scope |= {name: getattr(self, name) for name in _CALLED}
        if self.program.machine.scratchpads:
            scope["vectors"] = VectorUnits(self.program, self.state, self.banks[0])
        for number, alignment in self.translation.accesses:
            bank = self.banks[number]
            scope |= {f"S{number}": bank.states, f"X{number}_{alignment}": -bank.size | alignment - 1}
            scope |= {f"M{number}_{element.value}": bank.view(element) for element in Element}
        return scope

    def name(self, slot: int) -> str:
        cell = next(cell for cell, number in self.translation.slots.items() if number == slot)
        return cell_name(self.program.machine, cell)

    # Memory

    def bad_load(self, bank: int, address: int, size: int, alignment: int) -> None:
        self.banks[bank].refuse("loads", address, size, alignment)

    def first_store(self, number: int, address: int, size: int, alignment: int) -> None:
        bank = self.banks[number]
        states = bank.states[address : address + size] if address >= 0 else b""
        if address % alignment or states.count(UNDEFINED) + states.count(WRITABLE) < size:
            bank.refuse("stores", address, size, alignment)
        bank.states[address : address + size] = bytes([WRITABLE]) * size

    def clash(self, address: int) -> None:
        raise MachineFault(
            f"two accesses of this bundle meet at address {address}, and their order is not defined"
        )

    def wait_for_bus(self, turns: int, duration: int) -> None:
        self.state[FROZEN] += max(0, 1 + turns - duration)

    # Registers

    def unfinished(self, slot: int, cycles: int) -> None:
        raise MachineFault(
            f"`{self.name(slot)}` is read {cycles} cycle{'s' * (cycles > 1)} before it is ready"
        )

    def overtakes(self, slot: int) -> None:
        raise MachineFault(f"an earlier write to `{self.name(slot)}` would finish no sooner than this one")

    def written_twice(self, slot: int) -> None:
        raise MachineFault(f"two results reach `{self.name(slot)}` in one cycle")

    def send(self, due: int, slot: int, value: int) -> None:
        results = self.under_way.setdefault(due, {})
        if slot in results:
            self.written_twice(slot)
        results[slot] = value

    def land(self, now: int, written: tuple[int, ...]) -> None:
        for slot, value in self.under_way.pop(now, {}).items():
            if slot in written:
                self.written_twice(slot)
            self.state[slot] = value

    # Units

    def issue(self, number: int) -> None:
        key = (number, self.units)
        if key not in self.known:
            self.known[key] = unit_automaton.issued(
                self.program.machine, self.units, self.program.bundles[number].operations
            )
        self.units = self.known[key]

    def pause(self, cycles: int) -> None:
        self.state[ELAPSED] += cycles
        if self.units != unit_automaton.IDLE:
            self.units = unit_automaton.advanced(self.units, cycles)

    def stall(self, number: int, cycles: int) -> int:
        """Waits that long for operands, and then for units. Returns the whole wait."""
        self.pause(cycles)
        while self.translation.holds_units:
            try:
                self.issue(number)
                break
            except Diagnostic:
                self.pause(1)
                cycles += 1
        return cycles

    # Control

    def taken_twice(self) -> None:
        raise MachineFault("this bundle branches or halts in two ways at once")

    def no_count(self, level: int) -> None:
        raise MachineFault(f"loop {level} starts here, but its count has not been set")

    def empty_loop(self, count: int) -> None:
        raise MachineFault(f"a loop starts here with a count of {count}, which this machine does not skip")

    def long_loop(self, cycles: int, limit: int) -> None:
        raise TooLong(f"this loop would take at least {cycles:,} cycles, and the limit is {limit:,}")

    def ran_off(self) -> None:
        raise MachineFault("the program runs past its last bundle without halting")

    def barrier(self) -> None:
        self.at_barrier = True
