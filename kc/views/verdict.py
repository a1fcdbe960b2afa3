"""The verdict on a loop: its II, the lower bound, what sets that bound, and whether the II is optimal."""

from __future__ import annotations

import re

from backend.result import LoopReport
from backend.schedule.bounds import Bounds
from kc.analysis.loops import lower_bound, rate
from kc.views.text import GOOD, POOR, Lines, count, cycles, fact
from lang.diagnostics import Span

_LOOP_KEYWORD = re.compile(r"\b(for|while|do)\b")


def qualify_rate(result: LoopReport, figure: str) -> str:
    """Return the rate's text, with the words that say so if it is only a bound."""
    return f"{result.formula.rate_relation.value} {figure}".strip() if result.formula else figure


def describe_optimality(result: LoopReport) -> str:
    """Return how the loop's II stands to its lower bound."""
    if result.optimal:
        return "optimal for this body"
    if not result.pipelined:
        return "not pipelined"
    gap = result.ii - lower_bound(result)
    return f"{gap} above the bound" if gap else "at the bound"


def describe_bound(result: LoopReport) -> str:
    """Return what sets the bound, in a word or two."""
    bounds = result.bounds
    if lower_bound(result) > bounds.mii:
        return "routing" if result.bounds.cause else "proof"
    if bounds.mii == 1:
        return bounds.demands[0].name if _is_saturated(bounds) else "the clock"
    causes = [bounds.demands[0].name] if bounds.demands and bounds.res_mii == bounds.mii else []
    if bounds.rec_mii == bounds.mii:
        causes.append("recurrence")
    return " and ".join(causes)


def _is_saturated(bounds: Bounds) -> bool:
    """Return whether some resource is fully used even at an II of 1."""
    return bool(bounds.demands) and bounds.demands[0].ratio >= 1


def loop_title(result: LoopReport) -> str:
    """Return a title that quotes the loop's header from the source."""
    info = result.loop.info
    kind = "Remainder of the loop" if info.is_remainder else "Loop"
    return f"{kind} at {info.span.place}: {loop_header(info.span)}"


def loop_header(span: Span) -> str:
    """Return the source's words that open a loop, whose line may open others too."""
    line = span.source.line(span.line)
    starts = [match.start() for match in _LOOP_KEYWORD.finditer(line) if match.start() < span.column]
    return line[max(starts, default=0) :].partition("{")[0].strip()


def _render_headline(result: LoopReport) -> Lines:
    """Yield the II and the cycles an iteration."""
    unrolled = result.loop.info.unrolled
    pace = f"{qualify_rate(result, cycles(rate(result)))} an iteration"
    if unrolled > 1:
        pace = f"{unrolled} iterations at a time, so {pace}"
    lost = rate(result) * unrolled - result.ii
    if lost > 0:
        pace += f", with {cycles(lost)} {_lost_to(result)} in each pass"
    yield from fact(
        "verdict", f"II {result.ii}, {describe_optimality(result)}: {pace}", GOOD if result.optimal else POOR
    )


def _lost_to(result: LoopReport) -> str:
    """Return what a pass spends on beyond its II."""
    formula = result.formula
    if not formula or not formula.penalty:
        return "of stalls"
    stalls = formula.each - formula.penalty > result.ii * result.expansion
    return "of stalls and branch penalty" if stalls else "of branch penalty"


def render_verdict(result: LoopReport) -> Lines:
    """Yield a compiled loop's headline, its bounds, and the reason for any fallback."""
    yield from _render_headline(result)
    yield from render_bounds(result.bounds, lower_bound(result), result.bounds.cause)
    if result.fallback:
        yield from fact("fallback", result.fallback, POOR)


def render_graph_verdict(ii: int, least: int, optimal: bool, proviso: str | None) -> Lines:
    """Yield the verdict on a bare graph. `proviso` is what had to be assumed in reading its file."""
    if not optimal:
        words = f"{ii - least} above the bound"
    elif proviso:
        words = f"at the bound, provided that {proviso}"
    else:
        words = "optimal"
    yield from fact("verdict", f"II {ii}, {words}", GOOD if optimal else POOR)


def render_bounds(bounds: Bounds, least: int, note: str | None = None) -> Lines:
    """Yield the MII, and what sets the lower bound `least`, which may lie above it."""
    yield from fact(
        "lower bound", f"MII {bounds.mii} = max(ResMII {bounds.res_mii}, RecMII {bounds.rec_mii})"
    )
    for reason in _reasons(bounds, least, note):
        yield from fact("set by", reason)


def _reasons(bounds: Bounds, least: int, note: str | None) -> list[str]:
    if least > bounds.mii:
        return [f"{note or 'an exact search refuted every lower II'}, so II is at least {least}"]
    if bounds.mii == 1 and not _is_saturated(bounds):
        return ["the clock: at most one pass of the loop starts in a cycle"]
    reasons = []
    if bounds.demands and bounds.res_mii == bounds.mii:
        demand = bounds.demands[0]
        reasons.append(f"{demand.name}: {count(demand.uses, 'use')}, and room for {demand.capacity} a cycle")
    if bounds.cycle and 1 < bounds.rec_mii == bounds.mii:
        delay, distance = cycles(bounds.cycle.delay), count(bounds.cycle.distance, "iteration")
        reasons.append(f"a recurrence that takes {delay} to advance {distance}")
    return reasons
