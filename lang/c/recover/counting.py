"""Works out how often a loop passes a test that compares linear values.

A loop that nothing else leaves is taken to run fewer than 2**31 times, as the kernel language requires of any
loop, and its counter is taken not to leap its bound and wrap around. One that can also `break` may have a
bound that is never reached, so its count is exact, or saturates.
"""

from __future__ import annotations

from typing import NamedTuple

from lang.c.builder import Builder
from lang.c.folding import MIRRORED
from lang.c.limits import NARROWINGS, fits
from lang.c.polynomial import Polynomial
from lang.c.recover.inductions import Inductions, Linear, Narrow
from lang.c.tree import ONE, ZERO, Const, Expr, Op, substitute
from lang.types import I32

_LONGEST_STEP = 1024  # a longer one might be meant to wrap around, which would not take long


class Range(NamedTuple):
    """The values from `low` to just before `high`, one for each time that the test is passed."""

    low: Expr
    high: Expr
    is_exact: bool  # `high` is not below `low`

    def length(self, build: Builder) -> Expr:
        end = self.high if self.is_exact else build.op("max", self.high, self.low)
        return build.canonical(build.op("-", end, self.low))


class _Side(NamedTuple):
    """One operand of the test: its first value, and its step."""

    start: Expr
    step: int
    narrow: Narrow | None = None


class Counter:
    def __init__(self, build: Builder, inductions: Inductions, may_break: bool) -> None:
        self._build, self._inductions, self._may_break = build, inductions, may_break

    def count(self, goes_on: Expr) -> Range | None:
        """Return a range as long as the run of iterations in which the condition holds, if that is known."""
        test = self._comparison(goes_on)
        if test is None:
            return None
        name, first, second, is_unsigned = test
        if name == "!=" and (bits := self._count_bits(first, second) or self._count_bits(second, first)):
            return Range(ZERO, bits, is_exact=True)
        left, right = self._side(first), self._side(second)
        if left is None or right is None or left.step == right.step:
            return None
        if name in (">", ">=") or (name == "!=" and left.step < right.step):
            name, left, right = MIRRORED[name], right, left
        if not left.step >= 0 >= right.step or name == "==":
            return None
        if (left.narrow or right.narrow) and not self._stays_narrow(name, left, right, is_unsigned):
            return None
        found = self._range(name, left, right, is_unsigned)
        for side in (left, right) if found else ():
            self._close_narrow(side)
        return found

    def _count_bits(self, value: Expr, zero: Expr) -> Expr | None:
        """Count a loop that runs until it has cleared, or shifted out, every bit of a word."""
        build = self._build
        for carried in self._inductions.carried if zero == ZERO else ():
            head, step = carried.head, build.expanded(carried.next)
            if value != head and not build.are_same(value, carried.next):
                continue
            start = carried.first if value == head else substitute(step, {head: carried.first})
            match step:
                case Op("&", sides) if (
                    head in sides and build.polynomial(sides[sides[0] == head]) == Polynomial.of(head) - 1
                ):
                    count = build.op("popcount", start)
                case Op(">>>", (shifted, Const(1))) if shifted == head:
                    count = build.op("-", Const(I32.bits), build.op("clz", start))
                case _:
                    continue
            return count
        return None

    def _comparison(self, condition: Expr) -> tuple[str, Expr, Expr, bool] | None:
        op = self._build.definition(condition)
        inner = self._build.definition(op.args[0]) if op and op.name == "!" else None
        if inner and inner.name == "ult":
            return "<=", inner.args[1], inner.args[0], True
        if op and op.name == "ult":
            return "<", op.args[0], op.args[1], True
        if op and op.name in MIRRORED and not op.args[0].type.is_float:
            return op.name, op.args[0], op.args[1], False
        return None

    def _side(self, value: Expr) -> _Side | None:
        build = self._build
        if (form := self._inductions.form_of(value)) and form.step.constant is not None:
            return _Side(build.expression(form.start, value.type), form.step.constant)
        for narrow in self._inductions.narrow:
            carried = narrow.carried
            if value == carried.head:
                return _Side(carried.first, narrow.step, narrow)
            if build.are_same(value, carried.next):
                start = build.op(narrow.narrowing, build.op("+", carried.first, Const(narrow.step)))
                return _Side(start, narrow.step, narrow)
        return None

    def _stays_narrow(self, name: str, small: _Side, large: _Side, is_unsigned: bool) -> bool:
        """Return whether a narrow counter meets its bound before it wraps."""
        moving, bound = (small, large) if small.narrow else (large, small)
        assert moving.narrow
        room, limits = NARROWINGS[moving.narrow.narrowing], self._build.limits
        if bound.step or (is_unsigned and room[0] < 0):
            return False
        if name == "!=":
            is_in_order = limits(small.start)[1] <= limits(large.start)[0]
            return abs(moving.step) == 1 and is_in_order and fits(limits(bound.start), room)
        overshoot = moving.step - (0 if name == "<=" else 1 if moving.step > 0 else -1)
        low, high = limits(bound.start)
        if fits((low + overshoot, high + overshoot), room):
            return True
        return abs(moving.step) == 1 and not self._may_break  # if it wrapped, it would never stop

    def _close_narrow(self, side: _Side) -> None:
        """Record that a narrow counter is linear, unless it may wrap before it is first tested."""
        if side.narrow is None:
            return
        first = side.narrow.carried.first
        if (self._build.polynomial(side.start) - self._build.polynomial(first)).constant is not None:
            low, high = self._build.limits(first)
            is_next = side.start != first
            if not is_next or fits((low + side.step, high + side.step), NARROWINGS[side.narrow.narrowing]):
                form = Linear(self._build.polynomial(first), Polynomial.of(side.step))
                self._inductions.linear[side.narrow.carried.head] = form

    def _range(self, name: str, small: _Side, large: _Side, is_unsigned: bool) -> Range | None:
        build, step = self._build, small.step - large.step
        low, high = small.start, large.start
        is_fixed = isinstance(low, Const) and isinstance(high, Const)
        if step > 1 and (name == "!=" or is_unsigned) and self._may_break:
            return None
        if step > _LONGEST_STEP and not (is_fixed and self._is_far_from_ends(low, high, step)):
            return None
        if is_unsigned and small.step and large.step and (name == "<=" or step > 2):
            return None
        if name == "!=":
            return self._covering(build.op("-", high, low), step)
        if name == "<=":
            ends = self._made_strict(low, high, large.step == 0, is_unsigned)
            if ends is None:
                return None
            low, high = ends
        if is_unsigned:
            return self._unsigned_range(low, high, step)
        if low.type is I32 and step == 1:
            if small.step:
                return Range(low, high, is_exact=False)
            if not self._may_break and build.limits(high)[0] - build.limits(low)[1] >= I32.min:
                return Range(ZERO, build.canonical(build.op("-", high, low)), is_exact=False)
        return self._covering(build.op("-", build.op("max", high, low), low), step)

    def _is_far_from_ends(self, low: Expr, high: Expr, step: int) -> bool:
        return all(fits(self._build.limits(end), (0, I32.max - step)) for end in (low, high))

    def _made_strict(
        self, low: Expr, high: Expr, moves_high: bool, is_unsigned: bool
    ) -> tuple[Expr, Expr] | None:
        """Return the operands of a `<` that stands for `low <= high`, by moving one of them."""
        build, integer = self._build, low.type
        moved, amount = (high, 1) if moves_high else (low, -1)
        last = (-1 if moves_high else 0) if is_unsigned else (integer.max if moves_high else integer.min)
        if fits((last, last), build.limits(moved)) and (self._may_break or isinstance(moved, Const)):
            return None  # the test may always hold
        moved = build.canonical(build.op("+", moved, Const(amount, integer)))
        return (low, moved) if moves_high else (moved, high)

    def _unsigned_range(self, low: Expr, high: Expr, step: int) -> Range | None:
        build = self._build
        if low == Const(step - 1):  # as in `while (n >= 4) n -= 4`
            return self._covering(build.op("udiv", high, Const(step)), 1)
        if low == ZERO:
            return self._covering(high, step)
        return self._covering(
            build.op("?:", build.op("ult", low, high), build.op("-", high, low), ZERO), step
        )

    def _covering(self, distance: Expr, step: int) -> Range | None:
        """Return the range of the steps that cover an unsigned distance."""
        build = self._build
        distance = build.canonical(distance)
        is_short = fits(build.limits(distance), (0, I32.max))
        if distance.type is not I32:
            if self._may_break and not is_short:
                return None
            distance = build.op("i32", distance)
        if step > 1:
            quotient, rest = build.polynomial(distance).divide(step)
            rounded_up = build.op("udiv", build.op("+", distance, Const(step - 1)), Const(step))
            distance = build.expression(quotient) if is_short and rest.constant == 0 else rounded_up
        elif self._may_break and not is_short:
            distance = build.op("?:", build.op("<", distance, ZERO), Const(I32.max), distance)
        return Range(ZERO, distance, is_exact=True)

    def once_more(self, passes: Range) -> Range:
        """Return the iterations of a loop that makes its test last."""
        build, length = self._build, passes.length(self._build)
        if self._may_break:
            length = build.op("min", length, Const(I32.max - 1))
        return Range(ZERO, build.canonical(build.op("+", length, ONE)), is_exact=True)
