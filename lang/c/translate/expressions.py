"""Translates expressions. Side effects are emitted from left to right, and the value is returned."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial

from attrs import evolve

from lang.arithmetic import single
from lang.c import ctype, syntax
from lang.c.ctype import Arithmetic, CType, refusal
from lang.c.folding import MIRRORED
from lang.c.polynomial import Polynomial
from lang.c.translate import arithmetic
from lang.c.translate.objects import Objects, Value
from lang.c.translate.regions import NULL, Home, Pointer
from lang.c.tree import ONE, ZERO, Const, Expr, If
from lang.diagnostics import Span

_ANY_POINTER = ctype.Pointer(ctype.Void())
_AS_NUMBER = "keep an index into the array, and use --align to promise an alignment"


class ExpressionTranslator(Objects):
    @abstractmethod
    def call(self, node: syntax.Call) -> Value:
        """Inline a call, and return its result."""

    @abstractmethod
    def runtime(self, name: str, *arguments: Expr) -> Expr:
        """Inline a function of the run-time header."""

    @abstractmethod
    def statement(self, node: syntax.Statement) -> None:
        """Translate a statement."""

    def at(self, span: Span) -> Span:
        """Put what is made next down to a place, unless that is in our own header."""
        if not self.frame.function.is_runtime:
            self.build.span = span
        return self.build.span

    def value(self, node: syntax.Expression) -> Value:
        match node:
            case syntax.Refused():
                raise node.error
            case syntax.Literal(Arithmetic() as own):
                held = own.held_as
                bits = single(node.value) if own.is_float else held.wrap(own.storage.wrap(int(node.value)))
                return Const(bits, held)
            case syntax.Name() if node.variable in self.frame.values:
                return self.frame.values[node.variable]
            case syntax.Cast():
                return self.value_as(node.operand, node.type, node.span)
            case syntax.AddressOf():
                return self.place(node.operand).loose()
            case syntax.Unary():
                return self._unary(node)
            case syntax.Binary():
                return self._binary(node)
            case syntax.Assignment():
                return self._assignment(node)
            case syntax.Conditional():
                sides = [partial(self.value_as, side, node.type) for side in (node.then, node.otherwise)]
                return self._choose(node, self.condition(node.condition), *sides)
            case syntax.Call():
                return self.call(node)
            case syntax.StatementExpression():
                return self._statements(node.statements)
        place = self.place(node)
        self.at(node.span)
        return self.read(place, node.type)

    def number(self, node: syntax.Expression, own: Arithmetic) -> Expr:
        value = self.value_as(node, own)
        assert value is not None and not isinstance(value, Pointer)
        return value

    def pointer(self, node: syntax.Expression) -> Pointer:
        value = self.value_as(node, node.type if isinstance(node.type, ctype.Pointer) else _ANY_POINTER)
        assert isinstance(value, Pointer)
        return value

    def condition(self, node: syntax.Expression) -> Expr:
        return self.number(node, ctype.BOOL)

    def place(self, node: syntax.Expression) -> Pointer:
        """Emit an expression that names an object, and return where that lies."""
        match node:
            case syntax.Name():
                self.at(node.span)
                return self.place_of(node.variable)
            case syntax.CompoundLiteral():
                self.declare(node.variable)
                return self.place_of(node.variable)
            case syntax.Dereference():
                return self.pointer(node.pointer)
            case syntax.Member():
                whole = self.place(node.whole)
                self.at(node.span)
                return self.memory.member(whole, node.record, node.field)
        if isinstance(node, syntax.Refused | syntax.Literal) or not isinstance(node.type, ctype.Record):
            self.value(node)  # which may have a better complaint
            raise refusal(
                "changing what this expression gives", node.span, "assign to a variable by its name"
            )
        value = self.value(node)
        assert isinstance(value, Pointer)
        return value

    def _statements(self, statements: tuple[syntax.Statement, ...]) -> Value:
        value = None
        for each in statements:
            if isinstance(each, syntax.Expression):
                value = self.value(each)
            else:
                self.statement(each)
        return value

    # Conversions

    def value_as(self, node: syntax.Expression, own: CType, span: Span | None = None) -> Value:
        if isinstance(own, ctype.Void) and isinstance(node, syntax.Name):
            return None  # as in `(void)unused`
        value = self.value(node)
        self.at(span or node.span)
        if isinstance(node.type, ctype.Array) and isinstance(value, Pointer) and value.subscripts is not None:
            value = evolve(value, subscripts=(*value.subscripts, Polynomial()))
        return self.convert(value, node.type, own)

    def convert(self, value: Value, source: CType, target: CType) -> Value:
        build = self.build
        if isinstance(target, ctype.Unsupported):
            raise target.refusal(build.span)
        if value is None or isinstance(target, ctype.Void):
            return None
        if isinstance(value, Pointer):
            return self._convert_pointer(value, source, target)
        if isinstance(source, Arithmetic) and isinstance(target, Arithmetic):
            return arithmetic.convert(build, value, source, target, self.runtime)
        if isinstance(target, ctype.Pointer) and isinstance(value, Const) and not value.value:
            return NULL
        raise refusal(
            "making a pointer or a union from a number", build.span, "pass the memory as a parameter"
        )

    def _convert_pointer(self, pointer: Pointer, source: CType, target: CType) -> Value:
        if target == ctype.BOOL:
            return self.build.op("!", self.memory.is_null(pointer))
        if isinstance(target, Arithmetic):
            raise refusal("taking a pointer as a number", self.build.span, _AS_NUMBER)
        if not isinstance(target, ctype.Pointer):
            return pointer
        self.memory.note_cast(pointer, target.target)
        before = source.element if isinstance(source, ctype.Array) else getattr(source, "target", None)
        return pointer if before == target.target else evolve(pointer, subscripts=None)

    # Operators

    def _unary(self, node: syntax.Unary) -> Expr:
        if node.operator == "!":
            operand = self.condition(node.operand)
        else:
            operand = self.number(node.operand, self._arithmetic(node))
        self.at(node.span)
        return self.build.op(node.operator, operand)

    def _arithmetic(self, node: syntax.Expression) -> Arithmetic:
        """Return the type of an expression that must be a number."""
        if isinstance(node.type, ctype.Unsupported):
            raise node.type.refusal(node.span)
        assert isinstance(node.type, Arithmetic)
        return node.type

    def _binary(self, node: syntax.Binary) -> Value:
        if node.operator == ",":
            self.value_as(node.left, ctype.Void())
            return self.value_as(node.right, node.type)
        if node.operator == "&&":
            return self._choose(
                node, self.condition(node.left), lambda: self.condition(node.right), lambda: ZERO
            )
        if node.operator == "||":
            return self._choose(
                node, self.condition(node.left), lambda: ONE, lambda: self.condition(node.right)
            )
        left, right = self.value(node.left), self.value(node.right)
        self.at(node.span)
        return self._operate(node.operator, left, node.left, right, node.right)[0]

    def _operate(
        self, operator: str, left: Value, first: syntax.Expression, right: Value, second: syntax.Expression
    ) -> tuple[Value, CType]:
        """Apply an operator to the values of two expressions, and return the result with its type."""
        build = self.build
        assert left is not None and right is not None
        if isinstance(left, Pointer) or isinstance(right, Pointer):
            return self._operate_on_pointers(operator, left, first, right, second)
        kinds = self._arithmetic(first), self._arithmetic(second)
        is_shift = operator in ("<<", ">>")
        own = ctype.promoted(kinds[0]) if is_shift else ctype.common_type(*kinds)
        left = arithmetic.convert(build, left, kinds[0], own, self.runtime)
        right = arithmetic.convert(build, right, kinds[1], ctype.INT if is_shift else own, self.runtime)
        return arithmetic.operate(build, operator, left, right, own, self.runtime), own

    def _operate_on_pointers(
        self,
        operator: str,
        left: Expr | Pointer,
        first: syntax.Expression,
        right: Expr | Pointer,
        second: syntax.Expression,
    ) -> tuple[Value, CType]:
        if not isinstance(left, Pointer):
            return self._operate_on_pointers(MIRRORED.get(operator, operator), right, second, left, first)
        assert isinstance(first.type, ctype.Pointer)
        if operator in MIRRORED:
            other = self.convert(right, second.type, first.type)
            assert isinstance(other, Pointer)
            return self._compare_pointers(operator, left, other), ctype.INT
        size = self.size_of(first.type.target)
        if isinstance(right, Pointer):
            return self.exact_quotient(self._distance(left, right), size), ctype.INT
        count = self.build.polynomial(
            arithmetic.resize(self.build, right, self._arithmetic(second), ctype.INT)
        )
        count = -count if operator == "-" else count
        subscripts = (*left.subscripts[:-1], left.subscripts[-1] + count) if left.subscripts else None
        return evolve(left, offset=left.offset + count * size, subscripts=subscripts), first.type

    def exact_quotient(self, bytes_apart: Polynomial, size: Polynomial) -> Expr:
        build = self.build
        if size.constant and bytes_apart.divisor % size.constant == 0:
            return build.expression(bytes_apart.divide(size.constant)[0])
        return build.op("/", build.expression(bytes_apart), build.expression(size))

    def _distance(self, left: Pointer, right: Pointer) -> Polynomial:
        """Return how many bytes one pointer is beyond another, which C defines only within one array."""
        if (
            not left.regions
            or not right.regions
            or (len(left.regions) == 1 and left.regions == right.regions)
        ):
            return left.offset - right.offset
        first, second = self.memory.address(left), self.memory.address(right)
        if first and second:
            return self.build.polynomial(first) - self.build.polynomial(second)
        if not set(left.regions).isdisjoint(right.regions):
            return left.offset - right.offset
        names = f"`{left.regions[0].name}` and `{right.regions[0].name}`"
        hint = "each pointer that the caller passes is an array of its own, so pass a count instead"
        raise refusal(f"ordering or subtracting pointers into {names}", self.build.span, hint)

    def _compare_pointers(self, operator: str, left: Pointer, right: Pointer) -> Expr:
        build, memory = self.build, self.memory
        if operator not in ("==", "!="):
            return self._compare_offsets(operator, left, right)
        if not left.regions or not right.regions:
            same = memory.is_null(right if right.regions else left)
        elif len(left.regions) == 1 and left.regions == right.regions:
            same = self._are_at_same_place(left, right)
        elif (first := memory.address(left)) and (second := memory.address(right)):
            same = build.op("==", first, second)
        elif self._may_be_a_copy(left, right) or self._may_be_a_copy(right, left):
            construct = "exporting a comparison of the caller's pointer with a constant table"
            raise refusal(construct, build.span, "the function has its own copy of the table, so pass a flag")
        elif any(a is not b and a.root is b.root for a in left.regions for b in right.regions):
            raise refusal(
                "comparing pointers to different members of a struct", build.span, "compare indices"
            )
        elif set(left.regions).isdisjoint(right.regions):
            same = build.op("&&", memory.is_null(left), memory.is_null(right))
        else:
            same = self._are_at_same_place(left, right)
        return same if operator == "==" else build.op("!", same)

    def _may_be_a_copy(self, ours: Pointer, theirs: Pointer) -> bool:
        """Return whether a linked function's table may be one that its caller points to the original of."""
        is_table = any(each.home is Home.CONSTANT and each.root.variable for each in ours.regions)
        return is_table and any(map(self.memory.storage.has_addresses, theirs.regions))

    def _are_at_same_place(self, left: Pointer, right: Pointer) -> Expr:
        same_region = self.build.op("==", left.selector, right.selector)
        return self.build.op("&&", same_region, self.build.op("==", *self._in_units(left, right)))

    def _compare_offsets(self, operator: str, left: Pointer, right: Pointer) -> Expr:
        distance = self._distance(left, right)
        if distance == left.offset - right.offset:
            return self.build.op(operator, *self._in_units(left, right))
        return self.build.op(operator, self.build.expression(distance), ZERO)

    def _in_units(self, *pointers: Pointer) -> list[Expr]:
        """Return offsets in the largest unit that they share, which is usually an element."""
        unit = max(1, math.gcd(*(pointer.offset.divisor for pointer in pointers)))
        return [self.build.expression(pointer.offset.divide(unit)[0]) for pointer in pointers]

    def _assignment(self, node: syntax.Assignment) -> Value:
        own, old = node.target.type, None
        if node.operator:
            right = self.value(node.value)
            place = self.place(node.target)
            self.at(node.target.span)
            old = self.read(place, own)
            self.at(node.span)
            new = self.convert(*self._operate(node.operator, old, node.target, right, node.value), own)
        else:
            new = self.value_as(node.value, own)
            place = self.place(node.target)
        if new is not None and not isinstance(new, Pointer):
            new = self.build.let(
                new, node.target.variable.name if isinstance(node.target, syntax.Name) else ""
            )
        self.at(node.target.span)
        self.write(place, own, new)
        return old if node.is_postfix else new

    def _choose(
        self,
        node: syntax.Expression,
        condition: Expr,
        then: Callable[[], Value],
        otherwise: Callable[[], Value],
    ) -> Value:
        """Emit one of two sides, as the condition says, and return its value."""
        if isinstance(condition, Const):
            return then() if condition.value else otherwise()
        span = self.at(node.span)
        own = ctype.BOOL if isinstance(node, syntax.Binary) else node.type
        result = Pointer.to(self.local(node, "", own))
        blocks = []
        for side in (then, otherwise):
            with self.build.into([]) as block:
                self.write(result, own, side())
            blocks.append(tuple(block))
        self.build.emit(If(condition, blocks[0], blocks[1], span))
        self.at(node.span)
        return self.read(result, own)
