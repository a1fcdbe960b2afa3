"""Polynomials with integer coefficients, whose unknowns are expressions that are taken as they stand."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from lang.c.tree import Const, Expr, Op, Var, variables_in
from lang.types import Type

Monomial = tuple[Expr, ...]  # its factors, in order


def order(atom: Expr) -> tuple[Any, ...]:
    """Return a key that sorts expressions in the same way on every run."""
    if isinstance(atom, Var):
        return 0, atom.serial
    if isinstance(atom, Op):
        return 1, atom.name, tuple(map(order, atom.args))
    assert isinstance(atom, Const), "a load is never an unknown"
    return 2, atom.value


@frozen
class Polynomial:
    """Its arithmetic is exact. Where it stands for a machine's integer, it is right only modulo the word."""

    terms: Mapping[Monomial, int] = field(factory=dict)  # none is zero

    @staticmethod
    def of(value: Expr | int) -> Polynomial:
        if isinstance(value, Const):
            value = int(value.value)
        if isinstance(value, int):
            return Polynomial({(): value} if value else {})
        return Polynomial({(value,): 1})

    def __add__(self, other: Polynomial | int) -> Polynomial:
        terms = dict(self.terms)
        for monomial, factor in _polynomial(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Polynomial({monomial: factor for monomial, factor in terms.items() if factor})

    def __neg__(self) -> Polynomial:
        return Polynomial({monomial: -factor for monomial, factor in self.terms.items()})

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        total = Polynomial()
        for right, scale in _polynomial(other).terms.items():
            terms = self.terms.items()
            total += Polynomial({tuple(sorted(left + right, key=order)): k * scale for left, k in terms})
        return total

    @property
    def offset(self) -> int:
        """Return the constant term."""
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        """Return the value, if there is no unknown."""
        return None if any(self.terms) else self.offset

    @property
    def atoms(self) -> list[Expr]:
        return list(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    @property
    def variables(self) -> list[Var]:
        return variables_in(*self.atoms)

    @property
    def divisor(self) -> int:
        """Return the greatest number that divides every coefficient, which for zero is 0."""
        return math.gcd(*self.terms.values())

    def divide(self, divisor: int) -> tuple[Polynomial, Polynomial]:
        """Return a quotient, and a remainder that holds the terms which the divisor does not divide."""
        quotient = {monomial: k // divisor for monomial, k in self.terms.items() if k % divisor == 0}
        whole = Polynomial(quotient) + (self.offset // divisor if self.offset % divisor else 0)
        return whole, self - whole * divisor

    def split(self, atom: Expr) -> tuple[Polynomial, Polynomial]:
        """Return `rest` and `factor` such that this is `rest + factor * atom`."""
        rest, factor = {}, {}
        for monomial, k in self.terms.items():
            if atom in monomial:
                position = monomial.index(atom)
                factor[monomial[:position] + monomial[position + 1 :]] = k
            else:
                rest[monomial] = k
        return Polynomial(rest), Polynomial(factor)

    def replace(self, values: Mapping[Any, Polynomial]) -> Polynomial:
        """Return the polynomial with some of its unknowns replaced."""
        total = Polynomial()
        for monomial, k in self.terms.items():
            term = Polynomial.of(k)
            for atom in monomial:
                term *= values[atom] if atom in values else Polynomial.of(atom)
            total += term
        return total

    def wrapped(self, integer: Type) -> Polynomial:
        """Return the polynomial with its coefficients brought into the type."""
        return Polynomial(
            {monomial: integer.wrap(k) for monomial, k in self.terms.items() if integer.wrap(k)}
        )


def _polynomial(value: Polynomial | int) -> Polynomial:
    return Polynomial.of(value) if isinstance(value, int) else value
