"""List scheduling of straight-line code, by height, on the table that the modulo schedulers use.

Operations that a cycle of edges ties together, such as the two halves of a swap, are placed as one group.
"""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from attrs import evolve

from backend.schedule.exact import exact
from backend.schedule.graph import DependenceGraph, Use
from backend.schedule.ims import ims
from backend.schedule.paths import FAR, heights
from backend.schedule.reservation_table import ReservationTable
from backend.schedule.result import Attempt, Schedule

GROUP_BUDGET_RATIO = 6
GROUP_CONFLICTS = 10_000


class Deadlock(Exception):
    """No places were found for a group of tied operations, even with every unit free."""

    def __init__(self, node: int) -> None:
        super().__init__(node)
        self.node = node


def list_schedule(graph: DependenceGraph) -> Schedule:
    """One iteration alone: edges with a distance are ignored, and `ii` is the last issue cycle plus one."""
    graph = evolve(graph, edges=tuple(edge for edge in graph.edges if not edge.distance))
    table = ReservationTable(graph, FAR)
    if collision := table.self_collision():
        raise Deadlock(collision[0])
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


def unpipelined(graph: DependenceGraph) -> Schedule:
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
        raise Deadlock(members[0])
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
    reach = max(use.cycle for node in part.nodes for table in node.alternatives for use in (*table, Use("")))
    ii = sum(abs(edge.delay) for edge in part.edges) + reach + 1
    found = ims(part, ii, GROUP_BUDGET_RATIO)
    if isinstance(found, Attempt):
        found = exact(part, ii, GROUP_CONFLICTS)
    return found if isinstance(found, Schedule) else None
