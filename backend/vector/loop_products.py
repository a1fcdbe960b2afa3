"""Recognises inner loops that multiply a matrix by a vector, when the loop around them runs in lanes.

    for o in 0..m { for i in 0..3 { for k in 0..n { sum += f(i, k) * w[o][i][k] } } }

The inner loops count as one long dimension if the matrix's elements lie evenly along it. The vector is
whatever all the lanes share, so a convolution's window is gathered into one, with zeros for its padding.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from attrs import evolve, frozen

from backend.vector.emitter import VectorEmitter
from backend.vector.tiles import MATRIX, VECTOR
from backend.vector.vector_patterns import MEMORY
from lang.middle import ir
from lang.middle.algebra import ZERO, constant_int
from lang.middle.analysis.lanes import LaneAnalysis, is_always_in_bounds
from lang.middle.ir import Load, Loop, Op, Operand, Value
from lang.types import I32

MIN_LENGTH = 4  # a shorter sum is quicker on the vector unit


@frozen
class MatrixProduct:
    """A nest of loops that adds, in each lane, the products of a matrix's elements and shared factors."""

    name: str  # `MMV` where each lane has a row, and `VMM` where it has a column
    nest: tuple[Loop, ...]
    length: int  # the iterations of the whole nest
    matrix: Load
    pitch: int  # in elements, from one row of the matrix to the next
    factor: Operand
    factor_loop: Loop  # the innermost loop, cut down to what computes the factor


def find_product(loop: Loop, lanes: LaneAnalysis, emitter: VectorEmitter) -> MatrixProduct | None:
    """Return the product that an inner loop computes, if it is one that the matrix unit can do."""
    nest = _summing_nest(loop)
    summed = _summed_product(nest[-1], lanes) if nest else None
    if not summed:
        return None
    matrix, factor, factor_loop = summed
    length = math.prod(constant_int(each.count) or 0 for each in nest)
    across, along = lanes.stride(matrix), _flat_stride(matrix, nest, lanes)
    if across == 1 and along > 0:
        name, pitch = "VMM", along
    elif along == 1 and across > 0:
        name, pitch = "MMV", across
    else:
        return None
    patterns, limits = emitter.patterns, emitter.tile_limits
    if MATRIX not in limits or not patterns.find_vector_call(name, I32):
        return None
    fits = MIN_LENGTH <= length <= limits[VECTOR] and length * lanes.lanes <= limits[MATRIX]
    if not fits or not patterns.find_move(
        patterns.scratchpads[MATRIX], MEMORY, matrix.place.array.element, MATRIX
    ):
        return None
    return MatrixProduct(name, nest, length, matrix, pitch, factor, factor_loop)


def _summing_nest(loop: Loop) -> tuple[Loop, ...]:
    """Return the loop and those within it, if they store nothing and only hand one integer sum inwards."""
    is_pure = all(isinstance(node, Op | Load | Loop) for node in loop.body)
    if not is_pure or len(loop.carried) != 1 or (constant_int(loop.count) or 0) < 2:
        return ()
    (total,) = loop.carried
    match [node for node in loop.body if isinstance(node, Loop)]:
        case [] if total.value.type is I32:
            return (loop,)
        case [inner] if rest := _summing_nest(inner):
            hands_on = (inner.carried[0].init, inner.carried[0].result) == (total.value, total.next)
            return (loop, *rest) if hands_on else ()
    return ()


def _summed_product(loop: Loop, lanes: LaneAnalysis) -> tuple[Load, Operand, Loop] | None:
    """Return the load and the shared factor whose product each iteration adds, and the factor's own loop."""
    (total,) = loop.carried
    made = {result: node for node in loop.body for result in ir.results(node)}

    def arguments(value: Operand, opcode: str) -> tuple[Operand, ...]:
        node = made.get(value) if isinstance(value, Value) else None
        return node.args if isinstance(node, Op) and node.opcode == opcode else ()

    following, guard = total.next, None
    if (choice := arguments(following, "select")) and choice[2] == total.value:
        guard, following = choice[:2]
    terms = arguments(following, "add")
    if total.value not in terms or guard in lanes.varying:
        return None
    factors = arguments(terms[1 - terms.index(total.value)], "mul")
    varying = [each for each in factors if each in lanes.varying]
    if len(varying) != 1 or not isinstance(varying[0], Value):
        return None
    matrix, factor = made.get(varying[0]), factors[1 - factors.index(varying[0])]
    if not isinstance(matrix, Load):
        return None
    if matrix.guard is not None and not (
        matrix.guard == guard and is_always_in_bounds(matrix.place, lanes.affine)
    ):
        return None
    body = [node for node in loop.body if lanes.varying.isdisjoint(ir.operands(node))]
    if guard is not None:
        body.append(Op(padded := Value(), "select", (guard, factor, ZERO), loop.span))
        factor = padded
    return matrix, factor, evolve(loop, carried=(), body=tuple(body))


def _flat_stride(matrix: Load, nest: Sequence[Loop], lanes: LaneAnalysis) -> int:
    """Return the elements between what one iteration of the nest loads and the next, or 0 if that varies."""
    affine, place = lanes.affine, matrix.place
    indices = {loop.index for loop in nest}
    variables = {
        variable for each in (*place.subscripts, *place.sizes) for variable in affine(each).variables
    }
    if any(affine.varies(variable, nest[0]) for variable in variables - indices):
        return 0
    steps = [affine.address(place).split(loop.index)[1].constant or 0 for loop in nest]
    for outer, inner, loop in zip(steps, steps[1:], nest[1:], strict=False):
        if outer != inner * (constant_int(loop.count) or 0):
            return 0
    return steps[-1]
