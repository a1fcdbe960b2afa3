"""The figures of one loop that the listing, the report and the comparisons must agree on."""

from __future__ import annotations

from fractions import Fraction

from backend.result import GeneratedCode, LoopReport
from backend.schedule.bounds import Recurrence


def main_loops(generated: GeneratedCode) -> list[LoopReport]:
    """Return the loops, without those that run the iterations that unrolling leaves over."""
    return [result for result in generated.loops if not result.loop.info.is_remainder]


def lower_bound(result: LoopReport) -> int:
    """Return the greatest II below which there is proven to be no schedule."""
    return result.ii if result.optimal else result.bounds.lower_bound


def critical_recurrence(result: LoopReport) -> Recurrence | None:
    """Return the recurrence that sets RecMII. One of a single cycle binds nothing, unless it was longer."""
    return result.bounds.cycle if result.bounds.rec_mii > 1 or result.unsplit else None


def binding_recurrence(result: LoopReport) -> Recurrence | None:
    """Return the recurrence that asks for a higher II than any resource does, if there is one."""
    return result.bounds.cycle if result.bounds.rec_mii > result.bounds.res_mii else None


def assumed_dependence(result: LoopReport) -> str | None:
    """Return the array whose accesses could not be shown to be apart, if the II rests on that."""
    cycle = binding_recurrence(result)
    return next((edge.label for edge in cycle.edges if not edge.proven), None) if cycle else None


def rate(result: LoopReport) -> Fraction:
    """Return the cycles for each iteration of the loop as it was written."""
    if result.formula:
        return result.formula.rate
    return Fraction(result.ii + result.stalls, result.loop.info.unrolled)
