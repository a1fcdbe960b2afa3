"""Copies and fills: `memcpy`, `memmove`, `memset`, and the assignment of structs.

Each becomes a loop over whole elements wherever the sizes and offsets show that it covers whole elements.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from lang.c import ctype
from lang.c.ctype import Arithmetic, CType, Record, refusal
from lang.c.polynomial import Polynomial
from lang.c.translate.arithmetic import resize
from lang.c.translate.memory import Memory
from lang.c.translate.regions import NULL, Pointer, Region
from lang.c.tree import ZERO, Const, Expr, For, If, Var
from lang.types import I32

_MOST_WRITTEN_OUT = 4  # elements that are copied without a loop

Source = Pointer | Expr  # where to copy from, or the byte to fill with


class Copier:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._build = memory, memory.build

    def copy_object(self, target: Pointer, source: Source, own: CType, size: int | None = None) -> None:
        """Copy or fill an object of a known type, or only the first `size` bytes of a struct."""
        memory = self._memory
        if isinstance(own, ctype.Array):
            each = ctype.constant_size(own.element) or 0
            count = Polynomial.of(own.length if isinstance(own.length, int) else 0)
            self._copy_elements(target, source, own.element, each, count)
        elif isinstance(own, Record) and own.is_union:
            self.copy_bytes(target, source, Polynomial.of(own.size))
        elif isinstance(own, Record):
            for field in own.fields:
                end = field.offset + (ctype.constant_size(field.type) or 0)
                if size is not None and field.offset >= size:
                    break
                part = memory.member(source, own, field) if isinstance(source, Pointer) else source
                if size is not None and end > size:
                    self.copy_bytes(
                        memory.member(target, own, field), part, Polynomial.of(size - field.offset)
                    )
                else:
                    self.copy_object(memory.member(target, own, field), part, field.type)
        else:
            self._copy_scalar(target, source, own)

    def _copy_scalar(self, target: Pointer, source: Source, own: CType) -> None:
        memory, build = self._memory, self._build
        if isinstance(own, ctype.Unsupported):
            raise own.refusal(build.span)
        if isinstance(source, Pointer):
            if isinstance(own, Arithmetic):
                memory.store(target, own, memory.load(source, own))
            else:
                memory.store_pointer(target, memory.load_pointer(source))
        elif isinstance(own, Arithmetic) and not own.is_float:
            ones = Const(own.held_as.wrap(own.storage.mask // 0xFF), own.held_as)
            pattern = build.op("*", resize(build, source, ctype.BYTE, ctype.promoted(own)), ones)
            memory.store(target, own, resize(build, pattern, ctype.promoted(own), own))
        elif source != ZERO:
            construct = "filling a `float` or a pointer with a byte other than zero"
            raise refusal(construct, build.span, "store the value in a loop")
        elif isinstance(own, Arithmetic):
            memory.store(target, own, Const(0.0, own.held_as))
        else:
            memory.store_pointer(target, NULL)

    def copy_bytes(
        self, target: Pointer, source: Source, size: Polynomial, may_overlap: bool = False
    ) -> None:
        """Copy or fill a number of bytes."""

        def into(one: Pointer) -> None:
            if isinstance(source, Pointer):
                self._memory.for_each(source, lambda other: self._copy_between(one, other, size, may_overlap))
            else:
                self._copy_between(one, source, size, may_overlap=False)

        self._memory.for_each(target, into)

    def _copy_between(self, target: Pointer, source: Source, size: Polynomial, may_overlap: bool) -> None:
        build = self._build
        own = _unit([target, source] if isinstance(source, Pointer) else [target], size)
        each = ctype.constant_size(own) or 1
        count, rest = size.divide(each)
        if rest.constant is None:  # only floats come here, and part of one is no number
            count, rest = Polynomial.of(build.op("udiv", build.expression(size), Const(each))), Polynomial()
        is_ahead = self._is_ahead(target, source) if may_overlap and isinstance(source, Pointer) else ZERO
        span = build.span
        sides = []
        for backwards in (True, False):
            with build.into([]) as side:
                if is_ahead != Const(int(not backwards)):
                    self._copy_elements(target, source, own, each, count, backwards)
            sides.append(tuple(side))
        build.emit(If(is_ahead, sides[0], sides[1], span))
        if rest.constant:
            if not isinstance(own, Record) or is_ahead != ZERO:
                raise refusal("copying part of an element", span, "copy whole elements")
            tail = source.plus(count * each) if isinstance(source, Pointer) else source
            self.copy_object(target.plus(count * each), tail, own, rest.constant)

    def _is_ahead(self, target: Pointer, source: Pointer) -> Expr:
        """Return whether copying upwards might overwrite what is yet to be read."""
        memory, build = self._memory, self._build
        if target.targets == source.targets:
            return build.op(">", build.expression(target.offset - source.offset), ZERO)
        first, second = (
            {placement.array for region, placement in memory.storage.moved.items() if region.root is root}
            for root in (target.regions[0].root, source.regions[0].root)
        )
        if first & second:
            to, start = memory.address(target), memory.address(source)
            assert to and start
            return build.op("ult", start, to)
        return ZERO

    def _copy_elements(
        self,
        target: Pointer,
        source: Source,
        own: CType,
        each: int,
        count: Polynomial,
        backwards: bool = False,
    ) -> None:
        def copy_one(index: Polynomial) -> None:
            offset = (count - 1 - index if backwards else index) * each
            part = source.plus(offset) if isinstance(source, Pointer) else source
            self.copy_object(target.plus(offset), part, own)

        self._repeat(count, copy_one)

    def _repeat(self, count: Polynomial, emit: Callable[[Polynomial], None]) -> None:
        build = self._build
        if count.constant is not None and count.constant <= _MOST_WRITTEN_OUT:
            for position in range(count.constant):
                emit(Polynomial.of(position))
            return
        span, index = build.span, Var("i", I32, build.span)
        with build.into([]) as body:
            emit(Polynomial.of(index))
        build.emit(For(index, ZERO, build.expression(count), tuple(body), span, is_exact=True))


def _unit(pointers: list[Pointer], size: Polynomial) -> CType:
    """Return the type in which to copy: a struct's, or else the widest that every offset allows."""
    regions: list[Region] = [pointer.regions[0] for pointer in pointers]
    for region in regions:
        if not isinstance(region.type, Arithmetic | ctype.Void) or region.scalar.is_float:
            return region.type
    # A number that is written whole need not be read first, so the target's width is the one to aim for.
    width = math.gcd(regions[0].scalar.size, size.divisor, pointers[0].offset.divisor)
    for pointer, region in zip(pointers[1:], regions[1:], strict=True):
        alignment = math.gcd(region.scalar.size, pointer.offset.divisor)
        width = width if alignment == region.scalar.size else min(width, alignment)
    own = regions[0].scalar
    return own if own.size == width else ctype.integer(width, signed=False)
