"""Lifetime-sensitive slack scheduling (Huff, PLDI 1993).

The operation with the least room between Estart and Lstart goes next, at whichever end of that room stretches
fewer lifetimes. When no slot is free it is forced in and ejects others, until the budget of placements is
spent.
"""

from __future__ import annotations

from collections.abc import Hashable
from heapq import heappop, heappush

from backend.schedule.bounds import demands
from backend.schedule.graph import DependenceGraph, EdgeKind
from backend.schedule.paths import Front, heights
from backend.schedule.reservation_table import ReservationTable
from backend.schedule.result import Attempt, Schedule

CRITICAL_LOAD = 0.9  # a unit is critical when it is busy for this much of the II


def schedule_by_slack(graph: DependenceGraph, ii: int, budget_ratio: int) -> Schedule | Attempt:
    state = _State(graph, ii)
    table = state.table
    tried: dict[int, int] = {}
    blocked: tuple[int, str | None] = (0, None)
    budget = budget_ratio * len(graph.nodes)
    while len(table.times) < len(graph.nodes):
        if budget <= 0:
            return table.failure("slack", *blocked)
        node = state.most_urgent()
        estart, lstart = state.early.bound[node], state.lstart(node)
        if state.goes_early(node):
            times = range(estart, min(lstart + 1, estart + ii))
        else:
            times = range(lstart, max(estart - 1, lstart - ii), -1)
        slot = table.first_fit(node, times)
        if not slot:
            blocked = node, table.blocker(node, times[0])
            time = max(estart, tried.get(node, -1) + 1)
            choice, rivals = table.rivals(node, time)
            state.eject(rivals)
            slot = time, choice
            budget -= budget_ratio  # undoing bounds costs far more than a plain placement
        state.place(node, *slot)
        tried[node] = slot[0]
        budget -= 1
    return table.schedule()


class _State:
    def __init__(self, graph: DependenceGraph, ii: int) -> None:
        self.graph, self.ii = graph, ii
        self.table = ReservationTable(graph, ii)
        self.early, self.late = Front(graph, ii, floor=0), Front(graph, ii, backwards=True)
        self.height = heights(graph, ii)
        self.scale = _scales(graph, ii)
        self.least_life: dict[tuple[int, Hashable], int] = {}
        for edge in graph.edges:
            if edge.kind is EdgeKind.TRUE:
                key = edge.source, edge.value
                self.least_life[key] = max(edge.delay, self.least_life.get(key, 0))
        self.queue: list[tuple[float, int, int]] = []
        self.stop = -1
        self._reach(max(self.height, default=0))

    def _reach(self, time: int) -> None:
        """Let the Stop pseudo-operation be as late as `time`, rounded up to a whole stage."""
        if time > self.stop:
            self.stop = time + (self.ii - 1 - time % self.ii)
            self.early.moved.update(range(len(self.graph.nodes)))

    def lstart(self, node: int) -> int:
        return min(-self.late.bound[node], self.stop - self.height[node])

    def _priority(self, node: int) -> tuple[float, int, int]:
        lstart = self.lstart(node)
        return (lstart - self.early.bound[node]) * self.scale[node], lstart, node

    def most_urgent(self) -> int:
        for node in (self.early.moved | self.late.moved).difference(self.table.times):
            heappush(self.queue, self._priority(node))
        self.early.moved.clear()
        self.late.moved.clear()
        while True:
            entry = heappop(self.queue)
            if entry[2] not in self.table.times and entry == self._priority(entry[2]):
                return entry[2]

    def goes_early(self, node: int) -> bool:
        before = [edge for edge in self.graph.incoming[node] if edge.source != node]
        after = [edge for edge in self.graph.outgoing[node] if edge.sink != node]
        lstart = self.lstart(node)
        inputs = {
            (edge.source, edge.value)
            for edge in before
            if edge.kind is EdgeKind.TRUE
            and self.early.bound[edge.source] + self.least_life[edge.source, edge.value]
            < lstart + edge.distance * self.ii
        }
        outputs = {edge.value for edge in after if edge.kind is EdgeKind.TRUE}
        if len(inputs) != len(outputs) or not inputs:
            return len(inputs) >= len(outputs)
        # On a tie, stay near the side of which more is placed: it is the less likely to be ejected.
        above = sum(edge.source in self.table.times for edge in before) / len(before)
        below = sum(edge.sink in self.table.times for edge in after) / len(after)
        return above > below or not below

    def place(self, node: int, time: int, choice: int) -> None:
        self.table.place(node, time, choice)
        self.eject(self.early.pin(node, time))
        self.late.pin(node, -time)
        self._reach(time + self.height[node])

    def eject(self, nodes: list[int]) -> None:
        ejected = []
        while nodes:
            ejected += nodes
            nodes = self.early.release(nodes)
        for node in ejected:
            self.table.remove(node)
        self.late.release(ejected)


def _scales(graph: DependenceGraph, ii: int) -> list[float]:
    """Slack counts half on a critical unit, and half again for an operation that blocks one."""
    critical = {
        unit for demand in demands(graph) if demand.ratio >= CRITICAL_LOAD * ii for unit in demand.units
    }
    scales = []
    for node in graph.nodes:
        units = [use.unit for use in node.alternatives[0]]
        scales.append(0.5 ** (bool(critical.intersection(units)) + (len(set(units)) < len(units))))
    return scales
