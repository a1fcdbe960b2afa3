"""Shortening the lifetimes of a finished schedule, at the same II.

Each operation in turn moves towards its readers or its producers, whichever lowers the sum of lifetimes, as
far as edges and the table allow. Like stage scheduling (Eichenberger and Davidson 1995), it can move by whole
stages through a table that is full.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from backend.schedule.graph import DependenceGraph, Edge, EdgeKind
from backend.schedule.reservation_table import ReservationTable
from backend.schedule.result import Schedule

SWEEPS = 4
Readers = dict[tuple[int, Hashable], list[Edge]]


def shorten_lifetimes(graph: DependenceGraph, schedule: Schedule) -> Schedule:
    table = ReservationTable(graph, schedule.ii)
    for node, slot in enumerate(zip(schedule.times, schedule.choices, strict=True)):
        table.place(node, *slot)
    readers: Readers = defaultdict(list)
    for edge in graph.edges:
        if edge.kind is EdgeKind.TRUE:
            readers[edge.source, edge.value].append(edge)
    for sweep in range(SWEEPS):
        order = graph.order if sweep % 2 else graph.order[::-1]
        if not sum(_move(table, readers, node) for node in order):
            break
    return table.schedule()


def _move(table: ReservationTable, readers: Readers, node: int) -> bool:
    ii, times, now = table.ii, table.times, table.times[node]
    before = [edge for edge in table.graph.incoming[node] if edge.source != node]
    after = [edge for edge in table.graph.outgoing[node] if edge.sink != node]
    outputs = len({edge.value for edge in after if edge.kind is EdgeKind.TRUE})
    # For each input, the time after which this node would be its last reader.
    free_until = sorted(
        max(times[e.source] if e.sink == node else times[e.sink] + e.distance * ii for e in readers[key])
        - far * ii
        for key, far in {(e.source, e.value): e.distance for e in before if e.kind is EdgeKind.TRUE}.items()
    )
    estart = max((times[edge.source] + edge.weight(ii) for edge in before), default=now)
    lstart = min((times[edge.sink] - edge.weight(ii) for edge in after), default=now)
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
    table.place(node, *(table.first_fit(node, range(goal, now, 1 if goal < now else -1)) or (now, choice)))
    return times[node] != now
