"""Proves that the arithmetic of a subscript, size or loop bound cannot overflow.

The language wraps, and C's signed operators must not. Wrapping functions are always right, but a C compiler
reads and optimises `x[i + 1]` better, so the plain operator is used wherever intervals show it to be safe.
"""

from __future__ import annotations

from typing import NamedTuple

from lang import typed
from lang.limits import MAX_ELEMENTS
from lang.types import I32


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int


INT32 = Interval(I32.min, I32.max)
IN_ARRAY = Interval(0, MAX_ELEMENTS)  # holds any size or subscript of a run that has no error


class Intervals:
    """Bounds on integer expressions, from what is known of the variables that are never assigned."""

    def __init__(self) -> None:
        self._known: dict[typed.Variable, Interval] = {}

    def learn_size(self, node: typed.Expression, within: Interval = IN_ARRAY) -> None:
        """Narrow the parameters that an array's size is a sum of."""
        match node:
            case typed.Read(variable):
                known = self.of(node)
                self._known[variable] = Interval(max(known.low, within.low), min(known.high, within.high))
            case typed.Apply("+" | "-", (_, _)):
                for operand, interval in zip(node.args, self.of_operands(node, within), strict=True):
                    self.learn_size(operand, interval)

    def learn_value(self, variable: typed.Variable, value: typed.Expression) -> None:
        """Record the bounds of a `let` variable's value."""
        if not variable.mutable:
            self._known[variable] = self.of(value)

    def learn_loop(self, loop: typed.For) -> None:
        """Record the bounds of a loop variable within its body."""
        first, end = self.of(loop.low), self.of(loop.high)
        if not isinstance(loop.step, int) or loop.step > 0:
            self._known[loop.variable] = Interval(first.low, max(first.low, end.high - 1))
        else:
            self._known[loop.variable] = Interval(min(first.high, end.low + 1), first.high)

    def of(self, node: typed.Expression) -> Interval:
        """Return an interval that holds the expression's value."""
        if node.type != typed.ValueType(I32):
            return INT32
        match node:
            case typed.Constant(value):
                return Interval(int(value), int(value))
            case typed.Read(variable):
                return self._known.get(variable, INT32)
            case typed.View(array):
                return _wrap(Interval(*array.element.limits))
            case typed.Apply("+" | "-" | "*", (_, _)):
                return _wrap(self._exact(node))
            case typed.Apply("&", (_, typed.Constant(mask))) if mask >= 0:
                return Interval(0, int(mask))
            case typed.Apply(">>", (left, typed.Constant(count))) if 0 <= count < I32.bits:
                low, high = self.of(left)
                return Interval(low >> int(count), high >> int(count))
            case typed.Apply("/", (left, typed.Constant(divisor))) if divisor > 0:
                low, high = self.of(left)
                return Interval(int(low / divisor), int(high / divisor))
        return INT32

    def cannot_overflow(self, node: typed.Apply, within: Interval) -> bool:
        """Return whether a sum, difference or product is exact, given that its result is `within`."""
        low, high = self._exact(node)
        # An overflow moves the result by a whole modulus or more, which may be too far to end up there.
        modulus = 1 << node.type.scalar.bits
        return low + modulus > within.high and high - modulus < within.low

    def of_operands(self, node: typed.Apply, within: Interval) -> tuple[Interval, Interval]:
        """Return what a result that is `within` implies for each of the operation's two operands."""
        if node.name == "*" or within == INT32:
            return INT32, INT32
        left, right = map(self.of, node.args)
        if node.name == "+":
            return _wrap(_difference(within, right)), _wrap(_difference(within, left))
        return _wrap(_sum(within, right)), _wrap(_difference(left, within))

    def step_cannot_overflow(self, loop: typed.For) -> bool:
        """Return whether the step that takes the variable past the loop's end stays within `i32`."""
        if not isinstance(loop.step, int):
            return False
        if isinstance(loop.low, typed.Constant) and isinstance(loop.high, typed.Constant):
            values = range(int(loop.low.value), int(loop.high.value), loop.step)
            return not values or INT32.low <= values[-1] + loop.step <= INT32.high
        end = self.of(loop.high)
        if loop.step > 0:
            return end.high - 1 + loop.step <= INT32.high
        return end.low + 1 + loop.step >= INT32.low

    def _exact(self, node: typed.Apply) -> Interval:
        """Return the bounds of a sum, difference or product, if it did not wrap."""
        left, right = self.of(node.args[0]), self.of(node.args[1])
        if node.name == "+":
            return _sum(left, right)
        if node.name == "-":
            return _difference(left, right)
        corners = [left.low * right.low, left.low * right.high, left.high * right.low, left.high * right.high]
        return Interval(min(corners), max(corners))


def _sum(left: Interval, right: Interval) -> Interval:
    return Interval(left.low + right.low, left.high + right.high)


def _difference(left: Interval, right: Interval) -> Interval:
    return Interval(left.low - right.high, left.high - right.low)


def _wrap(exact: Interval) -> Interval:
    """Return the interval after wrapping: itself if it fits, or else anything."""
    return exact if INT32.low <= exact.low and exact.high <= INT32.high else INT32
