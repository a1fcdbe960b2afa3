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
from backend.mesh.mapping.exhaustive import place_exhaustively
from backend.mesh.mapping.model import MapperOptions, MappingProblem, MappingResult
from backend.mesh.mapping.placement_graphs import architecture_graph, distances, load_store_graph
from backend.mesh.mapping.search import map_graph
from backend.options import Placer


def place(problem: MappingProblem, placer: Placer, options: MapperOptions) -> MappingResult:
    """Map a problem with the placer that the user chose."""
    if not all(map(problem.pes_for, problem.nodes)):
        return map_graph(problem, options)  # which says why there is no mapping
    if placer == "naive":
        pinned = problem.pinned(pin_in_program_order(problem))
        result = map_graph(pinned, options)
        return MappingResult.of(result.mapping, lower_bounds(problem), result.attempts)
    accesses = [node for node in problem.nodes if node.reads or node.writes]
    result = map_graph(problem, options, embed_accesses if len(accesses) > 1 else None)
    return place_exhaustively(problem, options, result) if placer == "exhaustive" else result


def pin_in_program_order(problem: MappingProblem) -> dict[int, int]:
    """Give each node the next PE, row by row, that can run it, reach its array and hold its registers."""
    fabric = problem.fabric
    banks: dict[Hashable, int | None] = {}
    held: list[set[Hashable]] = [set() for _ in range(fabric.size)]
    pins = {}
    cursor = 0
    for number, node in enumerate(problem.nodes):
        ranked = []
        for pe in problem.pes_for(node):
            wrong_bank = node.group in banks and fabric.bank_of[pe] != banks[node.group]
            # One register is left over for the values that must wait.
            shortage = max(0, len(held[pe].union(node.keys)) + 1 - len(problem.free_registers(pe)))
            ranked.append((wrong_bank, shortage, (pe - cursor) % fabric.size, pe))
        pins[number] = pe = min(ranked)[-1]
        held[pe].update(node.keys)
        cursor = pe + 1
        if node.group is not None:
            banks[node.group] = fabric.bank_of[pe]
    return pins


def embed_accesses(problem: MappingProblem) -> dict[int, int]:
    """Choose a PE for each access, such that PEs are evenly loaded and heavy edges are short.

    The accesses of one array are placed together, the largest arrays first, since they share a bank.
    """
    fabric = problem.fabric
    graph = load_store_graph(problem)
    allowed = {access: problem.pes_for(problem.nodes[access]) for access in graph}
    ports = {pe for pes in allowed.values() for pe in pes}
    hops = distances(architecture_graph(fabric), ports)
    share = ceil(len(graph) / len(ports))
    placed: dict[int, int] = {}

    def try_bank(accesses: list[int], bank: int | None) -> tuple[tuple[int, int, int], dict[int, int]]:
        """Place an array's accesses greedily beside one bank. Return the cost and the PEs."""
        chosen: dict[int, int] = {}
        load = Counter(placed.values())
        costs = []
        for access in accesses:
            weight_at: Counter[int] = Counter()
            for other, edge in graph[access].items():
                other_pe = placed.get(other, chosen.get(other))
                if other_pe is not None:
                    weight_at[other_pe] += edge["weight"]
            ranked = []
            for pe in allowed[access]:
                if fabric.bank_of[pe] == bank:
                    crowding = max(0, load[pe] + 1 - share)
                    length = sum(weight * hops[pe][other_pe] for other_pe, weight in weight_at.items())
                    ranked.append((crowding, length, sum(hops[pe].values()), pe))
            *cost, pe = min(ranked)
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
        choices = [try_bank(accesses, bank) for bank in dict.fromkeys(fabric.bank_of) if bank in banks]
        if choices:
            placed |= min(choices, key=lambda choice: choice[0])[1]
    return placed
