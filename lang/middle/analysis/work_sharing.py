"""Chooses which loops are divided among cores, and how, so that the cores finish together.

The outermost loop that can be divided is the default, in one stretch for each core. If its count would leave
cores idle, a loop further in is divided instead. If its iterations differ in length, as in a triangular nest,
the cores take them in turn (cyclic scheduling).
"""

from __future__ import annotations

import math

from attrs import frozen

from lang.middle import ir
from lang.middle.analysis.affine import AffineAnalysis
from lang.middle.analysis.dependence import written_arrays
from lang.middle.analysis.parallel_loops import ParallelLoop, analyse_parallelism
from lang.middle.analysis.trip_counts import parallel_trip_count
from lang.middle.ir import Body, Load, Loop, Op

LEAST_WORK = 256  # operations; a loop with fewer is done before the cores could meet at a barrier
_ENTRY_WORK = 24  # operations that each core spends on entering its share of a loop


@frozen
class Sharing:
    """How a nest is divided."""

    loop: (
        Loop  # whose iterations are shared out: the nest's outermost, or one that needs no barrier within it
    )
    how: ParallelLoop
    cyclic: bool


def share_work(body: Body, affine: AffineAnalysis, cores: int, fast_math: bool) -> dict[Loop, Sharing | str]:
    """Return, from the outside in, how each nest is divided or why it is not."""
    decisions: dict[Loop, Sharing | str] = {}
    for loop in ir.child_loops(body):
        if ir.is_condition(loop):
            decisions |= share_work(loop.body, affine, cores, fast_math)
            continue
        if _work(loop, affine) < LEAST_WORK:
            decisions[loop] = "it has too little work to share"
            continue
        how = analyse_parallelism(loop, affine, fast_math)
        if isinstance(how, str):
            decisions[loop] = how
            if loop.keep_going is None:  # or else the cores could not agree on when to leave it
                decisions |= share_work(loop.body, affine, cores, fast_math)
            continue
        sharing = decisions[loop] = _best_sharing(loop, how, affine, cores)
        if affine.ranges.max_trips(sharing.loop) < cores:
            inner = share_work(loop.body, affine, cores, fast_math)
            if any(isinstance(found, Sharing) for found in inner.values()):
                decisions[loop] = "it has fewer iterations than there are cores"
                decisions |= inner
    return decisions


def describe(loop: Loop, sharing: Sharing | str, cores: int) -> str:
    """Return what the listing says of one decision."""
    if isinstance(sharing, str):
        return f"the loop at line {loop.span.line} is not divided among the cores: {sharing}"
    words = [f"the loop at line {sharing.loop.span.line} is divided among {cores} cores"]
    if sharing.cyclic:
        words.append("they take its iterations in turn, since those differ in length")
    for carried, opcode in sharing.how.reductions.items():
        words.append(f"`{carried.value.name or 'total'}` is combined by {opcode}")
    words += (f"each has its own `{array.name}`" for array in sharing.how.private)
    return "; ".join(words)


def _best_sharing(loop: Loop, how: ParallelLoop, affine: AffineAnalysis, cores: int) -> Sharing:
    """Return the way to divide a parallel nest that keeps its cores busiest."""
    levels = [(loop, how)]
    while inner := _independent_inner_loop(*levels[-1], affine):
        levels.append(inner)
    loop, how = max(levels, key=lambda level: _efficiency(level[0], affine, cores))
    is_uneven = any(affine.varies(inner.bound, loop) for inner in ir.loops(loop.body))
    has_inductions = len(loop.carried) > len(how.reductions)
    return Sharing(loop, how, cyclic=is_uneven and not has_inductions)


def _independent_inner_loop(
    loop: Loop, how: ParallelLoop, affine: AffineAnalysis
) -> tuple[Loop, ParallelLoop] | None:
    """Return the only inner loop of a parallel one, if the cores could share it without ever meeting."""
    inners = ir.child_loops(loop.body)
    if len(inners) != 1 or loop.carried or how.private or inners[0].carried:
        return None
    written = written_arrays(ir.walk(affine.kernel.body))
    for node in loop.body:
        if not (isinstance(node, Op | Loop) or (isinstance(node, Load) and node.place.array not in written)):
            return None
    inner_how = analyse_parallelism(inners[0], affine, fast_math=False)
    return None if isinstance(inner_how, str) else (inners[0], inner_how)


def _efficiency(loop: Loop, affine: AffineAnalysis, cores: int) -> float:
    """Return the share of the cores' time that goes to the loop's own work."""
    trips, work = max(1, parallel_trip_count(loop, affine.ranges)), _work(loop, affine)
    slowest = math.ceil(trips / cores) * work / trips + _ENTRY_WORK
    return work / (cores * slowest)


def _work(loop: Loop, affine: AffineAnalysis) -> int:
    """Return about how many operations one run of the loop executes."""
    inner = ir.child_loops(loop.body)
    per_iteration = len(loop.body) - len(inner) + sum(_work(child, affine) for child in inner)
    return parallel_trip_count(loop, affine.ranges) * per_iteration
