"""Lays out the low addresses of each bank: the words that the host fills, the result, and the spill area.

These have the same addresses in every bank. An input is put only in the banks from which the code turned out
to fetch it, and each spill area is only as long as the code needed.
"""

from __future__ import annotations

from collections.abc import Mapping

from asm.program import GAP, Argument, Storage, Word
from backend.codegen.storage import align, argument_value, array_storage, unused_name
from backend.mesh.homes import SpillSlot
from backend.mir import MachineFunction, Temp
from lang.middle.ir import Array
from lang.signature import Element, Role

WORD_BYTES = 4

Banks = Mapping[Array, tuple[int, ...]]  # those that hold each array


class BankFrame:
    """A kernel's frame. It records what code generation uses of it."""

    def __init__(self, function: MachineFunction) -> None:
        self._function = function
        first = align(function.free_address)
        self.inputs = {temp: first + WORD_BYTES * n for n, temp in enumerate(function.inputs)}  # addresses
        after_inputs = first + WORD_BYTES * len(self.inputs)
        self.result_addresses = [after_inputs + WORD_BYTES * n for n in range(len(function.results))]
        self._spill_address = align(after_inputs + WORD_BYTES * max(1, len(function.results))) + GAP
        self._fetched_from: dict[Temp, set[int]] = {}
        self._spill_words: dict[int, int] = {}  # by bank

    @property
    def spill_bytes(self) -> int:
        return WORD_BYTES * sum(self._spill_words.values())

    def record_fetch(self, temp: Temp, bank: int) -> None:
        """Record that the code loads an input from a bank, so that the host puts it there."""
        self._fetched_from.setdefault(temp, set()).add(bank)

    def address(self, slot: SpillSlot) -> int:
        """Return a spill slot's address, and grow its bank's spill area to include it."""
        self._spill_words[slot.bank] = max(self._spill_words.get(slot.bank, 0), slot.index + 1)
        return self._spill_address + WORD_BYTES * slot.index

    def arguments(self) -> tuple[Argument, ...]:
        """Return the words that the host must fill before a call."""
        arguments = []
        for temp, supplied in self._function.inputs.items():
            if banks := self._fetched_from.get(temp):
                word = Word(self.inputs[temp], tuple(sorted(banks)))
                arguments.append(Argument(argument_value(supplied), word))
        return tuple(arguments)

    def storage(self, banks: Banks) -> tuple[Storage, ...]:
        """Return the program's arrays: the kernel's own, and then each spill area under an unused name."""
        arrays = [array_storage(self._function, array, banks[array]) for array in self._function.arrays]
        for bank, length in sorted(self._spill_words.items()):
            name = unused_name(self._function, f"spill{bank}")
            arrays.append(Storage(name, Element.I32, Role.LOCAL, (bank,), self._spill_address, length))
        return tuple(arrays)
