"""Shortening the lifetimes of a finished schedule, at the same II.

Each operation in turn moves towards its readers or its producers, whichever lowers the sum of lifetimes, as
far as edges and the table allow. Like stage scheduling (Eichenberger and Davidson 1995), it can move by whole
stages through a table that is full.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from backend.schedule.graph import DependenceGraph, Edge, EdgeKind
from backend.schedule.heuristics import HEURISTICS
from backend.schedule.reservation_table import ReservationTable
from backend.schedule.result import Schedule

Readers = dict[tuple[int, Hashable], list[Edge]]  # the true edges of each (producer, value)


def shorten_lifetimes(graph: DependenceGraph, schedule: Schedule) -> Schedule:
    """Return a schedule with the same II, whose operations have moved to shorten their values' lives."""
    table = ReservationTable(graph, schedule.ii)
    for node, slot in enumerate(zip(schedule.times, schedule.choices, strict=True)):
        table.place(node, *slot)
    readers: Readers = defaultdict(list)
    for edge in graph.edges:
        if edge.kind is EdgeKind.TRUE:
            readers[edge.source, edge.value].append(edge)
    for sweep in range(HEURISTICS.shortening_sweeps):
        order = graph.order if sweep % 2 else graph.order[::-1]
        moved = [node for node in order if _move(table, readers, node)]
        if not moved:
            break
    return table.schedule()


def _move(table: ReservationTable, readers: Readers, node: int) -> bool:
    """Move a node as near to its best cycle as the table allows, and return whether it moved."""
    ii, times = table.ii, table.times
    now = times[node]
    before = [edge for edge in table.graph.incoming[node] if edge.source != node]
    after = [edge for edge in table.graph.outgoing[node] if edge.sink != node]
    outputs = len({edge.value for edge in after if edge.kind is EdgeKind.TRUE})
    # For each input, the time after which this node would be its last reader.
    inputs = {(edge.source, edge.value): edge.distance for edge in before if edge.kind is EdgeKind.TRUE}
    free_until = []
    for (source, value), distance in inputs.items():
        ends = [
            times[source] if read.sink == node else times[read.sink] + read.distance * ii
            for read in readers[source, value]
        ]
        free_until.append(max(ends) - distance * ii)
    free_until.sort()
    estart = max((times[edge.source] + edge.weight(ii) for edge in before), default=now)
    lstart = min((times[edge.sink] - edge.weight(ii) for edge in after), default=now)
    # A cycle later, each output lives a cycle less, and each input that it is the last to read a cycle more.
    if outputs > len(free_until):
        goal = lstart
    elif outputs and now < free_until[outputs - 1]:
        goal = min(lstart, free_until[outputs - 1])
    elif outputs < len(free_until) and now > free_until[outputs]:
        goal = max(estart, free_until[outputs])
    else:
        goal = now
    if goal == now:
        return False
    choice = table.choices[node]
    table.remove(node)
    slot = table.first_fit(node, range(goal, now, 1 if goal < now else -1)) or (now, choice)
    table.place(node, *slot)
    return times[node] != now
