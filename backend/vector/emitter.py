"""Emits the instructions for one tile of an expression, each result into a scratchpad buffer of its own.

Buffers have no addresses yet. Under a guard, an instruction's sizes are zero, so that it touches nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from attrs import evolve

from backend.vector.tiles import MATRIX, VECTOR, cut, for_each_tile, matrix_side, product_name
from backend.vector.vector_patterns import MEMORY, TermOperand, VectorPattern, VectorPatternTable, VectorTerm
from isa.meaning import Extent, Ref
from lang.diagnostics import Span
from lang.middle.algebra import ZERO, constant_int
from lang.middle.decompose import decompose
from lang.middle.ir import Array, Const, Intrinsic, Operand, Region
from lang.middle.lower.emitter import Emitter, SubArray
from lang.middle.lower.tensors import Conditional, Elementwise, Product, Splat, Tensor, Window
from lang.signature import Element, Role
from lang.typed import Shape, ValueType


class VectorEmitter:
    """Turns tensors that fit the tile limits into intrinsics, and keeps track of their buffers."""

    def __init__(self, build: Emitter, patterns: VectorPatternTable, tile_limits: Mapping[int, int]) -> None:
        self.build = build
        self.patterns = patterns
        self.tile_limits = tile_limits
        self.buffers: dict[Array, str] = {}  # with the scratchpad that each is in

    def new_buffer(self, value_type: ValueType, span: Span, name: str = "") -> Window:
        """Return a new buffer in the scratchpad for its rank. A scalar takes a vector of one element."""
        shape = value_type.shape or (1,)
        name = name or ("matrix" if len(shape) == MATRIX else "vector")
        array = Array(name, Element.I32, len(shape), Role.LOCAL, span, shape)
        self.buffers[array] = self.patterns.scratchpads[len(shape)]
        whole = SubArray(array, tuple(map(Const, shape)))
        return Window(whole, (ZERO,) * len(shape), ValueType(value_type.scalar, shape), span)

    def space(self, window: Window) -> str:
        """Return the scratchpad that the window lies in, or `MEMORY`."""
        return self.buffers.get(window.row.array, MEMORY)

    def to_term(self, value: Tensor, deep: bool = True) -> TermOperand:
        """Return an element-wise expression in opcodes; unless `deep`, only its outermost operator."""
        if isinstance(value, Splat):
            return value.value
        if not isinstance(value, Elementwise):
            return value

        def emit(opcode: str, *args: TermOperand) -> TermOperand:
            scalars = [arg for arg in args if isinstance(arg, Operand)]
            return self.build.op(opcode, *scalars) if len(scalars) == len(args) else VectorTerm(opcode, args)

        args = [self.to_term(arg) if deep or isinstance(arg, Splat) else arg for arg in value.args]
        scalar = value.args[-1].type.scalar
        whole = decompose(value.name, args, scalar, emit, lambda number: Const(number, scalar))
        assert whole is not None
        return whole

    def to_buffer(self, value: Tensor, into: Window | None = None) -> Window:
        """Compute the value into a buffer. Only the last step writes `into`, so the value may read it."""
        if isinstance(value, Window) and self.space(value) != MEMORY and not into:
            return value
        if isinstance(value, Elementwise | Splat):
            return self.emit_term(self.to_term(value), value.type, value.span, into)
        name = value.row.array.name if isinstance(value, Window) else ""
        into = into or self.new_buffer(value.type, value.span, name)
        if isinstance(value, Window):
            self.emit_move(into, value)
        elif isinstance(value, Conditional):
            conditions = (value.condition, self.build.negate(value.condition))
            for condition, side in zip(conditions, value.args, strict=True):
                with self.build.guarded_by(condition):
                    self.to_buffer(evolve(side, type=value.type) if isinstance(side, Splat) else side, into)
        else:
            self._emit_product(value, into)
        return into

    def emit_move(self, target: Window, source: Window) -> None:
        """Copy a window to another, of which at most one lies in main memory."""
        in_memory = target if self.space(target) == MEMORY else source
        pattern = self.find_move(self.space(target), self.space(source), in_memory)
        assert pattern
        self._emit(pattern, target, [source], {}, in_memory.span)

    def find_move(self, target: str, source: str, in_memory: Window) -> VectorPattern | None:
        """Return an instruction that copies between two spaces with the element and rank of `in_memory`."""
        return self.patterns.find_move(target, source, in_memory.row.array.element, len(in_memory.type.shape))

    def emit_reduction(self, name: str, args: Sequence[Tensor], chunk: int, span: Span) -> Window:
        """Compute `VDOT`, `VSUM` or `VMAX`, `chunk` elements at a time, into a vector of one element."""
        into = self.new_buffer(ValueType(args[0].type.scalar), span)

        def pieces(start: Operand, size: int) -> list[Tensor]:
            return [cut(self.build, arg, 0, start, size) for arg in args]

        self._accumulate(name, into, args[0].type.shape[0], chunk, pieces, span)
        return into

    def _emit_product(self, value: Product, into: Window) -> None:
        name = product_name(value)
        if name == "OP":
            self.emit_vector_call(name, into, value.args, value.span)
            return
        side = matrix_side(value)
        inner = value.args[1 - side].type.shape[0]

        def pieces(start: Operand, size: int) -> list[Tensor]:
            # Both factors are cut along the dimension that is summed over.
            first, second = value.args
            return [cut(self.build, first, 1 - side, start, size), cut(self.build, second, 0, start, size)]

        chunk = min(inner, self.tile_limits[VECTOR], self.tile_limits[MATRIX] // value.type.shape[0])
        self._accumulate(name, into, inner, chunk, pieces, value.span)

    def _accumulate(
        self,
        name: str,
        into: Window,
        length: int,
        chunk: int,
        pieces: Callable[[Operand, int], list[Tensor]],
        span: Span,
    ) -> None:
        """Compute a product or reduction in chunks of the dimension that it runs along, and join them."""

        def join(start: Operand, size: int) -> None:
            partial = self.new_buffer(into.type, span)
            chunks = pieces(self.build.op("add", start, Const(chunk)), size)
            self.emit_vector_call(name, partial, chunks, span)
            self.to_buffer(Elementwise(join_operator(name), (into, partial), into.type, span), into)

        self.emit_vector_call(name, into, pieces(ZERO, chunk), span)
        for_each_tile(self.build, length - chunk, chunk, join)

    def emit_vector_call(self, name: str, into: Window, args: Sequence[Tensor], span: Span) -> None:
        pattern = self.patterns.find_vector_call(name, into.type.scalar)
        assert pattern
        # The larger transfer goes first, so that the scalar core can set up the other meanwhile.
        order = sorted(range(len(args)), key=lambda k: -len(args[k].type.shape))
        buffers = {k: self.to_buffer(args[k]) for k in order}
        self._emit(pattern, into, [buffers[k] for k in range(len(args))], {}, span)

    def emit_term(
        self, part: TermOperand, value_type: ValueType, span: Span, into: Window | None = None
    ) -> Window:
        """Emit the cheapest cover of a term, operands first, and return the buffer with its result."""
        if isinstance(part, Tensor):
            return self.to_buffer(part, into)
        space = self.patterns.scratchpads[len(value_type.shape)]
        if isinstance(part, VectorTerm):
            cover = self.patterns.cover(part, space)
            assert cover
            pattern, bindings = cover.pattern, cover.bindings
        else:
            splat = self.patterns.find_splat(space)
            assert splat and isinstance(splat.effect.value, Ref)
            pattern, bindings = splat, {splat.effect.value.name: part}
        vectors = [source.address for source in pattern.effect.sources]
        sources = [self.emit_term(bindings[name], value_type, span) for name in vectors]
        scalars = {name: x for name, x in bindings.items() if name not in vectors and isinstance(x, Operand)}
        used = next((source.used for source in sources if source.used), None)
        into = into or evolve(self.new_buffer(value_type, span), used=used)
        self._emit(pattern, into, sources, scalars, span)
        return into

    def _emit(
        self,
        pattern: VectorPattern,
        target: Window,
        sources: Sequence[Window],
        scalars: Mapping[str, Operand],
        span: Span,
    ) -> None:
        """Emit one instruction as an intrinsic, with the regions that it reads and writes."""
        build = self.build
        effect, instruction = pattern.effect, pattern.instruction
        build.span = span
        sizes: dict[str, int] = {}
        used: dict[str, Operand] = {}
        pitches: dict[str, Operand] = {}
        regions = []
        for extent, window in zip((effect.target, *effect.sources), (target, *sources), strict=True):
            shape = window.type.shape
            width = window.pitch or window.row.sizes[-1]
            used.update(zip(extent.sizes, window.used or (), strict=False))
            sizes.update(zip(extent.sizes, _size_operands(extent, shape), strict=False))
            if extent.pitch:
                pitches[extent.pitch] = build.op("mul", width, Const(extent.unit))
            stride = constant_int(width) if len(shape) == MATRIX and shape[0] > 1 else 0
            length = None if stride is None else (shape[0] - 1) * stride + shape[-1]
            regions.append(Region(extent.address, window.row.at(*window.starts).place, length, extent.space))
        known = {name: constant_int(pitch) or 0 for name, pitch in pitches.items()}
        guarded = tuple(
            (name, build.op("select", build.guard, used.get(name, Const(size)), ZERO))
            for name, size in sizes.items()
        )
        build.emit(
            Intrinsic(
                opcode=pattern.opcode,
                mnemonic=instruction.mnemonic,
                writes=regions[0],
                reads=tuple(regions[1:]),
                sizes=guarded,
                scalars=tuple({**scalars, **pitches}.items()),
                unit=instruction.busy_unit,
                busy=instruction.busy_cycles(sizes | known),
                latency=instruction.latency,
                span=span,
            )
        )


def join_operator(name: str) -> str:
    """Return the operator that joins the results of a product or reduction over two chunks."""
    return "max" if name == "VMAX" else "+"


def _size_operands(extent: Extent, shape: Shape) -> Shape:
    """Return the sizes to give the instruction. One with a single size takes a matrix as a flat run."""
    return shape if len(extent.sizes) == len(shape) else (math.prod(shape),)
