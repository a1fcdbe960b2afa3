"""Checks expressions: resolves their names, and tells arrays from values and helpers from built-ins."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from attrs import evolve

from lang import syntax, typed
from lang.arithmetic import integer_literal_type, narrowing, single
from lang.check.operators import (
    ARITIES,
    check_operator,
    check_shape,
    common_shape,
    convert,
    require_constant,
    require_type,
)
from lang.check.scope import Binding, InlinedSize, Scope
from lang.check.sizes import describe_view
from lang.check.slices import check_cut, surely_overlap
from lang.diagnostics import Diagnostic, Note, Span
from lang.limits import MAX_RANK
from lang.signature import Role
from lang.typed import Constant, Expression, ValueType, View
from lang.types import F32, I32


class ExpressionChecker:
    """Turns the expressions of one function or constant into typed ones."""

    def __init__(self, scope: Scope, helper_sizes: Mapping[typed.Function, InlinedSize]) -> None:
        self.scope = scope
        self._helper_sizes = helper_sizes
        self._vector_parameters: set[typed.Array] = set()  # those that are values without being loaded

    def value(self, node: syntax.Expression) -> Expression:
        """Check an expression that must give a scalar, a vector or a matrix."""
        with self.scope.node(node.span):
            match node:
                case syntax.Number():
                    return _number(node)
                case syntax.Operator():
                    return check_operator(node.name, [self.value(arg) for arg in node.args], node.span)
                case syntax.Call():
                    return self._call(node)
            return self._name_or_element(node)

    def integer(self, node: syntax.Expression, what: str) -> Expression:
        """Check an expression that must give an `i32`. `what` names it in messages."""
        return require_type(self.value(node), ValueType(I32), what)

    def constant_integer(self, node: syntax.Expression, what: str, least: int | None = 0) -> int:
        """Return the value of an expression that must be an integer constant, no less than `least`."""
        value = int(require_constant(self.integer(node, what), what).value)
        if least is not None and value < least:
            raise Diagnostic(f"{what} must be {least} or more, not {value}", node.span)
        return value

    def view(self, node: syntax.Expression) -> View | None:
        """Return the array, or the part of one, that the node names, if it names one."""
        if isinstance(node, syntax.Slice):
            return self._sliced_view(node)
        base, indices = split_indices(node)
        if isinstance(base, syntax.Slice):
            hint = "index the array itself, adding the slice's start"
            raise Diagnostic("a slice cannot be indexed", node.span, hint)
        array = self.scope.lookup(base) if isinstance(base, syntax.Name) else None
        if not isinstance(array, typed.Array):
            return None
        if len(indices) > len(array.sizes):
            raise _rank_error(f"`{array.name}`", len(array.sizes), len(indices), node.span)
        return View(array, tuple(self.integer(index, "an index") for index in indices), node.span)

    def _sliced_view(self, node: syntax.Slice) -> View:
        if isinstance(node.base, syntax.Slice):
            raise Diagnostic("only an array's first dimension can be sliced, and only once", node.span)
        view = self.view(node.base)
        if view is None or not view.sizes:
            raise Diagnostic(f"`{node.base.span.text}` is not an array, so it has no slices", node.span)
        start, end = self.integer(node.start, "a slice's start"), self.integer(node.end, "a slice's end")
        return evolve(view, span=node.span, cut=check_cut(start, end, node.span))

    def is_builtin_call(self, node: syntax.Call) -> bool:
        """Return whether the call is of a built-in. If so, refuse a wrong number of arguments."""
        if node.name not in ARITIES or self.scope.find(_callee(node)):
            return False
        _check_arity(node, ARITIES[node.name])
        return True

    def slice_view(self, node: syntax.Call) -> View:
        """Check the first argument of a vector or matrix load or store."""
        rank = 1 if node.name in ("VLOAD", "VSTORE") else 2
        view = self.view(node.args[0])
        if view is None or len(view.sizes) != rank:
            given = describe_view(view) if view else "a value"
            raise Diagnostic(f"`{node.name}` takes a {rank}-D array or row, not {given}", node.args[0].span)
        return view

    def invoke(self, node: syntax.Call) -> typed.Invoke:
        """Check a call of a helper, and count the helper's body as inlined here."""
        helper = self.scope.callee(_callee(node))
        if not isinstance(helper, typed.Function):
            binding = self.scope.binding(node.name)
            what = binding.value
            advice = None
            if isinstance(helper, typed.Array):
                what = "a table" if helper.role is Role.TABLE else "an array"
                advice = f"index it with square brackets: `{node.name}[...]`"
            elif binding is Binding.LET:
                what = "a value"
            if node.name in ARITIES:
                advice = f"it hides the built-in `{node.name}`: rename it"
            message = f"`{node.name}` is {what}, not a helper, so it cannot be called"
            raise Diagnostic(message, node.span, advice)
        _check_arity(node, [len(helper.parameters)])
        self.scope.include(self._helper_sizes[helper], node.span)
        args = [self._argument(arg, to) for arg, to in zip(node.args, helper.parameters, strict=True)]
        _check_aliases(helper, args)
        return typed.Invoke(helper, tuple(args), node.span, _mapped_shape(helper, args, node.span))

    def _name_or_element(self, node: syntax.Name | syntax.Index | syntax.Slice) -> Expression:
        if view := self.view(node):
            if view.is_whole and view.array in self._vector_parameters:
                shape = typed.constant_shape(view.sizes) or ()
                return typed.Slice(view, (), ValueType(view.type.scalar, shape), node.span)
            return _load_element(view)
        if isinstance(node, syntax.Name):
            entity = self.scope.lookup(node)
            if isinstance(entity, typed.Variable):
                return typed.Read(entity, node.span)
            if isinstance(entity, Constant):
                return evolve(entity, span=node.span)
            message = f"`{node.name}` is a helper, not a value"
            raise Diagnostic(message, node.span, f"call it: `{node.name}(...)`")
        base, indices = split_indices(node)
        whole = self.value(base)
        if len(indices) != len(whole.type.shape):
            raise _rank_error(f"`{base.span.text}`", len(whole.type.shape), len(indices), node.span)
        subscripts = tuple(self.integer(index, "an index") for index in indices)
        return typed.ExtractElement(whole, subscripts, ValueType(whole.type.scalar), node.span)

    def _call(self, node: syntax.Call) -> Expression:
        if not self.is_builtin_call(node):
            call = self.invoke(node)
            if call.helper.result:
                return call
        elif node.name in ("VLOAD", "MLOAD"):
            return self._load(node)
        elif node.name == "VSPLAT":
            scalar = self.value(node.args[0])
            require_type(scalar, ValueType(scalar.type.scalar), "what `VSPLAT` repeats")
            shape = check_shape((self.constant_integer(node.args[1], "a length"),), node.span)
            return typed.VectorCall("VSPLAT", (scalar,), ValueType(scalar.type.scalar, shape), node.span)
        elif node.name not in ("VSTORE", "MSTORE", "assume"):
            return check_operator(node.name, [self.value(arg) for arg in node.args], node.span)
        raise Diagnostic(f"`{node.name}` gives no value", node.span)

    def _load(self, node: syntax.Call) -> typed.Slice:
        view = self.slice_view(node)
        rank = len(view.sizes)
        starts = tuple(self.integer(arg, "a position") for arg in node.args[1 : 1 + rank])
        lengths = tuple(self.constant_integer(arg, "a length") for arg in node.args[1 + rank :])
        shape = lengths or typed.constant_shape(view.sizes)
        if shape is None:
            message = f"a vector or matrix has a constant shape, but this is {describe_view(view)}"
            raise Diagnostic(message, view.span, "give a slice of constant length, such as `x[i..i + 8]`")
        check_shape(shape, node.span)
        return typed.Slice(view, starts, ValueType(view.type.scalar, shape), node.span)

    def _argument(self, node: syntax.Expression, parameter: typed.Variable | typed.Array) -> Expression:
        what = f"the argument for `{parameter.name}`"
        if isinstance(parameter, typed.Variable):
            return convert(self.value(node), parameter.type.scalar, what)
        view = self.view(node)
        if view and _matches_parameter(view, parameter):
            if parameter.role.writable:
                check_writable(view)
            return view
        given, hint = describe_view(view) if view else "a value", None
        if view is None and (value := self.value(node)).type.shape:
            if holds_values(parameter) and _has_shape(parameter, value.type.shape):
                return convert(value, parameter.element.promoted, what)
            given = str(value.type)
            if not holds_values(parameter):
                hint = "a parameter that takes a vector is read-only, with i32, i64 or f32 elements"
        wanted = describe_view(View(parameter, (), node.span))
        note = Note("the parameter is declared here", parameter.span)
        raise Diagnostic(f"{what} must be an array {wanted}, not {given}", node.span, hint, [note])


def holds_values(parameter: typed.Array) -> bool:
    """Return whether a vector or a matrix can stand for this parameter of a helper."""
    return parameter.role is Role.IN and parameter.element.is_scalar and len(parameter.sizes) <= 2


def _has_shape(parameter: typed.Array, shape: typed.Shape) -> bool:
    """Return whether the rank agrees, and every size that the parameter fixes."""
    if len(parameter.sizes) != len(shape):
        return False
    pairs = zip(parameter.sizes, shape, strict=True)
    return all(size.value == length for size, length in pairs if isinstance(size, Constant))


def split_indices(node: syntax.Expression) -> tuple[syntax.Expression, list[syntax.Expression]]:
    """Split `a[i][j]` into `a` and `[i, j]`."""
    indices: list[syntax.Expression] = []
    while isinstance(node, syntax.Index):
        if len(indices) == MAX_RANK:
            raise Diagnostic(f"an array has at most {MAX_RANK} dimensions", node.span)
        indices.insert(0, node.index)
        node = node.base
    return node, indices


def check_element(view: View) -> None:
    """Refuse a view that is a whole row or array, where one element is needed."""
    if view.sizes:
        hint = {1: "index it, or use `VLOAD` or `VSTORE`", 2: "index it, or use `MLOAD` or `MSTORE`"}
        message = f"`{view.span.text}` is an array {describe_view(view)}, not a value"
        raise Diagnostic(message, view.span, hint.get(len(view.sizes)))


def check_writable(view: View) -> None:
    """Refuse a view of a table or of a read-only parameter."""
    array = view.array
    if array.role is Role.TABLE:
        raise Diagnostic(f"`{array.name}` is a constant table, so it cannot be written", view.span)
    if not array.role.writable:
        hint = f"declare it `out {array.name}` or `inout {array.name}`"
        raise Diagnostic(f"`{array.name}` is read-only", view.span, hint, [Note("declared here", array.span)])


def _number(node: syntax.Number) -> Constant:
    if isinstance(node.value, int):
        integer = integer_literal_type(node.value)
        return Constant(integer.wrap(node.value), ValueType(integer), node.span, literal=node.value)
    if math.isinf(single(node.value)):
        raise Diagnostic("this number is too large for an f32", node.span)
    return Constant(single(node.value), ValueType(F32), node.span)


def _load_element(view: View) -> Expression:
    """Return the load of an element. A table's entry at a constant place is itself a constant."""
    check_element(view)
    if view.array.data is None:
        return view
    position = 0
    for index, size in zip(view.subscripts, typed.constant_shape(view.array.sizes) or (), strict=True):
        if not (isinstance(index, Constant) and 0 <= index.value < size):
            return view
        position = position * size + int(index.value)
    loaded = narrowing(view.type.scalar)(view.array.data[position])  # a `u32` loads as the same bits
    return Constant(loaded, view.type, view.span)


def _callee(node: syntax.Call) -> syntax.Name:
    return syntax.Name(node.name, evolve(node.span, length=len(node.name)))


def _check_arity(node: syntax.Call, arities: Sequence[int]) -> None:
    if len(node.args) not in arities:
        wanted = " or ".join(map(str, arities)) + (" argument" if arities[-1] == 1 else " arguments")
        raise Diagnostic(f"`{node.name}` takes {wanted}, not {len(node.args)}", node.span)


def _rank_error(what: str, rank: int, given: int, span: Span) -> Diagnostic:
    if rank == 0:
        return Diagnostic(f"{what} is a scalar, so it cannot be indexed", span)
    return Diagnostic(f"{what} takes {rank} {'index' if rank == 1 else 'indices'}, not {given}", span)


def _matches_parameter(view: View, parameter: typed.Array) -> bool:
    """Return whether the element and the rank agree, and every size that is known on both sides."""
    if view.array.element is not parameter.element or len(view.sizes) != len(parameter.sizes):
        return False
    pairs = zip(view.sizes, parameter.sizes, strict=True)
    return all(a.value == b.value for a, b in pairs if isinstance(a, Constant) and isinstance(b, Constant))


def _mapped_shape(helper: typed.Function, args: list[Expression], span: Span) -> typed.Shape:
    """Return the shape of the vectors or matrices that are given to scalar parameters, if any are."""
    scalars = [arg for arg, to in zip(args, helper.parameters, strict=True) if isinstance(to, typed.Variable)]
    shape = common_shape(helper.name, scalars, span)
    if shape and (helper.result is None or helper.result.type.shape):
        given = next(arg for arg in scalars if arg.type.shape)
        message = f"`{helper.name}` takes a scalar here, not {given.type}"
        raise Diagnostic(message, given.span, "only a helper that returns a scalar applies to each element")
    return shape


def _check_aliases(helper: typed.Function, args: list[Expression]) -> None:
    """Refuse a call that passes the same elements twice, if the helper may write them."""
    seen: dict[typed.Array, list[tuple[View, bool]]] = {}
    for parameter, view in zip(helper.parameters, args, strict=True):
        if isinstance(parameter, typed.Array) and isinstance(view, View):
            for other, writes in seen.setdefault(view.array, []):
                if (writes or parameter.role.writable) and surely_overlap(view, other):
                    message = f"`{view.array.name}` is passed twice to `{helper.name}`, which may write it"
                    raise Diagnostic(message, view.span, notes=[Note("it overlaps this", other.span)])
            seen[view.array].append((view, parameter.role.writable))
