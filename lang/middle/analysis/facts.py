"""Works out what a kernel's signature says of its `i32` parameters: bounds, divisors, and relations.

The sources are its promises and its arrays' sizes, each of which is from 0 to the limit on elements. The
simulator refuses every call that breaks one of those, so a fact holds throughout the kernel, for speculated
code too. Every copy of a kernel, or of a nest cut out of it, keeps the signature and so keeps the facts.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from functools import lru_cache

from attrs import evolve, frozen

from lang import syntax
from lang.limits import MAX_ELEMENTS, deep_recursion
from lang.middle.analysis.linear_bounds import WORD, Form, Interval, Relation, bound, combine, narrow, span_of
from lang.signature import Element, Signature
from lang.sizes import parse_formula
from lang.types import I32

_ROUNDS = 3  # of reading every condition, since each may sharpen what an earlier one says
_FAR = 1 << I32.bits  # beyond any difference of two words
# For each comparison, what it says of `left - right`.
_DIFFERENCES = {
    "<": Interval(-_FAR, -1),
    "<=": Interval(-_FAR, 0),
    "==": Interval(0, 0),
    ">=": Interval(0, _FAR),
    ">": Interval(1, _FAR),
}
_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


@frozen
class Facts:
    """What holds in every call. The unknowns are the names of parameters."""

    intervals: Mapping[Hashable, Interval]
    divisors: Mapping[Hashable, int]  # each parameter is a multiple of its own; 0 for one that is 0
    relations: tuple[Relation, ...] = ()  # those that say more than the intervals do

    def bounds(self, form: Form, known: Interval = WORD) -> Interval:
        """Return bounds on a number that is congruent to the form."""
        return bound(known, form, self.intervals.__getitem__, self.relations)


@lru_cache(maxsize=64)
def signature_facts(signature: Signature) -> Facts:
    """Return the facts of a signature. If no call can satisfy it, there are none."""
    names = [p.name for p in signature.parameters if not p.sizes and p.element is Element.I32]
    nothing = Facts(dict.fromkeys(names, WORD), dict.fromkeys(names, 1))
    sizes = dict.fromkeys(size for p in signature.parameters if not p.is_open for size in p.sizes)
    facts: Facts | None = nothing
    with deep_recursion():
        for _ in range(_ROUNDS):
            for size in sizes:
                if facts and (form := _form(parse_formula(size), facts)):
                    facts = _learn(Relation(form, Interval(0, MAX_ELEMENTS)), facts)
            for promise in signature.promises:
                facts = _assume(parse_formula(promise.condition), True, facts)
    return facts or nothing


def _assume(condition: syntax.Expression, truth: bool, facts: Facts | None) -> Facts | None:
    """Return the facts once the condition is known to be true, or false. None says that it cannot be."""
    if facts is None:
        return None
    match condition:
        case syntax.Operator("!", (inner,)):
            return _assume(inner, not truth, facts)
        case syntax.Operator("&&" | "||" as sign, (left, right)):
            if truth == (sign == "&&"):
                return _assume(right, truth, _assume(left, truth, facts))
            return _either(_assume(left, truth, facts), _assume(right, truth, facts))
        case syntax.Operator(sign, (left, right)) if sign in _OPPOSITE:
            return _compare(sign if truth else _OPPOSITE[sign], left, right, facts)
    return _compare("!=" if truth else "==", condition, syntax.Number(0, condition.span), facts)


def _compare(sign: str, left: syntax.Expression, right: syntax.Expression, facts: Facts) -> Facts | None:
    first, second = _form(left, facts), _form(right, facts)
    if sign == "==" and Form() in (first, second) and None in (first, second):
        return _learn_divisor(left if first is None else right, facts)
    if first is None or second is None:
        return facts
    difference = first.plus(second, -1)
    # Each side is a word, whether or not it wrapped, so their true difference is known.
    possible = facts.bounds(difference, facts.bounds(first).plus(facts.bounds(second), -1))
    if sign != "!=":
        possible &= _DIFFERENCES[sign]
    elif 0 in (possible.low, possible.high):
        possible &= _DIFFERENCES[">" if possible.low == 0 else "<"]
    return _learn(Relation(difference, possible), facts)


def _learn_divisor(zero: syntax.Expression, facts: Facts) -> Facts | None:
    """Learn that an expression is zero, if it is the remainder or the low bits of a parameter."""
    match zero:
        case syntax.Operator("%" | "&" as sign, (syntax.Name(name), operand)) if name in facts.intervals:
            form = _form(operand, facts)
            if form and not form.terms and form.constant:
                lowest_clear_bit = ~form.constant & (form.constant + 1)
                divisor = abs(form.constant) if sign == "%" else lowest_clear_bit
                return _restrict(name, WORD, math.lcm(divisor, facts.divisors[name]), facts)
    return facts


def _learn(relation: Relation, facts: Facts) -> Facts | None:
    """Add a relation, and narrow each of its unknowns by what the others can be."""
    form, interval = relation
    if interval.is_empty:
        return None
    for name, factor in form.terms.items():
        term = Form(0, {name: factor})
        others = span_of(form.plus(term, -1), facts.intervals.__getitem__)
        product = narrow(span_of(term, facts.intervals.__getitem__), interval.plus(others, -1))
        narrowed = _restrict(name, product.divided_by(factor), facts.divisors[name], facts)
        if narrowed is None:
            return None
        facts = narrowed
    implied = span_of(form, facts.intervals.__getitem__)
    if implied & interval == implied:
        return facts
    earlier = [
        known for known in facts.relations if known.form != form or known.interval & interval != interval
    ]
    return evolve(facts, relations=(*earlier, relation))


def _restrict(name: Hashable, interval: Interval, divisor: int, facts: Facts) -> Facts | None:
    """Return the facts with a parameter kept to the multiples of the divisor within an interval."""
    interval &= facts.intervals[name]
    if divisor:
        interval = Interval(0, 0).plus(quotients := interval.divided_by(divisor), divisor)
        if quotients.is_empty:
            return None
    elif (interval := interval & Interval(0, 0)).is_empty:
        return None
    if interval.low == interval.high:
        divisor = abs(interval.low)
    return evolve(
        facts, intervals={**facts.intervals, name: interval}, divisors={**facts.divisors, name: divisor}
    )


def _either(a: Facts | None, b: Facts | None) -> Facts | None:
    """Return what holds in both cases."""
    if a is None or b is None:
        return a or b
    intervals, divisors = {}, {}
    for name, first in a.intervals.items():
        second = b.intervals[name]
        intervals[name] = Interval(min(first.low, second.low), max(first.high, second.high))
        divisors[name] = math.gcd(a.divisors[name], b.divisors[name])
    return Facts(intervals, divisors, tuple(relation for relation in a.relations if relation in b.relations))


def _form(node: syntax.Expression, facts: Facts) -> Form | None:
    """Return an expression as a linear form, if it is one in `i32` parameters."""
    match node:
        case syntax.Number(int(value)) if value <= I32.mask:
            return Form(I32.wrap(value))
        case syntax.Name(name) if name in facts.intervals:
            return Form(0, {name: 1})
        case syntax.Operator("-", (operand,)):
            form = _form(operand, facts)
            return form and Form().plus(form, -1)
        case syntax.Operator(sign, (left, right)):
            first, second = _form(left, facts), _form(right, facts)
            return first and second and combine(sign, first, second)
    return None
