"""Finds the loops that stand between a small local array and registers.

Once they are unrolled in full every subscript of the array is a constant, and forwarding and promotion then
remove the array altogether (scalar replacement of aggregates).
"""

from __future__ import annotations

import math
from collections import defaultdict

from lang.middle.algebra import constant_int
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess
from lang.middle.ir import Array, Const, Kernel, Loop, Operand, loops, walk
from lang.signature import Role

MOST_ELEMENTS = 16  # of a local array that may live in registers
_MOST_OPERATIONS = 200  # that unrolling may make for the sake of one array


def is_small_local(array: Array) -> bool:
    """Return whether the array is a local that could live in registers."""
    return array.role is Role.LOCAL and math.prod(array.shape or ()) <= MOST_ELEMENTS


def subscripting_loops(kernel: Kernel) -> list[Loop]:
    """Return the loops to unroll in full, so that every subscript of some small local is a constant."""
    subscripts: defaultdict[Array, list[Operand]] = defaultdict(list)
    for node in walk(kernel.body):
        if isinstance(node, MemoryAccess) and is_small_local(node.place.array):
            subscripts[node.place.array] += node.place.subscripts
    affine = AffineAnalysis(kernel)
    constant_loops = {
        loop.index: loop
        for loop in loops(kernel.body)
        if constant_int(loop.count) and loop.info.requested_unroll is None
    }
    chosen = []
    for pending in subscripts.values():
        leaves = _leaves(pending, affine)
        needed = [loop for index, loop in constant_loops.items() if index in leaves]
        become_constant = len(needed) == len(leaves)
        if become_constant and sum(_unrolled_size(loop, needed) for loop in needed) <= _MOST_OPERATIONS:
            chosen += needed
    return chosen


def _leaves(pending: list[Operand], affine: AffineAnalysis) -> set[Operand]:
    """Return the values that the arithmetic behind these operands starts from. This empties `pending`."""
    seen: set[Operand] = set()
    while pending:
        operand = pending.pop()
        if not isinstance(operand, Const) and operand not in seen:
            seen.add(operand)
            if operand in affine.definitions:
                pending += affine.definitions[operand].args
    return seen.difference(affine.definitions)


def _unrolled_size(loop: Loop, unrolled: list[Loop]) -> int:
    """Return the loop's operations once it is unrolled, or the whole limit for a loop that would stay."""
    if loop not in unrolled:
        return _MOST_OPERATIONS
    once = sum(_unrolled_size(node, unrolled) if isinstance(node, Loop) else 1 for node in loop.body)
    return once * (constant_int(loop.count) or 0)
