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
from backend.schedule.paths import FAR, Front, depths, heights
from backend.schedule.reservation_table import ReservationTable
from backend.schedule.result import Attempt, Schedule

Neighbours = list[list[int]]
Order = dict[int, bool]  # each node in turn, and whether it was reached top-down


def place_in_order(graph: DependenceGraph, ii: int, order: Order, name: str) -> Schedule | Attempt:
    table = ReservationTable(graph, ii)
    early, late = Front(graph, ii), Front(graph, ii, backwards=True)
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
            return table.failure(name, node, table.blocker(node, times[0]))
        table.place(node, *slot)
        early.pin(node, slot[0])
        late.pin(node, -slot[0])
    return table.schedule()


def swing_order(graph: DependenceGraph) -> Order:
    swing = _Swing(graph)
    for nodes in _node_sets(graph, swing.below, swing.above):
        swing.order_set(nodes)
    return swing.order


class _Swing:
    def __init__(self, graph: DependenceGraph) -> None:
        # Ordering looks at the graph without its recurrences' back edges.
        group = {node: k for k, members in enumerate(graph.components) for node in members}
        rank = {node: k for k, node in enumerate(graph.order)}
        forward = tuple(
            edge
            for edge in graph.edges
            if group[edge.source] != group[edge.sink]
            or (not edge.distance and rank[edge.source] < rank[edge.sink])
        )
        acyclic = evolve(graph, edges=forward)
        self.below = [[edge.sink for edge in edges] for edges in acyclic.outgoing]
        self.above = [[edge.source for edge in edges] for edges in acyclic.incoming]
        depth, height = depths(acyclic, 0), heights(acyclic, 0)
        length = max(depth, default=0)
        mobility = [length - down - up for down, up in zip(height, depth, strict=True)]
        self.keys = {
            True: {node: (-height[node], mobility[node], k, node) for node, k in rank.items()},
            False: {node: (-depth[node], mobility[node], -k, node) for node, k in rank.items()},
        }
        self.order: Order = {}
        self.reached: dict[bool, set[int]] = {True: set(), False: set()}  # below, and above, those ordered

    def order_set(self, nodes: set[int]) -> None:
        deepest = iter(sorted(nodes, key=self.keys[False].__getitem__))
        top_down = False
        while nodes:
            if self.reached[top_down].isdisjoint(nodes):
                top_down = not top_down
            ready = self.reached[top_down] & nodes
            if not ready:
                top_down, ready = False, {next(node for node in deepest if node in nodes)}
            self._sweep(nodes, ready, top_down)
            top_down = not top_down

    def _sweep(self, nodes: set[int], ready: set[int], top_down: bool) -> None:
        keys, ahead = self.keys[top_down], self.below if top_down else self.above
        heap = sorted(keys[node] for node in ready)
        while heap:
            node = heappop(heap)[-1]
            if node in nodes:
                nodes.remove(node)
                self.order[node] = top_down
                for way, neighbours in (True, self.below), (False, self.above):
                    self.reached[way].discard(node)
                    self.reached[way].update(other for other in neighbours[node] if other not in self.order)
                for other in ahead[node]:
                    if other in nodes:
                        heappush(heap, keys[other])


def _node_sets(graph: DependenceGraph, below: Neighbours, above: Neighbours) -> Iterator[set[int]]:
    """Recurrences by falling RecMII, each with the paths that join it to earlier ones; then the rest."""
    cycles = [(critical_cycle(part), members) for members, part in graph.recurrences]
    taken: set[int] = set()
    for _, members in sorted(cycles, key=lambda pair: -pair[0].ratio if pair[0] else 0):
        joined = taken.union(members)
        nodes = (_reach(joined, below) & _reach(joined, above)) - taken
        taken |= nodes
        yield nodes
    yield set(range(len(graph.nodes))) - taken


def _reach(starts: Iterable[int], neighbours: Neighbours) -> set[int]:
    seen = set(starts)
    frontier = seen
    while frontier := {other for node in frontier for other in neighbours[node]} - seen:
        seen |= frontier
    return seen
