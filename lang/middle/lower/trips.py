"""How many times `for i in low..high step s` runs, exactly, wherever in `i32` the bounds lie."""

from __future__ import annotations

from lang.limits import MAX_ELEMENTS
from lang.middle.algebra import ONE, ZERO, integer
from lang.middle.ir import Const, Operand
from lang.middle.lower.bounds import Extent
from lang.middle.lower.emitter import Emitter
from lang.middle.opcodes import INT_MAX, wrap


def trips(build: Emitter, low: Operand, high: Operand, step: int) -> tuple[Operand, Extent | None]:
    """The count, which is zero or less for an empty range, and a bound on the index if the count hides it."""
    if step < 0:
        low, high, step = high, low, -step
    first, last = integer(low), integer(high)
    if first is not None and last is not None:
        return Const(min(len(range(first, last, step)), INT_MAX)), None
    bounds = build.bounds
    moderate = bounds.moderate(low) and bounds.moderate(high) and step <= MAX_ELEMENTS
    extent = (
        Extent(bounds.form(high).plus(bounds.form(low), -1).plus(-1), step)
        if moderate or first == 0
        else None
    )
    distance = bounds.distance(high, low)
    if moderate and distance is not None:
        return Const(len(range(0, distance, step))), None
    if moderate or (first == 0 and step == 1):
        return _quotient(build, build.op("add", build.op("sub", high, low), Const(step - 1)), step), extent
    if step == 1:
        return build.op("sub", build.op("max", high, low), low), extent
    gap = build.op("sub", build.op("sub", high, low), ONE)
    whole = _unsigned_quotient(build, gap, step, build.ranges(low).low >= 0)
    return build.op("select", build.op("gt", high, low), build.op("add", whole, ONE), ZERO), extent


def _quotient(build: Emitter, value: Operand, step: int) -> Operand:
    """Rounds a negative value either way."""
    if step.bit_count() == 1:
        return build.op("sar", value, Const(step.bit_length() - 1))
    return build.op("div", value, Const(step))


def _unsigned_quotient(build: Emitter, value: Operand, step: int, small: bool) -> Operand:
    if step.bit_count() == 1:
        return build.op("shr", value, Const(step.bit_length() - 1))
    if small:
        return build.op("div", value, Const(step))
    # Halving brings the value within signed division's reach, and leaves the quotient at most one short.
    estimate = build.op("shl", build.op("div", build.op("shr", value, ONE), Const(step)), ONE)
    rest = build.op("sub", value, build.op("mul", estimate, Const(step)))
    return build.op("add", estimate, build.op("ult", Const(wrap(step - 1)), rest))
