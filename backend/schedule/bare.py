"""A dependence graph from DOT: `graph [units="mem:2"]`, `node [unit=mem]`, `edge [delay=1, distance=0]`.

Whatever this accepts has a schedule at some II.
"""

from __future__ import annotations

import re

from backend.schedule.block import Deadlock, list_schedule
from backend.schedule.bounds import ImpossibleCycle, critical_cycle
from backend.schedule.dot import MAX_NODES, MAX_NUMBER, Dot, DotEdge, DotNode, read_dot, whole_number
from backend.schedule.graph import Edge, Graph, Node, Use
from lang.diagnostics import Diagnostic, Source, suggestion

_UNITS_HINT = 'declare units as in `graph [units="mem:2,mul:1"]`'


def read_graph(source: Source) -> Graph:
    dot = read_dot(source)
    if not 0 < len(dot.nodes) <= MAX_NODES:
        raise Diagnostic(
            f"the graph has {len(dot.nodes):,} nodes, and needs from 1 to {MAX_NODES:,}", dot.span
        )
    units = _units(dot)
    number = {name: k for k, name in enumerate(dot.nodes)}
    nodes = tuple(_node(name, node, units) for name, node in dot.nodes.items())
    graph = Graph(units, nodes, tuple(_edge(edge, number) for edge in dot.edges))
    _check_cycles(graph, dot)
    return graph


def _units(dot: Dot) -> dict[str, int]:
    if "units" not in dot.attributes:
        return {}
    attribute = dot.attributes["units"]
    units: dict[str, int] = {}
    for entry in filter(None, map(str.strip, attribute.text.split(","))):
        match = re.fullmatch(r"([^:]*[^:\s])\s*:\s*([0-9]{1,9})", entry)
        if not match:
            raise Diagnostic(f"`{entry[:40]}` is not a unit and its count", attribute.span, _UNITS_HINT)
        if match[1] in units:
            raise Diagnostic(f"unit `{match[1]}` is declared twice", attribute.span)
        units[match[1]] = int(match[2])
    return units


def _node(name: str, node: DotNode, units: dict[str, int]) -> Node:
    unit = node.attributes.get("unit")
    if unit is None or not unit.text:
        return Node(name)
    if unit.text not in units:
        hint = suggestion(unit.text, units) or _UNITS_HINT
        raise Diagnostic(f"unit `{unit.text}` is not declared", unit.span, hint)
    if not units[unit.text]:
        raise Diagnostic(f"`{name}` needs unit `{unit.text}`, of which there are none", unit.span)
    return Node(name, ((Use(unit.text),),))


def _edge(edge: DotEdge, number: dict[str, int]) -> Edge:
    if "delay" not in edge.attributes or not edge.attributes["delay"].text:
        hint = "write `[delay=1]` after it, or `edge [delay=1]` once before all edges"
        raise Diagnostic(f"the edge from `{edge.source}` to `{edge.sink}` has no `delay`", edge.span, hint)
    delay = whole_number(edge.attributes, "delay", 0, -MAX_NUMBER)
    return Edge(number[edge.source], number[edge.sink], delay, whole_number(edge.attributes, "distance", 0))


def _check_cycles(graph: Graph, dot: Dot) -> None:
    hint = "give the edge that reaches into the next iteration `distance=1`"
    try:
        critical_cycle(graph)
        list_schedule(graph)
    except ImpossibleCycle as problem:
        edges = problem.cycle.edges
        names = [graph.nodes[edge.source].label for edge in (*edges, edges[0])]
        path = " -> ".join(names if len(names) < 12 else [*names[:8], "...", *names[-2:]])
        message = f"the cycle {path} has delay {problem.cycle.delay} but no distance, so no II fits it"
        raise Diagnostic(message, dot.edges[graph.edges.index(edges[-1])].span, hint) from None
    except Deadlock as problem:
        name = graph.nodes[problem.node].label
        message = (
            f"a cycle with no distance ties `{name}` to other operations, and no units were found for them"
        )
        raise Diagnostic(message, dot.nodes[name].span, hint) from None
