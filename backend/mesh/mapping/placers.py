"""The placers, which decide where loads and stores run before or while the rest is mapped.

`auto` embeds the load/store graph in the architecture graph, heaviest access first, and the negotiation
starts from there, free to move an access that is in the way. `naive` pins every operation in program
order. `exhaustive` pins the accesses in every way there is, to beat `auto`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from math import ceil

from backend.mesh.mapping.bounds import lower_bounds
from backend.mesh.mapping.exhaustive import exhaustive
from backend.mesh.mapping.model import MapperOptions, MappingProblem, MappingResult
from backend.mesh.mapping.placement_graphs import architecture_graph, distances, load_store_graph
from backend.mesh.mapping.search import map_graph
from backend.options import Placer


def place(problem: MappingProblem, placer: Placer, search: MapperOptions) -> MappingResult:
    if not all(map(problem.pes_for, problem.nodes)):
        return map_graph(problem, search)  # which says why there is no mapping
    if placer == "naive":
        pinned = problem.pinned(in_program_order(problem))
        result = map_graph(pinned, search)
        return MappingResult.of(result.mapping, lower_bounds(problem), result.attempts)
    accesses = sum(bool(node.reads or node.writes) for node in problem.nodes)
    outcome = map_graph(problem, search, embedding if accesses > 1 else None)
    return exhaustive(problem, search, outcome) if placer == "exhaustive" else outcome


def in_program_order(problem: MappingProblem) -> dict[int, int]:
    """Each node on the next PE, row by row, that can run it, reach its array and hold its registers."""
    fabric = problem.fabric
    banks: dict[Hashable, int | None] = {}
    held: list[set[Hashable]] = [set() for _ in range(fabric.size)]
    pins, cursor = {}, 0
    for number, node in enumerate(problem.nodes):
        pins[number] = pe = min(
            (
                fabric.bank_of[pe] != banks.get(node.group, fabric.bank_of[pe]),
                max(0, len(held[pe].union(node.keys)) + 1 - len(problem.free_registers(pe))),
                (pe - cursor) % fabric.size,
                pe,
            )
            for pe in problem.pes_for(node)
        )[-1]
        held[pe].update(node.keys)
        cursor = pe + 1
        if node.group is not None:
            banks[node.group] = fabric.bank_of[pe]
    return pins


def embedding(problem: MappingProblem) -> dict[int, int]:
    """A PE for each access, such that PEs are evenly loaded and heavy edges are short.

    The accesses of one array are placed together, the largest arrays first, since they share a bank.
    """
    fabric, graph = problem.fabric, load_store_graph(problem)
    allowed = {access: problem.pes_for(problem.nodes[access]) for access in graph}
    ports = {pe for pes in allowed.values() for pe in pes}
    apart = distances(architecture_graph(fabric), ports)
    share = ceil(len(graph) / len(ports))
    placed: dict[int, int] = {}

    def extended(accesses: list[int], bank: int | None) -> tuple[tuple[int, int, int], dict[int, int]]:
        chosen: dict[int, int] = {}
        load, costs = Counter(placed.values()), []
        for access in accesses:
            pull: Counter[int] = Counter()
            for other, edge in graph[access].items():
                if (at := placed.get(other, chosen.get(other))) is not None:
                    pull[at] += edge["weight"]
            *cost, pe = min(
                (
                    max(0, load[pe] + 1 - share),
                    sum(weight * apart[pe][at] for at, weight in pull.items()),
                    sum(apart[pe].values()),
                    pe,
                )
                for pe in allowed[access]
                if fabric.bank_of[pe] == bank
            )
            chosen[access] = pe
            load[pe] += 1
            costs.append(cost)
        crowding, length, remoteness = map(sum, zip(*costs, strict=True))
        return (crowding, length, remoteness), chosen

    arrays: dict[Hashable, list[int]] = {}
    for access in sorted(graph, key=lambda access: -graph.degree(access, weight="weight")):
        group = problem.nodes[access].group
        arrays.setdefault(access if group is None else ("array", group), []).append(access)
    for accesses in sorted(arrays.values(), key=len, reverse=True):
        banks = set.intersection(*({fabric.bank_of[pe] for pe in allowed[access]} for access in accesses))
        choices = [extended(accesses, bank) for bank in dict.fromkeys(fabric.bank_of) if bank in banks]
        if choices:
            placed |= min(choices, key=lambda choice: choice[0])[1]
    return placed
