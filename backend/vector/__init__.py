"""Compiles vectors, matrices and loops for a machine that has scratchpads, and instructions that use them.

The result is ordinary IR with `Intrinsic` nodes in it, which selection and the VLIW back end treat as slow
operations.
"""

from __future__ import annotations

from functools import partial

from backend.options import Options
from backend.vector.hoist import hoist_intrinsics
from backend.vector.loops import vectorise_loops
from backend.vector.lowering import VectorUnitLowering
from backend.vector.scratchpad_alloc import allocate_scratchpads
from backend.vector.tiles import choose_tile_limits
from backend.vector.vector_patterns import VectorPatternTable
from isa.model import Machine
from lang import typed
from lang.middle import ir
from lang.middle.lower import lower
from lang.middle.transforms.dead_code import eliminate_dead_code


def lower_for_vector_unit(
    checked: typed.Kernel, machine: Machine, options: Options, tile_fraction: int
) -> ir.Kernel | None:
    """Lower a kernel onto the vector unit, with tiles of `1 / tile_fraction` of a scratchpad.

    Return None if the machine lacks the basic vector instructions, or if the buffers do not fit.
    """
    patterns = VectorPatternTable(machine)
    if not patterns.usable:
        return None
    limits = choose_tile_limits(machine.scratchpads, patterns.scratchpads, tile_fraction)
    vector_lowering = partial(VectorUnitLowering, patterns=patterns, tile_limits=limits, options=options)

    kernel = lower(checked, vector_lowering)
    if options.vectorise and options.rewrites and options.cores == 1:
        kernel = vectorise_loops(kernel, patterns, limits)
    kernel = hoist_intrinsics(kernel)
    allocated = allocate_scratchpads(kernel, machine.scratchpads)
    if allocated is None:
        return None
    return eliminate_dead_code(allocated)
