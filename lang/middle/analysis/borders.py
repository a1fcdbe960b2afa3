"""Finds the conditions of a nest that depend on its indices alone, and for which indices each is settled.

A condition is a comparison, or the choice that `min`, `max` or `abs` makes. Each of its outcomes holds where
some polynomials are not negative. Solving those for one loop's index, whatever the indices inside it are,
gives the limits of that loop's interior. The iterations on either side are its borders.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from attrs import frozen

from lang.middle import ir
from lang.middle.algebra import ONE, ZERO
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.analysis.dependence import MemoryAccess
from lang.middle.analysis.inequalities import Inequalities
from lang.middle.ir import Const, Loop, Op, Operand, Value

# A loop of unknown length is probed at this iteration, in arrays of this size, to see what usually holds.
_PROBED_INDEX = 32
_PROBED_SIZE = 4096


@frozen
class Limit:
    """Stands for `slope * index + rest >= 0`: a first iteration if the slope is positive, or else a last."""

    slope: int
    rest: Polynomial

    @property
    def numerator(self) -> Polynomial:
        """Return what, divided by the slope's size, gives the first iteration inside or beyond the limit."""
        return self.rest * -1 + (self.slope - 1) if self.slope > 0 else self.rest - self.slope


@frozen
class Outcome:
    """Within these limits, the operation's result is `value`."""

    op: Op
    value: Operand
    limits: tuple[Limit, ...]
    is_sharp: bool  # the operation is a comparison that has its other value everywhere beyond them


class BorderAnalysis:
    """Answers questions about the conditions on one kernel's indices."""

    def __init__(self, affine: AffineAnalysis) -> None:
        self.affine = affine
        self.prove = Inequalities(affine)

    def usual_outcomes(self, loop: Loop, settled: Mapping[Value, Operand]) -> list[Outcome]:
        """Return the outcomes that hold in the middle of the loop, given what is settled around it."""
        settled = dict(settled)
        found = []
        for node in ir.walk(loop.body):
            if not isinstance(node, Op) or node.result in settled:
                continue
            if node.opcode == "select":
                condition = settled.get(node.args[0]) if isinstance(node.args[0], Value) else None
                if isinstance(condition, Const):
                    settled[node.result] = node.args[1 if condition.value else 2]
                continue
            for outcome in self.outcomes(node, loop, settled):
                if self._holds_in_the_middle(outcome, loop):
                    settled[node.result] = outcome.value
                    found.append(outcome)
                    break
        return found

    def outcomes(self, op: Op, loop: Loop, settled: Mapping[Value, Operand]) -> Iterator[Outcome]:
        """Yield each result that the operation is sure to have between two limits on the loop's index."""
        if loop.count is None or loop.keep_going is not None:
            return
        for value, margins in self._cases(op, settled):
            limits = [limit for margin in margins if (limit := self._limit(margin, loop))]
            if len(limits) == len(margins):
                is_exact = all(self.affine.invariant(x.split(loop.index)[0], loop) for x in margins)
                is_sharp = is_exact and op.opcode in ("lt", "le", "gt", "ge", "ult")
                yield Outcome(op, value, tuple(limits), is_sharp)

    def deciding_loops(self, op: Op) -> list[Loop]:
        """Return the loops whose indices decide a condition, or none if anything else has a say in it."""
        for _, margins in self._cases(op, {}):
            variables = dict.fromkeys(variable for margin in margins for variable in margin.variables)
            loops = [loop for loop in map(self.prove.loop_of, variables) if loop]
            return loops if len(loops) == len(variables) else []
        return []

    def _cases(self, op: Op, settled: Mapping[Value, Operand]) -> list[tuple[Operand, list[Polynomial]]]:
        """Return the operation's results, each with the polynomials that must not be negative for it."""
        if op.opcode not in ("lt", "le", "gt", "ge", "eq", "ne", "ult", "min", "max", "abs"):
            return []
        first, last = op.args[0], op.args[-1]
        x, y = self._resolve(first, settled), self._resolve(last, settled)
        if x is None or y is None:
            return []
        match op.opcode:
            case "lt" | "ge":
                below, other = (ONE, ZERO) if op.opcode == "lt" else (ZERO, ONE)
                return [(below, [y - x - 1]), (other, [x - y])]
            case "gt" | "le":
                above, other = (ONE, ZERO) if op.opcode == "gt" else (ZERO, ONE)
                return [(above, [x - y - 1]), (other, [y - x])]
            case "eq" | "ne":
                unequal = ONE if op.opcode == "ne" else ZERO
                return [(unequal, [x - y - 1]), (unequal, [y - x - 1])]
            case "min":
                return [(first, [y - x]), (last, [x - y])]
            case "max":
                return [(first, [x - y]), (last, [y - x])]
            case "ult":
                return [(ONE, [x, y - x - 1])] if self.prove.least(y) >= 0 else []
        return [(first, [x])]

    def _resolve(self, operand: Operand, settled: Mapping[Value, Operand]) -> Polynomial | None:
        """Return the operand's exact polynomial, with each settled choice replaced by what it chooses."""
        found = self.prove.exact(operand)
        for variable in found.variables if found else ():
            if found and variable in settled and (chosen := self._resolve(settled[variable], settled)):
                found = self.prove.substitute(found, variable, chosen)
        return found

    def _limit(self, margin: Polynomial, loop: Loop) -> Limit | None:
        """Return the limit within which the margin is not negative, for every index of the inner loops."""
        while inner := [
            each for each in self._loops_in(margin) if each is not loop and self._inside(each, loop)
        ]:
            ends = self.prove.extremes(
                margin, max(inner, key=lambda each: len(self.affine.nests[each.index]))
            )
            if ends is None:
                return None
            margin = ends[0]
        linear = self.affine.linear(margin, loop)
        slope = linear[1].constant if linear else None
        if not linear or not slope:
            return None
        limit = Limit(slope, linear[0])
        return limit if self.prove.fits(limit.numerator) else None

    def _loops_in(self, polynomial: Polynomial) -> list[Loop]:
        return [loop for loop in map(self.prove.loop_of, polynomial.variables) if loop]

    def _inside(self, inner: Loop, outer: Loop) -> bool:
        return self.affine.varies(inner.index, outer)

    def _holds_in_the_middle(self, outcome: Outcome, loop: Loop) -> bool:
        """Guess, taking the lengths of what the loop walks to be large and other unknowns to be small."""
        index = min(_PROBED_INDEX, self.affine.ranges.max_trips(loop) // 2)
        if isinstance(loop.count, Const):
            index = int(loop.count.value) // 2
        lengths = self._lengths(loop)
        for limit in outcome.limits:
            total = limit.slope * index
            for monomial, coefficient in limit.rest.terms:
                total += coefficient * math.prod(
                    _PROBED_SIZE if value in lengths else 0 for value in monomial
                )
            if total < 0:
                return False
        return True

    def _lengths(self, loop: Loop) -> set[Value]:
        """Return the values in the loop's count, and in the size of each dimension that its index walks."""
        lengths = set(self.affine(loop.bound).variables)
        moving: set[Operand] = {loop.index}
        for node in ir.walk(loop.body):
            if isinstance(node, Op) and not moving.isdisjoint(node.args):
                moving.add(node.result)
            elif isinstance(node, MemoryAccess):
                for subscript, size in zip(node.place.subscripts, node.place.sizes, strict=True):
                    if subscript in moving:
                        lengths.update(self.affine(size).variables)
        return lengths
