"""Scalar C expressions. A plain operator is used wherever its operands are known not to overflow it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from attrs import frozen

from kc.export.c_runtime import PREFIX
from lang.arithmetic import single
from lang.signature import Element
from lang.types import I32, I64, Number

TYPES = {
    Element.I8: "int8_t",
    Element.U8: "uint8_t",
    Element.I16: "int16_t",
    Element.U16: "uint16_t",
    Element.I32: "int32_t",
    Element.U32: "uint32_t",
    Element.I64: "int64_t",
    Element.F32: "float",
}
_UNBOUNDED = -I32.min  # the magnitude of an integer of which nothing is known
WIDE_UNBOUNDED = -I64.min
_LEAST_INTEGERS = {I32.min: "INT32_MIN", I64.min: "INT64_MIN"}
_MAX_DECIMAL = 99_999  # a greater literal is likely to be a mask, and reads better in hexadecimal
_F32_DIGITS = 9  # this many significant digits tell any two `f32` values apart
_MAGNITUDES = {"sat8": 2**7, "sat16": 2**15, "qround": 2**15, "clz": I32.bits, "popcount": I32.bits, "ult": 1}

# Precedence, from the tightest. It is coarser than C's, to give the parentheses that a reader expects.
ATOM, _PRODUCT, SUM, _ORDER, _OTHER = range(5)
_LEVELS = {"*": _PRODUCT, "/": _PRODUCT, "%": _PRODUCT, "+": SUM, "-": SUM}
_LEVELS |= dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], _ORDER)

# The runtime function for each operator that C leaves undefined on some integers.
WRAPPING = {"+": "add", "-": "sub", "*": "mul", "/": "div", "%": "rem", "<<": "shl", ">>>": "shr"}


@frozen
class Term:
    """A C expression, with what is known of its value."""

    text: str
    magnitude: int = _UNBOUNDED  # a bound on an integer's absolute value
    level: int = ATOM  # how loosely it binds
    constant: Number | None = None
    wide_magnitude: int = WIDE_UNBOUNDED  # takes the place of `magnitude` for an `i64`

    def __str__(self) -> str:
        return self.text

    def within(self, level: int) -> str:
        """Return the text, in parentheses if it binds more loosely than `level`."""
        return self.text if self.level <= level else f"({self.text})"


def literal(value: Number) -> Term:
    """Return the shortest C constant that has exactly this value."""
    if isinstance(value, int):
        text = hex(value) if value > _MAX_DECIMAL else str(value)
        # C reads the least integer as the negation of a number that is too large for its type.
        return Term(_LEAST_INTEGERS.get(value, text), abs(value), constant=value)
    if math.isnan(value):
        return Term('__builtin_nanf("")')
    if math.isinf(value):
        return Term("-__builtin_inff()" if value < 0 else "__builtin_inff()")
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, _F32_DIGITS + 1))
    shortest = next(candidate for candidate in candidates if single(candidate) == value)
    return Term(f"{shortest!r}f")


def element_term(text: str, element: Element) -> Term:
    """Return a term whose value is known only to lie within the element's type."""
    return Term(text, max(map(abs, element.limits))) if element.is_narrow else Term(text)


def loaded(term: Term, element: Element) -> Term:
    """Return the value that an array's element loads as. C would keep a `u32` unsigned."""
    return Term(f"(int32_t){term}") if element is Element.U32 else term


def infix(sign: str, left: Term, right: Term, magnitude: int = _UNBOUNDED) -> Term:
    """Return C's own binary operator on two terms."""
    level = _LEVELS.get(sign, _OTHER)
    if sign in ("&&", "||"):
        inner = _ORDER
    elif level == _OTHER:
        inner = _PRODUCT
    else:
        inner = min(level - 1, SUM)
    first = left.within(level if level <= SUM else inner)
    return Term(f"{first} {sign} {right.within(inner)}", min(magnitude, _UNBOUNDED), level)


def call(name: str, args: Sequence[Term], magnitude: int = _UNBOUNDED) -> Term:
    """Return a call of one of the runtime's functions."""
    return Term(f"{PREFIX}{name}({', '.join(map(str, args))})", magnitude)


def operation(name: str, args: Sequence[Term], floating: bool) -> Term:
    """Return an operator or built-in of the language. `floating` says whether its last operand is a float."""
    first = args[0]
    if name == "?:":
        text = f"{first.within(_ORDER)} ? {args[1].within(_ORDER)} : {args[2].within(_ORDER)}"
        return Term(text, max(args[1].magnitude, args[2].magnitude), _OTHER)
    if name == "i32" and floating:
        return call("ftoi", args)
    if name in (element.value for element in Element):
        return element_term(f"({TYPES[Element(name)]}){first.within(ATOM)}", Element(name))
    if name.isidentifier():
        name = "max" if name == "VGTM" else name
        return call(f"f{name}", args) if floating else call(name, args, _built_in_magnitude(name, args))
    if len(args) == 1:
        if name == "-" and not floating and first.magnitude >= _UNBOUNDED:
            return call("neg", args)
        operand = first.within(ATOM) if first.text[0] != "-" else f"({first})"
        return Term(name + operand, 1 if name == "!" else min(_UNBOUNDED, first.magnitude + 1), _PRODUCT)
    if floating and name in WRAPPING:
        return infix(name, first, args[1])
    return _binary(name, first, args[1])


def _built_in_magnitude(name: str, args: Sequence[Term]) -> int:
    if name in ("min", "max", "abs", "clamp"):
        return max(arg.magnitude for arg in args)
    return _MAGNITUDES.get(name, _UNBOUNDED)


def _binary(sign: str, left: Term, right: Term) -> Term:
    """Return a binary operator: C's own where it cannot overflow, and otherwise the runtime's."""
    a, b, constant = left.magnitude, right.magnitude, right.constant
    if sign in ("+", "-", "*"):
        magnitude = a * b if sign == "*" else a + b
        if magnitude < _UNBOUNDED:
            return infix(sign, left, right, magnitude)
    # A division overflows only when the least integer is divided by -1.
    if sign in ("/", "%") and (a < _UNBOUNDED or constant not in (None, -1)):
        return infix(sign, left, right, a)
    if sign in WRAPPING:
        return call(WRAPPING[sign], (left, right))
    if sign == ">>":
        return infix(sign, left, right, (a >> int(constant or 0) % I32.bits) + 1)
    if sign in ("&", "|", "^"):
        is_mask = sign == "&" and constant is not None and constant >= 0
        return infix(sign, left, right, b if is_mask else _UNBOUNDED)
    return infix(sign, left, right, 1)  # a comparison or a logical operator
