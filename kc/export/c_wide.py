"""C expressions on `i64` operands. Every term that stands for an `i64` has the C type `int64_t`."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from kc.export.c_terms import ATOM, WIDE_UNBOUNDED, WRAPPING, Term, call, infix, literal, operation
from lang.types import I32, I64, Type


def typed_operation(name: str, args: Sequence[Term], operand_type: Type) -> Term:
    """Return an operator or built-in of the language on operands of any one type."""
    if operand_type is I64:
        return _wide_operation(name, args)
    if name == "i64":
        return Term(f"(int64_t){args[0].within(ATOM)}", wide_magnitude=args[0].magnitude)
    if name == "zext":
        return Term(f"(int64_t)(uint32_t){args[0].within(ATOM)}", wide_magnitude=I32.mask)
    return operation(name, args, operand_type.is_float)


def wide_literal(value: int) -> Term:
    """Return a constant of type `int64_t`, however small it is."""
    if value == I64.min:
        text = str(literal(value))
    else:
        sign = "-" if value < 0 else ""
        text = f"{sign}INT64_C({literal(abs(value))})"
    return Term(text, constant=value, wide_magnitude=abs(value))


def _wide_operation(name: str, args: Sequence[Term]) -> Term:
    if name in ("mac", "msu"):
        # Apart, the product of two words is C's own, which a compiler knows for a widening multiply.
        return _binary("+" if name == "mac" else "-", args[0], _binary("*", args[1], args[2]))
    if name == "?:":
        return operation(name, args, floating=False)
    if name == "i32":
        return Term(f"(int32_t){args[0].within(ATOM)}")
    if name == "sat32":
        return call(name, args)
    if name.isidentifier():
        return call("max64" if name == "VGTM" else f"{name}64", args)
    if name == "~":
        return Term(f"~{args[0].within(ATOM)}")
    if len(args) == 1:
        return call("neg64", args)
    return _binary(name, args[0], args[1])


def _binary(sign: str, left: Term, right: Term) -> Term:
    """Return a binary operator: C's own where it cannot overflow, and otherwise the runtime's."""
    a, b = left.wide_magnitude, right.wide_magnitude
    if sign in ("+", "-", "*"):
        magnitude = a * b if sign == "*" else a + b
        if magnitude < WIDE_UNBOUNDED:
            return evolve(infix(sign, left, right), wide_magnitude=magnitude)
    # A division overflows only when the least integer is divided by -1.
    if sign in ("/", "%") and (a < WIDE_UNBOUNDED or right.constant not in (None, -1)):
        return evolve(infix(sign, left, right), wide_magnitude=a)
    if sign in WRAPPING:
        return call(f"{WRAPPING[sign]}64", (left, right))
    if sign == ">>":
        shifted = (a >> int(right.constant or 0) % I64.bits) + 1
        return evolve(infix(sign, left, right), wide_magnitude=min(shifted, a))
    if sign in ("&", "|", "^"):
        return infix(sign, left, right)
    return infix(sign, left, right, 1)  # a comparison
