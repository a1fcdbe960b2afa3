"""Finds the double words that a narrower register can stand in for.

That is so if a value is proven to fit the register, or if nothing reads its bits beyond. The first needs a
bound on each sum, from its terms and its loop's trip count, where plain interval analysis gives up. The
second is the analysis that LLVM calls demanded bits.
"""

from __future__ import annotations

from collections import defaultdict

from isa.meaning_algebra import RING_OPCODES
from lang.middle import ir
from lang.middle.algebra import constant_int
from lang.middle.analysis.ranges import CONVERSIONS, Range, Ranges, value_ranges
from lang.middle.ir import Body, Carried, Kernel, Loop, Op, Operand
from lang.types import I32, I64


def ranges_of_sums(kernel: Kernel) -> Ranges:
    """Return the kernel's ranges, with each `i64` sum bounded by the number of its terms."""
    ranges = Ranges()
    ranges.known.update(value_ranges(kernel).known)
    _bound_sums(kernel.body, ranges)
    return ranges


def _bound_sums(body: Body, ranges: Ranges) -> None:
    for node in body:
        if isinstance(node, Loop):
            earlier = max(0, ranges.max_trips(node) - 1)
            for carried in node.carried:
                gain = _gain(carried, node, ranges) if carried.value.type is I64 else None
                if gain:
                    bound = _after(ranges(carried.init), gain, earlier)
                    known = ranges(carried.value)
                    if bound.within(I64.min, I64.max):
                        ranges.known[carried.value] = Range(
                            max(bound.low, known.low), min(bound.high, known.high)
                        )
            _bound_sums(node.body, ranges)
        ranges.define(node)


def _after(start: Range, gain: Range, times: int) -> Range:
    """Return the range of a sum that has gained something up to this many times."""
    return Range(start.low + times * min(0, gain.low), start.high + times * max(0, gain.high))


def _gain(carried: Carried, loop: Loop, ranges: Ranges) -> Range | None:
    """Return what one iteration adds to a variable, or None if the variable is no sum."""
    gains: dict[Operand, Range] = {carried.value: Range(0, 0)}
    for node in loop.body:
        if isinstance(node, Loop):
            for inner in node.carried:
                if inner.init in gains and (gain := _gain(inner, node, ranges)):
                    gains[inner.result] = _after(gains[inner.init], gain, ranges.max_trips(node))
        elif isinstance(node, Op) and node.opcode in ("add", "sub"):
            total, term = node.args
            if node.opcode == "add" and total not in gains:
                total, term = term, total
            if total in gains:
                low, high, _ = ranges(term)
                if node.opcode == "sub":
                    low, high = -high, -low
                gains[node.result] = Range(gains[total].low + low, gains[total].high + high)
        elif isinstance(node, Op) and node.opcode == "select":
            _, chosen, otherwise = node.args
            if chosen in gains and otherwise in gains:
                gains[node.result] = gains[chosen] | gains[otherwise]
    return gains.get(carried.next)


def demanded_bits(kernel: Kernel) -> dict[Operand, int]:
    """Return how many low bits of each double word can affect a store or the result: a word at least."""
    # For each value, what it is made from, with how many more bits of that it depends on.
    sources: defaultdict[Operand, list[tuple[Operand, int]]] = defaultdict(list)
    pending = [(output, I64.bits) for output in kernel.outputs]
    for node in ir.walk(kernel.body):
        if isinstance(node, Loop):
            for carried in node.carried:
                for value in (carried.value, carried.result):
                    sources[value] += [(carried.init, 0), (carried.next, 0)]
        elif isinstance(node, Op) and node.result.type is I64:
            sources[node.result] += [(arg, _reach(node)) for arg in node.args]
        elif not (isinstance(node, Op) and node.opcode == "low"):
            pending += [(operand, I64.bits) for operand in ir.operands(node)]
    demanded: defaultdict[Operand, int] = defaultdict(lambda: I32.bits)
    pending += [(source, I32.bits + more) for each in sources.values() for source, more in each]
    while pending:
        operand, bits = pending.pop()
        if min(bits, I64.bits) > demanded[operand]:
            demanded[operand] = min(bits, I64.bits)
            pending += [(source, demanded[operand] + more) for source, more in sources.get(operand, ())]
    return demanded


def _reach(op: Op) -> int:
    """Return how far above a bit of an operation's result lie the bits that it depends on."""
    count = constant_int(op.args[-1])
    if op.opcode in ("shl", "sar", "shr") and count is not None:
        return -(count % I64.bits) if op.opcode == "shl" else count % I64.bits
    return 0 if op.opcode in (*RING_OPCODES, *CONVERSIONS, "shl") else I64.bits
