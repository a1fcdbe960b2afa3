"""The reference interpreter: what a kernel means.

It walks the checked syntax tree once, turning each node into a closure (Feeley and Lapalme, 1987), and knows
nothing of the IR. It stops on every fault, naming the place. Vectors and matrices are flat lists.
In a long run, `lang.pure_loops` takes over the loops that only compute scalars.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

from lang import typed
from lang.arithmetic import ArithmeticFault, Meaning, meaning, narrowing
from lang.diagnostics import Diagnostic, LimitExceeded, Span
from lang.limits import MAX_STEPS, deep_recursion
from lang.promises import BrokenPromise, describe_scalars
from lang.pure_loops import is_pure, translate_loop
from lang.signature import Element, Role, Values
from lang.types import I32, Number, Type

Code = Callable[[], Any]  # an expression gives its value; a statement gives a `_Jump` or None

STEPS_BEFORE_TRANSLATING = 2_000  # a shorter run would not earn back the time


class _Jump(NamedTuple):
    """How a statement leaves its block."""

    keyword: str
    result: Any = None


class _Row(NamedTuple):
    """An array, or a row of one: the elements of `data` from `start` on."""

    data: list[Any]
    start: int
    shape: tuple[int, ...]


def interpret(kernel: typed.Kernel, inputs: Mapping[str, Number | list[Number]]) -> Values:
    """Run the kernel and return its outputs. `inputs`, as `lang.inputs` gives them, are left unchanged."""
    with deep_recursion():
        return _Interpreter().run(kernel.function, inputs)


class _Interpreter:
    """Compiles each node to a closure that runs it, and holds the state of one run."""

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
                rows, *rest = (self.expression(size)() for size in parameter.sizes)
                if parameter.is_open:
                    rows = len(value) // max(1, math.prod(rest))
                value = _Row(list(value), 0, (rows, *rest))
                if parameter.role in (Role.OUT, Role.INOUT):
                    outputs[parameter.name] = value.data
            self.values[parameter] = value
        result = self.function(function)()
        return outputs | {"return": result} if function.result else outputs

    def function(self, function: typed.Function) -> Code:
        if function not in self.helpers:
            body = self.block(function.body)
            result = self.expression(function.result) if function.result else lambda: None
            self.helpers[function] = lambda: jump.result if (jump := body()) else result()
        return self.helpers[function]

    def count_steps(self, steps: int, span: Span, ahead: int = 0) -> None:
        """Count work done, and stop the run if it passes the limit, or must within `ahead` more steps."""
        self.steps += steps
        if self.steps + ahead > MAX_STEPS:
            raise LimitExceeded(f"this run takes more than the limit of {MAX_STEPS:,} steps", span)

    # Statements

    def block(self, block: typed.Block) -> Code:
        statements = [self.statement(statement) for statement in block]

        def run() -> _Jump | None:
            for statement in statements:
                if isinstance(jump := statement(), _Jump):
                    return jump
            return None

        # A lone statement needs no loop, unless it is a call, whose result might pass for a jump.
        if len(block) == 1 and not isinstance(block[0], typed.Invoke):
            return statements[0]
        return run

    def statement(self, node: typed.Statement) -> Code:
        values = self.values
        match node:
            case typed.Let(variable) | typed.Assign(variable):
                value = self.expression(node.value)
                return lambda: values.__setitem__(variable, value())
            case typed.DeclareArray():
                return self.declare_array(node)
            case typed.Store():
                return self.store(node)
            case typed.For():
                return self.loop(node)
            case typed.If():
                test = self.expression(node.condition)
                then, otherwise = self.block(node.then), self.block(node.otherwise)
                return lambda: then() if test() else otherwise()
            case typed.Break():
                return lambda: _Jump("break")
            case typed.Continue():
                return lambda: _Jump("continue")
            case typed.Return():
                result = self.expression(node.value) if node.value else lambda: None
                return lambda: _Jump("return", result())
            case typed.While():
                return self.while_loop(node)
            case typed.Assume():
                return self.assume(node)
        return self.invoke(node)

    def assume(self, node: typed.Assume) -> Code:
        test = self.expression(node.condition)
        reads = (part for part in typed.walk(node.condition) if isinstance(part, typed.Read))
        variables = [read.variable for read in reads if not read.type.shape]

        def run() -> None:
            if not test():
                scalars = {variable.name: self.values[variable] for variable in variables}
                raise BrokenPromise(f"this promise is broken{describe_scalars(scalars)}", node.span)

        return run

    def declare_array(self, node: typed.DeclareArray) -> Code:
        shape = typed.constant_shape(node.array.sizes) or ()
        zero = node.array.element.promoted.number(0)

        def run() -> None:
            self.count_steps(math.prod(shape), node.span)
            self.values[node.array] = _Row([zero] * math.prod(shape), 0, shape)

        return run

    def store(self, node: typed.Store) -> Code:
        target = node.target
        value = self.expression(node.value)
        view = target if isinstance(target, typed.View) else target.view
        place = self.place(target) if isinstance(target, typed.View) else self.places(target)
        narrow = narrowing(view.array.element.storage)

        def store_element() -> None:
            data, at = place()
            data[at] = narrow(value())

        def store_slice() -> None:
            data, positions = place()
            for at, element in zip(positions, value(), strict=True):
                data[at] = narrow(element)

        return store_element if view is target else store_slice

    def loop(self, node: typed.For) -> Code:
        values, variable = self.values, node.variable
        body = self.block(node.body)
        indices = self.indices(node)
        steps_per_iteration = self.least_steps(node, {node.variable})

        def run() -> Any:
            remaining = indices()
            if not node.breaks and remaining:
                self.count_steps(0, node.span, ahead=len(remaining) * steps_per_iteration())
            for values[variable] in remaining:
                self.count_steps(1, node.span)
                if (jump := body()) and jump.keyword != "continue":
                    return jump if jump.keyword == "return" else None
            return None

        return self.with_translation(node, run) if is_pure(node) else run

    def with_translation(self, node: typed.For, ordinary: Code) -> Code:
        """Return code that runs a pure loop as a Python function, once the run has proved to be long."""
        translated = cache(partial(translate_loop, node))

        def run() -> None:
            steps = None
            if self.steps >= STEPS_BEFORE_TRANSLATING:
                steps = translated()(self.values, MAX_STEPS - self.steps)
            if steps is None:
                ordinary()
            else:
                self.steps += steps

        return run

    def while_loop(self, node: typed.While) -> Code:
        test, body = self.expression(node.condition), self.block(node.body)

        def run() -> Any:
            while test():
                self.count_steps(1, node.span)
                if (jump := body()) and jump.keyword != "continue":
                    return jump if jump.keyword == "return" else None
            return None

        return run

    def indices(self, node: typed.For) -> Callable[[], range]:
        low, high = self.expression(node.low), self.expression(node.high)
        written = node.step
        if isinstance(written, int):
            return lambda: range(low(), high(), written)
        step = self.expression(written)

        def run() -> range:
            first, end, stride = low(), high(), step()
            if stride <= 0:
                raise Diagnostic(
                    f"a step that is not a constant must be positive, not {stride}", written.span
                )
            return range(first, end, stride)

        return run

    def least_steps(self, node: typed.For, unknown: set[typed.Variable]) -> Callable[[], int]:
        """Bound the steps of one iteration from below, so that a hopeless nest is refused before it runs."""
        declared = {statement.variable for statement in node.body if isinstance(statement, typed.Let)}
        unknown = unknown | declared
        inner = []
        for loop in () if typed.continues(node.body) else node.body:
            if not isinstance(loop, typed.For) or loop.breaks or not isinstance(loop.step, int):
                continue
            if _known_on_entry(unknown, loop.low, loop.high):
                inner.append((self.indices(loop), self.least_steps(loop, unknown | {loop.variable})))
        return lambda: 1 + sum(len(indices()) * steps() for indices, steps in inner)

    # Arrays

    def place(self, view: typed.View) -> Code:
        """Return code that gives the array's storage, and the position in it at which the view starts."""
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
                    raise _subscript_error(view, axis, index, size)
                at = at * size + index
            return data, start + (at if rank == len(shape) else at * math.prod(shape[rank:]))

        return run

    def row(self, view: typed.View) -> Callable[[], _Row]:
        place = self.place(view)
        rank = len(view.subscripts)

        def whole() -> _Row:
            data, start = place()
            return _Row(data, start, self.values[view.array].shape[rank:])

        if view.cut is None:
            return whole
        low, high = self.expression(view.cut.start), self.expression(view.cut.end)

        def sliced() -> _Row:
            data, start, (size, *rest) = whole()
            first, end = low(), high()
            if end < first:
                raise Diagnostic(f"the slice {first}..{end} ends before it starts", view.span)
            if first < 0 or end > size:
                raise _range_error(f"the slice {first}..{end}", f"`{view.array.name}`", size, view.span)
            return _Row(data, start + first * math.prod(rest), (end - first, *rest))

        return sliced

    def places(self, node: typed.Slice) -> Code:
        """Return code that gives the array's storage, and the position of each element of the slice."""
        row = self.row(node.view)
        lengths = node.type.shape
        starts = [self.expression(start) for start in node.starts]
        name = f"`{node.view.span.text if node.view.cut else node.view.array.name}`"

        def run() -> tuple[list[Any], list[int]]:
            data, base, shape = row()
            if not starts and shape != lengths:
                raise Diagnostic(f"{node.type} does not fill {name}{typed.bracketed(shape)}", node.span)
            self.count_steps(math.prod(lengths), node.span)
            positions = [0]
            firsts = [start() for start in starts] or [0] * len(lengths)
            for first, length, size in zip(firsts, lengths, shape, strict=True):
                if not 0 <= first <= size - length:
                    raise _range_error(f"a run of {length} from {first}", name, size, node.span)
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
                return self.load_element(node)
            case typed.Slice():
                return self.load_slice(node)
            case typed.Apply():
                return self.apply(node)
            case typed.VectorCall():
                return self.vector_call(node)
            case typed.ExtractElement():
                return self.extract_element(node)
        return self.invoke(node)

    def load_element(self, node: typed.View) -> Code:
        place = self.place(node)
        if node.array.element is Element.U32:  # it is held unsigned, and loads as the same bits
            return lambda: I32.wrap(list.__getitem__(*place()))
        return lambda: list.__getitem__(*place())

    def load_slice(self, node: typed.Slice) -> Code:
        places = self.places(node)
        if node.view.array.element is Element.U32:
            return lambda: [I32.wrap(int(element)) for element in _gather(*places())]
        return lambda: _gather(*places())

    def apply(self, node: typed.Apply) -> Code:
        function = _meaning(node.name, len(node.args), node.operand_type)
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
        shape = node.type.shape
        binary = len(args) == 2  # the commonest case, which is worth a direct call

        def run() -> Any:
            try:
                if shape:
                    self.count_steps(math.prod(shape), node.span)
                    return list(map(function, *[arg() for arg in args]))
                return function(first(), last()) if binary else function(*[arg() for arg in args])
            except ArithmeticFault as fault:
                raise Diagnostic(str(fault), node.span) from None

        return run

    def broadcast(self, node: typed.Expression, to: typed.ValueType) -> Code:
        """Return code for the node, repeated to fill the shape of `to` if it is a scalar."""
        value = self.expression(node)
        return value if node.type.shape == to.shape else lambda: [value()] * math.prod(to.shape)

    def vector_call(self, node: typed.VectorCall) -> Code:
        if node.name == "VSPLAT":
            return self.broadcast(node.args[0], node.type)
        args = [self.expression(arg) for arg in node.args]
        steps = max(math.prod(part.type.shape) for part in (node, *node.args))

        def run() -> Any:
            self.count_steps(steps, node.span)
            return _vector_result(node, [arg() for arg in args])

        return run

    def extract_element(self, node: typed.ExtractElement) -> Code:
        whole = self.expression(node.whole)
        subscripts = [self.expression(subscript) for subscript in node.subscripts]

        def run() -> Any:
            elements = whole()
            at = 0
            for subscript, size in zip(subscripts, node.whole.type.shape, strict=True):
                index = subscript()
                if not 0 <= index < size:
                    raise _range_error(f"index {index}", f"this {node.whole.type}", size, node.span)
                at = at * size + index
            return elements[at]

        return run

    def invoke(self, node: typed.Invoke) -> Code:
        args: list[Code] = []
        arrays = []
        for parameter, arg in zip(node.helper.parameters, node.args, strict=True):
            if isinstance(parameter, typed.Array):
                args.append(self.array_argument(arg))
                arrays.append((parameter, [self.expression(size) for size in parameter.sizes], arg.span))
            else:
                args.append(self.expression(arg))
        body = self.function(node.helper)
        values = self.values

        def call(given: list[Any]) -> Any:
            values.update(zip(node.helper.parameters, given, strict=True))
            for array, sizes, span in arrays:
                values[array] = _pass_row(values[array], tuple(size() for size in sizes), array.name, span)
            return body()

        def call_for_each() -> list[Any]:
            given = [arg() for arg in args]
            count = math.prod(node.each)
            self.count_steps(count, node.span)
            return [call([arg[k] if isinstance(arg, list) else arg for arg in given]) for k in range(count)]

        return call_for_each if node.each else lambda: call([arg() for arg in args])

    def array_argument(self, node: typed.Expression) -> Callable[[], _Row]:
        if isinstance(node, typed.View):
            return self.row(node)
        value = self.expression(node)
        return lambda: _Row(value(), 0, node.type.shape)


def _meaning(name: str, arity: int, operand_type: Type) -> Meaning:
    function = meaning(name, arity, operand_type)
    assert function, f"the checker let `{name}` through"
    return function


def _known_on_entry(unknown: set[typed.Variable], *bounds: typed.Expression) -> bool:
    """Return whether the bounds can be evaluated before the nest runs, without any fault."""
    return all(
        isinstance(node, typed.Constant)
        or (isinstance(node, typed.Read) and not node.variable.mutable and node.variable not in unknown)
        or (isinstance(node, typed.Apply) and node.name in ("+", "-", "*"))
        for node in typed.walk(*bounds)
    )


def _gather(data: list[Number], positions: list[int]) -> list[Number]:
    return [data[at] for at in positions]


def _vector_result(node: typed.VectorCall, args: list[list[Number]]) -> Any:
    """Return the result of a product or a reduction. Sums are taken in the order of their indices."""
    first, last = args[0], args[-1]
    scalar = node.type.scalar
    zero = scalar.number(0)
    mac = _meaning("mac", 3, scalar)

    def dot(a: Sequence[Number], b: Sequence[Number]) -> Number:
        return reduce(lambda total, pair: mac(total, *pair), zip(a, b, strict=True), zero)

    match node.name:
        case "VDOT":
            return dot(first, last)
        case "VSUM":
            return reduce(_meaning("+", 2, scalar), first, zero)
        case "VMAX":
            return reduce(_meaning("max", 2, scalar), first)
        case "MMV":
            return [dot(first[r * len(last) : (r + 1) * len(last)], last) for r in range(node.type.shape[0])]
        case "VMM":
            return [dot(first, last[c :: node.type.shape[0]]) for c in range(node.type.shape[0])]
    times = _meaning("*", 2, scalar)
    return [times(a, b) for a in first for b in last]


def _pass_row(row: _Row, declared: tuple[int, ...], name: str, span: Span) -> _Row:
    """Return the row as a helper sees it. Given more rows than it declares, it sees only the first."""
    if not 0 <= declared[0] <= row.shape[0] or declared[1:] != row.shape[1:]:
        wanted, given = typed.bracketed(declared), typed.bracketed(row.shape)
        raise Diagnostic(f"the argument for `{name}` must have size {wanted}, not {given}", span)
    return _Row(row.data, row.start, declared)


def _subscript_error(view: typed.View, axis: int, index: int, size: int) -> Diagnostic:
    name = view.array.name
    error = _range_error(f"index {index}", f"`{name}`", size, view.subscripts[axis].span)
    if view.array.is_open and axis == 0 and index < 0:
        error.hint = f"if its data starts before the pointer, say where, as in --extent {name}={index}..n"
    return error


def _range_error(what: str, whole: str, size: int, span: Span) -> Diagnostic:
    return Diagnostic(f"{what} is out of range for {whole}, whose size is {size}", span)
