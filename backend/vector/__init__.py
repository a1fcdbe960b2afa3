"""Vectors and matrices on a machine that has scratchpads, and instructions that work on them.

The result is ordinary IR with `Intrinsic` nodes in it, which selection and the VLIW back end treat as slow
operations.
"""

from __future__ import annotations

from functools import partial

from backend.options import Options
from backend.vector.hoist import hoist_intrinsics
from backend.vector.lowering import VectorUnitLowering
from backend.vector.scratchpad_alloc import allocate_scratchpads
from backend.vector.vector_patterns import VectorPatterns
from isa.model import Machine
from lang import typed
from lang.middle import ir
from lang.middle.lower import lower
from lang.middle.transforms.dead_code import eliminate_dead_code


def lower_for_vector_unit(
    checked: typed.Kernel, machine: Machine, options: Options, tile_fraction: int
) -> ir.Kernel | None:
    """Lower with tiles of `1 / tile_fraction` of a scratchpad. Return None if the buffers do not fit."""
    natives = VectorPatterns(machine)
    if not natives.usable:
        return None
    shares = {rank: max(1, machine.scratchpads[pad] // tile_fraction) for rank, pad in natives.spaces.items()}
    shares[1] = max(1, shares[1] // 2)  # vectors are many, and matrices few
    kernel = lower(checked, partial(VectorUnitLowering, natives=natives, shares=shares, options=options))
    placed = allocate_scratchpads(hoist_intrinsics(kernel), machine.scratchpads)
    return eliminate_dead_code(placed) if placed else None
