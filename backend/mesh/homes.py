"""Where values are kept between their uses: in private registers, or spilled to a word of a bank.

Such a place is a value's home. An output register is not one, because the PE's next operation overwrites it.
A value may have several homes. One that can be rematerialised, a constant or an input, may have none.
"""

from __future__ import annotations

from collections.abc import Container, Mapping

from attrs import frozen

from backend.mir import Temp


@frozen(cache_hash=True)
class Reg:
    """A private register of one PE."""

    pe: int
    index: int


@frozen(cache_hash=True)
class SpillSlot:
    """A word of a bank's spill area."""

    bank: int
    index: int


Home = Reg | SpillSlot


class Homes:
    """What each home holds at one point of the program. Homes are listed in the order they were filled."""

    def __init__(self, contents: Mapping[Home, Temp]) -> None:
        self._contents: dict[Home, Temp] = {}
        self._homes: dict[Temp, list[Home]] = {}
        self.contents: Mapping[Home, Temp] = self._contents  # a live, read-only view
        for home, temp in contents.items():
            self.put(home, temp)

    @property
    def temps(self) -> list[Temp]:
        return list(self._homes)

    def of(self, temp: Temp) -> list[Home]:
        return list(self._homes.get(temp, ()))

    def registers_of(self, temp: Temp) -> list[Reg]:
        return [home for home in self._homes.get(temp, ()) if isinstance(home, Reg)]

    def register_on(self, pe: int, temp: Temp) -> Reg | None:
        """Return the register of a PE that has held a value longest, if any holds it."""
        for home in self._homes.get(temp, ()):
            if isinstance(home, Reg) and home.pe == pe:
                return home
        return None

    def put(self, home: Home, temp: Temp) -> None:
        self.vacate(home)
        self._contents[home] = temp
        self._homes.setdefault(temp, []).append(home)

    def vacate(self, home: Home) -> None:
        if temp := self._contents.pop(home, None):
            self._homes[temp].remove(home)
            if not self._homes[temp]:
                del self._homes[temp]

    def free_spill_slot(self, bank: int, reserved: Container[Home]) -> SpillSlot:
        """Return the lowest word of a bank's spill area that is empty and not reserved."""
        slot = SpillSlot(bank, 0)
        while slot in self._contents or slot in reserved:
            slot = SpillSlot(bank, slot.index + 1)
        return slot
