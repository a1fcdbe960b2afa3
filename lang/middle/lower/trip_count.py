"""Computes how many times `for i in low..high step s` runs, wherever in their type the bounds lie.

The span `high - low` needs one bit more than its bounds. Where what is known of them shows that it fits, the
count is a subtraction and a division; only other loops pay for more. A count saturates at the greatest value
of its type, which is the stated limit on the iterations of one loop.
"""

from __future__ import annotations

from lang import typed
from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.ir import Const, Operand
from lang.middle.lower.bounds_checks import IndexExtent
from lang.middle.lower.emitter import Emitter


def trip_count(
    build: Emitter, loop: typed.For, low: Operand, high: Operand
) -> tuple[Operand, IndexExtent | None]:
    """Return the count, which is zero or less for an empty range, and any bound on the index."""
    assert isinstance(loop.step, int)
    step = abs(loop.step)
    bounds = build.bounds
    counter = loop.variable.type.scalar
    if loop.step < 0:
        low, high = high, low
    first, last = constant_int(low), constant_int(high)
    if first is not None and last is not None:
        return Const(min(len(range(first, last, step)), counter.max)), None

    least_low, greatest_low = bounds.limits(low)
    least_high, greatest_high = bounds.limits(high)
    shortest = least_high - greatest_low
    longest = greatest_high - least_low
    distance = bounds.distance(high, low)
    span_fits = shortest >= counter.min and longest <= counter.max
    if span_fits and distance is not None:
        return Const(len(range(0, distance, step))), None
    extent = None
    if span_fits:
        extent = IndexExtent(bounds.exact_form(high).plus(bounds.exact_form(low), -1).plus(-1), step)
    if span_fits and longest + step - 1 <= counter.max:
        return _quotient(build, build.op("add", build.op("sub", high, low), Const(step - 1)), step), extent

    may_saturate = longest > counter.max * step and not _walks_an_array(loop)
    if distance is not None and distance >= 0:
        may_saturate = False  # the range is that long, or else `high` has wrapped and it is empty
    if step == 1 and may_saturate:
        return build.op("ssub", high, low), extent
    if step == 1:
        return build.op("sub", build.op("max", high, low), low), extent
    gap = build.op("sub", build.op("sub", high, low), ONE)
    whole = _unsigned_quotient(build, gap, step, longest <= counter.max)
    count = build.op("sadd" if may_saturate else "add", whole, ONE)
    return build.op("select", build.op("gt", high, low), count, ZERO), extent


def _walks_an_array(loop: typed.For) -> bool:
    """Return whether every iteration subscripts an array by the loop's variable, which bounds the count."""
    if loop.breaks or typed.continues(loop.body):
        return False
    counters = {loop.variable}
    for statement in loop.body:
        match statement:
            case typed.Let(variable, value) if not variable.mutable and _follows(value, counters):
                counters.add(variable)
    pending: list[typed.Node] = list(loop.body)
    while pending:
        node = pending.pop()
        if isinstance(node, typed.View) and any(_follows(index, counters) for index in node.subscripts):
            return True
        always_evaluated = typed.children(node)
        if isinstance(node, typed.For):
            always_evaluated = (node.low, node.high)
        elif isinstance(node, typed.If | typed.While) or (
            isinstance(node, typed.Apply) and node.name in ("?:", "&&", "||")
        ):
            always_evaluated = always_evaluated[:1]
        pending += always_evaluated
    return False


def _follows(index: typed.Expression, counters: set[typed.Variable]) -> bool:
    """Return whether the index is one of the counters, give or take a constant."""
    match index:
        case typed.Read():
            return index.variable in counters
        case typed.Apply("+" | "-", (inner, typed.Constant()) | (typed.Constant(), inner)):
            return _follows(inner, counters)
    return False


def _quotient(build: Emitter, value: Operand, step: int) -> Operand:
    """Divide by the step. A negative value may round either way, since its loop is empty."""
    if step.bit_count() == 1:
        return build.op("sar", value, Const(step.bit_length() - 1))
    return build.op("div", value, Const(step))


def _unsigned_quotient(build: Emitter, value: Operand, step: int, small: bool) -> Operand:
    """Divide an unsigned value by the step. `small` says that its sign bit is clear."""
    if step.bit_count() == 1:
        return build.op("shr", value, Const(step.bit_length() - 1))
    if small:
        return build.op("div", value, Const(step))
    # Halving brings the value within signed division's reach, and leaves the quotient at most one short.
    estimate = build.op("shl", build.op("div", build.op("shr", value, ONE), Const(step)), ONE)
    rest = build.op("sub", value, build.op("mul", estimate, Const(step)))
    return build.op("add", estimate, build.op("ult", Const(value.type.wrap(step - 1)), rest))
