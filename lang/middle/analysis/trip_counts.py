"""Estimates how often loops run, where the count is known only at run time.

Every pass that weighs a loop by its trip count asks this module, so the assumed figures stand together here.
Only the choice among correct programs depends on an estimate.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from attrs import field, frozen

from lang.middle.algebra import constant_int
from lang.middle.analysis.ranges import Ranges
from lang.middle.ir import Body, Const, Kernel, Loop, LoopInfo, Op, Operand, child_loops


@frozen
class AssumedCounts:
    """What stands in for an unknown size or trip count. The figures differ because the questions do."""

    # The tuner's size, by the number of nested loops of unknown length. A lone loop streams through a long
    # array, whereas the sizes of a nest multiply, so each of them is smaller.
    size_by_depth: tuple[int, ...] = (1024, 1024, 48, 32)
    # For ranking loops against each other. An unknown count should outweigh the short constant ones.
    ranking: int = 64
    # For deciding whether a loop repays a barrier. It is large: a user who asks for cores has long loops.
    parallel: int = 256
    # For a rough count of operations. A helper of the prelude, such as division, loops once for each bit.
    rough: int = 32
    # Sizes are round numbers more often than not, so a remainder loop runs only this share of its limit.
    remainder_share: float = 1 / 8
    # A difference such as `n - taps` keeps this share of `n`, although both are given the same size.
    difference_share: float = 1 / 8
    # A shift by an unknown amount is taken to be no longer than this, and not as long as a size.
    longest_shift: int = 5


ASSUMED = AssumedCounts()
_LARGEST_ESTIMATE = 1e9  # keeps a long chain of products finite


@frozen
class TypicalSizes:
    """The values that a kernel's unknowns are taken to have."""

    default: int
    parameters: Mapping[str, float] = field(factory=dict)  # by name, those for which more is known


def guess_sizes(body: Body) -> TypicalSizes:
    """Return the sizes to assume for a kernel with this body, when nothing is known of its calls."""
    depth = min(_unknown_depth(body), len(ASSUMED.size_by_depth) - 1)
    return TypicalSizes(ASSUMED.size_by_depth[depth])


def estimate_trip_counts(kernel: Kernel, sizes: TypicalSizes) -> dict[Loop, float]:
    """Return the iterations that each loop runs per entry, when the unknowns have these sizes.

    The estimate follows the arithmetic of each count, so it stays consistent when a loop is unrolled.
    """
    values: dict[Operand, float] = {kernel.scalars[name]: size for name, size in sizes.parameters.items()}
    trips: dict[Loop, float] = {}

    def estimate(operand: Operand) -> float:
        return operand.value if isinstance(operand, Const) else values.get(operand, sizes.default)

    def visit(body: Body, in_remainder: bool) -> None:
        for node in body:
            if isinstance(node, Op) and node.opcode in _ARITHMETIC:
                value = _ARITHMETIC[node.opcode](*map(estimate, node.args))
                values[node.result] = max(-_LARGEST_ESTIMATE, min(_LARGEST_ESTIMATE, value))
            elif isinstance(node, Loop):
                info = node.info
                if node.count is None:
                    trips[node] = ASSUMED.rough
                elif info.is_remainder and not in_remainder and constant_int(node.count) is None:
                    trips[node] = (info.max_trips or 1) * ASSUMED.remainder_share
                else:
                    trips[node] = min(max(estimate(node.count), 1), info.max_trips or math.inf)
                values[node.index] = trips[node] / 2  # its mean, for the count of a triangular nest
                visit(node.body, info.is_remainder)

    visit(kernel.body, False)
    return trips


def ranking_trip_count(count: int | None, info: LoopInfo) -> int:
    """Return a trip count by which to rank a selected loop, whose `count` is None unless it is a constant."""
    if count is not None:
        return max(0, count)
    after_unrolling = max(1, ASSUMED.ranking // info.unrolled)
    return min(info.max_trips or ASSUMED.ranking, after_unrolling)


def parallel_trip_count(loop: Loop, ranges: Ranges) -> int:
    """Return a trip count by which to judge whether the loop has enough work for several cores."""
    return min(ranges.max_trips(loop), ASSUMED.parallel)


def estimate_operations(body: Body) -> int:
    """Return roughly how many operations one run of the body executes."""
    total = len(body)
    for loop in child_loops(body):
        count = constant_int(loop.count)
        total += (ASSUMED.rough if count is None else count) * estimate_operations(loop.body)
    return total


def _unknown_depth(body: Body) -> int:
    """Return the greatest number of loops of unknown length that are nested in each other."""
    deepest = 0
    for loop in child_loops(body):
        depth = _unknown_depth(loop.body)
        if constant_int(loop.count) is None:
            depth += 1
        deepest = max(deepest, depth)
    return deepest


def _difference(a: float, b: float) -> float:
    return max(a - b, a * ASSUMED.difference_share)


def _shift_factor(amount: float) -> float:
    return math.pow(2, min(abs(amount), ASSUMED.longest_shift))


_ARITHMETIC: dict[str, Callable[..., float]] = {
    "add": lambda a, b: a + b,
    "sadd": lambda a, b: a + b,
    "sub": _difference,
    "ssub": _difference,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / max(b, 1),
    "shl": lambda a, b: a * _shift_factor(b),
    "sar": lambda a, b: a / _shift_factor(b),
    "shr": lambda a, b: a / _shift_factor(b),
    "min": min,
    "max": max,
    "select": lambda _, a, b: max(a, b),
}
