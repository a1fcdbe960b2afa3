"""Turns a recovered function into the typed tree, which is all that the rest of the compiler sees."""

from __future__ import annotations

import math

from attrs import evolve

from lang import typed
from lang.c import tree
from lang.c.branching import branch_around_loops
from lang.c.folding import opposite
from lang.c.interface import Slot
from lang.c.recovered import Recovered
from lang.diagnostics import Span
from lang.limits import MAX_ELEMENTS
from lang.signature import Role

# A local array up to this size is zeroed, so that it may live in registers. C leaves a larger one as it is.
_MOST_CLEARED = 16


def typed_kernel(recovered: Recovered) -> typed.Kernel:
    span = recovered.function.span
    converter = _Converter(span)
    parameters = tuple(map(converter.parameter, recovered.slots))
    addresses = {
        converter.variable(address): converter.arrays[array]
        for array, address in recovered.translation.translator.memory.storage.addresses.items()
        if array in converter.arrays
    }
    statements = converter.block(branch_around_loops(recovered.body))
    result = converter.expression(recovered.result) if recovered.result else None
    body = (*converter.declarations, *statements)
    function = typed.Function(recovered.signature.name, parameters, body, result, span)
    origin = typed.CFunction(recovered.function.symbol, recovered.function.spell_prototype())
    return typed.Kernel(
        function, recovered.signature, recovered.program.files.named, addresses=addresses, c_function=origin
    )


def leading_test(loop: tree.Loop) -> tuple[tree.Expr, tree.Block]:
    """Return the condition that a loop starts by testing, or else 1, and the rest of its body."""
    match loop.body:
        case (tree.If(leaves, (tree.Break(),), ()), *rest):
            return opposite(leaves, loop.span), tuple(rest)
    return tree.ONE, loop.body


class _Converter:
    def __init__(self, span: Span) -> None:
        self._span = span  # of the statement in hand, for what has no place of its own
        self._variables: dict[tree.Var, typed.Variable] = {}
        self.arrays: dict[tree.Array, typed.Array] = {}
        self.declarations: list[typed.Statement] = []

    def variable(self, variable: tree.Var) -> typed.Variable:
        if variable not in self._variables:
            own = typed.ValueType(variable.type)
            self._variables[variable] = typed.Variable(variable.name, own, variable.span, variable.mutable)
        return self._variables[variable]

    def parameter(self, slot: Slot) -> typed.Variable | typed.Array:
        if isinstance(slot.inside, tree.Var):
            return self.variable(slot.inside)
        return self._new_array(slot.inside, slot.parameter.name, slot.parameter.role)

    def _new_array(self, array: tree.Array, name: str, role: Role) -> typed.Array:
        sizes = tuple(self.expression(size or tree.Const(MAX_ELEMENTS)) for size in array.sizes)
        is_open = array.sizes[0] is None
        self.arrays[array] = typed.Array(name, array.element, role, sizes, array.span, array.data, is_open)
        return self.arrays[array]

    def _view(self, array: tree.Array, subscripts: tuple[tree.Expr, ...], span: Span) -> typed.View:
        if array not in self.arrays:
            own = self._new_array(array, array.name or "temporary", array.role)
            if array.role is Role.LOCAL:
                is_small = math.prod(typed.constant_shape(own.sizes) or ()) <= _MOST_CLEARED
                self.declarations.append(typed.DeclareArray(own, array.span, is_cleared=is_small))
        self._span = span
        return typed.View(
            self.arrays[array], tuple(_placed(self.expression(s), span) for s in subscripts), span
        )

    def expression(self, value: tree.Expr) -> typed.Expression:
        match value:
            case tree.Const():
                return typed.Constant(value.value, typed.ValueType(value.type), self._span)
            case tree.Var():
                return typed.Read(self.variable(value), self._span)
            case tree.Load():
                return self._view(value.array, value.subscripts, value.span)
        args = tuple(map(self.expression, value.args))
        return typed.Apply(value.name, args, typed.ValueType(value.type), value.span)

    def block(self, block: tree.Block) -> typed.Block:
        return tuple(map(self._statement, block))

    def _statement(self, statement: tree.Statement) -> typed.Statement:
        span = self._span = statement.span
        match statement:
            case tree.Set(variable):
                value = self.expression(statement.value)
                kind = typed.Assign if variable.mutable and variable in self._variables else typed.Let
                return kind(self.variable(variable), value, span)
            case tree.Store():
                target = self._view(statement.array, statement.subscripts, span)
                return typed.Store(target, self.expression(statement.value), span)
            case tree.If():
                condition = self.expression(statement.condition)
                return typed.If(condition, self.block(statement.then), self.block(statement.otherwise), span)
            case tree.For():
                low, high = self.expression(statement.low), self.expression(statement.high)
                index, body = self.variable(statement.index), self.block(statement.body)
                breaks = tree.breaks(statement.body)
                return typed.For(index, low, high, 1, None, body, breaks, span, statement.is_fallback)
            case tree.Loop():
                goes_on, rest = leading_test(statement)
                return typed.While(self.expression(goes_on), self.block(rest), tree.breaks(rest), span)
        assert isinstance(statement, tree.Break)
        return typed.Break(span)


def _placed(subscript: typed.Expression, span: Span) -> typed.Expression:
    """Put a subscript down to its access, since it may have been pieced together from several lines."""
    return evolve(subscript, span=span)
