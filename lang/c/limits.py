"""Interval arithmetic: the least and the greatest value of an operation, from those of its operands."""

from __future__ import annotations

from collections.abc import Sequence

from lang.c.tree import Limits
from lang.signature import Element
from lang.types import I32, Type

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "ult")
NARROWINGS = {element.value: element.limits for element in Element if element.is_narrow}
SATURATIONS = {"sat8": Element.I8.limits, "sat16": Element.I16.limits, "sat32": Element.I32.limits}


def fits(inner: Limits, outer: Limits) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def limits_of(name: str, args: Sequence[Limits], result: Type) -> Limits:
    """Return the limits of an operation on integers. Where it may wrap, they are those of its type."""
    whole = result.min, result.max
    exact = _of_unary(name, args[0]) if len(args) == 1 else _of_several(name, args, result)
    return exact if exact and fits(exact, whole) else whole


def _of_unary(name: str, x: Limits) -> Limits | None:
    low, high = x
    match name:
        case "-":
            return -high, -low
        case "~":
            return ~high, ~low
        case "abs":
            return 0, max(-low, high)
        case "i32" | "i64":
            return x
        case "zext":
            return x if low >= 0 else (0, I32.mask)
        case "clz" | "popcount":
            return 0, 64
    return NARROWINGS.get(name) or SATURATIONS.get(name)


def _of_several(name: str, args: Sequence[Limits], result: Type) -> Limits | None:
    (a, b), (c, d) = args[-2:]
    match name:
        case "+":
            return a + c, b + d
        case "-":
            return a - d, b - c
        case "*":
            corners = (a * c, a * d, b * c, b * d)
            return min(corners), max(corners)
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "?:":
            return min(a, c), max(b, d)
        case "&" if a >= 0 or c >= 0:
            return 0, min(high for low, high in args if low >= 0)
        case "|" | "^" if a >= 0 and c >= 0:
            return 0, (1 << max(b, d).bit_length()) - 1
        case "<<" if 0 <= c <= d < 64:
            return min(a << c, a << d), max(b << c, b << d)
        case ">>" | ">>>" if 0 <= c <= d < 64 and (name == ">>" or a >= 0):
            return min(a >> c, a >> d), max(b >> c, b >> d)
        case ">>>" if 0 < c < result.bits:
            return 0, result.mask >> c
        case "/" | "udiv" if c > 0 and a >= 0:
            return a // d, b // c
        case "%" | "umod" if c > 0:
            return (0 if a >= 0 or name == "umod" else 1 - d), d - 1
    return None
