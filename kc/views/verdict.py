"""The verdict on a loop: its II, the lower bound, what sets that bound, and whether the II is optimal."""

from __future__ import annotations

from backend.result import LoopReport
from backend.schedule.bounds import Bounds
from kc.analysis.loops import lower_bound, rate
from kc.views.text import GOOD, POOR, Lines, count, cycles, fact


def qualified(result: LoopReport, figure: str) -> str:
    """Return the rate's text, with the words that say so if it is only a bound."""
    return f"{result.formula.rate_relation.value} {figure}".strip() if result.formula else figure


def standing(result: LoopReport) -> str:
    if result.optimal:
        return "optimal"
    if not result.pipelined:
        return "not pipelined"
    gap = result.ii - lower_bound(result)
    return f"{gap} above the bound" if gap else "at the bound"


def limit(result: LoopReport) -> str:
    """What sets the bound, in a word or two."""
    bounds = result.bounds
    if lower_bound(result) > bounds.mii:
        return "routing" if result.bound_note else "proof"
    if bounds.mii == 1:
        return "the clock"
    causes = [bounds.demands[0].name] if bounds.demands and bounds.res_mii == bounds.mii else []
    if bounds.rec_mii == bounds.mii:
        causes.append("recurrence")
    return " and ".join(causes)


def loop_title(result: LoopReport) -> str:
    info = result.loop.info
    header = info.span.source.line(info.span.line).partition("{")[0].strip()
    return f"{'Remainder of the loop' if info.is_remainder else 'Loop'} at line {info.span.line}: {header}"


def headline(name: str, result: LoopReport) -> Lines:
    unrolled = result.loop.info.unrolled
    pace = f"{qualified(result, cycles(rate(result)))} an iteration"
    if unrolled > 1:
        pace = f"{unrolled} iterations at a time, so {pace}"
    if (lost := rate(result) * unrolled - result.ii) > 0:
        pace += f", with {cycles(lost)} {_lost_to(result)} in each pass"
    yield from fact(name, f"II {result.ii}, {standing(result)}: {pace}", GOOD if result.optimal else POOR)


def _lost_to(result: LoopReport) -> str:
    """Return what a pass spends on beyond its II."""
    formula = result.formula
    if not formula or not formula.penalty:
        return "of stalls"
    stalls = formula.each - formula.penalty > result.ii * result.expansion
    return "of stalls and branch penalty" if stalls else "of branch penalty"


def verdict(result: LoopReport) -> Lines:
    yield from headline("verdict", result)
    yield from bound_facts(result.bounds, lower_bound(result), result.bound_note)
    if result.fallback:
        yield from fact("fallback", result.fallback, POOR)


def bound_facts(bounds: Bounds, least: int, note: str | None = None) -> Lines:
    yield from fact(
        "lower bound", f"MII {bounds.mii} = max(ResMII {bounds.res_mii}, RecMII {bounds.rec_mii})"
    )
    for reason in _reasons(bounds, least, note):
        yield from fact("set by", reason)


def _reasons(bounds: Bounds, least: int, note: str | None) -> list[str]:
    if least > bounds.mii:
        return [f"{note or 'an exact search refuted every lower II'}, so II is at least {least}"]
    if bounds.mii == 1:
        return ["the clock: at most one pass of the loop starts in a cycle"]
    reasons = []
    if bounds.demands and bounds.res_mii == bounds.mii:
        demand = bounds.demands[0]
        reasons.append(f"{demand.name}: {count(demand.uses, 'use')}, and room for {demand.capacity} a cycle")
    if bounds.cycle and bounds.rec_mii == bounds.mii:
        delay, distance = cycles(bounds.cycle.delay), count(bounds.cycle.distance, "iteration")
        reasons.append(f"a recurrence that takes {delay} to advance {distance}")
    return reasons
