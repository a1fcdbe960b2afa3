"""Gives small arrays their addresses early, so that indexing a table costs no register and no addition."""

from __future__ import annotations

import math
from collections.abc import Iterable

from attrs import frozen

from asm.program import ARRAY_ALIGNMENT, GAP
from backend.select.instr_info import InstrInfo
from backend.select.patterns import AccessKind
from lang.middle.ir import Array, Const
from lang.signature import Element

# The host places other arrays above the fixed ones in every bank, so these may take only a share of one.
SHARE_OF_BANK = 8
MOST_BYTES = 16384


@frozen
class StaticAddresses:
    fixed: dict[Array, int]
    free_address: int


def assign_static_addresses(arrays: Iterable[Array], instr_info: InstrInfo) -> StaticAddresses:
    """The smallest first. Nothing is fixed where a linker decides the addresses."""
    machine = instr_info.machine
    if machine.linked or not machine.memory.banks:
        return StaticAddresses({}, 0)
    limit = min(MOST_BYTES, machine.memory.banks[0].size // SHARE_OF_BANK)
    while limit and not _within_reach(2 * limit, instr_info):  # the back end's own words come above
        limit //= 2
    sizes = {a: math.prod(a.shape) * machine.memory.stride(a.element) for a in arrays if a.shape is not None}
    fixed, address = {}, ARRAY_ALIGNMENT
    for array in sorted(sizes, key=sizes.__getitem__):
        if address + sizes[array] <= limit:
            fixed[array] = address
            address += -(-(sizes[array] + GAP) // ARRAY_ALIGNMENT) * ARRAY_ALIGNMENT
    return StaticAddresses(fixed, address)


def _within_reach(address: int, instr_info: InstrInfo) -> bool:
    return bool(
        instr_info.constant(Const(address - 4), instr_info.address_class)
        or instr_info.access(AccessKind(False, Element.I32), address - 4)
    )
