"""Finds the variables of a loop that are linear in its iteration number, as walked pointers and counters are.

These are the basic and the wrap-around induction variables of Wolfe, "Beyond induction variables" (1992).
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from lang.c.builder import Builder
from lang.c.limits import NARROWINGS
from lang.c.polynomial import Polynomial
from lang.c.tree import Expr, Var
from lang.types import I32, I64, Type


class Linear(NamedTuple):
    """A value that is `start + step * k` in iteration `k`."""

    start: Polynomial
    step: Polynomial

    def at(self, build: Builder, iteration: Expr, integer: Type) -> Expr:
        count = build.op("i64", iteration) if integer is I64 else iteration
        return build.expression(self.start + self.step * build.polynomial(count), integer)


class Carried(NamedTuple):
    """A mutable variable of a loop, with its value before the loop, and as an iteration starts and ends."""

    variable: Var
    first: Expr
    head: Var
    next: Expr


class Narrow(NamedTuple):
    """A counter of a narrow type, which is linear only for as long as it does not wrap."""

    carried: Carried
    step: int
    narrowing: str


class Inductions:
    """What is known of one loop's variables."""

    def __init__(self, build: Builder, carried: list[Carried], inside: Container[Var]) -> None:
        self._build, self.carried, self._inside = build, carried, inside
        self.linear: dict[Var, Linear] = {}  # by the variable that holds the value as an iteration starts
        self.narrow: list[Narrow] = []
        for each in carried:
            if not each.head.type.is_float:
                self._classify(each)

    def _classify(self, carried: Carried) -> None:
        build = self._build
        step = self._step(carried.next, carried.head)
        if self.is_invariant(step):
            self.linear[carried.head] = Linear(build.polynomial(carried.first), step)
            return
        op = build.definition(carried.next)
        if op and op.name in NARROWINGS and (constant := self._step(op.args[0], carried.head).constant):
            self.narrow.append(Narrow(carried, constant, op.name))

    def _step(self, value: Expr, head: Var) -> Polynomial:
        return (self._build.polynomial(value) - Polynomial.of(head)).wrapped(head.type)

    def is_invariant(self, polynomial: Polynomial) -> bool:
        return not any(variable in self._inside for variable in polynomial.variables)

    def form_of(self, value: Expr) -> Linear | None:
        """Return a value of the loop's body as a linear one, if it is."""
        polynomial = self._build.polynomial(value)
        k = Var("k", I32, self._build.span)
        known = {atom: self.linear[atom] for atom in polynomial.atoms if atom in self.linear}
        forms = {atom: form.start + form.step * Polynomial.of(k) for atom, form in known.items()}
        start, step = polynomial.replace(forms).wrapped(value.type).split(k)
        if k in step.atoms or not self.is_invariant(start) or not self.is_invariant(step):
            return None
        return Linear(start, step)

    def add_followers(self) -> None:
        """Add the variables that take a linear value, and start with what it would have been before."""
        while True:
            before = len(self.linear)
            for each in self.carried:
                if each.head in self.linear or each.head.type.is_float:
                    continue
                form = self.form_of(each.next)
                first = self._build.polynomial(each.first)
                if form and (form.start - form.step).wrapped(each.head.type) == first:
                    self.linear[each.head] = Linear(first, form.step)
            if len(self.linear) == before:
                return
