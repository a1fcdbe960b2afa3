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
from backend.vector import tiles
from backend.vector.emitter import VectorEmitter, join_operator
from backend.vector.tiles import MATRIX, VECTOR
from backend.vector.vector_patterns import MEMORY, VectorPatternTable, VectorTerm
from lang.middle.algebra import ZERO
from lang.middle.ir import Operand
from lang.middle.lower.emitter import Emitter
from lang.middle.lower.tensors import Conditional, Elementwise, Product, Splat, Tensor, Window, subtensors
from lang.middle.lower.vectors import VectorLowering
from lang.signature import Element
from lang.typed import Apply, For, Node, Slice, ValueType, VectorCall, children

# About how long one tile's transfer takes. Short tiles start computation early and keep schedules small,
# and at this length the latencies between them are still hidden.
TILE_CYCLES = 48
# A loop of a few trips is all prolog and epilog, so it is unrolled, up to this many operations.
MAX_UNROLLED_TRIPS = 4
MAX_UNROLLED_OPERATIONS = 64


class VectorUnitLowering(VectorLowering):
    """Lowers vectors and matrices to intrinsics where the machine can, and to scalar loops elsewhere."""

    works_by_element = False

    def __init__(
        self, build: Emitter, patterns: VectorPatternTable, tile_limits: Mapping[int, int], options: Options
    ) -> None:
        super().__init__(build)
        self.patterns = patterns
        self.tile_limits = tile_limits
        self.options = options
        self.emitter = VectorEmitter(build, patterns, tile_limits)
        self._scalar = VectorLowering(build)

    def should_unroll(self, loop: For) -> bool:
        """Unroll a short loop here, and not in the unroller, so that each copy gets its own buffers."""
        return self.options.unroll is None and 0 < _unrolled_operations(loop) <= MAX_UNROLLED_OPERATIONS

    def materialise(self, value: Tensor, name: str = "") -> Window:
        if len(value.type.shape) == MATRIX or not 0 < value.type.shape[0] <= self.tile_limits[VECTOR]:
            return super().materialise(value, name)
        legal = self._legalise(value)
        return self.emitter.to_buffer(legal, self.emitter.new_buffer(value.type, value.span, name))

    def fill(self, target: Window, value: Tensor, backward: bool) -> None:
        shape = value.type.shape
        if 0 in shape:
            return

        def fill_row(row: Operand) -> None:
            self.fill(tiles.window_row(self.build, target, row), self._row(value, row), backward=False)

        can_store = self._can_store(target, len(shape))
        if len(shape) == MATRIX:
            row_fits = shape[1] <= self.tile_limits[VECTOR]
            if not (can_store and row_fits and self._is_wholly_legal(value)):
                self.build.nest(shape[:1], fill_row)
                return
        if can_store:
            self._stream(target, self._legalise(value), backward)
        else:
            self._scalar.fill(target, self._to_memory(value), backward)

    def map_elements(
        self, args: Sequence[Tensor], result: ValueType, emit: Callable[[Sequence[Operand]], Operand]
    ) -> Window:
        span = self.build.span
        args = [self._to_memory(arg) for arg in args]
        self.build.span = span
        return self._scalar.map_elements(args, result, emit)

    def _can_store(self, target: Window, rank: int) -> bool:
        """Return whether a result of this rank can get from its scratchpad to the target."""
        scratchpad = self.patterns.scratchpads.get(rank)
        if scratchpad is None:
            return False
        in_place = self.emitter.space(target) == scratchpad
        return in_place or bool(self.emitter.find_move(MEMORY, scratchpad, target))

    def reduce(self, name: str, args: Sequence[Tensor]) -> Operand:
        span = self.build.span
        value_type = args[0].type
        whole = 0 < value_type.shape[0] <= self.tile_limits[VECTOR]
        if not (
            self.patterns.find_vector_call(name, value_type.scalar)
            and (whole or self._can_chunk(name, value_type))
        ):
            args = [self._to_memory(arg) for arg in args]
            self.build.span = span
            return self._scalar.reduce(name, args)
        args = [self._legalise(arg) for arg in args]
        result = self.emitter.emit_reduction(name, args, min(map(self._tile_size, args)), span)
        return self.element(result, (ZERO,))

    def element(self, value: Tensor, indices: Sequence[Operand]) -> Operand:
        """Read one element. The scalar core reads only main memory, so one of a buffer goes there first."""
        if isinstance(value, Window) and self.emitter.space(value) != MEMORY:
            value = self._to_memory(tiles.cut_window(self.build, value, 0, indices[0], 1))
            indices = (ZERO,)
        return super().element(value, indices)

    def _stream(self, target: Window, value: Tensor, backward: bool) -> None:
        """Compute the value into the target, a tile at a time."""
        build, emitter = self.build, self.emitter

        def tile(start: Operand, size: int) -> None:
            into = tiles.cut_window(build, target, 0, start, size)
            piece = tiles.cut(build, value, 0, start, size)
            if emitter.space(target) == MEMORY:
                emitter.emit_move(into, emitter.to_buffer(piece))
            else:
                emitter.to_buffer(piece, into)

        build.span = value.span
        tiles.for_each_tile(build, value.type.shape[0], self._tile_size(value), tile, backward)

    def _tile_size(self, value: Tensor) -> int:
        """Return how many elements of a vector, or rows of a matrix, to do at a time."""
        shape = value.type.shape
        columns = math.prod(shape[1:])
        tile = min(shape[0], self.tile_limits[VECTOR], self.tile_limits[len(shape)] // columns)
        if tile < shape[0]:  # it must be streamed, and short tiles stream best
            tile = min(tile, self._elements_per_transfer(value) // columns)
        if len(shape) == VECTOR:
            for part, aligned in subtensors(value):
                if aligned and isinstance(part, Product):
                    tile = self._limit_by_matrix(tile, part)
        return max(1, tile)

    def _limit_by_matrix(self, tile: int, product: Product) -> int:
        """Shorten a tile of a product's result if the part of the matrix that it needs would not fit."""
        side = tiles.matrix_side(product)
        inner = product.args[1 - side].type.shape[0]
        if tile * inner <= self.tile_limits[MATRIX]:
            return tile
        per_transfer = self._elements_per_transfer(product.args[side])
        # The columns that a vector by a matrix takes are short rows, each a transfer of its own.
        least = per_transfer // TILE_CYCLES if side == 1 else 1
        tile = min(tile, max(least, math.ceil(per_transfer / inner)))
        fitting = self.tile_limits[MATRIX] // inner
        return min(tile, fitting) if fitting else tile

    def _elements_per_transfer(self, value: Tensor) -> int:
        """Return how many elements of the value's widest array a transfer moves in `TILE_CYCLES`."""
        windows = [part for part, aligned in subtensors(value) if isinstance(part, Window) and aligned]
        widest = max((window.row.array.element.size for window in windows), default=Element.I32.size)
        load = self.patterns.find_move(self.patterns.scratchpads[VECTOR], MEMORY, Element.I32, VECTOR)
        assert load
        return max(TILE_CYCLES, TILE_CYCLES * load.instruction.rate // widest)

    # Legalisation: working round what the units lack

    def _legalise(self, value: Tensor) -> Tensor:
        """Return the same value, with every part that has no instruction computed beforehand."""
        if len(value.type.shape) == MATRIX:
            if self._is_wholly_legal(value):
                return value
            return super().materialise(value)
        if not self._is_legal(value):
            return self._scalar.materialise(self._map_args(value, self._to_memory))
        return self._map_args(value, self._legalise)

    def _is_wholly_legal(self, matrix: Tensor) -> bool:
        has_matrices = MATRIX in self.patterns.scratchpads
        return has_matrices and all(self._is_legal(part) for part, _ in subtensors(matrix))

    def _is_legal(self, value: Tensor) -> bool:
        """Return whether there are instructions for the value's outermost operation."""
        if not value.type.shape:
            return True
        patterns = self.patterns
        scratchpad = self.patterns.scratchpads[len(value.type.shape)]
        if isinstance(value, Window):
            in_place = self.emitter.space(value) == scratchpad
            return in_place or bool(self.emitter.find_move(scratchpad, MEMORY, value))
        if isinstance(value, Product):
            return self._is_legal_product(value)
        if isinstance(value, Conditional):
            return all(side.type.shape for side in value.args) or bool(patterns.find_splat(scratchpad))
        term = self.emitter.to_term(value, deep=False)
        if isinstance(term, VectorTerm):
            return bool(patterns.cover(term, scratchpad))
        return bool(patterns.find_splat(scratchpad))

    def _is_legal_product(self, product: Product) -> bool:
        name = tiles.product_name(product)
        if not self.patterns.find_vector_call(name, product.type.scalar):
            return False
        if name == "OP":
            return True
        side = tiles.matrix_side(product)
        matrix = product.args[side]
        inner = product.args[1 - side].type.shape[0]
        fits = inner <= min(self.tile_limits.values())
        loads = not isinstance(matrix, Window) or self._is_legal(matrix)
        return inner > 0 and loads and (fits or self._can_chunk(name, product.type))

    def _can_chunk(self, name: str, value_type: ValueType) -> bool:
        """Return whether a reduction may be done in chunks, which changes the order of an `f32` sum."""
        half = Splat(ZERO, value_type, self.build.span)
        vector = Conditional(ZERO, (half, half), value_type, half.span)  # stands for any vector
        joins = self._is_legal(Elementwise(join_operator(name), (vector, vector), value_type, half.span))
        return joins and value_type.shape != (0,) and (self.options.fast_math or not value_type.is_float)

    def _to_memory(self, value: Tensor) -> Tensor:
        """Return the value in a form that the scalar core can read."""
        if isinstance(value, Splat) or (isinstance(value, Window) and self.emitter.space(value) == MEMORY):
            return value
        return super().materialise(value)

    def _row(self, matrix: Tensor, row: Operand) -> Tensor:
        """Return the vector expression for one row of a matrix expression."""
        if not matrix.type.shape:
            return matrix
        if isinstance(matrix, Window):
            return tiles.window_row(self.build, matrix, row)
        value_type = ValueType(matrix.type.scalar, matrix.type.shape[1:])
        if isinstance(matrix, Product):
            factor = Splat(self.element(matrix.args[0], (row,)), ValueType(value_type.scalar), matrix.span)
            return Elementwise("*", (factor, matrix.args[1]), value_type, matrix.span)
        return evolve(self._map_args(matrix, lambda arg: self._row(arg, row)), type=value_type)

    def _map_args(self, value: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the value with each argument changed, under the condition that it is read."""
        if isinstance(value, Window | Splat):
            return value
        if isinstance(value, Elementwise):
            return evolve(value, args=tuple(change(arg) for arg in value.args))
        if isinstance(value, Product):
            return evolve(value, args=(change(value.args[0]), change(value.args[1])))
        return evolve(value, args=self.build.both_sides(value.condition, value.args, change))


def _unrolled_operations(node: Node) -> float:
    """Count the vector and matrix operations with every loop unrolled; infinity if one must stay a loop."""
    inside = sum(_unrolled_operations(child) for child in children(node))
    if isinstance(node, For):
        indices = node.indices
        if indices is None or len(indices) > MAX_UNROLLED_TRIPS or node.unroll:
            return math.inf
        return len(indices) * inside
    if isinstance(node, Slice | Apply | VectorCall) and node.type.shape:
        return inside + 1
    return inside
