"""The sizes of a kernel's arrays, once its scalar arguments are known."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from lang import syntax
from lang.arithmetic import ArithmeticFault, integer_literal_type, meaning, result_type, single
from lang.diagnostics import Diagnostic, LimitExceeded, Source, Span
from lang.limits import MAX_ELEMENTS, deep_recursion
from lang.signature import Parameter, Signature
from lang.types import F32, I32, I64, Number, Type, literal_type

_KEYWORDS = "break const else fn for if in inout kernel let out return scratch step unroll var".split()  # noqa: SIM905


def formula_name(name: str) -> str:
    """Return what the kernel language calls a scalar of C's, such as `S.n` or `step`."""
    plain = re.sub(r"[^A-Za-z0-9_]", "_", name.replace("[]", ""))
    return f"{plain}_" if plain in _KEYWORDS else plain


def spelt_for_formula(text: str) -> str:
    """Return a formula with each of C's names as the kernel language calls it."""
    return re.sub(r"(?<![\w.])[^\W\d][\w.]*", lambda name: formula_name(name[0]), text.replace("->", "."))


def shape_of(parameter: Parameter, values: Mapping[str, Any]) -> tuple[int, ...]:
    """Return the parameter's sizes, given the scalars. An open one's data may settle them too."""
    if not parameter.is_open:
        return _fixed_shape(parameter, parameter.sizes, values)
    scalars = {formula_name(name): value for name, value in values.items()}
    row = _fixed_shape(parameter, parameter.sizes[1:], scalars)
    if parameter.name in values:
        return len(values[parameter.name]) // max(1, math.prod(row)), *row
    return _fixed_shape(parameter, (f"max({parameter.sizes[0]}, 0)", *parameter.sizes[1:]), scalars)


def _fixed_shape(parameter: Parameter, sizes: Sequence[str], scalars: Mapping[str, Any]) -> tuple[int, ...]:
    """Refuse a size that is negative or too large, or that has no value."""
    shape = []
    for text in sizes:
        try:
            size = evaluate(text, scalars)
        except (ArithmeticFault, RecursionError) as fault:
            raise Diagnostic(f"the size of `{parameter.name}`, `{text}`, has no value: {fault}") from None
        if not isinstance(size, int) or size < 0:
            message = f"the size of `{parameter.name}`, `{text}`, is {size}"
            raise Diagnostic(message, hint="a size is 0 or more")
        shape.append(size)
    if math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        sizes = " x ".join(f"{size:,}" for size in shape)
        raise LimitExceeded(f"`{parameter.name}` would have {sizes} elements; the limit is {MAX_ELEMENTS:,}")
    return tuple(shape)


def sizing_scalars(signature: Signature) -> list[Parameter]:
    """Return the scalar parameters on which the size of some array depends."""
    sizes = " ".join(size for parameter in signature.parameters for size in parameter.sizes)
    names = set(re.findall(r"\w+", sizes))
    return [p for p in signature.parameters if not p.sizes and formula_name(p.name) in names]


def evaluate(text: str, scalars: Mapping[str, Number]) -> Number:
    """Return the value of a size or a promise. Raise `ArithmeticFault` if it has none."""
    with deep_recursion():
        return _evaluate(parse_formula(text), scalars)[0]


@lru_cache(maxsize=256)
def parse_formula(text: str) -> syntax.Expression:
    """Parse a size or a promise, as a signature holds it."""
    from lang.parser import parse_expression  # here, so that lark is loaded only when it is needed

    return parse_expression(text, Span(Source("size", text), 1))


def _evaluate(node: syntax.Expression, scalars: Mapping[str, Number]) -> tuple[Number, Type]:
    """Return the expression's value and its type. An integer parameter is an `i32` until it is widened."""
    match node:
        case syntax.Number(int(value)):
            integer = integer_literal_type(value)
            return integer.wrap(value), integer
        case syntax.Number(value):
            return single(value), F32
        case syntax.Name(name) if name in scalars:
            return scalars[name], literal_type(scalars[name])
        case syntax.Operator("?:", (condition, then, otherwise)):
            return _evaluate(then if _is_true(condition, scalars) else otherwise, scalars)
        case syntax.Operator("&&", (left, right)):
            return int(_is_true(left, scalars) and _is_true(right, scalars)), I32
        case syntax.Operator("||", (left, right)):
            return int(_is_true(left, scalars) or _is_true(right, scalars)), I32
        case syntax.Operator(name, args) | syntax.Call(name, args) if args:
            values, types = zip(*(_evaluate(arg, scalars) for arg in args), strict=True)
            operand_type = next(candidate for candidate in (F32, I64, I32) if candidate in types)
            if function := meaning(name, len(values), operand_type):
                return function(*values), result_type(name, operand_type)
    raise ArithmeticFault(f"`{node.span.text}` is not made of constants and scalar parameters")


def _is_true(node: syntax.Expression, scalars: Mapping[str, Number]) -> bool:
    value, _ = _evaluate(node, scalars)
    return value != 0
