"""C's operators and conversions in terms of the kernel language's, whose integers are all signed.

A value of a narrow type is held extended to a word. An unsigned word or double word is held as its bits.
"""

from __future__ import annotations

from collections.abc import Callable

from lang.c.builder import Builder
from lang.c.ctype import INT, Arithmetic
from lang.c.folding import MIRRORED, integer_of
from lang.c.tree import Const, Expr
from lang.types import I32, I64

Runtime = Callable[..., Expr]  # calls a function of the run-time header, by name


def resize(build: Builder, value: Expr, source: Arithmetic, target: Arithmetic) -> Expr:
    """Convert between integer types, keeping the low bits."""
    if target.held_as is I64:
        if value.type is I64:
            return value
        return build.op("zext" if source.is_unsigned else "i64", value)
    if value.type is I64:
        value = build.op("i32", value)
    return build.op(str(target.storage), value) if target.size < INT.size else value


def convert(build: Builder, value: Expr, source: Arithmetic, target: Arithmetic, runtime: Runtime) -> Expr:
    """Convert a number as a cast does."""
    if source == target:
        return value
    if target.is_bool:
        return build.truth(value)
    if source.is_float:
        if target.size < INT.size or target == INT:
            return resize(build, build.op("i32", value), INT, target)
        return runtime(f"float_to_{target.storage}", value)
    if not target.is_float:
        return resize(build, value, source, target)
    low, high = build.limits(value)
    if high <= I32.max and low >= (0 if source.is_unsigned else I32.min):
        return build.op("f32", resize(build, value, source, INT))
    return runtime(f"{source.storage}_to_float", value)


def operate(
    build: Builder, operator: str, left: Expr, right: Expr, own: Arithmetic, runtime: Runtime
) -> Expr:
    """Apply a binary operator to operands of this promoted type. A shift's count is a word."""
    if not own.is_unsigned or operator in ("==", "!="):
        return build.op(operator, left, right)
    if operator == ">>":
        return build.op(">>>", left, right)
    if operator in MIRRORED:
        return _compare_unsigned(build, operator, left, right)
    if operator not in ("/", "%") or _are_small(build, left, right):
        return build.op(operator, left, right)
    name = "udiv" if operator == "/" else "umod"
    if own.held_as is I32:
        return build.op(name, left, right)
    divisor = integer_of(right) or 0
    if divisor > 0 and divisor.bit_count() == 1:
        if operator == "/":
            return build.op(">>>", left, Const(divisor.bit_length() - 1))
        return build.op("&", left, Const(divisor - 1, I64))
    return runtime(f"{name}64", left, right)


def _are_small(build: Builder, *values: Expr) -> bool:
    return all(build.limits(value)[0] >= 0 for value in values)


def _compare_unsigned(build: Builder, operator: str, left: Expr, right: Expr) -> Expr:
    if _are_small(build, left, right):
        return build.op(operator, left, right)
    if left.type is I64:  # flipping both signs gives the signed order
        return build.op(operator, *(build.op("+", side, Const(I64.min, I64)) for side in (left, right)))
    below = build.op("ult", left, right) if operator in ("<", ">=") else build.op("ult", right, left)
    return below if operator in ("<", ">") else build.op("!", below)
