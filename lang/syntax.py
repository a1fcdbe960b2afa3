"""The syntax tree: what a file says, before any name is resolved or any type is known."""

from __future__ import annotations

from attrs import frozen

from lang.diagnostics import Span
from lang.signature import Role

# The products and reductions, with the number of dimensions of each argument.
RANKS = {"VDOT": (1, 1), "VSUM": (1,), "VMAX": (1,), "MMV": (2, 1), "VMM": (1, 2), "OP": (1, 1)}


@frozen(eq=False)
class Number:
    """A literal."""

    value: int | float  # as written: neither wrapped nor rounded
    span: Span


@frozen(eq=False)
class Name:
    """A use or a declaration of a name."""

    name: str
    span: Span


@frozen(eq=False)
class Index:
    """One subscript: `a[i][j]` is an `Index` of an `Index`."""

    base: Expression
    index: Expression
    span: Span


@frozen(eq=False)
class Slice:
    """A part of an array's first dimension: `base[start..end]`."""

    base: Expression
    start: Expression
    end: Expression
    span: Span


@frozen(eq=False)
class Operator:
    """A unary or binary operator, or `?:`, told apart by the number of arguments."""

    name: str
    args: tuple[Expression, ...]
    span: Span


@frozen(eq=False)
class Call:
    """A call of a built-in or a helper, as an expression or a statement."""

    name: str
    args: tuple[Expression, ...]
    span: Span


Expression = Number | Name | Index | Slice | Operator | Call


@frozen(eq=False)
class Type:
    """A type as it is written: an element and, for an array, its sizes."""

    element: Name
    sizes: tuple[Expression, ...]


@frozen(eq=False)
class Declare:
    """A `let` or, if it is mutable, a `var`."""

    name: Name
    mutable: bool
    type: Type | None
    value: Expression | None
    span: Span


@frozen(eq=False)
class Assign:
    """An assignment. In `a += e`, `value` is `a + e`, whose first argument is the very node `target`."""

    target: Name | Index
    value: Expression
    span: Span


@frozen(eq=False)
class Unroll:
    """The `unroll` before a loop."""

    factor: Expression | None  # none asks for full unrolling


@frozen(eq=False)
class For:
    """A loop: `for variable in low..high step s`."""

    variable: Name
    low: Expression
    high: Expression
    step: Expression | None
    unroll: Unroll | None
    body: Block
    span: Span


@frozen(eq=False)
class If:
    """A conditional. An `else if` is an `If` alone in `otherwise`."""

    condition: Expression
    then: Block
    otherwise: Block
    span: Span


@frozen(eq=False)
class Break:
    span: Span


@frozen(eq=False)
class While:
    condition: Expression
    body: Block
    span: Span


@frozen(eq=False)
class Continue:
    span: Span


@frozen(eq=False)
class Return:
    value: Expression | None
    span: Span


Statement = Declare | Assign | For | If | While | Break | Continue | Return | Call
Block = tuple[Statement, ...]


@frozen(eq=False)
class Entries:
    """A table's contents in square brackets."""

    entries: tuple[Expression | Entries, ...]
    span: Span


@frozen(eq=False)
class Path:
    """The name of another file, without its quotes."""

    path: str
    span: Span


@frozen(eq=False)
class Import:
    file: Path


@frozen(eq=False)
class Constant:
    """A `const` item: a number or a table."""

    name: Name
    type: Type | None
    value: Expression | Entries | Path


@frozen(eq=False)
class Parameter:
    """A parameter of a kernel or a helper."""

    name: Name
    role: Role
    type: Type


@frozen(eq=False)
class Function:
    """A kernel or a helper."""

    name: Name
    is_kernel: bool
    parameters: tuple[Parameter, ...]
    returns: Type | None
    body: Block


Item = Constant | Function
