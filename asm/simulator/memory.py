"""A simulated bank: its bytes, and for each whether it is mapped, defined and writable."""

from __future__ import annotations

import array
import re
from collections.abc import Sequence
from typing import Any

from asm.host import READ_ONLY, UNDEFINED, UNMAPPED, WRITABLE, MappedRegion
from asm.wording import counted
from lang.signature import Element
from lang.types import Number

_TYPE_CODES: dict[Element, Any] = {  # those of `array` and `memoryview`
    Element.I8: "b",
    Element.U8: "B",
    Element.I16: "h",
    Element.U16: "H",
    Element.I32: "i",
    Element.U32: "I",
    Element.I64: "q",
    Element.F32: "f",
}
_LONGEST_VECTOR = 512  # in bytes
_JUNK = 0xA5  # what a load finds beyond the end of an array


class MachineFault(Exception):
    """The running program broke a rule. The simulator adds the place."""


class LimitFault(MachineFault):
    """The running program asks for more than the simulator allows."""


class BankImage:
    """The contents of one bank during a run.

    Its size is a power of two, so one mask finds an address that is negative, too high or misaligned.
    """

    def __init__(self, regions: Sequence[MappedRegion]) -> None:
        self.regions = regions
        self.size = 1 << max([_LONGEST_VECTOR, *(region.end for region in regions)]).bit_length()
        self.data = bytearray([_JUNK]) * self.size
        self.states = bytearray(self.size)
        for region in regions:
            self.states[region.start : region.end] = bytes([region.state]) * region.size
            self.data[region.start : region.end] = bytes(region.size)

    def view(self, element: Element) -> Any:
        """Return the bank's bytes as an array of one type of element."""
        return memoryview(self.data).cast(_TYPE_CODES[element])

    def fill(self, address: int, element: Element, values: Sequence[Number]) -> None:
        """Write values without checking the access, and mark their bytes as defined."""
        data = array.array(_TYPE_CODES[element], values).tobytes()
        end = address + len(data)
        self.data[address:end] = data
        self.states[address:end] = self.states[address:end].replace(bytes([UNDEFINED]), bytes([WRITABLE]))

    def read(self, address: int, element: Element, count: int) -> list[Number]:
        first = address // element.size
        return list(self.view(element)[first : first + count].tolist())

    def check_blocks(self, address: int, size: int, alignment: int, block: int) -> None:
        """Allow an aligned load if every aligned block that it touches holds a byte of an array."""
        for start in range(address - address % block, address + size, block):
            states = self.states[start : start + block] if start >= 0 else b""
            if address % alignment or states.count(UNMAPPED) == len(states):
                self.refuse("loads", address, size, alignment)

    def load_vector(self, address: int, size: int, alignment: int) -> int:
        """Return the bytes of a vector as one number. Those outside every array are junk."""
        self.check_blocks(address, size, alignment, size)
        return int.from_bytes(self.data[address : address + size], "little", signed=True)

    def check_vector_store(self, address: int, size: int, alignment: int, mask: int) -> None:
        """Allow a store of a vector if every byte that its mask lets through may be written."""
        if address % alignment:
            self.refuse("stores", address, size, alignment)
        for start, end in _runs(mask, size):
            states = self.states[address + start : address + end] if address + start >= 0 else b""
            if states.count(UNDEFINED) + states.count(WRITABLE) < end - start:
                self.refuse("stores", address + start, end - start, 1)

    def store_vector(self, address: int, size: int, value: int, mask: int) -> None:
        data = value.to_bytes(size, "little", signed=True)
        for start, end in _runs(mask, size):
            self.data[address + start : address + end] = data[start:end]
            self.states[address + start : address + end] = bytes([WRITABLE]) * (end - start)

    def refuse(self, verb: str, address: int, size: int, alignment: int) -> None:
        """Raise the fault that says why an access is not allowed."""
        access = f"this {verb} {counted(size, 'byte')} at address {address}"
        inside = [r for r in self.regions if r.start <= address and address + size <= r.end]
        if address % alignment:
            raise MachineFault(f"{access}, which is not a multiple of {alignment}")
        if inside:
            why = "is read-only" if inside[0].state == READ_ONLY else "has no value there yet"
            raise MachineFault(f"{access}, but {inside[0].name} {why}")
        if not self.regions:
            raise MachineFault(f"{access}, in a bank that holds nothing")
        near = min(self.regions, key=lambda region: max(region.start - address, address - region.end + 1))
        nearest = f"the nearest, {near.name}, has {near.size} bytes from {near.start}"
        raise MachineFault(f"{access}, outside every array; {nearest}")


def _runs(mask: int, size: int) -> list[tuple[int, int]]:
    """Return where each run of set bits starts and ends, among the low `size` of a mask."""
    if mask == -1:
        return [(0, size)]
    return [run.span() for run in re.finditer("1+", f"{mask % (1 << size):b}"[::-1])]
