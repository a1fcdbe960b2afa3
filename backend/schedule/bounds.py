"""Lower bounds on the initiation interval, each with what sets it (Rau 1994).

RecMII is the greatest ratio of delay to distance over all cycles. It is found without listing them:
Bellman-Ford finds some cycle above the ratio so far, whose own ratio is tried next (Dinkelbach 1967).
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from itertools import combinations

from attrs import frozen

from backend.schedule.graph import DependenceGraph, Edge
from isa.model import Reservation


@frozen
class Demand:
    """What one iteration asks of a unit, or of several among which operations may choose."""

    units: tuple[str, ...]
    uses: int
    capacity: int

    @property
    def name(self) -> str:
        return "|".join(self.units)

    @property
    def ratio(self) -> Fraction:
        return Fraction(self.uses, self.capacity)

    @property
    def cycles(self) -> int:
        return math.ceil(self.ratio)


@frozen
class Recurrence:
    """A cycle of dependences."""

    edges: tuple[Edge, ...]  # each starts where the one before ends

    @property
    def delay(self) -> int:
        return sum(edge.delay for edge in self.edges)

    @property
    def distance(self) -> int:
        return sum(edge.distance for edge in self.edges)

    @property
    def ratio(self) -> Fraction:
        return Fraction(self.delay, self.distance)


@frozen
class Bounds:
    """True lower bounds on the II of one graph."""

    demands: tuple[Demand, ...]  # the heaviest first
    cycle: Recurrence | None  # the critical recurrence
    # On a mesh, routing and the stage limit can rule out more than units and recurrences do.
    placement_mii: int = 1
    cause: str | None = None  # what sets `lower_bound` on a mesh, in words

    @property
    def res_mii(self) -> int:
        return self.demands[0].cycles if self.demands else 1

    @property
    def rec_mii(self) -> int:
        return math.ceil(self.cycle.ratio) if self.cycle else 1

    @property
    def mii(self) -> int:
        return max(self.res_mii, self.rec_mii)

    @property
    def lower_bound(self) -> int:
        """Return the strongest bound known, which is MII unless placement raises it."""
        return max(self.mii, self.placement_mii)


def compute_bounds(graph: DependenceGraph) -> Bounds:
    """Return ResMII and RecMII. No operation may have to follow itself within one iteration."""
    cycle = critical_cycle(graph)
    if cycle and not cycle.distance:
        raise ValueError("a cycle has delay but no distance, so no II fits it")
    return Bounds(resource_demands(graph), cycle)


def resource_demands(graph: DependenceGraph) -> tuple[Demand, ...]:
    """Return what one iteration asks of the units."""
    return demands_of(Counter(node.alternatives for node in graph.nodes), graph.units)


def demands_of(kinds: Mapping[tuple[Reservation, ...], int], units: Mapping[str, int]) -> tuple[Demand, ...]:
    """Return the demand for each unit and each choice of units, the heaviest first.

    `kinds` counts the operations by their alternatives. Each counts with whichever of them asks least, so
    every bound is a true one.
    """
    choices = set()
    for alternatives in kinds:
        used = [frozenset(use.unit for use in reservation) for reservation in alternatives]
        choices.add(frozenset.union(*used) - frozenset.intersection(*used))
    # Every set of units gives a bound. Those tried are single units, choices, and two choices that overlap.
    groups = {frozenset([unit]) for unit in units} | choices
    groups |= {one | other for one, other in combinations(choices, 2) if one & other}
    found = []
    for group in groups:
        uses = 0
        for alternatives, count in kinds.items():
            uses += count * count_uses(alternatives, group)
        if uses:
            found.append(Demand(tuple(sorted(group)), uses, sum(units[unit] for unit in group)))
    return tuple(sorted(found, key=lambda demand: (-demand.ratio, len(demand.units), demand.units)))


def count_uses(alternatives: tuple[Reservation, ...], units: frozenset[str]) -> int:
    """Return the fewest uses of these units with which an operation can do."""
    return min(sum(1 for use in reservation if use.unit in units) for reservation in alternatives)


def critical_cycle(graph: DependenceGraph) -> Recurrence | None:
    """Return the cycle with the most delay per iteration, or None if no cycle has any delay.

    A cycle with delay but no distance is the most critical of all, since no II fits it.
    """
    critical = None
    while cycle := find_cycle_above(graph, critical.ratio if critical else Fraction(0)):
        if not cycle.distance:
            return cycle
        critical = cycle
    return critical


def find_cycle_above(graph: DependenceGraph, ii: Fraction | int) -> Recurrence | None:
    """Return some cycle that does not fit in `ii` cycles an iteration, if there is one."""
    # The weights are scaled by the denominator, so that the arithmetic is on whole numbers.
    arcs = [
        (edge.source, node, edge.delay * ii.denominator - edge.distance * ii.numerator, edge)
        for node in graph.order
        for edge in graph.incoming[node]
    ]
    longest = [0] * len(graph.nodes)
    parents: dict[int, Edge] = {}
    while True:
        settled = True
        for source, sink, weight, edge in arcs:
            if longest[source] + weight > longest[sink]:
                longest[sink] = longest[source] + weight
                parents[sink] = edge
                settled = False
        if settled:
            return None
        if cycle := _find_parent_cycle(parents):
            return cycle


def _find_parent_cycle(parents: dict[int, Edge]) -> Recurrence | None:
    """Return a cycle among Bellman-Ford's parent edges, starting at its lowest node, if there is one."""
    reached_from: dict[int, int] = {}
    for start in parents:
        node = start
        while node in parents and node not in reached_from:
            reached_from[node] = start
            node = parents[node].source
        if reached_from.get(node) == start:
            edges = [parents[node]]
            while edges[-1].source != node:
                edges.append(parents[edges[-1].source])
            edges.reverse()
            first = min(range(len(edges)), key=lambda k: edges[k].source)
            return Recurrence((*edges[first:], *edges[:first]))
    return None
