"""The two graphs of data placement: the machine's architecture graph and a loop's load/store graph.

Mapping the second onto the first says where each access runs, and so which bank holds its array.
networkx is slow to import, so each function imports it to keep start-up light.
"""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING

from backend.mesh.mapping.model import Fabric, MappingProblem

if TYPE_CHECKING:
    import networkx as nx


def architecture_graph(fabric: Fabric) -> nx.Graph[int]:
    """Return the PEs under their own numbers, then the banks. Each node has a `label` and a `kind`."""
    import networkx as nx

    graph: nx.Graph[int] = nx.Graph()
    for pe in range(fabric.size):
        graph.add_node(pe, label="PE {},{}".format(*fabric.position(pe)), kind="pe")
    for pe, bank in enumerate(fabric.bank_of):
        graph.add_edges_from((pe, other) for other in fabric.neighbours[pe])
        if bank is not None:
            graph.add_node(fabric.size + bank, label=f"bank {bank}", kind="memory")
            graph.add_edge(pe, fabric.size + bank)
    return graph


def load_store_graph(problem: MappingProblem) -> nx.Graph[int]:
    """Return the accesses under their node numbers, with the arithmetic between them as `weight`.

    Two loads are joined by the operations that depend on both. A store is joined to the loads of its own
    array or, if there are none, to those that feed it, by the operations on the way.
    """
    import networkx as nx

    nodes = problem.nodes
    flow: nx.DiGraph[int] = nx.DiGraph()
    flow.add_nodes_from(range(len(nodes)))
    flow.add_edges_from((edge.source, edge.sink) for edge in problem.edges)
    loads = [n for n, node in enumerate(nodes) if node.reads and not node.writes]
    stores = [n for n, node in enumerate(nodes) if node.writes]
    descendants_of = {load: nx.descendants(flow, load) for load in loads}
    arithmetic = set(flow).difference(loads, stores)
    graph: nx.Graph[int] = nx.Graph()
    for access in sorted(loads + stores):
        graph.add_node(access, label=nodes[access].name, kind="store" if nodes[access].writes else "load")
    for one, other in combinations(loads, 2):
        if shared := descendants_of[one] & descendants_of[other] & arithmetic:
            graph.add_edge(one, other, weight=len(shared))
    for store in stores:
        ancestors_of_store, group = nx.ancestors(flow, store), nodes[store].group
        own = [load for load in loads if group is not None and nodes[load].group == group]
        for load in own or [load for load in loads if load in ancestors_of_store]:
            graph.add_edge(load, store, weight=len(descendants_of[load] & ancestors_of_store & arithmetic))
    return graph


def distances(architecture: nx.Graph[int], pes: set[int]) -> dict[int, dict[int, int]]:
    """Return the number of links between each two of these PEs. No value travels through a bank."""
    import networkx as nx

    mesh = architecture.subgraph(n for n in architecture if architecture.nodes[n]["kind"] == "pe").copy()
    found = {pe: nx.single_source_shortest_path_length(mesh, pe) for pe in pes}
    return {pe: {other: found[pe].get(other, len(mesh)) for other in pes} for pe in pes}
