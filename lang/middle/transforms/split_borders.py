"""Splits a loop where a condition on its index changes, so that its interior runs without guards.

This is index-set splitting (Allen and Kennedy 2002, section 5.7). Three things keep the code small. A loop
that does nothing beyond a limit is only clipped. A border is not split again, so two dimensions make five
pieces and not nine. And a narrow dimension, which would be mostly border, is unrolled instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from attrs import evolve

from lang.middle import ir
from lang.middle.algebra import ONE, ZERO, constant_int
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.analysis.borders import BorderAnalysis, Limit, Outcome
from lang.middle.analysis.jamming import can_jam, has_independent_iterations
from lang.middle.analysis.trip_counts import estimate_operations
from lang.middle.builder import IRBuilder, Substitution
from lang.middle.ir import Const, Fence, Kernel, Loop, Node, Op, Operand, Store, Value
from lang.middle.transforms.cleanup import cleanup
from lang.middle.transforms.loop_builder import LoopBuilder, index_from
from lang.middle.transforms.unroll import FULL_UNROLLING, Unrolling, unroll_loops

_MAX_NARROW = 8  # iterations of a dimension that may be unrolled instead of split
_MAX_NARROW_COPIES = 32  # of the body, when that dimension and its window are unrolled
_MAX_WINDOW_COPIES = 56  # and when the whole window is
_MAX_SHORT = 4  # iterations of a loop that gains more from a constant count than from clipping
_MAX_STRAIGHT = 160  # operations of a border that is made straight-line code
_MAX_SPLITS = 3  # loops that are split inside one another


def split_borders(kernel: Kernel, *, unroll_narrow: bool = False, split: bool = True) -> Kernel:
    """Return the kernel with its loops clipped and split, or the kernel itself if that changes nothing.

    With `unroll_narrow`, a kernel that has no narrow dimension is left alone.
    """
    prepared = _unroll_narrow_dimension(kernel) if unroll_narrow else kernel
    if unroll_narrow and prepared is kernel:
        return kernel
    splitter = _Splitter(prepared, _MAX_SPLITS if split else 0)
    rewritten = splitter.run()
    return rewritten if splitter.has_changed else prepared


def _unroll_narrow_dimension(kernel: Kernel) -> Kernel:
    """Unroll the innermost short loop that decides a condition with its window's loops, and jam the rest."""
    affine = AffineAnalysis(kernel)
    borders = BorderAnalysis(affine)

    def depth(loop: Loop) -> int:
        return len(affine.nests[loop.index])

    ops = (node for node in ir.walk(kernel.body) if isinstance(node, Op))
    groups = [sorted(loops, key=depth) for loops in map(borders.deciding_loops, ops) if loops]
    dimension = max((loops[0] for loops in groups if _is_narrow(loops, affine)), key=depth, default=None)
    if dimension is None:
        return kernel
    count = constant_int(dimension.count) or 1
    windows = [window for loops in groups if loops[0] is dimension for window in loops[1:]]
    # If the window is small enough, its other dimensions go too, and the loop around it is pipelined.
    inside = ir.loops(dimension.body)
    whole = list(dict.fromkeys(window for loops in groups for window in loops[1:] if window in inside))
    if count * math.prod(map(_free_count, whole)) <= _MAX_WINDOW_COPIES:
        windows = whole
    kernel = unroll_loops(kernel, dict.fromkeys(windows, FULL_UNROLLING))
    affine = AffineAnalysis(kernel)
    jams = {}
    for loop in ir.loops(kernel.body):
        if loop.info.id == dimension.info.id and can_jam(loop, affine, fast_math=False):
            in_turn = not has_independent_iterations(loop, affine, fast_math=False)
            jams[loop] = Unrolling(count, jam=True, in_turn=in_turn)
    return cleanup(unroll_loops(kernel, jams))


def _free_count(loop: Loop) -> float:
    """Return the loop's count if it is a constant and the source leaves its unrolling to us, or infinity."""
    return (constant_int(loop.count) or math.inf) if loop.info.requested_unroll is None else math.inf


def _is_narrow(loops: list[Loop], affine: AffineAnalysis) -> bool:
    """Return whether a dimension and the loops of its window, in that order, can be unrolled in full."""
    counts = list(map(_free_count, loops))
    if counts[0] > _MAX_NARROW or math.prod(counts) > _MAX_NARROW_COPIES:
        return False
    return not loops[0].carried and can_jam(loops[0], affine, fast_math=False)


class _Splitter(LoopBuilder):
    def __init__(self, kernel: Kernel, splits: int) -> None:
        super().__init__(kernel)
        self.affine = AffineAnalysis(kernel)
        self.borders = BorderAnalysis(self.affine)
        self.splits_left = splits  # on the way in from here
        self.settled: dict[Value, Operand] = {}  # the old operand that each condition gives here
        self.is_straight = False  # whether loops are unrolled in full here
        self.has_changed = False

    def visit(self, node: Node, new: Substitution) -> None:
        if isinstance(node, Op) and node.result in self.settled:
            new[node.result] = new(self.settled[node.result])
        else:
            super().visit(node, new)

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        if self.is_straight:
            self.unroll_fully(loop, constant_int(loop.count) or 0, new)
        elif loop.info.requested_unroll is not None or not (self._clip(loop, new) or self._split(loop, new)):
            super().visit_loop(loop, new)

    def _clip(self, loop: Loop, new: Substitution) -> bool:
        """Copy only the iterations that do something, if conditions turn the others off."""
        needed = []
        for node in loop.body:
            if isinstance(node, Op) and node.result not in self.settled:
                for outcome in self.borders.outcomes(node, loop, self.settled):
                    if outcome.is_sharp and _is_idle_without(outcome, loop):
                        needed.append(outcome)
        if not needed:
            return False
        first, end = self._interior(loop, needed, new)
        is_short = (constant_int(loop.count) or math.inf) <= _MAX_SHORT
        if is_short and not (isinstance(first, Const) and isinstance(end, Const)):
            return False
        inits = [new(carried.init) for carried in loop.carried]
        with self.version(f"the loop at line {loop.span.line} clipped to where its condition holds"):
            self._copy_piece(loop, first, self.op("sub", end, first), inits, needed, new)
        self.has_changed = True
        return True

    def _split(self, loop: Loop, new: Substitution) -> bool:
        """Copy the loop as a leading border, an interior and a trailing border, if it has an interior."""
        usual = self.borders.usual_outcomes(loop, self.settled) if self.splits_left else []
        if not usual or ir.has_fence(loop):
            return False
        count = self.op("max", new(loop.bound), ZERO)
        first, end = self._interior(loop, usual, new)
        length = self.op("sub", end, first)
        if 2 * self.ranges(length).high < self.ranges(count).low:
            return False  # most of it would be border
        values = [new(carried.init) for carried in loop.carried]
        values = self._copy_border(loop, ZERO, self.op("min", first, count), values, new)
        self.splits_left -= 1
        with self.version(f"the interior of the loop at line {loop.span.line}, split from its borders"):
            values = self._copy_piece(loop, first, length, values, usual, new)
        self.splits_left += 1
        resumed = self.op("max", end, first)
        left = self.op(
            "min", self.op("sub", count, resumed), Const(self._widest_trailing_border(loop, usual))
        )
        self._copy_border(loop, resumed, left, values, new)
        self.has_changed = True
        return True

    def _interior(self, loop: Loop, outcomes: list[Outcome], new: Substitution) -> tuple[Operand, Operand]:
        """Return the first iteration in which all the outcomes hold, and the first after. Both are >= 0."""
        first: Operand = ZERO
        end = self.op("max", new(loop.bound), ZERO)
        for limit in _limits(outcomes):
            numerator = self.op("max", limit.numerator.build(self, new), ZERO)
            position = self.op("div", numerator, Const(abs(limit.slope)))
            if limit.slope > 0:
                first = self.op("max", first, position)
            else:
                end = self.op("min", end, position)
        return first, end

    def _widest_trailing_border(self, loop: Loop, outcomes: list[Outcome]) -> int:
        """Return a bound on the iterations that follow the interior."""
        prove = self.borders.prove
        count = prove.exact(loop.bound)
        widest = 0
        for limit in _limits(outcomes):
            if limit.slope < 0:
                beyond = prove.greatest(count - limit.numerator) if count and limit.slope == -1 else math.inf
                widest = max(widest, int(min(beyond, self.affine.ranges.max_trips(loop))))
        return widest

    def _copy_border(
        self, loop: Loop, first: Operand, count: Operand, values: list[Operand], new: Substitution
    ) -> list[Operand]:
        """Copy a border. A small one of constant size becomes straight code, in which conditions fold."""
        splits_left, self.splits_left = self.splits_left, 0
        trips = constant_int(count)
        is_fixed = trips is not None and all(constant_int(inner.count) for inner in ir.loops(loop.body))
        self.is_straight = is_fixed and (trips or 0) * estimate_operations(loop.body) <= _MAX_STRAIGHT
        with self.version(f"a border of the loop at line {loop.span.line}"):
            values = self._copy_piece(loop, first, count, values, (), new)
        self.is_straight = False
        self.splits_left = splits_left
        return values

    def _copy_piece(
        self,
        loop: Loop,
        first: Operand,
        count: Operand,
        values: list[Operand],
        outcomes: Sequence[Outcome],
        new: Substitution,
    ) -> list[Operand]:
        """Copy `count` iterations from `first`, in which the outcomes hold. Return the last values."""
        outside = self.settled
        self.settled = outside | {outcome.op.result: outcome.value for outcome in outcomes}
        index = index_from(loop, first)
        carried = tuple(evolve(c, init=init) for c, init in zip(loop.carried, values, strict=True))
        body = (Op(loop.index, "add", (index, first), loop.span), *loop.body)
        piece = evolve(loop, index=index, count=count, carried=carried, body=body)
        if self.is_straight:
            self.unroll_fully(piece, constant_int(count) or 0, new)
        else:
            super().visit_loop(piece, new)
        self.settled = outside
        return [new(carried.result) for carried in loop.carried]


def _limits(outcomes: list[Outcome]) -> list[Limit]:
    """Return the outcomes' limits, with only the tightest of those that differ by a constant."""
    tightest: dict[tuple[int, Polynomial], Limit] = {}
    for outcome in outcomes:
        for limit in outcome.limits:
            key = (limit.slope, limit.rest.symbolic)
            if key not in tightest or limit.rest.offset < tightest[key].rest.offset:
                tightest[key] = limit
    return list(tightest.values())


def _is_idle_without(outcome: Outcome, loop: Loop) -> bool:
    """Return whether an iteration in which the comparison goes the other way does nothing at all."""
    probe = _IdleProbe(outcome.op, ONE if outcome.value == ZERO else ZERO)
    probe.visit_loop(evolve(loop, count=ONE), Substitution())
    return probe.is_idle


class _IdleProbe(IRBuilder):
    """Folds one iteration of each loop with a comparison's result given, and watches for any effect."""

    def __init__(self, comparison: Op, result: Operand) -> None:
        super().__init__(comparison.span)
        self.comparison = comparison
        self.result = result
        self.is_idle = True

    def emit(self, node: Node, depth: int | None = None) -> None:
        if isinstance(node, Store | Fence):
            self.is_idle = False
        super().emit(node, depth)

    def visit(self, node: Node, new: Substitution) -> None:
        if node is self.comparison:
            new[self.comparison.result] = self.result
        else:
            super().visit(node, new)

    def visit_loop(self, loop: Loop, new: Substitution) -> None:
        if new(loop.bound) != ZERO:
            self.copy(loop.body, new)
            # The variables stand for any value here, so one that comes out as it went in never changes.
            if loop.count is None or any(new(c.next) != c.value for c in loop.carried):
                self.is_idle = False
        new.update((carried.result, new(carried.init)) for carried in loop.carried)
