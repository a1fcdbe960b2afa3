"""Finds the accesses of an innermost loop that go round and round a buffer.

An index does so if it stays from 0 to a length, and gains a constant in each iteration modulo that length. A
mask, a remainder and a test for the end all leave a number's residue as it is. So the step is found by
writing the index as a polynomial with every such wrap taken out.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from attrs import frozen

from lang.middle.algebra import INVERSE, constant_int
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.analysis.dependence import MemoryAccess
from lang.middle.ir import Carried, Loop, Op, Operand, Value
from lang.types import I32

_MAX_STEP = 1 << 16  # elements; an index within a buffer cannot overflow by gaining this


@frozen
class CircularIndex:
    """An access at the element `start + scale * index`, where `index` gains `step` modulo `length`."""

    index: Value
    start: Polynomial
    scale: int
    length: Polynomial
    step: int
    slice: tuple[Op, ...]  # the loop's operations that compute the index, in order
    variable: Carried | None  # the loop's variable, if that is the index itself
    ends_in_buffer: bool  # that variable is within the buffer even after the last iteration


def circular_indices(loop: Loop, affine: AffineAnalysis) -> dict[MemoryAccess, CircularIndex]:
    """Return the index of each access that is made in every iteration and goes round a buffer."""
    accesses = [node for node in loop.body if isinstance(node, MemoryAccess) and node.guard is None]
    finder = _Finder(loop, affine, accesses)
    return {access: found for access in accesses if (found := finder.circular_index(access))}


class _Finder:
    def __init__(self, loop: Loop, affine: AffineAnalysis, accesses: Sequence[MemoryAccess]) -> None:
        self._loop, self._affine = loop, affine
        self._carried = {carried.value: carried for carried in loop.carried}
        # A subscript is within its size, or the kernel is wrong.
        self._sizes: dict[Operand, Polynomial] = {}
        for place in (access.place for access in accesses if not access.place.run):
            for dimension, subscript in enumerate(place.subscripts):
                if dimension or not place.array.is_open:
                    self._sizes[subscript] = affine(place.sizes[dimension])
        self._subscripts = dict(self._sizes)

    def circular_index(self, access: MemoryAccess) -> CircularIndex | None:
        position = self._affine.address(access.place)
        varying = [value for value in position.variables if self._affine.varies(value, self._loop)]
        if access.place.run or len(varying) != 1 or varying[0] is self._loop.index:
            return None
        (index,) = varying
        start, factor = position.split(index)
        length = self._length(index)
        if length is None or (factor.constant or 0) <= 0 or not self._affine.invariant(length, self._loop):
            return None
        self._sizes = dict(self._subscripts)
        self._sizes |= dict.fromkeys(self._variables_behind(index, length), length)
        step = self._step(index, length)
        operations = self._slice(index)
        if not step or operations is None:
            return None
        variable = self._carried.get(index)
        ends_in_buffer = variable is not None and self._stays_in_buffer(variable.next, length)
        return CircularIndex(index, start, factor.offset, length, step, operations, variable, ends_in_buffer)

    def _stays_in_buffer(self, operand: Operand, length: Polynomial) -> bool:
        """Return whether a variable's next value is within the buffer, even if no access vouches for it."""
        if self._affine.ranges(operand).within(0, (length.constant or 0) - 1):
            return True
        op = self._definition(operand)
        if op is None or op.opcode not in ("rem", "urem", "select"):
            return False
        if op.opcode != "select":
            dividend = self._affine(op.args[0])
            is_forwards = self._is_in_buffer(dividend.symbolic, length) and 0 <= dividend.offset <= _MAX_STEP
            is_backwards = self._is_in_buffer(dividend - length + 1, length)
            return self._affine(op.args[1]) == length and (is_forwards or is_backwards)
        test, chosen, otherwise = op.args
        for holds, sides in ((True, (chosen, otherwise)), (False, (otherwise, chosen))):
            wrapped, plain = map(self._affine, sides)
            for step, outside, inside in ((1, length, Polynomial()), (-1, Polynomial.of(-1), length - 1)):
                lands_inside = wrapped == inside or wrapped - plain == inside - outside
                is_stepped = self._is_in_buffer(plain - step, length)
                if lands_inside and is_stepped and self._tests_for(test, holds, plain, outside, step):
                    return True
        return False

    def _variables_behind(self, index: Value, length: Polynomial) -> list[Value]:
        """Return the variables that count as within the buffer, as far as this index's step is concerned.

        Their first value may be anything. But the next is a subscript, and is made from the index alone.
        """
        found = []
        for carried in self._loop.carried:
            if self._subscripts.get(carried.next) == length:
                following = self._residue(self._affine(carried.next), length, keep=index)
                if following.variables == [index]:
                    found.append(carried.value)
        return found

    def _definition(self, operand: Operand) -> Op | None:
        is_own = isinstance(operand, Value) and self._affine.varies(operand, self._loop)
        return self._affine.definitions.get(operand) if is_own and isinstance(operand, Value) else None

    def _length(self, index: Value) -> Polynomial | None:
        """Return a length that the index is sure to stay below, and at which it may wrap."""
        op = self._definition(index)
        if op and (modulus := _mask_modulus(op)):
            return Polynomial.of(modulus)
        if op and op.opcode in ("rem", "urem") and (constant_int(op.args[1]) or 0) > 0:
            is_natural = index in self._subscripts or self._affine.ranges(index).low >= 0
            return self._affine(op.args[1]) if is_natural else None
        known = self._affine.ranges(index)
        if index in self._carried and known.low >= 0:
            following = self._carried[index].next
            wrap = self._definition(following)
            if wrap and (modulus := _mask_modulus(wrap)) and index not in self._subscripts:
                return Polynomial.of(modulus) if known.high < modulus else None
        return self._subscripts.get(index)

    def _step(self, index: Value, length: Polynomial) -> int | None:
        """Return what the index gains in an iteration, as the number nearest to zero."""
        residue = self._residue(Polynomial.of(index), length)
        gain = Polynomial()
        for value in residue.variables:
            if not self._affine.varies(value, self._loop):
                continue
            own = Polynomial.of(1)
            if value in self._carried:
                own = self._residue(self._affine(self._carried[value].next), length) - Polynomial.of(value)
            elif value is not self._loop.index:
                return None
            gain += residue.split(value)[1] * own
        step = _reduce(gain, length)
        # A length that is known only at run time may be 1, and no mode wraps twice.
        return step if length.constant is not None or step in (1, -1) else None

    def _residue(self, polynomial: Polynomial, length: Polynomial, keep: Value | None = None) -> Polynomial:
        """Return the polynomial with every wrap at this length taken out, but for the value to `keep`."""
        while True:
            for value in polynomial.variables:
                op = self._definition(value)
                unwrapped = self._unwrapped(op, length) if op and value is not keep else None
                if unwrapped:
                    rest, factor = polynomial.split(value)
                    if factor.constant is not None:
                        polynomial = rest + factor * unwrapped
                        break
            else:
                return polynomial

    def _unwrapped(self, op: Op, length: Polynomial) -> Polynomial | None:
        """Return what an operation wraps, if it changes that only by a multiple of the length."""
        if modulus := _mask_modulus(op):
            return self._affine(op.args[0]) if modulus == length.constant else None
        if op.opcode in ("rem", "urem") and self._affine(op.args[1]) == length:
            return self._affine(op.args[0]) if self._keeps_residue(op, length) else None
        if op.opcode == "select":
            test, chosen, otherwise = op.args
            for holds, sides in ((True, (chosen, otherwise)), (False, (otherwise, chosen))):
                wrapped, plain = map(self._affine, sides)
                if self._is_near_buffer(plain, length) and self._wraps(test, holds, wrapped, plain, length):
                    return plain
        return None

    def _wraps(
        self, test: Operand, holds: bool, wrapped: Polynomial, plain: Polynomial, length: Polynomial
    ) -> bool:
        """Return whether `wrapped` has the residue of `plain`, where the test comes out in this way."""
        if _reduce(wrapped - plain, length) == 0:
            return True
        for step, outside in ((1, length), (-1, Polynomial.of(-1))):
            is_reset = self._is_in_buffer(plain - step, length) and _reduce(wrapped - outside, length) == 0
            if is_reset and self._tests_for(test, holds, plain, outside, step):
                return True
        return False

    def _tests_for(
        self, test: Operand, holds: bool, stepped: Polynomial, outside: Polynomial, step: int
    ) -> bool:
        """Return whether a test asks if an index that has just stepped by one has reached `outside`."""
        op = self._definition(test)
        if op and op.opcode in INVERSE and op.args[0].type is I32:
            opcode = op.opcode if holds else INVERSE[op.opcode]
            left, right = map(self._affine, op.args)
        else:
            opcode, left, right = "ne" if holds else "eq", self._affine(test), Polynomial()
        excess = (stepped - outside) * step  # it is never above 0
        if opcode in ("eq", "ne"):
            return opcode == "eq" and excess in (left - right, right - left)
        if opcode in ("lt", "le"):
            left, right = right, left
        # Neither side may overflow, or their order would not be that of the polynomials.
        offsets = [(side - stepped).constant for side in (left, right)]
        is_exact = any(offset is not None and abs(offset) <= _MAX_STEP for offset in offsets)
        return is_exact and excess == left - right - (1 if opcode in ("lt", "gt") else 0)

    def _is_in_buffer(self, polynomial: Polynomial, length: Polynomial) -> bool:
        for value in polynomial.variables:
            if polynomial == Polynomial.of(value):
                return self._sizes.get(value) == length or self._affine.ranges(value).within(
                    0, (length.constant or 0) - 1
                )
        return False

    def _is_near_buffer(self, polynomial: Polynomial, length: Polynomial) -> bool:
        """Return whether a number is an index of the buffer, give or take too little to overflow."""
        for value in polynomial.variables:
            rest = polynomial - Polynomial.of(value)
            if self._is_in_buffer(Polynomial.of(value), length):
                for turns in (0, 1, -1):
                    constant = (rest + length * turns).constant
                    if constant is not None and abs(constant) <= _MAX_STEP:
                        return True
        return False

    def _keeps_residue(self, remainder: Op, length: Polynomial) -> bool:
        """Return whether a dividend is safe from overflow, which would change its residue."""
        dividend, known = self._affine(remainder.args[0]), self._affine.ranges(remainder.args[0])
        if remainder.opcode == "urem":
            return known.low >= 0 or (
                self._is_in_buffer(dividend.symbolic, length) and 0 <= dividend.offset <= _MAX_STEP
            )
        if known.low > I32.min or known.high < I32.max or self._is_near_buffer(dividend, length):
            return True
        # If the subscripts take every dividend in turn, an overflow makes one the least word. Its remainder
        # is negative, and so no subscript, unless the length divides it and the overflow does no harm.
        linear = self._affine.linear(dividend, self._loop)
        stride = abs(linear[1].constant or 0) if linear else 0
        offsets = set(self._dividend_offsets(dividend, remainder.args[1]))
        is_run = bool(offsets) and max(offsets) - min(offsets) + 1 == len(offsets)
        return is_run and 0 < stride <= len(offsets) and dividend.offset in offsets

    def _dividend_offsets(self, dividend: Polynomial, divisor: Operand) -> Iterable[int]:
        for op in filter(None, map(self._definition, self._subscripts)):
            own = self._affine(op.args[0])
            if op.opcode == "rem" and op.args[1] == divisor and own.symbolic == dividend.symbolic:
                yield own.offset

    def _slice(self, index: Value) -> tuple[Op, ...] | None:
        """Return the operations that compute the index, or None if it depends on a load."""
        needed: set[Operand] = {index}
        found = []
        for node in reversed(self._loop.body):
            if isinstance(node, Op) and node.result in needed:
                found.append(node)
                needed.remove(node.result)
                needed.update(node.args)
        needed -= {self._loop.index, *self._carried}
        if any(self._affine.varies(operand, self._loop) for operand in needed):
            return None
        return tuple(reversed(found))


def _mask_modulus(op: Op) -> int | None:
    """Return the power of two by which an `and` takes a remainder, if it does."""
    mask = constant_int(op.args[-1]) if op.opcode == "and" and op.result.type is I32 else None
    return mask + 1 if mask and 0 < mask < I32.max and mask & (mask + 1) == 0 else None


def _reduce(polynomial: Polynomial, length: Polynomial) -> int | None:
    """Return the constant nearest to zero that has a polynomial's residue, if there is one."""
    if length.constant is not None:
        if polynomial.constant is None or length.constant <= 0:
            return None
        half = (length.constant - 1) // 2
        return (polynomial.constant + half) % length.constant - half
    constants = ((polynomial + length * turns).constant for turns in (0, 1, -1))
    return next((constant for constant in constants if constant is not None), None)
