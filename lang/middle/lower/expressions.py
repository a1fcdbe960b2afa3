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
from lang.middle.lower.tensors import Conditional, Map, Product, Splat, Tensor, Window
from lang.middle.lower.vectors import VectorLowering

_LONGEST_NAME = 18


class ExpressionLowering(ABC):
    def __init__(self, build: Emitter, vectors: VectorLowering) -> None:
        self.build, self.vectors = build, vectors
        self.fixed: dict[typed.Variable, Operand] = {}
        self.state: dict[typed.Variable, Operand] = {}  # the assignable scalars in scope
        self.tensors: dict[typed.Variable, Tensor] = {}
        self.rows: dict[typed.Array, SubArray] = {}

    @abstractmethod
    def body(self, function: typed.Function) -> Operand | None:
        """Lower a function whose parameters are bound, and give its result."""

    def scalar(self, node: typed.Expression, name: str = "") -> Operand:
        match node:
            case typed.Constant():
                return Const(node.value, node.type.scalar)
            case typed.Read(variable):
                return (self.state if variable.mutable else self.fixed)[variable]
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
        scalars, rows = {}, {}
        for parameter, arg in zip(node.helper.parameters, node.args, strict=True):
            if isinstance(parameter, typed.Variable):
                scalars[parameter] = self.scalar(arg, parameter.name)
            elif isinstance(arg, typed.View):
                rows[parameter] = self.row(arg)
        self.fixed.update(scalars)
        self.rows.update(rows)
        return self.body(node.helper)

    def row(self, view: typed.View) -> SubArray:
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
        row, shape = self.row(node.view), node.type.shape
        starts = self._indices(node.starts, row.open_sizes, node.view.span, shape) or [ZERO] * len(shape)
        return Window(row, tuple(starts), node.type, node.span)

    def tensor(self, node: typed.Expression) -> Tensor:
        """A scalar becomes a splat that has no shape of its own."""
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
                    self.vectors.reusable(factor) if len(factor.type.shape) == 1 else factor
                    for factor in self._tensors(node.args)
                )
                return Product((left, right), node.type, node.span)
            case typed.Apply("?:", (test, then, otherwise)) if not test.type.shape:
                condition = self.condition(test)
                with self.build.under(condition):
                    yes = self.tensor(then)
                with self.build.under(self.build.negated(condition)):
                    no = self.tensor(otherwise)
                return Conditional(condition, (yes, no), node.type, node.span)
        assert isinstance(node, typed.Apply)
        args = self._tensors(node.args)
        if isinstance(args[-1], Splat):
            self._check_operand(node, args[-1].value)
        return Map(node.name, tuple(args), node.type, node.span)

    def condition(self, node: typed.Expression) -> Operand:
        value = self.scalar(node)
        self.build.span = node.span
        return self.build.truth(value)

    def _conditional(self, node: typed.Apply, name: str) -> Operand:
        build, first = self.build, self.condition(node.args[0])
        if node.name != "?:":
            with build.under(first if node.name == "&&" else build.negated(first)):
                second = self.condition(node.args[1])
            build.span = node.span
            return build.op("and" if node.name == "&&" else "or", first, second, name=name)
        with build.under(first):
            yes = self.scalar(node.args[1])
        with build.under(build.negated(first)):
            no = self.scalar(node.args[2])
        build.span = node.span
        return build.op("select", first, yes, no, name=name or _label(node.span))

    def _tensors(self, nodes: Sequence[typed.Expression]) -> list[Tensor]:
        return [self._tensor_before(node, nodes[k + 1 :]) for k, node in enumerate(nodes)]

    def _tensor_before(self, node: typed.Expression, later: Sequence[typed.Expression]) -> Tensor:
        """A helper that is called later in the same expression may store to what this one loads."""
        value = self.tensor(node)
        return self.vectors.copied(value) if node.type.shape and typed.written(*later) else value

    def _indices(
        self,
        nodes: Sequence[typed.Expression],
        sizes: Sequence[Operand],
        of: Span,
        lengths: Sequence[int] = (),
    ) -> list[Operand]:
        indices = [self.scalar(node) for node in nodes]
        for node, index, size, length in zip(
            nodes, indices, sizes, lengths or [1] * len(nodes), strict=False
        ):
            if self._reached(node) and (overrun := self.build.bounds.overrun(index, size, length)):
                raise _out_of_range(of, node.span, index, size, length, *overrun)
        return indices

    def _check_operand(self, node: typed.Apply, last: Operand) -> None:
        if not self._reached(node.args[-1]):
            return
        if node.name in ("/", "%") and last == ZERO:
            raise Diagnostic("division by zero", node.span)
        bits = node.type.scalar.bits
        if node.name in ("<<", ">>", ">>>") and self.build.bounds.overrun(last, Const(bits), 1):
            count = "a count that goes" if isinstance(last, Value) else f"{last.value}, which is"
            raise Diagnostic(f"a shift by {count} outside 0..{bits - 1}", node.span)

    def _reached(self, operand: typed.Expression) -> bool:
        """Whether a bad value here is a mistake. A condition may be there to keep out any but a literal."""
        literal = isinstance(operand, typed.Constant) and operand.literal is not None
        return self.build.certain or (literal and self.build.guard != ZERO)


def _out_of_range(
    whole: Span, span: Span, index: Operand, size: Operand, length: int, at_end: bool, excess: int
) -> Diagnostic:
    name = whole.text.partition("[")[0]
    what = f"`{span.text}`" if constant_int(index) is None else str(constant_int(index))
    what = f"index {what}" if length == 1 else f"a run of {length} from {what}"
    where = f"{excess} past the end" if at_end else f"{excess} before the start"
    known = "" if constant_int(size) is None else f", whose size is {constant_int(size)}"
    return Diagnostic(f"{what} is out of range: it reaches {where} of `{name}`{known}", span)


def _label(span: Span) -> str:
    """The source's own words for a value. Of many it keeps the last, which say what this step adds."""
    end = span.column - 1 + span.length
    words = _lines(span.source)[span.line - 1][end - min(span.length, _LONGEST_NAME) : end]
    if span.length <= _LONGEST_NAME:
        return words
    step = re.search(r" [-+|^] ", words) or re.search(r"[ (]", words)
    words = words[step.start() :] if step else words
    return ".." + (words.removesuffix(")") if words.count(")") > words.count("(") else words)


@lru_cache(maxsize=4)
def _lines(source: Source) -> list[str]:
    return source.text.split("\n")
