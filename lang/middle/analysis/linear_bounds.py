"""Bounds sums of unknowns, from the unknowns' own intervals and from what is known of other such sums.

Sums wrap, so every statement here holds modulo the word: a form *lies in* an interval if it is congruent to
some member of it. That needs no proof that anything did not wrap, and `narrow` turns it back into a plain
bound where only one reading is possible. A bound uses one known relation at a time, which is a single step of
Fourier-Motzkin elimination.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from attrs import field, frozen

from lang.types import I32

_MODULUS = 1 << I32.bits


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included. It is empty if `low` is the greater."""

    low: int
    high: int

    @property
    def is_empty(self) -> bool:
        return self.low > self.high

    def plus(self, other: Interval, times: int = 1) -> Interval:
        """Return the interval of `self + times * other`."""
        ends = (times * other.low, times * other.high)
        return Interval(self.low + min(ends), self.high + max(ends))

    def divided_by(self, factor: int) -> Interval:
        """Return the integers that fall in this interval when they are multiplied by the factor."""
        low, high = (self.low, self.high) if factor > 0 else (self.high, self.low)
        return Interval(-(-low // factor), high // factor)

    def __and__(self, other: Interval) -> Interval:
        return Interval(max(self.low, other.low), min(self.high, other.high))


WORD = Interval(I32.min, I32.max)


@frozen
class Form:
    """A constant plus a sum of unknowns, each with its factor."""

    constant: int = 0
    terms: Mapping[Hashable, int] = field(factory=dict)

    def plus(self, other: Form, times: int = 1) -> Form:
        """Return `self + times * other`."""
        terms = dict(self.terms)
        for unknown, factor in other.terms.items():
            terms[unknown] = I32.wrap(terms.get(unknown, 0) + times * factor)
        constant = I32.wrap(self.constant + times * other.constant)
        return Form(constant, {unknown: factor for unknown, factor in terms.items() if factor})


class Relation(NamedTuple):
    """The knowledge that a form lies in an interval."""

    form: Form
    interval: Interval


def combine(sign: str, left: Form, right: Form) -> Form | None:
    """Return the form of `left + right`, or of `-`, `*` or `<<` in its place, if the result is linear."""
    if sign in ("+", "-"):
        return left.plus(right, 1 if sign == "+" else -1)
    if sign == "*" and not (left.terms and right.terms):
        return Form().plus(left, right.constant) if left.terms else Form().plus(right, left.constant)
    if sign == "<<" and not right.terms and 0 <= right.constant < I32.bits:
        return Form().plus(left, 1 << right.constant)
    return None


def narrow(known: Interval, congruent: Interval) -> Interval:
    """Return bounds on a number that is in `known`, and is congruent to a member of the other interval."""
    first = -((congruent.high - known.low) // _MODULUS)
    last = (known.high - congruent.low) // _MODULUS
    return known & Interval(congruent.low + first * _MODULUS, congruent.high + last * _MODULUS)


def bound(
    known: Interval, form: Form, interval_of: Callable[[Hashable], Interval], relations: Iterable[Relation]
) -> Interval:
    """Return bounds on a number that is in `known`, and is congruent to the form."""
    known = narrow(known, span_of(form, interval_of))
    for relation in relations:
        for unknown, factor in relation.form.terms.items():
            times, rest = divmod(form.terms.get(unknown, 0), factor)
            if times and not rest:
                others = span_of(form.plus(relation.form, -times), interval_of)
                known = narrow(known, others.plus(relation.interval, times))
    return known


def span_of(form: Form, interval_of: Callable[[Hashable], Interval]) -> Interval:
    """Return the least and the greatest value of the form, worked out without wrapping."""
    total = Interval(form.constant, form.constant)
    for unknown, factor in form.terms.items():
        total = total.plus(interval_of(unknown), factor)
    return total
