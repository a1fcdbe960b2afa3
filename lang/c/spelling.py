"""Spells expressions in the kernel language."""

from __future__ import annotations

import math
from collections.abc import Callable

from lang.arithmetic import single
from lang.c.tree import Array, Const, Expr, Load, Op, Var
from lang.check.sizes import PRECEDENCE
from lang.types import I32, I64

_TIGHTEST = max(PRECEDENCE.values()) + 1
# Few readers know how these rank among other operators, so their operands are put in parentheses anyway.
_BITWISE = ("&", "|", "^", "<<", ">>", ">>>")

Namer = Callable[[Var | Array], str]


def spell(value: Expr, name_of: Namer, context: int = 0) -> str:
    """Return an expression as text, in parentheses if an operator of the precedence `context` needs them."""
    match value:
        case Const():
            text = spell_constant(value)
            return f"({text})" if text.startswith("-") and context >= _TIGHTEST else text
        case Var():
            return name_of(value)
        case Load():
            return name_of(value.array) + "".join(f"[{spell(each, name_of)}]" for each in value.subscripts)
        case Op(name, args) if name.isidentifier():
            return f"{name}({', '.join(spell(arg, name_of) for arg in args)})"
        case Op(name, (operand,)):
            text = name + spell(operand, name_of, _TIGHTEST)
            return f"({text})" if context >= _TIGHTEST else text
    level = PRECEDENCE[value.name]
    if value.name == "?:":
        condition, yes, no = value.args
        text = f"{spell(condition, name_of, 1)} ? {spell(yes, name_of, 1)} : {spell(no, name_of)}"
    else:
        left, right = (_operand(value, side, name_of) for side in (0, 1))
        text = f"{left} {value.name} {right}"
    return f"({text})" if level < context else text


def _operand(op: Op, side: int, name_of: Namer) -> str:
    operand = op.args[side]
    if isinstance(operand, Op) and len(operand.args) > 1 and op.name in _BITWISE and operand.name != op.name:
        return spell(operand, name_of, _TIGHTEST)
    other = op.args[1 - side]
    is_widened = op.name not in ("<<", ">>", ">>>") and not isinstance(other, Const)
    if (
        isinstance(operand, Const)
        and operand.type is I64
        and is_widened
        and I32.min <= operand.value <= I32.max
    ):
        return str(operand.value)
    return spell(operand, name_of, PRECEDENCE[op.name] + side)


def spell_constant(constant: Const) -> str:
    value = constant.value
    if isinstance(value, float):
        # The language has no literal for NaN or infinity, so write what evaluates to them.
        if not math.isfinite(value):
            return "(0.0 / 0.0)" if math.isnan(value) else f"({math.copysign(1, value)} / 0.0)"
        return _shortest(value)
    if constant.type is I32:
        return str(value)
    if I32.min <= value <= I32.max:
        return f"i64({value})"
    return f"zext({value:#x})" if 0 <= value <= I32.mask else hex(value & I64.mask)


def _shortest(value: float) -> str:
    """Return the fewest digits that give the same `f32`."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return repr(next(each for each in rounded if single(each) == value))
