"""The identities that the builder applies, so that loops can be counted and imported source reads well."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from attrs import evolve

from lang.arithmetic import ArithmeticFault, meaning
from lang.c.limits import COMPARISONS, NARROWINGS, SATURATIONS, fits
from lang.c.tree import ONE, ZERO, Const, Expr, Op
from lang.diagnostics import Span
from lang.types import I32, I64

if TYPE_CHECKING:
    from lang.c.builder import Builder

INVERSE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
MIRRORED = {"==": "==", "!=": "!=", "<": ">", ">": "<", "<=": ">=", ">=": "<="}
_RIGHT_IDENTITIES = dict.fromkeys(("+", "-", "|", "^", "<<", ">>", ">>>"), 0) | {"*": 1, "/": 1, "&": -1}
_COMMUTATIVE = ("+", "*", "&", "|", "^", "&&", "||")


def integer_of(expression: Expr) -> int | None:
    """Return the value of an integer constant."""
    if isinstance(expression, Const) and isinstance(expression.value, int):
        return expression.value
    return None


def opposite(condition: Expr, span: Span) -> Expr:
    """Return the negation of a condition, in as few words as can be."""
    if isinstance(condition, Op) and condition.name == "!":
        return condition.args[0]
    if isinstance(condition, Op) and condition.name in INVERSE and not condition.args[0].type.is_float:
        return evolve(condition, name=INVERSE[condition.name])
    return Op("!", (condition,), I32, span)


def fold(build: Builder, op: Op) -> Expr | None:
    """Return something simpler that equals the operation, or None if no identity applies."""
    name, args = op.name, op.args
    values = [arg.value for arg in args if isinstance(arg, Const)]
    if name == "?:":
        return _fold_choice(build, *args)
    if len(values) == len(args):
        function = meaning(name, len(args), args[0].type)
        assert function, f"`{name}` is not defined on {args[0].type}"
        with suppress(ArithmeticFault):
            return Const(function(*values), op.type)
        return None
    if name == "!":
        return _fold_negation(build, args[0])
    if args[0].type.is_float:
        return None
    if len(args) == 1:
        return _fold_unary(build, name, args[0])
    if name in COMPARISONS:
        return _fold_comparison(build, name, *args)
    if name in ("min", "max"):
        return _fold_extreme(build, name, *args)
    left, right = args[::-1] if name in _COMMUTATIVE and isinstance(args[0], Const) else args
    constant = integer_of(right)
    return None if constant is None else _fold_with_constant(build, name, left, constant)


def _fold_negation(build: Builder, operand: Expr) -> Expr | None:
    inner = build.definition(operand)
    if inner and inner.name in INVERSE and not inner.args[0].type.is_float:
        return build.op(INVERSE[inner.name], *inner.args)
    if inner and inner.name == "!":
        return build.truth(inner.args[0])
    return None


def _fold_unary(build: Builder, name: str, x: Expr) -> Expr | None:
    known, inner = build.limits(x), build.definition(x)
    if name in NARROWINGS and fits(known, NARROWINGS[name]):
        return x
    if name == "zext" and known[0] >= 0:
        return build.op("i64", x)
    if name == "i32" and (whole := _saturated_to_word(build, x)):
        return build.op("sat32", whole)
    if name == "i32" and inner and inner.name in ("i64", "zext"):
        return inner.args[0]
    return None


def _saturated_to_word(build: Builder, value: Expr) -> Expr | None:
    """Return the `i64` that a value clamps to the range of an `i32`."""
    whole, ends = value, {"min": I32.max, "max": I32.min}
    while (op := build.definition(whole)) and op.name in ends and integer_of(op.args[1]) == ends[op.name]:
        whole = op.args[0]
    is_clamped = whole is not value and value.type is I64 and fits(build.limits(value), (I32.min, I32.max))
    return whole if is_clamped else None


def _fold_with_constant(build: Builder, name: str, x: Expr, constant: int) -> Expr | None:
    if _RIGHT_IDENTITIES.get(name) == constant:
        return x
    if name in ("*", "&") and constant == 0:
        return Const(0, x.type)
    if name == "&&" or name == "||":
        return build.truth(x) if bool(constant) == (name == "&&") else Const(int(bool(constant)))
    if name in ("udiv", "umod") and constant > 0 and constant.bit_count() == 1:
        if name == "udiv":
            return build.op(">>>", x, Const(constant.bit_length() - 1))
        return build.op("&", x, Const(constant - 1))
    if (
        name == "&"
        and constant > 0
        and constant & (constant + 1) == 0
        and fits(build.limits(x), (0, constant))
    ):
        return x
    return None


def _fold_comparison(build: Builder, name: str, left: Expr, right: Expr) -> Expr | None:
    (a, b), (c, d) = build.limits(left), build.limits(right)
    if name == "ult":
        if a >= 0 and c >= 0:
            return build.op("<", left, right)
        if left == ZERO:
            return build.op("!=", right, ZERO)
        return ZERO if right == ZERO else None
    compare = meaning(name, 2, I64)
    assert compare
    # An ordering changes its answer only where the two sides pass each other.
    differences = (0,) if left == right else (a - d, b - c, min(max(0, a - d), b - c))
    answers = {compare(difference, 0) for difference in differences}
    if len(answers) == 1:
        return Const(answers.pop())
    if right == ZERO and name in ("==", "!=") and build.is_boolean(left):
        return left if name == "!=" else build.op("!", left)
    return None


def _fold_extreme(build: Builder, name: str, x: Expr, y: Expr) -> Expr | None:
    for small, large in ((x, y), (y, x)):
        if small == large or build.limits(small)[1] <= build.limits(large)[0]:
            return small if name == "min" else large
    inner = build.definition(x)
    if inner and {name, inner.name} == {"min", "max"} and x.type is I32:
        ends = {name: integer_of(y), inner.name: integer_of(inner.args[1])}
        for saturation in ("sat8", "sat16"):
            if (ends["max"], ends["min"]) == SATURATIONS[saturation]:
                return build.op(saturation, inner.args[0])
    return None


def _fold_choice(build: Builder, condition: Expr, yes: Expr, no: Expr) -> Expr | None:
    if isinstance(condition, Const):
        return yes if condition.value else no
    if yes == no:
        return yes
    if build.is_boolean(yes) and build.is_boolean(no):
        if no == ZERO:
            return build.op("&&", condition, yes)
        if yes == ONE:
            return build.op("||", condition, no)
        if (yes, no) == (ZERO, ONE):
            return build.op("!", condition)
    test = build.definition(condition)
    if test is None:
        return None
    if test.name == "!":
        return build.op("?:", test.args[0], no, yes)
    if test.name == "ult":
        return _fold_range_test(build, test, yes, no)
    if test.name in ("<", "<=", ">", ">=") and not yes.type.is_float:
        return _fold_selection(build, test, yes, no) or _fold_narrowed_selection(build, test, yes, no)
    return None


def _fold_selection(build: Builder, test: Op, yes: Expr, no: Expr) -> Expr | None:
    """Recognise `min` and `max`, and the outer half of a clamp, as in `x > 9 ? 9 : max(x, 0)`."""
    for name, (x, y) in ((test.name, test.args), (MIRRORED[test.name], test.args[::-1])):
        kept = "min" if name in ("<", "<=") else "max"
        if build.are_same(yes, x) and build.are_same(no, y):
            return build.op(kept, *((no, yes) if isinstance(yes, Const) else (yes, no)))
        inner = build.definition(no)
        if yes == x and inner and inner.name != kept and inner.name in ("min", "max") and inner.args[0] == y:
            limit, other = integer_of(x), integer_of(inner.args[1])
            if limit is not None and other is not None and (other <= limit) == (kept == "min"):
                return build.op(kept, no, x)
    return None


def _fold_narrowed_selection(build: Builder, test: Op, yes: Expr, no: Expr) -> Expr | None:
    """Recognise a clamp whose result is narrowed on one side only, as in `x > 127 ? 127 : (int8_t)x`."""
    limit, inner = (yes, build.definition(no)) if isinstance(yes, Const) else (no, build.definition(yes))
    if inner is None or inner.name not in (*NARROWINGS, "i32") or not isinstance(limit, Const):
        return None
    (whole,) = inner.args
    if whole.type.is_float or build.op(inner.name, Const(limit.value, whole.type)) != limit:
        return None
    sides = (Const(limit.value, whole.type), whole)[:: 1 if limit is yes else -1]
    clamped = _fold_selection(build, test, *sides) or _fold_narrowed_selection(build, test, *sides)
    return clamped and build.op(inner.name, clamped)


def _fold_range_test(build: Builder, test: Op, yes: Expr, no: Expr) -> Expr | None:
    """Recognise the clamp `(unsigned)(x - low) > high - low ? (x > 0 ? high : low) : x`."""
    width, choice = integer_of(test.args[0]), build.definition(yes)
    if width is None or no.type is not I32 or choice is None or choice.name != "?:":
        return None
    low = (build.polynomial(no) - build.polynomial(test.args[1])).constant
    sign = build.definition(choice.args[0])
    if low is None or sign is None or not low <= 0 <= low + width <= I32.max:
        return None
    if (
        sign.name not in ("<", "<=", ">", ">=")
        or sign.args[1] != ZERO
        or not build.are_same(sign.args[0], no)
    ):
        return None
    ends = (Const(low + width), Const(low))
    if choice.args[1:] != (ends if sign.name in (">", ">=") else ends[::-1]):
        return None
    return build.op("min", build.op("max", no, ends[1]), ends[0])
