"""Lowers expressions, and refuses the faults in them that can be proved."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache

from lang import typed
from lang.diagnostics import Diagnostic, Source, Span
from lang.middle.algebra import ZERO, constant_int
from lang.middle.ir import Const, Operand, Value
from lang.middle.lower.emitter import Emitter, SubArray
from lang.middle.lower.tensors import Conditional, Elementwise, Product, Splat, Tensor, Window
from lang.middle.lower.vectors import VectorLowering

_MAX_LABEL_LENGTH = 18  # characters of source that name a value in a listing


class ExpressionLowering(ABC):
    """Lowers expressions, given what each variable and array in scope stands for."""

    def __init__(self, build: Emitter, vectors: VectorLowering) -> None:
        self.build = build
        self.vectors = vectors
        self.immutables: dict[typed.Variable, Operand] = {}
        self.state: dict[typed.Variable, Operand] = {}  # the assignable scalars in scope
        self.tensors: dict[typed.Variable, Tensor] = {}
        self.rows: dict[typed.Array, SubArray] = {}

    @abstractmethod
    def body(self, function: typed.Function) -> Operand | None:
        """Lower a function whose parameters are bound, and return its result."""

    def scalar(self, node: typed.Expression, name: str = "") -> Operand:
        """Emit a scalar expression, and return its value. `name` is what listings will call it."""
        match node:
            case typed.Constant():
                return Const(node.value, node.type.scalar)
            case typed.Read(variable):
                return (self.state if variable.mutable else self.immutables)[variable]
            case typed.View():
                return self.build.read(self.row(node), _label(node.span))
            case typed.Apply("?:" | "&&" | "||"):
                return self._conditional(node, name)
            case typed.Apply():
                args = [self.scalar(arg) for arg in node.args]
                self._check_operand(node, args[-1])
                self.build.span = node.span
                return self.build.apply(node.name, args, node.operand_type, name or _label(node.span))
            case typed.VectorCall():
                tensors = self._tensors(node.args)
                self.build.span = node.span
                return self.vectors.reduce(node.name, tensors)
            case typed.ExtractElement():
                whole = self._tensor_before(node.whole, node.subscripts)
                sizes = [Const(size) for size in whole.type.shape]
                return self.vectors.element(whole, self._indices(node.subscripts, sizes, node.whole.span))
        assert isinstance(node, typed.Invoke)
        return self.invoke(node) or ZERO

    def invoke(self, node: typed.Invoke) -> Operand | None:
        """Inline a call of a helper, and return its result."""
        scalars, rows = {}, {}
        for parameter, arg in zip(node.helper.parameters, node.args, strict=True):
            if isinstance(parameter, typed.Variable):
                scalars[parameter] = self.scalar(arg, parameter.name)
            elif isinstance(arg, typed.View):
                rows[parameter] = self.row(arg)
        self.immutables.update(scalars)
        self.rows.update(rows)
        return self.body(node.helper)

    def row(self, view: typed.View) -> SubArray:
        """Emit the subscripts of a view. A table is declared on its first use."""
        array = view.array
        if array not in self.rows:
            self.build.span = array.span
            shape = typed.constant_shape(array.sizes) or ()
            self.rows[array] = self.build.new_array(array.name, array.element, shape, array.data)
        row = self.rows[array]
        row = row.at(*self._indices(view.subscripts, row.open_sizes, view.span))
        self.build.span = view.span
        return row

    def window(self, node: typed.Slice) -> Window:
        """Emit the subscripts and starts of a slice, without loading it."""
        row = self.row(node.view)
        shape = node.type.shape
        starts = self._indices(node.starts, row.open_sizes, node.view.span, shape) or [ZERO] * len(shape)
        return Window(row, tuple(starts), node.type, node.span)

    def tensor(self, node: typed.Expression) -> Tensor:
        """Return a vector or matrix as a delayed value. A scalar becomes a splat with no shape."""
        if not node.type.shape:
            return Splat(self.scalar(node), node.type, node.span)
        match node:
            case typed.Read(variable):
                return self.tensors[variable]
            case typed.Slice():
                return self.window(node)
            case typed.VectorCall("VSPLAT", (value,)):
                return Splat(self.scalar(value), node.type, node.span)
            case typed.VectorCall():
                left, right = (
                    self.vectors.make_reusable(factor) if len(factor.type.shape) == 1 else factor
                    for factor in self._tensors(node.args)
                )
                return Product((left, right), node.type, node.span)
            case typed.Apply("?:", (test, then, otherwise)) if not test.type.shape:
                condition = self.condition(test)
                sides = self.build.both_sides(condition, (then, otherwise), self.tensor)
                return Conditional(condition, sides, node.type, node.span)
        assert isinstance(node, typed.Apply)
        args = self._tensors(node.args)
        if isinstance(args[-1], Splat):
            self._check_operand(node, args[-1].value)
        return Elementwise(node.name, tuple(args), node.type, node.span)

    def condition(self, node: typed.Expression) -> Operand:
        """Emit an expression, and return 1 where it is non-zero and 0 elsewhere."""
        value = self.scalar(node)
        self.build.span = node.span
        return self.build.to_boolean(value)

    def _conditional(self, node: typed.Apply, name: str) -> Operand:
        """Emit `?:`, `&&` or `||`, with each later operand guarded by the condition that it is evaluated."""
        build = self.build
        first = self.condition(node.args[0])
        if node.name != "?:":
            with build.guarded_by(first if node.name == "&&" else build.negate(first)):
                second = self.condition(node.args[1])
            build.span = node.span
            return build.op("and" if node.name == "&&" else "or", first, second, name=name)
        yes, no = build.both_sides(first, node.args[1:], self.scalar)
        build.span = node.span
        return build.op("select", first, yes, no, name=name or _label(node.span))

    def _tensors(self, nodes: Sequence[typed.Expression]) -> list[Tensor]:
        return [self._tensor_before(node, nodes[k + 1 :]) for k, node in enumerate(nodes)]

    def _tensor_before(self, node: typed.Expression, later: Sequence[typed.Expression]) -> Tensor:
        """Lower a tensor, and compute it now if a helper in `later` may store to what it loads."""
        value = self.tensor(node)
        return self.vectors.materialise(value) if node.type.shape and typed.written(*later) else value

    def _indices(
        self,
        nodes: Sequence[typed.Expression],
        sizes: Sequence[Operand],
        whole: Span,
        lengths: Sequence[int] = (),
    ) -> list[Operand]:
        """Emit subscripts, and refuse one from which `length` elements are certain to leave the array."""
        indices = [self.scalar(node) for node in nodes]
        lengths = lengths or [1] * len(nodes)
        for node, index, size, length in zip(nodes, indices, sizes, lengths, strict=False):
            if self._is_reached(node) and (
                find_overrun := self.build.bounds.find_overrun(index, size, length)
            ):
                raise _range_error(whole, node.span, index, size, length, *find_overrun)
        return indices

    def _check_operand(self, node: typed.Apply, last: Operand) -> None:
        """Refuse a divisor or a shift count that is certain to fault."""
        if not self._is_reached(node.args[-1]):
            return
        if node.name in ("/", "%", "udiv", "umod") and constant_int(last) == 0:
            raise Diagnostic("division by zero", node.span)
        bits = node.type.scalar.bits
        if node.name in ("<<", ">>", ">>>") and self.build.bounds.find_overrun(last, Const(bits), 1):
            count = "a count that goes" if isinstance(last, Value) else f"{last.value}, which is"
            raise Diagnostic(f"a shift by {count} outside 0..{bits - 1}", node.span)

    def _is_reached(self, operand: typed.Expression) -> bool:
        """Return whether a bad value here is a mistake. A condition may keep out any but a literal."""
        literal = isinstance(operand, typed.Constant) and operand.literal is not None
        return self.build.is_unconditional or (literal and self.build.guard != ZERO)


def _range_error(
    whole: Span, span: Span, index: Operand, size: Operand, length: int, at_end: bool, excess: int
) -> Diagnostic:
    name = whole.text.partition("[")[0]
    what = f"`{span.text}`" if constant_int(index) is None else str(constant_int(index))
    what = f"index {what}" if length == 1 else f"a run of {length} from {what}"
    where = f"{excess} past the end" if at_end else f"{excess} before the start"
    known = "" if constant_int(size) is None else f", whose size is {constant_int(size)}"
    return Diagnostic(f"{what} is out of range: it reaches {where} of `{name}`{known}", span)


def _label(span: Span) -> str:
    """Return the source's own words for a value. Of many it keeps the last, which say what this step adds."""
    end = span.column - 1 + span.length
    words = _lines(span.source)[span.line - 1][end - min(span.length, _MAX_LABEL_LENGTH) : end]
    if span.length <= _MAX_LABEL_LENGTH:
        return words
    step = re.search(r" [-+|^] ", words) or re.search(r"[ (]", words)
    words = words[step.start() :] if step else words
    if words.count(")") > words.count("("):
        words = words.removesuffix(")")
    return ".." + words


@lru_cache(maxsize=4)
def _lines(source: Source) -> list[str]:
    return source.text.split("\n")
