"""Bounds the subscripts that a kernel can use in each array, as formulas of what is known on entry.

Loop indices are replaced by their extremes, innermost first, as in Blume and Eigenmann's range test (1994).
The test for overlaps needs bounds that always hold. The usual size of an array needs a plain formula, so
there every scalar is taken to be positive.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce

from attrs import define, field

from lang.c.builder import Builder
from lang.c.folding import integer_of
from lang.c.polynomial import Polynomial
from lang.c.tree import (
    ZERO,
    Array,
    Block,
    Const,
    Expr,
    For,
    Load,
    Op,
    Set,
    Store,
    Var,
    assigned,
    blocks_of,
    breaks,
)
from lang.diagnostics import Span
from lang.typed import SHIFTS

_MOST_CANDIDATES = 16  # for one bound of one subscript
_WIDEST_INTERVAL = 1 << 16  # a value whose type allows more than this has no useful bounds

UP, DOWN = 1, -1


@define
class Footprint:
    """The first subscripts of an array lie from the least of `lows` to the greatest of `highs`."""

    lows: list[Polynomial] = field(factory=list)
    highs: list[Polynomial] = field(factory=list)
    is_complete: bool = True  # no access was left out for want of a bound
    is_tight: bool = True  # no access is conditional, so the bounds are those of real memory


class Footprints(Builder):
    def __init__(self, body: Block, span: Span, assume_positive: bool) -> None:
        super().__init__(span)
        self._assume_positive = assume_positive
        self._inside = assigned(body)
        self._loops: dict[Expr, For] = {}  # the open ones, by index
        self._partial: dict[Expr, Op] = {}  # the definitions that may fault
        self.of: defaultdict[Array, Footprint] = defaultdict(Footprint)
        self._visit(body, is_certain=True)

    def _visit(self, block: Block, is_certain: bool) -> None:
        for each in block:
            if isinstance(each, Set) and not each.variable.mutable:
                self.define(each.variable, each.value)
                if isinstance(each.value, Op) and each.value.may_fault:
                    self._partial[each.variable] = each.value
            access = each.value if isinstance(each, Set) else each
            if isinstance(access, Load | Store):
                self._note(access, is_certain)
            if isinstance(each, For):
                self._loops[each.index] = each
                self.restrict(each.index, (self.limits(each.low)[0], self.limits(each.high)[1]))
                self._visit(each.body, is_certain and not breaks(each.body))
                del self._loops[each.index]
            else:
                for inner in blocks_of(each):
                    self._visit(inner, is_certain=False)

    def _note(self, access: Load | Store, is_certain: bool) -> None:
        footprint, subscript = self.of[access.array], self.polynomial(access.subscripts[0])
        footprint.is_tight &= is_certain
        highs = self._extremes(subscript, UP)
        lows = [] if self._assume_positive else self._extremes(subscript, DOWN)
        if lows is None or highs is None:
            footprint.is_complete = False
        else:
            footprint.lows = self.undominated([*footprint.lows, *lows], DOWN)
            footprint.highs = self.undominated([*footprint.highs, *highs], UP)

    def undominated(self, candidates: Iterable[Polynomial], direction: int) -> list[Polynomial]:
        """Return the candidates without those that another is known to pass."""
        kept: list[Polynomial] = []
        for new in candidates:
            if not any(self._is_positive((old - new) * direction) for old in kept):
                kept = [*(old for old in kept if not self._is_positive((new - old) * direction)), new]
        return kept

    def extreme(self, candidates: list[Polynomial], direction: int) -> Expr:
        name = "max" if direction == UP else "min"
        return reduce(lambda a, b: self.op(name, a, b), map(self.expression, candidates))

    def _is_positive(self, polynomial: Polynomial) -> bool:
        """Return whether a polynomial is zero or more."""
        if self._assume_positive:
            factors = [factor for monomial, factor in polynomial.terms.items() if monomial]
            return all(factor > 0 for factor in factors) and sum(factors) + polynomial.offset >= 0
        return self.limits(self.expression(polynomial))[0] >= 0

    def _varies(self, atom: Expr) -> bool:
        return any(variable in self._inside for variable in Polynomial.of(atom).variables)

    def _extremes(self, polynomial: Polynomial, direction: int) -> list[Polynomial] | None:
        """Return formulas, the furthest of which is at least as far in this direction as the polynomial."""
        if self._assume_positive:
            polynomial = self._plain(polynomial)
        varying = [atom for atom in polynomial.atoms if self._varies(atom)]
        if not varying:
            return [polynomial]
        depths = {index: depth for depth, index in enumerate(self._loops)}
        atom = max(varying, key=lambda each: depths.get(each, len(depths)))
        rest, factor = polynomial.split(atom)
        if atom in factor.atoms and not self._assume_positive:
            return None
        ways = [way for way in (UP, DOWN) if self._is_positive(factor * (way * direction))][:1] or [UP, DOWN]
        found: list[Polynomial] = []
        for way in ways:
            ends = self._ends(atom, way)
            for end in ends or ():
                further = self._extremes(rest + factor * end, direction)
                if further is None:
                    return None
                found = self.undominated([*found, *further], direction)
            if not ends or len(found) > _MOST_CANDIDATES:
                return None
        return found

    def usual(self, value: Expr) -> Expr:
        """Return an invariant value as it is when every scalar is positive."""
        return self.expression(self._plain(self.polynomial(value)))

    def _plain(self, polynomial: Polynomial) -> Polynomial:
        polynomial = polynomial.replace({atom: self._usual(atom) for atom in polynomial.atoms})
        for atom in polynomial.atoms:
            match atom:
                case Op(">>" | ">>>", (whole, Const(int(count)))) if not self._varies(atom):
                    rest, factor = polynomial.split(atom)
                    if (factor.constant or 0) > 0 and factor.offset % (
                        1 << count
                    ) == 0:  # it only rounds down
                        polynomial = rest + self._plain(self.polynomial(whole)) * (factor.offset >> count)
        return polynomial

    def _usual(self, atom: Expr) -> Polynomial:
        """Return an unknown without the guard that only keeps a count from being negative."""
        match atom:
            case Op("max", (value, Const(0 | 1))) | Op("?:", (Op("ult"), value, Const(0))):
                return self._plain(self.polynomial(value))
            case Op("?:", (Op("<", (_, Const(0))), Const(), value)) | Op(
                "i8" | "u8" | "i16" | "u16", (Var() as value,)
            ):
                return self.polynomial(value) if not self._varies(value) else Polynomial.of(atom)
        return Polynomial.of(atom)

    def _ends(self, atom: Expr, way: int) -> list[Polynomial] | None:
        """Return what to put in place of a varying unknown, to take it as far as it goes one way."""
        if loop := self._loops.get(atom):
            return [self.polynomial(loop.high) - 1 if way == UP else self.polynomial(loop.low)]
        op = self.definition(atom) or self._partial.get(atom)
        if op and (ends := self._ends_of_operation(op, way)):
            return ends
        low, high = self.limits(atom)
        return [Polynomial.of(high if way == UP else low)] if high - low < _WIDEST_INTERVAL else None

    def _ends_of_operation(self, op: Op, way: int) -> list[Polynomial] | None:
        if op.name in ("min", "max", "?:"):
            sides = [self.polynomial(arg) for arg in op.args[-2:]]
            if op.name == "?:" or (op.name == "max") == (way == UP):
                return sides
            return [min(sides, key=lambda side: sum(map(self._varies, side.atoms)))]  # either one is a bound
        if op.may_fault and op.name in SHIFTS and not any(map(self._varies, map(self.expanded, op.args))):
            count = self.op("&", self.expanded(op.args[1]), Const(op.type.bits - 1))
            return [self.polynomial(self.op(op.name, self.expanded(op.args[0]), count))]
        is_positive = self._assume_positive or self.limits(op.args[0])[0] >= 0
        divides = op.name in (">>", "/") or (op.name in (">>>", "udiv") and is_positive)
        if divides and (integer_of(op.args[1]) or 0) > 0:
            inner = self._extremes(self.polynomial(op.args[0]), way)
            name = {">>>": ">>", "udiv": "/"}.get(op.name, op.name)
            return inner and [
                self.polynomial(self.op(name, self.expression(end), op.args[1])) for end in inner
            ]
        if op.name in ("%", "umod") and is_positive:
            return (
                [self.polynomial(op.args[1]) - 1 if way == UP else Polynomial.of(ZERO)]
                if self._assume_positive
                else None
            )
        return None
