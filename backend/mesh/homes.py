"""Where values rest between their uses: in private registers, or spilled to a word of a bank.

An output register is no home, because the PE's next operation overwrites it. A value may have several homes,
and one that can be made again from nothing, a constant or an input, may have none.
"""

from __future__ import annotations

from collections.abc import Container, Mapping

from attrs import frozen

from backend.mir import Temp


@frozen(cache_hash=True)
class Reg:
    pe: int
    index: int


@frozen(cache_hash=True)
class SpillSlot:
    """A word of a bank's spill area."""

    bank: int
    index: int


Home = Reg | SpillSlot


class Homes:
    """What each home holds at one point of the program."""

    def __init__(self, held: Mapping[Home, Temp]) -> None:
        self.held: dict[Home, Temp] = {}
        self._homes: dict[Temp, list[Home]] = {}
        for home, temp in held.items():
            self.put(home, temp)

    @property
    def temps(self) -> list[Temp]:
        return list(self._homes)

    def of(self, temp: Temp) -> list[Home]:
        return list(self._homes.get(temp, ()))

    def register_of(self, temp: Temp, pe: int) -> Reg | None:
        homes = self._homes.get(temp, ())
        return next((home for home in homes if isinstance(home, Reg) and home.pe == pe), None)

    def put(self, home: Home, temp: Temp) -> None:
        self.vacate(home)
        self.held[home] = temp
        self._homes.setdefault(temp, []).append(home)

    def vacate(self, home: Home) -> None:
        if temp := self.held.pop(home, None):
            self._homes[temp].remove(home)
            if not self._homes[temp]:
                del self._homes[temp]

    def free_cell(self, bank: int, reserved: Container[Home]) -> SpillSlot:
        cell = SpillSlot(bank, 0)
        while cell in self.held or cell in reserved:
            cell = SpillSlot(bank, cell.index + 1)
        return cell
