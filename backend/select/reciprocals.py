"""Divides by multiplying, where the divisor is a constant or is the same throughout a loop.

The methods are those of Granlund and Montgomery, "Division by Invariant Integers using Multiplication"
(1994), figures 4.1 and 5.1. Signed words and constant divisors are left to `strength_reduction.py`.
"""

from __future__ import annotations

from attrs import frozen

from backend.select.long_division import binary_fraction
from lang.middle.algebra import ONE, ZERO
from lang.middle.builder import IRBuilder, zero
from lang.middle.ir import Const, Operand
from lang.types import I32

_NOTE = "finds a reciprocal, so that a later loop can multiply instead of dividing"


def divide_by_constant(build: IRBuilder, x: Operand, divisor: int, largest: int) -> Operand:
    """Return the unsigned quotient of `x`, which is at most `largest`, by a positive constant."""
    kind = x.type
    limit = 1 << kind.bits
    if divisor.bit_count() == 1:
        return build.op("shr", x, Const(divisor.bit_length() - 1))
    if divisor > largest:
        return zero(kind)
    # Take the fewest fraction bits at which the reciprocal's error cannot add up to one.
    shift = 1
    while (divisor - (1 << shift) % divisor) * largest >= 1 << shift:
        shift += 1
    reciprocal = (1 << shift) // divisor + 1
    if reciprocal * largest < limit and shift < kind.bits:
        return build.op("shr", build.op("mul", x, Const(kind.wrap(reciprocal), kind)), Const(shift))

    shift = max(shift, kind.bits)
    reciprocal = (1 << shift) // divisor + 1
    high = _multiply_high(build, x, Const(kind.wrap(reciprocal), kind))
    if reciprocal < limit:
        return build.op("shr", high, Const(shift - kind.bits))
    return _add_top_bit(build, x, high, ONE, Const(shift - kind.bits - 1))


@frozen
class UnsignedReciprocal:
    """What dividing by one unsigned value takes, of either width."""

    factor: Operand  # without its top bit, which is one and does not fit
    first_shift: Operand
    second_shift: Operand
    mask: Operand  # all ones, unless the divisor is zero

    @staticmethod
    def of(build: IRBuilder, divisor: Operand) -> UnsignedReciprocal:
        """Emit the code that finds a divisor's reciprocal."""
        kind = divisor.type
        one = Const(1, kind)
        log = _ceiling_log(build, divisor)
        first_shift = build.op("min", log, ONE)
        second_shift = build.op("sub", log, first_shift)
        power = build.op("shl", build.op("shl", one, first_shift), second_shift)  # it may wrap to zero
        fraction = binary_fraction(build, build.op("sub", power, divisor), divisor, _NOTE)
        mask = build.op("select", build.op("ne", divisor, zero(kind)), Const(-1, kind), zero(kind))
        return UnsignedReciprocal(build.op("add", fraction, one), first_shift, second_shift, mask)

    def divide(self, build: IRBuilder, x: Operand) -> Operand:
        """Return the quotient."""
        high = _multiply_high(build, x, self.factor)
        return build.op("and", _add_top_bit(build, x, high, self.first_shift, self.second_shift), self.mask)


@frozen
class SignedReciprocal:
    """What dividing by one signed word takes."""

    factor: Operand  # less 2 to the 32nd
    shift: Operand
    sign: Operand  # of the divisor: -1, 0 or 1

    @staticmethod
    def of(build: IRBuilder, divisor: Operand) -> SignedReciprocal:
        """Emit the code that finds a divisor's reciprocal."""
        magnitude = build.op("abs", divisor)
        shift = build.op("max", build.op("sub", _ceiling_log(build, magnitude), ONE), ZERO)
        # For a divisor of 1 the quotient is a whole number, of which only the fraction is wanted.
        numerator = build.op("shl", build.op("ne", magnitude, ONE), shift)
        fraction = binary_fraction(build, numerator, magnitude, _NOTE)
        sign = build.op("min", build.op("max", divisor, Const(-1)), ONE)
        return SignedReciprocal(build.op("add", fraction, ONE), shift, sign)

    def divide(self, build: IRBuilder, x: Operand) -> Operand:
        """Return the quotient, truncated toward zero."""
        floor = build.op("sar", build.op("add", x, build.op("mulhi", x, self.factor)), self.shift)
        return build.op("mul", build.op("sub", floor, build.op("sar", x, Const(I32.bits - 1))), self.sign)


def _ceiling_log(build: IRBuilder, x: Operand) -> Operand:
    return build.op("sub", Const(x.type.bits), build.op("clz", build.op("sub", x, Const(1, x.type))))


def _add_top_bit(build: IRBuilder, x: Operand, high: Operand, first: Operand, second: Operand) -> Operand:
    """Return `x + high`, shifted right by both amounts, in a way that cannot overflow."""
    half = build.op("add", high, build.op("shr", build.op("sub", x, high), first))
    return build.op("shr", half, second)


def _multiply_high(build: IRBuilder, a: Operand, b: Operand) -> Operand:
    """Return the upper half of an unsigned product."""
    if a.type is I32:
        return build.op("umulhi", a, b)

    def product(half_of_a: str, half_of_b: str) -> Operand:
        return build.op("mul", word(half_of_a, a), word(half_of_b, b))

    def word(half: str, value: Operand) -> Operand:
        return build.op("zext", build.op(half, value))

    first = build.op("add", product("high", "low"), word("high", product("low", "low")))
    second = build.op("add", product("low", "high"), word("low", first))
    return build.op(
        "add", build.op("add", product("high", "high"), word("high", first)), word("high", second)
    )
