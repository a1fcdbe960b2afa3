"""Values as polynomials in loop indices and other values, so that a subscript has a stride in each loop.

Sums, differences, products and constant left shifts are expanded; anything else is a variable of the
polynomial. A carried value that gains the same amount every iteration (a basic induction variable) is written
in terms of its loop's index. All arithmetic is modulo 2**32, like the values themselves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property, reduce

from attrs import frozen

from lang.middle.algebra import ZERO, constant_int
from lang.middle.analysis.ranges import Ranges, value_ranges
from lang.middle.builder import IRBuilder
from lang.middle.ir import Body, Carried, Const, Kernel, Loop, Op, Operand, Place, Value, results
from lang.middle.opcodes import wrap

Monomial = tuple[Value, ...]  # a product, oldest value first; empty for the constant term
MOST_TERMS, MOST_FACTORS = 24, 5  # past these a value is left unexpanded


@frozen(cache_hash=True)
class Polynomial:
    """Equal polynomials compare and hash equal. Make one with `Polynomial.of` and the operators."""

    terms: tuple[tuple[Monomial, int], ...] = ()

    @staticmethod
    def of(leaf: Operand | int) -> Polynomial:
        if isinstance(leaf, Value):
            return Polynomial((((leaf,), 1),))
        return Polynomial.sum([((), leaf if isinstance(leaf, int) else int(leaf.value))])

    @staticmethod
    def sum(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
        total: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            total[monomial] = wrap(total.get(monomial, 0) + coefficient)
        kept = (term for term in total.items() if term[1])
        return Polynomial(tuple(sorted(kept, key=lambda term: [value.serial for value in term[0]])))

    def __add__(self, other: Polynomial | int) -> Polynomial:
        return Polynomial.sum(self.terms + (other.terms if isinstance(other, Polynomial) else (((), other),)))

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + other * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            return Polynomial.sum((monomial, c * other) for monomial, c in self.terms)
        return Polynomial.sum(
            (tuple(sorted(left + right, key=lambda value: value.serial)), a * b)
            for left, a in self.terms
            for right, b in other.terms
        )

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms[0][1] if self.terms and not self.terms[0][0] else 0

    @property
    def symbolic(self) -> Polynomial:
        """All but the constant term."""
        return Polynomial(self.terms[1:]) if self.offset else self

    @property
    def constant(self) -> int | None:
        return None if self.terms and self.terms[-1][0] else self.offset

    @property
    def variables(self) -> list[Value]:
        return list(dict.fromkeys(value for monomial, _ in self.terms for value in monomial))

    def split(self, variable: Value) -> tuple[Polynomial, Polynomial]:
        """`rest` and `factor` such that this is `rest + factor * variable`, and `rest` lacks the variable."""
        rest = Polynomial(tuple(term for term in self.terms if variable not in term[0]))
        return rest, Polynomial.sum(
            (monomial[:at] + monomial[at + 1 :], coefficient)
            for monomial, coefficient in self.terms
            if variable in monomial
            for at in [monomial.index(variable)]
        )

    def zeros(self, ranges: Ranges) -> int:
        """How many low bits are sure to be zero."""
        terms = (
            ranges(Const(c)).zeros + sum(ranges(v).zeros for v in monomial) for monomial, c in self.terms
        )
        return min([32, *terms])

    def build(self, build: IRBuilder, new: Callable[[Operand], Operand] = lambda operand: operand) -> Operand:
        """Code for the value, ordered so that each part is computed in the outermost loop that can."""
        products = [(sorted(map(new, monomial), key=build.depth), c) for monomial, c in self.symbolic.terms]
        total: Operand = ZERO
        for factors, c in sorted(products, key=lambda term: (build.depth(term[0][-1]), term[1] < 0)):
            start: Operand = Const(wrap(abs(c)))
            product = reduce(lambda a, b: build.op("mul", a, b), factors, start)
            total = build.op("add" if c > 0 else "sub", total, product)
        return build.op("add", total, Const(self.offset))


class AffineAnalysis:
    """Call it with one of the kernel's operands to get its polynomial, which is worked out on demand."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.definitions: dict[Value, Op] = {}
        self.nests: dict[Value, tuple[Loop, ...]] = {}  # the loops around each definition, outermost first
        self._carried: dict[Value, Carried] = {}
        self._known: dict[Value, Polynomial] = {}
        self._survey(kernel.body, ())

    @cached_property
    def ranges(self) -> Ranges:
        return value_ranges(self.kernel)

    def __call__(self, operand: Operand) -> Polynomial:
        if isinstance(operand, Const):
            return Polynomial.of(operand)
        pending = [operand]  # a stack of our own, since a chain of sums can be thousands long
        while operand not in self._known:
            value = pending[-1]
            missing = [
                arg for arg in self._inputs(value) if isinstance(arg, Value) and arg not in self._known
            ]
            if missing:
                pending += missing
            elif pending.pop() not in self._known:
                self._known[value] = self._expanded(value)
        return self._known[operand]

    def address(self, place: Place) -> Polynomial:
        """The element's position in its array, counted in elements."""
        position = Polynomial()
        for subscript, size in zip(place.subscripts, place.sizes, strict=True):
            position = position * self(size) + self(subscript)
        return position

    def varies(self, operand: Operand, loop: Loop) -> bool:
        """Whether the loop, or something inside it, defines the operand."""
        return isinstance(operand, Value) and loop in self.nests.get(operand, ())

    def invariant(self, polynomial: Polynomial, loop: Loop) -> bool:
        return not any(self.varies(value, loop) for value in polynomial.variables)

    def linear(self, polynomial: Polynomial, loop: Loop) -> tuple[Polynomial, Polynomial] | None:
        """The invariant `start` and `stride` that make it `start + stride * loop.index`, if any do."""
        start, stride = polynomial.split(loop.index)
        return (start, stride) if self.invariant(start, loop) and self.invariant(stride, loop) else None

    def steps(self, carried: Carried) -> list[tuple[Operand, int]] | None:
        """For an induction, the invariants that each iteration adds (1) or takes away (-1)."""
        loop, at, steps = self.nests[carried.value][-1], carried.next, []
        while at != carried.value:
            op = self.definitions.get(at) if isinstance(at, Value) else None
            if op is None or op.opcode not in ("add", "sub"):
                return None
            at, step = op.args[::-1] if op.opcode == "add" and self.varies(op.args[1], loop) else op.args
            if self.varies(step, loop):
                return None
            steps.append((step, 1 if op.opcode == "add" else -1))
        return steps

    def _survey(self, body: Body, nest: tuple[Loop, ...]) -> None:
        for node in body:
            self.nests.update((result, nest) for result in results(node))
            if isinstance(node, Op):
                self.definitions[node.result] = node
            elif isinstance(node, Loop):
                inner = self.nests[node.index] = (*nest, node)
                for carried in node.carried:
                    self.nests[carried.value] = inner
                    self._carried[carried.value] = carried
                self._survey(node.body, inner)

    def _inputs(self, value: Value) -> tuple[Operand, ...]:
        """The operands that the value is expanded into, if any."""
        if op := self.definitions.get(value):
            by_constant = op.opcode == "shl" and isinstance(op.args[1], Const)
            return op.args if by_constant or op.opcode in _ARITHMETIC else ()
        carried = self._carried.get(value)
        steps = carried and self.steps(carried)
        return (carried.init, *(step for step, _ in steps)) if carried and steps else ()

    def _expanded(self, value: Value) -> Polynomial:
        inputs = [self(operand) for operand in self._inputs(value)]
        if not inputs:
            return Polynomial.of(value)
        op = self.definitions.get(value)
        if op is None:
            steps = self.steps(self._carried[value]) or ()
            step = sum((self(operand) * sign for operand, sign in steps), Polynomial())
            found = inputs[0] + step * Polynomial.of(self.nests[value][-1].index)
        elif op.opcode == "shl":
            found = inputs[0] * (1 << ((constant_int(op.args[1]) or 0) & 31))
        else:
            found = _ARITHMETIC[op.opcode](*inputs)
        small = len(found.terms) <= MOST_TERMS and all(len(m) <= MOST_FACTORS for m, _ in found.terms)
        return found if small else Polynomial.of(value)


_ARITHMETIC: dict[str, Callable[..., Polynomial]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "neg": lambda a: a * -1,
    "not": lambda a: a * -1 - 1,
    "copy": lambda a: a,
}
