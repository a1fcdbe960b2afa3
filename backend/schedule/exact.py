"""Exact modulo scheduling at one II, on SAT. A refutation is a proof, because no schedule is left out.

An edge between two strongly connected components can always be met by moving whole stages, so only edges
inside a component are encoded. There, every node lies within a finite window of an anchor, and the anchor
within the first stage. Times use the order encoding (Tamura et al. 2009).
"""

from __future__ import annotations

from collections import defaultdict

from backend.schedule.graph import DependenceGraph
from backend.schedule.paths import depths, windows
from backend.schedule.result import Attempt, Schedule
from backend.schedule.sat import FALSE, TRUE, Formula

CLAUSES_PER_CONFLICT = 40  # writing a formula is work too, so the budget also limits its size


def schedule_exactly(graph: DependenceGraph, ii: int, conflicts: int) -> Schedule | Attempt:
    spans = _spans(graph, ii)
    size = sum(
        len(span) * (1 + len(edges) + 4 * sum(map(len, node.alternatives)))
        for span, edges, node in zip(spans, graph.outgoing, graph.nodes, strict=True)
    )
    if size > conflicts * CLAUSES_PER_CONFLICT:
        return Attempt(ii, "exact", "the graph is too large for the SAT budget")
    encoding = _Encoding(graph, ii, spans)
    answer = encoding.formula.solve(conflicts, encoding.phases())
    if answer.model:
        return _staged(graph, encoding.decode(answer.model))
    if answer.refuted:
        return Attempt(ii, "exact", "SAT proves that no schedule exists", proven=True)
    return Attempt(ii, "exact", f"SAT was undecided after {conflicts:,} conflicts")


def _spans(graph: DependenceGraph, ii: int) -> list[range]:
    spans = [range(ii)] * len(graph.nodes)
    # A whole schedule can be turned through the rows, so the largest recurrence's anchor may be fixed.
    play = 0
    for members, part in sorted(graph.recurrences, key=lambda pair: -len(pair[0])):
        early, late = windows(part, ii, anchors(part)[0])
        for node, first, last in zip(members, early, late, strict=True):
            spans[node] = range(first, last + play + 1)
        play = ii - 1
    return spans


def anchors(part: DependenceGraph) -> list[int]:
    """Nodes of a recurrence from which its windows are likely to be tight: the ends of carried edges."""
    ends = [end for edge in part.edges if edge.distance for end in (edge.sink, edge.source)] or [0]
    degree = {node: len(part.incoming[node]) + len(part.outgoing[node]) for node in ends}
    return sorted(degree, key=lambda node: -degree[node])


class _Encoding:
    def __init__(self, graph: DependenceGraph, ii: int, spans: list[range]) -> None:
        self.graph, self.ii, self.spans = graph, ii, spans
        self.formula = formula = Formula()
        self.steps = [[TRUE, *(formula.variable() for _ in span[1:]), FALSE] for span in spans]
        self.picks = [
            [formula.variable() for _ in node.alternatives] if len(node.alternatives) > 1 else [TRUE]
            for node in graph.nodes
        ]
        for node, span in enumerate(spans):
            formula.add(*self.picks[node])
            for time in span[1:]:
                formula.add(-self.from_time(node, time + 1), self.from_time(node, time))
        self._dependences()
        self._resources()

    def from_time(self, node: int, time: int) -> int:
        """The literal for: the node starts at `time` or later."""
        span = self.spans[node]
        return self.steps[node][min(max(time - span.start, 0), len(span))]

    def _dependences(self) -> None:
        for members, part in self.graph.recurrences:
            for edge in part.edges:
                source, sink, weight = members[edge.source], members[edge.sink], edge.weight(self.ii)
                for time in self.spans[source] if source != sink else ():
                    self.formula.add(-self.from_time(source, time), self.from_time(sink, time + weight))

    def _resources(self) -> None:
        formula, ii = self.formula, self.ii
        claims: dict[tuple[str, int], list[int]] = defaultdict(list)
        for node, span in enumerate(self.spans):
            for pick, reservation in zip(self.picks[node], self.graph.nodes[node].alternatives, strict=True):
                for first in span[:ii] if reservation else ():
                    in_row = formula.variable()
                    for time in range(first, span.stop, ii):
                        formula.add(
                            -pick, -self.from_time(node, time), self.from_time(node, time + 1), in_row
                        )
                    for use in reservation:
                        claims[use.unit, (first + use.cycle) % ii].append(in_row)
        for (unit, _), literals in claims.items():
            formula.at_most(literals, self.graph.units[unit])

    def phases(self) -> list[int]:
        """Lean to the rows of the earliest schedule, where lifetimes are short."""
        asap = depths(self.graph, self.ii)
        phases = []
        for node, span in enumerate(self.spans):
            wanted = span.start + (asap[node] - span.start) % self.ii if len(span) == self.ii else span.start
            phases += [self.from_time(node, time) * (1 if time <= wanted else -1) for time in span[1:]]
        return phases

    def decode(self, model: frozenset[int]) -> Schedule:
        times = tuple(
            span.start + sum(step in model for step in steps[1:])
            for span, steps in zip(self.spans, self.steps, strict=True)
        )
        choices = tuple(next(k for k, pick in enumerate(picks) if pick in model) for picks in self.picks)
        return Schedule(self.ii, times, choices)


def _staged(graph: DependenceGraph, rows: Schedule) -> Schedule:
    """Move each component, by whole stages, to the earliest that the edges into it allow."""
    ii, times = rows.ii, list(rows.times)
    for members in graph.components:
        inside = set(members)
        shortfalls = [
            times[edge.source] + edge.weight(ii) - times[node]
            for node in members
            for edge in graph.incoming[node]
            if edge.source not in inside
        ]
        shortfall = max([*shortfalls, *(-times[node] for node in members)])
        for node in members:
            times[node] += shortfall + -shortfall % ii
    first = min(times)
    return Schedule(ii, tuple(time - first for time in times), rows.choices)
