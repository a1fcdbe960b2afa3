"""The types of operators and built-ins, applied to arguments that are already checked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

from attrs import evolve

from lang.arithmetic import ON_FLOATS, ON_INTEGERS, ArithmeticFault, meaning, single
from lang.diagnostics import Diagnostic, Span
from lang.limits import MAX_ELEMENTS
from lang.syntax import RANKS
from lang.typed import F32, I32, Apply, Combine, Constant, Expression, Shape, Type, walk

_GIVES = {"f32": F32, **dict.fromkeys(("i32", "==", "!=", "<", "<=", ">", ">=", "!"), I32)}
RANK_NAMES = ("a scalar", "a vector", "a matrix")

# The numbers of arguments that each built-in may take.
ARITIES: dict[str, tuple[int, ...]] = {
    **{name: (arity,) for name, arity in (*ON_INTEGERS, *ON_FLOATS) if name.isidentifier()},
    **{name: (len(ranks),) for name, ranks in RANKS.items()},
    "VSPLAT": (2,),
    "VLOAD": (1, 3),
    "MLOAD": (1, 5),
    "VSTORE": (2, 3),
    "MSTORE": (2, 4),
}


def applied(name: str, args: Sequence[Expression], span: Span) -> Expression:
    if name in RANKS:
        return _combined(name, _unified(name, args, span), span)
    if name == "?:":
        args = [condition(args[0]), *_unified(name, args[1:], span)]
    elif name in ("&&", "||"):
        if any(arg.type.shape for arg in args):
            raise Diagnostic(
                f"`{name}` takes scalars only", span, f"on comparisons of vectors, use `{name[0]}`"
            )
        args = [condition(arg) for arg in args]
    elif meaning(name, len(args), floating=False) is None:
        args = [converted(arg, F32, f"the argument of `{name}`") for arg in args]
    elif meaning(name, len(args), floating=True) is None and any(arg.type.floating for arg in args):
        raise Diagnostic(
            f"`{name}` is for integers only, and this is given an f32", span, "convert with `i32(x)`"
        )
    else:
        args = _unified(name, args, span)
    floating = _GIVES.get(name, args[-1].type).floating
    return _folded(Apply(name, tuple(args), Type(floating, _common_shape(name, args, span)), span))


def condition(value: Expression) -> Expression:
    return applied("!=", [value, Constant(0.0, value.span)], value.span) if value.type.floating else value


def converted(value: Expression, wanted: Type, what: str) -> Expression:
    """The value with elements of the wanted type. Only integer literals change to suit."""
    if value.type.floating == wanted.floating:
        return value
    if wanted.floating and (literal := _as_float(value)):
        return literal
    element = Type(wanted.floating)
    raise Diagnostic(
        f"{what} must be {element}, not {value.type}", value.span, f"convert with `{element}(x)`"
    )


def exactly(value: Expression, wanted: Type, what: str) -> Expression:
    if value.type.shape != wanted.shape:
        raise Diagnostic(f"{what} must be {wanted}, not {value.type}", value.span)
    return converted(value, wanted, what)


def constant(value: Expression, what: str) -> Constant:
    if isinstance(value, Constant):
        return value
    for node in walk(value):
        if isinstance(node, Apply):
            try:
                _value(node)
            except ArithmeticFault as fault:
                raise Diagnostic(str(fault), node.span) from None
    raise Diagnostic(f"{what} must be a constant", value.span)


def within_limit(shape: Shape, span: Span) -> Shape:
    if math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        sizes = " x ".join(f"{size:,}" for size in shape)
        raise Diagnostic(f"{sizes} elements is more than the limit of {MAX_ELEMENTS:,}", span)
    return shape


def _as_float(value: Expression) -> Expression | None:
    floating = Type(True, value.type.shape)
    match value:
        case Constant(literal=int(literal)):
            return Constant(single(literal), value.span)
        case Apply("?:", (test, first, second)) if (a := _as_float(first)) and (b := _as_float(second)):
            return evolve(value, args=(test, a, b), type=floating)
        case Combine("VSPLAT", (scalar,)) if element := _as_float(scalar):
            return evolve(value, args=(element,), type=floating)
    return None


def _unified(name: str, args: Sequence[Expression], span: Span) -> list[Expression]:
    if not any(arg.type.floating for arg in args):
        return list(args)
    floats = [arg if arg.type.floating else _as_float(arg) for arg in args]
    if None in floats:
        types = " and ".join(str(arg.type) for arg in args)
        raise Diagnostic(f"`{name}` mixes {types}", span, "convert one side with `f32(x)` or `i32(x)`")
    return [arg for arg in floats if arg]


def _common_shape(name: str, args: Sequence[Expression], span: Span) -> Shape:
    types = [arg.type for arg in args if arg.type.shape]
    for other in types[1:]:
        if other.shape != types[0].shape:
            raise Diagnostic(f"`{name}` needs equal shapes, not {types[0]} and {other}", span)
    return types[0].shape if types else ()


def _combined(name: str, args: list[Expression], span: Span) -> Combine:
    given = " and ".join(str(arg.type) for arg in args)
    if tuple(len(arg.type.shape) for arg in args) != RANKS[name]:
        wanted = " and ".join(RANK_NAMES[rank] for rank in RANKS[name])
        raise Diagnostic(f"`{name}` takes {wanted}, not {given}", span)
    first, last = args[0].type.shape, args[-1].type.shape
    if name == "OP":
        shape = within_limit(first + last, span)
    elif first[-1] == last[0]:
        shape = first[:-1] + last[1:]
    else:
        raise Diagnostic(f"`{name}` cannot multiply {given}: {first[-1]} is not {last[0]}", span)
    if name == "VMAX" and first == (0,):
        raise Diagnostic("an empty vector has no greatest element", span)
    return Combine(name, tuple(args), Type(args[0].type.floating, shape), span)


def _folded(node: Apply) -> Expression:
    first = node.args[0]
    if isinstance(first, Constant):
        if node.name == "?:" and (chosen := node.args[1 if first.value else 2]).type == node.type:
            both_literals = all(_as_float(arm) for arm in node.args[1:])
            return (
                evolve(chosen, literal=None) if isinstance(chosen, Constant) and not both_literals else chosen
            )
        if node.name == ("||" if first.value else "&&"):
            return Constant(int(node.name == "||"), node.span)
    with suppress(ArithmeticFault):  # a fault is an error only if it is reached
        return _value(node) or node
    return node


def _value(node: Apply) -> Constant | None:
    constants = [arg for arg in node.args if isinstance(arg, Constant)]
    function = meaning(node.name, len(node.args), node.floating)
    if function is None or len(constants) < len(node.args):
        return None
    written = constants[0].literal if (node.name, len(constants)) == ("-", 1) else None
    return Constant(function(*(arg.value for arg in constants)), node.span, written and -written)
