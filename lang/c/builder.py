"""Builds the tree, folding as it goes, and knows each value as a polynomial and by its limits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from lang.arithmetic import result_type
from lang.c.folding import fold, integer_of
from lang.c.limits import COMPARISONS, NARROWINGS, fits, limits_of
from lang.c.polynomial import Monomial, Polynomial, order
from lang.c.tree import (
    Array,
    Const,
    Expr,
    Limits,
    Load,
    Op,
    Set,
    Statement,
    Store,
    Var,
    is_total,
    parts,
    substitute,
    variables_in,
)
from lang.diagnostics import Span
from lang.typed import SHIFTS
from lang.types import I32, I64, Type

_DIVISIONS = ("/", "%", "udiv", "umod")
_CONDITIONS = (*COMPARISONS, "!", "&&", "||")
# These bound the time that is spent on looking through long computations.
_MOST_TERMS = 40
_HIGHEST_DEGREE = 5
_LARGEST_ATOM = 16


class Builder:
    """Appends statements to `block`, and puts what it makes down to `span`."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.block: list[Statement] = []
        self.definitions: dict[Var, Op] = {}  # of the variables that only name a total operation
        self._limits: dict[Expr, Limits] = {}
        self._polynomials: dict[Expr, Polynomial] = {}
        self._expansions: dict[Var, Expr] = {}

    # Statements

    def emit(self, *statements: Statement) -> None:
        self.block += statements

    @contextmanager
    def into(self, block: list[Statement]) -> Iterator[list[Statement]]:
        """Append to another block for a while."""
        outer, self.block = self.block, block
        yield block
        self.block = outer

    def let(self, value: Expr, name: str = "") -> Expr:
        """Compute a value here, and return what names it."""
        if isinstance(value, Var) and not value.mutable:
            value.name = value.name or name
            return value
        if isinstance(value, Const):
            return value
        variable = Var(name, value.type, self.span)
        self.define(variable, value)
        self.emit(Set(variable, value, self.span))
        return variable

    def define(self, variable: Var, value: Expr) -> None:
        """Learn what an immutable variable stands for."""
        if isinstance(value, Op) and is_total(value):
            self.definitions[variable] = value
        if not value.type.is_float:
            self._limits[variable] = self.limits(value)

    def restrict(self, variable: Var, limits: Limits) -> None:
        """Learn the limits of a variable that has no definition."""
        self._limits[variable] = limits

    def load(self, array: Array, subscripts: tuple[Expr, ...], name: str = "") -> Expr:
        if array.data is not None and len(subscripts) == 1:
            position = integer_of(subscripts[0])
            if position is not None and 0 <= position < len(array.data):
                entry, held = array.data[position], array.element.promoted
                return Const(entry if held.is_float else held.wrap(int(entry)), held)
        return self.let(Load(array, subscripts, self.span), name)

    def store(self, array: Array, subscripts: tuple[Expr, ...], value: Expr) -> None:
        while (inner := self.definition(value)) and inner.name in NARROWINGS:
            if int(inner.name[1:]) < array.element.storage.bits:
                break
            value = inner.args[0]  # a store narrows by itself
        self.emit(Store(array, subscripts, value, self.span))

    # Expressions

    def op(self, name: str, *args: Expr) -> Expr:
        """Return an operation, folded. One that may fault is computed here."""
        own = args[0].type if name in SHIFTS else args[-1].type
        result = I32 if name in _CONDITIONS else result_type(name, own)
        made = Op(name, args, result, self.span, self._may_fault(name, args))
        return fold(self, made) or (self.let(made) if made.may_fault else made)

    def _may_fault(self, name: str, args: tuple[Expr, ...]) -> bool:
        if name in SHIFTS:
            return not fits(self.limits(args[1]), (0, args[0].type.bits - 1))
        if name in _DIVISIONS and not args[1].type.is_float:
            return fits((0, 0), self.limits(args[1]))
        return False

    def product(self, *factors: Expr) -> Expr:
        return reduce(lambda x, y: self.op("*", x, y), factors)

    def truth(self, value: Expr) -> Expr:
        """Return 1 where the value is not zero, and 0 where it is."""
        return self.op("!=", value, Const(value.type.number(0), value.type))

    def definition(self, value: Expr) -> Op | None:
        """Return the operation that gives the value, if there is one."""
        if isinstance(value, Var):
            return self.definitions.get(value)
        return value if isinstance(value, Op) else None

    def are_same(self, x: Expr, y: Expr) -> bool:
        return x == y or self.expanded(x) == self.expanded(y)

    def is_boolean(self, value: Expr) -> bool:
        return value.type is I32 and fits(self.limits(value), (0, 1))

    def limits(self, value: Expr) -> Limits:
        """Return the least and the greatest value of an integer."""
        if isinstance(value, Const):
            return int(value.value), int(value.value)
        if value not in self._limits:
            self._limits[value] = self._find_limits(value)
        return self._limits[value]

    def _find_limits(self, value: Var | Op | Load) -> Limits:
        whole = value.type.min, value.type.max
        if isinstance(value, Var):
            return value.limits or whole
        if isinstance(value, Load):
            return value.array.element.moved_as.limits
        if value.name in _CONDITIONS:
            return 0, 1
        if value.args[-1].type.is_float:
            return whole
        return limits_of(value.name, [self.limits(arg) for arg in value.args], value.type)

    # Polynomials

    def expanded(self, value: Expr) -> Expr:
        """Return the expression with the definitions of its variables written out, where they are short."""
        if isinstance(value, Op):
            return substitute(value, {each: self.expanded(each) for each in variables_in(value)})
        if not isinstance(value, Var) or value not in self.definitions:
            return value
        if value not in self._expansions:
            whole = self.expanded(self.definitions[value])
            self._expansions[value] = whole if sum(1 for _ in parts(whole)) <= _LARGEST_ATOM else value
        return self._expansions[value]

    def polynomial(self, value: Expr) -> Polynomial:
        """Return an integer as a polynomial, which equals it modulo its width."""
        if value not in self._polynomials:
            op = self.definition(value)
            found = self._polynomial_of(op) if op else None
            if found is None or len(found.terms) > _MOST_TERMS or _degree(found) > _HIGHEST_DEGREE:
                found = Polynomial.of(self.expanded(value))
            self._polynomials[value] = found.wrapped(value.type)
        return self._polynomials[value]

    def _polynomial_of(self, op: Op) -> Polynomial | None:
        match op.name, op.args:
            case "+", (x, y):
                return self.polynomial(x) + self.polynomial(y)
            case "-", (x, y):
                return self.polynomial(x) - self.polynomial(y)
            case "*", (x, y):
                return self.polynomial(x) * self.polynomial(y)
            case "-", (x,):
                return -self.polynomial(x)
            case "<<", (x, Const(int(count))) if 0 <= count < x.type.bits:
                return self.polynomial(x) * (1 << count)
            case "i32", (x,) if x.type is I64:
                wide = self.polynomial(x)
                return wide.replace({atom: self._low_word(atom) for atom in wide.atoms})
        return None

    def _low_word(self, atom: Expr) -> Polynomial:
        inner = self.definition(atom)
        if inner and inner.name in ("i64", "zext"):
            return self.polynomial(inner.args[0])
        return Polynomial.of(Op("i32", (atom,), I32, self.span))

    def expression(self, polynomial: Polynomial, integer: Type = I32) -> Expr:
        """Return an expression for a polynomial. Equal polynomials give equal expressions."""

        def position(term: tuple[Monomial, int]) -> tuple[object, ...]:
            monomial, factor = term
            return factor < 0, not monomial, -len(monomial), -abs(factor), tuple(map(order, monomial))

        total: Expr | None = None
        for monomial, factor in sorted(polynomial.wrapped(integer).terms.items(), key=position):
            magnitude = Const(integer.wrap(abs(factor)), integer)
            term = self.product(magnitude, *monomial)
            if total is None:
                total = self.op("-", term) if factor < 0 else term
            else:
                total = self.op("-" if factor < 0 else "+", total, term)
        return total or Const(0, integer)

    def plain(self, value: Expr) -> Expr:
        """Return an integer as its polynomial spells it, but with any part that has a name left as that."""
        polynomial = self.polynomial(value)
        wanted = {atom for atom in polynomial.atoms if isinstance(atom, Op)}
        names: dict[Expr, Polynomial] = {}
        pending = variables_in(value) if wanted else []
        seen = set(pending)
        while pending and len(names) < len(wanted):
            variable = pending.pop()
            if self.expanded(variable) in wanted:
                names[self.expanded(variable)] = Polynomial.of(variable)
            elif variable in self.definitions:
                inner = [each for each in variables_in(self.definitions[variable]) if each not in seen]
                seen.update(inner)
                pending += inner
        return self.expression(polynomial.replace(names), value.type)

    def canonical(self, value: Expr) -> Expr:
        """Return an integer as its polynomial spells it."""
        return self.expression(self.polynomial(value), value.type)


def _degree(polynomial: Polynomial) -> int:
    return max(map(len, polynomial.terms), default=0)
