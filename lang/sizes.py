"""The sizes of a kernel's arrays, once its scalar arguments are known."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache

from lang import syntax
from lang.arithmetic import ArithmeticFault, Number, meaning, single, wrap
from lang.diagnostics import Diagnostic, Source, Span
from lang.limits import MAX_ELEMENTS, deep_recursion
from lang.signature import Parameter


def shape_of(parameter: Parameter, scalars: Mapping[str, Number]) -> tuple[int, ...]:
    """Refuses a size that is negative, faults, is too large, or is not an expression of `scalars`."""
    shape = []
    for text in parameter.sizes:
        try:
            with deep_recursion():
                size = _evaluate(_parsed(text), scalars)
        except (ArithmeticFault, RecursionError) as fault:
            raise Diagnostic(f"the size of `{parameter.name}`, `{text}`, has no value: {fault}") from None
        if not isinstance(size, int) or size < 0:
            raise Diagnostic(
                f"the size of `{parameter.name}`, `{text}`, is {size}", hint="a size is 0 or more"
            )
        shape.append(size)
    if math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        sizes = " x ".join(f"{size:,}" for size in shape)
        raise Diagnostic(f"`{parameter.name}` would have {sizes} elements; the limit is {MAX_ELEMENTS:,}")
    return tuple(shape)


@lru_cache(maxsize=256)
def _parsed(text: str) -> syntax.Expression:
    from lang.parser import parse_expression

    return parse_expression(text, Span(Source("size", text), 1))


def _evaluate(node: syntax.Expression, scalars: Mapping[str, Number]) -> Number:
    match node:
        case syntax.Number(value):
            return wrap(value) if isinstance(value, int) else single(value)
        case syntax.Name(name) if name in scalars:
            return scalars[name]
        case syntax.Operator("?:", (condition, then, otherwise)):
            return _evaluate(then if _evaluate(condition, scalars) else otherwise, scalars)
        case syntax.Operator("&&" | "||" as name, (left, right)):
            decided = bool(_evaluate(left, scalars)) == (name == "||")
            return int(name == "||" if decided else bool(_evaluate(right, scalars)))
        case syntax.Operator(name, args) | syntax.Call(name, args) if args:
            values = [_evaluate(arg, scalars) for arg in args]
            if function := meaning(name, len(values), any(isinstance(value, float) for value in values)):
                result: Number = function(*values)
                return result
    raise ArithmeticFault(f"`{node.span.text}` is not made of constants and scalar parameters")
