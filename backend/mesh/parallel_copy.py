"""Moves values into the homes that a loop expects, as if all the copies ran at once.

This is the usual sequencing of a parallel copy. A home is filled once its old value can be spared, and a
cycle is broken by giving one value a further home.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Set

from backend.mesh.homes import Home, Reg
from backend.mesh.regalloc import MeshRegisterAllocator
from backend.mir import Temp


def emit_parallel_copy(
    allocator: MeshRegisterAllocator,
    wanted: Mapping[Home, Temp],
    clobbered: Collection[Home],
    live: Set[Temp],
) -> None:
    """Fill the `wanted` homes, move `live` values out of the `clobbered` ones, and vacate the rest."""
    allocator = allocator.reserving({*wanted, *clobbered})
    state, homes = allocator.state, allocator.state.homes

    def is_only_source(home: Home, needed: Set[Temp]) -> bool:
        return homes.contents.get(home) in needed and not state.has_other_source(home)

    def rescue(home: Home) -> None:
        near = home.pe if isinstance(home, Reg) else state.target.fabric.bank_of.index(home.bank)
        allocator.duplicate(homes.contents[home], near)

    while pending := [home for home, temp in wanted.items() if homes.contents.get(home) is not temp]:
        needed = live | {wanted[home] for home in pending}
        unblocked = [home for home in pending if not is_only_source(home, needed)]
        for home in unblocked or pending[:1]:
            if is_only_source(home, needed):
                rescue(home)
            allocator.copy_to(wanted[home], home)

    for temp in homes.temps:
        own = homes.of(temp)
        if temp in live and temp not in state.remats and all(home in clobbered for home in own):
            rescue(own[0])
    for home, temp in list(homes.contents.items()):
        if home not in wanted and (home in clobbered or temp not in live):
            state.vacate(home)
    state.keep_writes()
