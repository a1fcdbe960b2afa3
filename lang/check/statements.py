"""Checks statements, and the functions that they make up."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import evolve

from lang import syntax, typed, unsupported
from lang.check.expressions import (
    ExpressionChecker,
    check_element,
    check_writable,
    holds_values,
    split_indices,
)
from lang.check.operators import (
    RANK_NAMES,
    as_condition,
    check_operator,
    check_shape,
    convert,
    require_type,
    truncate_for_store,
)
from lang.check.scope import Binding, InlinedSize, Scope
from lang.check.sizes import describe_view, size_text
from lang.diagnostics import Diagnostic, suggestion
from lang.limits import MAX_RANK
from lang.signature import Element, Role
from lang.typed import Constant, Expression, Statement, ValueType, Variable
from lang.types import I32

_ELEMENTS = {element.value: element for element in Element}


class StatementChecker(ExpressionChecker):
    """Turns the statements and declarations of one function into typed ones."""

    def __init__(self, scope: Scope, helper_sizes: Mapping[typed.Function, InlinedSize]) -> None:
        super().__init__(scope, helper_sizes)
        self._breaks: list[bool] = []  # for each open loop, whether it has a `break`
        self._function_name = ""
        self._returns: ValueType | None = None

    def function(self, node: syntax.Function) -> typed.Function:
        """Check a kernel or a helper."""
        name = node.name.name
        body = node.body
        result = None
        parameters = self._parameters(node.parameters)
        if not node.is_kernel:
            arrays = [p for p in parameters if isinstance(p, typed.Array) and holds_values(p)]
            self._vector_parameters = {array for array in arrays if typed.constant_shape(array.sizes)}
        returns = self._result_type(node.returns, node.is_kernel) if node.returns else None
        self._function_name, self._returns = name, returns
        last = body[-1] if body and isinstance(body[-1], syntax.Return) else None
        with self.scope.block():
            statements = self._statements(body[:-1] if last else body)
            if last:
                result = self._result(last)
            elif returns:
                if _reaches_end(statements):
                    message = f"`{name}` declares a result, so it must end with `return`"
                    raise Diagnostic(message, node.name.span, "every path through it needs a value")
                result = typed.zeros(returns, node.name.span)  # never reached
        return typed.Function(name, parameters, statements, result, node.name.span)

    def _result_type(self, node: syntax.Type, is_kernel: bool) -> ValueType:
        if not node.sizes:
            return self.scalar_type(node, "a result")
        if is_kernel:
            hint = "store a vector in an `out` array"
            raise Diagnostic("a kernel's result is i32, i64 or f32", node.element.span, hint)
        if len(node.sizes) >= len(RANK_NAMES):
            raise Diagnostic("a result is a scalar, a vector or a matrix", node.element.span)
        scalar = self.scalar_type(evolve(node, sizes=()), "an element of a result").scalar
        shape = tuple(self.constant_integer(size, "the size of a result") for size in node.sizes)
        return ValueType(scalar, check_shape(shape, node.element.span))

    def _result(self, node: syntax.Return) -> Expression | None:
        """Check the value of a `return` against what its function declares."""
        name = self._function_name
        if node.value is None:
            if self._returns:
                raise Diagnostic(
                    f"`{name}` declares a result, so `return` needs a value on its line", node.span
                )
            return None
        if not self._returns:
            raise Diagnostic(
                f"`{name}` declares no result", node.span, "add `-> i32` or `-> f32` before its `{`"
            )
        return require_type(self.value(node.value), self._returns, f"the result of `{name}`")

    def scalar_type(self, node: syntax.Type, what: str) -> ValueType:
        """Check a written type that must be a scalar. `what` names its owner in messages."""
        element = _element(node)
        if node.sizes or not element.is_scalar:
            hint = None if node.sizes else f"{element.value} is for array elements"
            raise Diagnostic(f"{what} is i32, i64 or f32", node.element.span, hint)
        return ValueType(element.promoted)

    def array(self, name: syntax.Name, node: syntax.Type, role: Role) -> typed.Array:
        """Check an array's declaration. Only a parameter's sizes may depend on other parameters."""
        if len(node.sizes) > MAX_RANK:
            raise Diagnostic(f"an array has at most {MAX_RANK} dimensions", node.sizes[MAX_RANK].span)
        element = _element(node)
        sizes = []
        for written in node.sizes:
            size = self.integer(written, "a size")
            size_text(size)  # refuses loads and calls of helpers
            fixed = not any(isinstance(part, typed.Read) for part in typed.walk(size))
            if fixed or role in (Role.LOCAL, Role.TABLE):
                self.constant_integer(written, f"the size of `{name.name}`")
            sizes.append(size)
        check_shape(tuple(int(size.value) for size in sizes if isinstance(size, Constant)), name.span)
        return typed.Array(name.name, element, role, tuple(sizes), name.span)

    def _parameters(self, nodes: tuple[syntax.Parameter, ...]) -> tuple[Variable | typed.Array, ...]:
        checked = []
        for k, node in enumerate(nodes):
            try:
                checked.append(self._parameter(node))
            except Diagnostic as problem:
                word = problem.span.text if problem.span else None
                later_names = [later.name.name for later in nodes[k + 1 :]]
                if word in later_names and word != node.name.name:
                    advice = f"put `{word}` before `{node.name.name}`"
                    problem.hint = f"a size can use only earlier parameters: {advice}"
                raise
        return tuple(checked)

    def _parameter(self, node: syntax.Parameter) -> Variable | typed.Array:
        entity: Variable | typed.Array
        if node.type.sizes:
            entity = self.array(node.name, node.type, node.role)
        elif node.role is Role.IN:
            scalar_type = self.scalar_type(node.type, "a scalar parameter")
            entity = Variable(node.name.name, scalar_type, node.name.span)
        else:
            hint = "return the value, or use an array of one element"
            raise Diagnostic(f"only an array can be `{node.role.value}`", node.name.span, hint)
        self.scope.declare(node.name, entity, Binding.PARAMETER)
        return entity

    def _block(self, nodes: syntax.Block) -> typed.Block:
        with self.scope.block():
            return self._statements(nodes)

    def _statements(self, nodes: syntax.Block) -> typed.Block:
        checked: list[Statement] = []
        for node in nodes:
            with self.scope.node(node.span):
                checked += self._statement(node)
        return tuple(checked)

    def _statement(self, node: syntax.Statement) -> list[Statement]:
        match node:
            case syntax.Declare():
                return self._declare(node)
            case syntax.Assign():
                return self._assign(node)
            case syntax.For():
                return [self._loop(node)]
            case syntax.If():
                test = require_type(as_condition(self.value(node.condition)), ValueType(I32), "a condition")
                return [typed.If(test, self._block(node.then), self._block(node.otherwise), node.span)]
            case syntax.While():
                return [self._while(node)]
            case syntax.Continue():
                if not self._breaks:
                    raise Diagnostic("`continue` stands outside any loop", node.span)
                return [typed.Continue(node.span)]
            case syntax.Break():
                if not self._breaks:
                    raise Diagnostic("`break` stands outside any loop", node.span)
                self._breaks[-1] = True
                return [typed.Break(node.span)]
            case syntax.Call() if self.is_builtin_call(node):
                return [self._assume(node) if node.name == "assume" else self._store_slice(node)]
            case syntax.Call():
                return [self.invoke(node)]
        self._breaks = [True] * len(self._breaks)
        return [typed.Return(self._result(node), node.span)]

    def _assume(self, node: syntax.Call) -> typed.Assume:
        test = require_type(as_condition(self.value(node.args[0])), ValueType(I32), "a promise")
        if typed.written(test):
            hint = "compiled code does not evaluate a promise: call the helper before it"
            raise Diagnostic("a promise cannot call a helper that writes an array", test.span, hint)
        return typed.Assume(test, node.span)

    def _declare(self, node: syntax.Declare) -> list[Statement]:
        """Check a `let` or a `var`. A `let` of a constant leaves no statement, since its uses are folded."""
        name = node.name.name
        if node.value is None:
            if not (node.mutable and node.type and node.type.sizes):
                hint = f"write `var {name} = 0`, or `var {name}: i32[8]` for an array"
                raise Diagnostic(f"`{name}` needs a value", node.name.span, hint)
            array = self.array(node.name, node.type, Role.LOCAL)
            self.scope.declare(node.name, array, Binding.ARRAY)
            return [typed.DeclareArray(array, node.span)]
        value = self.value(node.value)
        if node.type:
            scalar = self.scalar_type(evolve(node.type, sizes=()), "a value").scalar
            shape = tuple(self.constant_integer(size, "a size") for size in node.type.sizes)
            wanted = ValueType(scalar, shape or value.type.shape)
            value = require_type(value, wanted, f"the value of `{name}`")
        if isinstance(value, Constant) and not node.mutable:
            self.scope.declare(node.name, evolve(value, literal=None), Binding.LET)
            return []
        variable = Variable(name, value.type, node.name.span, node.mutable)
        self.scope.declare(node.name, variable, Binding.LET)
        return [typed.Let(variable, value, node.span)]

    def _assign(self, node: syntax.Assign) -> list[Statement]:
        if view := self.view(node.target):
            return self._store(view, node)
        base, indices = split_indices(node.target)
        assert isinstance(base, syntax.Name)
        variable = self.scope.lookup(base)
        if indices:
            self.value(node.target)
            hint = "store the whole value in an array, and change that"
            raise Diagnostic("an element of a vector or matrix cannot be assigned", node.target.span, hint)
        if not (isinstance(variable, Variable) and variable.mutable):
            is_helper = isinstance(variable, typed.Function)
            binding = Binding.HELPER if is_helper else self.scope.binding(base.name)
            hint = "declare it with `var`" if binding is Binding.LET else "copy it into a `var`"
            raise Diagnostic(f"`{base.name}` is {binding.value}, so it cannot be assigned", base.span, hint)
        value = require_type(self.value(node.value), variable.type, f"a new value of `{base.name}`")
        return [typed.Assign(variable, value, node.span)]

    def _store(self, view: typed.View, node: syntax.Assign) -> list[Statement]:
        check_element(view)
        check_writable(view)
        before: list[Statement] = []
        if isinstance(node.value, syntax.Operator) and node.value.args[0] is node.target:
            # `a[i] += e` works out its place once, although it both loads and stores there.
            names = [Variable("", ValueType(I32), index.span) for index in view.subscripts]
            before += [typed.Let(name, i, i.span) for name, i in zip(names, view.subscripts, strict=True)]
            view = evolve(view, subscripts=tuple(typed.Read(name, name.span) for name in names))
            value = check_operator(node.value.name, [view, self.value(node.value.args[1])], node.span)
        else:
            value = self.value(node.value)
        value = truncate_for_store(value, view.type.scalar)
        value = require_type(value, view.type, f"an element of `{view.array.name}`")
        return [*before, typed.Store(view, value, node.span)]

    def _store_slice(self, node: syntax.Call) -> typed.Store:
        """Check a built-in that stands as a statement, which only `VSTORE` and `MSTORE` may."""
        if node.name not in ("VSTORE", "MSTORE"):
            raise Diagnostic(f"the value of `{node.name}` is not used", node.span, "assign it to something")
        view = self.slice_view(node)
        check_writable(view)
        starts = tuple(self.integer(arg, "a position") for arg in node.args[1:-1])
        value: Expression = self.value(node.args[-1])
        if len(value.type.shape) != len(view.sizes):
            message = f"`{node.name}` stores {RANK_NAMES[len(view.sizes)]}, not {value.type}"
            raise Diagnostic(message, value.span)
        value = truncate_for_store(value, view.type.scalar)
        value = convert(value, view.type.scalar, f"an element of `{view.array.name}`")
        pairs = zip(view.sizes, value.type.shape, strict=True)
        if not starts and any(isinstance(size, Constant) and size.value != length for size, length in pairs):
            message = f"{value.type} does not fill `{view.span.text}`, which is {describe_view(view)}"
            raise Diagnostic(message, node.span, "to store into a part of an array, give a position")
        return typed.Store(typed.Slice(view, starts, value.type, view.span), value, node.span)

    def _while(self, node: syntax.While) -> typed.While:
        self._breaks.append(False)
        self.scope.loops += 1
        self.scope.include(InlinedSize(), node.span)
        test = require_type(as_condition(self.value(node.condition)), ValueType(I32), "a condition")
        body = self._block(node.body)
        self.scope.loops -= 1
        loop = typed.While(test, body, self._breaks.pop(), node.span)
        if _is_always_true(test) and not loop.breaks:
            raise Diagnostic("this loop never ends", node.span, "leave it with `break` or `return`")
        return loop

    def _step(self, node: syntax.Expression) -> int | Expression:
        step = self.integer(node, "a step")
        if not isinstance(step, Constant):
            return step
        if step.value == 0:
            raise Diagnostic("a step cannot be 0", node.span)
        return int(step.value)

    def _loop(self, node: syntax.For) -> typed.For:
        low = self.integer(node.low, "a loop's bound")
        high = self.integer(node.high, "a loop's bound")
        step = self._step(node.step) if node.step else 1
        unroll = None
        if node.unroll:
            factor = node.unroll.factor
            unroll = self.constant_integer(factor, "an unroll factor", least=1) if factor else 0
        variable = Variable(node.variable.name, ValueType(I32), node.variable.span)
        self._breaks.append(False)
        self.scope.loops += 1
        self.scope.include(InlinedSize(), node.span)
        with self.scope.block():
            self.scope.declare(node.variable, variable, Binding.LOOP_VARIABLE)
            body = self._block(node.body)
        self.scope.loops -= 1
        return typed.For(variable, low, high, step, unroll, body, self._breaks.pop(), node.span)


def _is_always_true(condition: Expression) -> bool:
    return isinstance(condition, Constant) and condition.value != 0


def _reaches_end(block: typed.Block) -> bool:
    """Return whether some path through the block may end without a `return`."""
    for node in block:
        if isinstance(node, typed.Return):
            return False
        if isinstance(node, typed.If) and not (_reaches_end(node.then) or _reaches_end(node.otherwise)):
            return False
        if isinstance(node, typed.While) and _is_always_true(node.condition) and not _has_break(node.body):
            return False
    return True


def _has_break(body: typed.Block) -> bool:
    """Return whether a loop's body holds a `break` of that loop."""
    for node in body:
        if isinstance(node, typed.Break):
            return True
        if isinstance(node, typed.If) and _has_break(node.then + node.otherwise):
            return True
    return False


def _element(node: syntax.Type) -> Element:
    name = node.element
    if name.name not in _ELEMENTS:
        hint = unsupported.NAMES.get(name.name) or suggestion(name.name, _ELEMENTS)
        message = f"`{name.name}` is not a type"
        raise Diagnostic(message, name.span, hint or f"the types are {', '.join(_ELEMENTS)}")
    return _ELEMENTS[name.name]
