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

MOST_ELEMENTS = 16
_MOST_OPERATIONS = 200  # that unrolling may make for the sake of one array


def is_small_local(array: Array) -> bool:
    return array.role is Role.LOCAL and math.prod(array.shape or ()) <= MOST_ELEMENTS


def subscripting_loops(kernel: Kernel) -> list[Loop]:
    subscripts: defaultdict[Array, list[Operand]] = defaultdict(list)
    for node in walk(kernel.body):
        if isinstance(node, MemoryAccess) and is_small_local(node.place.array):
            subscripts[node.place.array] += node.place.subscripts
    affine = AffineAnalysis(kernel)
    short = {
        loop.index: loop
        for loop in loops(kernel.body)
        if constant_int(loop.count) and loop.info.requested_unroll is None
    }
    chosen = []
    for pending in subscripts.values():
        leaves = _leaves(pending, affine)
        needed = [loop for index, loop in short.items() if index in leaves]
        if (
            len(needed) == len(leaves)
            and sum(_unrolled_size(loop, needed) for loop in needed) <= _MOST_OPERATIONS
        ):
            chosen += needed
    return chosen


def _leaves(pending: list[Operand], affine: AffineAnalysis) -> set[Operand]:
    """The values that the arithmetic behind these operands starts from."""
    seen: set[Operand] = set()
    while pending:
        operand = pending.pop()
        if not isinstance(operand, Const) and operand not in seen:
            seen.add(operand)
            pending += affine.definitions[operand].args if operand in affine.definitions else ()
    return seen.difference(affine.definitions)


def _unrolled_size(loop: Loop, unrolled: list[Loop]) -> int:
    """Past the limit if that would copy a loop that stays."""
    if loop not in unrolled:
        return _MOST_OPERATIONS
    once = sum(_unrolled_size(node, unrolled) if isinstance(node, Loop) else 1 for node in loop.body)
    return once * (constant_int(loop.count) or 0)
