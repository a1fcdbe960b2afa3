"""The schedule that a negotiation starts from. It need not be legal, but its values must not wait long."""

from __future__ import annotations

from attrs import evolve

from backend.mesh.mapping.heuristics import SEARCH
from backend.mesh.mapping.model import MappingProblem
from backend.schedule.graph import DependenceGraph, EdgeKind
from backend.schedule.list_scheduler import schedule_without_overlap
from backend.schedule.result import Schedule, max_live
from backend.schedule.search import HEURISTIC_SCHEDULERS, modulo_schedule


def starting_schedule(problem: MappingProblem, graph: DependenceGraph, scheduler: str, ii: int) -> Schedule:
    """Return a schedule with an II of at least `ii`, which ignores where the nodes will run."""
    scheduler = scheduler if scheduler in HEURISTIC_SCHEDULERS else "sms"
    schedule = None if problem.max_stages == 1 else modulo_schedule(graph, scheduler, start=ii).schedule
    if schedule is None:
        return schedule_without_overlap(graph)
    if max_live(graph, schedule) <= SEARCH.max_live_per_pe * problem.fabric.size:
        return schedule
    return min(schedule, _delay_to_readers(graph, schedule), key=lambda each: max_live(graph, each))


def _delay_to_readers(graph: DependenceGraph, schedule: Schedule) -> Schedule:
    """Delay whole chains until their readers need them, whatever the resources: negotiation mends those."""
    times = list(schedule.times)
    for node in reversed(graph.order):
        outgoing = [edge for edge in graph.outgoing[node] if edge.sink != node]
        if any(edge.kind is EdgeKind.TRUE for edge in outgoing):
            times[node] = min(times[edge.sink] - edge.weight(schedule.ii) for edge in outgoing)
    first = min(times)
    return evolve(schedule, times=tuple(time - first for time in times))
