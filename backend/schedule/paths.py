"""Longest paths at one II: the earliest and latest start of each operation, given those already placed.

These are the bounds that the literature reads from the all-pairs MinDist matrix. Keeping them up to date
along the edges instead takes linear space, and time only where a bound moves. The II must be at least RecMII.
"""

from __future__ import annotations

from collections.abc import Iterable
from heapq import heapify, heappop, heappush

from backend.schedule.graph import DependenceGraph

FAR = 1 << 60  # a bound this large is no bound


class StartBounds:
    """The least time that edges allow each node: Estart. Backwards, times are negated, so it is -Lstart."""

    def __init__(
        self, graph: DependenceGraph, ii: int, *, backwards: bool = False, floor: int = -FAR
    ) -> None:
        successors = [[(edge.sink, edge.weight(ii)) for edge in edges] for edges in graph.outgoing]
        predecessors = [[(edge.source, edge.weight(ii)) for edge in edges] for edges in graph.incoming]
        self._next, self._previous = (predecessors, successors) if backwards else (successors, predecessors)
        self._order = graph.order[::-1] if backwards else graph.order
        self._rank = {node: rank for rank, node in enumerate(self._order)}
        self._floor = floor
        self._pinned: set[int] = set()
        self.bound = [floor] * len(graph.nodes)
        self.moved: set[int] = set()  # gathers nodes whose bound has changed, for the caller to empty
        if floor > -FAR:
            self._propagate(self._order)

    def pin(self, node: int, time: int) -> list[int]:
        """Fix a node no earlier than its bound. Return the fixed nodes that are now too early."""
        self._pinned.add(node)
        if time == self.bound[node]:
            return []
        self.bound[node] = time
        return self._propagate([node])

    def release(self, nodes: list[int]) -> list[int]:
        """Free some fixed nodes. Return the fixed nodes behind them that turn out to be too early."""
        bound, pinned = self.bound, self._pinned
        pinned.difference_update(nodes)
        # A bound is stale if a freed node set it, directly or through others.
        stale, seen = list(nodes), set(nodes)
        for node in stale:
            for other, weight in self._next[node]:
                if bound[other] == bound[node] + weight and other not in seen and other not in pinned:
                    seen.add(other)
                    stale.append(other)
        for node in stale:
            # Anything below -FAR / 2 is a missing bound to which weights have been added.
            sound = (bound[other] + weight for other, weight in self._previous[node] if other not in seen)
            bound[node] = max(self._floor, max((time for time in sound if time > -FAR // 2), default=-FAR))
        self.moved |= seen
        return self._propagate(node for node in stale if bound[node] > -FAR)

    def _propagate(self, nodes: Iterable[int]) -> list[int]:
        """Raise the bounds that depend on `nodes`, and return the fixed nodes that are too early.

        This is Bellman-Ford, in sweeps of topological order so that each node is visited once a sweep.
        """
        bound, rank, pinned, moved = self.bound, self._rank, self._pinned, self.moved
        too_early: dict[int, None] = {}
        waiting = set(nodes)
        while waiting:
            sweep = [rank[node] for node in waiting]
            heapify(sweep)
            while sweep:
                here = heappop(sweep)
                node = self._order[here]
                waiting.remove(node)
                for other, weight in self._next[node]:
                    if bound[node] + weight <= bound[other]:
                        continue
                    if other in pinned:
                        too_early[other] = None
                        continue
                    bound[other] = bound[node] + weight
                    moved.add(other)
                    if other not in waiting:
                        waiting.add(other)
                        if rank[other] > here:
                            heappush(sweep, rank[other])
        return list(too_early)


def depths(graph: DependenceGraph, ii: int) -> list[int]:
    """Return the longest path to each node, which is its earliest start if resources are ignored."""
    return StartBounds(graph, ii, floor=0).bound


def heights(graph: DependenceGraph, ii: int) -> list[int]:
    """Return the longest path from each node."""
    return StartBounds(graph, ii, backwards=True, floor=0).bound


def windows(graph: DependenceGraph, ii: int, anchor: int) -> tuple[list[int], list[int]]:
    """Return the earliest and the latest start of each node when `anchor` starts at 0."""
    early, late = StartBounds(graph, ii), StartBounds(graph, ii, backwards=True)
    early.pin(anchor, 0)
    late.pin(anchor, 0)
    return early.bound, [-time for time in late.bound]
