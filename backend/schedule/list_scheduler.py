"""List scheduling of straight-line code, by height, on the table that the modulo schedulers use.

Operations that a cycle of edges ties together, such as the two halves of a swap, are placed as one group.
"""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from attrs import evolve

from backend.schedule.exact import schedule_exactly
from backend.schedule.graph import DependenceGraph
from backend.schedule.heuristics import HEURISTICS
from backend.schedule.ims import schedule_iteratively
from backend.schedule.paths import FAR, heights
from backend.schedule.reservation_table import ReservationTable
from backend.schedule.result import Attempt, Schedule
from isa.model import UnitUse


def list_schedule(graph: DependenceGraph) -> Schedule:
    """Schedule one iteration alone, ignoring edges with a distance. `ii` is the last issue cycle plus one.

    The graph must have a schedule: `find_unplaceable` checks one that a user wrote.
    """
    graph = graph.without_carried_edges()
    table = ReservationTable(graph, FAR)
    if table.self_collision():
        raise ValueError("an operation needs more units than there are")
    parts = {members[0]: part for members, part in graph.recurrences}
    for members in _by_height(graph):
        estarts = [
            max(
                [0]
                + [table.times[e.source] + e.delay for e in graph.incoming[node] if e.source in table.times]
            )
            for node in members
        ]
        if len(members) > 1:
            _place_group(table, members, parts[members[0]], max(estarts))
            continue
        slot = table.first_fit(members[0], range(estarts[0], FAR))
        assert slot
        table.place(members[0], *slot)
    schedule = table.schedule()
    return evolve(schedule, ii=max(schedule.times, default=0) + 1)


def find_unplaceable(graph: DependenceGraph) -> int | None:
    """Return an operation that cannot be placed, with those tied to it, even when every unit is free."""
    graph = graph.without_carried_edges()
    if collision := ReservationTable(graph, FAR).self_collision():
        return collision[0]
    parts = {members[0]: part for members, part in graph.recurrences}
    for members in _by_height(graph):
        if len(members) > 1 and _arrange(parts[members[0]]) is None:
            return members[0]
    return None


def schedule_without_overlap(graph: DependenceGraph) -> Schedule:
    """A modulo schedule in which no two iterations overlap. It exists whenever a list schedule does."""
    schedule = list_schedule(graph)
    times = schedule.times
    held = [
        time + use.cycle + 1
        for node, time, choice in zip(graph.nodes, times, schedule.choices, strict=True)
        for use in node.alternatives[choice]
    ]
    carried = [
        -((times[e.sink] - times[e.source] - e.delay) // e.distance) for e in graph.edges if e.distance
    ]
    return evolve(schedule, ii=max([schedule.ii, *held, *carried]))


def _by_height(graph: DependenceGraph) -> Iterator[list[int]]:
    """The groups, each after all that it depends on, and otherwise the highest first."""
    height, groups = heights(graph, 0), graph.components
    group_of = {node: k for k, members in enumerate(groups) for node in members}
    keys = [(-max(height[node] for node in members), members[0], k) for k, members in enumerate(groups)]
    waits = [
        sum(group_of[e.source] != k for n in members for e in graph.incoming[n])
        for k, members in enumerate(groups)
    ]
    ready = [key for key, count in zip(keys, waits, strict=True) if not count]
    heapify(ready)
    while ready:
        k = heappop(ready)[2]
        yield groups[k]
        for other in (group_of[edge.sink] for node in groups[k] for edge in graph.outgoing[node]):
            waits[other] -= 1
            if not waits[other]:
                heappush(ready, keys[other])


def _place_group(table: ReservationTable, members: list[int], part: DependenceGraph, start: int) -> None:
    """Arrange the group on a table of its own, then slide that arrangement to where it first fits."""
    shape = _arrange(part)
    if shape is None:
        raise ValueError("a group of tied operations needs more units than there are")
    for shift in range(start, FAR):
        placed = []
        for node, time, choice in zip(members, shape.times, shape.choices, strict=True):
            if not table.fits(node, shift + time, choice):
                break
            table.place(node, shift + time, choice)
            placed.append(node)
        else:
            return
        for node in placed:
            table.remove(node)


def _arrange(part: DependenceGraph) -> Schedule | None:
    """An II longer than any arrangement could be makes modulo scheduling the same as straight-line."""
    reach = max(
        use.cycle for node in part.nodes for table in node.alternatives for use in (*table, UnitUse(""))
    )
    ii = sum(abs(edge.delay) for edge in part.edges) + reach + 1
    found = schedule_iteratively(part, ii, HEURISTICS.group_placements)
    if isinstance(found, Attempt):
        found = schedule_exactly(part, ii, HEURISTICS.group_conflicts)
    return found if isinstance(found, Schedule) else None
