"""What is known of each integer value: an interval, and how many of its low bits are zero.

This is interval analysis with widening (Cousot and Cousot, 1977). A range holds for every evaluation,
speculated ones included, so an operation that may wrap gets the whole of `i32`.
"""

from __future__ import annotations

from collections.abc import Callable

from attrs import frozen

from lang.middle.ir import Body, Const, Kernel, Load, Loop, Node, Op, Operand, Value
from lang.middle.opcodes import INT_MAX, INT_MIN, OPCODES
from lang.signature import Element
from lang.types import I32


@frozen
class Range:
    low: int = INT_MIN
    high: int = INT_MAX
    zeros: int = 0  # the value is a multiple of 2 ** zeros

    def within(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high

    def fits(self, element: Element) -> bool:
        return self.within(*element.limits)

    @property
    def boolean(self) -> bool:
        return self.within(0, 1)

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def __or__(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high), min(self.zeros, other.zeros))


ANY = Range()
BOOLEAN = Range(0, 1)
CONVERSIONS = {element.value: element for element in (Element.I8, Element.U8, Element.I16, Element.U16)}
SATURATIONS = {"sat8": Element.I8, "sat16": Element.I16}


def exactly(value: int) -> Range:
    return Range(value, value, (value & -value).bit_length() - 1 if value else 32)


class Ranges:
    """Call it with an operand to get its range. A value that it has not met may be anything."""

    def __init__(self) -> None:
        self.known: dict[Value, Range] = {}

    def __call__(self, operand: Operand) -> Range:
        if isinstance(operand, Const):
            return exactly(operand.value) if isinstance(operand.value, int) else ANY
        return self.known.get(operand, ANY)

    def of_op(self, opcode: str, args: tuple[Operand, ...]) -> Range:
        if opcode in _TRANSFER:
            return _TRANSFER[opcode](*map(self, args))
        return BOOLEAN if OPCODES[opcode].is_comparison else ANY

    def most(self, loop: Loop) -> int:
        """The greatest number of iterations that the loop can run."""
        return max(
            0, min(self(loop.count).high, INT_MAX if loop.info.max_trips is None else loop.info.max_trips)
        )

    def define(self, node: Node) -> None:
        """Learn a node's results from its operands. A loop's body must have been learnt already."""
        if isinstance(node, Op) and node.result.type is I32:
            self.known[node.result] = self.of_op(node.opcode, node.args)
        elif isinstance(node, Load) and node.result.type is I32:
            array = node.place.array
            entries = (int(min(array.data)), int(max(array.data))) if array.data else array.element.limits
            self.known[node.result] = Range(*entries) if node.guard is None else Range(*entries) | exactly(0)
        elif isinstance(node, Loop):
            for carried in node.carried:
                self.known[carried.result] = self(carried.init) | self(carried.next)

    def learn(self, body: Body) -> None:
        for node in body:
            if isinstance(node, Loop):
                self._settle(node)
            self.define(node)

    def _settle(self, loop: Loop) -> None:
        """Widen each carried value until its range holds its next value too."""
        self.known[loop.index] = Range(0, max(0, self.most(loop) - 1))
        for carried in loop.carried:
            start = self(carried.init)
            # Starting from the last visit's answer keeps a nest's cost from multiplying with its depth.
            self.known[carried.value] = self.known.get(carried.value, start) | start
        for attempt in range(_ROUNDS + 1):
            self.learn(loop.body)
            settled = True
            for carried in loop.carried:
                before = self(carried.value)
                after = before | self(carried.next)
                if after != before:
                    self.known[carried.value] = _widened(after)
                    settled = False
            if settled:
                return
            if attempt == _ROUNDS - 1:
                self.known.update((carried.value, ANY) for carried in loop.carried)


def value_ranges(kernel: Kernel) -> Ranges:
    ranges = Ranges()
    sizes = {size for parameter in kernel.signature.parameters for size in parameter.sizes}
    ranges.known.update((value, Range(0)) for name, value in kernel.scalars.items() if name in sizes)
    ranges.learn(kernel.body)
    return ranges


_ROUNDS = 6
_THRESHOLDS = ((0, 1), *(e.limits for e in CONVERSIONS.values()), (0, INT_MAX), (-(2**24), 2**24))


def _widened(grown: Range) -> Range:
    limits = next((limits for limits in _THRESHOLDS if grown.within(*limits)), (INT_MIN, INT_MAX))
    return Range(*limits, grown.zeros)


def _hull(*ends: int, zeros: int = 0) -> Range:
    low, high = min(ends), max(ends)
    if low < INT_MIN or high > INT_MAX:
        low, high = INT_MIN, INT_MAX
    return Range(low, high, min(zeros, 32))


def _clamped(low: int, high: int, element: Element = Element.I32) -> Range:
    least, greatest = element.limits
    return Range(min(max(low, least), greatest), min(max(high, least), greatest))


def _products(a: Range, b: Range) -> list[int]:
    return [x * y for x in (a.low, a.high) for y in (b.low, b.high)]


def _counts(count: Range) -> tuple[int, int]:
    return (count.low, count.high) if count.within(0, 31) else (0, 31)


def _shift_left(a: Range, count: Range) -> Range:
    counts = _counts(count)
    return _hull(*(x << k for x in (a.low, a.high) for k in counts), zeros=a.zeros + counts[0])


def _shift_right(a: Range, count: Range) -> Range:
    counts = _counts(count)
    return _hull(*(x >> k for x in (a.low, a.high) for k in counts), zeros=max(0, a.zeros - counts[1]))


def _shift_right_unsigned(a: Range, count: Range) -> Range:
    return _shift_right(a, count) if a.low >= 0 else _hull(0, 0xFFFFFFFF >> _counts(count)[0])


def _bitwise(a: Range, b: Range) -> Range:
    width = max(a.high, b.high, ~a.low, ~b.low, 0).bit_length()
    return Range(0 if min(a.low, b.low) >= 0 else -(1 << width), (1 << width) - 1, min(a.zeros, b.zeros))


def _and(a: Range, b: Range) -> Range:
    ceilings = [side.high for side in (a, b) if side.low >= 0]
    either = Range(0, min(ceilings)) if ceilings else _bitwise(a, b)
    return Range(either.low, either.high, max(a.zeros, b.zeros))


def _divide(a: Range, b: Range) -> Range:
    if b.low > 0:
        return Range(-(-min(a.low, 0) // b.low), max(a.high, 0) // b.low)
    return _hull(-a.magnitude, a.magnitude)


def _remainder(a: Range, b: Range) -> Range:
    limit = max(0, b.magnitude - 1)
    return Range(max(min(a.low, 0), -limit), min(max(a.high, 0), limit))


def _less(a: Range, b: Range, margin: int) -> Range:
    """Whether a + margin <= b."""
    return exactly(1) if a.high + margin <= b.low else exactly(0) if a.low + margin > b.high else BOOLEAN


def _apart(a: Range, b: Range) -> bool:
    return a.high < b.low or b.high < a.low


def _narrowed(a: Range, element: Element) -> Range:
    return a if a.fits(element) else Range(*element.limits, a.zeros)


def _qmul(a: Range, b: Range) -> Range:
    products = _products(_narrowed(a, Element.I16), _narrowed(b, Element.I16))
    return _clamped(2 * min(products), 2 * max(products))


_TRANSFER: dict[str, Callable[..., Range]] = {
    "copy": lambda a: a,
    "select": lambda _, a, b: a | b,
    "add": lambda a, b: _hull(a.low + b.low, a.high + b.high, zeros=min(a.zeros, b.zeros)),
    "sub": lambda a, b: _hull(a.low - b.high, a.high - b.low, zeros=min(a.zeros, b.zeros)),
    "mul": lambda a, b: _hull(*_products(a, b), zeros=a.zeros + b.zeros),
    "div": _divide,
    "rem": _remainder,
    "and": _and,
    "or": _bitwise,
    "xor": _bitwise,
    "shl": _shift_left,
    "sar": _shift_right,
    "shr": _shift_right_unsigned,
    "neg": lambda a: _hull(-a.high, -a.low, zeros=a.zeros),
    "not": lambda a: Range(~a.high, ~a.low),
    "abs": lambda a: _hull(0, a.magnitude, zeros=a.zeros),
    "min": lambda a, b: Range(min(a.low, b.low), min(a.high, b.high), min(a.zeros, b.zeros)),
    "max": lambda a, b: Range(max(a.low, b.low), max(a.high, b.high), min(a.zeros, b.zeros)),
    "eq": lambda a, b: exactly(0) if _apart(a, b) else BOOLEAN,
    "ne": lambda a, b: exactly(1) if _apart(a, b) else BOOLEAN,
    "lt": lambda a, b: _less(a, b, 1),
    "le": lambda a, b: _less(a, b, 0),
    "gt": lambda a, b: _less(b, a, 1),
    "ge": lambda a, b: _less(b, a, 0),
    **{name: lambda a, to=element: _narrowed(a, to) for name, element in CONVERSIONS.items()},
    **{name: lambda a, to=element: _clamped(a.low, a.high, to) for name, element in SATURATIONS.items()},
    "sadd": lambda a, b: _clamped(a.low + b.low, a.high + b.high),
    "ssub": lambda a, b: _clamped(a.low - b.high, a.high - b.low),
    "qmul": _qmul,
    "mulhi": lambda a, b: _hull(*(product >> 32 for product in _products(a, b))),
    "clz": lambda _: Range(0, 32),
    "popcount": lambda _: Range(0, 32),
}
