"""The checked tree: every name resolved, every expression typed, every constant folded.

The reference interpreter and lowering both walk it, and neither needs to look for mistakes of form.
Expressions are evaluated left to right.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from attrs import field, frozen

from lang.diagnostics import Span
from lang.files import NamedFile
from lang.layers import Network
from lang.signature import Element, Role, Signature
from lang.types import I32, Number, Type

Shape = tuple[int, ...]

SHIFTS = ("<<", ">>", ">>>")


@frozen
class ValueType:
    """The type of an expression: a scalar, or a vector or matrix of scalars."""

    scalar: Type
    shape: Shape = ()  # empty for a scalar, one size for a vector, two for a matrix

    @property
    def is_float(self) -> bool:
        return self.scalar.is_float

    def __str__(self) -> str:
        if not self.shape:
            return str(self.scalar)
        noun = "vector" if len(self.shape) == 1 else "matrix"
        return f"{noun} {self.scalar}{bracketed(self.shape)}"


def bracketed(sizes: Iterable[object]) -> str:
    """Return the sizes as the language writes them, as in `[4][n]`."""
    return "".join(f"[{size}]" for size in sizes)


@frozen(eq=False)
class Variable:
    """A scalar parameter, a loop variable, or a name declared by `let` or `var`."""

    name: str
    type: ValueType
    span: Span
    mutable: bool = False


@frozen(eq=False)
class Array:
    """An array parameter, a constant table or a local array."""

    name: str
    element: Element
    role: Role
    sizes: tuple[Expression, ...]
    span: Span
    data: tuple[Number, ...] | None = field(default=None, repr=False)  # a table's entries
    is_open: bool = False  # a C pointer: the data gives the first size, and `sizes` has only a limit for it


@frozen(eq=False)
class Cut:
    """The bounds of a slice, `[start..end]`."""

    start: Expression
    end: Expression
    length: Expression  # a constant wherever the bounds show one; any other is never evaluated


@frozen(eq=False)
class View:
    """An array, or the row or element of it that the subscripts pick, or a slice of the array or row."""

    array: Array
    subscripts: tuple[Expression, ...]
    span: Span
    cut: Cut | None = None  # of the first dimension that has no subscript

    @property
    def sizes(self) -> tuple[Expression, ...]:
        """Return the sizes of the dimensions that have no subscript."""
        sizes = self.array.sizes[len(self.subscripts) :]
        return (self.cut.length, *sizes[1:]) if self.cut else sizes

    @property
    def is_whole(self) -> bool:
        """Return whether this is all of its array."""
        return not self.subscripts and self.cut is None

    @property
    def type(self) -> ValueType:
        """Return the type of one element, once it is loaded."""
        return ValueType(self.array.element.promoted)


@frozen(eq=False)
class Constant:
    """A number that is known at compile time."""

    value: Number
    type: ValueType
    span: Span
    literal: int | None = None  # an integer as it was written, which may yet become an `f32`


@frozen(eq=False)
class Read:
    """The current value of a variable."""

    variable: Variable
    span: Span

    @property
    def type(self) -> ValueType:
        return self.variable.type


@frozen(eq=False)
class Apply:
    """An operator or scalar built-in, element by element if the type has a shape. Conditions are `i32`."""

    name: str
    args: tuple[Expression, ...]
    type: ValueType
    span: Span

    @property
    def operand_type(self) -> Type:
        """Return the scalar type that it works on, which a comparison or a conversion does not give."""
        operand = self.args[0] if self.name in SHIFTS else self.args[-1]  # a count may be narrower
        return operand.type.scalar


@frozen(eq=False)
class VectorCall:
    """A built-in on whole vectors: `VSPLAT`, `VDOT`, `VSUM`, `VMAX`, `MMV`, `VMM` or `OP`."""

    name: str
    args: tuple[Expression, ...]
    type: ValueType
    span: Span


@frozen(eq=False)
class Slice:
    """The vector or matrix that lies in `view` from `starts`. With no starts, it must be all of the view."""

    view: View
    starts: tuple[Expression, ...]
    type: ValueType
    span: Span


@frozen(eq=False)
class ExtractElement:
    """One element of a vector or matrix."""

    whole: Expression
    subscripts: tuple[Expression, ...]
    type: ValueType
    span: Span


@frozen(eq=False)
class Invoke:
    """A call of a helper.

    The argument for an array parameter is a `View` that is not loaded, or else a vector or matrix, which the
    helper sees as an array that nothing writes. With an `each`, the arguments are evaluated once, and then
    the helper is called for each element of those that are given to scalar parameters, in row-major order.
    """

    helper: Function
    args: tuple[Expression, ...]
    span: Span
    each: Shape = ()

    @property
    def type(self) -> ValueType:
        result = self.helper.result.type if self.helper.result else ValueType(I32)
        return ValueType(result.scalar, self.each) if self.each else result


# As an expression, a `View` has all its subscripts and loads that element.
Expression = Constant | Read | View | Apply | VectorCall | Slice | ExtractElement | Invoke


@frozen(eq=False)
class Let:
    """The declaration of a variable, by `let` or `var`."""

    variable: Variable
    value: Expression
    span: Span


@frozen(eq=False)
class Assign:
    """An assignment to a `var`."""

    variable: Variable
    value: Expression
    span: Span


@frozen(eq=False)
class DeclareArray:
    """The declaration of a local array, which starts as zeros."""

    array: Array
    span: Span
    is_cleared: bool = True  # if not, as in C, no element is read before it is written


@frozen(eq=False)
class Store:
    """A store of one element, or of a whole vector or matrix."""

    target: View | Slice
    value: Expression
    span: Span


@frozen(eq=False)
class For:
    """A loop from `low` to just before `high`. Both are evaluated once, before it starts."""

    variable: Variable
    low: Expression
    high: Expression
    step: int | Expression  # an expression is evaluated once, after the bounds, and must be positive
    unroll: int | None  # 0 asks for full unrolling
    body: Block
    breaks: bool  # whether a `break` or a `return` leaves this loop
    span: Span
    is_fallback: bool = False  # it runs once or never, and a typical call skips it

    @property
    def indices(self) -> range | None:
        """Return the variable's values, if they are known before the kernel runs."""
        if self.breaks or not isinstance(self.step, int):
            return None
        if isinstance(self.low, Constant) and isinstance(self.high, Constant):
            return range(int(self.low.value), int(self.high.value), self.step)
        return None


@frozen(eq=False)
class If:
    """A conditional statement. `otherwise` is empty where there is no `else`."""

    condition: Expression
    then: Block
    otherwise: Block
    span: Span


@frozen(eq=False)
class While:
    """A loop that tests its condition before each iteration."""

    condition: Expression
    body: Block
    breaks: bool  # whether a `break` or a `return` leaves this loop
    span: Span


@frozen(eq=False)
class Continue:
    """A jump to the end of the innermost loop's body."""

    span: Span


@frozen(eq=False)
class Return:
    """An exit from a function, anywhere but as its last statement."""

    value: Expression | None
    span: Span


@frozen(eq=False)
class Break:
    """An exit from the innermost loop."""

    span: Span


@frozen(eq=False)
class Assume:
    """A promise that the condition holds whenever control comes here. Evaluating it stores nothing."""

    condition: Expression
    span: Span


Jump = Break | Continue | Return
Statement = Let | Assign | DeclareArray | Store | For | If | While | Jump | Invoke | Assume
Block = tuple[Statement, ...]
Node = Expression | Statement


@frozen(eq=False)
class Function:
    """A kernel or a helper. It evaluates `result` after its body."""

    name: str
    parameters: tuple[Variable | Array, ...]
    body: Block
    result: Expression | None
    span: Span

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Return the statements, and then the result if there is one."""
        return (*self.body, self.result) if self.result else self.body


@frozen
class CFunction:
    """What a C program knows a kernel by, if the kernel came from C."""

    symbol: str  # the linker's name for it, which C++ mangles
    prototype: str


@frozen(eq=False)
class Kernel:
    """The function to compile, with the signature that its callers see."""

    function: Function
    signature: Signature
    files: Mapping[str, NamedFile] = field(factory=dict, repr=False)  # its imports and tables, by path
    # The statements whose every use the signature's promises cover, so that the simulator checks them.
    checked_on_entry: frozenset[Assume] = frozenset()
    addresses: Mapping[Variable, Array] = field(factory=dict)  # the variables that hold arrays' addresses
    c_function: CFunction | None = None
    network: Network | None = field(default=None, repr=False)  # if it was imported from a model


def children(node: Node) -> tuple[Node, ...]:
    """Return the node's children in order of evaluation. A helper's body is not a child of its calls."""
    match node:
        case Apply() | VectorCall() | Invoke():
            return node.args
        case View():
            return (*node.subscripts, node.cut.start, node.cut.end) if node.cut else node.subscripts
        case Assume():
            return (node.condition,)
        case Slice():
            return (node.view, *node.starts)
        case ExtractElement():
            return (node.whole, *node.subscripts)
        case Let() | Assign():
            return (node.value,)
        case Store():
            return (node.target, node.value)
        case For():
            step = () if isinstance(node.step, int) else (node.step,)
            return (node.low, node.high, *step, *node.body)
        case While():
            return (node.condition, *node.body)
        case Return() if node.value:
            return (node.value,)
        case If():
            return (node.condition, *node.then, *node.otherwise)
    return ()


def walk(*nodes: Node) -> Iterator[Node]:
    """Yield every node at any depth, each before its children."""
    pending = list(reversed(nodes))
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(children(node))


def calls(function: Function) -> Iterator[Invoke]:
    """Yield every call that the function makes, itself or through its helpers."""
    for node in walk(*function.nodes):
        if isinstance(node, Invoke):
            yield node
            yield from calls(node.helper)


def written(*nodes: Node) -> list[Variable | Array]:
    """Return what the nodes assign or store to, directly or through helpers."""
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


def conjuncts(condition: Expression) -> Iterator[Expression]:
    """Yield the conditions that `&&` joins, or else the condition itself."""
    if isinstance(condition, Apply) and condition.name == "&&":
        for side in condition.args:
            yield from conjuncts(side)
    else:
        yield condition


def returns_early(block: Block) -> bool:
    """Return whether the block holds a `return`, at any depth."""
    return any(isinstance(node, Return) for node in walk(*block))


def continues(body: Block) -> bool:
    """Return whether a loop's body holds a `continue` of that loop."""
    for node in body:
        if isinstance(node, Continue) or (isinstance(node, If) and continues(node.then + node.otherwise)):
            return True
    return False


def zeros(value_type: ValueType, span: Span) -> Expression:
    """Return a scalar zero, or a vector or matrix of zeros."""
    zero = Constant(value_type.scalar.number(0), ValueType(value_type.scalar), span)
    return VectorCall("VSPLAT", (zero,), value_type, span) if value_type.shape else zero


def constant_shape(sizes: Iterable[Expression]) -> Shape | None:
    """Return the sizes as numbers, or None unless all are constants."""
    shape = []
    for size in sizes:
        if not isinstance(size, Constant):
            return None
        shape.append(int(size.value))
    return tuple(shape)
