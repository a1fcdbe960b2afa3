"""Proves that an index stays in range, so that its load needs no guard, or that it is certain not to.

An operand is read as a linear form. Loop indices are replaced by their extremes, innermost first, and what is
left is judged by intervals.

A form is computed without wrapping, so it equals its operand only modulo 2**32. That is enough for an index:
if the form lies within the array, so does the index. A size or a loop's bound is used as a fact, and is
expanded only as far as it is known not to wrap.
"""

from __future__ import annotations

from attrs import field, frozen

from lang.limits import MAX_ELEMENTS
from lang.middle.algebra import constant_int
from lang.middle.builder import IRBuilder
from lang.middle.ir import Const, Operand, Value
from lang.middle.opcodes import INT_MAX, INT_MIN, wrap

_SAFE = 1 << 30  # no sum of two numbers below this wraps
_DEEPEST = 24


@frozen
class LinearForm:
    constant: int = 0
    terms: dict[Value, int] = field(factory=dict)

    def plus(self, other: LinearForm | int, times: int = 1) -> LinearForm:
        if isinstance(other, int):
            return LinearForm(self.constant + times * other, self.terms)
        terms = dict(self.terms)
        for value, factor in other.terms.items():
            terms[value] = terms.get(value, 0) + times * factor
        return LinearForm(self.constant + times * other.constant, {v: k for v, k in terms.items() if k})


@frozen
class IndexExtent:
    """In a loop's body, `0 <= stride * index <= last`."""

    last: LinearForm
    stride: int = 1


class BoundsChecker:
    def __init__(self, build: IRBuilder) -> None:
        self._build = build
        self._forms: dict[Value, LinearForm] = {}
        self._sized: dict[Value, tuple[int, int]] = {}  # the limits that follow from sizing an array
        self.loops: dict[Value, IndexExtent] = {}  # the open ones, by index

    def form(self, operand: Operand, depth: int = 0) -> LinearForm:
        if isinstance(operand, Const):
            return LinearForm(int(operand.value))
        if operand not in self._forms:
            self._forms[operand] = (depth < _DEEPEST and self._expanded(operand, depth + 1)) or LinearForm(
                0, {operand: 1}
            )
        return self._forms[operand]

    def exact_form(self, operand: Operand) -> LinearForm:
        """Return a form that equals the operand: its expansion if that cannot wrap, or else itself."""
        form = self.form(operand)
        least, greatest = self._extremes(form)
        if least >= INT_MIN and greatest <= INT_MAX:
            return form
        return _unexpanded(operand)

    def limits(self, operand: Operand) -> tuple[int, int]:
        """Return the least and the greatest value that the operand can have here."""
        least, greatest = self._extremes(self.exact_form(operand))
        known_least, known_greatest = self._interval(_unexpanded(operand), sized=True)
        return max(least, known_least), min(greatest, known_greatest)

    def distance(self, a: Operand, b: Operand) -> int | None:
        """Return `a - b`, wrapped to 32 bits, if that is a constant."""
        difference = self.form(a).plus(self.form(b), -1)
        return None if difference.terms else wrap(difference.constant)

    def note_size(self, size: Operand) -> None:
        """Learn that the operand is the size of an array, and so is neither negative nor huge."""
        if isinstance(size, Const):
            return
        self._sized[size] = (0, MAX_ELEMENTS)
        form = self.form(size)
        if len(form.terms) != 1 or abs(form.constant) >= _SAFE:
            return
        # Any other factor says nothing: `2 * n` is also small for an `n` near the least integer.
        ((value, factor),) = form.terms.items()
        if factor == 1:
            self._sized.setdefault(value, (-form.constant, MAX_ELEMENTS - form.constant))
        elif factor == -1:
            self._sized.setdefault(value, (form.constant - MAX_ELEMENTS, form.constant))

    def always_inside(self, index: Operand, size: Operand) -> bool:
        """Return whether the index is in range in every iteration of the open loops."""
        position = self.form(index)
        facts = [LinearForm(), self.exact_form(size), *(extent.last for extent in self.loops.values())]

        def never_negative(margin: LinearForm) -> bool:
            least = self._least(margin)
            return any(self._interval(least.plus(fact, -1))[0] >= 0 for fact in facts)

        ends = [_unexpanded(size)]
        # A size is not negative, so wrapping can have made it smaller than its form only from 2**32 on.
        if self._extremes(self.form(size))[1] < 1 << 32:
            ends.append(self.form(size))
        return never_negative(position) and any(
            never_negative(end.plus(position, -1).plus(-1)) for end in ends
        )

    def overrun(self, index: Operand, size: Operand, length: int) -> tuple[bool, int] | None:
        """If `length` elements from `index` surely leave the range: whether at its end, and how far."""
        for at_end, margin in enumerate(self._margins(index, size, length)):
            low, high = self._interval(self._least(margin, attained=True))
            # An index that is further out than this may wrap back into the array.
            if high < 0 and low > (-3 * _SAFE if low == high else -_SAFE):
                return bool(at_end), -high
        return None

    def _margins(self, index: Operand, size: Operand, length: int) -> tuple[LinearForm, LinearForm]:
        return self.form(index), self.form(size).plus(self.form(index), -1).plus(-length)

    def _expanded(self, value: Value, depth: int) -> LinearForm | None:
        op = self._build.definition(value)
        if op is None or op.opcode not in ("add", "sub", "neg", "mul", "shl"):
            return None
        first, last = self.form(op.args[0], depth), op.args[-1]
        if op.opcode in ("add", "sub"):
            total = first.plus(self.form(last, depth), 1 if op.opcode == "add" else -1)
            return total if len(total.terms) <= _DEEPEST else None
        factor = -1 if op.opcode == "neg" else constant_int(last)
        return (
            None
            if factor is None
            else LinearForm().plus(first, 1 << factor if op.opcode == "shl" else factor)
        )

    def _least(self, form: LinearForm, attained: bool = False) -> LinearForm:
        """A lower bound over the open loops. If `attained`, one that some iteration reaches."""
        for index, extent in reversed(self.loops.items()):
            factor = form.terms.get(index, 0)
            if factor > 0:
                form = form.plus(LinearForm(0, {index: 1}), -factor)
            elif factor % extent.stride == 0 and (extent.stride == 1 or not attained):
                form = form.plus(LinearForm(0, {index: 1}), -factor).plus(
                    extent.last, factor // extent.stride
                )
            if attained and any(self._build.depth(value) for value in extent.last.terms):
                break  # this loop may be empty just when those around it are at their extremes
        return form

    def _extremes(self, form: LinearForm) -> tuple[int, int]:
        """Return bounds on the form, from the open loops' extents and from its terms' own ranges."""
        least, greatest = self._interval(form, sized=True)
        by_loops = self._interval(self._least(form), sized=True)[0]
        negated_by_loops = self._interval(self._least(LinearForm().plus(form, -1)), sized=True)[0]
        return max(least, by_loops), min(greatest, -negated_by_loops)

    def _interval(self, form: LinearForm, sized: bool = False) -> tuple[int, int]:
        low = high = form.constant
        for value, factor in form.terms.items():
            known = self._build.ranges(value)
            ends = (known.low, known.high)
            if sized and value in self._sized:
                ends = (max(known.low, self._sized[value][0]), min(known.high, self._sized[value][1]))
            least, greatest = sorted(factor * end for end in ends)
            low, high = low + least, high + greatest
        return low, high


def _unexpanded(operand: Operand) -> LinearForm:
    return LinearForm(int(operand.value)) if isinstance(operand, Const) else LinearForm(0, {operand: 1})
