"""Emits the instructions for one tile of an expression, each result into a scratchpad buffer of its own.

Buffers have no addresses yet. Under a guard, an instruction's sizes are zero, so that it touches nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from attrs import evolve

from backend.vector.tiles import cut, in_tiles, matrix_side, product_name
from backend.vector.vector_patterns import MEMORY, Part, VectorPattern, VectorPatterns, VectorTerm
from isa.meaning import Extent, Ref
from lang.diagnostics import Span
from lang.middle.algebra import ZERO, constant_int
from lang.middle.decompose import decompose
from lang.middle.ir import Array, Const, Intrinsic, Operand, Region
from lang.middle.lower.emitter import Emitter, SubArray
from lang.middle.lower.tensors import Conditional, Map, Product, Splat, Tensor, Window
from lang.signature import Element, Role
from lang.typed import Shape, ValueType
from lang.types import literal_type


class VectorEmitter:
    def __init__(self, build: Emitter, natives: VectorPatterns, shares: Mapping[int, int]) -> None:
        """`shares` are the most elements that one vector, or one matrix, may take in its scratchpad."""
        self.build, self.natives, self.shares = build, natives, shares
        self.buffers: dict[Array, str] = {}  # with the scratchpad that each is in

    def buffer(self, kind: ValueType, span: Span, name: str = "") -> Window:
        shape = kind.shape or (1,)
        array = Array(
            name or ("vector", "matrix")[len(shape) - 1], Element.I32, len(shape), Role.LOCAL, span, shape
        )
        self.buffers[array] = self.natives.spaces[len(shape)]
        return Window(
            SubArray(array, tuple(map(Const, shape))),
            (ZERO,) * len(shape),
            ValueType(kind.scalar, shape),
            span,
        )

    def space(self, window: Window) -> str:
        return self.buffers.get(window.row.array, MEMORY)

    def term(self, value: Tensor, deep: bool = True) -> Part:
        """An element-wise expression in opcodes; unless `deep`, only its outermost operator."""
        if isinstance(value, Splat):
            return value.value
        if not isinstance(value, Map):
            return value

        def emit(opcode: str, *args: Part) -> Part:
            scalars = [arg for arg in args if isinstance(arg, Operand)]
            return self.build.op(opcode, *scalars) if len(scalars) == len(args) else VectorTerm(opcode, args)

        args = [self.term(arg) if deep or isinstance(arg, Splat) else arg for arg in value.args]
        whole = decompose(
            value.name, args, value.args[-1].type.is_float, emit, lambda n: Const(n, literal_type(n))
        )
        assert whole is not None
        return whole

    def held(self, value: Tensor, into: Window | None = None) -> Window:
        """The value in a buffer. Only the last instruction writes `into`, so the value may read it."""
        if isinstance(value, Window) and self.space(value) != MEMORY and not into:
            return value
        if isinstance(value, Map | Splat):
            return self._computed(self.term(value), value.type, value.span, into)
        name = value.row.array.name if isinstance(value, Window) else ""
        into = into or self.buffer(value.type, value.span, name)
        if isinstance(value, Window):
            self.move(into, value)
        elif isinstance(value, Conditional):
            for condition, side in zip(
                (value.condition, self.build.negated(value.condition)), value.args, strict=True
            ):
                with self.build.under(condition):
                    self.held(evolve(side, type=value.type) if isinstance(side, Splat) else side, into)
        else:
            self._product(value, into)
        return into

    def move(self, target: Window, source: Window) -> None:
        outer = target if self.space(target) == MEMORY else source
        native = self.mover(self.space(target), self.space(source), outer)
        assert native
        self._emit(native, target, [source], {}, outer.span)

    def mover(self, target: str, source: str, outer: Window) -> VectorPattern | None:
        return self.natives.move(target, source, outer.row.array.element, len(outer.starts))

    def reduced(self, name: str, args: Sequence[Tensor], chunk: int, span: Span) -> Window:
        """`VDOT`, `VSUM` or `VMAX`, as a vector of one element."""
        into = self.buffer(ValueType(args[0].type.scalar), span)

        def pieces(start: Operand, size: int) -> list[Tensor]:
            return [cut(self.build, arg, 0, start, size) for arg in args]

        self._accumulate(name, into, args[0].type.shape[0], chunk, pieces, span)
        return into

    def _product(self, value: Product, into: Window) -> None:
        name = product_name(value)
        if name == "OP":
            self._combine(name, into, value.args, value.span)
            return
        side = matrix_side(value)
        inner = value.args[1 - side].type.shape[0]

        def pieces(start: Operand, size: int) -> list[Tensor]:
            return [
                cut(self.build, arg, 1 - side if k == side else 0, start, size)
                for k, arg in enumerate(value.args)
            ]

        chunk = min(inner, self.shares[1], self.shares[2] // value.type.shape[0])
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
        """Joins the results for each chunk of the dimension that a product or reduction runs along."""

        def join(start: Operand, size: int) -> None:
            partial = self.buffer(into.type, span)
            self._combine(name, partial, pieces(self.build.op("add", start, Const(chunk)), size), span)
            self.held(Map(joiner(name), (into, partial), into.type, span), into)

        self._combine(name, into, pieces(ZERO, chunk), span)
        in_tiles(self.build, length - chunk, chunk, join)

    def _combine(self, name: str, into: Window, args: Sequence[Tensor], span: Span) -> None:
        native = self.natives.combining(name, into.type.is_float)
        assert native
        # The larger transfer goes first, so that the scalar core can set up the other meanwhile.
        order = sorted(range(len(args)), key=lambda k: -len(args[k].type.shape))
        held = {k: self.held(args[k]) for k in order}
        self._emit(native, into, [held[k] for k in range(len(args))], {}, span)

    def _computed(self, part: Part, kind: ValueType, span: Span, into: Window | None = None) -> Window:
        if isinstance(part, Tensor):
            return self.held(part, into)
        space = self.natives.spaces[len(kind.shape)]
        if isinstance(part, VectorTerm):
            cover = self.natives.cover(part, space)
            assert cover
            native, bindings = cover.native, cover.bindings
        else:
            splat = self.natives.splat(space)
            assert splat and isinstance(splat.effect.value, Ref)
            native, bindings = splat, {splat.effect.value.name: part}
        vectors = [source.address for source in native.effect.sources]
        sources = [self._computed(bindings[name], kind, span) for name in vectors]
        scalars = {name: x for name, x in bindings.items() if name not in vectors and isinstance(x, Operand)}
        into = into or self.buffer(kind, span)
        self._emit(native, into, sources, scalars, span)
        return into

    def _emit(
        self,
        native: VectorPattern,
        target: Window,
        sources: Sequence[Window],
        scalars: Mapping[str, Operand],
        span: Span,
    ) -> None:
        build, effect, instruction = self.build, native.effect, native.instruction
        build.span = span
        sizes: dict[str, int] = {}
        pitches: dict[str, Operand] = {}
        regions = []
        for extent, window in zip((effect.target, *effect.sources), (target, *sources), strict=True):
            shape, width = window.type.shape, window.row.sizes[-1]
            sizes.update(zip(extent.sizes, _sizes(extent, shape), strict=False))
            if extent.pitch:
                pitches[extent.pitch] = build.op("mul", width, Const(extent.unit))
            stride = constant_int(width) if len(shape) == 2 and shape[0] > 1 else 0
            length = None if stride is None else (shape[0] - 1) * stride + shape[-1]
            regions.append(Region(extent.address, window.row.at(*window.starts).place, length, extent.space))
        known = {name: constant_int(pitch) or 0 for name, pitch in pitches.items()}
        guarded = tuple(
            (name, build.op("select", build.guard, Const(size), ZERO)) for name, size in sizes.items()
        )
        build.emit(
            Intrinsic(
                opcode=native.opcode,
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


def joiner(name: str) -> str:
    """The operator that joins the results of a product or reduction over two chunks."""
    return "max" if name == "VMAX" else "+"


def _sizes(extent: Extent, shape: Shape) -> Shape:
    """An instruction with one size takes a whole matrix as so many elements."""
    return shape if len(extent.sizes) == len(shape) else (math.prod(shape),)
