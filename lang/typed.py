"""The checked tree: every name resolved, every expression typed, every constant folded.

The reference interpreter and lowering both walk it, and neither needs to look for mistakes of form.
Expressions are evaluated left to right.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from attrs import field, frozen

from lang.arithmetic import Number
from lang.diagnostics import Span
from lang.signature import Element, Role, Signature

Shape = tuple[int, ...]


@frozen
class Type:
    floating: bool
    shape: Shape = ()  # none for a scalar, one size for a vector, two for a matrix

    def __str__(self) -> str:
        element = "f32" if self.floating else "i32"
        if not self.shape:
            return element
        return f"{'vector' if len(self.shape) == 1 else 'matrix'} {element}" + bracketed(self.shape)


I32, F32 = Type(False), Type(True)


def bracketed(sizes: Iterable[object]) -> str:
    return "".join(f"[{size}]" for size in sizes)


@frozen(eq=False)
class Variable:
    name: str
    type: Type
    span: Span
    mutable: bool = False


@frozen(eq=False)
class Array:
    name: str
    element: Element
    role: Role
    sizes: tuple[Expression, ...]
    span: Span
    data: tuple[Number, ...] | None = field(default=None, repr=False)  # a table's entries


@frozen(eq=False)
class View:
    """An array, or the row or element of it that the subscripts pick."""

    array: Array
    subscripts: tuple[Expression, ...]
    span: Span

    @property
    def sizes(self) -> tuple[Expression, ...]:
        return self.array.sizes[len(self.subscripts) :]

    @property
    def type(self) -> Type:
        """Of one element, once loaded."""
        return Type(self.array.element is Element.F32)


@frozen(eq=False)
class Constant:
    value: Number
    span: Span
    literal: int | None = None  # an integer as it was written, which may yet become an `f32`

    @property
    def type(self) -> Type:
        return Type(isinstance(self.value, float))


@frozen(eq=False)
class Read:
    variable: Variable
    span: Span

    @property
    def type(self) -> Type:
        return self.variable.type


@frozen(eq=False)
class Apply:
    """An operator or scalar built-in, element by element if the type has a shape. Conditions are `i32`."""

    name: str
    args: tuple[Expression, ...]
    type: Type
    span: Span

    @property
    def floating(self) -> bool:
        """Whether it works on `f32`, whatever it gives."""
        return self.args[-1].type.floating


@frozen(eq=False)
class Combine:
    """`VSPLAT`, `VDOT`, `VSUM`, `VMAX`, `MMV`, `VMM` or `OP`."""

    name: str
    args: tuple[Expression, ...]
    type: Type
    span: Span


@frozen(eq=False)
class Slice:
    """The vector or matrix that lies in `view` from `starts`. With no starts, it must be all of the view."""

    view: View
    starts: tuple[Expression, ...]
    type: Type
    span: Span


@frozen(eq=False)
class Pick:
    """One element of a vector or matrix."""

    whole: Expression
    subscripts: tuple[Expression, ...]
    type: Type
    span: Span


@frozen(eq=False)
class Invoke:
    """A call of a helper. The argument for an array parameter is a `View` that is not loaded."""

    helper: Function
    args: tuple[Expression, ...]
    span: Span

    @property
    def type(self) -> Type:
        return self.helper.result.type if self.helper.result else I32


# As an expression, a `View` has all its subscripts and loads that element.
Expression = Constant | Read | View | Apply | Combine | Slice | Pick | Invoke


@frozen(eq=False)
class Let:
    variable: Variable
    value: Expression
    span: Span


@frozen(eq=False)
class Assign:
    variable: Variable
    value: Expression
    span: Span


@frozen(eq=False)
class Zero:
    """Declares a local array."""

    array: Array
    span: Span


@frozen(eq=False)
class Store:
    target: View | Slice
    value: Expression
    span: Span


@frozen(eq=False)
class For:
    variable: Variable
    low: Expression
    high: Expression
    step: int
    unroll: int | None  # 0 asks for full unrolling
    body: Block
    breaks: bool
    span: Span

    @property
    def indices(self) -> range | None:
        """The variable's values, if they are known before the kernel runs."""
        if isinstance(self.low, Constant) and isinstance(self.high, Constant) and not self.breaks:
            return range(int(self.low.value), int(self.high.value), self.step)
        return None


@frozen(eq=False)
class If:
    condition: Expression
    then: Block
    otherwise: Block
    span: Span


@frozen(eq=False)
class Break:
    span: Span


Statement = Let | Assign | Zero | Store | For | If | Break | Invoke
Block = tuple[Statement, ...]
Node = Expression | Statement


@frozen(eq=False)
class Function:
    name: str
    parameters: tuple[Variable | Array, ...]
    body: Block
    result: Expression | None
    span: Span


@frozen(eq=False)
class Kernel:
    function: Function
    signature: Signature


def children(node: Node) -> tuple[Node, ...]:
    """In the order in which they are evaluated. A helper's body is not a child of its calls."""
    match node:
        case Apply() | Combine() | Invoke():
            return node.args
        case View():
            return node.subscripts
        case Slice():
            return (node.view, *node.starts)
        case Pick():
            return (node.whole, *node.subscripts)
        case Let() | Assign():
            return (node.value,)
        case Store():
            return (node.target, node.value)
        case For():
            return (node.low, node.high, *node.body)
        case If():
            return (node.condition, *node.then, *node.otherwise)
    return ()


def walk(*nodes: Node) -> Iterator[Node]:
    """Every node at any depth, each before its children."""
    pending = list(reversed(nodes))
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(children(node))


def written(*nodes: Node) -> list[Variable | Array]:
    """What the nodes assign or store to, directly or through helpers."""
    found: dict[Variable | Array, None] = {}
    for node in walk(*nodes):
        if isinstance(node, Assign):
            found[node.variable] = None
        elif isinstance(node, Store):
            found[node.target.array if isinstance(node.target, View) else node.target.view.array] = None
        elif isinstance(node, Invoke):
            for parameter, arg in zip(node.helper.parameters, node.args, strict=True):
                if isinstance(parameter, Array) and parameter.role.writable and isinstance(arg, View):
                    found[arg.array] = None
    return list(found)


def constant_shape(sizes: Iterable[Expression]) -> Shape | None:
    shape = [int(size.value) if isinstance(size, Constant) else -1 for size in sizes]
    return None if -1 in shape else tuple(shape)
