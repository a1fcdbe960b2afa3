"""Exact modulo scheduling at one II, on SAT. A refutation is a proof, because no schedule is left out.

An edge between two strongly connected components can always be met by moving whole stages, so only edges
inside a component are encoded. There, every node lies within a finite window of an anchor, and the anchor
within the first stage. Times use the order encoding (Tamura et al. 2009).
"""

from __future__ import annotations

from collections import defaultdict
from math import ceil

from backend.schedule.graph import DependenceGraph
from backend.schedule.heuristics import HEURISTICS
from backend.schedule.paths import depths, windows
from backend.schedule.result import Attempt, Schedule
from backend.schedule.sat import FALSE, TRUE, Formula


def schedule_exactly(graph: DependenceGraph, ii: int, conflicts: int) -> Schedule | Attempt:
    """Return a schedule at this II, or why there is none: a proof, or a budget that ran out."""
    times_of = _time_windows(graph, ii)
    size = sum(
        len(window) * (1 + len(edges) + HEURISTICS.clauses_per_use * sum(map(len, node.alternatives)))
        for window, edges, node in zip(times_of, graph.outgoing, graph.nodes, strict=True)
    )
    if size > conflicts * HEURISTICS.clauses_per_conflict:
        return Attempt(ii, "exact", "the graph is too large for the SAT budget")
    encoding = _Encoding(graph, ii, times_of)
    answer = encoding.formula.solve(conflicts, encoding.phases())
    if answer.model:
        return _assign_stages(graph, encoding.decode(answer.model))
    if answer.refuted:
        return Attempt(ii, "exact", "SAT proves that no schedule exists", proven=True)
    return Attempt(ii, "exact", f"SAT was undecided after {conflicts:,} conflicts")


def _time_windows(graph: DependenceGraph, ii: int) -> list[range]:
    """Return the cycles in which each node may start. Outside a recurrence, only its row matters."""
    times_of = [range(ii)] * len(graph.nodes)
    # A whole schedule can be turned through the rows, so the largest recurrence's anchor may be fixed.
    leeway = 0
    for members, subgraph in sorted(graph.recurrences, key=lambda pair: -len(pair[0])):
        early, late = windows(subgraph, ii, choose_anchors(subgraph)[0])
        for node, first, last in zip(members, early, late, strict=True):
            times_of[node] = range(first, last + leeway + 1)
        leeway = ii - 1
    return times_of


def choose_anchors(subgraph: DependenceGraph) -> list[int]:
    """Return the nodes from which a recurrence's windows are likely to be tight: ends of carried edges."""
    ends = [end for edge in subgraph.edges if edge.distance for end in (edge.sink, edge.source)] or [0]
    degree = {node: len(subgraph.incoming[node]) + len(subgraph.outgoing[node]) for node in ends}
    return sorted(degree, key=lambda node: -degree[node])


class _Encoding:
    """The formula, and the meaning of its variables."""

    def __init__(self, graph: DependenceGraph, ii: int, times_of: list[range]) -> None:
        self.graph = graph
        self.ii = ii
        self.times_of = times_of
        self.formula = formula = Formula()
        # Literal `k` of a node's ladder says that it starts at least `k` cycles into its window.
        self.ladders = [[TRUE, *(formula.variable() for _ in window[1:]), FALSE] for window in times_of]
        self.choices = [
            [formula.variable() for _ in node.alternatives] if len(node.alternatives) > 1 else [TRUE]
            for node in graph.nodes
        ]
        for node, window in enumerate(times_of):
            formula.add(*self.choices[node])
            for time in window[1:]:
                formula.add(-self.not_before(node, time + 1), self.not_before(node, time))
        self._encode_dependences()
        self._encode_resources()

    def not_before(self, node: int, time: int) -> int:
        """Return the literal which says that the node starts at `time` or later."""
        window = self.times_of[node]
        return self.ladders[node][min(max(time - window.start, 0), len(window))]

    def _encode_dependences(self) -> None:
        for members, subgraph in self.graph.recurrences:
            for edge in subgraph.edges:
                source, sink, weight = members[edge.source], members[edge.sink], edge.weight(self.ii)
                if source == sink:  # any II from RecMII on meets it
                    continue
                for time in self.times_of[source]:
                    self.formula.add(-self.not_before(source, time), self.not_before(sink, time + weight))

    def _encode_resources(self) -> None:
        formula, ii = self.formula, self.ii
        claims: dict[tuple[str, int], list[int]] = defaultdict(list)
        for node, window in enumerate(self.times_of):
            alternatives = self.graph.nodes[node].alternatives
            for choice, reservation in zip(self.choices[node], alternatives, strict=True):
                if not reservation:
                    continue
                for first in window[:ii]:
                    in_row = formula.variable()
                    for time in range(first, window.stop, ii):
                        formula.add(
                            -choice, -self.not_before(node, time), self.not_before(node, time + 1), in_row
                        )
                    for use in reservation:
                        claims[use.unit, (first + use.cycle) % ii].append(in_row)
        for (unit, _), literals in claims.items():
            formula.at_most(literals, self.graph.units[unit])

    def phases(self) -> list[int]:
        """Return the literals to try first: the rows of the earliest schedule, where lifetimes are short."""
        asap = depths(self.graph, self.ii)
        phases = []
        for node, window in enumerate(self.times_of):
            wanted = window.start
            if len(window) == self.ii:
                wanted += (asap[node] - window.start) % self.ii
            for time in window[1:]:
                literal = self.not_before(node, time)
                phases.append(literal if time <= wanted else -literal)
        return phases

    def decode(self, model: frozenset[int]) -> Schedule:
        times, chosen = [], []
        for window, ladder, choices in zip(self.times_of, self.ladders, self.choices, strict=True):
            times.append(window.start + len(model.intersection(ladder[1:])))
            chosen.append(next(k for k, choice in enumerate(choices) if choice in model))
        return Schedule(self.ii, tuple(times), tuple(chosen))


def _assign_stages(graph: DependenceGraph, rows: Schedule) -> Schedule:
    """Move each component, by whole stages, to the earliest that the edges into it allow."""
    ii = rows.ii
    times = list(rows.times)
    for members in graph.components:
        inside = set(members)
        shortfall = -min(times[node] for node in members)
        for node in members:
            for edge in graph.incoming[node]:
                if edge.source not in inside:
                    shortfall = max(shortfall, times[edge.source] + edge.weight(ii) - times[node])
        for node in members:
            times[node] += ceil(shortfall / ii) * ii
    first = min(times)
    return Schedule(ii, tuple(time - first for time in times), rows.choices)
