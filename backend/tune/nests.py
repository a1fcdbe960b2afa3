"""Cuts a kernel into nests that can be tuned one at a time, and puts the tuned ones back.

A nest is tried out as a small kernel of its own, so the cost of tuning grows with the size of each nest
and not with their number squared.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from attrs import evolve, frozen

from backend.tune.heuristics import HEURISTICS
from lang.middle import ir
from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess, written_arrays
from lang.middle.analysis.ranges import Range
from lang.middle.analysis.trip_counts import TypicalSizes, estimate_trip_counts
from lang.middle.builder import IRBuilder, Substitution, fresh
from lang.middle.ir import Array, Body, Const, Kernel, Loop, Node, Operand, Place, Store, Value
from lang.middle.optimise import cleanup
from lang.middle.transforms.simplify import Simplifier
from lang.signature import Element, Role


@frozen
class Nest:
    """A loop as a kernel. Scalars stand in for what it reads from outside, and its results are stored."""

    kernel: Kernel
    inputs: Mapping[Value, Value]  # each stand-in, and what it stands for
    outputs: Mapping[Array, Value]  # each one-element array, and the result that is stored to it


def height(loop: Loop) -> int:
    """Return 0 for an innermost loop, 1 for the loop around it, and so on."""
    return max((height(child) + 1 for child in ir.child_loops(loop.body)), default=0)


def can_unroll_inner_loops(loop: Loop) -> bool:
    """Return whether every loop within this one can be unrolled in full, and leave a short enough body."""
    return _fully_unrolled_size(loop) <= HEURISTICS.max_fully_unrolled


def find_nests(body: Body) -> Iterator[Loop]:
    """Yield the outermost loops that can be tuned as a whole."""
    for loop in ir.child_loops(body):
        if loop.info.is_remainder:
            continue
        if _suits_one_plan(loop) and not ir.has_fence(loop):
            yield loop
        else:
            yield from find_nests(loop.body)


def work_shares(kernel: Kernel, roots: list[Loop], sizes: TypicalSizes) -> dict[Loop, float]:
    """Return each nest's fraction of the operations that all of them run."""
    trips = estimate_trip_counts(kernel, sizes)
    frequency = dict(trips)  # how often each loop's body runs in one call
    for loop in ir.loops(kernel.body):
        for child in ir.child_loops(loop.body):
            frequency[child] = frequency[loop] * trips[child]
    work = {root: 1 + sum(frequency[loop] * len(loop.body) for loop in ir.loops((root,))) for root in roots}
    total = sum(work.values())
    return {root: operations / total for root, operations in work.items()}


def extract_nest(root: Loop, affine: AffineAnalysis) -> Nest:
    """Copy a loop into a kernel of its own, with all that is known about the values that it reads."""
    kernel = affine.kernel
    build = IRBuilder(root.span, affine.ranges)
    new = Substitution()
    scalars = dict(kernel.scalars)
    inputs = {}
    for value in _live_ins(root, affine):
        if value in affine.definitions:
            build.copy([affine.definitions[value]], new)
        elif value in affine.nests:  # a load or a loop defines it, so it is not a parameter already
            stand_in = scalars[f"%{len(scalars)}"] = fresh(value)
            inputs[stand_in] = value
            new[value] = _assume_range(build, stand_in, affine.ranges(value))
    build.copy([root], new)

    live_outs = {result: new(result) for result in ir.results(root)}
    for place in _shared_locals(root, kernel):  # reading one at an unknown place keeps its stores alive
        anywhere = scalars[f"%{len(scalars)}"] = Value()
        live_outs[Value()] = build.load(evolve(place, subscripts=(anywhere,) * place.array.rank))
    outputs = {}
    for number, (result, final) in enumerate(live_outs.items()):
        array = Array(f"%{number}", Element.of(final.type), 1, Role.OUT, root.span, (1,))
        outputs[array] = result
        build.store(final, Place(array, (ZERO,), (ONE,)))

    arrays = (*kernel.arrays, *outputs)
    extracted = evolve(kernel, scalars=scalars, arrays=arrays, body=build.finish(), result=None)
    return Nest(extracted, inputs, outputs)


def splice_nests(kernel: Kernel, tuned: Mapping[Loop, Nest]) -> Kernel:
    """Return the kernel with each of these loops replaced by its nest."""
    return cleanup(_Splicer(kernel, tuned).run()) if tuned else kernel


def _fully_unrolled_size(loop: Loop) -> float:
    """Return the body's operations with every inner loop unrolled in full, or infinity if one cannot be."""
    size: float = len(loop.body)
    for child in ir.child_loops(loop.body):
        count = constant_int(child.count)
        if not count or child.info.requested_unroll is not None:
            return math.inf
        size += count * _fully_unrolled_size(child)
    return size


def _suits_one_plan(loop: Loop) -> bool:
    """Return whether the loop heads a chain of loops, or is a loop over a few short ones."""
    children = ir.child_loops(loop.body)
    is_chain = len(children) <= 1 and all(map(_suits_one_plan, children))
    return is_chain or can_unroll_inner_loops(loop)


def _shared_locals(root: Loop, kernel: Kernel) -> list[Place]:
    """Return a place in each local array that the loop stores to and that the rest of the kernel uses."""
    inside = list(ir.walk(root.body))
    outside = set(ir.walk(kernel.body)).difference(inside)
    used_outside = {node.place.array for node in outside if isinstance(node, MemoryAccess)}
    places = [accesses[0].place for accesses in written_arrays(inside).values()]
    return [place for place in places if place.array.role is Role.LOCAL and place.array in used_outside]


def _live_ins(root: Loop, affine: AffineAnalysis) -> list[Value]:
    """Return what the loop reads from outside and the arithmetic behind that, each after its own operands."""
    found: set[Value] = set()
    pending = list(ir.all_operands((root,)))
    while pending:
        value = pending.pop()
        if isinstance(value, Value) and value not in found and not affine.varies(value, root):
            found.add(value)
            if value in affine.definitions:
                pending += affine.definitions[value].args
    computed = [value for value in affine.definitions if value in found]
    leaves = sorted(found.difference(computed), key=lambda value: value.serial)
    return leaves + computed


def _assume_range(build: IRBuilder, value: Value, known: Range) -> Operand:
    """Return the value through operations that show its range here, and fold away once it is spliced back."""
    kind = value.type
    if kind.is_float:
        return value
    clamped = build.op("min", build.op("max", value, Const(known.low, kind)), Const(known.high, kind))
    alignment_mask = kind.wrap(-1 << min(known.zeros, kind.bits - 1))
    return build.op("and", clamped, Const(alignment_mask, kind))


class _Splicer(Simplifier):
    def __init__(self, kernel: Kernel, tuned: Mapping[Loop, Nest]) -> None:
        super().__init__(kernel)
        self.tuned = tuned
        self.outputs: dict[Array, Value] = {}
        for nest in tuned.values():
            self.outputs.update(nest.outputs)

    def visit(self, node: Node, new: Substitution) -> None:
        if isinstance(node, Loop) and node in self.tuned:
            nest = self.tuned[node]
            new.update((stand_in, new(value)) for stand_in, value in nest.inputs.items())
            self.copy(nest.kernel.body, new)
        elif isinstance(node, Store) and node.place.array in self.outputs:
            new[self.outputs[node.place.array]] = new(node.value)
        else:
            super().visit(node, new)
