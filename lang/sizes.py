"""The sizes of a kernel's arrays, once its scalar arguments are known."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import lru_cache

from lang import syntax
from lang.arithmetic import ArithmeticFault, meaning, single
from lang.diagnostics import Diagnostic, LimitExceeded, Source, Span
from lang.limits import MAX_ELEMENTS, deep_recursion
from lang.signature import Parameter, Signature
from lang.types import F32, I32, Number


def shape_of(parameter: Parameter, scalars: Mapping[str, Number]) -> tuple[int, ...]:
    """Return the parameter's sizes. Refuse one that is negative or too large, or that has no value."""
    shape = []
    for text in parameter.sizes:
        try:
            with deep_recursion():
                size = _evaluate(_parse_size(text), scalars)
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
    return [p for p in signature.parameters if not p.sizes and p.name in names]


@lru_cache(maxsize=256)
def _parse_size(text: str) -> syntax.Expression:
    from lang.parser import parse_expression  # here, so that lark is loaded only when it is needed

    return parse_expression(text, Span(Source("size", text), 1))


def _evaluate(node: syntax.Expression, scalars: Mapping[str, Number]) -> Number:
    match node:
        case syntax.Number(value):
            return I32.wrap(value) if isinstance(value, int) else single(value)
        case syntax.Name(name) if name in scalars:
            return scalars[name]
        case syntax.Operator("?:", (condition, then, otherwise)):
            return _evaluate(then if _evaluate(condition, scalars) else otherwise, scalars)
        case syntax.Operator("&&" | "||" as name, (left, right)):
            if name == "&&":
                return int(bool(_evaluate(left, scalars) and _evaluate(right, scalars)))
            return int(bool(_evaluate(left, scalars) or _evaluate(right, scalars)))
        case syntax.Operator(name, args) | syntax.Call(name, args) if args:
            values = [_evaluate(arg, scalars) for arg in args]
            operand_type = F32 if any(isinstance(value, float) for value in values) else I32
            if function := meaning(name, len(values), operand_type):
                result: Number = function(*values)
                return result
    raise ArithmeticFault(f"`{node.span.text}` is not made of constants and scalar parameters")
