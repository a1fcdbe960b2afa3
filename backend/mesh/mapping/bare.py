"""A mapping problem from a data-flow graph in DOT, as CGRA tools write it.

`load` and `store` nodes need a memory port, `const` nodes become immediates, and any other `opcode` takes
one cycle on any PE. Every node yields a value, and bank ports are not limited.
"""

from __future__ import annotations

from attrs import evolve, frozen

from backend.mesh.mapping.model import Edge, Fabric, Node, Problem
from backend.schedule import graph as ddg
from backend.schedule.dot import Dot, read_dot, whole_number
from lang.diagnostics import Diagnostic, Note, Source, suggestion

MAX_NODES = 2000
MAX_EDGES = 8000
MAX_DISTANCE = 64


@frozen
class BareGraph:
    problem: Problem
    opcodes: tuple[str, ...]  # by node
    guesses: tuple[Note, ...]  # one for each back edge that was given a distance


def read_graph(source: Source, fabric: Fabric) -> BareGraph:
    dot = read_dot(source, MAX_NODES, MAX_EDGES)
    opcodes = {name: opcode for name in dot.nodes if (opcode := _opcode(dot, name)) != "const"}
    arrows = [edge for edge in dot.edges if edge.source in opcodes and edge.sink in opcodes]
    if not 0 < len(opcodes) <= MAX_NODES or len(arrows) > MAX_EDGES:
        message = f"the graph has {len(opcodes):,} operations and {len(arrows):,} edges"
        hint = f"it needs from 1 to {MAX_NODES:,} operations, and at most {MAX_EDGES:,} edges"
        raise Diagnostic(message, dot.span, hint)
    nodes = tuple(
        Node(name, reads=int(op == "load"), writes=int(op == "store")) for name, op in opcodes.items()
    )
    for node in nodes:
        if (node.reads or node.writes) and set(fabric.bank_of) == {None}:
            message = f"`{node.name}` is a {opcodes[node.name]}, but no PE of this machine has a memory port"
            raise Diagnostic(message, dot.nodes[node.name].span)
    number = {name: k for k, name in enumerate(opcodes)}
    edges = [
        Edge(number[a.source], number[a.sink], whole_number(a.attributes, "distance", 0)) for a in arrows
    ]
    for edge, arrow in zip(edges, arrows, strict=True):
        if edge.distance > MAX_DISTANCE:
            message = f"a value can be carried for at most {MAX_DISTANCE} iterations"
            raise Diagnostic(message, arrow.attributes["distance"].span)
    guesses = []
    for k in _back_edges(list(opcodes.values()), edges):
        edges[k] = evolve(edges[k], distance=1)
        message = f"`{arrows[k].source}` -> `{arrows[k].sink}` closes a cycle with no distance, so it gets 1"
        guesses.append(Note(message, arrows[k].span))
    problem = Problem(evolve(fabric, bank_reads=None, bank_writes=None), nodes, tuple(edges))
    return BareGraph(problem, tuple(opcodes.values()), tuple(guesses))


def _opcode(dot: Dot, name: str) -> str:
    attributes = dot.nodes[name].attributes
    if "opcode" in attributes and (opcode := attributes["opcode"].text.strip().lower()):
        return opcode
    declared = [other for other, node in dot.nodes.items() if "opcode" in node.attributes and other != name]
    hint = (not attributes and suggestion(name, declared)) or "give it one, as in `[opcode=add]`"
    raise Diagnostic(f"node `{name}` has no `opcode`", dot.nodes[name].span, hint)


def _back_edges(opcodes: list[str], edges: list[Edge]) -> list[int]:
    """The edges that a depth-first walk of each cycle finds going back, starting from a phi if it has one."""
    nodes = tuple(map(ddg.Node, opcodes))
    forward = [(k, edge) for k, edge in enumerate(edges) if not edge.distance]
    components = ddg.Graph({}, nodes, tuple(ddg.Edge(e.source, e.sink, 1) for _, e in forward)).components
    component = {node: k for k, members in enumerate(components) for node in members}
    rank = {node: k for k, node in enumerate(sorted(range(len(nodes)), key=lambda n: opcodes[n] != "phi"))}
    cyclic = [
        (k, rank[e.source], rank[e.sink]) for k, e in forward if component[e.source] == component[e.sink]
    ]
    # Ordering the reversed graph walks this one forwards, and lists each node after those that it reaches.
    order = ddg.Graph({}, nodes, tuple(ddg.Edge(sink, source, 1) for _, source, sink in cyclic)).order
    finished = {node: k for k, node in enumerate(order)}
    return [k for k, source, sink in cyclic if finished[source] <= finished[sink]]
