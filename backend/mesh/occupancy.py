"""The cycles that are taken on each PE and at each bank's ports, as the bits of an integer.

A PE's cycle is taken if an operation is under way in it, or if its output register must be kept for a reader.
"""

from __future__ import annotations

from attrs import define

from backend.mesh.target import MeshTarget, cycles_of
from isa.model import Instruction

Cycles = int  # a set of them; bit `t` stands for cycle `t`, and a negative number goes on for ever


def span(first: int, stop: int) -> Cycles:
    return (1 << stop) - (1 << max(0, first)) if stop > max(0, first) else 0


def onward(first: int) -> Cycles:
    return -1 << max(0, first)


def earliest(cycles: Cycles) -> int:
    return (cycles & -cycles).bit_length() - 1


@define
class Occupancy:
    hardware: MeshTarget
    taken: list[Cycles]  # by PE
    ports: dict[tuple[int | None, bool], tuple[Cycles, ...]]  # by bank and direction, one for each port

    def copy(self) -> Occupancy:
        return Occupancy(self.hardware, list(self.taken), dict(self.ports))

    def open_to(self, instruction: Instruction, pe: int) -> Cycles:
        """When it could issue there."""
        blocked = 0
        for cycle in range(cycles_of(instruction)):
            blocked |= self.taken[pe] >> cycle
        if ports := self._ports(instruction, pe):
            blocked |= ports[-1]
        return ~blocked

    def kept(self, pe: int, arrivals: Cycles) -> Cycles:
        """When results that arrive in a PE's output register at these times could still be read."""
        idle = ~self.taken[pe]
        return arrivals | ((arrivals & idle) + idle) ^ idle  # a carry runs to the end of each idle stretch

    def book(self, instruction: Instruction, pe: int, time: int) -> None:
        self.hold(pe, time, time + cycles_of(instruction))
        if time >= 0 and (ports := list(self._ports(instruction, pe))):
            ports[next(n for n, port in enumerate(ports) if not port >> time & 1)] |= 1 << time
            self.ports[self.hardware.fabric.bank_of[pe], instruction.stores] = tuple(ports)

    def hold(self, pe: int, first: int, stop: int) -> None:
        self.taken[pe] |= span(first, stop)

    def ports_left(self, instruction: Instruction, pe: int, time: int) -> int | None:
        """None where there is no limit."""
        ports = self._ports(instruction, pe)
        return sum(not port >> time & 1 for port in ports) if ports else None

    def _ports(self, instruction: Instruction, pe: int) -> tuple[Cycles, ...]:
        fabric, stores = self.hardware.fabric, instruction.stores
        count = fabric.bank_writes if stores else fabric.bank_reads if instruction.loads else None
        return self.ports.get((fabric.bank_of[pe], stores), (0,) * count) if count else ()
