"""Cuts a kernel into nests that can be tuned one at a time, and puts the tuned ones back.

A nest, or a region of neighbouring ones, is tried out as a small kernel of its own, so the cost of tuning
grows with the size of each nest and not with their number squared.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping

from attrs import evolve, frozen

from backend.tune.heuristics import HEURISTICS
from lang.middle import ir
from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess, written_arrays
from lang.middle.analysis.ranges import Range
from lang.middle.analysis.trip_counts import ASSUMED, TypicalSizes, estimate_trip_counts
from lang.middle.builder import IRBuilder, Substitution, fresh
from lang.middle.ir import Array, Body, Const, Kernel, Loop, Node, Operand, Place, Store, Value
from lang.middle.transforms.cleanup import cleanup
from lang.middle.transforms.replace_arrays import replace_arrays
from lang.middle.transforms.simplify import Simplifier
from lang.signature import Element, Role


@frozen
class Nest:
    """A region as a kernel. Scalars stand in for what it reads from outside, and its results are stored."""

    kernel: Kernel
    inputs: Mapping[Value, Value]  # each stand-in, and what it stands for
    outputs: Mapping[Array, Value]  # each one-element array, and the result that is stored to it


def height(loop: Loop) -> int:
    """Return 0 for an innermost loop, 1 for the loop around it, and so on."""
    return max((height(child) + 1 for child in ir.child_loops(loop.body)), default=0)


def jam_levels(kernel: Kernel, affine: AffineAnalysis) -> dict[Loop, int]:
    """Return how far out each loop is, as `height` does, but without the short outer loops of a sum.

    The lines of a convolution's window share no load, so it is the loops around them that are worth jamming.
    """
    levels: dict[Loop, int] = {}

    def level(loop: Loop, is_outermost: bool) -> int:
        children = ir.child_loops(loop.body)
        inner = max((level(child, False) for child in children), default=-1)
        if children and not is_outermost and _only_extends_a_sum(loop, affine):
            return inner
        levels[loop] = inner + 1
        return inner + 1

    for root in ir.child_loops(kernel.body):
        level(root, True)
    return levels


def _only_extends_a_sum(loop: Loop, affine: AffineAnalysis) -> bool:
    """Return whether a short loop carries a value, stores nothing, and loads no element twice."""
    if affine.ranges.max_trips(loop) > HEURISTICS.most_window_lines:
        return False
    for node in ir.walk(loop.body):
        if isinstance(node, Store):
            return False
        if isinstance(node, ir.Load) and loop.index not in affine.address(node.place).variables:
            return False
    return bool(loop.carried)


def can_unroll_inner_loops(loop: Loop) -> bool:
    """Return whether every loop within this one can be unrolled in full, and leave a short enough body."""
    return _fully_unrolled_size(loop) <= HEURISTICS.max_fully_unrolled


def find_nests(body: Body) -> Iterator[Loop]:
    """Yield the outermost loops that can be tuned as a whole."""
    for loop in ir.child_loops(body):
        if loop.info.is_remainder:
            continue
        if _suits_one_plan(loop) and not ir.has_fence(loop) and not ir.is_condition(loop):
            yield loop
        else:
            yield from find_nests(loop.body)


def find_regions(body: Body, loops: int, *, whole: bool = True) -> Iterator[Body]:
    """Yield each stretch of a body that runs from one loop over this many, outer ones first.

    Without `whole`, the body's only loop is left out, since it has been part of a region with nothing else.
    """
    positions = [position for position, node in enumerate(body) if isinstance(node, Loop)]
    for first, last in zip(positions, positions[loops - 1 :], strict=False):
        region = body[first : last + 1]
        if (whole or len(positions) > 1) and not any(isinstance(node, ir.Fence) for node in ir.walk(region)):
            yield region
    for loop in ir.child_loops(body):
        yield from find_regions(loop.body, loops, whole=ir.has_fence(loop))


def count_entries(kernel: Kernel, trips: Mapping[Loop, float]) -> dict[Loop, float]:
    """Return how often one call comes to each loop, given their trip counts."""
    entries = dict.fromkeys(trips, 1.0)
    for loop in ir.loops(kernel.body):
        for child in ir.child_loops(loop.body):
            entries[child] = entries[loop] * trips[loop]
    return entries


def work_shares(kernel: Kernel, sizes: TypicalSizes) -> dict[Loop, float]:
    """Return the fraction of all loops' operations that each loop runs, with those inside it."""
    work = operations_run(kernel, sizes)
    total = sum(work[loop] for loop in ir.child_loops(kernel.body))
    return {loop: operations / total for loop, operations in work.items()}


def operations_run(kernel: Kernel, sizes: TypicalSizes) -> dict[Loop, float]:
    """Return the operations that each loop runs in a call, with those inside it."""
    trips = estimate_trip_counts(kernel, sizes)
    trips = {loop: max(count, ASSUMED.unusual_share) for loop, count in trips.items()}
    entries = count_entries(kernel, trips)
    own = {loop: 1 + entries[loop] * trips[loop] * len(loop.body) for loop in trips}
    return {loop: sum(own[inner] for inner in ir.loops((loop,))) for loop in trips}


def extract_nest(region: Body, affine: AffineAnalysis) -> Nest:
    """Copy neighbouring nodes into a kernel of their own, with all that is known of the values they read."""
    kernel, span = affine.kernel, region[0].span
    build = IRBuilder(span, affine.ranges)
    new = Substitution()
    scalars = dict(kernel.scalars)
    inputs = {}
    for value in _live_ins(region, affine):
        if value in affine.definitions:
            build.copy([affine.definitions[value]], new)
        elif value in affine.nests:  # a load or a loop defines it, so it is not a parameter already
            stand_in = _add_scalar(scalars, fresh(value))
            inputs[stand_in] = value
            new[value] = _assume_range(build, stand_in, affine.ranges(value))
    build.copy(region, new)

    inside = set(ir.walk(region))
    outside = [node for node in ir.walk(kernel.body) if node not in inside]
    used_outside = {kernel.result}.union(*map(ir.operands, outside))
    results = [result for node in region for result in ir.results(node) if result in used_outside]
    live_outs = {result: new(result) for result in results}
    for place in _shared_locals(region, outside):  # reading one at an unknown place keeps its stores alive
        anywhere = _add_scalar(scalars, Value())
        live_outs[Value()] = build.load(evolve(place, subscripts=(anywhere,) * place.array.rank))
    outputs = {}
    for number, (result, final) in enumerate(live_outs.items()):
        array = Array(f"%{number}", Element.of(final.type), 1, Role.OUT, span, (1,))
        outputs[array] = result
        build.store(final, Place(array, (ZERO,), (ONE,)))

    arrays = (*kernel.arrays, *outputs)
    extracted = evolve(kernel, scalars=scalars, arrays=arrays, body=build.finish(), result=None)
    return Nest(extracted, inputs, outputs)


def splice_nests(kernel: Kernel, nests: Mapping[Body, Nest]) -> Kernel:
    """Return the kernel with each of these regions replaced by its nest, and with any new arrays."""
    if not nests:
        return kernel
    added: dict[Array, Array] = {}
    for nest in nests.values():
        for array in nest.kernel.arrays:
            if array not in nest.outputs and array not in kernel.arrays:
                # A nest knows only the arrays that it uses, so it may have taken another's name.
                name = ir.unused_name(array.name.rpartition("_")[0], kernel, added.values())
                added[array] = evolve(array, name=name)
    spliced = _Splicer(evolve(kernel, arrays=(*kernel.arrays, *added)), nests).run()
    return cleanup(replace_arrays(spliced, added))


def without_nests(kernel: Kernel, roots: Collection[Loop]) -> Kernel:
    """Return the code between these loops, with scalars for their results. It is for estimates only."""
    scalars = dict(kernel.scalars)
    for root in roots:
        for result in ir.results(root):
            _add_scalar(scalars, result)

    def hollow(body: Body) -> Body:
        return tuple(ir.map_bodies(node, hollow) for node in body if node not in roots)

    return evolve(kernel, scalars=scalars, body=hollow(kernel.body))


def _add_scalar(scalars: dict[str, Value], value: Value) -> Value:
    scalars[f"%{len(scalars)}"] = value
    return value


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


def _shared_locals(region: Body, outside: list[Node]) -> list[Place]:
    """Return a place in each local array that the region stores to and that the rest of the kernel uses."""
    used_outside = {node.place.array for node in outside if isinstance(node, MemoryAccess)}
    places = [accesses[0].place for accesses in written_arrays(ir.walk(region)).values()]
    return [place for place in places if place.array.role is Role.LOCAL and place.array in used_outside]


def _live_ins(region: Body, affine: AffineAnalysis) -> list[Value]:
    """Return what the region reads from outside and the arithmetic behind that, each after its operands."""
    own = {value for node in ir.walk(region) for value in (*ir.block_arguments(node), *ir.results(node))}
    found: set[Value] = set()
    pending = list(ir.all_operands(region))
    while pending:
        value = pending.pop()
        if isinstance(value, Value) and value not in found and value not in own:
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
    def __init__(self, kernel: Kernel, nests: Mapping[Body, Nest]) -> None:
        super().__init__(kernel)
        self.by_first_node = {region[0]: nest for region, nest in nests.items()}
        self.replaced = {node for region in nests for node in region}
        self.outputs: dict[Array, Value] = {}
        for nest in nests.values():
            self.outputs.update(nest.outputs)

    def visit(self, node: Node, new: Substitution) -> None:
        if nest := self.by_first_node.get(node):
            new.update((stand_in, new(value)) for stand_in, value in nest.inputs.items())
            self.copy(nest.kernel.body, new)
        elif isinstance(node, Store) and node.place.array in self.outputs:
            new[self.outputs[node.place.array]] = new(node.value)
        elif node not in self.replaced:
            super().visit(node, new)
