"""Iterative modulo scheduling (Rau, MICRO 1994).

The highest operation goes in the first free slot from Estart to Estart + II - 1. When none is free it goes in
anyway, and evicts whatever it conflicts with, until the budget of placements is spent.
"""

from __future__ import annotations

from heapq import heappop, heappush

from backend.schedule.graph import DependenceGraph
from backend.schedule.paths import heights
from backend.schedule.reservation_table import ReservationTable
from backend.schedule.result import Attempt, Schedule


def schedule_iteratively(graph: DependenceGraph, ii: int, budget_ratio: int) -> Schedule | Attempt:
    """Return a schedule at this II, or why `budget_ratio` placements for each node found none."""
    table = ReservationTable(graph, ii)
    times = table.times
    height = heights(graph, ii)
    priority = {node: (-height[node], rank, node) for rank, node in enumerate(graph.order)}
    waiting = sorted(priority.values())
    last_tried: dict[int, int] = {}
    blocked: tuple[int, str] | None = None  # the last node to lack a unit, for the listing
    for _ in range(budget_ratio * len(graph.nodes)):
        if not waiting:
            break
        node = heappop(waiting)[2]
        estart = table.estart(node)
        slot = table.first_fit(node, range(estart, estart + ii))
        evicted: list[int] = []
        if slot:
            time, choice = slot
        else:
            # Never the same slot twice running, or two operations could evict each other for ever.
            time = max(estart, last_tried.get(node, -1) + 1)
            choice, evicted = table.find_victims(node, time)
        if time > estart or evicted:
            blocked = node, table.blocking_unit(node, estart)
        for edge in graph.outgoing[node]:
            if edge.sink in times and times[edge.sink] < time + edge.weight(ii):
                evicted.append(edge.sink)
        for other in dict.fromkeys(evicted):
            table.remove(other)
            heappush(waiting, priority[other])
        table.place(node, time, choice)
        last_tried[node] = time
    if not waiting:
        return table.schedule()
    return table.failure("ims", *blocked) if blocked else table.failure("ims", waiting[0][2], None)
