"""Lowers expressions, and refuses the faults in them that can be proved."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache

from attrs import evolve

from lang import typed
from lang.diagnostics import Diagnostic, Source, Span
from lang.middle.algebra import ZERO, constant_int
from lang.middle.ir import Const, Operand, Value
from lang.middle.lower.elementwise import on_whole_vectors
from lang.middle.lower.emitter import Emitter, SubArray
from lang.middle.lower.tensor_uses import Named
from lang.middle.lower.tensors import Conditional, Elementwise, Product, Splat, Tensor, Window
from lang.middle.lower.vectors import VectorLowering

_MAX_LABEL_LENGTH = 18  # characters of source that name a value in a listing

_Argument = Operand | SubArray | Tensor


class ExpressionLowering(ABC):
    """Lowers expressions, given what each variable and array in scope stands for."""

    def __init__(self, build: Emitter, vectors: VectorLowering) -> None:
        self.build = build
        self.vectors = vectors
        self.immutables: dict[typed.Variable, Operand] = {}
        self.state: dict[typed.Variable, Operand] = {}  # the assignable scalars in scope
        self.tensors: dict[Named, Tensor] = {}
        self.rows: dict[typed.Array, SubArray] = {}

    @abstractmethod
    def body(self, function: typed.Function, tensors: Mapping[Named, Tensor]) -> Operand | Tensor | None:
        """Lower a function and return its result. All its parameters are bound, but for these vectors."""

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
        result = self.invoke(node)
        assert not isinstance(result, Tensor)
        return result or ZERO

    def value(self, node: typed.Expression, name: str = "") -> Operand | Tensor:
        """Emit a scalar, or return a vector or matrix as a delayed value."""
        return self.tensor(node) if node.type.shape else self.scalar(node, name)

    def invoke(self, node: typed.Invoke) -> Operand | Tensor | None:
        """Inline a call of a helper, and return its result."""
        if node.each:
            node = on_whole_vectors(node) or node
        arguments = {
            p: self._argument(arg, p, node) for p, arg in zip(node.helper.parameters, node.args, strict=True)
        }
        if not node.each:
            outer = self.build.call_site
            self.build.call_site = outer or node.span
            result = self._inline(node.helper, arguments)
            self.build.call_site = outer
            return result
        mapped = {
            p: arg
            for p, arg in arguments.items()
            if isinstance(p, typed.Variable) and isinstance(arg, Tensor)
        }
        for parameter, arg in arguments.items():
            if isinstance(arg, Tensor) and parameter not in mapped:  # every element's call reads all of it
                arguments[parameter] = self.vectors.copy_to_memory(arg, parameter.name).row

        def element(operands: Sequence[Operand]) -> Operand:
            result = self._inline(node.helper, arguments | dict(zip(mapped, operands, strict=True)))
            assert isinstance(result, Operand)
            return result

        self.build.span = node.span
        return self.vectors.map_elements(list(mapped.values()), node.type, element)

    def _argument(self, node: typed.Expression, parameter: Named, call: typed.Invoke) -> _Argument:
        if node.type.shape:
            return self._tensor_before(node, [call])
        if isinstance(parameter, typed.Variable):
            return self.scalar(node, parameter.name)
        assert isinstance(node, typed.View)
        return self.tensors.get(node.array) or self.row(node)

    def _inline(
        self, helper: typed.Function, arguments: Mapping[Named, _Argument]
    ) -> Operand | Tensor | None:
        tensors = {}
        for parameter, argument in arguments.items():
            self.tensors.pop(parameter, None)  # what an earlier call gave it
            if isinstance(argument, Tensor):
                tensors[parameter] = argument
            elif isinstance(argument, SubArray):
                assert isinstance(parameter, typed.Array)
                self.rows[parameter] = argument
            else:
                assert isinstance(parameter, typed.Variable)
                self.immutables[parameter] = argument
        return self.body(helper, tensors)

    def row(self, view: typed.View) -> SubArray:
        """Emit the subscripts and the bounds of a view. A table is declared on its first use."""
        array = view.array
        if array not in self.rows:
            self.build.span = array.span
            shape = typed.constant_shape(array.sizes) or ()
            self.rows[array] = self.build.new_array(array.name, array.element, shape, array.data)
        row = self.rows[array]
        if view.subscripts:
            sizes = () if array.is_open else row.open_sizes  # C may reach before a pointer
            row = row.at(*self._in_array(row, self._indices(view.subscripts, sizes, view.span)))
        if view.cut:
            row = self._cut(row, view.cut, view.span)
        self.build.span = view.span
        return row

    def _cut(self, row: SubArray, cut: typed.Cut, span: Span) -> SubArray:
        start, end = self.scalar(cut.start), self.scalar(cut.end)
        for node, bound in ((cut.start, start), (cut.end, end)):
            if self._is_reached(node) and (
                found := self.build.bounds.find_overrun(bound, row.open_sizes[0], 0)
            ):
                raise _range_error(f"the slice `{span.text}`", span, span, row.open_sizes[0], *found)
        self.build.span = span
        is_fixed = isinstance(cut.length, typed.Constant)
        length = self.scalar(cut.length) if is_fixed else self.build.op("sub", end, start)
        return evolve(row, cut=(self._in_array(row, [start])[0], length))

    def _in_array(self, row: SubArray, indices: list[Operand]) -> list[Operand]:
        """Return indices into what may be a slice as indices into its array."""
        return [self.build.op("add", row.cut[0], indices[0]), *indices[1:]] if row.cut else indices

    def window(self, node: typed.Slice) -> Window:
        """Emit the subscripts and starts of a slice, without loading it."""
        row = self.row(node.view)
        shape = node.type.shape
        starts = self._indices(node.starts, row.open_sizes, node.view.span, shape) or [ZERO] * len(shape)
        return Window(row.at(), tuple(self._in_array(row, starts)), node.type, node.span)

    def tensor(self, node: typed.Expression) -> Tensor:
        """Return a vector or matrix as a delayed value. A scalar becomes a splat with no shape."""
        if not node.type.shape:
            return Splat(self.scalar(node), node.type, node.span)
        match node:
            case typed.Read(variable):
                return self.tensors[variable]
            case typed.Slice():
                return self.tensors.get(node.view.array) or self.window(node)
            case typed.Invoke():
                result = self.invoke(node)
                assert isinstance(result, Tensor)
                return result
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
            if self._is_reached(node) and (found := self.build.bounds.find_overrun(index, size, length)):
                what = f"`{node.span.text}`" if constant_int(index) is None else str(constant_int(index))
                what = f"index {what}" if length == 1 else f"a run of {length} from {what}"
                raise _range_error(what, whole, node.span, size, *found)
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


def _range_error(what: str, whole: Span, span: Span, size: Operand, at_end: bool, excess: int) -> Diagnostic:
    name = whole.text.partition("[")[0]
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
