"""The dependence graph (DDG) that every scheduler takes: operations, their reservations, and constraints.

Nodes are numbered by position. An edge asks that `time[sink] + ii * distance >= time[source] + delay`.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from enum import Enum
from functools import cached_property

from attrs import evolve, frozen

from isa.model import Reservation


@frozen
class Node:
    """An operation. A reservation names a unit once for each cycle, and each instance, that it holds."""

    label: str
    alternatives: tuple[Reservation, ...] = ((),)  # the operation needs any one of these


class EdgeKind(Enum):
    TRUE = "true"  # read after write
    ANTI = "anti"  # write after read
    OUTPUT = "output"  # write after write
    MEMORY = "memory"  # any order that is not through a register


@frozen
class Edge:
    """A dependence of `sink` on what `source` did `distance` iterations earlier."""

    source: int
    sink: int
    delay: int  # may be zero or negative
    distance: int = 0  # in iterations
    kind: EdgeKind = EdgeKind.TRUE
    proven: bool = True  # otherwise assumed, because independence could not be shown
    value: Hashable = None  # tells apart the results of one source; true edges alike in both share a lifetime
    label: str = ""  # the variable, register or array at stake, for people to read

    def weight(self, ii: int) -> int:
        """Return the least `time[sink] - time[source]` allowed at this II."""
        return self.delay - ii * self.distance


@frozen
class DependenceGraph:
    """The operations of a loop body, their dependences, and the units that they share."""

    units: Mapping[str, int]  # how many instances of each there are
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]

    def without_carried_edges(self) -> DependenceGraph:
        """Return the graph of one iteration alone."""
        return evolve(self, edges=tuple(edge for edge in self.edges if not edge.distance))

    @cached_property
    def outgoing(self) -> list[list[Edge]]:
        lists: list[list[Edge]] = [[] for _ in self.nodes]
        for edge in self.edges:
            lists[edge.source].append(edge)
        return lists

    @cached_property
    def incoming(self) -> list[list[Edge]]:
        lists: list[list[Edge]] = [[] for _ in self.nodes]
        for edge in self.edges:
            lists[edge.sink].append(edge)
        return lists

    @cached_property
    def order(self) -> list[int]:
        """Return the nodes in topological order within one iteration, as far as zero-delay cycles allow."""
        before = [[edge.source for edge in edges if not edge.distance] for edges in self.incoming]
        return _postorder(before)

    @cached_property
    def components(self) -> list[list[int]]:
        """Return the strongly connected components, in topological order (Kosaraju 1978)."""
        seen = [False] * len(self.nodes)
        components = []
        for root in reversed(_postorder([[edge.sink for edge in edges] for edges in self.outgoing])):
            if not seen[root]:
                seen[root] = True
                members = [root]
                for member in members:
                    for edge in self.incoming[member]:
                        if not seen[edge.source]:
                            seen[edge.source] = True
                            members.append(edge.source)
                components.append(sorted(members))
        return components

    @cached_property
    def recurrences(self) -> list[tuple[list[int], DependenceGraph]]:
        """Return each component that holds a cycle: its members, and their subgraph, numbered afresh."""
        found = []
        for members in self.components:
            number = {node: k for k, node in enumerate(members)}
            edges = []
            for node in members:
                for edge in self.outgoing[node]:
                    if edge.sink in number:
                        edges.append(evolve(edge, source=number[node], sink=number[edge.sink]))
            if edges:
                nodes = tuple(self.nodes[node] for node in members)
                found.append((members, DependenceGraph(self.units, nodes, tuple(edges))))
        return found

    @cached_property
    def kinds(self) -> tuple[list[tuple[Reservation, ...]], list[int]]:
        """Return the few distinct sets of alternatives, and which of them each node has."""
        number: dict[tuple[Reservation, ...], int] = {}
        kind_of = [number.setdefault(node.alternatives, len(number)) for node in self.nodes]
        return list(number), kind_of


def _postorder(neighbours: list[list[int]]) -> list[int]:
    """Return the nodes in depth-first postorder, without recursion, since graphs may be deep."""
    seen = [False] * len(neighbours)
    order = []
    for root in range(len(neighbours)):
        if seen[root]:
            continue
        stack = [(root, iter(neighbours[root]))]
        seen[root] = True
        while stack:
            node = next((node for node in stack[-1][1] if not seen[node]), None)
            if node is None:
                order.append(stack.pop()[0])
            else:
                seen[node] = True
                stack.append((node, iter(neighbours[node])))
    return order
