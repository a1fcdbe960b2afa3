"""Finds a slice's length, and whether two parts of an array overlap, from how their bounds are written.

A bound is read as a sum of terms, so `x[2 * i + 1..2 * (i + 2)]` is seen to have three elements.
"""

from __future__ import annotations

from collections.abc import Hashable

from lang import typed
from lang.diagnostics import Diagnostic, Span
from lang.typed import Apply, Constant, Cut, Expression, Read, ValueType, View
from lang.types import I32

_MAX_TERMS = 64  # products of sums grow exponentially, so a larger one is left as a single factor

_Product = tuple[int, ...]  # its factors by number, in order; empty for the constant term
_Sum = dict[_Product, int]  # each product with its coefficient


def check_cut(start: Expression, end: Expression, span: Span) -> Cut:
    """Return the bounds of a slice with its length. Refuse one that is certain to run backwards."""
    length = constant_difference(end, start)
    if length is None:
        return Cut(start, end, Apply("-", (end, start), ValueType(I32), span))
    if length < 0:
        raise Diagnostic(f"this slice ends {-length} before it starts", span)
    return Cut(start, end, Constant(length, ValueType(I32), span))


def surely_overlap(a: View, b: View) -> bool:
    """Return whether two views of one array share elements however the kernel is called."""
    for first, second in zip(_extents(a), _extents(b), strict=False):
        lead = constant_difference(second[0], first[0])
        if lead is None:
            return False
        # The one that starts first must reach the other's start. An unknown length is taken not to be 0.
        reach = first[1] if lead >= 0 else second[1]
        if 0 in (first[1], second[1]) or abs(lead) >= (reach or 1):
            return False
    return True


def constant_difference(a: Expression, b: Expression) -> int | None:
    """Return `a - b`, wrapped, if it is the same for all values of what they read."""
    if typed.written(a, b):  # the same words may then have two values
        return None
    expander = _Expander()
    difference = _add(expander.expand(a), expander.expand(b), -1)
    return None if any(difference) else difference.get((), 0)


def _extents(view: View) -> list[tuple[Expression, int | None]]:
    """Return the start and the length, if it is known, in each dimension of which the view takes a part."""
    extents: list[tuple[Expression, int | None]] = [(subscript, 1) for subscript in view.subscripts]
    if cut := view.cut:
        extents.append((cut.start, int(cut.length.value) if isinstance(cut.length, Constant) else None))
    return extents


class _Expander:
    """Multiplies expressions out, numbering whatever is not a sum or a product so that equals match."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def expand(self, node: Expression) -> _Sum:
        match node:
            case Constant(value):
                return _add({}, {(): int(value)})
            case Apply("+" | "-" as sign, (left, right)):
                return _add(self.expand(left), self.expand(right), 1 if sign == "+" else -1)
            case Apply("-", (operand,)):
                return _add({}, self.expand(operand), -1)
            case Apply("<<", (left, Constant(count))) if 0 <= count < I32.bits:
                return _add({}, self.expand(left), 1 << int(count))
            case Apply("*", (left, right)):
                first, second = self.expand(left), self.expand(right)
                if len(first) * len(second) <= _MAX_TERMS:
                    return _multiply(first, second)
        return {(self._number(node),): 1}

    def _number(self, node: typed.Node) -> int:
        key: Hashable = (type(node).__name__, _own_parts(node), *map(self._number, typed.children(node)))
        return self._numbers.setdefault(key, len(self._numbers))


def _own_parts(node: typed.Node) -> Hashable:
    """Return what tells a node from others of its class that have the same children."""
    match node:
        case Constant():
            return repr(node.value), node.type
        case Read():
            return node.variable
        case View():
            return node.array, node.cut is None
        case Apply() | typed.VectorCall():
            return node.name, node.type
        case typed.Invoke():
            return node.helper
        case typed.Slice() | typed.ExtractElement():
            return node.type
    return node


def _add(left: _Sum, right: _Sum, times: int = 1) -> _Sum:
    total = dict(left)
    for product, coefficient in right.items():
        total[product] = I32.wrap(total.get(product, 0) + times * coefficient)
    return {product: coefficient for product, coefficient in total.items() if coefficient}


def _multiply(left: _Sum, right: _Sum) -> _Sum:
    total: _Sum = {}
    for factors, coefficient in left.items():
        total = _add(total, {tuple(sorted(factors + more)): k for more, k in right.items()}, coefficient)
    return total
