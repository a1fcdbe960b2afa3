"""The reference interpreter: what a kernel means.

It walks the checked syntax tree once, turning each node into a closure (Feeley and Lapalme, 1987), and knows
nothing of the IR. It stops on every fault, naming the place. Vectors and matrices are flat lists.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from lang import typed
from lang.arithmetic import ArithmeticFault, Meaning, Number, meaning, narrowing
from lang.diagnostics import Diagnostic, Span
from lang.limits import MAX_STEPS, deep_recursion
from lang.signature import Element, Role, Values

Code = Callable[[], Any]  # a statement's gives True if it leaves its loop


class _Row(NamedTuple):
    data: list[Any]
    start: int
    shape: tuple[int, ...]


def interpret(kernel: typed.Kernel, inputs: Mapping[str, Number | list[Number]]) -> Values:
    """`inputs` are as `lang.inputs` gives them, and are left unchanged."""
    with deep_recursion():
        return _Interpreter().run(kernel.function, inputs)


class _Interpreter:
    def __init__(self) -> None:
        # No helper is recursive, so each name has one value at a time.
        self.values: dict[typed.Variable | typed.Array, Any] = {}
        self.helpers: dict[typed.Function, Code] = {}
        self.steps = 0

    def run(self, function: typed.Function, inputs: Mapping[str, Any]) -> Values:
        outputs: Values = {}
        for parameter in function.parameters:
            value = inputs[parameter.name]
            if isinstance(parameter, typed.Array):
                value = _Row(list(value), 0, tuple(self.expression(size)() for size in parameter.sizes))
                if parameter.role in (Role.OUT, Role.INOUT):
                    outputs[parameter.name] = value.data
            self.values[parameter] = value
        result = self.function(function)()
        return outputs | {"return": result} if function.result else outputs

    def function(self, function: typed.Function) -> Code:
        if function not in self.helpers:
            body = self.block(function.body)
            result = self.expression(function.result) if function.result else lambda: None
            self.helpers[function] = lambda: body() or result()
        return self.helpers[function]

    def spend(self, steps: int, span: Span, ahead: int = 0) -> None:
        self.steps += steps
        if self.steps + ahead > MAX_STEPS:
            raise Diagnostic(f"this run takes more than the limit of {MAX_STEPS:,} steps", span)

    # Statements

    def block(self, block: typed.Block) -> Code:
        statements = [self.statement(statement) for statement in block]

        def run() -> bool:
            for statement in statements:  # noqa: SIM110 (a generator would put deep nests on the C stack)
                if statement() is True:
                    return True
            return False

        return statements[0] if len(block) == 1 and not isinstance(block[0], typed.Invoke) else run

    def statement(self, node: typed.Statement) -> Code:
        values = self.values
        match node:
            case typed.Let(variable) | typed.Assign(variable):
                value = self.expression(node.value)
                return lambda: values.__setitem__(variable, value())
            case typed.Zero():
                return self.zero(node)
            case typed.Store():
                return self.store(node)
            case typed.For():
                return self.loop(node)
            case typed.If():
                test = self.expression(node.condition)
                then, otherwise = self.block(node.then), self.block(node.otherwise)
                return lambda: then() if test() else otherwise()
            case typed.Break():
                return lambda: True
        return self.invoke(node)

    def zero(self, node: typed.Zero) -> Code:
        shape = typed.constant_shape(node.array.sizes) or ()
        zero = 0.0 if node.array.element is Element.F32 else 0

        def run() -> None:
            self.spend(math.prod(shape), node.span)
            self.values[node.array] = _Row([zero] * math.prod(shape), 0, shape)

        return run

    def store(self, node: typed.Store) -> Code:
        target, value = node.target, self.expression(node.value)
        view = target if isinstance(target, typed.View) else target.view
        place = self.place(target) if isinstance(target, typed.View) else self.places(target)
        narrow = narrowing(view.array.element)

        def store_element() -> None:
            data, at = place()
            data[at] = narrow(value())

        def store_slice() -> None:
            data, positions = place()
            for at, element in zip(positions, value(), strict=True):
                data[at] = narrow(element)

        return store_element if view is target else store_slice

    def loop(self, node: typed.For) -> Code:
        values, variable, body = self.values, node.variable, self.block(node.body)
        indices, ahead = self.indices(node), self.steps_within(node, {node.variable})

        def run() -> None:
            todo = indices()
            if not node.breaks and todo:
                self.spend(0, node.span, len(todo) * ahead())
            for values[variable] in todo:
                self.spend(1, node.span)
                if body():
                    break

        return run

    def indices(self, node: typed.For) -> Callable[[], range]:
        low, high = self.expression(node.low), self.expression(node.high)
        return lambda: range(low(), high(), node.step)

    def steps_within(self, node: typed.For, unknown: set[typed.Variable]) -> Callable[[], int]:
        """The fewest steps that an iteration takes, so that a hopeless nest is refused before it runs."""
        unknown = unknown | {
            statement.variable for statement in node.body if isinstance(statement, typed.Let)
        }
        inner = [
            (self.indices(loop), self.steps_within(loop, unknown | {loop.variable}))
            for loop in node.body
            if isinstance(loop, typed.For) and not loop.breaks and _foreseen(unknown, loop.low, loop.high)
        ]
        return lambda: 1 + sum(len(indices()) * steps() for indices, steps in inner)

    # Arrays

    def place(self, view: typed.View) -> Code:
        """The array's storage, and the position in it at which the view starts."""
        values, array = self.values, view.array
        if array.data is not None and array not in values:
            values[array] = _Row(list(array.data), 0, typed.constant_shape(array.sizes) or ())
        subscripts = list(enumerate(self.expression(subscript) for subscript in view.subscripts))
        rank = len(subscripts)

        def run() -> tuple[list[Any], int]:
            data, start, shape = values[array]
            at = 0
            for axis, subscript in subscripts:
                index, size = subscript(), shape[axis]
                if not 0 <= index < size:
                    raise _out_of_range(f"index {index}", f"`{array.name}`", size, view.subscripts[axis].span)
                at = at * size + index
            return data, start + (at if rank == len(shape) else at * math.prod(shape[rank:]))

        return run

    def row(self, view: typed.View) -> Callable[[], _Row]:
        place, rank = self.place(view), len(view.subscripts)
        return lambda: _Row(*place(), self.values[view.array].shape[rank:])  # type: ignore[call-arg]

    def places(self, node: typed.Slice) -> Code:
        row, lengths = self.row(node.view), node.type.shape
        starts, name = [self.expression(start) for start in node.starts], f"`{node.view.array.name}`"

        def run() -> tuple[list[Any], list[int]]:
            data, base, shape = row()
            if not starts and shape != lengths:
                raise Diagnostic(f"{node.type} does not fill {name}{typed.bracketed(shape)}", node.span)
            self.spend(math.prod(lengths), node.span)
            positions = [0]
            for first, length, size in zip([s() for s in starts] or [0, 0], lengths, shape, strict=False):
                if not 0 <= first <= size - length:
                    raise _out_of_range(f"a run of {length} from {first}", name, size, node.span)
                positions = [at * size + first + k for at in positions for k in range(length)]
            return data, [base + at for at in positions]

        return run

    # Expressions

    def expression(self, node: typed.Expression) -> Code:
        values = self.values
        match node:
            case typed.Constant(value):
                return lambda: value
            case typed.Read(variable):
                return lambda: values[variable]
            case typed.View():
                place = self.place(node)
                return lambda: list.__getitem__(*place())
            case typed.Slice():
                places = self.places(node)
                return lambda: _gathered(*places())
            case typed.Apply():
                return self.apply(node)
            case typed.Combine():
                return self.combine(node)
            case typed.Pick():
                return self.pick(node)
        return self.invoke(node)

    def apply(self, node: typed.Apply) -> Code:
        function = _meaning(node.name, len(node.args), node.floating)
        if node.name == "?:" and not node.args[0].type.shape:
            test = self.expression(node.args[0])
            then, otherwise = (self.broadcast(arg, node.type) for arg in node.args[1:])
            return lambda: then() if test() else otherwise()
        args = [self.broadcast(arg, node.type) for arg in node.args]
        first, last = args[0], args[-1]
        if node.name == "&&":
            return lambda: 1 if first() and last() else 0
        if node.name == "||":
            return lambda: 1 if first() or last() else 0
        shape, binary = node.type.shape, len(args) == 2

        def run() -> Any:
            try:
                if shape:
                    self.spend(math.prod(shape), node.span)
                    return list(map(function, *[arg() for arg in args]))
                return function(first(), last()) if binary else function(*[arg() for arg in args])
            except ArithmeticFault as fault:
                raise Diagnostic(str(fault), node.span) from None

        return run

    def broadcast(self, node: typed.Expression, to: typed.Type) -> Code:
        value = self.expression(node)
        return value if node.type.shape == to.shape else lambda: [value()] * math.prod(to.shape)

    def combine(self, node: typed.Combine) -> Code:
        if node.name == "VSPLAT":
            return self.broadcast(node.args[0], node.type)
        args = [self.expression(arg) for arg in node.args]
        steps = max(math.prod(part.type.shape) for part in (node, *node.args))

        def run() -> Any:
            self.spend(steps, node.span)
            return _combined(node, [arg() for arg in args])

        return run

    def pick(self, node: typed.Pick) -> Code:
        whole, subscripts = self.expression(node.whole), [self.expression(s) for s in node.subscripts]

        def run() -> Any:
            elements, at = whole(), 0
            for subscript, size in zip(subscripts, node.whole.type.shape, strict=True):
                if not 0 <= (index := subscript()) < size:
                    raise _out_of_range(f"index {index}", f"this {node.whole.type}", size, node.span)
                at = at * size + index
            return elements[at]

        return run

    def invoke(self, node: typed.Invoke) -> Code:
        pairs = list(zip(node.helper.parameters, node.args, strict=True))
        args = [
            self.row(arg)
            if isinstance(to, typed.Array) and isinstance(arg, typed.View)
            else self.expression(arg)
            for to, arg in pairs
        ]
        arrays = [
            (to, [self.expression(size) for size in to.sizes], arg.span)
            for to, arg in pairs
            if isinstance(to, typed.Array)
        ]
        body, values = self.function(node.helper), self.values

        def run() -> Any:
            values.update(zip(node.helper.parameters, [arg() for arg in args], strict=True))
            for array, sizes, span in arrays:
                values[array] = _passed(values[array], tuple(size() for size in sizes), array.name, span)
            return body()

        return run


def _meaning(name: str, arity: int, floating: bool) -> Meaning:
    function = meaning(name, arity, floating)
    assert function, f"the checker let `{name}` through"
    return function


def _foreseen(unknown: set[typed.Variable], *bounds: typed.Expression) -> bool:
    return all(
        isinstance(node, typed.Constant)
        or (isinstance(node, typed.Read) and not node.variable.mutable and node.variable not in unknown)
        or (isinstance(node, typed.Apply) and node.name in ("+", "-", "*"))
        for node in typed.walk(*bounds)
    )


def _gathered(data: list[Number], positions: list[int]) -> list[Number]:
    return [data[at] for at in positions]


def _combined(node: typed.Combine, args: list[list[Number]]) -> Any:
    floating, first, last = node.type.floating, args[0], args[-1]
    zero, mac = 0.0 if floating else 0, _meaning("mac", 3, floating)

    def dot(a: Sequence[Number], b: Sequence[Number]) -> Number:
        return reduce(lambda total, pair: mac(total, *pair), zip(a, b, strict=True), zero)

    match node.name:
        case "VDOT":
            return dot(first, last)
        case "VSUM":
            return reduce(_meaning("+", 2, floating), first, zero)
        case "VMAX":
            return reduce(_meaning("max", 2, floating), first)
        case "MMV":
            return [dot(first[r * len(last) : (r + 1) * len(last)], last) for r in range(node.type.shape[0])]
        case "VMM":
            return [dot(first, last[c :: node.type.shape[0]]) for c in range(node.type.shape[0])]
    times = _meaning("*", 2, floating)
    return [times(a, b) for a in first for b in last]


def _passed(row: _Row, declared: tuple[int, ...], name: str, span: Span) -> _Row:
    """A helper may be given more rows than it declares, and then sees only the first."""
    if not 0 <= declared[0] <= row.shape[0] or declared[1:] != row.shape[1:]:
        wanted, given = typed.bracketed(declared), typed.bracketed(row.shape)
        raise Diagnostic(f"the argument for `{name}` must have size {wanted}, not {given}", span)
    return _Row(row.data, row.start, declared)


def _out_of_range(what: str, whole: str, size: int, span: Span) -> Diagnostic:
    return Diagnostic(f"{what} is out of range for {whole}, whose size is {size}", span)
