"""Rolls up the loops that their authors unrolled by hand, so that the tuner can choose for this machine.

A candidate for the rolled body is the loop that mops up after the unrolled one, or else the first part of
the unrolled body itself. It is accepted if running it several times, on symbols, gives the same stores and
the same variables as the unrolled body does.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from attrs import evolve

from lang.c.builder import Builder
from lang.c.folding import integer_of
from lang.c.polynomial import Polynomial
from lang.c.recover.counting import Range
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
    Statement,
    Store,
    Var,
    is_total,
    map_blocks,
    reads,
    variables_in,
    walk,
)
from lang.diagnostics import Span
from lang.types import I32

_FACTORS = (16, 8, 6, 5, 4, 3, 2)


def reroll_loops(block: Block, span: Span) -> Block:
    """Return the block with its loops rolled up, or itself if none can be."""
    roller = _Roller(span)
    for each in walk(block):
        if isinstance(each, Set) and not each.variable.mutable:
            roller.define(each.variable, each.value)
    rolled = roller.rebuild(block)
    return rolled if roller.has_changed else block


class _Roller(Builder):
    has_changed = False

    def rebuild(self, block: Block) -> Block:
        done: list[Statement] = []
        for each in block:
            each = map_blocks(each, self.rebuild)
            if _is_straight(each) and (main := _loop_before(done)) is not None:
                first = done[main]
                assert isinstance(first, For) and isinstance(each, For)
                if merged := self._merge(first, each):
                    done[main:] = *done[main + 1 :], merged
                    continue
            done.append(each)
        return tuple(self._roll_alone(each) or each for each in done)

    def _trips(self, loop: For) -> Polynomial:
        self.span = loop.span
        return self.polynomial(Range(loop.low, loop.high, loop.is_exact).length(self))

    def _merge(self, main: For, rest: For) -> For | None:
        """Return one loop for an unrolled one and its remainder."""
        trips, k = self._trips(main), Var(rest.index.name, I32, main.span)
        for factor in _FACTORS:
            # The remainder's body would do the unrolled loop's work too, if its index started this far back.
            start = self.polynomial(rest.low) - trips * factor
            if self._is_unrolling(main, rest.body, rest.index, start, factor):
                count = self.expression(_rejoined(self, trips * factor + self._trips(rest)))
                index = Set(rest.index, self.expression(start + Polynomial.of(k)), main.span)
                self.has_changed = True
                return For(k, ZERO, count, (index, *rest.body), main.span, is_exact=True)
        return None

    def _roll_alone(self, loop: Statement) -> For | None:
        if not _is_straight(loop):
            return None
        assert isinstance(loop, For)
        effects = Counter(_target(each) for each in loop.body if _target(each))
        k = Var(loop.index.name, I32, loop.span)
        for factor in _FACTORS if effects else ():
            if any(count % factor for count in effects.values()):
                continue
            body = self._rescaled(_first_part(loop.body, effects, factor), loop, k, factor)
            if body and self._is_unrolling(loop, body, k, Polynomial(), factor):
                self.has_changed = True
                return For(
                    k, ZERO, self.expression(self._trips(loop) * factor), body, loop.span, is_exact=True
                )
        return None

    def _rescaled(self, body: Block, loop: For, k: Var, factor: int) -> Block | None:
        """Return part of a body with an index that counts its copies, if only subscripts need the old one."""

        def rescale(subscript: Expr) -> Expr:
            rest, stride = self.polynomial(subscript).split(loop.index)
            if stride.divisor % factor:
                return subscript
            first = rest + stride * self.polynomial(loop.low)
            return self.expression(first + stride.divide(factor)[0] * Polynomial.of(k))

        changed: list[Statement] = []
        for each in body:
            if isinstance(each, Store):
                each = evolve(each, subscripts=tuple(map(rescale, each.subscripts)))
            elif isinstance(each, Set) and isinstance(load := each.value, Load):
                each = evolve(each, value=evolve(load, subscripts=tuple(map(rescale, load.subscripts))))
            changed.append(each)
        return None if loop.index in reads(changed) else tuple(changed)

    def _is_unrolling(self, loop: For, body: Block, index: Var, start: Polynomial, factor: int) -> bool:
        """Return whether an iteration does what `factor` runs of a body do, counting from `start`."""
        symbols = _Symbols(self)
        unrolled, rolled = _Run(symbols), _Run(symbols)
        unrolled.execute(loop.body, {})
        first = start + (Polynomial.of(loop.index) - self.polynomial(loop.low)) * factor
        for copy in range(factor):
            rolled.execute(body, {index: symbols.of(self.expression(first + copy), {})})
        return unrolled.stores == rolled.stores and unrolled.variables == rolled.variables


class _Symbols:
    """Numbers values, so that two get the same symbol if they are equal as polynomials of equal parts."""

    def __init__(self, outer: Builder) -> None:
        self._definitions = outer.definitions
        self.algebra = Builder(outer.span)
        self._known: dict[Hashable, Var] = {}
        self._outer: dict[Var, Expr] = {}

    def of(self, value: Expr, values: dict[Var, Expr]) -> Expr:
        if isinstance(value, Var):
            if value in values or value not in self._definitions:
                return values.get(value, value)
            if value not in self._outer:
                self._outer[value] = self.of(self._definitions[value], {})
            return self._outer[value]
        if not isinstance(value, Op):
            return value
        applied = evolve(value, args=tuple(self.of(arg, values) for arg in value.args))
        is_linear = value.name in ("+", "-", "*") or (value.name == "<<" and isinstance(value.args[1], Const))
        if is_linear and not value.type.is_float:
            return self.algebra.canonical(applied)
        return self.named(applied, value)

    def named(self, key: Hashable, like: Expr) -> Var:
        return self._known.setdefault(key, Var("", like.type, self.algebra.span))


class _Run:
    """The effects of straight code on symbols."""

    def __init__(self, symbols: _Symbols) -> None:
        self._symbols = symbols
        self.variables: dict[Var, Expr] = {}
        self.stores: defaultdict[Array, list[tuple[tuple[Expr, ...], Expr]]] = defaultdict(list)

    def execute(self, body: Block, values: dict[Var, Expr]) -> None:
        symbols = self._symbols
        values |= self.variables
        for each in body:
            if isinstance(each, Store):
                subscripts = tuple(symbols.of(subscript, values) for subscript in each.subscripts)
                self.stores[each.array].append((subscripts, symbols.of(each.value, values)))
            elif isinstance(each, Set):
                value = each.value
                values[each.variable] = (
                    self._load(value, values) if isinstance(value, Load) else symbols.of(value, values)
                )
                if each.variable.mutable:
                    self.variables[each.variable] = values[each.variable]

    def _load(self, load: Load, values: dict[Var, Expr]) -> Expr:
        subscripts = tuple(self._symbols.of(subscript, values) for subscript in load.subscripts)
        earlier = self.stores.get(load.array, [])
        relevant = tuple(store for store in earlier if not self._are_apart(store[0], subscripts))
        return self._symbols.named((load.array, subscripts, relevant), load)

    def _are_apart(self, first: tuple[Expr, ...], second: tuple[Expr, ...]) -> bool:
        polynomial = self._symbols.algebra.polynomial
        return any((polynomial(a) - polynomial(b)).constant for a, b in zip(first, second, strict=True))


def _is_straight(loop: Statement) -> bool:
    return isinstance(loop, For) and all(isinstance(each, Set | Store) for each in loop.body)


def _loop_before(block: list[Statement]) -> int | None:
    """Return the position of the last loop, if all that follows it could as well come before."""
    for position in reversed(range(len(block))):
        each = block[position]
        if _is_straight(each):
            return position
        if not isinstance(each, Set) or each.variable.mutable or not is_total(each.value):
            return None
        if any(variable.mutable for variable in variables_in(each.value)):
            return None
    return None


def _target(statement: Statement) -> Array | Var | None:
    """Return what a statement of straight code changes, if that outlasts the iteration."""
    if isinstance(statement, Set):
        return statement.variable if statement.variable.mutable else None
    return statement.array if isinstance(statement, Store) else None


def _first_part(body: Block, effects: Counter[Array | Var | None], factor: int) -> Block:
    """Return the first of `factor` shares of a body's effects, with what they need."""
    remaining = Counter(effects)
    needed: set[Var] = set()
    kept: list[Statement] = []
    for each in reversed(body):
        target = _target(each)
        remaining[target] -= 1
        if target and remaining[target] >= effects[target] // factor:
            continue
        if target or (isinstance(each, Set) and each.variable in needed):
            needed.update(reads([each]))
            kept.append(each)
    return tuple(reversed(kept))


def _rejoined(build: Builder, count: Polynomial) -> Polynomial:
    """Simplify a sum such as `4 * (n >> 2) + (n & 3)`."""
    for atom in count.atoms:
        for whole, quotient, divisor in _divisions(build, atom):
            simpler = count.replace({atom: build.polynomial(whole) - build.polynomial(quotient) * divisor})
            if len(simpler.terms) < len(count.terms):
                return simpler
    return count


def _divisions(build: Builder, remainder: Expr) -> Iterator[tuple[Expr, Expr, int]]:
    """Yield the dividend, the quotient and the divisor of each division that leaves this remainder."""
    if not isinstance(remainder, Op) or len(remainder.args) != 2:
        return
    whole, constant = remainder.args[0], integer_of(remainder.args[1])
    if remainder.name == "&" and constant and constant > 0 and constant & (constant + 1) == 0:
        for shift in (">>>", ">>"):
            yield whole, build.op(shift, whole, Const(constant.bit_length())), constant + 1
    elif remainder.name in ("%", "umod") and constant:
        yield whole, build.op("/" if remainder.name == "%" else "udiv", whole, Const(constant)), constant
        if constant.bit_count() == 1 and build.limits(whole)[0] >= 0:
            yield whole, build.op(">>>", whole, Const(constant.bit_length() - 1)), constant
