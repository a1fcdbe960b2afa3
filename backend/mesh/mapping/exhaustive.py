"""The placer that maps every assignment of the load/store graph to the architecture graph.

The fewest cycles an iteration win. An assignment is skipped only if it is a mirror image of another, or if
a true bound shows that it cannot beat the best II so far. The most promising are tried even for a tie, which
fewer stages break. The rest of the loop is mapped around each by the ordinary search, which is a heuristic.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import combinations, islice
from math import prod

from attrs import evolve

from backend.mesh.mapping.bounds import dependence_graph, lower_bounds
from backend.mesh.mapping.model import MapperOptions, MappingProblem, MappingResult
from backend.mesh.mapping.placement_graphs import architecture_graph, distances, load_store_graph
from backend.mesh.mapping.search import map_graph
from backend.schedule.paths import depths, heights
from lang.diagnostics import Diagnostic

MOST_LISTED = 200_000
MOST_STEPS = 5_000_000
FIRST_LOOK = 24  # assignments that are tried for a tie, and before the rest are counted against that limit
MOST_SYMMETRIES = 400
STEPS_PER_NODE = 150

Assignment = tuple[int, ...]  # a PE for each access
Time = tuple[int, int]  # II and stages


def exhaustive(problem: MappingProblem, search: MapperOptions, best: MappingResult) -> MappingResult:
    """`best` is the outcome to beat, which lets the bounds prune from the start."""
    space = _Space(problem)
    listed = list(islice(space.assignments((), space.symmetries()), MOST_LISTED + 1))
    if len(listed) > MOST_LISTED:
        raise space.refusal()
    ranked = sorted((space.least_time(pes), space.length(pes), pes) for pes in listed)
    steps = STEPS_PER_NODE * len(problem.nodes)
    brief = evolve(search, effort="low", steps=steps, progress=None)
    time = (best.mapping.ii, best.mapping.stages) if best.mapping else (search.max_ii or 1 << 30, 1 << 30)
    tried = 0
    for bound, _, pes in ranked:
        if tried >= FIRST_LOOK and best.mapping:
            time = best.mapping.ii, 0
        if bound >= time:
            break
        if tried == FIRST_LOOK and steps * sum(other < time for other, _, _ in ranked) > MOST_STEPS:
            raise space.refusal()
        tried += 1
        if search.progress:
            search.progress(f"mapping placement {tried:,} of at most {len(ranked):,}")
        pinned = problem.pinned(dict(zip(space.accesses, pes, strict=True)))
        found = map_graph(pinned, evolve(brief, max_ii=time[0] - (not time[1])) if best.mapping else brief)
        if found.mapping and (found.mapping.ii, found.mapping.stages) < time:
            best, time = found, (found.mapping.ii, found.mapping.stages)
    note = (
        f"exhaustive placement tried {tried:,} of {space.count():,} assignments: "
        f"{space.count() - len(ranked):,} are mirror images, and {len(ranked) - tried:,} cannot lower the II"
    )
    return evolve(MappingResult.of(best.mapping, space.bounds, best.attempts), note=note)


class _Space:
    def __init__(self, problem: MappingProblem) -> None:
        self.problem, self.bounds = problem, lower_bounds(problem)
        self.architecture, graph = architecture_graph(problem.fabric), load_store_graph(problem)
        self.accesses = list(graph)
        self.allowed = [problem.pes_for(problem.nodes[access]) for access in graph]
        self.groups = [problem.nodes[access].group for access in graph]
        self.apart = distances(self.architecture, {pe for pes in self.allowed for pe in pes})
        index = {access: k for k, access in enumerate(graph)}
        self.weights = [(index[a], index[b], edge["weight"]) for a, b, edge in graph.edges(data=True)]
        self.span, self.meetings = self._meetings()

    def count(self) -> int:
        bank_of = self.problem.fabric.bank_of
        total = prod(len(pes) for pes, group in zip(self.allowed, self.groups, strict=True) if group is None)
        for group in set(self.groups) - {None}:
            members = [pes for pes, other in zip(self.allowed, self.groups, strict=True) if other == group]
            total *= sum(prod(sum(bank_of[pe] == b for pe in pes) for pes in members) for b in set(bank_of))
        return total

    def refusal(self) -> Diagnostic:
        count = self.count()
        amount = f"{count:,}" if count < 10**15 else f"over 10^{len(str(count)) - 1}"
        message = f"{len(self.accesses)} loads and stores can be placed in {amount} ways, too many to try"
        return Diagnostic(message, hint="use `--placer auto`, or `--unroll 1` if the loop was unrolled")

    def symmetries(self) -> list[dict[int, int]]:
        """Automorphisms of the architecture graph under which every PE keeps its abilities."""
        import networkx as nx

        problem, graph = self.problem, self.architecture.copy()
        areas = {frozenset(problem.pes_for(node)) for node in problem.nodes}
        pes, links = range(problem.fabric.size), problem.fabric.neighbours
        roles = {pe: (len(problem.free_registers(pe)), *(pe in area for area in areas)) for pe in pes}
        nx.set_node_attributes(graph, roles, "role")
        found = islice(nx.vf2pp_all_isomorphisms(graph, graph, node_label="role"), MOST_SYMMETRIES)
        return [to for to in found if all({to[n] for n in links[pe]} == set(links[to[pe]]) for pe in pes)]

    def assignments(self, prefix: Assignment, symmetries: list[dict[int, int]]) -> Iterator[Assignment]:
        """Of the PEs that the symmetries left by `prefix` exchange, only the first is taken."""
        depth, bank_of = len(prefix), self.problem.fabric.bank_of
        if depth == len(self.accesses):
            yield prefix
            return
        first = depth if self.groups[depth] is None else self.groups.index(self.groups[depth])
        for pe in self.allowed[depth]:
            if (first == depth or bank_of[pe] == bank_of[prefix[first]]) and all(
                to[pe] >= pe for to in symmetries
            ):
                yield from self.assignments((*prefix, pe), [to for to in symmetries if to[pe] == pe])

    def length(self, pes: Assignment) -> int:
        """Of the load/store graph's edges, by weight: the shorter, the sooner an assignment is tried."""
        return sum(weight * self.apart[pes[one]][pes[other]] for one, other, weight in self.weights)

    def least_time(self, pes: Assignment) -> Time:
        """Accesses on one PE take turns, and values cross one link a cycle on their way to meet."""
        span = self.span
        for one, other, lead, speed, tail in self.meetings:
            span = max(span, -(-(lead + self.apart[pes[one]][pes[other]]) // speed) + tail)
        ii = max([self.bounds.lower_bound, *Counter(pes).values()])
        if self.problem.max_stages:
            ii = max(ii, span // self.problem.max_stages + 1)
        return ii, span // ii + 1

    def _meetings(self) -> tuple[int, list[tuple[int, int, int, int, int]]]:
        """The longest chain, and the pairs of accesses of which one feeds the other or both feed a third.

        For each pair: the cycles before they set out, the links closed in a cycle, and the chain after.
        """
        import networkx as nx

        graph = dependence_graph(self.problem)
        graph = evolve(graph, edges=tuple(edge for edge in graph.edges if not edge.distance))
        depth, height = depths(graph, 0), heights(graph, 0)
        flow = nx.DiGraph((edge.source, edge.sink) for edge in self.problem.edges if not edge.distance)
        after = [nx.descendants(flow, access) if access in flow else set() for access in self.accesses]
        meetings = []
        for (one, a), (other, b) in combinations(enumerate(self.accesses), 2):
            if b in after[one] or a in after[other]:
                first, second = (a, b) if b in after[one] else (b, a)
                meetings.append((one, other, depth[first], 1, height[second]))
            elif shared := after[one] & after[other]:
                meetings.append((one, other, depth[a] + depth[b], 2, max(height[n] for n in shared)))
        return max(depth, default=0), meetings
