"""Proves inequalities between subscripts, trip counts and sizes, in whole numbers that do not wrap.

A loop index is replaced by its first or last value, innermost first, and what is left is bounded by its
ranges. This is the range test of Blume and Eigenmann (1994). A proof holds wherever its indices are in scope.
"""

from __future__ import annotations

from lang.middle.analysis.affine import INDEX_TYPE, AffineAnalysis, Polynomial
from lang.middle.ir import Loop, Operand, Value

# A polynomial's coefficients wrap. Those that add up to less than this can be combined without that.
_MAX_WEIGHT = 2**26


class Inequalities:
    """Answers questions about the order of one kernel's polynomials."""

    def __init__(self, affine: AffineAnalysis) -> None:
        self.affine = affine

    def exact(self, operand: Operand) -> Polynomial | None:
        """Return a polynomial that equals the operand without wrapping, or None for a huge constant."""
        if operand.type is not INDEX_TYPE:
            return None
        found = self.affine(operand)
        if _weight(found) < _MAX_WEIGHT and self.fits(found):
            return found
        return Polynomial.of(operand) if isinstance(operand, Value) else None

    def fits(self, polynomial: Polynomial) -> bool:
        """Return whether the polynomial's value is sure to be one that a subscript can hold."""
        return self.least(polynomial) >= INDEX_TYPE.min and self.greatest(polynomial) <= INDEX_TYPE.max

    def is_at_most(self, small: Polynomial, large: Polynomial) -> bool:
        return self.least(large - small) >= 0

    def least(self, polynomial: Polynomial) -> int:
        """Return a number that the polynomial is never below."""
        best = self._least_by_ranges(polynomial)
        loops = [loop for loop in map(self.loop_of, polynomial.variables) if loop]
        if loops:
            innermost = max(loops, key=lambda loop: len(self.affine.nests[loop.index]))
            if ends := self.extremes(polynomial, innermost):
                best = max(best, self.least(ends[0]))
        return best

    def greatest(self, polynomial: Polynomial) -> int:
        """Return a number that the polynomial is never above."""
        return -self.least(polynomial * -1)

    def extremes(self, polynomial: Polynomial, loop: Loop) -> tuple[Polynomial, Polynomial] | None:
        """Return the least and the greatest value as the loop's index alone varies, if they are known."""
        start, stride = polynomial.split(loop.index)
        if stride.constant == 0:
            return start, start
        count = None if loop.count is None else self.exact(loop.count)
        if count is None or loop.index in stride.variables or _weight(stride) * _weight(count) >= _MAX_WEIGHT:
            return None
        end = start + stride * (count - 1)
        if self._least_by_ranges(stride) >= 0:
            return start, end
        return (end, start) if self._least_by_ranges(stride * -1) >= 0 else None

    def substitute(self, polynomial: Polynomial, variable: Value, replacement: Polynomial) -> Polynomial:
        """Return the polynomial with a variable replaced by its equal, unless the coefficients might wrap."""
        rest, factor = polynomial.split(variable)
        is_small = _weight(factor) * _weight(replacement) < _MAX_WEIGHT
        return rest + factor * replacement if is_small else polynomial

    def loop_of(self, value: Value) -> Loop | None:
        """Return the loop whose index the value is, if it is one."""
        nest = self.affine.nests.get(value)
        return nest[-1] if nest and nest[-1].index is value else None

    def _least_by_ranges(self, polynomial: Polynomial) -> int:
        total = 0
        for monomial, coefficient in polynomial.terms:
            low = high = coefficient
            for known in map(self.affine.ranges, monomial):
                corners = (low * known.low, low * known.high, high * known.low, high * known.high)
                low, high = min(corners), max(corners)
            total += low
        return total


def _weight(polynomial: Polynomial) -> int:
    return sum(abs(coefficient) for _, coefficient in polynomial.terms)
