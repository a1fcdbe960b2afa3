"""Swing modulo scheduling (Llosa, Gonzalez, Ayguade and Valero, PACT 1996).

Nodes are ordered once: the most critical recurrence first, swinging between top-down and bottom-up, so that
nearly every node has only predecessors or only successors before it. Each then goes as close to those as the
table allows, and is never moved. A node's window also heeds paths through nodes not yet placed, so that only
resources can make an II fail.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush

from attrs import evolve

from backend.schedule.bounds import critical_cycle
from backend.schedule.graph import DependenceGraph
from backend.schedule.paths import FAR, StartBounds, depths, heights
from backend.schedule.reservation_table import ReservationTable
from backend.schedule.result import Attempt, Schedule

Neighbours = list[list[int]]
Order = dict[int, bool]  # each node in turn, and whether it was reached top-down


def place_in_order(graph: DependenceGraph, ii: int, order: Order, name: str) -> Schedule | Attempt:
    """Place each node once, next to those already placed. A failure is recorded under `name`."""
    table = ReservationTable(graph, ii)
    early = StartBounds(graph, ii)
    late = StartBounds(graph, ii, backwards=True)
    asap = depths(graph, ii)
    for node, top_down in order.items():
        estart, lstart = early.bound[node], -late.bound[node]
        if estart == -FAR and lstart == FAR:
            times = range(asap[node], asap[node] + ii)
        elif lstart == FAR or (top_down and estart > -FAR):
            times = range(estart, min(lstart + 1, estart + ii))
        else:
            times = range(lstart, max(estart - 1, lstart - ii), -1)
        slot = table.first_fit(node, times)
        if not slot:
            return table.failure(name, node, table.blocking_unit(node, times[0]))
        table.place(node, *slot)
        early.pin(node, slot[0])
        late.pin(node, -slot[0])
    return table.schedule()


def swing_order(graph: DependenceGraph) -> Order:
    """Return the order in which to place the nodes, which is the same at every II."""
    swing = _SwingOrdering(graph)
    for nodes in _node_sets(graph, swing.successors, swing.predecessors):
        swing.order_set(nodes)
    return swing.order


class _SwingOrdering:
    """The order so far, and the nodes that it reaches in each direction."""

    def __init__(self, graph: DependenceGraph) -> None:
        # Ordering looks at the graph without its recurrences' back edges.
        group = {node: k for k, members in enumerate(graph.components) for node in members}
        rank = {node: k for k, node in enumerate(graph.order)}
        forward = []
        for edge in graph.edges:
            runs_forward = not edge.distance and rank[edge.source] < rank[edge.sink]
            if runs_forward or group[edge.source] != group[edge.sink]:
                forward.append(edge)
        acyclic = evolve(graph, edges=tuple(forward))
        self.successors = [[edge.sink for edge in edges] for edges in acyclic.outgoing]
        self.predecessors = [[edge.source for edge in edges] for edges in acyclic.incoming]
        depth, height = depths(acyclic, 0), heights(acyclic, 0)
        length = max(depth, default=0)
        mobility = [length - down - up for down, up in zip(height, depth, strict=True)]
        # This and `reached` have one entry for each direction, where True is top-down.
        self.priority = {
            True: {node: (-height[node], mobility[node], k, node) for node, k in rank.items()},
            False: {node: (-depth[node], mobility[node], -k, node) for node, k in rank.items()},
        }
        self.order: Order = {}
        self.reached: dict[bool, set[int]] = {True: set(), False: set()}  # next to those ordered

    def order_set(self, nodes: set[int]) -> None:
        """Order one set of nodes, by sweeps in alternate directions. This empties `nodes`."""
        deepest = iter(sorted(nodes, key=self.priority[False].__getitem__))
        top_down = False
        while nodes:
            if self.reached[top_down].isdisjoint(nodes):
                top_down = not top_down
            ready = self.reached[top_down] & nodes
            if not ready:
                top_down = False
                ready = {next(node for node in deepest if node in nodes)}
            self._sweep(nodes, ready, top_down)
            top_down = not top_down

    def _sweep(self, nodes: set[int], ready: set[int], top_down: bool) -> None:
        """Order all of `nodes` that can be reached from `ready` in one direction, by priority."""
        priority = self.priority[top_down]
        ahead = self.successors if top_down else self.predecessors
        heap = sorted(priority[node] for node in ready)
        while heap:
            node = heappop(heap)[-1]
            if node in nodes:
                nodes.remove(node)
                self.order[node] = top_down
                for direction, neighbours in (True, self.successors), (False, self.predecessors):
                    self.reached[direction].discard(node)
                    unordered = [other for other in neighbours[node] if other not in self.order]
                    self.reached[direction].update(unordered)
                for other in ahead[node]:
                    if other in nodes:
                        heappush(heap, priority[other])


def _node_sets(
    graph: DependenceGraph, successors: Neighbours, predecessors: Neighbours
) -> Iterator[set[int]]:
    """Yield the recurrences by falling RecMII, each with its paths to earlier ones, and then the rest."""
    cycles = [(critical_cycle(subgraph), members) for members, subgraph in graph.recurrences]
    taken: set[int] = set()
    for _, members in sorted(cycles, key=lambda pair: -pair[0].ratio if pair[0] else 0):
        joined = taken.union(members)
        nodes = (_reachable(joined, successors) & _reachable(joined, predecessors)) - taken
        taken |= nodes
        yield nodes
    yield set(range(len(graph.nodes))) - taken


def _reachable(starts: Iterable[int], neighbours: Neighbours) -> set[int]:
    seen = set(starts)
    frontier = seen
    while frontier := {other for node in frontier for other in neighbours[node]} - seen:
        seen |= frontier
    return seen
