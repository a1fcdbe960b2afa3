"""The listing for a bare dependence graph: verdict, bounds, reservation table and each node's cycle."""

from __future__ import annotations

from itertools import groupby

from backend.result import ScheduledOp
from backend.schedule.graph import DependenceGraph
from backend.schedule.result import ScheduleResult, max_live
from kc.views.pressure import render_attempts, render_pressure
from kc.views.recurrence import render_cycle
from kc.views.reservation import render_reservations
from kc.views.text import Lines, banner, count, fact, heading, stage_style
from kc.views.verdict import render_bounds, render_graph_verdict

LONGEST_TABLE = 512  # rows; the cycles below it say the same


def render_schedule(
    name: str, graph: DependenceGraph, outcome: ScheduleResult, proviso: str | None = None
) -> Lines:
    """Yield all that `kc schedule` prints."""
    schedule, bounds = outcome.schedule, outcome.bounds
    assert schedule
    ii = schedule.ii
    refuted = {attempt.ii for attempt in outcome.attempts if attempt.proven}
    least = next(k for k in range(bounds.mii, ii + 1) if k not in refuted)
    yield from banner(f"{name}: {count(len(graph.nodes), 'node')}, {count(len(graph.edges), 'edge')}")
    yield from render_graph_verdict(ii, least, outcome.optimal, proviso)
    yield from render_bounds(bounds, least)
    live = count(max_live(graph, schedule), "value")
    yield from fact("schedule", f"{count(schedule.stages, 'stage')}, and at most {live} alive at once")
    if bounds.cycle:
        yield from render_cycle("Critical recurrence", graph, bounds.cycle, bounds.rec_mii)
    yield from render_pressure(bounds, ii)
    yield from render_attempts(outcome.attempts, ii, outcome.scheduler)
    slots = [
        ScheduledOp(
            time, node.label, "", units=tuple((use.unit, use.cycle) for use in node.alternatives[choice])
        )
        for node, time, choice in zip(graph.nodes, schedule.times, schedule.choices, strict=True)
    ]
    if ii <= LONGEST_TABLE:
        units = {unit: min(instances, len(slots)) for unit, instances in graph.units.items()}
        yield from render_reservations(slots, ii, units)
    yield from heading("One iteration")
    for time, issued in groupby(sorted(slots, key=lambda slot: slot.time), lambda slot: slot.time):
        yield from fact(f"cycle {time}", ", ".join(slot.label for slot in issued), stage_style(time // ii))
