"""Vectors and matrices on a machine that has scratchpads, and instructions that work on them.

The result is ordinary IR with `Intrinsic` nodes in it, which selection and the VLIW back end treat as slow
operations.
"""

from __future__ import annotations

from functools import partial

from backend.options import Options
from backend.vector.hoist import hoisted
from backend.vector.lowering import NativeVectors
from backend.vector.scratchpad_alloc import allocated
from backend.vector.vector_patterns import Natives
from isa.model import Machine
from lang import typed
from lang.middle import ir
from lang.middle.lower import lower
from lang.middle.transforms.dead_code import pruned


def lower_natively(
    checked: typed.Kernel, machine: Machine, options: Options, tile_fraction: int
) -> ir.Kernel | None:
    """Lower with tiles of `1 / tile_fraction` of a scratchpad. Return None if the buffers do not fit."""
    natives = Natives(machine)
    if not natives.usable:
        return None
    shares = {rank: max(1, machine.scratchpads[pad] // tile_fraction) for rank, pad in natives.spaces.items()}
    shares[1] = max(1, shares[1] // 2)  # vectors are many, and matrices few
    kernel = lower(checked, partial(NativeVectors, natives=natives, shares=shares, options=options))
    placed = allocated(hoisted(kernel), machine.scratchpads)
    return pruned(placed) if placed else None
