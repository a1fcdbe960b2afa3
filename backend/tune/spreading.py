"""Chooses the arrays to spread over the banks of a mesh: those too large for one, and those that gain."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from attrs import evolve

from backend.select.split_arrays import has_known_part
from backend.tune.heuristics import HEURISTICS
from backend.tune.nests import work_shares
from isa.model import Machine
from lang.diagnostics import Diagnostic
from lang.middle import ir
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.trip_counts import TypicalSizes
from lang.middle.ir import Array, Kernel, Store
from lang.middle.transforms.replace_arrays import replace_arrays
from lang.signature import Role
from lang.sizes import shape_of


def spread_large_arrays(kernel: Kernel, machine: Machine) -> Kernel:
    """Spread each array that is larger than a bank, at its constant or typical size, over them all."""
    room = min((bank.size for bank in machine.memory.banks), default=0)
    spread = {}
    for array in kernel.arrays:
        size = _known_length(array, kernel) * machine.memory.stride(array.element)
        if size >= room and size < room * max(_ways(machine), default=1):
            # Small parts leave the least room unused beside those of other arrays.
            spread[array] = evolve(array, ways=max(_ways(machine)))
    return replace_arrays(kernel, spread)


def spread_uncopied_tables(kernel: Kernel, machine: Machine) -> Kernel:
    """Spread the large tables of a tuned kernel, if there is no room to copy them to every bank.

    The parts give an unrolled loop the ports of several banks, as copies would, and take no more memory.
    """
    choices = _ways(machine)
    if not choices:
        return kernel
    sizes = {
        each: _known_length(each, kernel) * machine.memory.stride(each.element) for each in kernel.arrays
    }
    tables = [array for array in kernel.arrays if array.role is Role.TABLE and array.ways == 1]
    banks = machine.memory.banks
    with_copies = sum(sizes.values()) + (len(banks) - 1) * sum(sizes[table] for table in tables)
    if with_copies <= sum(bank.size for bank in banks):
        return kernel
    affine = AffineAnalysis(kernel)
    loads = [node for node in ir.walk(kernel.body) if isinstance(node, ir.Load)]
    spread = {}
    for table in tables:
        places = [load.place for load in loads if load.place.array is table]
        if sizes[table] >= HEURISTICS.least_spread_table * banks[0].size:
            for ways in choices:
                if all(has_known_part(place, ways, affine) for place in places):
                    spread[table] = evolve(table, ways=ways)
    return replace_arrays(kernel, spread)


def spread_forms(kernel: Kernel, machine: Machine, sizes: TypicalSizes) -> Iterator[Kernel]:
    """Yield the kernel with the arrays spread whose stores could keep a hot loop waiting for one bank."""
    if machine.grid is None:
        return
    shares = work_shares(kernel, sizes)
    crowded: dict[Array, None] = {}
    for loop in filter(ir.is_innermost, ir.loops(kernel.body)):
        stores = Counter(node.place.array for node in loop.body if isinstance(node, Store))
        issue_cycles = len(loop.body) / len(machine.grid.pes)
        for array, count in stores.items():
            waits = count > HEURISTICS.least_bank_excess * issue_cycles
            if waits and array.ways == 1 and shares[loop] >= HEURISTICS.least_spread_share:
                crowded[array] = None
    for ways in _ways(machine)[: HEURISTICS.spread_choices] if crowded else ():
        yield replace_arrays(kernel, {array: evolve(array, ways=ways) for array in crowded})


def _ways(machine: Machine) -> list[int]:
    """Return the numbers of banks that an array can be spread over, which are powers of two."""
    banks = sum(1 for bank in machine.memory.banks if bank.pes) if machine.grid else 1
    return [1 << power for power in range(1, banks.bit_length())]


def _known_length(array: Array, kernel: Kernel) -> int:
    """Return an array's elements in a typical call, or 0 if that is not known."""
    if array.shape is not None:
        return math.prod(array.shape)
    parameter = next(each for each in kernel.signature.parameters if each.name == array.name)
    with suppress(Diagnostic):
        return math.prod(shape_of(parameter, dict(kernel.typical)))
    return 0
