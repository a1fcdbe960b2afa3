"""Cheaper code for an operation when a constant or a range says enough about its operands.

Division by a constant follows Granlund and Montgomery (1994).
"""

from __future__ import annotations

from lang.middle.algebra import ONE, ZERO
from lang.middle.builder import IRBuilder
from lang.middle.ir import Const, Operand
from lang.middle.opcodes import INT_MAX, INT_MIN, wrap


def product(build: IRBuilder, x: Operand, factor: int) -> Operand:
    """By shifts and sums, one for each digit of the factor's non-adjacent form."""
    terms = []
    for shift in range(32):
        if factor & 1:
            digit = 2 - (factor & 3)
            terms.append((digit < 0, build.op("shl", x, Const(shift))))
            factor -= digit
        factor >>= 1
    total: Operand = ZERO
    for negative, term in sorted(terms, key=lambda term: term[0]):
        total = build.op("sub" if negative else "add", total, term)
    return total


def quotient(build: IRBuilder, x: Operand, divisor: int) -> Operand:
    """Truncated toward zero, for a divisor other than 0."""
    magnitude = abs(divisor)
    if magnitude.bit_count() == 1:
        shift = magnitude.bit_length() - 1
        bias = build.op("and", build.op("sar", x, Const(31)), Const(magnitude - 1))
        found = build.op("sar", build.op("add", x, bias), Const(shift))
    else:
        found = build.op("sub", _floor(build, x, magnitude), build.op("sar", x, Const(31)))
    return build.op("neg", found) if divisor < 0 else found


def _floor(build: IRBuilder, x: Operand, divisor: int) -> Operand:
    """x times a reciprocal that is a shade too large, which leaves a negative x just one short."""
    most = build.ranges(x).magnitude
    shift = next(k for k in range(1, 64) if (divisor - (1 << k) % divisor) * most < 1 << k)
    if ((1 << shift) // divisor + 1) * most <= INT_MAX and shift < 32:
        return build.op("sar", build.op("mul", x, Const((1 << shift) // divisor + 1)), Const(shift))
    shift = max(shift, 32)
    reciprocal = (1 << shift) // divisor + 1
    high = build.op("mulhi", x, Const(wrap(reciprocal)))
    return build.op("sar", build.op("add", high, x) if reciprocal > INT_MAX else high, Const(shift - 32))


def ordering(build: IRBuilder, opcode: str, a: Operand, b: Operand) -> Operand | None:
    """`a < b` or `a <= b` as the sign of a difference, if that cannot overflow."""
    if opcode == "le":
        a, b = b, a
    left, right = build.ranges(a), build.ranges(b)
    if left.low - right.high < INT_MIN or left.high - right.low > INT_MAX:
        return None
    less = build.op("shr", build.op("sub", a, b), Const(31))
    return less if opcode == "lt" else build.op("xor", less, ONE)
