"""The C that a kernel reaches, as clang understood it: typed, with macros expanded and conversions spelt out.

What has no translation is kept as a `Refused` node, which is an error only if translation comes to it.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from attrs import define, field, frozen

from lang.c.ctype import CType, Field, Record
from lang.diagnostics import Diagnostic, Span
from lang.types import Number


class Storage(Enum):
    AUTOMATIC = "automatic"
    STATIC = "static"  # it outlives a call, and no other file can name it
    EXTERNAL = "external"


class Initial(NamedTuple):
    """One part of an initialiser: the value of what lies this many bytes into the object."""

    offset: int
    type: CType
    value: Expression


@define(eq=False)
class Variable:
    name: str
    type: CType
    span: Span
    storage: Storage = Storage.AUTOMATIC
    is_global: bool = False  # it is declared outside every function
    is_const: bool = False
    is_restrict: bool = False
    is_volatile: bool = False  # or it points to what is
    is_defined: bool = True  # and not just declared `extern`
    may_change: bool = False  # it is assigned, or its address is taken, or a jump may pass its declaration
    initialiser: tuple[Initial, ...] | None = None  # what it leaves out is zero
    declared_length: int | Expression | None = None  # of a parameter that is written as an array


@define(eq=False)
class Function:
    name: str
    symbol: str  # what the linker calls it
    parameters: tuple[Variable, ...]
    returns: CType
    body: Statement
    span: Span
    spell_prototype: Callable[[], str] = field(repr=False)
    is_public: bool  # other files can call it
    is_runtime: bool = False  # it is one of ours, so its code is put down to the line that uses it


@frozen(eq=False)
class Expression:
    type: CType
    span: Span


@frozen(eq=False)
class Literal(Expression):
    value: Number


@frozen(eq=False)
class Name(Expression):
    variable: Variable


@frozen(eq=False)
class CompoundLiteral(Expression):
    variable: Variable


@frozen(eq=False)
class Cast(Expression):
    """A conversion, written or implicit. That of an array gives a pointer to its first element."""

    operand: Expression


@frozen(eq=False)
class Unary(Expression):
    operator: str  # one of `-`, `~` and `!`
    operand: Expression


@frozen(eq=False)
class AddressOf(Expression):
    operand: Expression


@frozen(eq=False)
class Dereference(Expression):
    """`*p`, which also stands for `p[i]` and for the left of `p->field`."""

    pointer: Expression


@frozen(eq=False)
class Member(Expression):
    whole: Expression
    record: Record
    field: Field


@frozen(eq=False)
class Binary(Expression):
    operator: str
    left: Expression
    right: Expression


@frozen(eq=False)
class Assignment(Expression):
    """`=`, or with an operator an update such as `+=` or `++`."""

    operator: str
    target: Expression
    value: Expression
    is_postfix: bool = False


@frozen(eq=False)
class Conditional(Expression):
    condition: Expression
    then: Expression
    otherwise: Expression


@frozen(eq=False)
class Call(Expression):
    name: str
    arguments: tuple[Expression, ...]
    find_body: Callable[[], Function | None] = field(repr=False)


@frozen(eq=False)
class StatementExpression(Expression):
    """GNU's `({ ... })`, whose value is that of its last statement."""

    statements: tuple[Statement, ...]


@frozen(eq=False)
class Refused(Expression):
    error: Diagnostic


@frozen(eq=False)
class Declaration:
    variable: Variable


@frozen(eq=False)
class Block:
    statements: tuple[Statement, ...] = ()


@frozen(eq=False)
class If:
    condition: Expression
    then: Statement
    otherwise: Statement
    span: Span


@frozen(eq=False)
class Loop:
    """A `while`, a `do`, or a `for` without its first clause."""

    condition: Expression | None
    body: Statement
    step: Statement
    tests_first: bool
    span: Span


class Case(NamedTuple):
    """The statements from one label of a `switch` to the next."""

    values: tuple[int, int] | None  # the least and the greatest, or None for `default`
    statements: list[Statement]


@frozen(eq=False)
class Switch:
    value: Expression
    cases: tuple[Case, ...]
    span: Span


@frozen(eq=False)
class Jump:
    """A `goto`, or a `break`, `continue` or `return`, whose keyword serves as its label."""

    label: str
    span: Span
    value: Expression | None = None


@frozen(eq=False)
class Label:
    name: str
    span: Span


Statement = Expression | Declaration | Block | If | Loop | Switch | Jump | Label
