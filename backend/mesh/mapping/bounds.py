"""True lower bounds on the II of a mapping: ResMII, RecMII, and the slots that routing cannot do without."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from math import ceil

from attrs import evolve

from backend.mesh.mapping.model import MappingProblem, PlacementNode
from backend.schedule import graph as ddg
from backend.schedule.bounds import Bounds, compute_bounds
from backend.schedule.paths import depths
from isa.model import UnitUse


def dependence_graph(problem: MappingProblem) -> ddg.DependenceGraph:
    """The problem without its geometry: nodes in the same order, then its edges, then its orders."""
    units, uses = _resources(problem)
    nodes = tuple(ddg.Node(node.name, (tuple(use),)) for node, use in zip(problem.nodes, uses, strict=True))
    return ddg.DependenceGraph(units, nodes, problem.dependences)


def lower_bounds(problem: MappingProblem) -> Bounds:
    graph = dependence_graph(problem)
    plain = compute_bounds(graph)
    resource = plain.demands[0].name if plain.demands else "PE"
    causes = [(plain.res_mii, f"demand for {resource}"), (plain.rec_mii, "a recurrence")]
    causes += [(node.busy, f"`{node.name}` blocks its PE") for node in problem.nodes]
    if problem.max_stages and problem.nodes:
        causes.append((ceil(critical_path(problem, graph, None) / problem.max_stages), "the longest chain"))
    mii, cause = max(causes, key=lambda pair: pair[0])
    if mii == 1 and _has_odd_cycle(problem):
        mii, cause = 2, "at II 1 a value moves one hop in every cycle, and two paths differ by an odd number"
    spans = _least_spans(problem, graph)
    while (extra := routing_slots(problem, spans, mii)) + len(problem.nodes) > mii * problem.fabric.size:
        cause = f"at II {mii}, routing needs {extra} slots besides the {len(problem.nodes)} operations"
        mii += 1
        if mii > len(problem.nodes) + extra:  # the distances alone outnumber the PEs
            break
    return evolve(plain, placement_mii=mii, cause=cause)


def critical_path(problem: MappingProblem, graph: ddg.DependenceGraph, ii: int | None) -> int:
    """The fewest cycles from the first issue to the last result, at this II or at any."""
    depth = depths(graph, ii or sum(abs(edge.delay) for edge in graph.edges) + 1)
    return max(depth[number] + node.latency for number, node in enumerate(problem.nodes))


def obstacle(problem: MappingProblem) -> str | None:
    """Why no II at all would do, where that is plain to see."""
    for node in problem.nodes:
        if not problem.pes_for(node):
            return f"no PE can run `{node.name}`"
        if all(len(problem.free_registers(pe)) < len(node.keys) for pe in problem.pes_for(node)):
            return f"no PE has the {len(node.keys)} free registers that `{node.name}` needs"
    for area in {frozenset(problem.pes_for(node)) for node in problem.nodes}:
        keys = {key for node in problem.nodes if area.issuperset(problem.pes_for(node)) for key in node.keys}
        if len(keys) > (free := sum(len(problem.free_registers(pe)) for pe in area)):
            return f"{len(keys)} values need a register throughout, and their PEs have {free}"
    return None


def routing_slots(problem: MappingProblem, spans: list[int], ii: int) -> int:
    """A floor under the cycles for which output registers carry copies or keep waiting values.

    A writer is good for II cycles, so a long life takes copies. And one cycle of an output register
    serves one reader on each neighbour, so a wide fan-out takes more of them, each of which may be a copy
    that also serves the other II - 1 slots of its PE.
    """
    life: Counter[int] = Counter()
    readers = defaultdict(set)
    for edge, span in zip(problem.edges, spans, strict=True):
        wait = span - problem.nodes[edge.source].latency + edge.distance * ii
        life[edge.source] = max(life[edge.source], wait // ii)
        readers[edge.source].add(edge.sink)
    fabric = problem.fabric
    audience = max(Counter(pe for row in fabric.neighbours for pe in row).values(), default=0)
    served = max(1, audience + ii - 1)
    return sum(max(life[v], ceil(len(sinks - {v}) / served) - 1) for v, sinks in readers.items())


def _has_odd_cycle(problem: MappingProblem) -> bool:
    """On a grid coloured like a chessboard, II 1 fixes the parity of colour plus time along every edge."""
    links = [(pe, other, 1) for pe, row in enumerate(problem.fabric.neighbours) for other in row]
    waits = [(e.source, e.sink, e.distance - problem.nodes[e.source].latency) for e in problem.edges]
    edges = [(source, sink, wait + 1) for source, sink, wait in waits if source != sink or wait]
    return _parities_agree(links) and not _parities_agree(edges)


def _parities_agree(differences: list[tuple[int, int, int]]) -> bool:
    """Whether the ends can be numbered so that each pair differs by its amount, modulo 2."""
    around = defaultdict(list)
    for one, other, amount in differences:
        around[one].append((other, amount))
        around[other].append((one, amount))
    parity: dict[int, int] = {}
    for root in around:
        reached = [] if root in parity else [root]
        parity.setdefault(root, 0)
        for one in reached:
            for other, amount in around[one]:
                if other not in parity:
                    parity[other] = (parity[one] + amount) % 2
                    reached.append(other)
    return all((parity[one] + parity[other] + amount) % 2 == 0 for one, other, amount in differences)


def _least_spans(problem: MappingProblem, graph: ddg.DependenceGraph) -> list[int]:
    """For each edge, the least that its sink issues after its source in one iteration, at any II.

    Where no chain joins them, all that is known of a carried edge is that its value is ready in time.
    """
    rank = {node: k for k, node in enumerate(graph.order)}
    longest: dict[int, dict[int, int]] = {}
    for source in {edge.source for edge in problem.edges}:
        reach = longest[source] = {source: 0}
        for node in graph.order[rank[source] :]:
            for edge in graph.outgoing[node] if node in reach else ():
                if not edge.distance:
                    length = reach[node] + edge.delay
                    reach[edge.sink] = max(length, reach.get(edge.sink, length))
    return [longest[edge.source].get(edge.sink, -(1 << 30)) for edge in problem.edges]


def _resources(problem: MappingProblem) -> tuple[dict[str, int], list[list[UnitUse]]]:
    """A unit for each set of PEs to which some node is confined, and for the ports of their banks."""
    fabric = problem.fabric
    areas = [frozenset(problem.pes_for(node)) for node in problem.nodes]
    every_bank = len(set(fabric.bank_of) - {None})
    units: dict[str, int] = {}
    uses: list[list[UnitUse]] = [[] for _ in problem.nodes]

    def declare(name: str, members: list[int], pes: int, banks: int) -> None:
        demands = [(name, pes, [range(problem.nodes[n].busy) for n in members])]
        for kind, ports in (("reads", fabric.bank_reads), ("writes", fabric.bank_writes)):
            if ports and banks:
                cycles = [range(min(1, getattr(problem.nodes[n], kind))) for n in members]
                unit = f"bank {kind}" if banks == every_bank else f"{kind} by {name}"
                demands.append((unit, ports * banks, cycles))
        for unit, capacity, needs in demands:
            if any(needs) and unit not in units:
                units[unit] = capacity
                for member, need in zip(members, needs, strict=True):
                    uses[member] += [UnitUse(unit, cycle) for cycle in need]

    for area in dict.fromkeys([frozenset(range(fabric.size)), *areas]):
        members = [n for n, other in enumerate(areas) if other <= area]
        first = next((node for node, own in zip(problem.nodes, areas, strict=True) if own == area), None)
        name = _area_name(problem, area, first)
        if name not in units:
            declare(name, members, len(area), len({fabric.bank_of[pe] for pe in area} - {None}))
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for number, node in enumerate(problem.nodes):
        groups[node.group].append(number)
    for group, members in groups.items():
        beside = Counter(fabric.bank_of[pe] for pe in frozenset().union(*(areas[n] for n in members)))
        name = f"PE at the bank of {problem.nodes[members[0]].name}"
        if group is not None and len(members) > 1 and len(beside) > 1 and name not in units:
            declare(name, members, max(beside.values()), 1)
    return units, uses


def _area_name(problem: MappingProblem, area: frozenset[int], user: PlacementNode | None) -> str:
    fabric = problem.fabric
    banks = {fabric.bank_of[pe] for pe in area}
    if user is None or len(area) == fabric.size:
        return "PE"
    if len(area) == 1:
        return f"PE {fabric.position(min(area))}"
    if area == {pe for pe, bank in enumerate(fabric.bank_of) if bank is not None}:
        return "memory PE"
    if None not in banks and area == {pe for pe, bank in enumerate(fabric.bank_of) if bank in banks}:
        return f"PE at bank {'/'.join(sorted(map(str, banks)))}"
    return f"PE for {user.name}"
