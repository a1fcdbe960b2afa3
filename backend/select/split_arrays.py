"""Replaces each array that is spread over banks by its parts, which are then placed like any other array.

Part `j` of `k` holds every element whose position leaves the remainder `j`. An access whose remainder is
known, as it is once its loop is unrolled by `k`, goes straight to one part; this is the modulo unrolling of
Barua and others (1998). Any other access goes to every part, under guards of which one holds.
"""

from __future__ import annotations

import math
from functools import reduce

from attrs import evolve

from lang.middle import ir
from lang.middle.algebra import ONE, ZERO
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.analysis.dependence import MemoryAccess
from lang.middle.analysis.inequalities import Inequalities
from lang.middle.builder import IRBuilder, Substitution
from lang.middle.ir import Array, Const, Kernel, Load, Node, Operand, Place
from lang.middle.transforms.dead_code import eliminate_dead_code
from lang.signature import Part, Role


def split_arrays(kernel: Kernel) -> Kernel:
    """Return the kernel with the parts in place of each array that has several `ways`."""
    parts: dict[Array, list[Array]] = {}
    arrays: list[Array] = []
    for array in kernel.arrays:
        if array.ways == 1:
            arrays.append(array)
            continue
        for first in range(array.ways):
            arrays.append(_make_part(array, first, ir.unused_name(array.name, kernel, arrays)))
        parts[array] = arrays[-array.ways :]
    if not parts:
        return kernel
    split = _Splitter(AffineAnalysis(kernel), parts).rewrite(kernel)
    return eliminate_dead_code(evolve(split, arrays=tuple(arrays)))


def has_known_part(place: Place, ways: int, affine: AffineAnalysis) -> bool:
    """Return whether an access always goes to the same one of so many parts."""
    position = affine.address(place)
    is_aligned = all(coefficient % ways == 0 for _, coefficient in position.symbolic.terms)
    # Dividing each term divides the sum only if that does not wrap.
    return is_aligned and Inequalities(affine).fits(position)


def _make_part(whole: Array, first: int, name: str) -> Array:
    part = Part(whole.name, first, whole.ways)
    shape = None if whole.shape is None else (part.length(math.prod(whole.shape)),)
    data = None if whole.data is None else whole.data[part.positions]
    is_parameter = whole.role not in (Role.TABLE, Role.LOCAL)
    return evolve(
        whole, name=name, rank=1, shape=shape, data=data, ways=1, part=part if is_parameter else None
    )


class _Splitter(IRBuilder):
    def __init__(self, affine: AffineAnalysis, parts: dict[Array, list[Array]]) -> None:
        super().__init__(affine.kernel.span, affine.ranges)
        self.affine = affine
        self.parts = parts

    def visit(self, node: Node, new: Substitution) -> None:
        if not isinstance(node, MemoryAccess) or node.place.array not in self.parts:
            super().visit(node, new)
            return
        targets = self._targets(node, new)
        if isinstance(node, Load):
            value = self.load(*targets[0], node.result.name)
            for place, guard in targets[1:]:
                value = self.op("select", guard or ONE, self.load(place, guard, node.result.name), value)
            new[node.result] = value
        else:
            for place, guard in targets:
                self.store(new(node.value), place, guard)

    def _targets(self, access: MemoryAccess, new: Substitution) -> list[tuple[Place, Operand | None]]:
        """Return each place that the access may reach, with the guard under which it does."""
        parts = self.parts[access.place.array]
        ways, shift = len(parts), Const(len(parts).bit_length() - 1)
        position = self.affine.address(access.place)
        total = reduce(lambda a, b: self.op("mul", a, b), map(new, access.place.sizes))
        guard = new.optional(access.guard)

        def place(first: int, index: Operand) -> Place:
            size = self.op("sar", self.op("add", total, Const(ways - 1 - first)), shift)
            return Place(parts[first], (index,), (size,))

        if has_known_part(access.place, ways, self.affine):
            index = Polynomial.sum((factors, coefficient // ways) for factors, coefficient in position.terms)
            return [(place(position.offset % ways, index.build(self, new)), guard)]
        whole = position.build(self, new)
        row, remainder = self.op("sar", whole, shift), self.op("and", whole, Const(ways - 1))
        targets: list[tuple[Place, Operand | None]] = []
        for first in range(ways):
            is_here = self.op("eq", remainder, Const(first))
            if is_here != ZERO:
                targets.append(
                    (place(first, row), self.op("select", guard, is_here, ZERO) if guard else is_here)
                )
        return targets
