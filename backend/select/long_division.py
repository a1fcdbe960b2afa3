"""Builds the loops that divide unsigned integers of either width, one bit of the quotient at a time."""

from __future__ import annotations

import math

from backend.select.instr_info import InstrInfo
from lang.middle.algebra import ONE, ZERO
from lang.middle.builder import IRBuilder, zero
from lang.middle.ir import Carried, Const, Loop, LoopInfo, Operand, Value
from lang.types import I32


def long_division(
    build: IRBuilder, dividend: Operand, divisor: Operand, instr_info: InstrInfo, note: str
) -> tuple[Operand, Operand]:
    """Return the quotient and the remainder, which are both 0 if the divisor is.

    This is restoring division. The divisor starts with its top bit under the dividend's, so the loop runs
    once for each bit that the quotient can have.
    """
    kind = dividend.type
    shift = build.op("sub", build.op("clz", divisor), build.op("clz", dividend))
    can_divide = build.op("ne", divisor, zero(kind))
    count = build.op("select", can_divide, build.op("add", shift, ONE), ZERO)
    aligned = build.op("shl", divisor, shift)

    # A comparison gives the opposite of each bit, so the loop gathers the quotient's complement.
    index, rest, step, inverse = Value(), Value(kind, "rest"), Value(kind, "divisor"), Value(kind, "quotient")
    build.enter(count, index, [rest, step, inverse])
    next_rest, is_short = _try_subtracting(build, rest, step, instr_info)
    next_inverse = build.op("or", build.op("add", inverse, inverse), _widened(build, is_short, inverse))
    last_rest, last_inverse = Value(kind, "rest"), Value(kind, "quotient")
    carried = (
        Carried(rest, dividend, next_rest, last_rest),
        Carried(step, aligned, build.op("shr", step, ONE), Value(kind)),
        Carried(inverse, Const(-1, kind), next_inverse, last_inverse),
    )
    info = LoopInfo(build.span, max_trips=kind.bits, notes=(note,))
    build.emit(Loop(index, count, carried, build.leave(), info))
    return build.op("not", last_inverse), build.op("select", can_divide, last_rest, zero(kind))


def binary_fraction(build: IRBuilder, numerator: Operand, denominator: Operand, note: str) -> Operand:
    """Return as many bits as the type has, of a fraction that is less than one."""
    kind = numerator.type
    count = Const(kind.bits)
    index, rest, bits = Value(), Value(kind, "rest"), Value(kind, "reciprocal")
    build.enter(count, index, [rest, bits])
    # Twice the rest may overflow, so the rest is compared with what it lacks of the denominator.
    gap = build.op("sub", denominator, rest)
    is_short = build.op("ult", rest, gap)
    next_rest = build.op("select", is_short, build.op("add", rest, rest), build.op("sub", rest, gap))
    next_bits = build.op("or", build.op("add", bits, bits), _widened(build, is_short, bits))
    inverse = Value(kind, "reciprocal")
    carried = (
        Carried(rest, numerator, next_rest, Value(kind)),
        Carried(bits, zero(kind), next_bits, inverse),
    )
    build.emit(Loop(index, count, carried, build.leave(), LoopInfo(build.span, notes=(note,))))
    return build.op("not", inverse)


def _try_subtracting(
    build: IRBuilder, rest: Operand, step: Operand, instr_info: InstrInfo
) -> tuple[Operand, Operand]:
    """Return the rest less the step, if it is that large, and then 1 if it was too small."""

    def has(opcode: str, operands: int) -> bool:
        return instr_info.cost(opcode, tuple(Value() for _ in range(operands)), build.ranges) < math.inf

    trial = build.op("sub", rest, step)
    # The two lie less than half the type's range apart, so the difference has the right sign.
    top_word = trial if trial.type is I32 else build.op("high", trial)
    is_short = build.op("shr", top_word, Const(I32.bits - 1))
    if not has("select", 3):
        mask = build.op("sar", trial, Const(trial.type.bits - 1))
        return build.op("add", trial, build.op("and", step, mask)), is_short
    if trial.type is I32 and has("ult", 2):  # this need not wait for the difference
        is_short = build.op("ult", rest, step)
    return build.op("select", is_short, rest, trial), is_short


def _widened(build: IRBuilder, bit: Operand, like: Operand) -> Operand:
    return bit if like.type is I32 else build.op("zext", bit)
