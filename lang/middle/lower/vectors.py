"""Vector and matrix expressions as scalar loops.

A whole expression is fused into the one loop nest that consumes it, by asking it for an element at a time
(the delayed arrays of Keller et al., 2010). A temporary is made only for a value that several loops read,
or that a store would change before it is read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lang.diagnostics import Span
from lang.middle.algebra import ZERO
from lang.middle.builder import zero
from lang.middle.ir import Const, Operand
from lang.middle.lower.emitter import Emitter, LoopHead
from lang.middle.lower.tensors import Conditional, Elementwise, Product, Splat, Tensor, Window, subtensors
from lang.signature import Element
from lang.typed import For, ValueType


class VectorLowering:
    """Lowers vectors and matrices to scalar loops. A machine with a vector unit has a subclass."""

    works_by_element = True  # so one element can serve all its readers in a loop, with no temporary

    def __init__(self, build: Emitter) -> None:
        self.build = build

    def should_unroll(self, loop: For) -> bool:
        """Return whether to write out the body once for each of `loop.indices`, rather than loop."""
        return False

    def store(self, target: Window, value: Tensor) -> None:
        """Store the value as if all of it were read before any is written."""
        leads = []
        for part, aligned in subtensors(value):
            if isinstance(part, Window):
                leads.append(self._read_lead(part, aligned, target))
        reads_ahead = any(lead is not None and lead > 0 for lead in leads)
        reads_behind = any(lead is not None and lead < 0 for lead in leads)
        if None in leads or (reads_ahead and reads_behind):  # neither direction is safe
            self.fill(target, self.materialise(value), backward=False)
        else:
            self.fill(target, value, backward=reads_behind)

    def materialise(self, value: Tensor, name: str = "") -> Window:
        """Compute the value now, into storage of its own."""
        return self.copy_to_memory(value, name)

    def copy_to_memory(self, value: Tensor, name: str = "") -> Window:
        """Compute the value now, into a new array in main memory."""
        target = self._new_window(value.type, value.span, name)
        self.fill(target, value, backward=False)
        return target

    def map_elements(
        self, args: Sequence[Tensor], result: ValueType, emit: Callable[[Sequence[Operand]], Operand]
    ) -> Window:
        """Compute a new array now, with `emit` making each element from those of the arguments."""
        target = self._new_window(result, self.build.span)

        def body(*indices: Operand) -> None:
            element = emit([self.element(arg, indices) for arg in args])
            self.build.span = target.span
            self.build.write(target.row.at(*indices), element)

        self.build.nest(result.shape, body)
        return target

    def _new_window(self, value_type: ValueType, span: Span, name: str = "") -> Window:
        shape = value_type.shape
        self.build.span = span
        name = name or ("vector" if len(shape) == 1 else "matrix")
        row = self.build.new_array(name, Element.of(value_type.scalar), shape)
        return Window(row, (ZERO,) * len(shape), value_type, span)

    def make_reusable(self, value: Tensor) -> Tensor:
        """Return the same value in a form that costs about a load for each reading."""
        match value:
            case Window() | Splat():
                return value
            # The tuner can take an offset, such as a zero point, out of a sum only if it sees it there.
            case Elementwise("+" | "-", (Window(), Splat())) if self.works_by_element:
                return value
        return self.materialise(value)

    def fill(self, target: Window, value: Tensor, backward: bool) -> None:
        """Write each element of the value to the target, from the last to the first if `backward`."""
        build = self.build
        shape = value.type.shape

        def body(*indices: Operand) -> None:
            if backward:
                indices = (build.op("sub", Const(shape[0] - 1), indices[0]),)
            element = self.element(value, indices)
            build.span = target.span
            build.write(target.row.at(*self._offset_indices(target, indices)), element)

        build.span = value.span
        build.nest(shape, body)

    def reduce(self, name: str, args: Sequence[Tensor]) -> Operand:
        """Emit `VDOT`, `VSUM` or `VMAX`, and return the result."""
        operator = {"VDOT": "mac", "VSUM": "+", "VMAX": "max"}[name]
        return self._accumulate(operator, args[0], lambda k: [self.element(arg, (k,)) for arg in args])

    def element(self, value: Tensor, indices: Sequence[Operand]) -> Operand:
        """Emit the computation of one element of the value."""
        return self._element(value, indices, {})

    def _element(self, value: Tensor, indices: Sequence[Operand], known: dict[Tensor, Operand]) -> Operand:
        """`known` has that element of the parts which have been met, since a named one may come up again."""
        if value not in known:
            known[value] = self._new_element(value, indices, known)
        return known[value]

    def _new_element(
        self, value: Tensor, indices: Sequence[Operand], known: dict[Tensor, Operand]
    ) -> Operand:
        build = self.build
        match value:
            case Splat():
                return value.value
            case Window():
                build.span = value.span
                name = value.row.array.name + "[..]" * len(indices)
                return build.read(value.row.at(*self._offset_indices(value, indices)), name)
            case Elementwise():
                args = [self._element(arg, indices, known) for arg in value.args]
                build.span = value.span
                return build.apply(value.name, args, value.args[-1].type.scalar)
            case Conditional():
                yes, no = build.both_sides(
                    value.condition, value.args, lambda side: self._element(side, indices, dict(known))
                )
                return build.op("select", value.condition, yes, no)
        return self._product(value, indices)

    def _product(self, value: Product, indices: Sequence[Operand]) -> Operand:
        left, right = value.args

        def factors(in_left: Sequence[Operand], in_right: Sequence[Operand]) -> list[Operand]:
            return [self.element(left, in_left), self.element(right, in_right)]

        self.build.span = value.span
        if len(indices) == 2:
            operands = factors(indices[:1], indices[1:])
            self.build.span = value.span
            return self.build.apply("*", operands, value.type.scalar)
        if len(left.type.shape) == 2:
            return self._accumulate("mac", right, lambda k: factors((*indices, k), (k,)))
        return self._accumulate("mac", left, lambda k: factors((k,), (k, *indices)))

    def _accumulate(
        self, spelling: str, vector: Tensor, operands: Callable[[Operand], list[Operand]]
    ) -> Operand:
        """Emit a loop that accumulates `operands(k)` for each index of the vector, in order."""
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

    def _offset_indices(self, window: Window, indices: Sequence[Operand]) -> list[Operand]:
        pairs = zip(window.starts, indices, strict=True)
        return [self.build.op("add", start, index) for start, index in pairs]

    def _read_lead(self, source: Window, aligned: bool, target: Window) -> int | None:
        """Return how far reading runs ahead of writing: 0 if any order will do, and None if none may."""
        distance = self.build.bounds.distance
        rows = zip(source.row.subscripts, target.row.subscripts, strict=False)
        if source.row.array is not target.row.array or any(distance(*pair) for pair in rows):
            return 0
        if len(source.starts) != len(target.starts):
            return None
        leads = [distance(*pair) for pair in zip(source.starts, target.starts, strict=True)]
        for lead, reads, writes in zip(leads, source.type.shape, target.type.shape, strict=True):
            if lead is not None and not -reads < lead < writes:
                return 0  # the two do not overlap
        # Only an element-wise read of a vector, or of the very same matrix, has an order that is safe.
        return leads[0] if aligned and (len(leads) == 1 or leads == [0, 0]) else None
