"""Vector and matrix expressions as scalar loops.

A whole expression is fused into the one loop nest that consumes it, by asking it for an element at a time
(the delayed arrays of Keller et al., 2010). A temporary is made only for a value that is read more than once,
or that a store would change before it is read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lang.middle.algebra import ZERO
from lang.middle.builder import zero
from lang.middle.ir import Const, Operand
from lang.middle.lower.emitter import Emitter, LoopHead
from lang.middle.lower.tensors import Conditional, Map, Product, Splat, Tensor, Window, parts
from lang.signature import Element
from lang.typed import For


class VectorLowering:
    """A machine with vector instructions has a subclass that uses them."""

    def __init__(self, build: Emitter) -> None:
        self.build = build

    def flattens(self, loop: For) -> bool:
        """Whether to write out the body once for each of `loop.indices`, rather than loop over it."""
        return False

    def store(self, target: Window, value: Tensor) -> None:
        """As if all of the value were read before any is written."""
        leads = [
            self._lead(part, aligned, target) for part, aligned in parts(value) if isinstance(part, Window)
        ]
        known = [lead for lead in leads if lead is not None]
        if len(known) < len(leads) or min(known, default=0) < 0 < max(known, default=0):
            value, known = self.copied(value), []
        self.fill(target, value, backward=min(known, default=0) < 0)

    def copied(self, value: Tensor, name: str = "") -> Window:
        """The value, computed now into an array of its own."""
        shape = value.type.shape
        element = Element.of(value.type.scalar)
        self.build.span = value.span
        row = self.build.new_array(name or ("vector", "matrix")[len(shape) - 1], element, shape)
        target = Window(row, (ZERO,) * len(shape), value.type, value.span)
        self.fill(target, value, backward=False)
        return target

    def reusable(self, value: Tensor) -> Tensor:
        """The same value, at no more than a load for each reading."""
        return value if isinstance(value, Window | Splat) else self.copied(value)

    def fill(self, target: Window, value: Tensor, backward: bool) -> None:
        build, shape = self.build, value.type.shape

        def body(*indices: Operand) -> None:
            if backward:
                indices = (build.op("sub", Const(shape[0] - 1), indices[0]),)
            element = self.element(value, indices)
            build.span = target.span
            build.write(target.row.at(*self._shifted(target, indices)), element)

        build.span = value.span
        build.nest(shape, body)

    def reduce(self, name: str, args: Sequence[Tensor]) -> Operand:
        """`VDOT`, `VSUM` or `VMAX`."""
        return self._fold(
            {"VDOT": "mac", "VSUM": "+", "VMAX": "max"}[name],
            args[0],
            lambda k: [self.element(arg, (k,)) for arg in args],
        )

    def element(self, value: Tensor, indices: Sequence[Operand]) -> Operand:
        build = self.build
        match value:
            case Splat():
                return value.value
            case Window():
                build.span = value.span
                name = value.row.array.name + "[..]" * len(indices)
                return build.read(value.row.at(*self._shifted(value, indices)), name)
            case Map():
                args = [self.element(arg, indices) for arg in value.args]
                build.span = value.span
                return build.apply(value.name, args, value.args[-1].type.scalar)
            case Conditional():
                with build.under(value.condition):
                    yes = self.element(value.args[0], indices)
                with build.under(build.negated(value.condition)):
                    no = self.element(value.args[1], indices)
                return build.op("select", value.condition, yes, no)
        return self._product(value, indices)

    def _product(self, value: Product, indices: Sequence[Operand]) -> Operand:
        left, right = value.args
        self.build.span = value.span
        if len(indices) == 2:
            factors = [self.element(left, indices[:1]), self.element(right, indices[1:])]
            self.build.span = value.span
            return self.build.apply("*", factors, value.type.scalar)
        if len(left.type.shape) == 2:
            return self._fold(
                "mac", right, lambda k: [self.element(left, (*indices, k)), self.element(right, (k,))]
            )
        return self._fold(
            "mac", left, lambda k: [self.element(left, (k,)), self.element(right, (k, *indices))]
        )

    def _fold(self, spelling: str, vector: Tensor, operands: Callable[[Operand], list[Operand]]) -> Operand:
        """Accumulates `operands(k)` for each index of the vector, in order."""
        build = self.build
        span = build.span
        scalar = vector.type.scalar
        if spelling == "max":
            name = "greatest"
            start = Const(-math.inf if scalar.is_float else scalar.min, scalar)
        else:
            name = "sum"
            start = zero(scalar)

        def body(index: Operand, carried: Sequence[Operand]) -> list[Operand]:
            args = [*carried, *operands(index)]
            build.span = span
            return [build.apply(spelling, args, scalar, name)]

        return build.loop(LoopHead(Const(vector.type.shape[0]), "k"), [(name, start)], body)[0]

    def _shifted(self, window: Window, indices: Sequence[Operand]) -> list[Operand]:
        return [
            self.build.op("add", start, index) for start, index in zip(window.starts, indices, strict=True)
        ]

    def _lead(self, source: Window, aligned: bool, target: Window) -> int | None:
        """How far reading runs ahead of writing: 0 if any order will do, and None if none is known to."""
        distance = self.build.bounds.distance
        rows = zip(source.row.subscripts, target.row.subscripts, strict=False)
        if source.row.array is not target.row.array or any(distance(*pair) for pair in rows):
            return 0
        if len(source.starts) != len(target.starts):
            return None
        leads = [distance(*pair) for pair in zip(source.starts, target.starts, strict=True)]
        for lead, reads, writes in zip(leads, source.type.shape, target.type.shape, strict=True):
            if lead is not None and not -reads < lead < writes:
                return 0
        return leads[0] if aligned and (len(leads) == 1 or leads == [0, 0]) else None
