"""Finds how many iterations apart two strided accesses overlap, when each covers an interval of memory.

This is the strong SIV test of Goff, Kennedy and Tseng (1991), widened from single elements to intervals. The
answer is exact. Lengths may be in bytes or in elements, so long as all of them are in the same unit.
"""

from __future__ import annotations


def dependence_distance(*, gap: int, stride: int, source_size: int, sink_size: int, least: int) -> int | None:
    """Return the least distance, from `least` up, at which the sink overlaps the source, if there is one.

    Within one iteration the sink starts `gap` after the source, and both move by `stride` in each iteration.
    So they overlap at distance `d` if `-sink_size < gap + d * stride < source_size`.
    """
    if stride < 0:  # the mirror image walks upwards
        gap, stride = -gap, -stride
        source_size, sink_size = sink_size, source_size
    distance = least
    if stride:
        first_to_reach_source = (-sink_size - gap) // stride + 1
        distance = max(least, first_to_reach_source)
    return distance if -sink_size < gap + distance * stride < source_size else None
