"""Gives operators and built-ins their types, and folds those whose arguments are constants.

The arguments are already checked. Two conversions are implicit: an `i32` that meets an `i64` is widened,
by an `Apply` of `i64`, and an integer literal that meets an `f32` becomes one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

from attrs import evolve

from lang.arithmetic import ArithmeticFault, meaning, meanings, result_type, single
from lang.diagnostics import Diagnostic, Span
from lang.limits import MAX_ELEMENTS
from lang.syntax import RANKS
from lang.typed import SHIFTS, Apply, Constant, Expression, Shape, ValueType, VectorCall, walk
from lang.types import F32, I32, I64, Type

_HOW_TO_NARROW = "narrow it with `i32(x)`, which keeps the low bits, or with `sat32(x)`"
# The built-ins that narrow an `i64` in two steps, each with the step that gives an `i32`.
_FIRST_NARROWING = {"i8": "i32", "u8": "i32", "i16": "i32", "u16": "i32", "sat8": "sat32", "sat16": "sat32"}
RANK_NAMES = ("a scalar", "a vector", "a matrix")

# The numbers of arguments that each built-in may take.
ARITIES: dict[str, tuple[int, ...]] = {
    **{name: (arity,) for name, arity in (*meanings(I32), *meanings(F32)) if name.isidentifier()},
    **{name: (len(ranks),) for name, ranks in RANKS.items()},
    "assume": (1,),
    "VSPLAT": (2,),
    "VLOAD": (1, 3),
    "MLOAD": (1, 5),
    "VSTORE": (2, 3),
    "MSTORE": (2, 4),
}


def check_operator(name: str, args: Sequence[Expression], span: Span) -> Expression:
    """Return the typed, folded node for an operator or built-in on these arguments."""
    if name in RANKS:
        return _check_vector_call(name, _unify(name, args, span), span)
    if name == "?:":
        args = [as_condition(args[0]), *_unify(name, args[1:], span)]
    elif name in ("&&", "||"):
        if any(arg.type.shape for arg in args):
            message = f"`{name}` takes scalars only"
            raise Diagnostic(message, span, f"on comparisons of vectors, use `{name[0]}`")
        args = [as_condition(arg) for arg in args]
    elif meaning(name, len(args), I32) is None:
        args = [convert(arg, F32, f"the argument of `{name}`") for arg in args]
    elif meaning(name, len(args), F32) is None and any(arg.type.is_float for arg in args):
        message = f"`{name}` is for integers only, and this is given an f32"
        hint = "convert with `i64(i32(x))`" if name == "i64" else "convert with `i32(x)`"
        raise Diagnostic(message, span, hint)
    elif name == "sat32" or any(arg.type.scalar is I64 for arg in args):
        return _check_wide_operator(name, args, span)
    else:
        args = _unify(name, args, span)
    return _apply(name, args, span)


def as_condition(value: Expression) -> Expression:
    """Return an `i32` that is non-zero where the value is."""
    if value.type.scalar is I32:
        return value
    return _compare_with_zero("!=", value, value.span)


def convert(value: Expression, wanted: Type, what: str) -> Expression:
    """Return the value with elements of the wanted type. Refuse a conversion that is not implicit."""
    if value.type.scalar is wanted:
        return value
    if wanted.is_float and (literal := _literal_as_float(value)):
        return literal
    given = value.type.scalar
    if given is I32 and wanted is I64:
        return _apply("i64", [value], value.span)
    if given is I64:
        hint = "convert with `f32(sat32(x))`" if wanted.is_float else _HOW_TO_NARROW
    else:
        hint = "convert with `i64(i32(x))`" if wanted is I64 else f"convert with `{wanted}(x)`"
    raise Diagnostic(f"{what} must be {wanted}, not {value.type}", value.span, hint)


def truncate_for_store(value: Expression, element: Type) -> Expression:
    """Return the low word of an `i64` that is stored where an `i32` would be, or else the value itself."""
    if value.type.scalar is I64 and element is I32:
        return _apply("i32", [value], value.span)
    return value


def require_type(value: Expression, wanted: ValueType, what: str) -> Expression:
    """Return the value with exactly the wanted type, or refuse it. `what` names it in the message."""
    if value.type.shape != wanted.shape:
        raise Diagnostic(f"{what} must be {wanted}, not {value.type}", value.span)
    return convert(value, wanted.scalar, what)


def require_constant(value: Expression, what: str) -> Constant:
    """Return the value if it is a constant, or else say why it is not."""
    if isinstance(value, Constant):
        return value
    for node in walk(value):
        if isinstance(node, Apply):
            try:
                _evaluate(node)
            except ArithmeticFault as fault:
                raise Diagnostic(str(fault), node.span) from None
    raise Diagnostic(f"{what} must be a constant", value.span)


def check_shape(shape: Shape, span: Span) -> Shape:
    """Return the shape, unless it has more elements than the limit allows."""
    if math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        sizes = " x ".join(f"{size:,}" for size in shape)
        raise Diagnostic(f"{sizes} elements is more than the limit of {MAX_ELEMENTS:,}", span)
    return shape


def _apply(name: str, args: Sequence[Expression], span: Span) -> Expression:
    """Return the folded node for arguments that already have the types that the operator takes."""
    operand = args[0] if name in SHIFTS else args[-1]
    value_type = ValueType(result_type(name, operand.type.scalar), common_shape(name, args, span))
    return _fold(Apply(name, tuple(args), value_type, span))


def _compare_with_zero(comparison: str, value: Expression, span: Span) -> Expression:
    scalar = value.type.scalar
    return _apply(comparison, [value, Constant(scalar.number(0), ValueType(scalar), span)], span)


def _check_wide_operator(name: str, args: Sequence[Expression], span: Span) -> Expression:
    """Return the node for an operator or built-in that is given an `i64`, or that takes only that."""
    first = args[0]
    if name in _FIRST_NARROWING:
        return _apply(name, [_apply(_FIRST_NARROWING[name], args, span)], span)
    if name == "f32" and (literal := _literal_as_float(first)):
        return literal
    if meaning(name, len(args), I64) is None:
        raise Diagnostic(f"`{name}` does not take an i64", span, _HOW_TO_NARROW)
    if name == "i64":
        return evolve(first, literal=None) if isinstance(first, Constant) else first
    if name == "!":
        return _compare_with_zero("==", first, span)
    if name == "sat32" or name in SHIFTS:  # a count stays as it was written
        return _apply(name, [convert(first, I64, f"the argument of `{name}`"), *args[1:]], span)
    return _apply(name, _unify(name, args, span), span)


def _literal_as_float(value: Expression) -> Expression | None:
    """Return the expression as an `f32`, if every value that it can have is an integer literal."""
    float_type = ValueType(F32, value.type.shape)
    match value:
        case Constant(literal=int(literal)):
            return Constant(single(literal), float_type, value.span)
        case Apply("?:", (test, then, otherwise)):
            yes = _literal_as_float(then)
            no = yes and _literal_as_float(otherwise)
            if yes and no:
                return evolve(value, args=(test, yes, no), type=float_type)
        case VectorCall("VSPLAT", (scalar,)):
            if element := _literal_as_float(scalar):
                return evolve(value, args=(element,), type=float_type)
    return None


def _unify(name: str, args: Sequence[Expression], span: Span) -> list[Expression]:
    """Give all the arguments one scalar type, by widening integers or making integer literals floats."""
    scalars = {arg.type.scalar for arg in args}
    if F32 not in scalars:
        widest = I64 if I64 in scalars else I32
        return [convert(arg, widest, f"an argument of `{name}`") for arg in args]
    floats = [arg if arg.type.is_float else _literal_as_float(arg) for arg in args]
    if None in floats:
        types = " and ".join(str(arg.type) for arg in args)
        raise Diagnostic(f"`{name}` mixes {types}", span, "convert one side with `f32(x)` or `i32(x)`")
    return [arg for arg in floats if arg]


def common_shape(name: str, args: Sequence[Expression], span: Span) -> Shape:
    """Return the shape that the vector or matrix arguments share. Scalars are broadcast to it."""
    types = [arg.type for arg in args if arg.type.shape]
    for other in types[1:]:
        if other.shape != types[0].shape:
            raise Diagnostic(f"`{name}` needs equal shapes, not {types[0]} and {other}", span)
    return types[0].shape if types else ()


def _check_vector_call(name: str, args: list[Expression], span: Span) -> VectorCall:
    """Return the typed node for a product or a reduction."""
    given = " and ".join(str(arg.type) for arg in args)
    if tuple(len(arg.type.shape) for arg in args) != RANKS[name]:
        wanted = " and ".join(RANK_NAMES[rank] for rank in RANKS[name])
        raise Diagnostic(f"`{name}` takes {wanted}, not {given}", span)
    first, last = args[0].type.shape, args[-1].type.shape
    if name == "OP":
        shape = check_shape(first + last, span)
    elif first[-1] == last[0]:  # the dimension that is summed over drops out
        shape = first[:-1] + last[1:]
    else:
        raise Diagnostic(f"`{name}` cannot multiply {given}: {first[-1]} is not {last[0]}", span)
    if name == "VMAX" and first == (0,):
        raise Diagnostic("an empty vector has no greatest element", span)
    return VectorCall(name, tuple(args), ValueType(args[0].type.scalar, shape), span)


def _fold(node: Apply) -> Expression:
    """Return the node's value if its operands are constants, or if a constant condition decides it."""
    first = node.args[0]
    if isinstance(first, Constant):
        if node.name == "?:":
            chosen = node.args[1 if first.value else 2]
            if chosen.type == node.type:
                # Folding must not let the result pass for a literal where the whole would not have.
                both_literals = all(_literal_as_float(arm) for arm in node.args[1:])
                if isinstance(chosen, Constant) and not both_literals:
                    return evolve(chosen, literal=None)
                return chosen
        if node.name == "||" and first.value:
            return Constant(1, node.type, node.span)
        if node.name == "&&" and not first.value:
            return Constant(0, node.type, node.span)
    with suppress(ArithmeticFault):  # a fault is an error only if it is reached
        return _evaluate(node) or node
    return node


def _evaluate(node: Apply) -> Constant | None:
    """Return the node's value if all its operands are constants. Raise `ArithmeticFault` if it has none."""
    constants = [arg for arg in node.args if isinstance(arg, Constant)]
    function = meaning(node.name, len(node.args), node.operand_type)
    if function is None or len(constants) < len(node.args):
        return None
    literal = None
    if node.name == "-" and len(constants) == 1 and constants[0].literal is not None:
        literal = -constants[0].literal  # a negated literal is still a literal
    return Constant(function(*(arg.value for arg in constants)), node.type, node.span, literal)
