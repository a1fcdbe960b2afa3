"""Proves that an index stays in range, so that its load needs no guard, or that it is certain not to.

An operand is read as a linear form. Loop indices are replaced by their extremes, innermost first, and what is
left is judged by intervals.
"""

from __future__ import annotations

from attrs import field, frozen

from lang.limits import MAX_ELEMENTS
from lang.middle.algebra import integer
from lang.middle.builder import Builder
from lang.middle.ir import Const, Operand, Value

_SAFE = 1 << 30  # no sum of two numbers below this wraps
_DEEPEST = 24


@frozen
class Form:
    constant: int = 0
    terms: dict[Value, int] = field(factory=dict)

    def plus(self, other: Form | int, times: int = 1) -> Form:
        if isinstance(other, int):
            return Form(self.constant + times * other, self.terms)
        terms = dict(self.terms)
        for value, factor in other.terms.items():
            terms[value] = terms.get(value, 0) + times * factor
        return Form(self.constant + times * other.constant, {v: k for v, k in terms.items() if k})


@frozen
class Extent:
    """In a loop's body, `0 <= stride * index <= last`."""

    last: Form
    stride: int = 1


class Bounds:
    def __init__(self, build: Builder) -> None:
        self._build = build
        self._forms: dict[Value, Form] = {}
        self._small: dict[Value, int] = {}  # limits on the magnitude of parameters that size arrays
        self.loops: dict[Value, Extent] = {}  # the open ones, by index

    def form(self, operand: Operand, depth: int = 0) -> Form:
        if isinstance(operand, Const):
            return Form(int(operand.value))
        if operand not in self._forms:
            self._forms[operand] = (depth < _DEEPEST and self._expanded(operand, depth + 1)) or Form(
                0, {operand: 1}
            )
        return self._forms[operand]

    def distance(self, a: Operand, b: Operand) -> int | None:
        """`a - b`, if that is a constant."""
        difference = self.form(a).plus(self.form(b), -1)
        return None if difference.terms else difference.constant

    def note_size(self, size: Operand) -> None:
        form = self.form(size)
        if len(form.terms) == 1:
            self._small.update(dict.fromkeys(form.terms, MAX_ELEMENTS + abs(form.constant)))

    def moderate(self, operand: Operand) -> bool:
        """Whether it is far from wrapping."""
        form = self.form(operand)
        ends = (self._least(form), self._least(Form().plus(form, -1)))
        return self._build.ranges(operand).magnitude < _SAFE // 2 or all(
            self._interval(end, sized=True)[0] > -_SAFE // 2 for end in ends
        )

    def always_inside(self, index: Operand, size: Operand) -> bool:
        facts = [Form(), self.form(size), *(extent.last for extent in self.loops.values())]
        return all(
            any(self._interval(self._least(margin).plus(fact, -1))[0] >= 0 for fact in facts)
            for margin in self._margins(index, size, 1)
        )

    def overrun(self, index: Operand, size: Operand, length: int) -> tuple[bool, int] | None:
        """If `length` elements from `index` surely leave the range: whether at its end, and how far."""
        for at_end, margin in enumerate(self._margins(index, size, length)):
            low, high = self._interval(self._least(margin, attained=True))
            if high < 0 and (low > -_SAFE or low == high):
                return bool(at_end), -high
        return None

    def _margins(self, index: Operand, size: Operand, length: int) -> tuple[Form, Form]:
        return self.form(index), self.form(size).plus(self.form(index), -1).plus(-length)

    def _expanded(self, value: Value, depth: int) -> Form | None:
        op = self._build.definition(value)
        if op is None or op.opcode not in ("add", "sub", "neg", "mul", "shl"):
            return None
        first, last = self.form(op.args[0], depth), op.args[-1]
        if op.opcode in ("add", "sub"):
            total = first.plus(self.form(last, depth), 1 if op.opcode == "add" else -1)
            return total if len(total.terms) <= _DEEPEST else None
        factor = -1 if op.opcode == "neg" else integer(last)
        return None if factor is None else Form().plus(first, 1 << factor if op.opcode == "shl" else factor)

    def _least(self, form: Form, attained: bool = False) -> Form:
        """A lower bound over the open loops. If `attained`, one that some iteration reaches."""
        for index, extent in reversed(self.loops.items()):
            factor = form.terms.get(index, 0)
            if factor > 0:
                form = form.plus(Form(0, {index: 1}), -factor)
            elif factor % extent.stride == 0 and (extent.stride == 1 or not attained):
                form = form.plus(Form(0, {index: 1}), -factor).plus(extent.last, factor // extent.stride)
            if attained and any(self._build.depth(value) for value in extent.last.terms):
                break  # this loop may be empty just when those around it are at their extremes
        return form

    def _interval(self, form: Form, sized: bool = False) -> tuple[int, int]:
        low = high = form.constant
        for value, factor in form.terms.items():
            known = self._build.ranges(value)
            ends = (-self._small[value], self._small[value]) if sized and value in self._small else None
            least, greatest = sorted(factor * end for end in ends or (known.low, known.high))
            low, high = low + least, high + greatest
        return low, high
