"""Rewrites a scalar helper that only does arithmetic as the same arithmetic on whole vectors.

Applied to each element of a vector, such a helper then fuses with the expression around it, and runs on a
vector unit. Any other is inlined into a loop of its own.
"""

from __future__ import annotations

from attrs import evolve

from lang import typed
from lang.typed import Apply, Constant, Expression, Invoke, Read, ValueType, Variable

_DIVISIONS = ("/", "%", "udiv", "umod")


def on_whole_vectors(call: Invoke) -> Invoke | None:
    """Return a call that gives what this one gives by its `each`, of a helper that has vector variables."""
    helper = call.helper
    if not _is_arithmetic(helper):
        return None
    widened: dict[Variable, Variable] = {}

    def declare(variable: typed.Variable | typed.Array, value: Expression) -> Variable:
        assert isinstance(variable, Variable)
        widened[variable] = evolve(variable, type=value.type)
        return widened[variable]

    def widen(node: Expression) -> Expression:
        if isinstance(node, Read):
            return Read(widened[node.variable], node.span)
        if not isinstance(node, Apply | Invoke):
            return node
        args = tuple(map(widen, node.args))
        shape = call.each if any(arg.type.shape for arg in args) else ()
        if isinstance(node, Invoke):
            return evolve(node, args=args, each=shape)
        return evolve(node, args=args, type=ValueType(node.type.scalar, shape))

    parameters = tuple(map(declare, helper.parameters, call.args))
    body = []
    for statement in helper.body:
        if isinstance(statement, typed.Let):
            value = widen(statement.value)
            body.append(typed.Let(declare(statement.variable, value), value, statement.span))
    assert helper.result
    result = widen(helper.result)
    if not result.type.shape:
        result = typed.VectorCall("VSPLAT", (result,), call.type, result.span)
    return Invoke(
        evolve(helper, parameters=parameters, body=tuple(body), result=result), call.args, call.span
    )


def _is_arithmetic(helper: typed.Function, in_choice: bool = False) -> bool:
    """Return whether the helper is nothing but `let`s of operators and calls of such helpers."""
    if not all(isinstance(parameter, Variable) for parameter in helper.parameters):
        return False
    nodes = [node for node in helper.nodes if not isinstance(node, typed.Assume)]
    return all(_can_widen(node, in_choice) for node in nodes)


def _can_widen(node: typed.Node, in_choice: bool) -> bool:
    """Return whether the node means the same on vectors, where both sides of a `?:` are evaluated."""
    match node:
        case Constant() | Read():
            return True
        case typed.Let(_, value):
            return _can_widen(value, in_choice)
        case Apply(name, args) if name not in ("&&", "||") and not node.type.shape:
            if in_choice and _may_fault(node):
                return False
            return all(_can_widen(arg, in_choice or name == "?:") for arg in args)
        case Invoke(helper, args) if not node.type.shape:
            return _is_arithmetic(helper, in_choice) and all(_can_widen(arg, in_choice) for arg in args)
    return False


def _may_fault(node: Apply) -> bool:
    last = node.args[-1]
    if node.name in typed.SHIFTS:
        return not (isinstance(last, Constant) and 0 <= last.value < node.type.scalar.bits)
    return node.name in _DIVISIONS and not (isinstance(last, Constant) and last.value)
