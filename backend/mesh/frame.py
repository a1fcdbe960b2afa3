"""The low addresses of each bank: the words that the host fills, the result, and the spill area.

An input is put only in the banks from which the code turned out to fetch it.
"""

from __future__ import annotations

from collections.abc import Mapping

from asm.program import ARRAY_ALIGNMENT, GAP, AddressOf, Argument, Scalar, Storage, Word
from backend.mesh.homes import SpillSlot
from backend.mir import MachineFunction, Temp
from lang.middle.ir import Array
from lang.signature import Element, Role

WORD = 4


class BankFrame:
    def __init__(self, selected: MachineFunction) -> None:
        self._code = selected
        first = _aligned(selected.free_address)
        self.inputs = {temp: first + WORD * n for n, temp in enumerate(selected.inputs)}
        self.result = first + WORD * len(self.inputs)
        self._spills = _aligned(self.result + WORD) + GAP
        self._fetched: dict[Temp, set[int]] = {}
        self._cells: dict[int, int] = {}

    @property
    def spilled_words(self) -> int:
        return sum(self._cells.values())

    def fetch(self, temp: Temp, bank: int) -> None:
        self._fetched.setdefault(temp, set()).add(bank)

    def address(self, cell: SpillSlot) -> int:
        self._cells[cell.bank] = max(self._cells.get(cell.bank, 0), cell.index + 1)
        return self._spills + WORD * cell.index

    def arguments(self) -> tuple[Argument, ...]:
        return tuple(
            Argument(_argument(given.what), Word(self.inputs[temp], tuple(sorted(self._fetched[temp]))))
            for temp, given in self._code.inputs.items()
            if temp in self._fetched
        )

    def storage(self, banks: Mapping[Array, tuple[int, ...]]) -> tuple[Storage, ...]:
        arrays = [self._storage(array, banks[array]) for array in self._code.arrays]
        taken = {array.name for array in arrays} | {p.name for p in self._code.signature.parameters}
        for bank, length in sorted(self._cells.items()):
            name = f"spill{bank}"
            while name in taken:
                name += "_"
            arrays.append(Storage(name, Element.I32, Role.LOCAL, (bank,), self._spills, length))
        return tuple(arrays)

    def _storage(self, array: Array, banks: tuple[int, ...]) -> Storage:
        length = elements(array) if array.role in (Role.TABLE, Role.LOCAL) else None
        address = self._code.fixed.get(array)
        return Storage(array.name, array.element, array.role, banks, address, length, array.data or ())


def elements(array: Array) -> int | None:
    """How many it has, unless that depends on a parameter."""
    if array.shape is None:
        return None
    count = 1
    for size in array.shape:
        count *= size
    return count


def _argument(what: str | Array | int) -> Scalar | AddressOf | int:
    if isinstance(what, str):
        return Scalar(what)
    return what if isinstance(what, int) else AddressOf(what.name)


def _aligned(address: int) -> int:
    return -(-address // ARRAY_ALIGNMENT) * ARRAY_ALIGNMENT
