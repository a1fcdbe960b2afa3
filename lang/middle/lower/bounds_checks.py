"""Proves that an index stays in range, so that its load needs no guard, or that it is certain not to.

An operand is read as a linear form. Loop indices are replaced by their extremes, innermost first, and what is
left is judged by intervals.

A form is computed without wrapping, so it equals its operand only modulo the word. That is enough for an
index: if the form lies within the array, so does the index. A size or a loop's bound is used as a fact, and
is expanded only as far as it is known not to wrap.
"""

from __future__ import annotations

from attrs import field, frozen

from lang.limits import MAX_ELEMENTS
from lang.middle.algebra import constant_int
from lang.middle.builder import IRBuilder
from lang.middle.ir import Const, Operand, Value
from lang.types import I32

_MODULUS = 1 << I32.bits  # of subscripts and sizes
_SAFE = _MODULUS // 4  # no sum of two numbers below this wraps
_MAX_EXPANSION = 24  # the deepest that an operand is expanded, and the most terms, to bound the time


@frozen
class LinearForm:
    """A constant plus a sum of values, each with its factor."""

    constant: int = 0
    terms: dict[Value, int] = field(factory=dict)

    def plus(self, other: LinearForm | int, times: int = 1) -> LinearForm:
        """Return `self + times * other`."""
        if isinstance(other, int):
            return LinearForm(self.constant + times * other, self.terms)
        terms = dict(self.terms)
        for value, factor in other.terms.items():
            terms[value] = terms.get(value, 0) + times * factor
        return LinearForm(self.constant + times * other.constant, {v: k for v, k in terms.items() if k})


@frozen
class IndexExtent:
    """The bounds of a loop's index: in its body, `0 <= stride * index <= last`."""

    last: LinearForm
    stride: int = 1


class BoundsChecker:
    """Answers questions about subscripts at the point that the builder has reached."""

    def __init__(self, build: IRBuilder) -> None:
        self._build = build
        self._forms: dict[Value, LinearForm] = {}
        self._size_limits: dict[Value, tuple[int, int]] = {}  # the limits that follow from sizing an array
        self.loops: dict[Value, IndexExtent] = {}  # the open ones, by index

    def form(self, operand: Operand, depth: int = 0) -> LinearForm:
        """Return the operand as a linear form, which equals it only modulo the word."""
        if isinstance(operand, Const):
            return LinearForm(int(operand.value))
        if operand not in self._forms:
            expanded = self._expand(operand, depth + 1) if depth < _MAX_EXPANSION else None
            self._forms[operand] = expanded or _unexpanded(operand)
        return self._forms[operand]

    def exact_form(self, operand: Operand) -> LinearForm:
        """Return a form that equals the operand: its expansion if that cannot wrap, or else itself."""
        form = self.form(operand)
        least, greatest = self._extremes(form)
        if least >= operand.type.min and greatest <= operand.type.max:
            return form
        return _unexpanded(operand)

    def limits(self, operand: Operand) -> tuple[int, int]:
        """Return the least and the greatest value that the operand can have here."""
        least, greatest = self._extremes(self.exact_form(operand))
        known_least, known_greatest = self._interval(_unexpanded(operand), sized=True)
        return max(least, known_least), min(greatest, known_greatest)

    def distance(self, a: Operand, b: Operand) -> int | None:
        """Return `a - b`, wrapped to their type, if that is a constant."""
        difference = self.form(a).plus(self.form(b), -1)
        return None if difference.terms else a.type.wrap(difference.constant)

    def note_size(self, size: Operand) -> None:
        """Learn that the operand is the size of an array, and so is neither negative nor huge."""
        if isinstance(size, Const):
            return
        self._size_limits[size] = (0, MAX_ELEMENTS)
        form = self.form(size)
        if len(form.terms) != 1 or abs(form.constant) >= _SAFE:
            return
        # Any other factor says nothing: `2 * n` is also small for an `n` near the least integer.
        ((value, factor),) = form.terms.items()
        if factor == 1:
            self._size_limits.setdefault(value, (-form.constant, MAX_ELEMENTS - form.constant))
        elif factor == -1:
            self._size_limits.setdefault(value, (form.constant - MAX_ELEMENTS, form.constant))

    def always_inside(self, index: Operand, size: Operand) -> bool:
        """Return whether the index is in range in every iteration of the open loops."""
        position = self.form(index)
        facts = [LinearForm(), self.exact_form(size), *(extent.last for extent in self.loops.values())]

        def never_negative(margin: LinearForm) -> bool:
            least = self._lower_bound(margin)
            return any(self._interval(least.plus(fact, -1))[0] >= 0 for fact in facts)

        ends = [_unexpanded(size)]
        # A size is not negative, so wrapping can have made it smaller than its form only from the modulus on.
        if self._extremes(self.form(size))[1] < _MODULUS:
            ends.append(self.form(size))
        margins = (end.plus(position, -1).plus(-1) for end in ends)
        return never_negative(position) and any(map(never_negative, margins))

    def find_overrun(self, index: Operand, size: Operand, length: int) -> tuple[bool, int] | None:
        """If `length` elements from `index` surely overrun, return whether at the end, and by how many."""
        room_before = self.form(index)
        room_after = self.form(size).plus(room_before, -1).plus(-length)
        for at_end, margin in ((False, room_before), (True, room_after)):
            low, high = self._interval(self._lower_bound(margin, attained=True))
            # An index that is further out than this may wrap back into the array.
            furthest = _MODULUS - _SAFE if low == high else _SAFE
            if high < 0 and low > -furthest:
                return at_end, -high
        return None

    def _expand(self, value: Value, depth: int) -> LinearForm | None:
        op = self._build.definition(value)
        if op is None or op.opcode not in ("add", "sub", "neg", "mul", "shl"):
            return None
        first, last = self.form(op.args[0], depth), op.args[-1]
        if op.opcode in ("add", "sub"):
            total = first.plus(self.form(last, depth), 1 if op.opcode == "add" else -1)
            return total if len(total.terms) <= _MAX_EXPANSION else None
        factor = -1 if op.opcode == "neg" else constant_int(last)
        if factor is None:
            return None
        return LinearForm().plus(first, 1 << factor if op.opcode == "shl" else factor)

    def _lower_bound(self, form: LinearForm, attained: bool = False) -> LinearForm:
        """Return a lower bound over the open loops; if `attained`, one that some iteration reaches."""
        for index, extent in reversed(self.loops.items()):
            factor = form.terms.get(index, 0)
            if factor > 0:  # the form is least in the first iteration
                form = form.plus(_unexpanded(index), -factor)
            elif factor % extent.stride == 0 and (extent.stride == 1 or not attained):
                form = form.plus(_unexpanded(index), -factor).plus(extent.last, factor // extent.stride)
            if attained and any(self._build.depth(value) for value in extent.last.terms):
                break  # this loop may be empty just when those around it are at their extremes
        return form

    def _extremes(self, form: LinearForm) -> tuple[int, int]:
        """Return bounds on the form, from the open loops' extents and from its terms' own ranges."""
        least, greatest = self._interval(form, sized=True)
        by_loops = self._interval(self._lower_bound(form), sized=True)[0]
        negated_by_loops = self._interval(self._lower_bound(LinearForm().plus(form, -1)), sized=True)[0]
        return max(least, by_loops), min(greatest, -negated_by_loops)

    def _interval(self, form: LinearForm, sized: bool = False) -> tuple[int, int]:
        """Return bounds on the form from its terms' ranges, narrowed if `sized` by their use as sizes."""
        low = high = form.constant
        for value, factor in form.terms.items():
            known = self._build.ranges(value)
            ends = (known.low, known.high)
            if sized and value in self._size_limits:
                smallest, largest = self._size_limits[value]
                ends = (max(known.low, smallest), min(known.high, largest))
            least, greatest = sorted(factor * end for end in ends)
            low, high = low + least, high + greatest
        return low, high


def _unexpanded(operand: Operand) -> LinearForm:
    return LinearForm(int(operand.value)) if isinstance(operand, Const) else LinearForm(0, {operand: 1})
