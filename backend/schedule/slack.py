"""Lifetime-sensitive slack scheduling (Huff, PLDI 1993).

The operation with the least room between Estart and Lstart goes next, at whichever end of that room stretches
fewer lifetimes. When no slot is free it is forced in and ejects others, until the budget of placements is
spent.
"""

from __future__ import annotations

from collections.abc import Hashable
from heapq import heappop, heappush

from backend.schedule.bounds import resource_demands
from backend.schedule.graph import DependenceGraph, EdgeKind
from backend.schedule.heuristics import HEURISTICS
from backend.schedule.paths import StartBounds, heights
from backend.schedule.reservation_table import ReservationTable
from backend.schedule.result import Attempt, Schedule


def schedule_by_slack(graph: DependenceGraph, ii: int, budget_ratio: int) -> Schedule | Attempt:
    """Return a schedule at this II, or why `budget_ratio` placements for each node found none."""
    state = _SlackState(graph, ii)
    table = state.table
    last_tried: dict[int, int] = {}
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
            blocked = node, table.blocking_unit(node, times[0])
            time = max(estart, last_tried.get(node, -1) + 1)
            choice, victims = table.find_victims(node, time)
            state.eject(victims)
            slot = time, choice
            budget -= budget_ratio  # undoing bounds costs far more than a plain placement
        state.place(node, *slot)
        last_tried[node] = slot[0]
        budget -= 1
    return table.schedule()


class _SlackState:
    """A partial schedule, with the Estart and Lstart that it leaves each node."""

    def __init__(self, graph: DependenceGraph, ii: int) -> None:
        self.graph = graph
        self.ii = ii
        self.table = ReservationTable(graph, ii)
        self.early = StartBounds(graph, ii, floor=0)
        self.late = StartBounds(graph, ii, backwards=True)
        self.height = heights(graph, ii)
        self.scale = _slack_scales(graph, ii)
        self.min_lifetime: dict[tuple[int, Hashable], int] = {}
        for edge in graph.edges:
            if edge.kind is EdgeKind.TRUE:
                key = edge.source, edge.value
                self.min_lifetime[key] = max(edge.delay, self.min_lifetime.get(key, 0))
        self.queue: list[tuple[float, int, int]] = []
        self.stop = -1
        self._extend_stop(max(self.height, default=0))

    def _extend_stop(self, time: int) -> None:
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
        """Return the unplaced node with the least slack."""
        for node in (self.early.moved | self.late.moved).difference(self.table.times):
            heappush(self.queue, self._priority(node))
        self.early.moved.clear()
        self.late.moved.clear()
        while True:  # skip the entries that are out of date
            entry = heappop(self.queue)
            if entry[2] not in self.table.times and entry == self._priority(entry[2]):
                return entry[2]

    def goes_early(self, node: int) -> bool:
        """Return whether placing a node early stretches fewer lifetimes than placing it late."""
        before = [edge for edge in self.graph.incoming[node] if edge.source != node]
        after = [edge for edge in self.graph.outgoing[node] if edge.sink != node]
        lstart = self.lstart(node)
        inputs = set()  # those whose lifetimes this node could stretch
        for edge in before:
            if edge.kind is EdgeKind.TRUE:
                earliest_end = self.early.bound[edge.source] + self.min_lifetime[edge.source, edge.value]
                if earliest_end < lstart + edge.distance * self.ii:
                    inputs.add((edge.source, edge.value))
        outputs = {edge.value for edge in after if edge.kind is EdgeKind.TRUE}
        if len(inputs) != len(outputs) or not inputs:
            return len(inputs) >= len(outputs)
        # On a tie, stay near the side of which more is placed: it is the less likely to be ejected.
        placed_before = sum(edge.source in self.table.times for edge in before) / len(before)
        placed_after = sum(edge.sink in self.table.times for edge in after) / len(after)
        return placed_before > placed_after or not placed_after

    def place(self, node: int, time: int, choice: int) -> None:
        self.table.place(node, time, choice)
        self.eject(self.early.pin(node, time))
        self.late.pin(node, -time)
        self._extend_stop(time + self.height[node])

    def eject(self, nodes: list[int]) -> None:
        """Remove some nodes from the schedule, with any others that then turn out to be too early."""
        ejected = []
        while nodes:
            ejected += nodes
            nodes = self.early.release(nodes)
        for node in ejected:
            self.table.remove(node)
        self.late.release(ejected)


def _slack_scales(graph: DependenceGraph, ii: int) -> list[float]:
    """Return each node's factor on slack: a half on a critical unit, and a half again if it blocks one."""
    critical: set[str] = set()
    for demand in resource_demands(graph):
        if demand.ratio >= HEURISTICS.critical_load * ii:
            critical.update(demand.units)
    scales = []
    for node in graph.nodes:
        units = [use.unit for use in node.alternatives[0]]
        scale = 0.5 if critical.intersection(units) else 1.0
        blocks_a_unit = len(set(units)) < len(units)
        scales.append(scale / 2 if blocks_a_unit else scale)
    return scales
