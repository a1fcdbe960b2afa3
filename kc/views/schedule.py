"""The listing for a bare dependence graph: verdict, bounds, reservation table and each node's cycle."""

from __future__ import annotations

from itertools import groupby

from backend.result import ScheduledOp
from backend.schedule.graph import DependenceGraph
from backend.schedule.result import ScheduleResult, max_live
from kc.views.pressure import attempts, pressure
from kc.views.recurrence import critical_cycle
from kc.views.reservation import reservation_table
from kc.views.text import GOOD, POOR, Lines, banner, count, fact, heading, stage_style
from kc.views.verdict import bound_facts

LONGEST_TABLE = 512  # rows; the cycles below it say the same


def schedule_listing(
    name: str, graph: DependenceGraph, outcome: ScheduleResult, proviso: str | None = None
) -> Lines:
    schedule, bounds = outcome.schedule, outcome.bounds
    assert schedule
    ii, refuted = schedule.ii, {attempt.ii for attempt in outcome.attempts if attempt.proven}
    least = next(k for k in range(bounds.mii, ii + 1) if k not in refuted)
    standing = "optimal" if outcome.optimal else f"{ii - least} above the bound"
    if outcome.optimal and proviso:
        standing = f"at the bound, provided that {proviso}"
    yield from banner(f"{name}: {count(len(graph.nodes), 'node')}, {count(len(graph.edges), 'edge')}")
    yield from fact("verdict", f"II {ii}, {standing}", GOOD if outcome.optimal else POOR)
    yield from bound_facts(bounds, least)
    live = count(max_live(graph, schedule), "value")
    yield from fact("schedule", f"{count(schedule.stages, 'stage')}, and at most {live} alive at once")
    if bounds.cycle:
        yield from critical_cycle("Critical recurrence", graph, bounds.cycle, bounds.rec_mii)
    yield from pressure(bounds, ii)
    yield from attempts(outcome.attempts, ii, outcome.scheduler)
    slots = [
        ScheduledOp(
            time, node.label, "", units=tuple((use.unit, use.cycle) for use in node.alternatives[choice])
        )
        for node, time, choice in zip(graph.nodes, schedule.times, schedule.choices, strict=True)
    ]
    if ii <= LONGEST_TABLE:
        units = {unit: min(instances, len(slots)) for unit, instances in graph.units.items()}
        yield from reservation_table(slots, ii, units)
    yield from heading("One iteration")
    for time, issued in groupby(sorted(slots, key=lambda slot: slot.time), lambda slot: slot.time):
        yield from fact(f"cycle {time}", ", ".join(slot.label for slot in issued), stage_style(time // ii))
