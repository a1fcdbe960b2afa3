"""Estimates how often loops run, where the count is known only at run time.

Every pass that weighs a loop by its trip count asks this module, so the assumed figures stand together here.
Only the choice among correct programs depends on an estimate.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from attrs import evolve, field, frozen

from lang.diagnostics import Diagnostic, suggestion
from lang.middle.algebra import constant_int
from lang.middle.analysis.ranges import Ranges
from lang.middle.analysis.uses import arithmetic_behind
from lang.middle.ir import Body, Const, Kernel, Loop, LoopInfo, Op, Operand, child_loops, loops
from lang.middle.opcodes import evaluate
from lang.promises import check_promises, names_in
from lang.signature import Signature
from lang.types import I32


@frozen
class AssumedCounts:
    """What stands in for an unknown size or trip count. The figures differ because the questions do."""

    # The tuner's size, by the number of nested loops of unknown length. A lone loop streams through a long
    # array, whereas the sizes of a nest multiply, so each of them is smaller.
    size_by_depth: tuple[int, ...] = (1024, 1024, 48, 32)
    # The tuner also prices a short call, of this size.
    short_size: int = 16
    # Code that a typical call skips is given the effort of code that runs in this share of the calls.
    unusual_share: float = 0.1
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
_MOST_SAMPLES = 64  # of the iterations of a nest's outer loops, taken together
_SAMPLES_OF_A_LONG_LOOP = 8
_NEGLIGIBLE = 1e-9  # the weight of a body that does not run, whose loops still need counts

# The share of a loop's entries at which it runs each number of iterations.
TripCounts = Mapping[float, float]


@frozen
class TypicalSizes:
    """The values that a kernel's unknowns are taken to have."""

    default: int
    parameters: Mapping[str, float] = field(factory=dict)  # by name; an `int` is exact, and a `float` a guess


def check_typical(signature: Signature, typical: Sequence[tuple[str, int]]) -> None:
    """Raise a `Diagnostic` unless each name is an integer scalar parameter that can have its value."""
    integers = {p.name: p for p in signature.parameters if not p.sizes and not p.element.storage.is_float}
    for name, value in typical:
        if name not in integers:
            listed = ", ".join(f"`{each}`" for each in integers) or "none"
            raise Diagnostic(
                f"--typical {name}: `{signature.name}` has no such integer scalar parameter",
                hint=suggestion(name, integers) or f"it has {listed}",
            )
        element = integers[name].element
        least, greatest = element.limits
        if not least <= value <= greatest:
            raise Diagnostic(f"--typical {name}: an `{element.value}` is from {least} to {greatest}")
        if value < 0 and any(name in parameter.sizes for parameter in signature.parameters):
            raise Diagnostic(f"--typical {name}: it is the size of an array, so it cannot be {value}")
    for promise in signature.promises:
        if set(names_in(promise.condition)).issubset(dict(typical)):
            check_promises(evolve(signature, promises=(promise,)), dict(typical))


def typical_sizes(kernel: Kernel) -> TypicalSizes:
    """Return the sizes to assume for a kernel: those that the user gave, and a guess for the rest."""
    depth = min(_unknown_depth(kernel.body), len(ASSUMED.size_by_depth) - 1)
    return TypicalSizes(ASSUMED.size_by_depth[depth], dict(kernel.typical))


def estimate_trip_counts(kernel: Kernel, sizes: TypicalSizes) -> dict[Loop, float]:
    """Return the mean number of iterations that each loop runs per entry."""
    return {loop: mean_count(counts) for loop, counts in DryRun(kernel, sizes).counts.items()}


def mean_count(counts: TripCounts) -> float:
    """Return the mean of a loop's trip counts."""
    return sum(count * share for count, share in counts.items())


class DryRun:
    """Runs just the arithmetic behind a kernel's trip counts, for a sample of the outer loops' iterations.

    So an estimate stays consistent when a loop is rewritten, and covers remainders and triangular nests. A
    value that follows from constants and typical values alone is exact, and an `int`. A guess is a `float`.
    """

    def __init__(self, kernel: Kernel, sizes: TypicalSizes) -> None:
        self._default = float(sizes.default)
        self._needed = arithmetic_behind(kernel.body, (loop.bound for loop in loops(kernel.body)))
        self._values: dict[Operand, float] = {
            value: sizes.parameters[name]
            for name, value in kernel.scalars.items()
            if name in sizes.parameters
        }
        if kernel.core is not None:
            self._values[kernel.core] = 0  # no core has a larger share than the first
        self._entries: dict[Loop, defaultdict[float, float]] = {}
        self._history: defaultdict[Operand, list[float]] = defaultdict(list)
        self._run(kernel.body, weight=1, samples=_MOST_SAMPLES, in_remainder=False)

    @property
    def counts(self) -> dict[Loop, TripCounts]:
        """Return the trip counts of every loop, outer before inner."""
        counts: dict[Loop, TripCounts] = {}
        for loop, entries in self._entries.items():
            total = sum(entries.values())
            counts[loop] = {count: weight / total for count, weight in entries.items()}
        return counts

    def usual_value(self, value: Operand) -> float | None:
        """Return the mean of a loop's index or variable that some count depends on, if it was followed."""
        seen = self._history.get(value)
        if not seen:
            return None
        return seen[0] if len(set(seen)) == 1 else sum(seen) / len(seen)

    def _value(self, operand: Operand) -> float:
        return operand.value if isinstance(operand, Const) else self._values.get(operand, self._default)

    def _run(self, body: Body, weight: float, samples: int, in_remainder: bool) -> None:
        for node in body:
            if isinstance(node, Op) and node.result in self._needed:
                self._values[node.result] = self._compute(node)
            elif isinstance(node, Loop):
                count = self._count(node, in_remainder)
                self._entries.setdefault(node, defaultdict(float))[count] += weight
                self._run_loop(node, count, weight, samples)

    def _compute(self, op: Op) -> float:
        args = [self._value(arg) for arg in op.args]
        if op.opcode == "select" and isinstance(args[0], int):
            return args[1] if args[0] else args[2]
        if all(isinstance(arg, int) for arg in args) and not op.args[0].type.is_float:
            return evaluate(op.opcode, *args, integer=op.args[0].type)
        if op.opcode not in _ARITHMETIC:
            return self._default
        return float(max(-_LARGEST_ESTIMATE, min(_LARGEST_ESTIMATE, _ARITHMETIC[op.opcode](*args))))

    def _count(self, loop: Loop, in_remainder: bool) -> float:
        if loop.count is None:
            return float(ASSUMED.rough)
        count, info = self._value(loop.count), loop.info
        if info.is_fallback:
            return 0
        if isinstance(count, int):
            return max(count, 0)
        if info.is_remainder and not in_remainder:
            return (info.max_trips or 1) * ASSUMED.remainder_share
        least = 0 if info.unrolled > ASSUMED.short_size else 1  # a short call may not fill one vector
        return float(min(max(count, least), info.max_trips or math.inf))

    def _run_loop(self, loop: Loop, count: float, weight: float, samples: int) -> None:
        variables = [carried for carried in loop.carried if carried.value in self._needed]
        steers = bool(variables) or loop.index in self._needed
        is_whole = isinstance(count, int) and 0 < count <= samples
        indices: Sequence[float]
        if steers and is_whole:
            indices = range(int(count))
        elif steers and isinstance(count, int) and count:
            indices = _spread(count, min(samples, _SAMPLES_OF_A_LONG_LOOP))
        else:
            indices = (count / 2 if count > 1 else 0.0,)
        if not is_whole:
            variables = []  # they cannot be followed over iterations that are skipped

        each = weight * max(count, _NEGLIGIBLE) / len(indices)
        state = [self._value(carried.init) for carried in variables]
        for index in indices:
            arguments = {carried.value: value for carried, value in zip(variables, state, strict=True)}
            for argument, value in (arguments | {loop.index: index}).items():
                self._values[argument] = value
                self._history[argument].append(value)
            self._run(loop.body, each, max(1, samples // len(indices)), loop.info.is_remainder)
            state = [self._value(carried.next) for carried in variables]
        self._values.update(zip((carried.result for carried in variables), state, strict=True))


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


def _spread(count: int, samples: int) -> list[int]:
    """Return indices centred in a loop's range, at an odd stride so that their remainders differ."""
    stride = (count // samples - 1) | 1
    first = (count - 1 - stride * (samples - 1)) // 2
    return [first + stride * k for k in range(samples)]


def _unknown_depth(body: Body) -> int:
    """Return the greatest number of loops of unknown length that are nested in each other."""
    deepest = 0
    for loop in child_loops(body):
        depth = _unknown_depth(loop.body)
        if constant_int(loop.count) is None and loop.info.max_trips != 1:
            depth += 1
        deepest = max(deepest, depth)
    return deepest


def _difference(a: float, b: float) -> float:
    return max(a - b, a * ASSUMED.difference_share)


def _shift_factor(amount: float) -> float:
    longest = I32.bits if isinstance(amount, int) else ASSUMED.longest_shift
    return math.pow(2, min(abs(amount), longest))


def _shifted_down(value: float, amount: float) -> float:
    """A long shift counts whole tiles or vectors, of which a part would be far from one iteration."""
    quotient = value / _shift_factor(amount)
    return math.floor(quotient) if isinstance(amount, int) and amount > ASSUMED.longest_shift else quotient


_ARITHMETIC: dict[str, Callable[..., float]] = {
    "add": lambda a, b: a + b,
    "sadd": lambda a, b: a + b,
    "sub": _difference,
    "ssub": _difference,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / max(b, 1),
    "shl": lambda a, b: a * _shift_factor(b),
    "sar": _shifted_down,
    "shr": _shifted_down,
    "and": lambda a, b: a if b < 0 else min(a, b / 2),
    "min": min,
    "max": max,
    "select": lambda _, a, b: max(a, b),
}
