"""Translates statements. A loop comes out as an endless one that breaks, for `recover` to count."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lang.c import ctype, syntax
from lang.c.ctype import refusal
from lang.c.translate import arithmetic
from lang.c.translate.expressions import ExpressionTranslator
from lang.c.translate.jumps import land_jumps
from lang.c.translate.regions import Pointer
from lang.c.tree import ZERO, Break, Const, Expr, Goto, If, Loop, always_jumps
from lang.diagnostics import LimitExceeded, Span
from lang.limits import MAX_INLINED_SIZE, MAX_LOOP_DEPTH


class StatementTranslator(ExpressionTranslator):
    _breaks_to: object = None  # the label that `break` goes to, or None if it ends a loop
    _continues_to: object = None
    _depth = 0  # of loops
    _size = 0  # the statements and calls so far

    def count(self, span: Span) -> None:
        self._size += 1
        if self._size > MAX_INLINED_SIZE:
            message = f"with its calls inlined, the function has more than {MAX_INLINED_SIZE:,} statements"
            raise LimitExceeded(message, span)

    def statement(self, node: syntax.Statement) -> None:
        self.count(self.build.span)
        match node:
            case syntax.Block():
                for each in node.statements:
                    self.statement(each)
            case syntax.Label():
                self.frame.passed.add(node.name)
                self.land((self.frame.path, node.name), node.span)
            case syntax.Declaration():
                self.declare(node.variable)
            case syntax.If():
                self._branch(node)
            case syntax.Loop():
                self._loop(node)
            case syntax.Switch():
                self._switch(node)
            case syntax.Jump():
                self._jump(node)
            case _:
                self.value_as(node, ctype.Void())

    def land(self, label: object, span: Span) -> None:
        """Place a label here."""
        self.build.block[:] = land_jumps(self.build.block, label, self.at(span))

    def _branch(self, node: syntax.If) -> None:
        condition = self.condition(node.condition)
        if isinstance(condition, Const):
            self.statement(node.then if condition.value else node.otherwise)
            return
        span = self.at(node.span)
        with self.build.into([]) as then:
            self.statement(node.then)
        with self.build.into([]) as otherwise:
            self.statement(node.otherwise)
        self.build.emit(If(condition, tuple(then), tuple(otherwise), span))

    def _jump(self, node: syntax.Jump) -> None:
        label: object = (self.frame.path, node.label)
        if node.label in self.frame.passed:
            raise refusal("a backward `goto`", node.span, "write the repetition as a `while` or `do` loop")
        if node.label in ("break", "continue"):
            label = self._breaks_to if node.label == "break" else self._continues_to
        elif node.value:
            returns = self.frame.function.returns
            value = self.value_as(node.value, returns)
            self.write(self.result_place(), returns, value)
        span = self.at(node.span)
        self.build.emit(Break(span) if label is None else Goto(label, span))

    def result_place(self) -> Pointer:
        function = self.frame.function
        return Pointer.to(self.local("return", "", function.returns))

    @contextmanager
    def _jumping_to(self, breaks_to: object, continues_to: object) -> Iterator[None]:
        outer = self._breaks_to, self._continues_to
        self._breaks_to, self._continues_to = breaks_to, continues_to
        yield
        self._breaks_to, self._continues_to = outer

    def _loop(self, node: syntax.Loop) -> None:
        span, end = self.at(node.span), object()
        if not node.tests_first and _is_zero(node.condition):  # as macros wrap their statements
            with self._jumping_to(end, end):
                self.statement(node.body)
            self.land(end, node.span)
            return
        self._depth += 1
        if self._depth > MAX_LOOP_DEPTH:
            raise LimitExceeded(f"loops are nested more than {MAX_LOOP_DEPTH} deep", span)
        with self.build.into([]) as body, self._jumping_to(None, end):
            if node.condition and node.tests_first:
                self._leave_unless(node.condition)
            self.statement(node.body)
            self.land(end, node.span)
            self.statement(node.step)
            if node.condition and not node.tests_first:
                self._leave_unless(node.condition)
        self._depth -= 1
        self.build.emit(Loop(tuple(body), span))

    def _leave_unless(self, node: syntax.Expression) -> None:
        """Emit a loop's test, with an exit for each side of an `&&`, so that one of them can be counted."""
        if isinstance(node, syntax.Binary) and node.operator == "&&":
            self._leave_unless(node.left)
            self._leave_unless(node.right)
            return
        condition = self.condition(node)
        span = self.at(node.span)
        self.build.emit(If(self.build.op("!", condition), (Break(span),), (), span))

    def _switch(self, node: syntax.Switch) -> None:
        """Emit each case under the condition that it is chosen, or that the one before falls into it."""
        build, end = self.build, object()
        own = ctype.promoted(self._arithmetic(node.value))
        value = build.let(self.number(node.value, own))
        span = self.at(node.span)
        tests = [case.values and build.let(self._is_among(value, case.values, own)) for case in node.cases]
        is_default = build.op("!", self._any([test for test in tests if test]))
        falls_in: Expr = ZERO
        with self._jumping_to(end, self._continues_to):
            for case, test in zip(node.cases, tests, strict=True):
                self.at(node.span)
                runs = build.let(self._any([falls_in, test or is_default]))
                with build.into([]) as block:
                    if runs != ZERO:
                        self.statement(syntax.Block(tuple(case.statements)))
                if block:
                    build.emit(If(runs, tuple(block), (), span))
                falls_in = ZERO if always_jumps(tuple(block)) else runs
        self.land(end, node.span)

    def _is_among(self, value: Expr, ends: tuple[int, int], own: ctype.Arithmetic) -> Expr:
        build = self.build
        low, high = (Const(value.type.wrap(end), value.type) for end in ends)
        if own.storage.wrap(ends[0]) > own.storage.wrap(ends[1]):
            return ZERO
        if low == high:
            return build.op("==", value, low)
        pairs = (low, value), (value, high)
        tests = (arithmetic.operate(build, "<=", left, right, own, self.runtime) for left, right in pairs)
        return build.op("&&", *tests)

    def _any(self, conditions: list[Expr]) -> Expr:
        total: Expr = ZERO
        for condition in conditions:
            total = self.build.op("||", total, condition)
        return total


def _is_zero(node: syntax.Expression | None) -> bool:
    while isinstance(node, syntax.Cast):
        node = node.operand
    return isinstance(node, syntax.Literal) and not node.value
