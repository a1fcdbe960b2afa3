"""Decides how each vector and matrix expression runs on a machine that has instructions for them.

What fits its share of a scratchpad is done whole, and named vectors stay there. Anything larger is streamed
through in short tiles. An operator that the matrix unit lacks is done row by row on the vector unit, and one
that the vector unit lacks in a scalar loop, through main memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from attrs import evolve

from backend.options import Options
from backend.vector.emitter import VectorEmitter, joiner
from backend.vector.tiles import cut, cut_window, in_tiles, matrix_side, product_name, window_row
from backend.vector.vector_patterns import MEMORY, VectorPatterns, VectorTerm
from lang.middle.algebra import ZERO
from lang.middle.ir import Operand
from lang.middle.lower.emitter import Emitter
from lang.middle.lower.tensors import Conditional, Map, Product, Splat, Tensor, Window, parts
from lang.middle.lower.vectors import VectorLowering
from lang.signature import Element
from lang.typed import Apply, For, Node, Slice, ValueType, VectorCall, children

# About how long one tile's transfer takes. Short tiles start computation early and keep schedules small,
# and at this length the latencies between them are still hidden.
TILE_CYCLES = 48
# A loop of a few trips is all prolog and epilog, so it is unrolled, up to this many operations.
FEW_TRIPS, FLAT_OPERATIONS = 4, 64


class VectorUnitLowering(VectorLowering):
    def __init__(
        self, build: Emitter, natives: VectorPatterns, shares: Mapping[int, int], options: Options
    ) -> None:
        super().__init__(build)
        self.natives, self.shares, self.options = natives, shares, options
        self.issuer = VectorEmitter(build, natives, shares)
        self._scalar = VectorLowering(build)

    def flattens(self, loop: For) -> bool:
        """Done here, and not by the unroller, so that each copy gets its own buffers."""
        return self.options.unroll is None and 0 < _flat_operations(loop) <= FLAT_OPERATIONS

    def copied(self, value: Tensor, name: str = "") -> Window:
        if len(value.type.shape) == 2 or not 0 < value.type.shape[0] <= self.shares[1]:
            return super().copied(value, name)
        return self.issuer.held(self._prepared(value), self.issuer.buffer(value.type, value.span, name))

    def fill(self, target: Window, value: Tensor, backward: bool) -> None:
        build, issuer, shape = self.build, self.issuer, value.type.shape
        if 0 in shape:
            return
        pad = self.natives.spaces.get(len(shape))
        stores = pad and (issuer.space(target) == pad or issuer.mover(MEMORY, pad, target))
        if len(shape) == 2 and not (stores and shape[1] <= self.shares[1] and self._whole_on_unit(value)):
            build.nest(
                shape[:1], lambda r: self.fill(window_row(build, target, r), self._row(value, r), False)
            )
        elif not stores:
            self._scalar.fill(target, self._in_memory(value), backward)
        else:
            self._stream(target, self._prepared(value), backward)

    def reduce(self, name: str, args: Sequence[Tensor]) -> Operand:
        span, kind = self.build.span, args[0].type
        whole = 0 < kind.shape[0] <= self.shares[1]
        if not (self.natives.combining(name, kind.is_float) and (whole or self._can_join(name, kind))):
            args = [self._in_memory(arg) for arg in args]
            self.build.span = span
            return self._scalar.reduce(name, args)
        args = [self._prepared(arg) for arg in args]
        return self.element(self.issuer.reduced(name, args, min(map(self._tile, args)), span), (ZERO,))

    def element(self, value: Tensor, indices: Sequence[Operand]) -> Operand:
        """The scalar core reads only main memory, so an element of a buffer goes there first."""
        if isinstance(value, Window) and self.issuer.space(value) != MEMORY:
            value, indices = self._in_memory(cut_window(self.build, value, 0, indices[0], 1)), (ZERO,)
        return super().element(value, indices)

    def _stream(self, target: Window, value: Tensor, backward: bool) -> None:
        build, issuer = self.build, self.issuer

        def tile(start: Operand, size: int) -> None:
            into, piece = cut_window(build, target, 0, start, size), cut(build, value, 0, start, size)
            if issuer.space(target) == MEMORY:
                issuer.move(into, issuer.held(piece))
            else:
                issuer.held(piece, into)

        build.span = value.span
        in_tiles(build, value.type.shape[0], self._tile(value), tile, backward)

    def _tile(self, value: Tensor) -> int:
        """How many elements of a vector, or rows of a matrix, to do at a time."""
        length, *rest = value.type.shape
        columns = math.prod(rest)
        tile = min(length, self.shares[1], self.shares[1 + len(rest)] // columns)
        if tile < length:
            tile = min(tile, self._short_run(value) // columns)
        for product in self._products(value) if not rest else ():
            side = matrix_side(product)
            inner = product.args[1 - side].type.shape[0]
            if tile * inner > self.shares[2]:
                # The columns that a vector by a matrix takes are short rows, each a transfer of its own.
                least = self._short_run(product.args[side]) // TILE_CYCLES if side else 1
                tile = min(tile, max(least, -(-self._short_run(product.args[side]) // inner)))
                tile = min(tile, self.shares[2] // inner or tile)
        return max(1, tile)

    def _short_run(self, value: Tensor) -> int:
        """The elements of its widest array that a transfer moves in `TILE_CYCLES`."""
        sizes = (
            part.row.array.element.size
            for part, aligned in parts(value)
            if isinstance(part, Window) and aligned
        )
        load = self.natives.move(self.natives.spaces[1], MEMORY, Element.I32, 1)
        assert load
        return max(TILE_CYCLES, TILE_CYCLES * load.instruction.rate // max(sizes, default=4))

    def _products(self, value: Tensor) -> list[Product]:
        return [part for part, aligned in parts(value) if aligned and isinstance(part, Product)]

    # What the units lack

    def _prepared(self, value: Tensor) -> Tensor:
        """The same value, with every part that has no instruction computed beforehand."""
        if len(value.type.shape) == 2:
            if self._whole_on_unit(value):
                return value
            return super().copied(value)
        if not self._on_unit(value):
            return self._scalar.copied(self._from_memory(value))
        return self._with_args(value, self._prepared)

    def _whole_on_unit(self, matrix: Tensor) -> bool:
        return 2 in self.natives.spaces and all(self._on_unit(part) for part, _ in parts(matrix))

    def _on_unit(self, value: Tensor) -> bool:
        """Whether there are instructions for its outermost operation."""
        if not value.type.shape:
            return True
        natives, pad = self.natives, self.natives.spaces[len(value.type.shape)]
        if isinstance(value, Window):
            return self.issuer.space(value) == pad or bool(self.issuer.mover(pad, MEMORY, value))
        if isinstance(value, Product):
            return self._multiplies(value)
        if isinstance(value, Conditional):
            return all(side.type.shape for side in value.args) or bool(natives.splat(pad))
        term = self.issuer.term(value, deep=False)
        return bool(natives.cover(term, pad) if isinstance(term, VectorTerm) else natives.splat(pad))

    def _multiplies(self, product: Product) -> bool:
        name = product_name(product)
        if not self.natives.combining(name, product.type.is_float) or name == "OP":
            return bool(self.natives.combining(name, product.type.is_float))
        matrix, inner = (
            product.args[matrix_side(product)],
            product.args[1 - matrix_side(product)].type.shape[0],
        )
        whole = inner <= min(self.shares.values())
        loads = not isinstance(matrix, Window) or self._on_unit(matrix)
        return inner > 0 and loads and (whole or self._can_join(name, product.type))

    def _can_join(self, name: str, kind: ValueType) -> bool:
        """Whether it may be done in chunks. Joining those of an `f32` sum would change its order."""
        half = Splat(ZERO, kind, self.build.span)
        vector = Conditional(ZERO, (half, half), kind, half.span)  # stands for any vector
        joins = self._on_unit(Map(joiner(name), (vector, vector), kind, half.span))
        return joins and kind.shape != (0,) and (self.options.fast_math or not kind.is_float)

    def _from_memory(self, value: Tensor) -> Tensor:
        """The outermost operation, on operands that the scalar core can read."""
        return self._with_args(value, self._in_memory)

    def _in_memory(self, value: Tensor) -> Tensor:
        if isinstance(value, Splat) or (isinstance(value, Window) and self.issuer.space(value) == MEMORY):
            return value
        return super().copied(value)

    def _row(self, matrix: Tensor, row: Operand) -> Tensor:
        if not matrix.type.shape:
            return matrix
        if isinstance(matrix, Window):
            return window_row(self.build, matrix, row)
        kind = ValueType(matrix.type.scalar, matrix.type.shape[1:])
        if isinstance(matrix, Product):
            factor = Splat(self.element(matrix.args[0], (row,)), ValueType(kind.scalar), matrix.span)
            return Map("*", (factor, matrix.args[1]), kind, matrix.span)
        return evolve(self._with_args(matrix, lambda arg: self._row(arg, row)), type=kind)

    def _with_args(self, value: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        """Changes each argument, under the condition that it is read."""
        if isinstance(value, Window | Splat):
            return value
        if isinstance(value, Map):
            return evolve(value, args=tuple(change(arg) for arg in value.args))
        if isinstance(value, Product):
            return evolve(value, args=(change(value.args[0]), change(value.args[1])))
        with self.build.under(value.condition):
            yes = change(value.args[0])
        with self.build.under(self.build.negated(value.condition)):
            return evolve(value, args=(yes, change(value.args[1])))


def _flat_operations(node: Node) -> float:
    """The vector and matrix operations with every loop unrolled; infinite if one is not to be."""
    inside = sum(_flat_operations(child) for child in children(node))
    if isinstance(node, For):
        short = node.indices is not None and len(node.indices) <= FEW_TRIPS and not node.unroll
        return len(node.indices or ()) * inside if short else math.inf
    return inside + (isinstance(node, Slice | Apply | VectorCall) and bool(node.type.shape))
