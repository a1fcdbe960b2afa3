"""The form in which C is reworked, between its syntax and the typed tree. It has no pointers and no C types.

Until `recover.tidy`, a load, a read of a mutable variable and an operation that may fault each stand alone
in a `Set`. So every other expression means the same wherever its variables are in scope, and expressions
compare by structure.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

from attrs import define, evolve, field, frozen

from lang.diagnostics import Span
from lang.signature import Element, Role
from lang.types import I32, Number, Type

Limits = tuple[int, int]  # the least and the greatest value


@frozen
class Const:
    value: Number = field(eq=repr)  # by spelling, so that 0.0 and -0.0 differ
    type: Type = I32


ZERO, ONE = Const(0), Const(1)


@define(eq=False)
class Var:
    """A variable. One that is not mutable is set in one place, or is a parameter."""

    name: str  # only for people to read, and empty for a temporary
    type: Type
    span: Span = field(repr=False)
    mutable: bool = False
    limits: Limits | None = None  # those of its C type, if that is narrow
    serial: int = field(factory=itertools.count().__next__, init=False)


@frozen(cache_hash=True)
class Op:
    """An operator or a built-in of the kernel language."""

    name: str
    args: tuple[Expr, ...]
    type: Type
    span: Span = field(eq=False, repr=False)
    may_fault: bool = field(default=False, eq=False)


@define(eq=False)
class Array:
    name: str
    element: Element
    role: Role  # for a parameter, `IN` until its uses are known
    sizes: tuple[Expr | None, ...]  # None for a first size that only the caller knows
    span: Span = field(repr=False)
    data: tuple[Number, ...] | None = field(default=None, repr=False)  # a table's entries


@frozen
class Load:
    array: Array
    subscripts: tuple[Expr, ...]
    span: Span = field(eq=False, repr=False)

    @property
    def type(self) -> Type:
        return self.array.element.promoted


Expr = Const | Var | Op | Load


@frozen(eq=False)
class Set:
    variable: Var
    value: Expr
    span: Span


@frozen(eq=False)
class Store:
    array: Array
    subscripts: tuple[Expr, ...]
    value: Expr
    span: Span


@frozen(eq=False)
class If:
    condition: Expr
    then: Block
    otherwise: Block
    span: Span
    is_dispatch: bool = False  # it asks which array a pointer points into


@frozen(eq=False)
class Loop:
    """Repeats its body until a `Break`."""

    body: Block
    span: Span


@frozen(eq=False)
class For:
    """Counts from `low` to just before `high`, unless a `Break` ends it sooner."""

    index: Var
    low: Expr
    high: Expr
    body: Block
    span: Span
    is_exact: bool = False  # `high` is not below `low`
    is_fallback: bool = False  # it holds a version of the code that a typical call skips


@frozen(eq=False)
class Break:
    span: Span


@frozen(eq=False)
class Goto:
    """A forward jump. None is left once its label has been reached."""

    label: object
    span: Span


Statement = Set | Store | If | Loop | For | Break | Goto
Block = tuple[Statement, ...]


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, Loop | For) else ()


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    if isinstance(statement, If):
        return evolve(statement, then=change(statement.then), otherwise=change(statement.otherwise))
    if isinstance(statement, Loop | For):
        return evolve(statement, body=change(statement.body))
    return statement


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    """Yield every statement at any depth, each before its contents."""
    pending = list(block)[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        for inner in reversed(blocks_of(statement)):
            pending += reversed(inner)


def operands(statement: Statement) -> tuple[Expr, ...]:
    """Return what the statement itself evaluates, which leaves out its blocks."""
    match statement:
        case Set():
            return (statement.value,)
        case Store():
            return (*statement.subscripts, statement.value)
        case If():
            return (statement.condition,)
        case For():
            return statement.low, statement.high
    return ()


def map_operands(statement: Statement, change: Callable[[Expr], Expr]) -> Statement:
    match statement:
        case Set():
            return evolve(statement, value=change(statement.value))
        case Store():
            subscripts = tuple(map(change, statement.subscripts))
            return evolve(statement, subscripts=subscripts, value=change(statement.value))
        case If():
            return evolve(statement, condition=change(statement.condition))
        case For():
            return evolve(statement, low=change(statement.low), high=change(statement.high))
    return statement


def parts(*expressions: Expr) -> Iterator[Expr]:
    """Yield the expressions and everything in them."""
    pending = list(expressions)
    while pending:
        part = pending.pop()
        yield part
        if isinstance(part, Op):
            pending += part.args
        elif isinstance(part, Load):
            pending += part.subscripts


def variables_in(*expressions: Expr) -> list[Var]:
    return [part for part in parts(*expressions) if isinstance(part, Var)]


def substitute(expression: Expr, values: Mapping[Var, Expr]) -> Expr:
    """Return the expression with variables replaced, and nothing folded."""
    match expression:
        case Var():
            return values.get(expression, expression)
        case Op():
            return evolve(expression, args=tuple(substitute(arg, values) for arg in expression.args))
        case Load():
            subscripts = tuple(substitute(each, values) for each in expression.subscripts)
            return evolve(expression, subscripts=subscripts)
    return expression


def reads(block: Iterable[Statement]) -> list[Var]:
    """Return the variables that the block reads at any depth, once for each time."""
    return [variable for statement in walk(block) for variable in variables_in(*operands(statement))]


def assigned(block: Iterable[Statement]) -> dict[Var, None]:
    """Return the variables that the block gives a value, at any depth."""
    found: dict[Var, None] = {}
    for statement in walk(block):
        if isinstance(statement, Set | For):
            found[statement.variable if isinstance(statement, Set) else statement.index] = None
    return found


def stored(block: Iterable[Statement]) -> dict[Array, None]:
    return {statement.array: None for statement in walk(block) if isinstance(statement, Store)}


def loaded(block: Iterable[Statement]) -> dict[Array, None]:
    everything = (part for statement in walk(block) for part in parts(*operands(statement)))
    return {part.array: None for part in everything if isinstance(part, Load)}


def breaks(block: Iterable[Statement]) -> bool:
    """Return whether the block holds a `Break` of the loop around it."""
    for statement in block:
        if isinstance(statement, Break):
            return True
        if isinstance(statement, If) and (breaks(statement.then) or breaks(statement.otherwise)):
            return True
    return False


def always_jumps(block: Block) -> bool:
    """Return whether control never comes to the end of the block."""
    if block and isinstance(last := block[-1], If):
        return always_jumps(last.then) and always_jumps(last.otherwise)
    return bool(block) and isinstance(block[-1], Break | Goto)


def has_loop(block: Iterable[Statement]) -> bool:
    return any(isinstance(statement, Loop | For) for statement in walk(block))


def is_total(value: Expr) -> bool:
    """Return whether the value of a `Set` can be computed anywhere, without a fault."""
    return not isinstance(value, Load) and not (isinstance(value, Op) and value.may_fault)
