"""Decides whether several iterations of a loop may run in lock step, sharing each inner loop.

A body is a row of *parts*: runs of straight code, with an inner loop between each two. Jamming runs the
first part for every iteration, then the second, and so on. That is legal if nothing passes from one iteration
to an earlier part of a later one, nor to an earlier iteration of an inner loop (Callahan, Cocke and Kennedy,
1988).

So a cascade can be jammed, in which each section reads the samples that the one before it wrote, and so can
a search that keeps its best result after the inner loop.
"""

from __future__ import annotations

from itertools import product

from attrs import evolve

from lang.middle import ir
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess, carried_by, may_follow, written_arrays
from lang.middle.analysis.reductions import reductions
from lang.middle.ir import Body, Carried, Loop, Node, Operand, Place

Part = Body | Loop


def split_into_parts(body: Body) -> list[Part]:
    """Return the body's inner loops, with the straight code, if only an empty run, on each side of each."""
    parts: list[Part] = []
    run: list[Node] = []
    for node in body:
        if isinstance(node, Loop):
            parts += [tuple(run), node]
            run = []
        else:
            run.append(node)
    return [*parts, tuple(run)]


def has_independent_iterations(loop: Loop, affine: AffineAnalysis, fast_math: bool) -> bool:
    """Return whether iterations may be interleaved in any way, since they share nothing but reductions."""
    return (
        _is_rectangular(loop, affine)
        and not sequential_variables(loop, fast_math)
        and not carried_by(loop, affine)
    )


def can_jam(loop: Loop, affine: AffineAnalysis, fast_math: bool) -> bool:
    """Return whether iterations may share each inner loop, if they take turns in the straight code."""
    return (
        _is_rectangular(loop, affine)
        and _variables_arrive_in_time(loop, fast_math)
        and _accesses_keep_their_order(loop, affine)
    )


def sequential_variables(loop: Loop, fast_math: bool) -> dict[Carried, int]:
    """Return each variable that is no plain reduction, with the part in which it is passed on.

    That is the first run of straight code by the end of which its next value is known.
    """
    parts = split_into_parts(loop.body)
    known_in: dict[Operand, int] = {carried.value: len(parts) - 1 for carried in loop.carried}
    for position, part in enumerate(parts):
        if isinstance(part, Loop):
            known_in.update(dict.fromkeys(ir.results(part), position + 1))
        else:
            for node in part:
                known_in.update(dict.fromkeys(ir.results(node), position))
    reduced = {carried for carried, found in reductions(loop, fast_math).items() if not found.linear}
    return {carried: known_in.get(carried.next, 0) for carried in loop.carried if carried not in reduced}


def _is_rectangular(loop: Loop, affine: AffineAnalysis) -> bool:
    """Return whether every iteration runs each inner loop equally often, and nothing pins their order."""
    for each in ir.loops((loop,)):
        if each.count is None or each.keep_going is not None or affine.varies(each.count, loop):
            return False
    return not ir.has_fence(loop)


def _variables_arrive_in_time(loop: Loop, fast_math: bool) -> bool:
    """Return whether no variable is read in a part before the one that gives it its next value."""
    parts = split_into_parts(loop.body)
    for carried, position in sequential_variables(loop, fast_math).items():
        for part in parts[:position]:
            if carried.value in ir.all_operands(_nodes(part)):
                return False
    return True


def _accesses_keep_their_order(loop: Loop, affine: AffineAnalysis) -> bool:
    accesses = written_arrays(ir.walk(loop.body))
    for dependence in carried_by(loop, affine):
        for earlier, later in product(accesses[dependence.source.place.array], repeat=2):
            if may_follow(earlier, later, affine, loop) and _may_overtake(later, earlier, loop, affine):
                return False
    return True


def _may_overtake(later: MemoryAccess, earlier: MemoryAccess, jammed: Loop, affine: AffineAnalysis) -> bool:
    """Return whether jamming may let a later iteration's access reach an element before an earlier one's."""
    body = jammed.body
    while True:
        parts = split_into_parts(body)
        position, later_position = _find_part(earlier, parts), _find_part(later, parts)
        inner = parts[position]
        if position != later_position or not isinstance(inner, Loop):
            return later_position < position
        first, second = _shared_dimensions(later, earlier, jammed, inner, affine)
        if may_follow(first, second, affine, inner):
            return True
        body = inner.body  # they may still meet in one iteration of the inner loop


def _shared_dimensions(
    a: MemoryAccess, b: MemoryAccess, jammed: Loop, inner: Loop, affine: AffineAnalysis
) -> tuple[MemoryAccess, MemoryAccess]:
    """Return two accesses with only those subscripts that are the same in every iteration that is jammed."""
    kept = []
    for dimension, pair in enumerate(zip(a.place.subscripts, b.place.subscripts, strict=True)):
        variables = affine(pair[0]).variables + affine(pair[1]).variables
        if all(value is inner.index or not affine.varies(value, jammed) for value in variables):
            kept.append(dimension)

    def narrowed(access: MemoryAccess) -> MemoryAccess:
        subscripts = tuple(access.place.subscripts[dimension] for dimension in kept)
        sizes = tuple(access.place.sizes[dimension] for dimension in kept)
        return evolve(access, place=Place(access.place.array, subscripts, sizes))

    return narrowed(a), narrowed(b)


def _find_part(access: MemoryAccess, parts: list[Part]) -> int:
    return next(position for position, part in enumerate(parts) if access in ir.walk(_nodes(part)))


def _nodes(part: Part) -> Body:
    return (part,) if isinstance(part, Loop) else part
