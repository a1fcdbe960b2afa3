"""List scheduling of straight-line code, by height, on the table that the modulo schedulers use.

Operations that a cycle of edges ties together, such as the two halves of a swap, are placed as one group.
"""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from math import ceil

from attrs import evolve

from backend.schedule.exact import schedule_exactly
from backend.schedule.graph import DependenceGraph
from backend.schedule.heuristics import HEURISTICS
from backend.schedule.ims import schedule_iteratively
from backend.schedule.paths import FAR, heights
from backend.schedule.reservation_table import ReservationTable
from backend.schedule.result import Attempt, Schedule


def list_schedule(graph: DependenceGraph) -> Schedule:
    """Schedule one iteration alone, ignoring edges with a distance. `ii` is the last issue cycle plus one.

    The graph must have a schedule: `find_unplaceable` checks one that a user wrote.
    """
    graph = graph.without_carried_edges()
    table = ReservationTable(graph, FAR)
    if table.self_collision():
        raise ValueError("an operation needs more units than there are")
    subgraphs = {members[0]: subgraph for members, subgraph in graph.recurrences}
    for members in _groups_by_height(graph):
        estart = max(map(table.estart, members))
        if len(members) > 1:
            _place_group(table, members, subgraphs[members[0]], estart)
            continue
        slot = table.first_fit(members[0], range(estart, FAR))
        assert slot
        table.place(members[0], *slot)
    schedule = table.schedule()
    return evolve(schedule, ii=max(schedule.times, default=0) + 1)


def find_unplaceable(graph: DependenceGraph) -> int | None:
    """Return an operation that cannot be placed, with those tied to it, even when every unit is free."""
    graph = graph.without_carried_edges()
    if collision := ReservationTable(graph, FAR).self_collision():
        return collision[0]
    subgraphs = {members[0]: subgraph for members, subgraph in graph.recurrences}
    for members in _groups_by_height(graph):
        if len(members) > 1 and _arrange(subgraphs[members[0]]) is None:
            return members[0]
    return None


def schedule_without_overlap(graph: DependenceGraph) -> Schedule:
    """Return a modulo schedule whose iterations do not overlap. It exists if a list schedule does."""
    schedule = list_schedule(graph)
    times = schedule.times
    held = [
        time + use.cycle + 1
        for node, time, choice in zip(graph.nodes, times, schedule.choices, strict=True)
        for use in node.alternatives[choice]
    ]
    carried = []
    for edge in graph.edges:
        if edge.distance:
            carried.append(ceil((times[edge.source] + edge.delay - times[edge.sink]) / edge.distance))
    return evolve(schedule, ii=max([schedule.ii, *held, *carried]))


def _groups_by_height(graph: DependenceGraph) -> Iterator[list[int]]:
    """Yield the groups, each after all that it depends on, and otherwise the highest first."""
    height = heights(graph, 0)
    groups = graph.components
    group_of = {node: k for k, members in enumerate(groups) for node in members}
    keys = [(-max(height[node] for node in members), members[0], k) for k, members in enumerate(groups)]
    waits = [0] * len(groups)  # the edges into each group from others that are yet to come
    for edge in graph.edges:
        if group_of[edge.source] != group_of[edge.sink]:
            waits[group_of[edge.sink]] += 1
    ready = [key for key, count in zip(keys, waits, strict=True) if not count]
    heapify(ready)
    while ready:
        k = heappop(ready)[2]
        yield groups[k]
        for other in (group_of[edge.sink] for node in groups[k] for edge in graph.outgoing[node]):
            waits[other] -= 1
            if not waits[other]:
                heappush(ready, keys[other])


def _place_group(table: ReservationTable, members: list[int], subgraph: DependenceGraph, start: int) -> None:
    """Arrange the group on a table of its own, then slide that arrangement to where it first fits."""
    arrangement = _arrange(subgraph)
    if arrangement is None:
        raise ValueError("a group of tied operations needs more units than there are")
    for shift in range(start, FAR):
        placed = []
        for node, time, choice in zip(members, arrangement.times, arrangement.choices, strict=True):
            if not table.fits(node, shift + time, choice):
                break
            table.place(node, shift + time, choice)
            placed.append(node)
        else:
            return
        for node in placed:
            table.remove(node)


def _arrange(subgraph: DependenceGraph) -> Schedule | None:
    """Schedule a group alone, at an II so long that a modulo schedule is also a straight-line one."""
    reservations = [reservation for node in subgraph.nodes for reservation in node.alternatives]
    last_use = max((use.cycle for reservation in reservations for use in reservation), default=0)
    ii = sum(abs(edge.delay) for edge in subgraph.edges) + last_use + 1
    found = schedule_iteratively(subgraph, ii, HEURISTICS.group_placements)
    if isinstance(found, Attempt):
        found = schedule_exactly(subgraph, ii, HEURISTICS.group_conflicts)
    return found if isinstance(found, Schedule) else None
