"""Gives small arrays their addresses early, so that indexing a table costs no register and no addition."""

from __future__ import annotations

import math
from collections.abc import Iterable

from attrs import frozen

from asm.program import GAP
from backend.select.instr_info import InstrInfo
from backend.select.patterns import AccessKind
from lang.middle.ir import Array, Const
from lang.signature import Element

# The host places other arrays above the fixed ones in every bank, so these may take only a share of one.
SHARE_OF_BANK = 8
MAX_BYTES = 16384


@frozen
class StaticAddresses:
    """The arrays whose addresses are fixed, and the first address above them all."""

    fixed: dict[Array, int]
    free_address: int


def assign_static_addresses(arrays: Iterable[Array], instr_info: InstrInfo) -> StaticAddresses:
    """Place as many arrays as fit, the smallest first, unless a linker decides the addresses."""
    machine = instr_info.machine
    if machine.linked or not machine.memory.banks:
        return StaticAddresses({}, 0)
    limit = min(MAX_BYTES, machine.memory.banks[0].size // SHARE_OF_BANK)
    while limit and not _within_reach(2 * limit, instr_info):  # the back end's own words come above
        limit //= 2
    sizes = {}
    for array in arrays:
        if array.shape is not None:
            sizes[array] = math.prod(array.shape) * machine.memory.stride(array.element)
    fixed = {}
    address = machine.alignment
    for array in sorted(sizes, key=sizes.__getitem__):
        if address + sizes[array] <= limit:
            fixed[array] = address
            address += math.ceil((sizes[array] + GAP) / machine.alignment) * machine.alignment
    return StaticAddresses(fixed, address)


def _within_reach(limit: int, instr_info: InstrInfo) -> bool:
    """Return whether an immediate can address the last word below a limit."""
    address = limit - Element.I32.size
    if instr_info.constant(Const(address), instr_info.address_class):
        return True
    return instr_info.cheapest_access(AccessKind(store=False, element=Element.I32), address) is not None
