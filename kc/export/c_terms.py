"""Scalar C expressions. A plain operator is used wherever its operands are known not to overflow it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from attrs import frozen

from kc.export.c_runtime import PREFIX
from lang.arithmetic import Number, single
from lang.signature import Element

TYPES = {
    Element.I8: "int8_t",
    Element.U8: "uint8_t",
    Element.I16: "int16_t",
    Element.U16: "uint16_t",
    Element.I32: "int32_t",
    Element.F32: "float",
}
_ANY = 2**31
ATOM, _PRODUCT, SUM, _ORDER, _OTHER = range(5)
_LEVELS = {"*": _PRODUCT, "/": _PRODUCT, "%": _PRODUCT, "+": SUM, "-": SUM}
_LEVELS |= dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], _ORDER)
_WRAPPING = {"+": "add", "-": "sub", "*": "mul", "/": "div", "%": "rem", "<<": "shl", ">>>": "shr"}


@frozen
class Term:
    text: str
    magnitude: int = _ANY  # a bound on an integer's absolute value
    level: int = ATOM  # how loosely it binds
    constant: Number | None = None

    def __str__(self) -> str:
        return self.text

    def within(self, level: int) -> str:
        return self.text if self.level <= level else f"({self.text})"


def literal(value: Number) -> Term:
    if isinstance(value, int):
        text = "INT32_MIN" if value == -_ANY else hex(value) if value > 99_999 else str(value)
        return Term(text, abs(value), constant=value)
    if not math.isfinite(value):
        return Term('__builtin_nanf("")' if math.isnan(value) else f"{'-' * (value < 0)}__builtin_inff()")
    shortest = next(near for digits in range(1, 10) if single(near := float(f"{value:.{digits}g}")) == value)
    return Term(f"{shortest!r}f")


def loaded(text: str, element: Element) -> Term:
    return Term(text) if element is Element.F32 else Term(text, max(map(abs, element.limits)))


def infix(sign: str, left: Term, right: Term, magnitude: int = _ANY) -> Term:
    level = _LEVELS.get(sign, _OTHER)
    inner = _ORDER if sign in ("&&", "||") else _PRODUCT if level == _OTHER else min(level - 1, SUM)
    first = left.within(level if level <= SUM else inner)
    return Term(f"{first} {sign} {right.within(inner)}", min(magnitude, _ANY), level)


def call(name: str, args: Sequence[Term], magnitude: int = _ANY) -> Term:
    return Term(f"{PREFIX}{name}({', '.join(map(str, args))})", magnitude)


def applied(name: str, args: Sequence[Term], floating: bool) -> Term:
    """An operator or built-in of the language. `floating` is the type of its last operand."""
    first = args[0]
    if name == "?:":
        text = f"{first.within(_ORDER)} ? {args[1].within(_ORDER)} : {args[2].within(_ORDER)}"
        return Term(text, max(args[1].magnitude, args[2].magnitude), _OTHER)
    if name == "i32" and floating:
        return call("ftoi", args)
    if name in (element.value for element in Element):
        return loaded(f"({TYPES[Element(name)]}){first.within(ATOM)}", Element(name))
    if name.isidentifier():
        name = "max" if name == "VGTM" else name
        return call(f"f{name}", args) if floating else call(name, args, _built_in_magnitude(name, args))
    if len(args) == 1:
        if name == "-" and not floating and first.magnitude >= _ANY:
            return call("neg", args)
        operand = first.within(ATOM) if first.text[0] != "-" else f"({first})"
        return Term(name + operand, 1 if name == "!" else min(_ANY, first.magnitude + 1), _PRODUCT)
    return infix(name, first, args[1]) if floating and name in _WRAPPING else _binary(name, first, args[1])


def _built_in_magnitude(name: str, args: Sequence[Term]) -> int:
    if name in ("min", "max", "abs", "clamp"):
        return max(arg.magnitude for arg in args)
    return {"sat8": 2**7, "sat16": 2**15, "qround": 2**15, "clz": 32, "popcount": 32, "ult": 1}.get(
        name, _ANY
    )


def _binary(sign: str, left: Term, right: Term) -> Term:
    a, b, constant = left.magnitude, right.magnitude, right.constant
    if sign in ("+", "-", "*") and (magnitude := a * b if sign == "*" else a + b) < _ANY:
        return infix(sign, left, right, magnitude)
    if sign in ("/", "%") and (a < _ANY or constant not in (None, -1)):
        return infix(sign, left, right, a)
    if sign in _WRAPPING:
        return call(_WRAPPING[sign], (left, right))
    if sign == ">>":
        return infix(sign, left, right, (a >> int(constant or 0) % 32) + 1)
    if sign in ("&", "|", "^"):
        return infix(sign, left, right, b if sign == "&" and constant is not None and constant >= 0 else _ANY)
    return infix(sign, left, right, 1)
