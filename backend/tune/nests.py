"""Cuts a kernel into nests that can be tuned one at a time, and puts the tuned ones back.

A nest is tried out as a small kernel of its own, so the cost of tuning grows with the size of each nest
and not with their number squared.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from attrs import evolve, frozen

from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import MemoryAccess, written_arrays
from lang.middle.analysis.ranges import Range
from lang.middle.builder import IRBuilder, Substitution, fresh
from lang.middle.ir import (
    Array,
    Body,
    Const,
    Kernel,
    Loop,
    Node,
    Operand,
    Place,
    Store,
    Value,
    has_fence,
    operands,
    results,
    walk,
)
from lang.middle.optimise import cleanup
from lang.middle.transforms.simplify import Simplifier
from lang.signature import Element, Role
from lang.types import I32

MOST_FLATTENED = 400  # operations in a body whose inner loops have been unrolled in full


@frozen
class Nest:
    """A loop as a kernel. Scalars stand in for what it reads from outside, and its results are stored."""

    kernel: Kernel
    inputs: Mapping[Value, Value]  # each stand-in, and what it stands for
    outputs: Mapping[Array, Value]


def children(loop: Loop) -> list[Loop]:
    return [node for node in loop.body if isinstance(node, Loop)]


def height(loop: Loop) -> int:
    """0 for an innermost loop, 1 for the loop around it, and so on."""
    return max((height(child) + 1 for child in children(loop)), default=0)


def flat_size(loop: Loop) -> float:
    """The operations in its body with every inner loop unrolled in full; infinite where one cannot be."""
    counts = (
        (constant_int(child.count) if child.info.requested_unroll is None else None, child)
        for child in children(loop)
    )
    return len(loop.body) + sum((count or float("inf")) * flat_size(child) for count, child in counts)


def roots(body: Body) -> Iterator[Loop]:
    """The outermost loops that one plan can describe: a chain of loops, or a loop over a few short ones."""
    for loop in (node for node in body if isinstance(node, Loop) and not node.info.is_remainder):
        if _one_plan(loop) and not has_fence(loop):
            yield loop
        else:
            yield from roots(loop.body)


def isolated(root: Loop, affine: AffineAnalysis) -> Nest:
    kernel, new = affine.kernel, Substitution()
    build = IRBuilder(root.span, affine.ranges)
    inputs, scalars = {}, dict(kernel.scalars)
    for value in _sources(root, affine):
        if value in affine.definitions:
            build.copy([affine.definitions[value]], new)
        elif value in affine.nests:
            stand_in = scalars[f"%{len(scalars)}"] = fresh(value)
            inputs[stand_in] = value
            new[value] = _confined(build, stand_in, affine.ranges(value))
    build.copy([root], new)
    shown = {result: new(result) for result in results(root)}
    for place in _shared_locals(root, kernel):  # reading one at an unknown place keeps its stores alive
        anywhere = scalars[f"%{len(scalars)}"] = Value()
        shown[Value()] = build.load(evolve(place, subscripts=(anywhere,) * place.array.rank))
    outputs = {}
    for number, (result, final) in enumerate(shown.items()):
        array = Array(f"%{number}", Element.of(final.type), 1, Role.OUT, root.span, (1,))
        outputs[array] = result
        build.store(final, Place(array, (ZERO,), (ONE,)))
    arrays = (*kernel.arrays, *outputs)
    alone = evolve(kernel, scalars=scalars, arrays=arrays, body=build.finish(), result=None)
    return Nest(alone, inputs, outputs)


def spliced(kernel: Kernel, tuned: Mapping[Loop, Nest]) -> Kernel:
    return cleanup(_Splicer(kernel, tuned).run()) if tuned else kernel


def _one_plan(loop: Loop) -> bool:
    inner = children(loop)
    return (len(inner) <= 1 and all(map(_one_plan, inner))) or flat_size(loop) <= MOST_FLATTENED


def _shared_locals(root: Loop, kernel: Kernel) -> list[Place]:
    """A place in each local array that the loop stores to and that the rest of the kernel uses."""
    inside = list(walk(root.body))
    outside = {
        node.place.array
        for node in set(walk(kernel.body)).difference(inside)
        if isinstance(node, MemoryAccess)
    }
    written = written_arrays(inside).items()
    return [accesses[0].place for array, accesses in written if array.role is Role.LOCAL and array in outside]


def _sources(root: Loop, affine: AffineAnalysis) -> list[Value]:
    """What the loop reads from outside and the arithmetic behind that, each after its own operands."""
    found: set[Value] = set()
    pending = [operand for node in walk((root,)) for operand in operands(node)]
    while pending:
        value = pending.pop()
        if isinstance(value, Value) and value not in found and not affine.varies(value, root):
            found.add(value)
            pending += affine.definitions[value].args if value in affine.definitions else ()
    defined = [value for value in affine.definitions if value in found]
    return [*sorted(found.difference(defined), key=lambda value: value.serial), *defined]


def _confined(build: IRBuilder, value: Value, known: Range) -> Operand:
    """The value, through operations that show its range here and fold away once it is back in place."""
    if value.type is not I32:
        return value
    clamped = build.op("min", build.op("max", value, Const(known.low)), Const(known.high))
    return build.op("and", clamped, Const(-1 << min(known.zeros, 31)))


class _Splicer(Simplifier):
    def __init__(self, kernel: Kernel, tuned: Mapping[Loop, Nest]) -> None:
        super().__init__(kernel)
        self.tuned = tuned
        self.outputs = {array: value for nest in tuned.values() for array, value in nest.outputs.items()}

    def visit(self, node: Node, new: Substitution) -> None:
        if isinstance(node, Loop) and node in self.tuned:
            nest = self.tuned[node]
            new.update((stand_in, new(value)) for stand_in, value in nest.inputs.items())
            self.copy(nest.kernel.body, new)
        elif isinstance(node, Store) and node.place.array in self.outputs:
            new[self.outputs[node.place.array]] = new(node.value)
        else:
            super().visit(node, new)
